"""Counts of successes in a fixed number of trials."""

from __future__ import annotations

import numpy as np

from credo.distributions.base import Distribution, Generator
from credo.distributions.families.forms import as_integers, probability_from
from credo.distributions.families.saddle import any_large, binomial_mass
from credo.distributions.supports import Count, Interval, Positive, Probability
from credo.distributions.traits import Traits
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Level,
    Numeric,
    Operand,
    Shape,
    Tensor,
    evaluate,
    to_expression,
    to_node,
)
from credo.graph.ops.elementwise import expit
from credo.graph.ops.special import ndtr
from credo.math import (
    lgamma,
    log_betainc,
    log_ndtr,
    log_rising,
    logit,
    logsumexp,
    softplus,
    xlog1py,
    xlogy,
)

__all__ = ["Bernoulli", "BetaBinomial", "Binomial"]

_MOST_TERMS = 5e7

_log_odds = property(lambda self: self._as_given(logit(self.symbolic.p)))
_up_to_n = property(lambda self: Interval(0, self.n, discrete=True, upper_name="its trials n"))


def _log_choose(n: Numeric, k: Numeric) -> Tensor:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


class Bernoulli(Distribution):
    """1 with probability `p`, or log odds `logit_p`, and otherwise 0."""

    p: Probability
    support = Interval(0, 1, discrete=True)
    traits = Traits(success_probability="p")
    logit_p = _log_odds

    def __init__(self, p: Operand | None = None, logit_p: Operand | None = None) -> None:
        super().__init__(probability_from(self, p, logit_p))

    def log_density(self, k: Numeric) -> Tensor:
        link = self.p.node
        if link.op is expit:
            return -softplus((1 - 2 * k) * Expr(link.args[0]))
        if link.op is ndtr:
            return log_ndtr((2 * k - 1) * Expr(link.args[0]))
        return xlogy(k, self.p) + xlog1py(1 - k, -self.p)

    def log_cdf(self, k: Numeric) -> Tensor:
        return np.log1p(-self.p)

    def log_sf(self, k: Numeric) -> Tensor:
        return np.log(self.p)

    def mean(self) -> Tensor:
        return self.p

    def var(self) -> Tensor:
        return self.p * (1 - self.p)

    def mode(self) -> Tensor:
        return np.where(self.p > 0.5, 1.0, 0.0)

    def entropy(self) -> Tensor:
        return -xlogy(self.p, self.p) - xlog1py(1 - self.p, -self.p)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return np.asarray(rng.random(size) < self.p, np.int64)


class Binomial(Distribution):
    """Successes in `n` trials, each with probability `p`, or log odds `logit_p`."""

    n: Count
    p: Probability
    support = _up_to_n
    traits = Traits(success_probability="p")
    logit_p = _log_odds

    def __init__(
        self, n: Operand, p: Operand | None = None, logit_p: Operand | None = None
    ) -> None:
        super().__init__(n, probability_from(self, p, logit_p))

    def log_density(self, k: Numeric) -> Tensor:
        n, p = self.n, self.p
        if any_large(n):
            log_q = np.log1p(-p)
            gap = np.where(p < 0.5, k - n * p, n * np.exp(log_q) - (n - k))
            return binomial_mass(k, n - k, gap, np.log(p), log_q)
        return _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p)

    def log_cdf(self, k: Numeric) -> Tensor:
        return log_betainc(self.n - k, k + 1, logit_x=-self.logit_p)

    def log_sf(self, k: Numeric) -> Tensor:
        return log_betainc(k + 1, self.n - k, self.p)

    def mean(self) -> Tensor:
        return self.n * self.p

    def var(self) -> Tensor:
        return self.n * self.p * (1 - self.p)

    def mode(self) -> Tensor:
        return np.maximum(np.ceil((self.n + 1) * self.p) - 1, 0)

    def draw(self, rng: Generator, size: Shape) -> Array:
        return rng.binomial(as_integers(self, self.n), self.p, size)


