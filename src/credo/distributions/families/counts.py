"""Counts of events, and other families of whole numbers."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from credo.distributions.arguments import Condition
from credo.distributions.base import Distribution, Generator
from credo.distributions.families.forms import as_integers, checked, chosen_form
from credo.distributions.families.saddle import any_large, binomial_mass, poisson_mass
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Integer, Interval, NonNegative, Positive, counts
from credo.distributions.traits import Traits
from credo.graph import Array, Numeric, Operand, Shape, Tensor, to_node
from credo.graph.ops.elementwise import exp
from credo.math import (
    lgamma,
    log1mexp,
    log_betainc,
    log_gammainc,
    log_gammaincc,
    log_rising,
    softplus,
    xlog1py,
    xlogy,
)

__all__ = ["DiscreteUniform", "Geometric", "NegativeBinomial", "Poisson"]

_CHANCE = Interval(0, 1, open_lower=True)


def _poisson_draws(rng: Generator, mean: Array, size: Shape) -> Array:
    """NumPy's draws, and normal ones for means so large that it refuses them."""
    huge = ~(mean < 1e15)
    draws = rng.poisson(np.where(huge, 0.0, mean), size)
    if not huge.any():
        return draws
    with np.errstate(divide="ignore", invalid="ignore"):
        normal = np.round(mean * (1 + rng.standard_normal(size) / np.sqrt(mean)))
    return np.where(huge, normal, draws)


class Poisson(Distribution):
    """The number of independent events, when `mu` of them are expected."""

    mu: NonNegative
    support = counts
    traits = Traits(tails="light", log_link=("mu", 1))

    def log_density(self, k: Numeric) -> Tensor:
        if any_large(k) or (to_node(k).varies and any_large(self.mu)):
            return poisson_mass(k, k - self.mu, np.log(self.mu))
        return xlogy(k, self.mu) - self.mu - lgamma(k + 1)

    def log_cdf(self, k: Numeric) -> Tensor:
        return log_gammaincc(k + 1, self.mu)

    def log_sf(self, k: Numeric) -> Tensor:
        return log_gammainc(k + 1, self.mu)

    def mean(self) -> Tensor:
        return self.mu

    def var(self) -> Tensor:
        return self.mu

    def mode(self) -> Tensor:
        return np.maximum(np.ceil(self.mu) - 1, 0)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return _poisson_draws(rng, self.mu, size)


class NegativeBinomial(Scaled):
    """Mean `mu` and variance mu + mu^2 / `alpha`, or the failures before success `n`."""

    mu: NonNegative
    alpha: Positive
    support = counts
    traits = Traits(tails="light", log_link=("mu", 1), inverse_dispersion=("alpha",))

    def __init__(
        self,
        mu: Operand | None = None,
        alpha: Operand | None = None,
        p: Operand | None = None,
        n: Operand | None = None,
    ) -> None:
        chosen_form(self, ["mu, alpha", "p, n", "mu, n", "p, alpha"], mu=mu, alpha=alpha, p=p, n=n)
        alpha = checked(self, "n", n) if alpha is None else alpha
        if mu is None:
            p = checked(self, "p", p, _CHANCE)
            mu = checked(self, "alpha", alpha) * (1 - p) / p
        super().__init__(mu, alpha)

    n = property(lambda self: self.alpha)
    p = property(lambda self: self.alpha / (self.alpha + self.mu))

    @property
    def _logit_p(self) -> Tensor:
        return np.log(self.alpha) - np.log(self.mu)

    def log_density(self, k: Numeric) -> Tensor:
        mu, a = self.mu, self.alpha
        log_p = -softplus(-self._logit_p) if mu.node.op is exp else -np.log1p(mu / a)
        if any_large(k):
            mass = binomial_mass(a, k, self.p * (mu - k), log_p, -softplus(self._logit_p))
            return mass - np.log1p(k / a)
        return log_rising(a, k) - lgamma(k + 1) + xlogy(k, mu) - k * np.log(a) + (a + k) * log_p

    def _for_tails(self) -> tuple[Numeric, Numeric]:
        """alpha, no larger than it need be to give a Poisson, and the logit of p."""
        alpha = self.alpha
        if any_large(alpha):
            alpha = np.minimum(alpha, 1e40 * (1 + self.mu))
        return alpha, np.log(alpha) - np.log(self.mu)

    def log_cdf(self, k: Numeric) -> Tensor:
        alpha, logit_p = self._for_tails()
        return log_betainc(alpha, k + 1, logit_x=logit_p)

    def log_sf(self, k: Numeric) -> Tensor:
        alpha, logit_p = self._for_tails()
        return log_betainc(k + 1, alpha, logit_x=-logit_p)

    def mean(self) -> Tensor:
        return self.mu

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        unit = np.where(self.mu > 1e100, self.mu, 1.0)
        mean = self.mu / unit
        return unit, mean / unit + mean**2 / self.alpha

    def mode(self) -> Tensor:
        return np.maximum(np.ceil(self.mu * (self.alpha - 1) / self.alpha) - 1, 0)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return _poisson_draws(
            rng, self.mu * (rng.standard_gamma(self.alpha, size) / self.alpha), size
        )


class Geometric(Scaled):
    """The trial, counted from 1, on which an event of probability `p` first happens."""

    p: Annotated[Any, _CHANCE]
    support = Interval(1, discrete=True)
    traits = Traits(tails="light")

    def log_density(self, k: Numeric) -> Tensor:
        return np.log(self.p) + xlog1py(k - 1, -self.p)

    def log_cdf(self, k: Numeric) -> Tensor:
        return log1mexp(xlog1py(k, -self.p))

    def log_sf(self, k: Numeric) -> Tensor:
        return xlog1py(k, -self.p)

    def mean(self) -> Tensor:
        return 1 / self.p

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return 1 / self.p, 1 - self.p

    def mode(self) -> Tensor:
        return np.array(1.0)

    def entropy(self) -> Tensor:
        return -np.log(self.p) - xlog1py(1 - self.p, -self.p) / self.p

    def draw(self, rng: Generator, size: Shape) -> Array:
        return 1 + _poisson_draws(rng, rng.standard_exponential(size) * (1 - self.p) / self.p, size)


class DiscreteUniform(Distribution):
    """Every whole number from `lower` to `upper`, both included, is as likely."""

    lower: Integer
    upper: Integer

    @property
    def support(self) -> Interval:
        return Interval(self.lower, self.upper, discrete=True)

    @property
    def _count(self) -> Tensor:
        return self.upper + 1.0 - self.lower

    def conditions(self) -> list[Condition]:
        return [(self.upper >= self.lower, "upper", "be at least lower")]

    def log_density(self, k: Numeric) -> Tensor:
        return -np.log(self._count)

    def log_cdf(self, k: Numeric) -> Tensor:
        return np.log((k - self.lower + 1) / self._count)

    def log_sf(self, k: Numeric) -> Tensor:
        return np.log((self.upper - k) / self._count)

    def mean(self) -> Tensor:
        return self.lower + (self._count - 1) / 2

    def var(self) -> Tensor:
        return (self._count**2 - 1) / 12

    def mode(self) -> Tensor:
        return self.lower

    def entropy(self) -> Tensor:
        return np.log(self._count)

    def draw(self, rng: Generator, size: Shape) -> Array:
        lower, upper = (as_integers(self, end) for end in (self.lower, self.upper))
        return rng.integers(lower, upper, size, endpoint=True)
