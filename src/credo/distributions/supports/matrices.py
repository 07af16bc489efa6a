"""Sets of matrices: covariances, correlations and their Cholesky factors."""

from __future__ import annotations

import math
from typing import Annotated, Any

import numpy as np

from credo.distributions.supports.base import Rule, Support
from credo.graph import Expr, Numeric, Operand, Shape, Tensor, to_node
from credo.graph.ops import linalg_solve


def diagonal(x: Operand) -> Expr:
    return Expr(linalg_solve.diagonal(to_node(x)))


def _all_entries(condition: Tensor) -> Tensor:
    return np.all(condition, axis=(-2, -1))


def _triangle(below: Tensor, on: Tensor) -> Tensor:
    """Lower triangular matrices, from the entries below the diagonal (by rows) and those on it."""
    n = int(on.shape[-1])
    places = np.full((n, n), n * (n + 1) // 2)
    places[np.diag_indices(n)], places[np.tril_indices(n, -1)] = np.split(
        np.arange(places[0, 0]), [n]
    )
    return np.concatenate([on, below, np.zeros_like(on[..., :1])], -1)[..., places]


def _below_diagonal(x: Tensor) -> Tensor:
    return x[(..., *np.tril_indices(x.shape[-1], -1))]


class CholeskyFactors(Support):
    """Lower triangular matrices with a positive diagonal."""

    event_ndim = 2

    def rules(self, x: Expr) -> list[Rule]:
        if x.shape[-1] != x.shape[-2]:
            return [(np.zeros(x.shape[:-2], bool), "is not square")]
        found = [(np.all(diagonal(x) > 0, axis=-1), "has a diagonal entry that is not positive")]
        if x.node.op is not linalg_solve.CHOLESKY:
            found.insert(0, (_all_entries(np.triu(x, 1) == 0), "is not lower triangular"))
        return found

    def describe(self) -> str:
        return "a lower triangular matrix with a positive diagonal"


class Covariances(Support):
    """Symmetric positive definite matrices."""

    event_ndim = 2
    tolerance = 1e-6  # Relative to the diagonal: lets in a matrix that was inverted numerically.

    def symmetric(self, x: Expr) -> Tensor:
        scale = diagonal(x)
        limit = self.tolerance**2 * scale[..., None] * scale[..., None, :]
        return _all_entries((x - np.swapaxes(x, -1, -2)) ** 2 <= np.abs(limit))

    def rules(self, x: Expr) -> list[Rule]:
        if x.shape[-1] != x.shape[-2]:
            return [(np.zeros(x.shape[:-2], bool), "is not square")]
        return [
            (self.symmetric(x), "is not symmetric"),
            (np.linalg.cholesky(x)[..., -1, -1] > 0, "is not positive definite"),
        ]

    def describe(self) -> str:
        return "a symmetric positive definite matrix"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        """Rows of the factor are scaled by their diagonal entries, so units move only those."""
        n = math.isqrt(2 * free.shape[-1])
        log_scale = free[..., :n]
        factor = np.exp(log_scale)[..., None] * _triangle(free[..., n:], np.ones_like(log_scale))
        return factor @ np.swapaxes(factor, -1, -2), (n + 1) * log_scale + math.log(2)

    def unconstrain(self, x: Expr) -> Tensor:
        factor = np.linalg.cholesky(x)
        scale = diagonal(factor)
        return np.concatenate([np.log(scale), _below_diagonal(factor / scale[..., None])], -1)


def from_partial_correlations(z: Tensor, log_shrinkage: Tensor) -> tuple[Tensor, Tensor]:
    """A correlation matrix's factor, and the log length that each row has left before each entry.

    `z` holds partial correlations below the diagonal, and `log_shrinkage` is log(1 - z²) / 2.
    """
    n = z.shape[-1]
    log_left = log_shrinkage @ np.triu(np.ones((n, n)), 1)
    return (z + np.eye(n)) * np.exp(log_left), log_left


def with_unit_diagonal(factor: Tensor) -> Tensor:
    """The correlation matrix that has this factor, with exact ones."""
    product = factor @ np.swapaxes(factor, -1, -2)
    return np.where(np.eye(factor.shape[-1], dtype=bool), 1.0, product)


class CorrelationFactors(CholeskyFactors):
    """Cholesky factors whose rows have length 1. The coordinates are Fisher's z of partials."""

    def rules(self, x: Expr) -> list[Rule]:
        unit = np.abs((x**2).sum(axis=-1) - 1) <= Covariances.tolerance
        return [*super().rules(x), (np.all(unit, axis=-1), "has a row whose length is not 1")]

    def describe(self) -> str:
        return "the lower Cholesky factor of a correlation matrix"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        n = math.isqrt(2 * free.shape[-1]) + 1
        zeros: Tensor = np.zeros_like(free.sum(axis=-1, keepdims=True) + np.zeros(n))
        log_shrinkage = _triangle(math.log(2) - np.logaddexp(free, -free), zeros)
        factor, log_left = from_partial_correlations(_triangle(np.tanh(free), zeros), log_shrinkage)
        return factor, 2 * log_shrinkage + np.tri(n, k=-1) * log_left

    def unconstrain(self, x: Expr) -> Tensor:
        left = np.sqrt(x**2 @ np.tri(x.shape[-1]))
        return np.arctanh(_below_diagonal(x) / _below_diagonal(left))


class Correlations(Covariances):
    """Covariance matrices with ones on the diagonal."""

    def rules(self, x: Expr) -> list[Rule]:
        unit = np.abs(diagonal(x) - 1) <= self.tolerance
        return [*super().rules(x), (np.all(unit, axis=-1), "has a diagonal entry that is not 1")]

    def describe(self) -> str:
        return "a correlation matrix"

    def free_shape(self, shape: Shape) -> Shape:
        return correlation_factors.free_shape(shape)

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        factor, log_jacobian = correlation_factors.constrain(free)
        powers = np.arange(factor.shape[-1] - 1.0, -1, -1)
        terms = np.sum(log_jacobian, axis=-1) + powers * np.log(diagonal(factor))
        return with_unit_diagonal(factor), terms

    def unconstrain(self, x: Expr) -> Tensor:
        return correlation_factors.unconstrain(Expr(linalg_solve.cholesky(x.node)))


cholesky_factors = CholeskyFactors()
covariances = Covariances()
correlation_factors = CorrelationFactors()
correlations = Correlations()

CholeskyFactor = Annotated[Any, cholesky_factors]
Covariance = Annotated[Any, covariances]
