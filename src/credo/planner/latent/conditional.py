"""The law of a block that was integrated out, given the hyperparameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from credo.distributions import Distribution, Normal
from credo.graph import Array, Expr, Node, Shape, constant, evaluate, substitute, variables
from credo.graph.affine import SparseDesign, is_affine, sparse_design
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import scatter, take
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import broadcast, reshape
from credo.graph.sparse import TooDense
from credo.graph.sparse.quadratic import pairs_of
from credo.graph.transform import folded
from credo.planner.details import Coefficients, GaussianDetails
from credo.planner.latent.field import GaussianField
from credo.planner.tuning import LARGEST_SOLVE


@dataclass(frozen=True, eq=False)
class SparseConditional(GaussianDetails):
    """The details of a rewrite that integrated out Gaussian unknowns by a sparse factorisation."""

    field: GaussianField
    #: Each of those unknowns, in terms of the field's leaves.
    values: dict[Node, Node]
    #: What the density loses to rounding by not passing over the rows.
    shortfall: Node
    #: Whether the hyperparameters are only scales, correlations and coefficients.
    is_mixed_model: bool
    leading: Coefficients | None = None
    scale, is_sparse = None, True

    def is_accurate_at(self, point: Mapping[Node, Array]) -> bool:
        """Whether rounding leaves the log density four decimals, at these hyperparameters."""
        if not point.keys() >= set(variables([self.field.mean, self.shortfall])):
            return True
        return bool(
            self.field.is_accurate_at(point) and abs(evaluate(self.shortfall, point)) < 1e-4
        )

    def mean_of(self, node: Node) -> Node | None:
        flat = self._affine(node)
        return flat and substitute([flat], self.field.split(self.field.mean))[0]

    def law_of(self, node: Node, noise: Node | None = None) -> Distribution | None:
        if noise is not None and not self.values.keys().isdisjoint(variables([noise])):
            return None
        flat, mean = self._affine(node), self.mean_of(node)
        if flat is None or mean is None or (variances := self._variances(flat)) is None:
            return None
        return normal_law(node.shape, mean, variances, noise)

    def covariance_of(self, node: Node) -> Node | None:
        if (flat := self._affine(node)) is None or (rows := self._dense_rows(flat)) is None:
            return None
        return folded(matmul(self.field.constrained(self.field.precision.solve(rows)), swap(rows)))

    def _affine(self, node: Node) -> Node | None:
        flat = reshape(substitute([node], self.values)[0], (node.size,))
        return flat if is_affine(flat, set(self.field.leaves)) else None

    def _dense_rows(self, flat: Node) -> Node | None:
        size = self.field.shift.size
        if flat.size * size > LARGEST_SOLVE:
            return None
        design = self._design(flat)
        cells = constant(design.rows * size + design.columns)
        return reshape(scatter(design.values, cells, flat.size * size), (flat.size, size))

    def _design(self, flat: Node) -> SparseDesign:
        design = sparse_design(flat, self.field.leaves)
        assert design is not None
        return design

    def _variances(self, flat: Node) -> Node | None:
        """From the selected inverse if it has every pair that a row uses, and else by solving."""
        design, precision = self._design(flat), self.field.precision
        every, values = np.arange(flat.size), design.values
        try:
            row, i, j = pairs_of(
                every, every, np.searchsorted(design.rows, np.arange(flat.size + 1))
            )
            selected = precision.inverse_at(design.columns[i], design.columns[j])
        except TooDense:
            selected = None
        if selected is not None:
            terms = take(values, constant(i)) * take(values, constant(j)) * selected
            variances = scatter(terms, constant(row), flat.size)
        elif (rows := self._dense_rows(flat)) is not None:
            variances = sum_over(ew.square(precision.whiten(rows)), -1)
        else:
            return None
        if (lost := self.field.lost_loadings) is not None:
            terms = reshape(values, (values.size, 1)) * take(lost, constant(design.columns))
            loadings = scatter(terms, constant(design.rows), flat.size, -2)
            variances -= sum_over(ew.square(loadings), -1)
        return broadcast(variances, flat.shape)


def normal_law(shape: Shape, mean: Node, variances: Node, noise: Node | None) -> Normal | None:
    """From flat moments, with more `noise` if there is any. None if an entry is a constant."""
    variances = reshape(variances, shape)
    spread = folded(ew.sqrt(variances if noise is None else variances + ew.square(noise)))
    if not spread.varies and not np.all(evaluate(spread) > 0):
        return None
    return Normal(Expr(folded(reshape(mean, shape))), Expr(spread))
