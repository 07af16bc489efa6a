"""What is to be predicted: a joint's outcomes on its own rows, on other rows, or further on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from credo.columns.calendar import later_dates
from credo.errors import CredoError, DataError, ModelError
from credo.graph import (
    Axis,
    Node,
    data,
    evaluate,
    evaluate_all,
    plain,
    row_sources,
    substitute,
    variables,
    walk,
)
from credo.graph.dependence import AxisOf
from credo.graph.ops.elementwise import where
from credo.graph.ops.indexing import POSITION
from credo.graph.ops.reduction import Reduction
from credo.model import checks
from credo.model.imputation import as_written, imputed_entries, is_missing, read_by, with_imputed
from credo.model.joint import Derived, Joint, Unknown, graphs_of, variable_for
from credo.model.redacted import require_unredacted
from credo.model.rows import processes
from credo.model.rows.carrying import Carrier, Entries
from credo.model.rows.reading import Rows
from credo.model.rows.sources import entry_sources


@dataclass(frozen=True, eq=False)
class Predictive:
    """Quantities to predict, as functions of the fitted unknowns and of variables to draw."""

    #: Its unknowns are to be drawn, in order, and its derived quantities reported.
    joint: Joint
    #: By name, why a quantity cannot be predicted from what was given.
    left_out: Mapping[str, CredoError]
    rows: Rows
    #: For each variable that holds effects of new groups: its axis and their dimension.
    effects: Mapping[Node, tuple[int, str]]


def predictive(
    at: Joint | Rows,
    *,
    steps: int | None = None,
    count: int | None = None,
    from_prior: bool = False,
) -> Predictive:
    """The outcomes and derived quantities at a joint's own rows or at new ones, or `steps` on.

    `count` is the number of new rows for an outcome that has no inputs to tell it. With
    `from_prior` the unknowns are drawn too.
    """
    if isinstance(at, Rows):
        rows = at
    else:
        written, imputed = as_written(at)
        rows = Rows(written, {}, written.coords, imputed)
    request = _Request(rows, forecasting=steps is not None)
    request.choose_rows(steps, count, strict=rows is at and not rows.values)
    return request.predictive(from_prior)


def is_frozen(node: Node) -> bool:
    """Whether it reduces data along their first axis, and so keeps its fitted value."""
    reduces = isinstance(node.op, Reduction) and -node.args[0].ndim in node.attrs["axes"]
    return reduces and not node.varies


class _Request:
    def __init__(self, rows: Rows, forecasting: bool) -> None:
        self.rows, self.joint = rows, rows.joint
        # An outcome that is all NaN only says how many rows there are.
        self.given = {x: v for x, v in rows.values.items() if not _is_placeholder(rows, x)}
        self.carrier = Carrier(replace(rows, values=self.given), forecasting)
        self.left_out: dict[str, CredoError] = {}
        #: For each unknown or outcome that moves: its axis and its new entries.
        self.moving: dict[Node, tuple[int, Entries]] = {}
        self._entries: dict[int, Entries] = {}
        self.density = set(walk(graphs_of(self.joint.in_density)))
        self.frozen = set(filter(is_frozen, self.density))
        self.sources = {
            o: entry_sources(self.joint, o.node) for o in self.joint.outcomes if o.shape
        }
        #: The given outcomes that are predictors of others, and so keep their values.
        self.predictors = read_by(self.joint.outcomes) & self.given.keys() & {*self.joint.random}
        self._require_known_parents()
        per_row = {n for found in self.sources.values() for n in self._given_among(found)}
        flags = {leaf for outcome in self.joint.outcomes for leaf in outcome.row_facts.values()}
        #: The given inputs that are the same for every row, such as a scalar or a table.
        self.settings: list[Node] = []
        self.row_inputs: list[Node] = []
        for each in (each for each in self.joint.inputs if each.node in self.given):
            if each.node in per_row or each.node in flags:
                self.row_inputs.append(each.node)
            elif not (each.shape and each.dims[0] in rows.new_groups):
                is_setting = each.node in self.density or not each.shape
                (self.settings if is_setting else self.row_inputs).append(each.node)

    def _require_known_parents(self) -> None:
        """Missing values are drawn from their own distributions, which nothing given may read."""
        absent = {
            x: np.isnan(1.0 * v) for x, v in self.rows.values.items() if x in self.joint.random
        }
        for child in (o for o in self.sources if o.node in self.predictors):
            for parent in (x for x, _ in self.sources[child] if x in absent):
                lacking, given = absent[parent], ~absent[child.node]
                if lacking.shape == given.shape and (lacking & given).any():
                    row = np.argwhere(np.atleast_1d(lacking & given))[0, 0]
                    raise DataError(
                        f"Row {row} lacks {parent.attrs['name']!r} but has {child.name!r}, which "
                        "says something about it. A prediction cannot use that.\n"
                        f"  Leave {child.name!r} empty there too, or add the rows with "
                        "post.update and a missing outcome."
                    )

    def _given_among(self, sources: list[AxisOf]) -> list[Node]:
        """The given leaves that are sources, or lie beneath one that mixes their rows."""
        return [
            leaf
            for node, axis in sources
            for leaf in walk([node], self.frozen.__contains__)
            if leaf in self.given and leaf.shape and leaf.shape[0] >= node.shape[axis]
        ]

    def _rows(self, length: int) -> Entries:
        return self._entries.setdefault(length, Entries(Axis(length, "new rows")))

    def _length(self, leaf: Node) -> int:
        return len(self.rows.of(leaf))

    def choose_rows(self, steps: int | None, count: int | None, strict: bool) -> None:
        """Decide which outcomes move. With `strict`, one that lacks an input is an error."""
        outcomes = self.rows.values
        if steps is not None:
            self._choose_series(self._rows(steps))
        waiting = [o for o in self.joint.outcomes if o.shape and o.node not in self.moving]
        for outcome in waiting:
            lengths = [self._length(leaf) for leaf in self._given_among(self.sources[outcome])]
            if outcome.node in outcomes:
                lengths.append(self._length(outcome.node))
            if len(set(lengths)) > 1 and outcome.node in outcomes and len(set(lengths[:-1])) == 1:
                raise DataError(
                    f"{outcome.name!r} has {lengths[-1]} new rows, and its inputs {lengths[0]}."
                )
            if lengths := lengths or ([] if count is None else [count]):
                self.moving[outcome.node] = 0, self._rows(lengths[0])
        # Outcomes with equally many rows are taken to share them.
        used = self.density.union(walk(each.node for each in self.joint.derived))
        shared = {n.shape[0]: self._rows(self._length(n)) for n in self.row_inputs if n not in used}
        shared |= {node.shape[axis]: entries for node, (axis, entries) in self.moving.items()}
        for outcome in (o for o in waiting if o.node not in self.moving):
            has_inputs = any(
                not n.varies and n not in self.joint.random for n, _ in self.sources[outcome]
            )
            if outcome.batch_shape and outcome.shape[0] in shared:
                self.moving[outcome.node] = 0, shared[outcome.shape[0]]
            elif has_inputs and outcome.batch_shape and (strict or self.moving or self.row_inputs):
                try:
                    self.carrier.redrawn(outcome, 0, Entries(outcome.shape[0]))
                except CredoError as error:
                    if strict:
                        raise
                    self.left_out[outcome.name] = error

    def _choose_series(self, entries: Entries) -> None:
        random = self.joint.random
        for node, declared in random.items():
            for axis in range(node.ndim):
                found = entry_sources(self.joint, node, axis)
                if any(n in random and processes.is_time(random[n], at) for n, at in found):
                    self.moving.setdefault(declared.node, (axis, entries))
        if not self.moving:
            raise ModelError(
                "steps= forecasts a series, such as cr.GaussianRandomWalk, cr.ARIMA or cr.Recurrent"
                ", and this model has none.\n  For new rows, pass their inputs as data."
            )
        for outcome in (o for o in self.joint.outcomes if o.node not in self.moving):
            if series := [n for n in variables(outcome.dist.nodes) if n in self.moving]:
                self.left_out[outcome.name] = ModelError(
                    f"{outcome.name!r} does not have one row for each time of "
                    f"{series[0].attrs['name']!r}, so it cannot be forecast."
                )

    def predictive(self, from_prior: bool) -> Predictive:
        joint, carrier = self.joint, self.carrier
        drawn = list(joint.unknowns) if from_prior else []
        reported = {each.name: Derived(each.name, each.node, each.dims) for each in drawn}
        carrier.drawn = drawn
        replicas: dict[Node, Node] = {}
        shown: dict[Node, Node] = {}  # What is reported for each variable that is drawn.
        for outcome in (o for o in joint.outcomes if o.name not in self.left_out):
            if outcome.node in self.moving:
                carrier.redrawn(outcome, *self.moving[outcome.node])
                continue
            dist = outcome.dist.map_graph(lambda nodes: self._replaced(nodes, replicas))
            node = (
                variable_for(outcome.name, outcome.shape, dist)
                if outcome.observed
                else outcome.node
            )
            drawn.append(Unknown(outcome.name, node, outcome.dims, dist))
            replicas[outcome.node] = node
            if outcome.node in self.rows.imputed and not from_prior:
                # The other outcomes have said more about these entries than their own model does.
                x = outcome.node
                known = imputed_entries(x, self.rows.imputed[x].node)
                replicas[x] = where(is_missing(x), known, node)
            shown[node] = replicas[outcome.node]
        for node, (axis, entries) in self.moving.items():
            carrier.redrawn(joint.random[node], axis, entries)
        fresh = [pair for entries in self._entries.values() for pair in entries.fresh.items()]
        shown |= {new: new for (old, _), new in fresh if old in joint.random}
        reported |= {
            u.name: Derived(u.name, shown[u.node], u.dims) for u in drawn if u.node in shown
        }
        for each in joint.derived:
            try:
                derived = self._derived(each, replicas)
                require_unredacted(derived.node)
                reported[each.name] = derived
            except CredoError as error:
                if not self.moving:
                    raise
                self.left_out[each.name] = error
        target = Joint(tuple(drawn), derived=tuple(reported.values()), coords=joint.coords)
        target = with_imputed(self._with_settings(target), self.rows.imputed, declare=from_prior)
        self._check(target)
        target = self._dated(target) if carrier.forecasting else target
        effects = {
            node: (axis, dim)
            for dim, entries in carrier.groups.items()
            for (_, axis), node in entries.fresh.items()
        }
        return Predictive(target, self.left_out, carrier.rows, effects)

    def _dated(self, target: Joint) -> Joint:
        """Label a forecast's times, if the series share a dimension of regular dates."""
        moved = [(self.joint.random[node], *to) for node, to in self.moving.items()]
        times = [(x.dims[axis], to.length) for x, axis, to in moved if x.dims[axis]]
        if len(set(times)) != 1:
            return target
        dim, steps = times[0]
        if not (dates := later_dates(self.joint.coords.get(str(dim), ()), int(steps))):
            return target

        def dated(each: Derived) -> Derived:
            is_new = [repr(length) == repr(steps) for length in each.shape]  # Axes have names.
            pairs = zip(each.dims, is_new, strict=True)
            return replace(each, dims=tuple(f"future {dim}" if new else own for own, new in pairs))

        coords = {**target.coords, f"future {dim}": tuple(dates)}
        return replace(target, derived=tuple(map(dated, target.derived)), coords=coords)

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
                redrawn = [key for key in sources if key in fresh and key[0] not in self.predictors]
                own |= {key[0]: fresh[key].fresh[key] for key in redrawn}
                node = self.carrier.carried(node, axis, found[0], derived.name, own)
                dims = (*dims[:axis], None, *dims[axis + 1 :])
        gone = [o for o in self.joint.outcomes if o.node not in replicas]
        reached = set(walk([node], self.frozen.__contains__)) if gone else set()
        if mixed := [o.name for o in gone if o.node in reached]:
            raise ModelError(
                f"{derived.name!r} combines the fitted rows of {mixed[0]!r}, so it has no "
                "prediction for others.\n  Use prediction.derive."
            )
        return replace(derived, node=self._replaced([node], replicas)[0], dims=dims)

    def _with_settings(self, target: Joint) -> Joint:
        roots = graphs_of(target.declarations)
        used = set(walk(roots, self.frozen.__contains__)) if self.settings else set()
        new = {}
        for leaf in self.settings:
            name, array = leaf.attrs["name"], self.given[leaf]
            if array.shape != leaf.shape:
                raise DataError(
                    f"{name!r} does not have one value for each row, so it must keep its shape "
                    f"{plain(leaf.shape)}, but the new values have shape {array.shape}."
                )
            if leaf in used:
                new[leaf] = data(name, array, leaf.shape)
            elif leaf in self.density and not np.array_equal(array, evaluate(leaf)):
                raise DataError(
                    f"{name!r} bears only on the fit, so a new value would change nothing.\n"
                    "  Leave it out, or fit the model again."
                )
        return target.map_graph(lambda nodes: self._replaced(nodes, new)) if new else target

    def _check(self, target: Joint) -> None:
        """New values must pass a declaration's checks now, not when draws are asked for."""
        if not self.given:
            return
        names = [leaf.attrs["name"] for leaf in self.given if not leaf.varies]
        nodes = [n for n in walk(graphs_of(target.declarations)) if n not in self.density]
        evaluate_all([n for n in nodes if n.op is POSITION and not n.varies])
        for each in target.declarations:
            checks.check_declaration(each, {name: self.joint[name] for name in names})


def _is_placeholder(rows: Rows, leaf: Node) -> bool:
    return leaf in rows.joint.random and bool(np.isnan(1.0 * rows.values[leaf]).all())
