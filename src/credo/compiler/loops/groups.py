"""Sums by group. Adding each row to its group's total would wait on the previous addition."""

from __future__ import annotations

import numpy as np

from credo.compiler.loops.indexing import is_short
from credo.compiler.loops.lower import BEYOND_CACHE
from credo.graph import Array, Node, Shape, evaluate
from credo.graph.backend import Backend
from credo.graph.node import Op
from credo.graph.ops import views
from credo.graph.ops.indexing import SCATTER

#: How `add_groups` goes through the rows.
ROW_BY_ROW, CONSECUTIVE, REORDERED = range(3)
_TILE = 2048  # Rows are reordered only within a tile that fits the fastest cache.
_SHORTEST_RUN = 6  # On average. Below it, a loop for each run costs more than it saves.
_SHORTEST_REORDERED = 16  # Those runs have random lengths, so each ends in a mispredicted branch.


class Runs(Op):
    """A known index, as runs of rows that share a group.

    It holds the method and the number of runs, each run's group and end, and then the rows in
    order. Row by row, there are no runs, and each row's group stands in its place.
    """

    def shape(self, index: Node, length: int) -> Shape:
        return (2 + index.size + 2 * (index.size // _SHORTEST_RUN),)

    def evaluate(self, xp: Backend, index: Array, length: int) -> Array:
        most = index.size // _SHORTEST_RUN
        method, rows, ends = CONSECUTIVE, index, _ends_of_runs(index)
        groups = index[ends - 1]
        if ends.size > most // 2 and length * _SHORTEST_REORDERED < _TILE:
            tiles = range(0, index.size, _TILE)
            short = index.astype(np.uint16)  # NumPy sorts these in linear time.
            rows = np.concatenate(
                [at + short[at : at + _TILE].argsort(kind="stable") for at in tiles]
            )
            method, ends = REORDERED, _ends_of_runs(index[rows])
            groups = index[rows[ends - 1]]
        if ends.size > most:
            method, rows, ends, groups = ROW_BY_ROW, index, ends[:0], groups[:0]
        padding = np.zeros(2 * (most - ends.size), np.int32)
        return np.concatenate([[method, ends.size], groups, ends, rows, padding], dtype=np.int32)


class AddGroups(Op):
    """The total of a vector in each of `length` groups, given their `Runs`."""

    result, indices = "float", (1,)

    def shape(self, x: Node, runs: Node, length: int) -> Shape:
        return (length,)

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        return self.name, (node.shape[0], node.args[0].shape[0])


RUNS, ADD_GROUPS = Runs("runs", internal=True), AddGroups("add_groups", internal=True)


def _ends_of_runs(index: Array) -> Array:
    return np.append(np.flatnonzero(index[1:] != index[:-1]) + 1, index.size)


def by_groups(node: Node) -> Node | None:
    """The routine in place of a scatter of many rows by a known index."""
    if node.op is not SCATTER:
        return None
    x, index = node.args
    if index.varies or index.ndim != 1 or not 1 < index.size < 2**31 or x.ndim > 2:
        return None
    if is_short(index.shape[0]):
        return None
    runs = RUNS(index, length=node.attrs["length"])
    if x.ndim == 1:
        if index.size > BEYOND_CACHE and evaluate(runs)[0] == ROW_BY_ROW:
            return None  # A plain loop does the same, and can share its tiles with the others.
        return ADD_GROUPS(x, runs, length=node.shape[0])
    other = -1 if node.attrs["axis"] == -2 else -2
    if not x.size or not is_short(x.shape[other]):
        return None
    columns = [views.item(x, other, k) for k in range(x.shape[other])]
    return views.stack([ADD_GROUPS(c, runs, length=node.attrs["length"]) for c in columns], other)
