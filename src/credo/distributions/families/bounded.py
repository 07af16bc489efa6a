"""Families on an interval."""

from __future__ import annotations

import numpy as np

from credo.distributions.arguments import Condition
from credo.distributions.base import Generator
from credo.distributions.families.forms import checked, chosen_form
from credo.distributions.families.saddle import any_large, binomial_mass, gamma_entropy_excess
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Interval, Positive, Real, unit_interval
from credo.distributions.traits import Traits
from credo.graph import Array, Numeric, Operand, Shape, Tensor
from credo.graph.evaluate import NUMPY
from credo.graph.ops.special import LOG_ROOT_TAU
from credo.math import betaln, digamma, lgamma, log_betainc, logit, xlog1py, xlogy

__all__ = ["Beta", "Uniform"]


class Uniform(Scaled):
    """Every value from `lower` to `upper` is as likely. Its mode is taken to be the middle."""

    lower: Real = 0.0
    upper: Real = 1.0

    @property
    def support(self) -> Interval:
        return Interval(self.lower, self.upper)

    def conditions(self) -> list[Condition]:
        rules = [(self.upper > self.lower, "upper", "be above lower")]
        if not (width := self.upper - self.lower).node.varies:
            rules.append((width < np.inf, "upper", "be within 1e308 of lower"))
        return rules

    def log_density(self, x: Numeric) -> Tensor:
        return -np.log(self.upper - self.lower)

    def log_cdf(self, x: Numeric) -> Tensor:
        return np.log((x - self.lower) / (self.upper - self.lower))

    def log_sf(self, x: Numeric) -> Tensor:
        return np.log((self.upper - x) / (self.upper - self.lower))

    def quantile(self, q: Numeric) -> Tensor:
        return np.where(q == 1, self.upper, self.lower + q * (self.upper - self.lower))

    def mean(self) -> Tensor:
        return (self.lower + self.upper) / 2

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return self.upper - self.lower, 1 / 12

    def mode(self) -> Tensor:
        return self.mean()

    def entropy(self) -> Tensor:
        return np.log(self.upper - self.lower)


class Beta(Scaled):
    """Shapes `alpha` and `beta`, or mean `mu` with deviation `sigma` or `nu` = alpha + beta."""

    alpha: Positive
    beta: Positive
    support = unit_interval
    traits = Traits(concentration=("alpha", "beta"))

    def __init__(
        self,
        alpha: Operand | None = None,
        beta: Operand | None = None,
        mu: Operand | None = None,
        sigma: Operand | None = None,
        nu: Operand | None = None,
    ) -> None:
        forms = ["alpha, beta", "mu, sigma", "mu, nu"]
        if chosen_form(self, forms, alpha=alpha, beta=beta, mu=mu, sigma=sigma, nu=nu) != forms[0]:
            mu = checked(self, "mu", mu, Interval(0, 1, open_lower=True, open_upper=True))
            if nu is None:
                sigma = checked(self, "sigma", sigma)
                nu = mu * (1 - mu) / (sigma * abs(sigma)) - 1
            nu = checked(self, "nu" if sigma is None else "mu (1 - mu) / sigma^2 - 1", nu)
            alpha, beta = mu * nu, (1 - mu) * nu
        super().__init__(alpha, beta)

    mu = property(lambda self: self.mean())
    sigma = property(lambda self: self.std())
    nu = property(lambda self: self.alpha + self.beta)

    def log_density(self, x: Numeric) -> Tensor:
        a, b = self.alpha, self.beta
        powers = xlogy(a - 1, x) + xlog1py(b - 1, -x)
        if not any_large(a, b):
            return powers + lgamma(a + b) - lgamma(a) - lgamma(b)
        gap = (a - 1) * (1 - x) - (b - 1) * x
        saddle = binomial_mass(a - 1, b - 1, gap, np.log(x), np.log1p(-x)) + np.log(a + b - 1)
        return np.where((a > 2) & (b > 2), saddle, powers - betaln(a, b))

    def log_cdf(self, x: Numeric) -> Tensor:
        return log_betainc(self.alpha, self.beta, x)

    def log_sf(self, x: Numeric) -> Tensor:
        return log_betainc(self.beta, self.alpha, logit_x=-logit(x))

    def quantile(self, q: Numeric) -> Tensor:
        return NUMPY.special.betaincinv(self.alpha, self.beta, q)

    def mean(self) -> Tensor:
        return self.alpha / self.nu

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        return 1 / self.nu, self.alpha * (self.beta / (self.nu + 1))

    def mode(self) -> Tensor:
        """The end where the density grows faster, if it has no peak inside. A tie is NaN."""
        a, b = self.alpha, self.beta
        end = np.where(a == b, np.where(a == 1, 0.5, np.nan), np.where(a < b, 0.0, 1.0))
        return np.where((a > 1) & (b > 1), (a - 1) / (a + b - 2), end)

    def entropy(self) -> Tensor:
        shapes = [np.broadcast_to(shape, self.batch_shape) for shape in (self.alpha, self.beta)]
        return dirichlet_entropy(np.stack(shapes, -1))

    def draw(self, rng: Generator, size: Shape) -> Array:
        # With small shapes many draws round to an end, where the density is infinite.
        return np.clip(rng.beta(self.alpha, self.beta, size), np.finfo(float).tiny, 1 - 2.0**-53)


def dirichlet_entropy(a: Tensor) -> Tensor:
    """The entropy of a Dirichlet, arranged so that large shapes do not cancel."""
    total, free = a.sum(axis=-1), a.shape[-1] - 1
    parts = (0.5 * np.log(a) + gamma_entropy_excess(a)).sum(axis=-1)
    whole = 0.5 * np.log(total) + gamma_entropy_excess(total)
    return parts - whole + free * (LOG_ROOT_TAU + 0.5 - digamma(total))
