"""The continued fraction of the incomplete beta and gamma functions, and quantiles from it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from credo.graph.node import Array

#: The gamma functions are limits of the beta function, which a shape this large has reached.
ENDLESS = 2.0**300
#: At a point: the log density, whether the upper tail is the smaller, and that tail's fraction.
Tail = Callable[[float], tuple[float, bool, float]]
T = TypeVar("T", float, Array)


def fraction_terms(m: float, a: T, b: T, x: T, y: T) -> tuple[T, T]:
    """The m-th numerator and denominator of the fraction x^a y^b / (B(a, b) I_x(a, b)), y = 1 - x.

    It is DiDonato and Morris's (1992), which takes x and y apart and so loses nothing near 1.
    """
    denominator = (a + m) / (a + 2 * m + 1) * (a * y - b * x + 1 + m * (1 + y))
    if m == 0:
        return 0.0 * denominator, denominator
    step = m * ((b - m) * x) / (a + (2 * m - 1))
    numerator = (a + (m - 1)) / (a + (2 * m - 1)) * ((a + b + (m - 1)) * x) * step
    return numerator, m + step + denominator


def log_fraction(a: float, b: float, x: float, y: float) -> float:
    """Lentz's method. NaN if it does not converge."""
    value = forward = fraction_terms(0.0, a, b, x, y)[1]
    backward = 0.0
    for m in range(1, 10_000_000):
        numerator, denominator = fraction_terms(float(m), a, b, x, y)
        forward = denominator + numerator / forward
        backward = 1 / (denominator + numerator * backward)
        value *= forward * backward
        if not abs(forward * backward - 1) > 4e-16:
            return math.log(value)
    return math.nan


def log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def beta_quantile(a: float, b: float, q: float, upper: bool = False) -> float:
    """For moderate arguments. With `upper`, q is the probability above the result."""

    def tail(logit: float) -> tuple[float, bool, float]:
        log_x, log_y = (min(t, 0) - math.log1p(math.exp(-abs(t))) for t in (logit, -logit))
        x, y, beyond = math.exp(log_x), math.exp(log_y), logit > math.log((a + 1) / (b + 1))
        fraction = log_fraction(b, a, y, x) if beyond else log_fraction(a, b, x, y)
        return a * log_x + b * log_y - log_beta(a, b), beyond, fraction

    return 1 / (1 + math.exp(-_solve(tail, math.log(a / b), q, upper)))


def gamma_quantile(a: float, q: float, upper: bool = False) -> float:
    """As `beta_quantile`."""

    def tail(log_x: float) -> tuple[float, bool, float]:
        x = math.exp(log_x)
        beyond, small = x > a + 1, x / ENDLESS
        terms = (ENDLESS, a, 1.0, small) if beyond else (a, ENDLESS, small, 1.0)
        return a * log_x - x - math.lgamma(a), beyond, log_fraction(*terms)

    return math.exp(_solve(tail, math.log(a), q, upper))


def _solve(tail: Tail, at: float, q: float, upper: bool) -> float:
    """Newton's method on the log of the smaller probability, which is concave in `at`."""
    target, upper = math.log(min(q, 1 - q)), upper != (q > 0.5)
    step = math.inf
    while abs(step) > 1e-9:  # The error left is about the square of the last step.
        log_density, beyond, fraction = tail(at)
        share = log_density - fraction
        share = share if beyond == upper else math.log1p(-math.exp(share))
        step = (share - target) * math.exp(share - log_density)
        at += min(step, 2.0) if upper else -step  # Far to the right, a gamma falls too steeply.
    return at
