"""The answers of a marginal that only draws can give."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from credo.graph import Array
from credo.results.marginals.regions import Pieces, likeliest_values, runs

_BINS = 2048


class Empirical:
    """Entrywise answers from `rows`, one draw in each. It has the methods of `Analytic`."""

    def __init__(self, rows: Array) -> None:
        self.rows: Array = np.asarray(rows, float)
        self.shape = rows.shape[1:]

    @functools.cached_property
    def discrete(self) -> bool:
        # The first draw settles it for most continuous quantities.
        return all(
            np.all((x == np.floor(x)) & (abs(x) < 2**52)) for x in (self.rows[:1], self.rows)
        )

    def entry(self, at: tuple[int, ...]) -> Empirical:
        return Empirical(self.rows[(slice(None), *at)])

    def mean(self) -> Array:
        return self.rows.mean(axis=0)

    def var(self) -> Array:
        return self.rows.var(axis=0, ddof=1) if len(self.rows) > 1 else np.full(self.shape, np.nan)

    def std(self) -> Array:
        # In units of a power of two, so that the squares of extreme values stay in range.
        exponent = np.frexp(np.abs(self.rows).max(axis=0))[1]
        return np.ldexp(np.sqrt(Empirical(np.ldexp(self.rows, -exponent)).var()), exponent)

    def quantile(self, q: Array) -> Array:
        """The least value that reaches q if the draws are whole, and otherwise interpolated."""
        columns, count = self._sorted_columns(), len(self.rows)
        if self.discrete:
            found = columns[:, np.maximum(np.ceil(q * count - 1e-9) - 1, 0).astype(int)]
        else:
            place = q * (count - 1)
            low, high = (columns[:, side(place).astype(int)] for side in (np.floor, np.ceil))
            found = np.where(low == high, low, (1 - place % 1) * low + place % 1 * high)
        found = np.where(np.isnan(columns[:, -1]), np.nan, np.moveaxis(found, 0, -1))
        return found.reshape(q.shape + self.shape)

    def cdf(self, x: Array) -> Array:
        share = self._at(x, lambda draws, x: np.searchsorted(draws, x, "right") / len(draws))
        return np.where(np.isnan(x), np.nan, share)

    def pdf(self, x: Array) -> Array:
        return self._at(x, _share_equal if self.discrete else _density)

    def _at(self, x: Array, answer: Callable[[Array, Array], Array]) -> Array:
        """`answer(sorted draws, points)` for each entry, with `x` broadcast against the entries."""
        shape = np.broadcast_shapes(x.shape, self.shape)
        entries = np.broadcast_to(np.arange(math.prod(self.shape)).reshape(self.shape), shape)
        order = np.argsort(entries, axis=None, kind="stable")
        columns, out = self._sorted_columns(), np.empty(order.size)
        points = np.broadcast_to(x, shape).ravel()
        for column, own in zip(columns, order.reshape(len(columns), -1), strict=True):
            out[own] = answer(column, points[own])
        return out.reshape(shape)

    def _sorted_columns(self) -> Array:
        columns = np.array(self.rows.reshape(len(self.rows), -1).T, order="C")
        columns.sort()
        return columns

    def mode(self) -> tuple[Array, Array]:
        """The mode, and whether it is on a boundary."""
        discrete = self.discrete
        found = np.reshape([_mode(column, discrete) for column in self._sorted_columns()], (-1, 2))
        return found[:, 0].reshape(self.shape), found[:, 1].reshape(self.shape) > 0

    def highest_density(self, prob: float) -> tuple[Array, Array] | Pieces:
        """The ends of each entry's shortest interval, or a scalar's several pieces."""
        if self.discrete and not self.shape:
            values, counts = np.unique(self.rows, return_counts=True)
            pieces = likeliest_values(values, counts / len(self.rows), prob)
            # Gaps between values that were each seen a few times are noise.
            if len(pieces) == 1 or len(values) ** 2 < len(self.rows) / 4:
                return pieces
        columns = self._sorted_columns()
        if not self.shape and len(pieces := _separate_pieces(columns[0], prob)) > 1:
            return pieces
        length = columns.shape[1]
        span = max(math.ceil(prob * length) - 1, 0)
        first = np.argmin(columns[:, span:] - columns[:, : length - span], axis=1)
        each = np.arange(len(columns))
        low, high = columns[each, first], columns[each, first + span]
        return low.reshape(self.shape), high.reshape(self.shape)

    def points(self) -> tuple[Array, Array]:
        """Values of a scalar, and weights that sum to 1."""
        values, counts = np.unique(self.rows, return_counts=True)
        return values, counts / len(self.rows)

    def expect(self, function: Callable[[Array], Array], kink: float) -> float:
        return float(function(self.rows).mean())


def _share_equal(draws: Array, x: Array) -> Array:
    return (np.searchsorted(draws, x, "right") - np.searchsorted(draws, x, "left")) / len(draws)


def _smoothed(draws: Array, exponent: float = 0.2) -> tuple[Array, Array, float]:
    """A grid, a kernel density on it, and the bandwidth. It is reflected at the extreme draws."""
    n = len(draws)
    spread = min(draws.std(), (draws[3 * n // 4] - draws[n // 4]) / 1.34) or draws.std() or 1e-9
    width, centre = 0.9 * spread * n**-exponent, draws[n // 2]
    low, high = max(draws[0], centre - 400 * width), min(draws[-1], centre + 400 * width)
    step = (high - low) / _BINS or width
    inside = draws[(draws >= low) & (draws <= high)]
    bins = np.minimum(((inside - low) / step).astype(int), _BINS - 1)
    reach = min(math.ceil(4 * width / step), _BINS)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / width) ** 2)
    padded = np.pad(np.bincount(bins, minlength=_BINS), reach, "symmetric")
    density = np.convolve(padded, kernel / kernel.sum(), "valid") / (n * step)
    return low + step * (np.arange(_BINS) + 0.5), density, width


def _density(draws: Array, x: Array) -> Array:
    if not np.isfinite(draws).all():
        return np.full(x.shape, np.nan)
    grid, density, width = _smoothed(draws)
    near = np.searchsorted(draws, x + 2 * width) - np.searchsorted(draws, x - 2 * width)
    beyond = (x < grid[0] - width) | (x > grid[-1] + width)
    value = np.where(beyond, near / (4 * width * len(draws)), np.interp(x, grid, density))
    return np.where((x < draws[0]) | (x > draws[-1]), 0.0, value)


def _mode(draws: Array, discrete: bool) -> tuple[float, bool]:
    if not np.isfinite(draws).all():
        return np.nan, False
    values, counts = np.unique(draws, return_counts=True)
    if len(values) == 1 or (discrete and counts.max() > len(draws) / 50):
        return values[np.argmax(counts)], False
    grid, density, width = _smoothed(draws, 1 / 7)  # Wider: a mode needs the slope.
    peak = grid[np.argmax(density)]
    if discrete:
        return round(peak), False
    for end in (draws[0], draws[-1]):
        if abs(peak - end) < width / 2:
            return end, True
    return peak, False


def _separate_pieces(draws: Array, prob: float) -> Pieces:
    """The highest-density pieces that are parted by valleys too deep to be noise."""
    if len(draws) < 100 or not np.isfinite(draws).all():
        return []
    grid, density, width = _smoothed(draws)
    heights: Array = np.interp(draws, grid, density, left=0.0, right=0.0)
    level = np.quantile(heights, 1 - prob)
    noise = 3 * math.sqrt(level / (3.5 * width * len(draws)))  # Standard errors of the density.
    pieces: Pieces = []
    for first, last in runs(heights >= level):
        if heights[first : last + 1].max() < level + noise:
            continue
        low, high = draws[first], draws[last]
        if pieces:
            valley = density[(grid > pieces[-1][1]) & (grid < low)].min(initial=level)
            if valley > max(level - noise, level / 2):
                low = pieces.pop()[0]
        pieces.append((low, high))
    covered = sum(np.mean((draws >= low) & (draws <= high)) for low, high in pieces)
    return pieces if covered > prob - 0.01 else []
