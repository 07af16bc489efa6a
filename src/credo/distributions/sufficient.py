"""Sufficient statistics of continuous families, and pairs of values that reproduce them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from credo.distributions import Beta, Exponential, Gamma, HalfNormal, InverseGamma, LogNormal
from credo.distributions.base import Distribution
from credo.graph import Array

Pair = tuple[Array, Array]


def _with_means(mean: Array, mean_log: Array) -> Pair:
    """The two numbers with this mean and this mean logarithm: the roots of a quadratic."""
    log_ratio = np.minimum(mean_log - np.log(mean), 0)
    larger = 1 + np.sqrt(-np.expm1(2 * log_ratio))
    return mean * larger, mean * np.exp(2 * log_ratio) / larger


def _with_log_means(mean_log: Array, mean_log_rest: Array) -> Pair:
    # (1 - a)(1 - b) = 1 - (a + b) + a b gives their sum.
    return _with_means((np.exp(2 * mean_log) - np.expm1(2 * mean_log_rest)) / 2, mean_log)


def _with_log_moments(mean: Array, mean_square: Array) -> Pair:
    spread = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return np.exp(mean + spread), np.exp(mean - spread)


#: The statistics in which a family's whole log density is affine, and a function of their means
#: over some values that gives two values with the same means.
STAND_INS: dict[type[Distribution], tuple[Callable[..., list[Array]], Callable[..., Pair]]] = {
    Exponential: (lambda x: [x], lambda mean: (mean, mean)),
    HalfNormal: (lambda x: [x**2], lambda mean: (np.sqrt(mean), np.sqrt(mean))),
    Gamma: (lambda x: [x, np.log(x)], _with_means),
    InverseGamma: (lambda x: [1 / x, -np.log(x)], lambda *means: 1 / np.array(_with_means(*means))),
    LogNormal: (lambda x: [np.log(x), np.log(x) ** 2], _with_log_moments),
    Beta: (lambda x: [np.log(x), np.log1p(-x)], _with_log_means),
}
