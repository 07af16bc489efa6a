"""Highest-density regions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from credo.distributions import Distribution
from credo.graph import Array
from credo.numerics.roots import crossing

Pieces = list[tuple[float, float]]


class Region(tuple[Any, ...]):
    """`(low, high)` for one piece, `((low, high), (low, high), ...)` for several."""

    @classmethod
    def of(cls, pieces: Iterable[Iterable[Array | float]]) -> Region:
        pairs = [(a, b) if np.ndim(a) else (float(a), float(b)) for a, b in pieces]
        return cls(pairs[0] if len(pairs) == 1 else pairs)

    @property
    def pieces(self) -> Pieces:
        """Always a list of `(low, high)`, in increasing order."""
        return list(self) if isinstance(self[0], tuple) else [(self[0], self[1])]


def runs(marked: Array) -> list[tuple[int, int]]:
    """The first and last position of each run of true entries."""
    changes = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return list(zip(changes[::2], changes[1::2] - 1, strict=True))


def likeliest_values(values: Array, masses: Array, prob: float) -> Pieces:
    """The fewest of some increasing values that hold `prob`, as runs of neighbours."""
    order = np.argsort(-masses, kind="stable")
    chosen = np.sort(order[: np.searchsorted(np.cumsum(masses[order]), prob - 1e-12) + 1])
    gaps = np.flatnonzero((np.diff(chosen) > 1) | (np.diff(values[chosen]) > 1))
    return [(run[0], run[-1]) for run in np.split(values[chosen], gaps + 1)]


def shortest_interval(
    law: Distribution, shape: tuple[int, ...], prob: float
) -> tuple[Array, Array]:
    """For a density with one peak: the interval whose ends are equally dense, or at a bound."""
    spare = 1 - prob

    def ends(below: Array) -> Array:
        return law.quantile(np.stack([below, np.minimum(below + prob, 1.0)]))

    def imbalance(below: Array) -> Array:
        low, high = law.pdf(ends(below))
        return low - high

    least, most = np.full(shape, 1e-12 * spare), np.full(shape, (1 - 1e-12) * spare)
    below = crossing(imbalance, least, most)
    below = np.where(imbalance(least) >= 0, 0.0, np.where(imbalance(most) <= 0, 1.0, below))
    low, high = ends(np.minimum(below, spare))
    return low, np.where(below == 1, law.quantile(np.ones(shape)), high)


def has_valley(densities: Array) -> Array:
    """Whether a density, along axis 0, falls and then rises again."""
    left = np.maximum.accumulate(densities, axis=0)
    right = np.maximum.accumulate(densities[::-1], axis=0)[::-1]
    return np.any(densities < (1 - 1e-6) * np.minimum(left, right), axis=0)


def level_set(law: Distribution, grid: Array, prob: float) -> Pieces:
    """Where a scalar's density exceeds the level that encloses `prob`. `grid` resolves it."""
    densities, bounds = law.pdf(grid), law.quantile(np.array([0.0, 1.0]))

    def ends(level: float) -> Array:
        inside = np.array(runs(densities >= level), int).reshape(-1, 2)
        outside = np.clip(inside + np.array([-1, 1]), 0, len(grid) - 1)
        found = crossing(lambda x: law.pdf(x) - level, grid[inside], grid[outside])
        return np.where((inside == outside) & np.isfinite(bounds), bounds, found)

    def surplus(log_level: Array) -> Array:
        return np.diff(law.cdf(ends(np.exp(log_level)))).sum() - prob

    # The grid alone gives the level closely, which saves most of the exact evaluations.
    order = np.argsort(-densities)
    rank = np.searchsorted(np.cumsum(np.gradient(law.cdf(grid))[order]), [0.9 * prob, prob**0.5])
    logs = np.log(np.clip(densities[order], 1e-300, 1e300))
    high, low = logs[np.minimum(rank, len(grid) - 1)]
    if not surplus(low) > 0 > surplus(high):
        high, low = logs[0], logs[-1]
    return [(a, b) for a, b in ends(np.exp(crossing(surplus, low, high, 1e-10)))]
