"""An increasing map from the real line onto an interval, and where to look along it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from credo.numerics.roots import Array, distinct

#: How far the search goes beyond the hints, as a natural logarithm.
REACH = 26.0


@dataclass(frozen=True)
class Scale:
    """The identity, an exponential or a logistic function of the free coordinate u."""

    lower: float = -math.inf
    upper: float = math.inf

    @property
    def logarithmic(self) -> bool:
        """Whether a power of the value is an exponential of u, not a power of u."""
        return math.isfinite(self.lower) or math.isfinite(self.upper)

    def value(self, u: Array) -> Array:
        if self.upper == math.inf:
            return self.lower + np.exp(u) if self.logarithmic else u
        if self.lower == -math.inf:
            return self.upper - np.exp(-u)
        near = (self.upper - self.lower) / (1 + np.exp(abs(u)))
        return np.where(u < 0, self.lower + near, self.upper - near)

    def free(self, x: ArrayLike) -> Array:
        """The inverse of `value`: infinite at and beyond a bound."""
        if not self.logarithmic:
            return np.asarray(x, float)[()]
        x = np.clip(x, self.lower, self.upper)
        with np.errstate(divide="ignore"):
            rise = np.log(x - self.lower) if self.lower > -math.inf else 0.0
            return np.subtract(rise, np.log(self.upper - x) if self.upper < math.inf else 0.0)

    def log_slope(self, u: Array) -> Array:
        if self.upper == math.inf:
            return u if self.logarithmic else np.zeros_like(u)
        if self.lower == -math.inf:
            return -u
        return math.log(self.upper - self.lower) - abs(u) - 2 * np.log1p(np.exp(-abs(u)))

    def distance(self, u: Array, origin: Array) -> Array:
        """How far out `u` is, in the coordinate in which a power-law tail decays exponentially."""
        return abs(u - origin) if self.logarithmic else np.log(abs(u - origin))

    def candidates(self, hints: Array, step: float, reach: float = REACH) -> Array:
        """Increasing values of u: the hints, and magnitudes `step` apart on a log scale."""
        hints = np.asarray(hints, float)
        hints = hints[abs(hints) < (300 if self.logarithmic else 1e100)]
        if self.logarithmic:
            low = max(hints.min(initial=0.0) - reach, self._limit(self.lower, -1))
            high = min(hints.max(initial=0.0) + reach, self._limit(self.upper, 1))
            step = max(step, (high - low) * step / 100)
            blind = np.linspace(low, high, math.ceil((high - low) / step) + 1)
            hints = hints[(hints > blind[1]) & (hints < blind[-2])]
        else:
            high = min(math.log(abs(hints).max(initial=1.0)) + reach, 300)
            sizes = np.exp(np.arange(high, -14, -step * max(1, high / 60)))
            blind = np.concatenate([-sizes, [0.0], sizes])
        return distinct(blind, hints)

    def _limit(self, bound: float, side: int) -> float:
        """The last u at which the value still differs usefully from the bound."""
        if self._resolves(bound):
            return side * 340.0
        gap = min(1e-12 * abs(bound), 1e-3 * (self.upper - self.lower))
        return float(self.free(np.float64(bound - side * gap)))

    def _resolves(self, bound: float) -> bool:
        """Graphs keep the distance from a probability to 1, through their logistic link."""
        return bound == 0 or math.isinf(bound) or (self.lower, self.upper) == (0, 1)


class RoundedScale(Scale):
    """For functions that see only the value, whose distance to a bound is rounded."""

    def _resolves(self, bound: float) -> bool:
        return bound == 0 or math.isinf(bound)

    def candidates(self, hints: Array, step: float, reach: float = REACH) -> Array:
        """Those that stand for a value exactly, so that a tail's rate is free of rounding."""
        return np.unique(self.free(self.value(super().candidates(hints, step, reach))))
