"""A density from the sorted draws of one scalar, and its mode and highest pieces."""

from __future__ import annotations

import math

import numpy as np

from credo.graph import Array
from credo.numerics.norms import power_of_two
from credo.results.marginals.regions import Pieces, runs

_BINS = 2048


def _smoothed(draws: Array, exponent: float = 0.2) -> tuple[Array, Array, float]:
    """A grid, a kernel density on it, and the bandwidth. It is reflected at the extreme draws."""
    n = len(draws)
    unit = power_of_two(abs(draws).max())
    draws = draws / unit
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
    return unit * (low + step * (np.arange(_BINS) + 0.5)), density / unit, unit * width


def density(draws: Array, x: Array) -> Array:
    if not np.isfinite(draws).all():
        return np.full(x.shape, np.nan)
    grid, heights, width = _smoothed(draws)
    near = np.searchsorted(draws, x + 2 * width) - np.searchsorted(draws, x - 2 * width)
    beyond = (x < grid[0] - width) | (x > grid[-1] + width)
    value = np.where(
        beyond, near / (4 * len(draws)) / width, np.interp(x / width, grid / width, heights)
    )
    return np.where((x < draws[0]) | (x > draws[-1]), 0.0, value)


def mode(draws: Array, discrete: bool) -> tuple[float, bool]:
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


def separate_pieces(draws: Array, prob: float) -> Pieces:
    """The highest-density pieces that are parted by valleys too deep to be noise."""
    if len(draws) < 100 or not np.isfinite(draws).all():
        return []
    grid, density, width = _smoothed(draws)
    heights: Array = np.interp(draws / width, grid / width, density, left=0.0, right=0.0)
    level = np.quantile(heights, 1 - prob)
    noise = 3 * math.sqrt(level * width / (3.5 * len(draws))) / width  # Standard errors.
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
