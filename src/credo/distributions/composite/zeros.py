"""Families with more zeros than their base gives, or with zeros by a process of their own."""

from __future__ import annotations

from typing import Any

import numpy as np

from credo.distributions.arguments import Condition
from credo.distributions.base import Distribution, Generator
from credo.distributions.composite.base import Composite, only, over_the_batch
from credo.distributions.composite.truncated import Truncated
from credo.distributions.families import counts, gamma, positive, trials
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Interval, Probability
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Numeric,
    Operand,
    Shape,
    Tensor,
    evaluate,
    to_expression,
    to_node,
)
from credo.math import log1mexp

__all__ = [
    "Hurdle",
    "HurdleGamma",
    "HurdleLogNormal",
    "HurdleNegativeBinomial",
    "HurdlePoisson",
    "ZeroInflated",
    "ZeroInflatedBinomial",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]


class _WithZeros(Composite, Scaled):
    """Zero, except with probability `psi`. The base's arguments read as this family's own."""

    psi: Probability
    dist: Distribution

    def __init__(self, psi: Operand, dist: Distribution) -> None:
        self._require_distribution(dist)
        lower = dist.support.lower
        if not dist.proper or lower is None or np.any(_known_value(lower) < 0):
            raise ModelError(f"{self.family} needs a proper family with no negative values.")
        super().__init__(psi, dist)

    def __getattr__(self, name: str) -> Any:
        dist = self.__dict__.get("arguments", {}).get("dist")
        if dist is None or name not in dist.domains:
            raise AttributeError(f"{self.family} has no attribute {name!r}")
        return getattr(dist, name)

    @property
    def support(self) -> Interval:
        base = self.dist.symbolic.support
        kind = Interval if base.discrete else _WithAnAtom
        return kind(
            0, base.upper, False, base.open_upper, base.discrete, upper_name=base.upper_name
        )

    def has_mass_at(self, x: Array) -> Array:
        return super().has_mass_at(x) | (x == 0)

    def _log_share(self) -> Tensor:
        """The log of what multiplies the base's mass on positive values."""
        return np.log(self.psi)

    def _share(self) -> Tensor:
        return self._as_given(np.exp(self.symbolic._log_share()))

    def _otherwise(self) -> Distribution:
        """The distribution that has probability `psi`."""
        return self.dist

    def log_sf(self, x: Numeric) -> Tensor:
        return np.where(x < 0, 0.0, self._log_share() + self.dist.log_sf(x))

    def log_cdf(self, x: Numeric) -> Tensor:
        return np.logaddexp(np.log1p(-self.psi), np.log(self.psi) + self._otherwise().log_cdf(x))

    def mean(self) -> Tensor:
        return self._share() * self.dist.mean()

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        share, mean = self._share(), self.dist.mean()
        unit = np.where((mean > 0) & (mean < np.inf), mean, 1.0)
        return unit, share * ((self.dist.std() / unit) ** 2 + (1 - share) * (mean / unit) ** 2)

    def quantile(self, q: Numeric) -> Tensor:
        self._require_numbers("quantile")
        q = over_the_batch(self, q)
        x, beyond = np.zeros(q.shape), np.asarray(q > self.cdf(0.0))
        if beyond.any():
            rest = only(self, beyond)
            x[beyond] = rest._otherwise().quantile(np.clip(1 - (1 - q[beyond]) / rest.psi, 0, 1))
        return x[()]

    def draw(self, rng: Generator, size: Shape) -> Array:
        return np.where(rng.random(size) < self.psi, self._otherwise().draw(rng, size), 0)


class _WithAnAtom(Interval):
    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        raise ModelError(
            "A hurdle over a continuous family has mass at exactly 0, so it can describe "
            "observations but not an unknown."
        )


def _known_value(bound: Numeric) -> Array | float:
    return 0.0 if to_node(bound).varies else evaluate(to_node(bound))


