"""Symmetric families on the whole real line."""

from __future__ import annotations

import math

import numpy as np

from credo.distributions.abilities import GaussianStructure
from credo.distributions.base import Distribution, Generator
from credo.distributions.families.forms import precision, scale_from
from credo.distributions.gaussian_form import GaussianForm, normal_form
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Positive, Real
from credo.distributions.traits import Traits
from credo.graph import Array, Node, Numeric, Operand, Shape, Tensor, to_node
from credo.graph.evaluate import NUMPY
from credo.graph.expression import lifted
from credo.graph.ops import special
from credo.graph.ops.special import LOG_ROOT_TAU
from credo.math import log_betainc, log_ndtr, log_rising, logit, softplus

__all__ = ["Cauchy", "Flat", "Laplace", "Logistic", "Normal", "StudentT"]

_rising_slope = lifted(special.rising_slope)


class Flat(Distribution):
    """The improper constant density on the real line."""

    proper = False
    traits = Traits(flat=True)

    def log_density(self, x: Numeric) -> Tensor:
        return np.array(0.0)


class Symmetric(Scaled):
    """A location plus a scale times a standard variable that is symmetric about 0."""

    def _location_and_scale(self) -> tuple[Tensor, Tensor]:
        assert self.traits.location_scale
        location, scale = self.traits.location_scale
        return getattr(self, location), getattr(self, scale)

    def _standard_log_cdf(self, z: Numeric) -> Tensor:
        raise NotImplementedError

    def _lower_quantile(self, q: Array) -> Array:
        """The standard variable's quantile, for q <= 1/2."""
        raise NotImplementedError

    def _standardised(self, x: Numeric) -> Tensor:
        location, scale = self._location_and_scale()
        return (x - location) / scale

    def log_cdf(self, x: Numeric) -> Tensor:
        return self._standard_log_cdf(self._standardised(x))

    def log_sf(self, x: Numeric) -> Tensor:
        return self._standard_log_cdf(-self._standardised(x))

    def quantile(self, q: Numeric) -> Tensor:
        location, scale = self._location_and_scale()
        return location + scale * np.copysign(self._lower_quantile(np.minimum(q, 1 - q)), q - 0.5)

    def mode(self) -> Tensor:
        return self._location_and_scale()[0]

    def mean(self) -> Tensor:
        return self.mode()


class Normal(Symmetric, GaussianStructure):
    """Mean `mu` and standard deviation `sigma`, or precision `tau`."""

    mu: Real
    sigma: Positive
    traits = Traits(location_scale=("mu", "sigma"), peak="mu", tails="light")
    tau = precision

    def __init__(
        self, mu: Operand = 0.0, sigma: Operand | None = None, tau: Operand | None = None
    ) -> None:
        super().__init__(mu, scale_from(self, sigma, tau=tau))

    def log_density(self, x: Numeric) -> Tensor:
        return -0.5 * self._standardised(x) ** 2 - np.log(self.sigma) - LOG_ROOT_TAU

    def gaussian_form(self, x: Node) -> GaussianForm:
        return normal_form(x, *self.nodes)

    def _standard_log_cdf(self, z: Numeric) -> Tensor:
        return log_ndtr(z)

    def _lower_quantile(self, q: Array) -> Array:
        return NUMPY.special.ndtri(q)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.sigma, 1.0

    def entropy(self) -> Tensor:
        return np.log(self.sigma) + LOG_ROOT_TAU + 0.5

    def draw(self, rng: Generator, size: Shape) -> Array:
        return self.mu + self.sigma * rng.standard_normal(size)


def log1p_square(z: Numeric) -> Tensor:
    """log(1 + z^2). Where z is known already, it is also safe from overflow."""
    if to_node(z).varies:
        return np.log1p(z**2)
    return np.where(np.abs(z) < 1e100, np.log1p(z**2), 2 * np.log(np.abs(z)))


def student_log_peak(nu: Numeric) -> Tensor:
    """The log density of a standard t at 0."""
    return log_rising(0.5 * nu, 0.5) - 0.5 * np.log(math.pi * nu)


def student_log_beyond(nu: Numeric, z: Numeric) -> Tensor:
    """log P(|T| > |z|)."""
    return log_betainc(0.5 * nu, 0.5, logit_x=np.log(nu) - 2 * np.log(np.abs(z)))


