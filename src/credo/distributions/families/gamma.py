"""The gamma family and its relatives."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from credo.distributions.base import Generator
from credo.distributions.families.forms import checked, chosen_form, ratio
from credo.distributions.families.saddle import any_large, gamma_entropy_excess, poisson_mass
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Positive, non_negative, positive
from credo.distributions.traits import Traits
from credo.graph import Array, Numeric, Operand, Shape, Tensor
from credo.graph.evaluate import NUMPY
from credo.graph.ops.special import LOG_ROOT_TAU
from credo.math import digamma, lgamma, log1mexp, log_gammainc, log_gammaincc, xlogy

__all__ = ["ChiSquared", "Exponential", "Gamma", "InverseGamma"]

_FORMS = ["alpha, beta", "mu, sigma"]
_FLOATS = np.finfo(float)


def _standard_entropy(a: Numeric) -> Tensor:
    large = 0.5 * np.log(a) + LOG_ROOT_TAU + 0.5 + gamma_entropy_excess(a)
    return np.where(a < 1, a + lgamma(a) + (1 - a) * digamma(a), large)


def log_gamma_draws(rng: Generator, shape: Array, size: Shape) -> Array:
    """Logarithms of Gamma(shape, 1) draws, which do not underflow when the shape is small."""
    return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape


class _ShapeAndRate(Scaled):
    """A gamma distribution, whatever its arguments are called."""

    support = non_negative
    _as_shape: ClassVar[Any]
    _as_rate: ClassVar[Any]

    def log_density(self, x: Numeric) -> Tensor:
        a, b = self._as_shape, self._as_rate
        value = a * np.log(b) - lgamma(a) + xlogy(a - 1, x) - b * x
        if not any_large(a):
            return value
        saddle = poisson_mass(a - 1, a - 1 - b * x, np.log(b) + np.log(x)) + np.log(b)
        return np.where(a > 2, saddle, value)

    def log_cdf(self, x: Numeric) -> Tensor:
        return log_gammainc(self._as_shape, self._as_rate * x)

    def log_sf(self, x: Numeric) -> Tensor:
        return log_gammaincc(self._as_shape, self._as_rate * x)

    def quantile(self, q: Numeric) -> Tensor:
        return NUMPY.special.gammaincinv(self._as_shape, q) / self._as_rate

    def mean(self) -> Tensor:
        return np.divide(self._as_shape, self._as_rate)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return 1 / self._as_rate, self._as_shape

    def mode(self) -> Tensor:
        return np.maximum(self._as_shape - 1, 0) / self._as_rate

    def entropy(self) -> Tensor:
        return _standard_entropy(self._as_shape) - np.log(self._as_rate)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return np.maximum(rng.standard_gamma(self._as_shape, size) / self._as_rate, _FLOATS.tiny)


class Gamma(_ShapeAndRate):
    """Shape `alpha` and rate `beta`, or mean `mu` and standard deviation `sigma`."""

    alpha: Positive
    beta: Positive
    traits = Traits(tails="light", log_link=("beta", -1), concentration=("alpha", "beta"))

    def __init__(
        self,
        alpha: Operand | None = None,
        beta: Operand | None = None,
        mu: Operand | None = None,
        sigma: Operand | None = None,
    ) -> None:
        if chosen_form(self, _FORMS, alpha=alpha, beta=beta, mu=mu, sigma=sigma) == "mu, sigma":
            mu, sigma = checked(self, "mu", mu), checked(self, "sigma", sigma)
            alpha, beta = (mu / sigma) * (mu / abs(sigma)), mu / sigma / sigma
        super().__init__(alpha, beta)

    mu = property(lambda self: self.mean())
    sigma = property(lambda self: self.std())

    _as_shape, _as_rate = property(lambda self: self.alpha), property(lambda self: self.beta)


class ChiSquared(_ShapeAndRate):
    """The sum of `nu` squared standard normals."""

    nu: Positive
    traits = Traits(tails="light")

    _as_shape, _as_rate = property(lambda self: self.nu / 2), 0.5


class Exponential(_ShapeAndRate):
    """Rate `lam`, or mean `scale`."""

    lam: Positive
    traits = Traits(peak=0.0, tails="light", log_link=("lam", -1))

    def __init__(self, lam: Operand | None = None, *, scale: Operand | None = None) -> None:
        if chosen_form(self, ["lam", "scale", ""], lam=lam, scale=scale) == "scale":
            lam = 1 / checked(self, "scale", scale)
        super().__init__(1.0 if lam is None else lam)

    scale = property(lambda self: self.mean())

    def log_density(self, x: Numeric) -> Tensor:
        return np.log(self.lam) - self.lam * x

    def log_cdf(self, x: Numeric) -> Tensor:
        return log1mexp(-self.lam * x)

    def log_sf(self, x: Numeric) -> Tensor:
        return -self.lam * x

    def quantile(self, q: Numeric) -> Tensor:
        return -np.log1p(-q) / self.lam

    _as_shape, _as_rate = 1.0, property(lambda self: self.lam)


class InverseGamma(Scaled):
    """Shape `alpha` and scale `beta`, or mean `mu` and standard deviation `sigma`."""

    alpha: Positive
    beta: Positive
    support = positive
    traits = Traits(tails="power")

    def __init__(
        self,
        alpha: Operand | None = None,
        beta: Operand | None = None,
        mu: Operand | None = None,
        sigma: Operand | None = None,
    ) -> None:
        form = chosen_form(self, [*_FORMS, "alpha"], alpha=alpha, beta=beta, mu=mu, sigma=sigma)
        if form == "mu, sigma":
            mu, sigma = checked(self, "mu", mu), checked(self, "sigma", sigma)
            alpha = 2 + (mu / sigma) ** 2
            beta = np.where(sigma > 0, mu * (alpha - 1), np.nan)
        super().__init__(alpha, 1.0 if beta is None else beta)

    mu = property(lambda self: self.mean())
    sigma = property(lambda self: self.std())

    def log_density(self, x: Numeric) -> Tensor:
        a, b = self.alpha, self.beta
        if any_large(a):
            return poisson_mass(a, a - ratio(b, x), np.log(b) - np.log(x)) + np.log(a) - np.log(x)
        return a * np.log(b) - lgamma(a) - (a + 1) * np.log(x) - ratio(b, x)

    def log_cdf(self, x: Numeric) -> Tensor:
        return log_gammaincc(self.alpha, self.beta / x)

    def log_sf(self, x: Numeric) -> Tensor:
        return log_gammainc(self.alpha, self.beta / x)

    def quantile(self, q: Numeric) -> Tensor:
        return self.beta / NUMPY.special.gammainccinv(self.alpha, q)

    def mean(self) -> Tensor:
        return np.where(self.alpha > 1, self.beta / (self.alpha - 1), np.inf)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.mean(), np.where(self.alpha > 2, 1 / (self.alpha - 2), np.inf)

    def mode(self) -> Tensor:
        return self.beta / (self.alpha + 1)

    def entropy(self) -> Tensor:
        return _standard_entropy(self.alpha) + np.log(self.beta) - 2 * digamma(self.alpha)

    def draw(self, rng: Generator, size: Shape) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return np.minimum(self.beta / rng.standard_gamma(self.alpha, size), _FLOATS.max)
