"""Families on the whole real line."""

import math
from typing import Any

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.supports import Positive, Real
from credo.graph import Array, Shape
from credo.math import lgamma

LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Flat(Distribution):
    """The improper constant density on the real line."""

    proper = False

    def log_density(self, x: Any) -> Any:
        return 0.0


class Normal(Distribution):
    """Mean `mu` and standard deviation `sigma`, or precision `tau`."""

    mu: Real
    sigma: Positive

    def __init__(self, mu: Any = 0.0, sigma: Any = None, *, tau: Any = None) -> None:
        super().__init__(mu, tau**-0.5 if tau is not None else 1.0 if sigma is None else sigma)

    def log_density(self, x: Any) -> Any:
        return -0.5 * ((x - self.mu) / self.sigma) ** 2 - np.log(self.sigma) - LOG_ROOT_TAU

    def mean(self) -> Any:
        return self.mu

    def var(self) -> Any:
        return self.sigma**2

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return self.mu + self.sigma * rng.standard_normal(size)


class StudentT(Distribution):
    """`nu` degrees of freedom, centre `mu` and scale `sigma`."""

    nu: Positive
    mu: Real = 0.0
    sigma: Positive = 1.0

    def log_density(self, x: Any) -> Any:
        nu, z = self.nu, (x - self.mu) / self.sigma
        constant = lgamma((nu + 1) / 2) - lgamma(nu / 2) - 0.5 * np.log(math.pi * nu)
        return constant - np.log(self.sigma) - (nu + 1) / 2 * np.log1p(z**2 / nu)
