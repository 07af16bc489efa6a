"""A map as a graph: its connected parts, and the intrinsic field of unit scale on it."""

from __future__ import annotations

import functools
import weakref
from dataclasses import replace

import numpy as np

from credo.distributions.spatial.matrices import SymmetricMatrices, inverse_diagonal
from credo.distributions.supports.vectors import ZeroSumParts
from credo.graph import Array, Expr, constant, evaluate
from credo.graph.sparse import SparsePositive


class Neighbours:
    """The structure matrix R is the graph's Laplacian, with 1 on the diagonal for an island."""

    def __init__(self, adjacency: SymmetricMatrices) -> None:
        from scipy.sparse.csgraph import connected_components

        self._pattern, [weights] = adjacency.pattern, adjacency.values
        linked = weights != 0
        #: The two areas and the weight of each link.
        self.links = adjacency.rows[linked], adjacency.columns[linked], weights[linked]
        matrix = adjacency.matrix(weights)
        degrees, labels = matrix.sum(axis=1), connected_components(matrix, directed=False)[1]
        self.islands = np.flatnonzero(degrees == 0)
        parts = np.full(adjacency.n, -1)
        parts[degrees > 0] = np.unique(labels[degrees > 0], return_inverse=True)[1]
        self.support = ZeroSumParts(parts)
        self.rank = adjacency.n - len(self.support.sizes)
        #: The lower triangles of the identity and of R.
        self.identity = 1.0 * (adjacency.rows == adjacency.columns)
        self.diagonal = np.where(degrees, degrees, 1.0)
        self.structure = self.identity * self.diagonal[adjacency.rows] - weights

    @functools.cached_property
    def _grounded(self) -> SparsePositive:
        """R, made definite by tying one area of each part to zero. Differences keep their law."""
        tied = np.isin(self._pattern.rows, self.support.lasts) * self.identity
        return SparsePositive(self._pattern, constant(self.structure * (1 + tied)))

    @functools.cached_property
    def log_det(self) -> float:
        """Of R on its support, by the matrix-tree theorem."""
        ties, sizes = self.diagonal[self.support.lasts], self.support.sizes
        return float(evaluate(self._grounded.log_det()) + np.log(sizes / ties).sum())

    @functools.cached_property
    def variances(self) -> Array:
        support, linked = self.support, self.support.parts >= 0
        sizes = np.append(support.sizes, 1)[support.parts]
        with_mean = Expr(self._grounded.solve(constant(linked / sizes)))
        found = inverse_diagonal(self._grounded) - 2 * with_mean + support.means(with_mean)
        return evaluate(found.node)

    def coloured(self, normals: Expr) -> Expr:
        """A draw of the field."""
        tied = Expr(self._grounded.colour(normals.node))
        return tied - self.support.means(tied)

    def squares(self, x: Expr, y: Expr) -> Expr:
        """x'Ry, from differences so that a common offset costs no digits."""
        first, second, weights = self.links
        products = (x[..., first] - x[..., second]) * (y[..., first] - y[..., second])
        total = (weights * products).sum(axis=-1)
        return total + (x[..., self.islands] * y[..., self.islands]).sum(axis=-1)

    def blended(self, share: Expr) -> SparsePositive:
        """(1 - share) R + share I."""
        values = (1 - share[..., None]) * self.structure + share[..., None] * self.identity
        return SparsePositive(self._pattern, values.node)


_found: weakref.WeakKeyDictionary[SymmetricMatrices, Neighbours] = weakref.WeakKeyDictionary()


def neighbours_of(adjacency: SymmetricMatrices) -> Neighbours:
    if adjacency not in _found:
        _found[adjacency] = Neighbours(adjacency)
    return _found[adjacency]


def scaled(adjacency: SymmetricMatrices) -> SymmetricMatrices:
    """With weights under which the variances of each connected part have a geometric mean of 1."""
    graph = Neighbours(adjacency)
    factors = np.exp(evaluate(graph.support.means(Expr(constant(np.log(graph.variances)))).node))
    return replace(adjacency, values=adjacency.values * factors[adjacency.rows])
