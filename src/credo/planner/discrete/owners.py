"""Which one entry of an unknown each entry of an expression depends on."""

from __future__ import annotations

import numpy as np

from credo.graph import Array, Node, dependents, evaluate, plain
from credo.graph.flat import flat_positions
from credo.graph.ops.indexing import TAKE
from credo.graph.ops.views import RESHAPE, SLICE


def owners(root: Node, unknown: Node) -> Array | None:
    """Flat positions in `unknown` that broadcast to `root`, or None if an entry uses several.

    The array has length 1 along the axes on which it is constant.
    """
    found: dict[Node, Array] = {}
    for node in dependents([root], {unknown}):
        if node is unknown:
            found[node] = flat_positions(node.shape)
            continue
        passed = [_passed(node, at, found[arg]) for at, arg in enumerate(node.args) if arg in found]
        first = passed[0]
        if first is None or any(each is None or np.any(each != first) for each in passed):
            return None
        found[node] = first
    return found[root]


def _passed(node: Node, position: int, owned: Array) -> Array | None:
    """The owners that one argument gives the node."""
    goes_to = {}
    for axis in range(node.ndim):
        sources = node.op.sources(node, axis)
        if sources is not None and sources[position] is not None and node.shape[axis] != 1:
            goes_to[sources[position]] = axis
    changing = [axis for axis, length in enumerate(owned.shape) if length != 1]
    if all(axis in goes_to for axis in changing):
        lengths = {goes_to[axis]: owned.shape[axis] for axis in changing}
        order = np.argsort([goes_to[axis] for axis in changing])
        ordered = owned.reshape([owned.shape[axis] for axis in changing]).transpose(order)
        return ordered.reshape([lengths.get(axis, 1) for axis in range(node.ndim)])
    moves = node.op in (TAKE, SLICE, RESHAPE) and position == 0
    if not moves or any(arg.varies for arg in node.args[1:]):
        return None
    source = node.args[0]
    moved = evaluate(node, {source: np.broadcast_to(owned, plain(source.shape))}).astype(np.int64)
    for axis in range(moved.ndim):
        if moved.shape[axis] and (moved == (head := moved.take([0], axis))).all():
            moved = head
    return moved
