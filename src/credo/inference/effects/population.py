"""The rows that a question averages over, and one quantity on them as their columns change."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from credo.columns import Column, Labelled, read_column
from credo.distributions import Normal
from credo.errors import CredoError, DataError, ModelError, first_offender, quoted
from credo.graph import (
    Array,
    Node,
    constant,
    data,
    dependents,
    evaluate,
    evaluate_all,
    map_rows,
    plain,
    substitute,
    to_node,
    variables,
    walk,
)
from credo.graph.differentiate import push_forward
from credo.graph.node import DATA
from credo.graph.ops.indexing import POSITION, take
from credo.graph.ops.views import broadcast
from credo.inference.effects.groups import GroupEffects, Groups
from credo.inference.effects.jumps import find_jump, is_step
from credo.inference.effects.tables import (
    By,
    Cells,
    Table,
    length_of,
    names_in,
    numbers_of,
    reader_of,
)
from credo.inference.fitted import Fit
from credo.inference.predict import simulator_of
from credo.inference.settings import Data
from credo.model import Derived, Unknown, checks
from credo.model.imputation import filled, is_filled
from credo.model.rows import Predictive, predictive, read_rows
from credo.model.rows.prediction import is_frozen
from credo.model.rows.sources import per_row_arguments
from credo.results.predictive.draws import Simulator


@dataclass(frozen=True, eq=False)
class Averaging:
    """The options that means, comparisons and slopes share."""

    by: By = None
    over: Data | None = None
    weights: str | ArrayLike | None = None
    of: str | Derived | None = None
    groups: Groups = "fitted"


class Population:
    def __init__(self, fit: Fit, asked: Averaging) -> None:
        self.fit, self.asked, self.reader = fit, asked, reader_of(fit)
        self.effects = GroupEffects(fit, asked.groups)
        self.quantity = asked.of if isinstance(asked.of, Derived) else quantity_of(fit, asked.of)
        self.by = names_in(asked.by)
        checks.check_row_orders({"by=": asked.by, "weights=": asked.weights}, asked.over)
        self.table: Table
        if asked.over is None:
            self.table = self.reader.fitted()
            shapes = [self.quantity.shape, *(each.shape for each in fit.joint.outcomes[::-1])]
            self.size = next((int(shape[0]) for shape in shapes if shape), 1)
        else:
            self.table = self.reader.read(asked.over, [*self.by, *names_in(asked.weights)])
            self.size = length_of(self.table)
        if not self.size:
            raise DataError("There are no rows to average over.")
        self.cells = self._cells()
        self._target: Predictive | None = None

    @property
    def notes(self) -> list[str]:
        is_weighted = any(each.weight is not None for each in self.fit.joint.outcomes)
        lost = is_weighted and self.asked.over is not None and self.asked.weights is None
        equal = ["The rows of over= count equally. For frequencies as in the fit, give weights=."]
        return self.effects.notes + (self._target.rows.notes if self._target else []) + equal * lost

    def column(self, name: str, option: str) -> Column:
        return self.reader.column(name, option, self._over)

    @property
    def _over(self) -> Table | None:
        return None if self.asked.over is None else self.table

    def _weights(self) -> Array:
        if self.asked.weights is None:
            counts = [o.weight for o in self.fit.joint.outcomes if o.shape[:1] == (self.size,)]
            if self.asked.over is None and counts and counts[-1] is not None:
                return np.broadcast_to(evaluate(counts[-1]).astype(float), self.size)
            return np.ones(self.size)
        column = self.reader.single(self.asked.weights, "weights=", self.size, self._over)
        weights = numbers_of(column)
        if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
            where = first_offender(column.name, weights, bad)
            raise DataError(f"Weights must be finite and not negative, but {where} is not.")
        return weights / (weights.max() or 1)

    def _cells(self) -> Cells:
        weights = self._weights()
        columns = self.reader.per_row(self.asked.by, "by=", self.size, self._over)
        parts = [self._subgroups(column) for column in columns]
        labels, codes = None, np.zeros(self.size, int)
        if parts:
            sizes = [len(part.levels) for part in parts]
            flat = np.ravel_multi_index([part.codes for part in parts], sizes)
            present, codes = np.unique(flat, return_inverse=True)
            each = [
                [part.levels[at] for at in own]
                for part, own in zip(parts, np.unravel_index(present, sizes), strict=True)
            ]
            joined = [", ".join(map(str, cell)) for cell in zip(*each, strict=True)]
            labels = joined if parts[1:] else each[0]
        totals = np.bincount(codes, weights)
        if not totals.all():
            cell = "" if labels is None else f" of {labels[int(np.argmin(totals))]!r}"
            raise DataError(f"The weights{cell} are all zero, so there is nothing to average.")
        return Cells(labels, codes, weights / totals[codes])

    def _subgroups(self, column: Column) -> Labelled:
        """In the order of the fit's levels, if it has the column as a factor."""
        known = self.reader.levels(column.name)
        found = known and column.distinct.among(column.name, known[0])
        return found if found and (found.codes >= 0).all() else column.labels

    def complete(self, stand_ins: Table) -> None:
        """Rows need no column that is about to be set."""
        self.table = {**stand_ins, **self.table}

    @functools.cached_property
    def _node(self) -> Node:
        node = self.quantity.node
        if self.asked.over is not None:
            joint = replace(self.fit.joint, derived=(self.quantity,))
            inputs = self.reader.inputs(self.table, self.effects.unneeded())
            self._target = predictive(read_rows(joint, inputs, "predict"), count=self.size)
            if error := self._target.left_out.get(self.quantity.name):
                raise error
            node = self._target.joint[self.quantity.name].node
        if not node.shape:
            return broadcast(node, (self.size,))
        if node.shape[0] != self.size:
            raise DataError(
                f"{self.quantity.name!r} has {int(node.shape[0])} entries, not one for each of the "
                f"{self.size} rows.\n  over= must have the inputs that it is computed from."
            )
        return self.effects.applied(node)

    def values(self, changes: Table, shift: float = 0) -> Node:
        """The quantity of each row, with some columns changed, and imputed values by `shift`."""
        if not changes:
            return self._node
        arrays = self.reader.changed(self.table, changes)
        return self._with(arrays, dict.fromkeys(changes, shift))[0]

    def slopes(self, name: str, changes: Table) -> Node:
        """The derivative of each row's quantity with respect to a column."""
        table = {**self.table, **changes}
        tangents = self.reader.tangents(table, name)
        arrays = self.reader.changed(table, {name: table[name]})
        node, inputs = self._with(arrays | {key: arrays[key].astype(float) for key in tangents}, {})
        moves = {
            x: data(key, tangents[key], x.shape) for x, key in inputs.items() if key in tangents
        }
        return push_forward([node], moves)[0] if moves else broadcast(0.0, node.shape)

    def jump(self, name: str) -> float | None:
        """A value among the rows' own at which their quantity jumps, if there is one."""
        table = self.table
        if (x := numbers_of(table[name])).shape != (self.size,):
            return None
        node, inputs = self._with(self.reader.changed(table, {name: table[name]}), {})
        # Without a step in the graph, only its inputs can jump, and no draw is needed.
        roots = [node] if any(map(is_step, dependents([node], inputs))) else list(inputs)
        leaves = variables(roots)
        draws = self.draws(leaves) if leaves else {}
        point = {leaf: draws[leaf][-1] for leaf in leaves}

        def values_at(rows: Array, moved: Array) -> Array:
            some = {
                k: c.take(rows) if c.values.shape[:1] == x.shape else c for k, c in table.items()
            }
            found = self.reader.changed(some, {name: read_column(name, moved)})

            def source(old: Node, axis: int) -> Node:
                if old in inputs:
                    return data(inputs[old], found[inputs[old]], found[inputs[old]].shape)
                return take(old, constant(rows), axis)

            parts = evaluate_all([map_rows(root, source, len(rows)) for root in roots], point)
            return np.column_stack([0 * moved, *(part.reshape(len(rows), -1) for part in parts)])

        if any(n.op is POSITION and n.args[0] in inputs for n in walk(roots)):
            return float(x.min()) + 0.5  # It is an index, with no value between whole numbers.
        return find_jump(x, self.cells, values_at)

    def _with(
        self, arrays: Mapping[str, Array], shifts: Mapping[str, float]
    ) -> tuple[Node, dict[Node, str]]:
        """The quantity with other values of some inputs, and the name of each node that has them.

        They go into the rows alone, so that the mean of an input keeps its fitted value.
        """
        root, leaves = self._node, dict[Node, Node]()
        names: dict[Node, str] = {}
        random = self.fit.joint.unknown_of | (self._target.joint.unknown_of if self._target else {})

        def is_changed(node: Node) -> bool:
            return node.op is DATA and node.attrs["name"] in arrays

        def is_reached(nodes: Sequence[Node]) -> bool:
            found = walk(nodes, lambda node: is_frozen(node) or is_filled(node))
            priors = [n for x in found if x in random and x.shape for n in random[x].prior.nodes]
            return any(is_changed(_leaf_of(node)) for node in found) or bool(
                priors and is_reached(priors)
            )

        def leaf(old: Node) -> Node:
            name = _leaf_of(old).attrs["name"]
            new = data(name, np.broadcast_to(arrays[name], plain(old.shape)), old.shape)
            new = filled(new, old + shifts.get(name, 0)) if is_filled(old) else new
            names[leaves.setdefault(old, new)] = name
            return leaves[old]

        def source(node: Node, axis: int) -> Node:
            if is_changed(_leaf_of(node)) and not axis:
                return leaf(node)
            if not is_reached([node]):
                return node
            if node in random and type(random[node].prior) is Normal and not axis:
                return _moved(random[node], moved)
            how = f"the prior of {node.attrs['name']!r}" if node in random else node.op.name
            raise ModelError(
                f"The rows of {self.quantity.name!r} depend on {quoted(arrays)} through {how}, so "
                "a row cannot be changed alone.\n  Compare predictions for new rows instead."
            )

        def moved(node: Node) -> Node:
            rows = map_rows(node, source, node.shape[0], stop=is_filled)
            scalars = [n for n in walk([rows], is_frozen) if is_changed(n) and not n.shape]
            return substitute([rows], {n: leaf(n) for n in scalars})[0] if scalars else rows

        return moved(root), names

    def draws(self, leaves: list[Node]) -> Mapping[Node, Array]:
        """Of the fit's unknowns, and of whatever new rows or groups have of their own."""
        if self._target is None:
            return self.fit.all_draws("An average over rows")
        return self._simulator.given(leaves)

    @functools.cached_property
    def _simulator(self) -> Simulator:
        assert self._target is not None
        return simulator_of(self.fit, self._target)


