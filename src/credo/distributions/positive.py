"""Families on the positive numbers."""

import math
from typing import Any

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.real import LOG_ROOT_TAU, Normal, StudentT
from credo.distributions.supports import Positive, Real, non_negative, positive
from credo.math import lgamma, xlogy


class HalfFlat(Distribution):
    """The improper constant density on the positive numbers."""

    support = non_negative
    proper = False

    def log_density(self, x: Any) -> Any:
        return 0.0


class HalfNormal(Distribution):
    sigma: Positive = 1.0
    support = non_negative

    def log_density(self, x: Any) -> Any:
        return Normal(0, self.sigma).log_density(x) + math.log(2)


class HalfStudentT(Distribution):
    nu: Positive
    sigma: Positive = 1.0
    support = non_negative

    def log_density(self, x: Any) -> Any:
        return StudentT(self.nu, 0, self.sigma).log_density(x) + math.log(2)


class HalfCauchy(Distribution):
    beta: Positive
    support = non_negative

    def log_density(self, x: Any) -> Any:
        return math.log(2 / math.pi) - np.log(self.beta) - np.log1p((x / self.beta) ** 2)


class LogNormal(Distribution):
    mu: Real = 0.0
    sigma: Positive = 1.0
    support = positive

    def log_density(self, x: Any) -> Any:
        z = (np.log(x) - self.mu) / self.sigma
        return -0.5 * z**2 - np.log(self.sigma) - LOG_ROOT_TAU - np.log(x)


class Exponential(Distribution):
    lam: Positive = 1.0
    support = non_negative

    def log_density(self, x: Any) -> Any:
        return np.log(self.lam) - self.lam * x

    def mean(self) -> Any:
        return 1 / self.lam


class Gamma(Distribution):
    alpha: Positive
    beta: Positive
    support = non_negative

    def log_density(self, x: Any) -> Any:
        a, b = self.alpha, self.beta
        return a * np.log(b) - lgamma(a) + xlogy(a - 1, x) - b * x

    def mean(self) -> Any:
        return self.alpha / self.beta
