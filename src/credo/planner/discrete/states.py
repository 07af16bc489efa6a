"""The values that a discrete unknown can take, and expressions over all of them at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from credo.distributions.supports import Interval
from credo.graph import (
    Array,
    Node,
    batch,
    constant,
    dependents,
    evaluate_batch,
    substitute,
    variable,
    variables,
)
from credo.graph.ops.indexing import POSITION, TAKE, take
from credo.graph.ops.views import BROADCAST, broadcast, reshape
from credo.graph.transform import rewrite
from credo.model import Joint, Unknown
from credo.planner.discrete.change_points import by_running_sums
from credo.planner.domains import support_range
from credo.planner.tuning import (
    LARGEST_STATE_ARRAY,
    LARGEST_STATE_SUM,
    MOST_STATES,
    MOST_TIED_STATES,
    MOST_TIED_STATES_IF_EXACT,
)
from credo.planner.usage import discrete_unknowns


class CannotSum(Exception):
    """Its message says why, and what to do."""


def state_count(unknown: Unknown, joint: Joint) -> float:
    """How many values one entry can take, at most."""
    low, high = support_range(unknown, joint)
    return high - low + 1


def few_states(unknowns: Sequence[Unknown], joint: Joint, method: str) -> bool:
    """Whether the unknowns could still be summed out if one term used all their entries."""
    if not all(isinstance(each.support, Interval) for each in unknowns):
        return False
    entries = sum(each.node.size for each in unknowns)
    log_states = sum(each.node.size * math.log(state_count(each, joint)) for each in unknowns)
    most = MOST_TIED_STATES_IF_EXACT if method == "exact" else MOST_TIED_STATES
    return entries <= 3 or log_states <= math.log(most) + 1e-9


def scalar_states(joint: Joint) -> dict[Node, range]:
    """The values of each discrete unknown that is a scalar, and has finitely many."""
    ends = {u.node: support_range(u, joint) for u in discrete_unknowns(joint) if not u.shape}
    finite = {node: pair for node, pair in ends.items() if pair[1] - pair[0] < MOST_STATES}
    return {node: range(int(low), int(high) + 1) for node, (low, high) in finite.items()}


@dataclass(frozen=True, eq=False)
class States:
    """Values of an unknown along the first axis: one number for all its entries, or one each."""

    unknown: Node
    values: Array
    #: The values of other unknowns, over which a result may be tabulated.
    context: Mapping[Node, range] = field(default_factory=dict)

    def over(self, roots: Sequence[Node]) -> list[Node]:
        """The roots in each state, along a new first axis. They are computed if they can be."""
        size = len(self.values)
        state = variable("state", self.values.shape[1:], "int")
        roots = substitute(roots, {self.unknown: broadcast(state, self.unknown.shape)})
        roots = rewrite(roots, _gather_once)
        if not state.shape:
            roots = rewrite(roots, lambda node: by_running_sums(node, state, self.values))
        others = [node for node in variables(roots) if node is not state]
        entries = size * max((node.size for node in dependents(roots, {state})), default=1)
        if all(node in self.context for node in others):
            cells = math.prod(len(self.context[node]) for node in others)
            stored = cells * size * max(root.size for root in roots)
            if cells * entries <= LARGEST_STATE_SUM and (
                stored <= LARGEST_STATE_ARRAY or not others
            ):
                return self._tabulated(roots, state, others, cells)
        if entries > LARGEST_STATE_ARRAY:
            raise CannotSum(f"its {size:,} states need {entries:.2g} terms, which is too many")
        return batch(roots, {state: constant(self.values)}, size)

    def _tabulated(
        self, roots: Sequence[Node], state: Node, others: Sequence[Node], cells: int
    ) -> list[Node]:
        """Look-ups by the other unknowns, so that graphs stay small along a chain of sums."""
        cell, size = constant(0), len(self.values)
        grids = np.meshgrid(*(self.context[node] for node in others), indexing="ij")
        values = {state: np.tile(self.values, (cells, *[1] * state.ndim))}
        for node, grid in zip(others, grids, strict=True):
            cell = cell * len(self.context[node]) + (node - self.context[node].start)
            values[node] = np.repeat(grid.ravel(), size)
        arrays = evaluate_batch(roots, values, cells * size)
        tables = [array.reshape(cells, size, *array.shape[1:]) for array in arrays]
        return [take(constant(table), cell) if others else constant(table[0]) for table in tables]


def _gather_once(node: Node) -> Node | None:
    """x[k] for the same k in every row is one lookup, stretched."""
    if node.op is not TAKE:
        return None
    x, checked = node.args
    index = checked.args[0]
    if index.op is not BROADCAST or index.args[0].shape:
        return None
    small = TAKE(x, POSITION(index.args[0], **checked.attrs), **node.attrs)
    at = node.attrs["axis"] + x.ndim
    kept = (*small.shape[:at], *[1] * index.ndim, *small.shape[at:])
    return broadcast(reshape(small, kept) if small.shape else small, node.shape)
