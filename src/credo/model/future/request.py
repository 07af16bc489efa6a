"""Decide from the new data which outcomes move to new rows, and rebuild them there."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credo.errors import CredoError, DataError, ModelError
from credo.graph import (
    Array,
    Axis,
    Node,
    data,
    evaluate,
    evaluate_all,
    plain,
    row_sources,
    substitute,
    variable,
    variables,
    walk,
)
from credo.graph.arrays import owned_array
from credo.graph.dependence import AxisOf
from credo.graph.ops.indexing import POSITION
from credo.graph.ops.reduction import Reduction
from credo.model import checks, rows
from credo.model.future import processes
from credo.model.future.moving import Entries, Mover
from credo.model.joint import Declaration, Derived, Joint, Outcome, Unknown, graphs_of
from credo.model.new_rows import with_row_axes
from credo.model.redacted import require_unredacted


@dataclass(frozen=True, eq=False)
class Future:
    """Quantities to predict, as functions of the fitted unknowns and of variables to draw."""

    #: Its unknowns are to be drawn, in order, and its derived quantities reported.
    joint: Joint
    #: By name, why a quantity cannot be predicted from what was given.
    withheld: Mapping[str, CredoError]
    #: The new values, by name.
    given: Mapping[str, Array]
    #: By dimension, the labels that the fit did not have.
    new_groups: Mapping[str, Sequence[Hashable]]
    #: For each variable that holds effects of those groups: its axis and its dimension.
    effects: Mapping[Node, tuple[int, str]]


def future_of(
    joint: Joint,
    values: Any = None,
    *,
    steps: int | None = None,
    count: int | None = None,
    from_prior: bool = False,
) -> Future:
    """The outcomes and derived quantities at new inputs, or `steps` further on, or as fitted.

    `count` is the number of new rows for an outcome that has no inputs to tell it. With
    `from_prior` the unknowns are drawn too.
    """
    named = {} if values is None else rows.by_name(values, (*joint.inputs, *joint.outcomes))
    joint = with_row_axes(joint, named | dict.fromkeys(_single_events_given_rows(joint, named)))
    coords = dict(joint.coords)
    # An index that refuses new labels goes first, so that it does not see another's.
    inputs = sorted((i for i in joint.inputs if i.name in named), key=lambda i: i.new == "draw")
    given = {each.node: rows.read_input(each, named[each.name], coords) for each in inputs}
    outcomes = {
        o.node: owned_array(named[o.name], o.name) for o in joint.outcomes if o.name in named
    }
    feeding = {node: array for node, array in outcomes.items() if not np.isnan(1.0 * array).all()}
    request = _Request(Mover(joint, given | feeding, coords, steps is not None), from_prior)
    request.choose_rows(outcomes, steps, count, strict=values is not None and not named)
    return request.future()


def _single_events_given_rows(joint: Joint, named: Mapping[str, Any]) -> list[str]:
    longer = {
        i.node for i in joint.inputs if i.name in named and np.ndim(named[i.name]) > i.node.ndim
    }
    return [o.name for o in joint.outcomes if o.observed and longer.intersection(walk(o.nodes))]


class _Request:
    def __init__(self, mover: Mover, from_prior: bool) -> None:
        self.mover, self.joint, self.from_prior = mover, mover.joint, from_prior
        self.withheld: dict[str, CredoError] = {}
        #: For each unknown or outcome that moves: its axis and its new entries.
        self.moving: dict[Node, tuple[int, Entries]] = {}
        self._entries: dict[int, Entries] = {}
        self.density = set(walk(graphs_of(self.joint.in_density)))
        #: Reductions over data, which keep their fitted values.
        self.frozen = {
            node
            for node in self.density
            if isinstance(node.op, Reduction) and -node.args[0].ndim in node.attrs["axes"]
            if not node.varies
        }
        self.sources = {
            o: mover.sources([(o.node, 0)]) if o.shape else [] for o in self.joint.outcomes
        }
        per_row = {n for found in self.sources.values() for n in self._given_among(found)}
        inputs = [each for each in self.joint.inputs if each.node in mover.given]
        #: Given inputs that are the same for every row, such as a scalar or a table.
        self.settings = [
            each
            for each in inputs
            if each.node not in per_row and (each.node in self.density or not each.shape)
            if not (each.shape and each.dims[0] in mover.groups) and not self._is_flags(each.node)
        ]
        self.row_inputs = {
            each.node
            for each in inputs
            if each not in self.settings
            if each.node in per_row or each.dims[0] not in mover.groups
        }

    def _is_flags(self, node: Node) -> bool:
        return any(outcome.censored is node for outcome in self.joint.outcomes)

    def _given_among(self, sources: list[AxisOf]) -> list[Node]:
        """The given leaves that are sources, or lie beneath one that mixes their rows."""
        return [
            leaf
            for node, axis in sources
            for leaf in walk([node], self.frozen.__contains__)
            if leaf in self.mover.given and leaf.shape and leaf.shape[0] >= node.shape[axis]
        ]

    def _rows(self, length: int) -> Entries:
        return self._entries.setdefault(length, Entries(Axis(length, "new rows")))

    def _length(self, leaf: Node, array: Array = None) -> int:
        array = self.mover.given[leaf] if array is None else array
        return len(rows.as_rows(leaf.attrs["name"], array, leaf.shape))

    def choose_rows(
        self, outcomes: Mapping[Node, Array], steps: int | None, count: int | None, strict: bool
    ) -> None:
        if steps is not None:
            self._choose_series(self._rows(steps))
        waiting = [o for o in self.joint.outcomes if o.shape and o.node not in self.moving]
        for outcome in waiting:
            lengths = [self._length(leaf) for leaf in self._given_among(self.sources[outcome])]
            if outcome.node in outcomes:
                lengths.append(self._length(outcome.node, outcomes[outcome.node]))
            if len(set(lengths)) > 1 and outcome.node in outcomes and len(set(lengths[:-1])) == 1:
                raise DataError(
                    f"{outcome.name!r} has {lengths[-1]} new rows, and its inputs {lengths[0]}."
                )
            if lengths := lengths or ([] if count is None else [count]):
                self.moving[outcome.node] = 0, self._rows(lengths[0])
        # Outcomes with equally many rows are taken to share them.
        shared = {n.shape[0]: self._rows(self._length(n)) for n in self._unused_inputs()}
        shared |= {node.shape[axis]: entries for node, (axis, entries) in self.moving.items()}
        for outcome in (o for o in waiting if o.node not in self.moving):
            has_inputs = any(
                not n.varies and n not in self.mover.random for n, _ in self.sources[outcome]
            )
            if outcome.batch_shape and outcome.shape[0] in shared:
                self.moving[outcome.node] = 0, shared[outcome.shape[0]]
            elif has_inputs and outcome.batch_shape and (strict or self.moving or self.row_inputs):
                try:
                    self.mover.redrawn(outcome, 0, Entries(outcome.shape[0]))
                except CredoError as error:
                    if strict:
                        raise
                    self.withheld[outcome.name] = error

    def _unused_inputs(self) -> list[Node]:
        used = set(walk(each.node for each in self.joint.derived))
        return [n for n in self.row_inputs if n not in used and n not in self.density]

    def _choose_series(self, entries: Entries) -> None:
        random = self.mover.random
        for node, declared in random.items():
            for axis in range(node.ndim):
                found = self.mover.sources([(node, axis)])
                if any(n in random and processes.is_time(random[n], at) for n, at in found):
                    self.moving.setdefault(declared.node, (axis, entries))
        if not self.moving:
            raise ModelError(
                "steps= forecasts a series (cr.Recurrent, cr.GaussianRandomWalk or cr.MarkovChain)"
                ", and this model has none.\n  For new rows, pass their inputs as data."
            )
        for outcome in (o for o in self.joint.outcomes if o.node not in self.moving):
            if series := [n for n in variables(outcome.dist.nodes) if n in self.moving]:
                self.withheld[outcome.name] = ModelError(
                    f"{outcome.name!r} does not have one row for each time of "
                    f"{series[0].attrs['name']!r}, so it cannot be forecast."
                )

    def future(self) -> Future:
        joint, mover = self.joint, self.mover
        drawn = list(joint.unknowns) if self.from_prior else []
        reported = {each.name: Derived(each.name, each.node, each.dims) for each in drawn}
        mover.drawn = drawn
        replicas: dict[Node, Node] = {}
        for outcome in (o for o in joint.outcomes if o.name not in self.withheld):
            if outcome.node in self.moving:
                mover.redrawn(outcome, *self.moving[outcome.node])
                continue
            kind: Any = "int" if outcome.dist.support.discrete else "float"
            dist = outcome.dist.map_graph(lambda nodes: self._replaced(nodes, replicas))
            node = variable(outcome.name, outcome.shape, kind) if outcome.observed else outcome.node
            drawn.append(Unknown(outcome.name, node, outcome.dims, dist))
            replicas[outcome.node] = node
        for node, (axis, entries) in self.moving.items():
            mover.redrawn(mover.random[node], axis, entries)
        fresh = [pair for entries in self._entries.values() for pair in entries.fresh.items()]
        own = {*replicas.values(), *(new for (old, _), new in fresh if old in mover.random)}
        reported |= {u.name: Derived(u.name, u.node, u.dims) for u in drawn if u.node in own}
        for each in joint.derived:
            try:
                derived = self._derived(each, replicas)
                require_unredacted(derived.node)
                reported[each.name] = derived
            except CredoError as error:
                if not self.moving:
                    raise
                self.withheld[each.name] = error
        future = Joint(tuple(drawn), derived=tuple(reported.values()), coords=joint.coords)
        future = self._with_settings(future)
        self._check(future)
        given = {node.attrs["name"]: array for node, array in mover.given.items()}
        labels = {dim: mover.coords[dim][-new.length :] for dim, new in mover.groups.items()}
        effects = {
            node: (axis, dim)
            for dim, new in mover.groups.items()
            for (_, axis), node in new.fresh.items()
        }
        return Future(future, self.withheld, given, labels, effects)

    def _replaced(self, nodes: list[Node], new: Mapping[Node, Node]) -> list[Node]:
        return substitute(nodes, {**{n: n for n in self.frozen}, **new}) if new else nodes

    def _derived(self, derived: Derived, replicas: Mapping[Node, Node]) -> Derived:
        node, dims = derived.node, derived.dims
        fresh = {key: entries for entries in self._entries.values() for key in entries.fresh}
        for axis in range(node.ndim):
            sources = row_sources(node, axis)
            leaves = [n for n in self._given_among(sources) if n in self.row_inputs]
            leaves = [n for n in leaves if not axis or n in self.density]
            found = [fresh[key] for key in sources if key in fresh]
            if found := found or [self._rows(self._length(leaf)) for leaf in leaves]:
                # An unknown that no outcome's rows own is a vector of coefficients.
                own = {
                    n: n for n, at in sources if n.varies and not n.args and (n, at) not in fresh
                }
                if odd := [n for n, at in sources if n in own and n.shape[at] != found[0].length]:
                    raise DataError(
                        f"{derived.name!r} uses {odd[0].attrs['name']!r}, which has no values "
                        "for the new rows."
                    )
                own |= {n: e.fresh[n, at] for (n, at), e in fresh.items() if (n, at) in sources}
                node = self.mover.carried(node, axis, found[0], derived.name, own)
                dims = (*dims[:axis], None, *dims[axis + 1 :])
        gone = [o for o in self.joint.outcomes if o.node not in replicas]
        reached = set(walk([node], self.frozen.__contains__)) if gone else set()
        if mixed := [o.name for o in gone if o.node in reached]:
            raise ModelError(
                f"{derived.name!r} combines the fitted rows of {mixed[0]!r}, so it has no "
                "prediction for others.\n  Use prediction.derive."
            )
        return replace(derived, node=self._replaced([node], replicas)[0], dims=dims)

    def _with_settings(self, future: Joint) -> Joint:
        roots = graphs_of(future.declarations)
        used = set(walk(roots, self.frozen.__contains__)) if self.settings else set()
        new = {}
        for each in self.settings:
            array, shape = self.mover.given[each.node], plain(each.shape)
            if array.shape != shape:
                raise DataError(
                    f"{each.name!r} does not have one value for each row, so it must keep its "
                    f"shape {shape}, but the new values have shape {array.shape}."
                )
            if each.node in used:
                new[each.node] = data(each.name, array, each.shape)
            elif each.node in self.density and not np.array_equal(array, evaluate(each.node)):
                raise DataError(
                    f"{each.name!r} bears only on the fit, so a new value would change nothing."
                    "\n  Leave it out, or fit the model again."
                )
        return future.map_graph(lambda nodes: self._replaced(nodes, new)) if new else future

    def _check(self, future: Joint) -> None:
        """New values must pass a declaration's checks now, not when draws are asked for."""
        if not self.mover.given:
            return
        inputs: dict[str, Declaration] = {
            each.name: each
            for each in (*self.joint.inputs, *self.joint.outcomes)
            if each.node in self.mover.given
            and not (isinstance(each, Outcome) and not each.observed)
        }
        nodes = walk(graphs_of(future.declarations))
        evaluate_all(
            [n for n in nodes if n.op is POSITION and not n.varies and n not in self.density]
        )
        for each in future.declarations:
            checks.check_declaration(each, inputs)
