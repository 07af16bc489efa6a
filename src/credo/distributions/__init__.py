"""Families of distributions. Every name in `__all__` is also an attribute of `credo`."""

from credo.distributions import supports
from credo.distributions.base import Distribution
from credo.distributions.bounded import Beta, Uniform
from credo.distributions.counts import Bernoulli, Binomial, Poisson
from credo.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    LogNormal,
)
from credo.distributions.real import Flat, Normal, StudentT
from credo.distributions.supports import Count, NonNegative, Positive, Probability, Real

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Count",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "LogNormal",
    "NonNegative",
    "Normal",
    "Poisson",
    "Positive",
    "Probability",
    "Real",
    "StudentT",
    "Uniform",
    "supports",
]
