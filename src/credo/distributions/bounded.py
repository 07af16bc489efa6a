"""Families on an interval."""

from typing import Any

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.supports import Interval, Positive, Real, unit_interval
from credo.math import lgamma, xlog1py, xlogy


class Uniform(Distribution):
    lower: Real = 0.0
    upper: Real = 1.0

    @property
    def support(self) -> Interval:
        return Interval(self.lower, self.upper)

    def conditions(self) -> list[tuple[Any, str, str]]:
        return [(self.upper > self.lower, "upper", "be above lower")]

    def log_density(self, x: Any) -> Any:
        return -np.log(self.upper - self.lower)


class Beta(Distribution):
    alpha: Positive
    beta: Positive
    support = unit_interval

    def log_density(self, x: Any) -> Any:
        a, b = self.alpha, self.beta
        return xlogy(a - 1, x) + xlog1py(b - 1, -x) + lgamma(a + b) - lgamma(a) - lgamma(b)
