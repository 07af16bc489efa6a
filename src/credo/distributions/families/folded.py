"""The positive halves of symmetric families."""

from __future__ import annotations

import math

import numpy as np

from credo.distributions.base import Distribution, Generator
from credo.distributions.families.forms import precision, scale_from
from credo.distributions.families.real import (
    StudentT,
    log1p_square,
    student_log_beyond,
    student_log_peak,
    student_radius,
)
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Positive, non_negative
from credo.distributions.traits import Traits
from credo.graph import Array, Numeric, Operand, Shape, Tensor
from credo.graph.evaluate import NUMPY
from credo.graph.ops.special import LOG_ROOT_TAU, ROOT_HALF
from credo.math import erf, erfc, log1mexp, log_ndtr

__all__ = ["HalfCauchy", "HalfFlat", "HalfNormal", "HalfStudentT"]


class HalfFlat(Distribution):
    """The improper constant density on the positive numbers."""

    support = non_negative
    proper = False
    traits = Traits(flat=True)

    def log_density(self, x: Numeric) -> Tensor:
        return np.array(0.0)


class _Folded(Scaled):
    support = non_negative

    def mode(self) -> Tensor:
        return np.array(0.0)


class HalfNormal(_Folded):
    """The size of a normal with mean 0 and standard deviation `sigma`, or precision `tau`."""

    sigma: Positive
    traits = Traits(peak=0.0, tails="light")
    tau = precision

    def __init__(self, sigma: Operand | None = None, tau: Operand | None = None) -> None:
        super().__init__(scale_from(self, sigma, tau=tau))

    def log_density(self, x: Numeric) -> Tensor:
        return -0.5 * (x / self.sigma) ** 2 - np.log(self.sigma) + (math.log(2) - LOG_ROOT_TAU)

    def log_cdf(self, x: Numeric) -> Tensor:
        z = ROOT_HALF * x / self.sigma
        return np.where(z < 1, np.log(erf(z)), np.log1p(-erfc(z)))

    def log_sf(self, x: Numeric) -> Tensor:
        z = x / self.sigma
        return np.where(z < 1, np.log1p(-erf(ROOT_HALF * z)), math.log(2) + log_ndtr(-z))

    def quantile(self, q: Numeric) -> Tensor:
        return self.sigma * math.sqrt(2) * NUMPY.special.erfinv(q)

    def mean(self) -> Tensor:
        return self.sigma * math.sqrt(2 / math.pi)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.sigma, 1 - 2 / math.pi

    def entropy(self) -> Tensor:
        return np.log(self.sigma / 2) + LOG_ROOT_TAU + 0.5

    def draw(self, rng: Generator, size: Shape) -> Array:
        return self.sigma * np.abs(rng.standard_normal(size))


class HalfStudentT(_Folded):
    """The size of a t with `nu` degrees of freedom and scale `sigma`, or `lam` = 1 / sigma^2."""

    nu: Positive
    sigma: Positive
    traits = Traits(peak=0.0, tails="power")
    lam = precision

    def __init__(
        self, nu: Operand, sigma: Operand | None = None, lam: Operand | None = None
    ) -> None:
        super().__init__(nu, scale_from(self, sigma, lam=lam))

    @property
    def _whole(self) -> StudentT:
        return StudentT(self.nu, 0.0, self.sigma)

    def log_density(self, x: Numeric) -> Tensor:
        return self._whole.log_density(x) + math.log(2)

    def log_cdf(self, x: Numeric) -> Tensor:
        return log1mexp(self.log_sf(x))

    def log_sf(self, x: Numeric) -> Tensor:
        return student_log_beyond(self.nu, x / self.sigma)

    def quantile(self, q: Numeric) -> Tensor:
        return self.sigma * student_radius(self.nu, q, 1 - q)

    def mean(self) -> Tensor:
        nu = self.nu
        return np.where(
            nu > 1, 2 * self.sigma * np.exp(student_log_peak(nu)) * nu / (nu - 1), np.inf
        )

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        nu = self.nu
        return self.sigma, np.where(nu > 2, nu / (nu - 2) - (self.mean() / self.sigma) ** 2, np.inf)

    def entropy(self) -> Tensor:
        return self._whole.entropy() - math.log(2)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return np.abs(self._whole.draw(rng, size))


class HalfCauchy(_Folded):
    """The size of a Cauchy with centre 0 and scale `beta`."""

    beta: Positive
    traits = Traits(peak=0.0, tails="power")

    def log_density(self, x: Numeric) -> Tensor:
        return math.log(2 / math.pi) - np.log(self.beta) - log1p_square(x / self.beta)

    def log_cdf(self, x: Numeric) -> Tensor:
        return _log_angle(x, self.beta)

    def log_sf(self, x: Numeric) -> Tensor:
        return _log_angle(self.beta, x)

    def quantile(self, q: Numeric) -> Tensor:
        return self.beta * np.sin(math.pi / 2 * q) / np.sin(math.pi / 2 * (1 - q))

    def mean(self) -> Tensor:
        return np.array(np.inf)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.beta, np.inf

    def entropy(self) -> Tensor:
        return np.log(math.tau * self.beta)


def _log_angle(rise: Numeric, run: Numeric) -> Tensor:
    """The log of arctan(rise / run), as a share of a right angle."""
    smaller = 2 / math.pi * np.arctan(np.where(rise < run, rise / run, run / rise))
    return np.where(rise < run, np.log(smaller), np.log1p(-smaller))
