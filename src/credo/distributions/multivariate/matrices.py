"""Correlation and covariance matrices."""

from __future__ import annotations

import math

import numpy as np

from credo.distributions.arguments import Condition
from credo.distributions.base import Distribution, Generator
from credo.distributions.supports import Positive
from credo.distributions.supports.matrices import (
    Covariance,
    correlation_factors,
    correlations,
    covariances,
    diagonal,
    from_partial_correlations,
    with_unit_diagonal,
)
from credo.errors import ModelError
from credo.graph import Array, Numeric, Operand, Shape, Tensor
from credo.graph.expression import lifted
from credo.graph.ops import linalg_solve
from credo.math import lgamma

__all__ = ["LKJCholesky", "LKJCorr", "Wishart"]

_log_det = lifted(linalg_solve.log_det_positive)
_inverse = lifted(linalg_solve.inverse_positive)


def _per_matrix(value: Numeric) -> Tensor:
    return np.expand_dims(np.expand_dims(value, -1), -1)


class _LKJ(Distribution):
    """Lewandowski, Kurowicka and Joe (2009): a density proportional to det(R)^(eta - 1)."""

    n: int
    eta: Positive = 1.0

    def __init__(self, n: int, eta: Operand = 1.0) -> None:
        if not isinstance(n, int | np.integer) or n < 1:
            raise ModelError(f"n of {self.family} is the matrix's size, 1 or more, not {n!r}.")
        super().__init__(int(n), eta)

    @property
    def event_shape(self) -> Shape:
        return (self.n, self.n)

    def _log_normaliser(self) -> Tensor:
        n, eta = self.n, np.expand_dims(self.eta, -1)
        steps = lgamma(eta + np.arange(n - 1) / 2) - lgamma(eta + (n - 1) / 2)
        return steps.sum(axis=-1) + n * (n - 1) / 4 * math.log(math.pi)

    def _draw_factor(self, rng: Generator, size: Shape) -> Array:
        """The partial correlations are independent, each a rescaled symmetric beta."""
        n = self.n
        shape = _per_matrix(self.eta) + np.maximum(n - 2 - np.arange(n), 0) / 2
        half = np.clip(rng.beta(shape, shape, (*size, n, n)), 1e-300, 1 - 2**-53)
        log_shrinkage = np.tril(0.5 * np.log(4 * half * (1 - half)), -1)
        return np.asarray(from_partial_correlations(np.tril(2 * half - 1, -1), log_shrinkage)[0])


class LKJCorr(_LKJ):
    """An `n` by `n` correlation matrix: uniform if `eta` is 1, nearer the identity if larger."""

    support = correlations

    def log_density(self, x: Operand) -> Tensor:
        return (self.eta - 1) * _log_det(x) - self._log_normaliser()

    def mean(self) -> Tensor:
        return np.eye(self.n) + 0 * _per_matrix(self.eta)

    median = mean

    def var(self) -> Tensor:
        return (1 - np.eye(self.n)) / (2 * _per_matrix(self.eta) + self.n - 1)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return np.asarray(with_unit_diagonal(self._draw_factor(rng, size)))


class LKJCholesky(_LKJ):
    """The lower Cholesky factor of an `LKJCorr(n, eta)` matrix."""

    support = correlation_factors

    def log_density(self, x: Operand) -> Tensor:
        powers = 2 * np.expand_dims(self.eta, -1) + (self.n - 3.0 - np.arange(self.n))
        return (powers * np.log(diagonal(x))).sum(axis=-1) - self._log_normaliser()

    def draw(self, rng: Generator, size: Shape) -> Array:
        return self._draw_factor(rng, size)


class Wishart(Distribution):
    """The sum of `nu` outer products of `MvNormal(0, V)` vectors, so its mean is nu V."""

    nu: Positive
    V: Covariance
    support = covariances

    @property
    def event_shape(self) -> Shape:
        return self.arguments["V"].shape[-2:]

    def conditions(self) -> list[Condition]:
        n = int(self.event_shape[0])
        return [(self.nu > n - 1, "nu", f"be above {n - 1}, one less than the size of V")]

    def log_density(self, x: Operand) -> Tensor:
        nu, n = self.nu, int(self.event_shape[0])
        gammas = lgamma((nu[..., None] - np.arange(n)) / 2).sum(axis=-1)
        normaliser = nu / 2 * (n * math.log(2) + _log_det(self.V)) + gammas
        trace = (_inverse(self.V) * x).sum(axis=(-2, -1))
        constant = n * (n - 1) / 4 * math.log(math.pi)
        return (nu - n - 1) / 2 * _log_det(x) - trace / 2 - normaliser - constant

    def mean(self) -> Tensor:
        return _per_matrix(self.nu) * self.V

    def var(self) -> Tensor:
        scale = np.diagonal(self.V, 0, -2, -1)
        return _per_matrix(self.nu) * (self.V**2 + scale[..., None] * scale[..., None, :])

    def mode(self) -> Tensor:
        excess = _per_matrix(self.nu) - self.event_shape[0] - 1
        return np.where(excess >= 0, excess * self.V, np.nan)

    def draw(self, rng: Generator, size: Shape) -> Array:
        """Bartlett's decomposition."""
        n = int(self.event_shape[0])
        squares = rng.chisquare(np.expand_dims(self.nu, -1) - np.arange(n), (*size, n))
        root = np.tril(rng.standard_normal((*size, n, n)), -1) + np.sqrt(squares)[
            ..., None
        ] * np.eye(n)
        factor = np.linalg.cholesky(self.V) @ root
        return factor @ np.swapaxes(factor, -1, -2)