def student_radius(nu: Numeric, within: Numeric, beyond: Numeric) -> Array:
    """The z with P(|T| < z) = `within` = 1 - `beyond`, from whichever has more digits."""
    functions, half = NUMPY.special, 0.5 * np.minimum(nu, 1e20)  # Any larger nu is the same.
    x = functions.betaincinv(half, 0.5, beyond)
    y = np.where(
        within < 0.5,
        functions.betaincinv(0.5, half, within),
        functions.betainccinv(0.5, half, beyond),
    )
    leading_log_x = (np.log(beyond * half) + functions.betaln(half, 0.5)) / half
    return np.sqrt(2 * half) * np.where(x < 1e-100, np.exp(-0.5 * leading_log_x), np.sqrt(y / x))


class StudentT(Symmetric):
    """`nu` degrees of freedom, centre `mu` and scale `sigma`, or `lam` = 1 / sigma^2."""

    nu: Positive
    mu: Real
    sigma: Positive
    traits = Traits(
        location_scale=("mu", "sigma"), peak="mu", tails="power", inverse_dispersion=("nu",)
    )
    lam = precision

    def __init__(
        self,
        nu: Operand,
        mu: Operand = 0.0,
        sigma: Operand | None = None,
        lam: Operand | None = None,
    ) -> None:
        super().__init__(nu, mu, scale_from(self, sigma, lam=lam))

    def log_density(self, x: Numeric) -> Tensor:
        nu, z = self.nu, (x - self.mu) / (self.sigma * np.sqrt(self.nu))
        return student_log_peak(nu) - np.log(self.sigma) - 0.5 * (nu + 1) * log1p_square(z)

    def _standard_log_cdf(self, z: Numeric) -> Tensor:
        tail = student_log_beyond(self.nu, z) - math.log(2)
        tangent = np.log(0.5 + z * np.exp(student_log_peak(self.nu)))  # |z| has no slope at 0.
        return np.where(np.abs(z) < 1e-10, tangent, np.where(z < 0, tail, np.log1p(-np.exp(tail))))

    def _lower_quantile(self, q: Array) -> Array:
        return -student_radius(self.nu, 1 - 2 * q, 2 * q)

    def mean(self) -> Tensor:
        return np.where(self.nu > 1, self.mu, np.nan)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        nu = self.nu
        return self.sigma, np.where(nu > 2, nu / (nu - 2), np.where(nu > 1, np.inf, np.nan))

    def entropy(self) -> Tensor:
        nu = self.nu
        return np.log(self.sigma) - student_log_peak(nu) + (nu + 1) / 2 * _rising_slope(nu / 2, 0.5)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return self.mu + self.sigma * rng.standard_t(self.nu, size)


class Cauchy(Symmetric):
    """Centre `alpha` and scale `beta`."""

    alpha: Real
    beta: Positive
    traits = Traits(location_scale=("alpha", "beta"), peak="alpha", tails="power")

    def log_density(self, x: Numeric) -> Tensor:
        return -math.log(math.pi) - np.log(self.beta) - log1p_square(self._standardised(x))

    def _standard_log_cdf(self, z: Numeric) -> Tensor:
        below, above = np.arctan2(1, -z) / math.pi, np.arctan2(1, z) / math.pi
        return np.where(z < 0, np.log(below), np.log1p(-above))

    def _lower_quantile(self, q: Array) -> Array:
        return -np.sin(math.pi * (0.5 - q)) / np.sin(math.pi * q)

    def mean(self) -> Tensor:
        return np.array(np.nan)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.beta, np.nan

    def entropy(self) -> Tensor:
        return np.log(4 * math.pi * self.beta)


class Laplace(Symmetric):
    """Centre `mu` and scale `b`."""

    mu: Real
    b: Positive
    traits = Traits(location_scale=("mu", "b"), peak="mu", tails="light")

    def log_density(self, x: Numeric) -> Tensor:
        return -np.abs(x - self.mu) / self.b - np.log(self.b) - math.log(2)

    def _standard_log_cdf(self, z: Numeric) -> Tensor:
        return np.where(z < 0, z - math.log(2), np.log1p(-0.5 * np.exp(-z)))

    def _lower_quantile(self, q: Array) -> Array:
        return np.log(2 * q)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.b, 2.0

    def entropy(self) -> Tensor:
        return 1 + np.log(2 * self.b)


class Logistic(Symmetric):
    """Centre `mu` and scale `s`."""

    mu: Real = 0.0
    s: Positive = 1.0
    traits = Traits(location_scale=("mu", "s"), peak="mu", tails="light")

    def log_density(self, x: Numeric) -> Tensor:
        z = self._standardised(x)
        return z - 2 * softplus(z) - np.log(self.s)

    def _standard_log_cdf(self, z: Numeric) -> Tensor:
        return -softplus(-z)

    def _lower_quantile(self, q: Array) -> Array:
        return logit(q)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.s, math.pi**2 / 3

    def entropy(self) -> Tensor:
        return np.log(self.s) + 2
