"""The Gaussian law whose log density is a sum of quadratics, under exact linear constraints."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from credo.graph import Array, Node, constant, evaluate
from credo.graph.affine import sparse_design
from credo.graph.flat import unflatten_node
from credo.graph.ops import linalg_solve as la
from credo.graph.ops.indexing import take
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.views import concatenate
from credo.graph.sparse import Quadratic, SparsePositive, TooDense, normal_equations
from credo.planner.tuning import LARGEST_DESIGN


@dataclass(frozen=True, eq=False)
class GaussianField:
    """The density exp(b'x - x'Hx / 2) of the flattened `leaves` x, where `constraints @ x` is zero.

    Constraints are imposed by correction, so H itself must be positive definite.
    """

    leaves: tuple[Node, ...]
    precision: SparsePositive
    shift: Node
    #: Orthonormal rows, of which there may be none.
    constraints: Array

    @functools.cached_property
    def _kriging(self) -> tuple[Node, Node]:
        """The rows of C H⁻¹, and C H⁻¹ C'."""
        solved = self.precision.solve(constant(self.constraints))
        return solved, matmul(solved, constant(self.constraints.T))

    def constrained(self, x: Node) -> Node:
        """The correction that turns a draw without the constraints into one with them."""
        if not len(self.constraints):
            return x
        solved, covariance = self._kriging
        excess = matmul(x, constant(self.constraints.T))
        return x - matmul(la.solve_positive(covariance, excess), solved)

    @property
    def lost_loadings(self) -> Node | None:
        """The U for which the constraints take U U' from the covariance H⁻¹."""
        if not len(self.constraints):
            return None
        solved, covariance = self._kriging
        return la.solve_lower(la.cholesky(covariance), swap(solved))

    @functools.cached_property
    def mean(self) -> Node:
        return self.constrained(self.precision.solve(self.shift))

    def draw(self, normals: Node) -> Node:
        """A draw, from as many standard normals as x has entries."""
        return self.mean + self.constrained(self.precision.colour(normals))

    def marginal(self, final: Array) -> tuple[Node, Node]:
        """The mean of the `final` entries, and the factor of their precision. No constraints."""
        return take(self.mean, constant(final), -1), self.precision.final_factor(final)

    def draw_given(self, final: Array, values: Node, normals: Node) -> Node:
        """A draw whose `final` entries have these `values`."""
        mean, lower = self.marginal(final)
        others = take(normals, constant(np.arange(normals.size - len(final))), -1)
        return self.draw(concatenate([others, matmul(values - mean, lower)]))

    def log_volume(self) -> Node:
        """The log of the density's integral over its height at the mean."""
        count, size = self.constraints.shape
        log_det = self.precision.log_det()
        if count:
            log_det += la.log_det_positive(self._kriging[1])
        return 0.5 * ((size - count) * math.log(math.tau) - log_det)

    def is_accurate_at(self, point: Mapping[Node, Array]) -> bool:
        """Whether rounding moves log det H by under 1e-5, going by a change 1000 times its size."""
        pattern, values = self.precision.pattern, evaluate(self.precision.values, point)
        both = values * (1 + np.array([[0.0], [1e-13]]) * (pattern.rows == pattern.columns))
        before, after = evaluate(SparsePositive(pattern, constant(both)).log_det())
        return bool(abs(after - before) < 1e-2)

    def split(self, x: Node) -> dict[Node, Node]:
        """A flat vector as the value of each leaf."""
        return unflatten_node(x, self.leaves)


def gaussian_field(
    quadratics: Sequence[Quadratic],
    leaves: Sequence[Node],
    constraints: Sequence[Node] = (),
    final: Sequence[int] = (),
) -> GaussianField:
    """It raises `TooDense` if the matrix or its factor would not fit in memory."""
    precision, shift = normal_equations(quadratics, leaves, final)
    if shift.size * sum(node.size for node in constraints) > LARGEST_DESIGN:
        raise TooDense
    rows = [np.zeros((0, shift.size))]
    for node in constraints:
        design = sparse_design(node, leaves)
        assert design is not None
        rows.append(np.zeros(design.shape))
        rows[-1][design.rows, design.columns] = evaluate(design.values)
    basis = np.linalg.qr(np.concatenate(rows).T)[0].T if constraints else rows[0]
    return GaussianField(tuple(leaves), precision, shift, basis)
