"""The multivariate normal and Student t."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from credo.distributions.abilities import GaussianStructure, HasCovariance
from credo.distributions.arguments import Condition, require_within
from credo.distributions.base import Distribution, Generator
from credo.distributions.families.real import Normal, StudentT
from credo.distributions.gaussian_form import GaussianForm
from credo.distributions.supports import Positive, RealVector, Vectors, real
from credo.distributions.supports.base import Rule
from credo.distributions.supports.matrices import CholeskyFactor, Covariances, covariances, diagonal
from credo.distributions.traits import Traits
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Level,
    Node,
    Operand,
    Shape,
    Tensor,
    constant,
    evaluate,
    plain,
    to_node,
)
from credo.graph.ops import linalg_solve as la
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.views import broadcast, expand
from credo.graph.sparse import Quadratic
from credo.math import log_rising
from credo.numerics.norms import norm

__all__ = ["MvNormal", "MvStudentT"]


class _FiniteCovariances(Covariances):
    def rules(self, x: Expr) -> list[Rule]:
        return [(np.all(np.isfinite(x), axis=(-2, -1)), "is not finite"), *super().rules(x)]


class _Elliptical(Distribution):
    """A family with a centre `mu` and a scale matrix, which is kept as its factor `chol`."""

    support = Vectors(real)

    def _centre_and_factor(self, mu: Operand, **forms: Operand | None) -> tuple[Node, Node]:
        given = {name: to_node(value) for name, value in forms.items() if value is not None}
        if len(given) != 1:
            raise ModelError(f"{self.family} takes exactly one of {', '.join(forms)}.")
        ((name, matrix),), mu = given.items(), to_node(mu)
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
            raise ModelError(
                f"{name} of {self.family} must be a square matrix, not of shape "
                f"{plain(matrix.shape)}.\n  For independent entries, use np.diag."
            )
        if mu.shape[-1:] not in ((), (1,), matrix.shape[-1:]):
            raise ModelError(
                f"mu of {self.family} has length {mu.shape[-1]}, "
                f"but {name} is {matrix.shape[-1]} by {matrix.shape[-1]}."
            )
        if name != "chol":
            matrix = la.cholesky(la.inverse_positive(matrix) if name == "tau" else matrix)
        return broadcast(mu, (*mu.shape[:-1], matrix.shape[-1])), matrix

    def _unfactored(self) -> tuple[str, Node] | None:
        """The matrix that the factor was computed from, if it was, and its name."""
        chol = self.arguments["chol"]
        if chol.op is not la.CHOLESKY:
            return None
        matrix = chol.args[0]
        if matrix.op is la.INVERSE_POSITIVE:
            return "tau", matrix.args[0]
        return "cov" if isinstance(self, MvNormal) else "scale", matrix

    def _scale(self) -> Node:
        chol = self.arguments["chol"]
        return chol.args[0] if chol.op is la.CHOLESKY else matmul(chol, swap(chol))

    @property
    def tau(self) -> Tensor:
        """The inverse of the scale matrix."""
        return self._as_given(la.inverse_positive(self._scale()))

    @property
    def event_shape(self) -> Shape:
        return self.arguments["chol"].shape[-1:]

    def check(self, level: Level = Level.DATA) -> None:
        if (source := self._unfactored()) and source[1].level <= level:
            require_within(self, *source, _FiniteCovariances())
        super().check(level)

    def conditions(self) -> list[Condition]:
        source = self._unfactored()
        if source is None or not source[1].varies:
            return []
        return [(covariances.symmetric(Expr(source[1])), "chol", "come from a symmetric matrix")]

    def _half_log_det(self) -> Expr:
        if self._unfactored():
            return Expr(0.5 * la.log_det_positive(self._scale()))
        return Expr(la.log_det_triangular(self.arguments["chol"]))

    def _distance(self, x: Operand) -> Expr:
        """The squared Mahalanobis distance from the centre."""
        chol, offset = self.arguments["chol"], to_node(x) - self.arguments["mu"]
        n, source = chol.shape[-1], self._unfactored()
        if chol.ndim == 2 and offset.size > n * n:  # Many rows: a product can join their loop.
            whitened = matmul(offset, la.solve_lower(chol, constant(np.eye(n))))
        elif source and chol.varies:
            return Expr(offset * la.solve_positive(self._scale(), offset)).sum(axis=-1)
        else:
            whitened = la.solve_lower(chol, offset)
        return (Expr(whitened) ** 2).sum(axis=-1)

    def _scale_diagonal(self) -> Tensor:
        return self._as_given(broadcast(diagonal(self._scale()).node, self.shape))

    def _entry_scales(self) -> Tensor:
        """The root of that diagonal. For numbers, it is found without squaring the factor."""
        chol = self._as_given(self.arguments["chol"])
        if isinstance(chol, Expr):
            return np.sqrt(self._scale_diagonal())
        return np.broadcast_to(norm(chol.swapaxes(-1, -2)), plain(self.shape))

    def _noise(self, rng: Generator, size: Shape) -> Array:
        chol, z = evaluate(self.arguments["chol"]), rng.standard_normal((*size, *self.event_shape))
        return z @ chol.T if chol.ndim == 2 else (chol @ z[..., None])[..., 0]

    def mode(self) -> Tensor:
        return self._as_given(broadcast(self.arguments["mu"], self.shape))

    median = mode


class MvNormal(_Elliptical, GaussianStructure, HasCovariance):
    """Mean `mu`, and one of covariance `cov`, precision `tau` or lower Cholesky factor `chol`."""

    mu: RealVector
    chol: CholeskyFactor
    traits = Traits(peak="mu")

    def __init__(
        self,
        mu: Operand = 0.0,
        cov: Operand | None = None,
        *,
        tau: Operand | None = None,
        chol: Operand | None = None,
    ) -> None:
        super().__init__(*self._centre_and_factor(mu, cov=cov, tau=tau, chol=chol))

    @property
    def cov(self) -> Any:
        return self._as_given(self._scale())

    def log_density(self, x: Operand) -> Tensor:
        constant = 0.5 * self.event_shape[0] * math.log(math.tau)
        return -0.5 * self._distance(x) - self._half_log_det() - constant

    def gaussian_form(self, x: Node) -> GaussianForm:
        mu, chol = self.nodes
        unit = constant(np.eye(chol.shape[-1]))
        whitened = matmul(expand(x - mu, -2), la.solve_lower(expand(chol, -3), unit))
        return GaussianForm((Quadratic(whitened, constant(1.0)),), (mu,))

    def mean(self) -> Tensor:
        return self.mode()

    def var(self) -> Tensor:
        return self._scale_diagonal()

    def std(self) -> Tensor:
        return self._entry_scales()

    def marginals(self) -> Normal:
        return Normal(self.mean(), self.std())

    def covariance(self) -> Tensor:
        return np.broadcast_to(self.cov, (*self.shape, *self.event_shape))

    def entropy(self) -> Tensor:
        value = self._half_log_det() + 0.5 * self.event_shape[0] * (1 + math.log(math.tau))
        return self._as_given(broadcast(value.node, self.batch_shape))

    def draw(self, rng: Generator, size: Shape) -> Array:
        return self.mu + self._noise(rng, size)


class MvStudentT(_Elliptical, HasCovariance):
    """`nu` degrees of freedom, centre `mu`, and one of `scale` (or `Sigma`), `tau` or `chol`."""

    nu: Positive
    mu: RealVector
    chol: CholeskyFactor
    traits = Traits(peak="mu")

    def __init__(
        self,
        nu: Operand,
        *,
        mu: Operand = 0.0,
        scale: Operand | None = None,
        Sigma: Operand | None = None,
        tau: Operand | None = None,
        chol: Operand | None = None,
    ) -> None:
        super().__init__(
            nu, *self._centre_and_factor(mu, scale=scale, Sigma=Sigma, tau=tau, chol=chol)
        )

    @property
    def scale(self) -> Tensor:
        return self._as_given(self._scale())

    def log_density(self, x: Operand) -> Tensor:
        nu, n = self.nu, int(self.event_shape[0])
        constant = log_rising(nu / 2, n / 2) - n / 2 * np.log(math.pi * nu)
        return constant - self._half_log_det() - (nu + n) / 2 * np.log1p(self._distance(x) / nu)

    def mean(self) -> Tensor:
        return self.marginals().mean()

    def var(self) -> Tensor:
        return self.marginals().var()

    def std(self) -> Tensor:
        return self.marginals().std()

    def marginals(self) -> StudentT:
        nu, sigma = np.expand_dims(self.nu, -1), self._entry_scales()
        return StudentT(nu, mu=self.mode(), sigma=sigma)

    def covariance(self) -> Tensor:
        nu = np.reshape(self.nu, (*np.shape(self.nu), 1, 1))
        finite = np.where(nu > 2, self.scale * nu / np.where(nu > 2, nu - 2, 1.0), np.nan)
        return np.where(np.eye(self.event_shape[0], dtype=bool), self.var()[..., None], finite)

    def draw(self, rng: Generator, size: Shape) -> Array:
        spread = np.sqrt(self.nu / rng.chisquare(self.nu, size))
        return self.mu + np.expand_dims(spread, -1) * self._noise(rng, size)
