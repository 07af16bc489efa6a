"""Families over categories, which lie along the last axis of their argument."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.distributions.abilities import HasCovariance
from credo.distributions.base import Distribution, Generator
from credo.distributions.families.bounded import Beta, dirichlet_entropy
from credo.distributions.families.counts import Poisson
from credo.distributions.families.forms import as_integers, probability_from
from credo.distributions.families.gamma import log_gamma_draws
from credo.distributions.families.saddle import any_large, poisson_mass, poisson_peak
from credo.distributions.families.trials import Binomial
from credo.distributions.numerical.fallbacks import for_each, mean_of
from credo.distributions.supports import (
    Count,
    Interval,
    PositiveVector,
    Probabilities,
    Support,
    Vectors,
    counts,
    simplex,
)
from credo.distributions.supports.base import Rule
from credo.distributions.traits import Traits
from credo.graph import Array, Expr, Numeric, Operand, Shape, Tensor, to_expression
from credo.graph.ops.indexing import TAKE
from credo.math import lgamma, logsumexp, softmax, xlogy

__all__ = ["Categorical", "Dirichlet", "Multinomial"]


def _sums(x: Tensor) -> Tensor:
    """The sums of the first 0, 1, ..., K entries."""
    return np.concatenate([np.zeros((*x.shape[:-1], 1)), np.cumsum(x, axis=-1)], axis=-1)


def _one_trial_covariance(p: Tensor) -> Tensor:
    return p[..., None] * (np.eye(p.shape[-1]) - p[..., None, :])


class Dirichlet(Distribution, HasCovariance):
    """Probabilities with concentrations `a`."""

    a: PositiveVector
    support = simplex
    traits = Traits(concentration=("a",))

    @property
    def event_shape(self) -> Shape:
        return self.arguments["a"].shape[-1:]

    def log_density(self, x: Operand) -> Tensor:
        x = to_expression(x)
        a, total = self.a, self.a.sum(axis=-1)
        value = xlogy(a - 1, x).sum(axis=-1) + lgamma(total) - lgamma(a).sum(axis=-1)
        if not any_large(a):
            return value
        scale = total[..., None]
        masses = poisson_mass(a, a - scale * x, np.log(scale) + np.log(x)) + np.log(a) - np.log(x)
        saddle = masses.sum(axis=-1) - poisson_peak(total) - np.log(total)
        return np.where(np.isfinite(saddle), saddle, value)

    def marginals(self) -> Beta:
        """The distribution of each entry by itself."""
        return Beta(self.a, _sums(self.a)[..., :-1] + _sums(self.a[..., ::-1])[..., -2::-1])

    def covariance(self) -> Tensor:
        return _one_trial_covariance(self.mean()) / (self.a.sum(axis=-1)[..., None, None] + 1)

    def mean(self) -> Tensor:
        return self.a / self.a.sum(axis=-1, keepdims=True)

    def var(self) -> Tensor:
        return self.mean() * (1 - self.mean()) / (self.a.sum(axis=-1, keepdims=True) + 1)

    def mode(self) -> Tensor:
        """Entries whose concentration is 1 or less are 0. It is NaN if that is all of them."""
        excess = np.maximum(self.a - 1, 0)
        flat = np.all(self.a == 1, axis=-1, keepdims=True)
        return np.where(flat, self.mean(), excess / excess.sum(axis=-1, keepdims=True))

    def entropy(self) -> Tensor:
        return dirichlet_entropy(self.a)

    def draw(self, rng: Generator, size: Shape) -> Array:
        shares = softmax(log_gamma_draws(rng, self.a, (*size, self.a.shape[-1])))
        return np.maximum(shares, np.finfo(float).tiny)


class Categorical(Distribution):
    """A category, counted from 0, with probabilities `p`, or softmax(`logit_p`)."""

    p: Probabilities

    def __init__(self, p: Operand | None = None, logit_p: Operand | None = None) -> None:
        super().__init__(probability_from(self, p, logit_p, softmax))

    logit_p = property(lambda self: self._as_given(np.log(self.symbolic.p)))

    @property
    def _categories(self) -> Array:
        return np.arange(self.arguments["p"].shape[-1])

    @property
    def support(self) -> Interval:
        return Interval(0, int(self._categories[-1]), discrete=True)

    @property
    def _is_one_table(self) -> bool:
        return self.p.ndim == 1 and not self.p.node.varies

    def _index(self, k: Numeric) -> Tensor:
        return np.where(self.support.contains(to_expression(k)), k, 0)

    def log_density(self, k: Numeric) -> Tensor:
        if self.p.ndim == 1:
            return self.logit_p[self._index(k)]
        if (p := self.arguments["p"]).op is TAKE and p.args[0].ndim == -p.attrs["axis"] == 2:
            table, rows = map(Expr, p.args)  # One entry for each row, and not the whole row.
            return np.log(table)[rows, self._index(k)]
        return np.where(np.expand_dims(k, -1) == self._categories, self.logit_p, 0.0).sum(axis=-1)

    def log_cdf(self, k: Numeric) -> Tensor:
        if self._is_one_table:
            return np.log(np.cumsum(self.p))[self._index(k)]
        return logsumexp(
            np.where(self._categories <= np.expand_dims(k, -1), self.logit_p, -np.inf), -1
        )

    def log_sf(self, k: Numeric) -> Tensor:
        if self._is_one_table:
            return np.log(_sums(self.p[::-1])[-2::-1])[self._index(k)]
        return logsumexp(
            np.where(self._categories > np.expand_dims(k, -1), self.logit_p, -np.inf), -1
        )

    def mean(self) -> Tensor:
        return (self.p * self._categories).sum(axis=-1)

    def var(self) -> Tensor:
        return (self.p * (self._categories - self.mean()[..., None]) ** 2).sum(axis=-1)

    def mode(self) -> Tensor:
        return np.argmax(self.p, axis=-1)

    def entropy(self) -> Tensor:
        return -xlogy(self.p, self.p).sum(axis=-1)

    def draw(self, rng: Generator, size: Shape) -> Array:
        edges = np.cumsum(self.p, axis=-1)
        u = rng.random(size) * edges[..., -1]
        if edges.ndim == 1:
            return np.searchsorted(edges[:-1], u, side="right")
        return (edges[..., :-1] <= u[..., None]).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Tallies(Support):
    """Vectors of counts with a given sum."""

    total: Any
    event_ndim = 1
    discrete = True

    def rules(self, x: Expr) -> list[Rule]:
        return [*Vectors(counts).rules(x), (x.sum(axis=-1) == self.total, "does not sum to n")]

    def describe(self) -> str:
        return "counts that sum to its trials n"


class Multinomial(Distribution, HasCovariance):
    """How many of `n` trials fall in each category, with probabilities `p`."""

    n: Count
    p: Probabilities

    @property
    def support(self) -> Tallies:
        return Tallies(self.n)

    @property
    def event_shape(self) -> Shape:
        return self.arguments["p"].shape[-1:]

    def log_density(self, k: Operand) -> Tensor:
        k = to_expression(k)
        if any_large(self.n):
            n = self.n[..., None]
            masses = poisson_mass(k, k - n * self.p, np.log(n) + np.log(self.p))
            return masses.sum(axis=-1) - poisson_peak(self.n)
        return lgamma(self.n + 1) - lgamma(k + 1).sum(axis=-1) + xlogy(k, self.p).sum(axis=-1)

    def marginals(self) -> Binomial:
        """The distribution of each entry by itself."""
        return Binomial(self.n[..., None], self.p)

    def covariance(self) -> Tensor:
        return self.n[..., None, None] * _one_trial_covariance(self.p)

    def mean(self) -> Tensor:
        return self.n[..., None] * self.p

    def var(self) -> Tensor:
        return self.mean() * (1 - self.p)

    def mode(self) -> Tensor:
        """Round the means down, then give each trial that is left to where it gains most."""
        k = np.floor(self.mean())
        for _ in range(k.shape[-1]):
            best = np.argmax(self.p / (k + 1), axis=-1, keepdims=True) == np.arange(k.shape[-1])
            k = k + (best & (k.sum(axis=-1) < self.n)[..., None])
        return k

    def entropy(self) -> Tensor:
        """The counts are independent Poissons given their sum, so each needs only its marginal."""

        def mean_log_mass(count: Binomial) -> float:
            return mean_of(count, lambda k: np.asarray(Poisson(count.mean()).log_density(k)))

        return poisson_peak(self.n) - for_each(mean_log_mass, self.marginals()).sum(axis=-1)

    def draw(self, rng: Generator, size: Shape) -> Array:
        p = self.p / self.p.sum(axis=-1, keepdims=True)
        return rng.multinomial(as_integers(self, self.n), p, size)
