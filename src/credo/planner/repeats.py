"""Find the rows on which some expressions repeat themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from credo.graph import Array, Node, constant, evaluate_all, plain, row_sources, walk
from credo.graph.node import is_known
from credo.graph.ops.elementwise import Elementwise
from credo.graph.ops.indexing import take
from credo.graph.ops.views import reshape
from credo.planner.tuning import LARGEST_MERGED_SHARE


@dataclass(frozen=True, eq=False)
class Repeats:
    #: One row of each group of equal rows.
    first: Array
    #: The group of each row.
    group: Array
    #: How many rows each group has.
    counts: Array

    def sum(self, values: Array) -> Array:
        return np.bincount(self.group, np.broadcast_to(values, self.group.shape), len(self.first))

    def mean(self, values: Array) -> Array:
        return self.sum(values) / self.counts


def repeated_rows(length: int, parts: Sequence[tuple[Node, int]]) -> Repeats | None:
    """Groups of rows on which each (node, its event axes) agrees, whatever the unknowns are.

    None if too few rows repeat.
    """
    per_row = [node for node, event in parts if node.ndim > event and node.shape[0] == length]
    sources = list(dict.fromkeys(s for node in per_row for s in row_sources(node, stop=is_known)))
    if not length or any(node.varies for node, _ in sources):
        return None
    arrays = evaluate_all([node for node, _ in sources])
    columns = [np.moveaxis(array, at, 0) for array, (_, at) in zip(arrays, sources, strict=True)]
    if not columns:
        return Repeats(np.zeros(1, int), np.zeros(length, int), np.array([float(length)]))
    tables = [column.reshape(length, -1) for column in columns]
    # Where merging pays, about fourteen pairs in a sample of this size are equal, or more.
    spread = np.arange(min(length, 6 * math.isqrt(length))) * 0.6180339887498949
    sample = np.unique((spread**2 % 1 * length).astype(int))
    if len(np.unique(_keys([table[sample] for table in tables]))) > len(sample) - 3:
        return None
    keys, group = np.unique(_keys(tables), return_inverse=True)
    if len(keys) > LARGEST_MERGED_SHARE * length:
        return None
    first = np.empty(len(keys), int)
    first[group] = np.arange(length)
    stand_in = first[group]
    if not all(np.array_equal(table.take(stand_in, axis=0), table) for table in tables):
        return None  # Two different rows share a key.
    return Repeats(first, group, np.bincount(group).astype(float))


def entries_where(mask: Array, root: Node, event_ndim: int) -> Node:
    """`root[mask]`, after broadcasting. Entrywise steps come last, so their inputs can be read."""

    def is_input(node: Node) -> bool:
        return bool(event_ndim) or not (node.varies and isinstance(node.op, Elementwise))

    def gathered(node: Node) -> Node:
        batch, event = (
            plain(node.shape[: node.ndim - event_ndim]),
            node.shape[node.ndim - event_ndim :],
        )
        if (count := math.prod(batch)) == 1:
            return reshape(node, event)
        positions = np.broadcast_to(np.arange(count).reshape(batch), mask.shape)[mask]
        return take(reshape(node, (count, *event)), constant(positions))

    new: dict[Node, Node] = {}
    for node in walk([root], is_input):
        new[node] = gathered(node) if is_input(node) else node.op(*(new[a] for a in node.args))
    return new[root]


def _keys(tables: Sequence[Array]) -> Array:
    """A hash of each row, from the bits of its entries."""
    keys = np.zeros(len(tables[0]), np.uint64)
    for table in tables:
        for column in table.T:
            keys ^= (column + 0.0).astype(np.float64, copy=False).view(np.uint64)
            keys ^= keys >> np.uint64(32)
            keys *= np.uint64(0x9E3779B97F4A7C15)
    return keys
