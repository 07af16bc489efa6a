"""Weighted points that stand for a distribution, and know when an average is infinite."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.numerics.norms import power_of_two
from credo.numerics.roots import Array


@dataclass(frozen=True)
class Tail:
    """The `mass` beyond the point `end`, decaying at `rate` (give or take `doubt`).

    The point `inner` lies `distance` further in, and shows how fast a function grows.
    """

    end: int
    inner: int
    distance: float
    mass: float
    rate: float
    doubt: float


@dataclass(frozen=True, eq=False)
class Grid:
    """`weights` sum to 1. The end of each tail holds that tail's mass."""

    weights: Array
    tails: tuple[Tail, ...] = ()

    @np.errstate(all="ignore")
    def average(self, values: Array) -> Array:
        """The mean of a function given at the points, along its last axis."""
        values = np.broadcast_to(values, (*np.shape(values)[:-1], len(self.weights)))
        mean = values @ self.weights
        for tail in self.tails:
            end = values[..., tail.end]
            growth = np.log(abs(end / values[..., tail.inner])) / tail.distance
            # A function that has not outgrown its usual size may be showing only its rounding.
            middle = len(self.weights) // 2
            usual = np.partition(abs(values), middle)[..., middle]
            grows = (abs(end) > 1e3 * usual) & (growth > 0)
            grows |= (abs(end) > 2 * abs(values) @ self.weights) & (growth > 0)
            spare = tail.rate - growth
            gain = np.where(spare > tail.doubt, tail.mass * growth / spare, np.inf)
            mean = mean + np.where(grows, end * gain, 0.0)
        return mean

    @np.errstate(all="ignore")
    def moments(self, means: Array, variances: Array | float = 0.0) -> tuple[Array, Array]:
        """The mean and variance of a mixture, from those of its parts."""
        means = np.broadcast_to(means, (*np.shape(means)[:-1], len(self.weights)))
        anchor = means[..., np.argmax(self.weights), None]
        anchor = np.where(np.isfinite(anchor), anchor, 0.0)
        shift = self.average(means - anchor)
        if np.any(variances):
            # Parts that spread both ways as fast as the tail decays have no mean together.
            spreads = np.where(np.isfinite(variances), np.sqrt(variances), 0.0) + 0 * means
            shift = np.where(np.isinf(self.average(spreads)) & np.isfinite(shift), np.nan, shift)
        var = self.average((means - anchor - shift[..., None]) ** 2 + variances)
        heavy = ~np.isfinite(shift) & ~np.isnan(means).any(axis=-1)
        return anchor[..., 0] + shift, np.where(heavy, np.inf, var)

    @np.errstate(all="ignore")
    def std(self, means: Array, stds: Array | float = 0.0) -> Array:
        """The root of that variance, found in a unit in which the squares stay in range."""
        sizes = np.where(self.weights > 1e-6 * self.weights.max(), abs(means) + stds, 0.0)
        unit = power_of_two(np.where(sizes < np.inf, sizes, 0.0).max(axis=-1, keepdims=True))
        return np.sqrt(self.moments(means / unit, (stds / unit) ** 2)[1]) * unit[..., 0]
