"""An order of elimination that keeps a Cholesky factor sparse."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from credo.graph.node import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: A smaller graph is ordered by degree, since any order is cheap.
_WORTH_ORDERING = 100
#: A well connected graph with so many nodes at one distance from a hub has no small separator.
_WIDEST_LEVEL, _WELL_CONNECTED = 10_000, 10


class TooDense(Exception):
    """A matrix or its factor would not fit in memory."""


def fill_reducing_order(n: int, rows: Array, columns: Array) -> Array:
    """For the graph with these edges, each given once. Nodes that meet most others go last."""
    degrees = np.bincount(rows, minlength=n) + np.bincount(columns, minlength=n)
    order = np.argsort(degrees, kind="stable")
    sparse = degrees <= min(10 * math.sqrt(n), n / 2)
    if (m := int(sparse.sum())) < _WORTH_ORDERING:
        return order
    among, names = sparse[rows] & sparse[columns], np.cumsum(sparse, dtype=np.int32) - 1
    first = _outskirts_first(m, names[rows[among]], names[columns[among]])
    return np.concatenate([np.flatnonzero(sparse)[first], order[m:]])


def _graph(rows: Array, columns: Array, shape: tuple[int, int]) -> csr_array:
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def _outskirts_first(n: int, rows: Array, columns: Array) -> Array:
    """First the nodes that meet far fewer than their neighbours do, as a large factor's levels.

    Minimum degree would take them first too, but one by one, which is many times slower.
    """
    from scipy.sparse.csgraph import connected_components

    i, j = np.append(rows, columns), np.append(columns, rows)
    degrees = np.bincount(i, minlength=n)
    outer = 2 * degrees**2 <= np.bincount(i, degrees[j], n)
    outer[i[outer[j] & (degrees[j] < degrees[i])]] = False
    rest, inside, leaving = np.flatnonzero(~outer), outer[i] & outer[j], outer[i] & ~outer[j]
    count, part = connected_components(_graph(i[inside], j[inside], (n, n)), directed=False)
    names, between = np.cumsum(~outer, dtype=np.int32) - 1, ~(outer[i] | outer[j])
    met = _graph(part[i[leaving]], names[j[leaving]], (count, len(rest)))
    left = met.T @ met + _graph(names[i[between]], names[j[between]], (len(rest), len(rest)))
    first = np.flatnonzero(outer)
    first = first[np.argsort(part[first], kind="stable")]
    return np.concatenate([first, rest[_minimum_degree(left)]])


def _minimum_degree(graph: csr_array) -> Array:
    from scipy.sparse import eye_array, tril
    from scipy.sparse.csgraph import shortest_path
    from scipy.sparse.linalg import spilu

    n, degrees = graph.shape[0], np.diff(graph.indptr)
    if n < _WORTH_ORDERING:
        return np.argsort(degrees, kind="stable")
    if n > _WIDEST_LEVEL and graph.nnz > _WELL_CONNECTED * n:
        distances = shortest_path(graph, unweighted=True, indices=int(degrees.argmax()))
        if np.bincount(distances[np.isfinite(distances)].astype(int)).max() > _WIDEST_LEVEL:
            raise TooDense
    # SciPy offers the ordering only with a factorisation, so ask for one that drops everything.
    matrix = (tril(graph) + 2.0 * n * eye_array(n)).tocsc()
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    found = spilu(matrix, drop_tol=1.0, fill_factor=1.0, diag_pivot_thresh=0.0, **options)
    return np.argsort(found.perm_c)
