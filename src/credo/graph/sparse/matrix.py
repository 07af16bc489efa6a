"""A sparse positive definite matrix whose entries are expressions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.graph.node import Array, Node, constant
from credo.graph.ops.indexing import take
from credo.graph.ops.linalg_solve import lower_triangle
from credo.graph.sparse import operations as ops
from credo.graph.sparse.pattern import Pattern


@dataclass(frozen=True, eq=False)
class SparsePositive:
    """H, with P H P' = L L'. All that follows from it is NaN where it is not positive definite.

    Vectors lie along a last axis. Any number of them share the one factorisation.
    """

    pattern: Pattern
    values: Node

    @property
    def factor(self) -> Node:
        return ops.CHOLESKY.of(self.pattern, self.values)

    def log_det(self) -> Node:
        return ops.LOG_DET.of(self.pattern, self.values, self.factor)

    def solve(self, vectors: Node) -> Node:
        """H⁻¹ v."""
        return ops.SOLVE.of(self.pattern, self.values, self.factor, vectors)

    def colour(self, normals: Node) -> Node:
        """P'L⁻ᵀ z, which has covariance H⁻¹ if z is standard normal."""
        return ops.SOLVE_TRIANGULAR.of(
            self.pattern, self.factor, normals, forward=False, backward=True
        )

    def whiten(self, vectors: Node) -> Node:
        """L⁻¹P v, the transpose of `colour`. Its squares add up to v'H⁻¹v."""
        return ops.SOLVE_TRIANGULAR.of(
            self.pattern, self.factor, vectors, forward=True, backward=False
        )

    def final_factor(self, final: Array) -> Node:
        """The Cholesky factor of the marginal precision of the pattern's `final` rows."""
        positions = self.pattern.positions(*np.meshgrid(final, final))
        return lower_triangle(take(self.factor, constant(positions), -1))

    def inverse_at(self, rows: Array, columns: Array) -> Node | None:
        """Entries of H⁻¹, if the factor has them all, as it has H's own. No derivative."""
        positions = self.pattern.positions(rows, columns)
        if (positions < 0).any():
            return None
        return take(ops.INVERSE.of(self.pattern, self.factor), constant(positions), -1)