class BetaBinomial(Distribution):
    """Successes in `n` trials that share one probability, drawn from Beta(`alpha`, `beta`)."""

    alpha: Positive
    beta: Positive
    n: Count
    support = _up_to_n
    traits = Traits(inverse_dispersion=("alpha", "beta"))

    def log_density(self, k: Numeric) -> Tensor:
        return _beta_binomial(k, self.alpha, self.beta, self.n)

    def _log_sum(self, first: Numeric, last: Numeric) -> Tensor:
        """The log mass from `first` to `last`, term by term."""
        first, last = to_expression(first), to_expression(last)
        most = np.inf if self.n.node.varies else np.max(evaluate(self.n.node), initial=0)
        if (most + 1) * np.prod(
            np.broadcast_shapes(first.shape, last.shape, self.shape)
        ) > _MOST_TERMS:
            raise ModelError(
                "The CDF of BetaBinomial is a sum over 0..n, so n must be known and not huge."
            )
        a, b, n, first, last = (v[..., None] for v in (self.alpha, self.beta, self.n, first, last))
        k = np.arange(most + 1)
        masses = _beta_binomial(np.minimum(k, n), a, b, n)
        return np.minimum(logsumexp(np.where((k >= first) & (k <= last), masses, -np.inf), -1), 0.0)

    @property
    def _is_one_table(self) -> bool:
        known = all(node.level is Level.CONSTANT for node in self.nodes)
        return bool(known and not self.shape and evaluate(self.n.node) < _MOST_TERMS / 100)

    def _look_up(self, k: Numeric, direction: int) -> Tensor:
        """The log mass up to k, or with direction -1 from k up."""
        values = to_expression(np.arange(evaluate(self.n.node) + 1)[::direction])
        sums = np.logaddexp.accumulate(evaluate(to_node(self.log_density(values))))
        return to_expression((sums - sums[-1])[::direction])[
            np.where(self.support.contains(to_expression(k)), k, 0)
        ]

    def log_cdf(self, k: Numeric) -> Tensor:
        return self._look_up(k, 1) if self._is_one_table else self._log_sum(0, k)

    def log_sf(self, k: Numeric) -> Tensor:
        if self._is_one_table:
            return self._look_up(k + 1, -1)
        return self._log_sum(k + 1, self.n)

    def mean(self) -> Tensor:
        return self.n * self.alpha / (self.alpha + self.beta)

    def var(self) -> Tensor:
        total = self.alpha + self.beta
        return self.mean() * (self.beta / total) * (total + self.n) / (total + 1)

    def mode(self) -> Tensor:
        a, b, n = self.alpha, self.beta, self.n
        peak = np.clip(np.ceil((n + 1) * (a - 1) / (a + b - 2)) - 1, 0, n)
        return np.where(a + b > 2, peak, np.where(a > b, n, 0))

    def draw(self, rng: Generator, size: Shape) -> Array:
        return rng.binomial(as_integers(self, self.n), rng.beta(self.alpha, self.beta, size))


def _beta_binomial(k: Numeric, a: Numeric, b: Numeric, n: Numeric) -> Tensor:
    if not any_large(n):
        return _log_choose(n, k) + log_rising(a, k) + log_rising(b, n - k) - log_rising(a + b, n)
    # Likelihood times prior over posterior, at the posterior's mean.
    hits, misses, total = a + k, b + (n - k), a + b + n
    shares = np.log(hits / total), np.log(misses / total)
    gap = k * (b / total) - (n - k) * (a / total)
    masses = binomial_mass(k, n - k, gap, *shares) + binomial_mass(a, b, -gap, *shares)
    spreads = np.log(a / hits) + np.log(b / misses) - np.log((a + b) / total)
    return masses - binomial_mass(hits, misses, 0.0, *shares) + spreads