def _leaf_of(node: Node) -> Node:
    """An imputed column counts as the input that it completes."""
    return node.args[0].args[0] if is_filled(node) else node


def _moved(latent: Unknown, move: Callable[[Node], Node]) -> Node:
    """A row's own Normal variable follows its mean and scale, and keeps its residual."""
    per_row = per_row_arguments(latent)
    mu, sigma = (latent.prior.arguments[name] for name in ("mu", "sigma"))
    new_mu, new_sigma = (move(node) if node in per_row else node for node in (mu, sigma))
    residual = latent.node - mu
    return new_mu + (residual if new_sigma is sigma else residual * new_sigma / sigma)


def quantity_of(fit: Fit, of: str | None) -> Derived:
    """What `of=` names. By default it is `mu`, or else the mean of the outcome."""
    joint = fit.joint
    outcomes = {each.name: each for each in joint.outcomes}
    declared = {each.name: each for each in (*joint.unknowns, *joint.derived)}
    rows = {each.shape[:1] for each in joint.outcomes}
    if of is None and "mu" in declared and (not rows or declared["mu"].shape[:1] in rows):
        of = "mu"
    if of is None and len(outcomes) == 1:
        [of] = outcomes
    if not isinstance(of, str) or of not in declared | outcomes:
        names = [*outcomes, *(k for k, x in declared.items() if x.shape[:1] in rows)]
        given = "" if of is None else f", not {of!r}"
        raise ModelError(
            f"of= must name the quantity to average, such as {quoted(names, 8)}{given}."
        )
    if of in declared:
        if declared[of].shape and rows and declared[of].shape[:1] not in rows:
            raise ModelError(f"{of!r} does not have one value for each row of an outcome.")
        return Derived(of, declared[of].node, declared[of].dims)
    try:
        mean = broadcast(to_node(outcomes[of].dist.symbolic.mean()), outcomes[of].shape)
    except CredoError:
        raise ModelError(
            f"{of!r} has no formula for its mean. Declare the quantity to average with m.derive, "
            "and name it with of=."
        ) from None
    return Derived(f"mean of {of}", mean, outcomes[of].dims)