class ZeroInflated(_WithZeros):
    """A draw from the counts `dist` with probability `psi`, and otherwise 0."""

    def __init__(self, psi: Operand, dist: Distribution) -> None:
        super().__init__(psi, dist)
        if not dist.support.discrete:
            raise ModelError(f"{dist.family} has no zeros to inflate. Use cr.Hurdle.")

    def log_density(self, x: Numeric) -> Tensor:
        extra = np.where(x == 0, np.log1p(-self.psi), -np.inf)
        return np.logaddexp(extra, np.log(self.psi) + self.dist.log_density(x))


class Hurdle(_WithZeros):
    """A positive draw from `dist` with probability `psi`, and otherwise 0."""

    def _log_positive(self) -> Tensor:
        zero = to_expression(0.0)
        return log1mexp(self.dist.log_density(zero)) if self.dist.support.discrete else zero

    def conditions(self) -> list[Condition]:
        why = f"be for a {self.dist.family} that can be positive"
        return [(self._log_positive() > -np.inf, "psi", why)]

    def _log_share(self) -> Tensor:
        return np.log(self.psi) - self._log_positive()

    def _otherwise(self) -> Distribution:
        return Truncated(self.dist, lower=1) if self.dist.support.discrete else self.dist

    def log_density(self, x: Numeric) -> Tensor:
        return np.where(x == 0, np.log1p(-self.psi), self._log_share() + self.dist.log_density(x))


class ZeroInflatedPoisson(ZeroInflated):
    """`Poisson(mu)` with probability `psi`, and otherwise 0."""

    def __init__(self, psi: Operand, mu: Operand) -> None:
        super().__init__(psi, counts.Poisson(mu))


class ZeroInflatedBinomial(ZeroInflated):
    """`Binomial(n, p)` with probability `psi`, and otherwise 0."""

    def __init__(
        self, psi: Operand, n: Operand, p: Operand | None = None, logit_p: Operand | None = None
    ) -> None:
        super().__init__(psi, trials.Binomial(n, p, logit_p))


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """`NegativeBinomial(mu, alpha)` with probability `psi`, and otherwise 0."""

    def __init__(
        self,
        psi: Operand,
        mu: Operand | None = None,
        alpha: Operand | None = None,
        p: Operand | None = None,
        n: Operand | None = None,
    ) -> None:
        super().__init__(psi, counts.NegativeBinomial(mu, alpha, p, n))


class HurdlePoisson(Hurdle):
    """A positive `Poisson(mu)` count with probability `psi`, and otherwise 0."""

    def __init__(self, psi: Operand, mu: Operand) -> None:
        super().__init__(psi, counts.Poisson(mu))


class HurdleNegativeBinomial(Hurdle):
    """A positive `NegativeBinomial(mu, alpha)` count with probability `psi`, and otherwise 0."""

    def __init__(
        self,
        psi: Operand,
        mu: Operand | None = None,
        alpha: Operand | None = None,
        p: Operand | None = None,
        n: Operand | None = None,
    ) -> None:
        super().__init__(psi, counts.NegativeBinomial(mu, alpha, p, n))


class HurdleGamma(Hurdle):
    """`Gamma(alpha, beta)` with probability `psi`, and otherwise 0."""

    def __init__(
        self,
        psi: Operand,
        alpha: Operand | None = None,
        beta: Operand | None = None,
        mu: Operand | None = None,
        sigma: Operand | None = None,
    ) -> None:
        super().__init__(psi, gamma.Gamma(alpha, beta, mu, sigma))


class HurdleLogNormal(Hurdle):
    """`LogNormal(mu, sigma)` with probability `psi`, and otherwise 0."""

    def __init__(
        self,
        psi: Operand,
        mu: Operand = 0.0,
        sigma: Operand | None = None,
        tau: Operand | None = None,
    ) -> None:
        super().__init__(psi, positive.LogNormal(mu, sigma, tau))
