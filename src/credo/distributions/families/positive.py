"""Families of sizes and lifetimes that are simple on the log scale."""

from __future__ import annotations

import numpy as np

from credo.distributions.abilities import GaussianStructure
from credo.distributions.base import Generator
from credo.distributions.families.forms import precision, scale_from
from credo.distributions.gaussian_form import GaussianForm, normal_form
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Interval, Positive, Real, non_negative, positive
from credo.distributions.traits import Traits
from credo.graph import Array, Node, Numeric, Operand, Shape, Tensor
from credo.graph.evaluate import NUMPY
from credo.graph.expression import lifted
from credo.graph.ops.elementwise import log, times
from credo.graph.ops.special import LOG_ROOT_TAU
from credo.math import lgamma, log1mexp, log_ndtr

__all__ = ["LogNormal", "Pareto", "Weibull"]


class LogNormal(Scaled, GaussianStructure):
    """Its logarithm has mean `mu` and standard deviation `sigma`, or precision `tau`."""

    mu: Real
    sigma: Positive
    support = positive
    traits = Traits(log_location_scale=("mu", "sigma"), tails="light")
    tau = precision

    def __init__(
        self, mu: Operand = 0.0, sigma: Operand | None = None, tau: Operand | None = None
    ) -> None:
        super().__init__(mu, scale_from(self, sigma, tau=tau))

    def log_density(self, x: Numeric) -> Tensor:
        z = (np.log(x) - self.mu) / self.sigma
        return -0.5 * z**2 - np.log(self.sigma) - LOG_ROOT_TAU - np.log(x)

    def gaussian_form(self, x: Node) -> GaussianForm:
        return normal_form(log(x), *self.nodes)

    def log_cdf(self, x: Numeric) -> Tensor:
        return log_ndtr((np.log(x) - self.mu) / self.sigma)

    def log_sf(self, x: Numeric) -> Tensor:
        return log_ndtr((self.mu - np.log(x)) / self.sigma)

    def quantile(self, q: Numeric) -> Tensor:
        return np.exp(self.mu + self.sigma * NUMPY.special.ndtri(q))

    def mean(self) -> Tensor:
        return np.exp(self.mu + 0.5 * self.sigma**2)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return np.exp(self.mu + self.sigma**2), -np.expm1(-(self.sigma**2))

    def mode(self) -> Tensor:
        return np.exp(self.mu - self.sigma**2)

    def entropy(self) -> Tensor:
        return self.mu + np.log(self.sigma) + LOG_ROOT_TAU + 0.5

    def draw(self, rng: Generator, size: Shape) -> Array:
        return rng.lognormal(self.mu, self.sigma, size)


class Weibull(Scaled):
    """Shape `alpha` and scale `beta`."""

    alpha: Positive
    beta: Positive
    support = non_negative
    traits = Traits(tails="light", log_link=("beta", 1))

    def _log_hazard_total(self, x: Numeric) -> Tensor:
        return self.alpha * (np.log(x) - np.log(self.beta))

    def log_density(self, x: Numeric) -> Tensor:
        power = lifted(times)(self.alpha - 1, np.log(x) - np.log(self.beta))
        return np.log(self.alpha) - np.log(self.beta) + power - np.exp(self._log_hazard_total(x))

    def log_cdf(self, x: Numeric) -> Tensor:
        log_total = self._log_hazard_total(x)
        return np.where(log_total < -40, log_total, log1mexp(-np.exp(log_total)))

    def log_sf(self, x: Numeric) -> Tensor:
        return -np.exp(self._log_hazard_total(x))

    def quantile(self, q: Numeric) -> Tensor:
        return self.beta * (-np.log1p(-q)) ** (1 / self.alpha)

    def mean(self) -> Tensor:
        return self.beta * np.exp(lgamma(1 + 1 / self.alpha))

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        r = 1 / self.alpha
        series = r**2 * (np.pi**2 / 6 - r * (2.4041138063191885 - r * 3.5 * np.pi**4 / 90))
        spread = np.where(r < 2e-4, series, lgamma(1 + 2 * r) - 2 * lgamma(1 + r))
        return self.mean(), np.expm1(spread)

    def mode(self) -> Tensor:
        return self.beta * np.maximum(1 - 1 / self.alpha, 0) ** (1 / self.alpha)

    def entropy(self) -> Tensor:
        return np.euler_gamma * (1 - 1 / self.alpha) + np.log(self.beta / self.alpha) + 1


class Pareto(Scaled):
    """Tail index `alpha` and minimum `m`."""

    alpha: Positive
    m: Positive
    traits = Traits(tails="power")

    @property
    def support(self) -> Interval:
        return Interval(self.m, lower_name="its minimum m")

    def log_density(self, x: Numeric) -> Tensor:
        return np.log(self.alpha) - np.log(x) - self.alpha * (np.log(x) - np.log(self.m))

    def log_cdf(self, x: Numeric) -> Tensor:
        return log1mexp(self.log_sf(x))

    def log_sf(self, x: Numeric) -> Tensor:
        return -self.alpha * np.log1p((x - self.m) / self.m)

    def quantile(self, q: Numeric) -> Tensor:
        return self.m * np.exp(-np.log1p(-q) / self.alpha)

    def mean(self) -> Tensor:
        return np.where(self.alpha > 1, self.alpha * self.m / (self.alpha - 1), np.inf)

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        a = self.alpha
        return self.m / a, np.where(a > 2, (a / (a - 1)) ** 2 * a / (a - 2), np.inf)

    def mode(self) -> Tensor:
        return self.m

    def entropy(self) -> Tensor:
        return np.log(self.m / self.alpha) + 1 / self.alpha + 1
