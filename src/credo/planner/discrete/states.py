"""The values that a discrete unknown can take, and expressions over all of them at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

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
from credo.graph.ops.indexing import POSITION, TAKE
from credo.graph.ops.views import BROADCAST, broadcast, reshape
from credo.graph.transform import rewrite
from credo.model import Joint, Unknown
from credo.planner.ranges import support_range

#: The most states that are listed at once.
MOST_STATES = 2**22
#: The most entries of an array over states that is computed at every step of an engine.
_LARGEST_ARRAY = 3e7
#: The most entries of one that is computed once, in pieces.
_LARGEST_SUM = 1e9


class CannotSum(Exception):
    """Its message says why, and what to do."""


def state_count(unknown: Unknown, joint: Joint) -> float:
    """How many values one entry can take, at most."""
    low, high = support_range(unknown, joint)
    return high - low + 1


def enumerable(unknown: Unknown, joint: Joint) -> bool:
    """Whether the unknown could be summed out even if one term used all its entries."""
    if not isinstance(unknown.support, Interval) or unknown.prior.event_shape:
        return False
    entries = unknown.node.size
    return entries == 1 or entries * math.log(state_count(unknown, joint)) <= math.log(2**16)


@dataclass(frozen=True, eq=False)
class States:
    """Values of an unknown along the first axis: one number for all its entries, or one each."""

    unknown: Node
    values: Array

    def over(self, roots: Sequence[Node]) -> list[Node]:
        """The roots in each state, along a new first axis. They are computed if they can be."""
        size = len(self.values)
        state = variable("state", self.values.shape[1:], "int")
        roots = substitute(roots, {self.unknown: broadcast(state, self.unknown.shape)})
        roots = rewrite(roots, _gather_once)
        known = all(node is state for node in variables(roots))
        entries = size * max((node.size for node in dependents(roots, {state})), default=1)
        if entries > (_LARGEST_SUM if known else _LARGEST_ARRAY):
            raise CannotSum(f"its {size:,} states need {entries:.2g} terms, which is too many")
        if known:
            return list(map(constant, evaluate_batch(roots, {state: self.values}, size)))
        return batch(roots, {state: constant(self.values)}, size)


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
