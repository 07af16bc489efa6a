"""Families of counts."""

from typing import Any

from credo.distributions.base import Distribution
from credo.distributions.supports import Count, Interval, NonNegative, Probability, counts
from credo.graph import Expr, to_expression
from credo.graph.ops.elementwise import expit
from credo.math import lgamma, softplus, xlog1py, xlogy


def _probability(p: Any, logit_p: Any) -> Any:
    return p if logit_p is None else Expr(expit(to_expression(logit_p).node))


class Bernoulli(Distribution):
    p: Probability
    support = Interval(0, 1, discrete=True)

    def __init__(self, p: Any = None, logit_p: Any = None) -> None:
        super().__init__(_probability(p, logit_p))

    def log_density(self, k: Any) -> Any:
        if self.p.node.op is expit:
            return -softplus((1 - 2 * k) * Expr(self.p.node.args[0]))
        return xlogy(k, self.p) + xlog1py(1 - k, -self.p)


class Binomial(Distribution):
    n: Count
    p: Probability

    def __init__(self, n: Any, p: Any = None, logit_p: Any = None) -> None:
        super().__init__(n, _probability(p, logit_p))

    @property
    def support(self) -> Interval:
        return Interval(0, self.n, discrete=True, upper_name="its trials n")

    def log_density(self, k: Any) -> Any:
        ways = lgamma(self.n + 1) - lgamma(k + 1) - lgamma(self.n - k + 1)
        return ways + xlogy(k, self.p) + xlog1py(self.n - k, -self.p)


class Poisson(Distribution):
    mu: NonNegative
    support = counts

    def log_density(self, k: Any) -> Any:
        return xlogy(k, self.mu) - self.mu - lgamma(k + 1)
