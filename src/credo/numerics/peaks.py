"""Find the peaks of a batch of log densities, however narrow, from their values at candidates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from credo.numerics.panels import LogFunction
from credo.numerics.roots import Array

_RUNGS = np.concatenate([[3.0, 7.5, 18.0], 48 * 3.0 ** np.arange(620)])


class Peaks(NamedTuple):
    """In order of row and then of position. `width` is about a standard deviation."""

    row: Array
    centre: Array
    width: Array
    log_mass: Array

    def take(self, which: Array) -> Peaks:
        return Peaks(*(part[which] for part in self))


def find_peaks(log_f: LogFunction, u: Array, values: Array, most: int) -> Peaks:
    """Zoom in on the highest local maxima of `values`, a row of log f at `u` for each function."""
    row, around = _brackets(values, most)
    at = around[:, 1]
    x, f = u[around], values[row[:, None], around]
    active = np.flatnonzero((at > 0) & (at < len(u) - 1))
    for _ in range(40):
        if not len(active := active[~_is_resolved(x[active], f[active])]):
            break
        x[active], f[active] = _zoom(log_f, row[active], x[active], f[active])
    span = x[:, 2] - x[:, 0]
    width = _parabola(x, f)[1]
    width = np.where(width > 0, np.minimum(width, 10 * span), span / 2)
    width = np.maximum(width, 1e-15 * abs(x[:, 1]) + 1e-300)
    return Peaks(row, x[:, 1], width, f[:, 1] + np.log(width))


def _brackets(values: Array, most: int) -> tuple[Array, Array]:
    """Each prominent maximum's row, and its place between the nearest clearly lower values."""
    padded = np.full((len(values), values.shape[1] + 2), -np.inf)
    padded[:, 1:-1] = values
    row, at = np.nonzero((values > padded[:, :-2]) & (values >= padded[:, 2:]))
    places, top = np.arange(values.shape[1]), values[row, at][:, None]
    lines, is_left = values[row], places < at[:, None]
    # A bracket that meets a higher value first is only a ripple on that one's slope.
    stops = (lines < top - 0.2 - 1e-14 * abs(top)) | (lines > top)
    stops |= is_left & (lines == top)
    left = np.where(stops & is_left, places, 0).max(axis=1, initial=0)
    right = np.where(stops & ~is_left, places, places[-1]).min(axis=1, initial=places[-1])
    top = top[:, 0]
    kept = np.flatnonzero(((values[row, left] < top) | (left == at)) & (values[row, right] <= top))
    order = kept[np.lexsort((-top[kept], row[kept]))]
    kept = np.sort(order[np.arange(len(order)) - np.searchsorted(row[order], row[order]) < most])
    return row[kept], np.column_stack([left, at, right])[kept]


def _is_resolved(x: Array, f: Array) -> Array:
    """Whether brackets are within a few widths of their peaks, or cannot shrink."""
    drops, gaps = f[:, 1:2] - f[:, ::2], np.diff(x, axis=1)
    # At a cliff, a gentle slope on the other side says that nothing much higher comes before it.
    cliff = np.isinf(drops) & (drops[:, ::-1] * gaps < 3 * gaps[:, ::-1])
    gentle = (drops < 3 + 1e-14 * abs(f[:, 1:2])) | cliff
    return gentle.all(axis=1) | (x[:, 2] - x[:, 0] <= 2e-15 * abs(x[:, 1]))


def _parabola(x: Array, f: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of the Gaussian through three points."""
    slopes = np.diff(f, axis=1) / np.diff(x, axis=1)
    variance = (x[:, 2] - x[:, 0]) / (2 * (slopes[:, 0] - slopes[:, 1]))
    return (x[:, 0] + x[:, 1]) / 2 + slopes[:, 0] * variance, np.sqrt(variance)


def _zoom(log_f: LogFunction, row: Array, x: Array, f: Array) -> tuple[Array, Array]:
    """Smaller brackets, from an even grid and from points about the parabola's top."""
    even = x[:, :1] + (x[:, 2:] - x[:, :1]) * np.array([0.13, 0.29, 0.43, 0.57, 0.71, 0.87])
    top, width = _parabola(x, f)
    width = np.maximum(width, 1e-7 * np.minimum(x[:, 2] - x[:, 0], abs(top - x[:, 1])))
    guess = top[:, None] + width[:, None] * np.array([-1.0, 0.01, 1.0])
    close = x[:, 1:2] + (x[:, 2:] - x[:, :1]) * np.array([-1e-2, 1e-4, 1e-2])
    guess = np.where((guess > x[:, :1]) & (guess < x[:, 2:]), guess, close)
    new = np.clip(np.hstack([even, guess]), x[:, :1], x[:, 2:])
    values = log_f(row[:, None], new)
    points, values = np.hstack([x, new]), np.hstack([f, np.where(values < np.inf, values, -np.inf)])
    each = np.arange(len(x))[:, None]
    best = values.argmax(axis=1)[:, None]
    centre = points[each, best]
    below = np.where(points < centre, points, -np.inf).argmax(axis=1)[:, None]
    above = np.where(points > centre, points, np.inf).argmin(axis=1)[:, None]
    around = np.hstack([below, best, above])
    return points[each, around], values[each, around]


def ladder(peaks: Peaks, first: Array, last: Array) -> tuple[Array, Array]:
    """Rows and points, in order, that step ever further from each peak, from `first` to `last`."""
    row, centre, width, _ = peaks
    shared = np.flatnonzero(row[1:] == row[:-1])
    low, high = first[row], last[row]
    low[shared + 1] = high[shared] = (centre[shared] + centre[shared + 1]) / 2
    reach = np.maximum(centre - low, high - centre) / width
    steps = _RUNGS[: np.searchsorted(_RUNGS, reach.max(initial=0)) + 1]
    points = centre[:, None] + width[:, None] * np.concatenate([-steps[::-1], [0.0], steps])
    points = np.clip(points, low[:, None], high[:, None])
    points[:, 0], points[:, -1] = low, high
    rows, points = np.repeat(row, points.shape[1]), points.ravel()
    new = np.ones(len(rows), bool)
    new[1:] = (points[1:] != points[:-1]) | (rows[1:] != rows[:-1])
    return rows[new], points[new]
