"""A log likelihood and its gradient, summed on the workers that hold the rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from credo.engines.resources import Resources
from credo.errors import DataError
from credo.graph import Array, Node, total, variables
from credo.graph.ops.remote import remote
from credo.graph.ops.views import concatenate, reshape
from credo.inference.partitions.pieces import Reading
from credo.inference.partitions.table import DaskTable
from credo.model import Outcome
from credo.model.joint import graphs_of

#: In units of `Kernel.work`: one entry of the data, and the trip to the workers.
_ENTRY_WORK, _TRIP_WORK = 20, 10**7


def remote_sum(table: DaskTable, reading: Reading) -> Node:
    """The declarations' terms over all the rows, as a node of the unknowns that they use."""
    unknowns = variables(graphs_of(reading.declarations))
    if discrete := [node.attrs["name"] for node in unknowns if node.kind != "float"]:
        raise DataError(
            f"Summing out {discrete[0]!r} would gather the whole table from Dask.\n"
            "  Write it as a cr.Mixture, or call .compute() on the data if they fit in memory."
        )
    flat = [reshape(node, (node.size,)) for node in unknowns]
    return remote(concatenate(flat) if flat else None, _RemoteSum(table, reading, unknowns))


class _RemoteSum:
    def __init__(self, table: DaskTable, reading: Reading, unknowns: Sequence[Node]) -> None:
        self._table, self._reading, self._unknowns = table, reading, unknowns
        self.work = _TRIP_WORK + _ENTRY_WORK * sum(leaf.size for leaf in table.leaves)
        self._last: tuple[Array, Array] | None = None

    def __call__(self, points: Array) -> Array:
        # The value and the gradient are asked for apart, but come from the same pass.
        last = self._last
        if last is None:
            self._table.keep_near()
        if last is None or not np.array_equal(points, last[0]):
            task = functools.partial(_at_points, self._reading, self._unknowns, points)
            last = self._last = np.array(points), self._table.reduce(task, _added)
        return last[1]


def _at_points(
    reading: Reading, unknowns: Sequence[Node], points: Array, arrays: Sequence[Array]
) -> Array:
    from credo.engines.kernels import density_kernel

    terms: list[Node] = []
    for piece in reading.pieces(arrays):
        terms += [t for _, t in piece.pieces()] if isinstance(piece, Outcome) else [piece.node]
    found = np.empty((len(points), 1 + points.shape[1]))
    with Resources(threads=1):
        density = density_kernel(unknowns, total(terms)).workspace()
        for x, row in zip(np.ascontiguousarray(points, float), found, strict=True):
            row[0] = density(x, row[1:])
    return found


@np.errstate(all="ignore")
def _added(parts: Sequence[Array]) -> Array:
    return np.sum(parts, axis=0)
