"""Integrate a batch of functions over the real line, given their logarithms.

-inf is a zero. NaN or +inf towards an end says that the function cannot be evaluated there: the
range stops short of it, and the rest of the tail is extrapolated as a power law.
"""

from __future__ import annotations

import numpy as np

from credo.numerics.lines import Lines, fails_to_decay
from credo.numerics.panels import Effort, LogFunction, log_sum_by, refine
from credo.numerics.peaks import Peaks, find_peaks, ladder
from credo.numerics.roots import Array
from credo.numerics.scale import REACH, Scale


@np.errstate(all="ignore")
def search(
    log_f: LogFunction,
    size: int,
    scale: Scale,
    hints: Array,
    effort: Effort,
    step: float,
) -> Lines:
    """Integrate, and look further out if a tail that matters has not settled into a power law."""
    for reach in (REACH, 3 * REACH, 12 * REACH):
        lines = integrate(log_f, size, scale, scale.candidates(hints, step, reach), effort)
        if np.isposinf(lines.log_integral).any():
            if reach > REACH and not np.any((lines.drift > 1e-5) & (lines.rate < lines.drift)):
                break
        elif not np.any((lines.drift > 1e-5) & (lines.rate < 2.5 + lines.drift)) and not np.any(
            lines.beyond * lines.drift > 1e-9 * lines.rate
        ):
            break
    return lines


@np.errstate(all="ignore")
def integrate(
    log_f: LogFunction,
    size: int,
    scale: Scale,
    u: Array,
    effort: Effort,
    rival: float | None = None,
) -> Lines:
    """Tabulate `size` functions, searching among the increasing candidates `u`.

    Given the log integral of a `rival`, functions that are negligible beside it or beside each
    other get only a rough integral, from their peaks.
    """
    rows = np.arange(size)[:, None]
    raw = np.broadcast_to(log_f(rows, np.broadcast_to(u, (size, len(u)))), (size, len(u)))
    values = np.where(raw < np.inf, raw, -np.inf)
    found = find_peaks(log_f, u, values, effort.most_peaks)
    bulk = _Bulk(found, size, scale, effort)
    peaks = found.take(bulk.matters(found.row, found.centre, found.log_mass - np.log(found.width)))

    last, rate, drift, origin = _tails(scale, u, raw)
    at_last = values[rows, last]
    # A faint tail counts if it follows a clean power law. Otherwise it may be rounding error.
    counts = bulk.matters(rows, u[last], at_last)
    counts &= (drift < 1e-3) | bulk.matters(rows, u[last], at_last, 40.0)
    counts |= (bulk.centre[:, None] - u[last]) * np.array([-1, 1]) > 0  # The peak overflows.
    rate = np.where(counts, rate, np.nan)
    diverges = fails_to_decay(rate, drift).any(axis=1)
    best = -np.inf if rival is None else bulk.top[~diverges].max(initial=rival)
    faint = (bulk.top < best - 150) & ~diverges

    tail_starts = np.where(np.isnan(rate), np.nan, u[last])
    first = _first_panels(log_f, u, values, peaks, bulk, tail_starts, diverges | faint)
    panels = refine(log_f, *first, size, effort, bulk.log_distance)

    ends = np.tile([np.inf, -np.inf], (size, 1))
    _widen(ends, panels.row, panels.low, panels.high)
    log_distance = 0.0 if scale.logarithmic else scale.distance(u[last], origin[:, None])
    tails = np.where(rate > 0, at_last + log_distance - np.log(rate), -np.inf)
    total = np.logaddexp(log_sum_by(panels.row, panels.log_mass, size), np.logaddexp(*tails.T))
    beyond = np.fmax(np.exp(tails - total[:, None]), 0.0)
    shares = np.fmax(np.exp(panels.log_mass - total[panels.row]), 0.0)
    error = 0.25 * np.bincount(panels.row, shares * panels.error, size)
    error += np.nan_to_num(beyond * np.minimum(drift / rate, 1.0)).sum(axis=1)
    error += _share_of_missed_peaks(found, total, effort.most_peaks)
    total[diverges], total[faint], error[faint] = np.inf, bulk.top[faint], 0.0
    return Lines(
        scale, panels, total, error, bulk.centre, bulk.width, rate, drift, origin, ends, beyond
    )


class _Bulk:
    """Each function's heaviest peak, beside which all else is judged. `top` is its log mass."""

    def __init__(self, peaks: Peaks, size: int, scale: Scale, effort: Effort) -> None:
        self.top, self.centre, self.width = np.full(size, -np.inf), np.zeros(size), np.ones(size)
        row, *heaviest_last = peaks.take(np.argsort(peaks.log_mass))
        self.centre[row], self.width[row], self.top[row] = heaviest_last
        self._scale, self._effort, self._middle = scale, effort, scale.value(self.centre)
        spread = abs(scale.value(self.centre + np.minimum(self.width, 1.0)) - self._middle)
        self._spread = np.maximum(spread if scale.logarithmic else self.width, 1e-300)

    def log_distance(self, row: Array, u: Array) -> Array:
        """How far the values at `u` are from the peak, which weights them in a moment."""
        distance = abs(self._scale.value(u) - self._middle[row]) / self._spread[row]
        return np.log1p(np.minimum(distance, 1e300))

    def matters(self, row: Array, u: Array, logs: Array, depth: float | None = None) -> Array:
        """Whether points of these heights may add to the integral, or to a moment."""
        mass = logs + np.log(abs(u - self.centre[row]) + self.width[row])
        mass = mass + 2 * self.log_distance(row, u) if self._effort.moments else mass
        return mass > self.top[row] - (depth or self._effort.depth) - 1e-14 * abs(self.top[row])


def _first_panels(
    log_f: LogFunction,
    u: Array,
    values: Array,
    peaks: Peaks,
    bulk: _Bulk,
    tail_starts: Array,
    skipped: Array,
) -> tuple[Array, Array, Array]:
    """The rows and ends of panels that step out from each peak, as far as anything matters."""
    heavy = bulk.matters(np.arange(len(values))[:, None], u, values)
    inner = np.stack([np.where(heavy, u, np.inf).min(1), np.where(heavy, u, -np.inf).max(1)], 1)
    _widen(inner, peaks.row, peaks.centre, peaks.centre)
    outside = np.searchsorted(u, inner[:, 0]) - 1, np.searchsorted(u, inner[:, 1], "right")
    outer = np.where(np.isnan(tail_starts.T), u.take(outside, mode="clip"), tail_starts.T)
    row, edges = ladder(peaks.take(~skipped[peaks.row]), *outer)
    heavy = bulk.matters(row, edges, log_f(row, edges) if len(row) else edges)
    _widen(inner, row[heavy], edges[heavy], edges[heavy])
    row, low, high, same = row[1:], edges[:-1], edges[1:], row[1:] == row[:-1]
    used = same & (high > low) & (high >= inner[row, 0]) & (low <= inner[row, 1])
    return row[used], low[used], high[used]


def _widen(ranges: Array, row: Array, low: Array, high: Array) -> None:
    np.minimum.at(ranges[:, 0], row, low)
    np.maximum.at(ranges[:, 1], row, high)


def _share_of_missed_peaks(peaks: Peaks, total: Array, most: int) -> Array:
    """If the search stopped at its most peaks, those that it left may weigh as its lightest."""
    lightest = np.full(len(total), np.inf)
    np.minimum.at(lightest, peaks.row, peaks.log_mass)
    crowded = np.bincount(peaks.row, minlength=len(total)) >= most
    return np.where(crowded, np.exp(np.fmin(lightest - total, 0.0)), 0.0)


def _tails(scale: Scale, u: Array, values: Array) -> tuple[Array, Array, Array, Array]:
    """The outermost finite candidates, the rate of decay there, its drift, and its origin."""
    finite, rows = np.isfinite(values), np.arange(len(values))[:, None]
    last = np.stack([finite.argmax(axis=1), len(u) - 1 - finite[:, ::-1].argmax(axis=1)], 1)
    origin, outward = u[last.sum(axis=1) // 2], np.array([-1, 1])
    # One infinite value with zeros beyond it is a pole at the edge of the support.
    closed = values[rows, np.clip(last + outward, 0, len(u) - 1)] == -np.inf
    closed |= values[rows, np.clip(last + 2 * outward, 0, len(u) - 1)] == -np.inf
    places = [last]
    for _ in range(2):  # Step inwards, past candidates that are too close to measure a slope by.
        out = u[places[-1]] - origin[:, None]
        target = origin[:, None] + (out - 0.4 * outward if scale.logarithmic else 0.7 * out)
        places.append(np.clip(np.searchsorted(u, target) - (outward > 0), last[:, :1], last[:, 1:]))
    at = np.stack(places, axis=-1)
    distance = scale.distance(u[at], origin[:, None, None])
    mass = values[rows[..., None], at] + (0.0 if scale.logarithmic else distance)
    rates = -np.diff(mass) / np.diff(distance)
    drift = abs(rates[..., 0] - rates[..., 1])
    # A rate that is still growing is a lighter tail than a power law, not a doubtful one.
    drift = np.where(rates[..., 0] > rates[..., 1], np.fmin(drift, abs(rates[..., 0]) / 2), drift)
    return last, np.where(closed, np.nan, rates[..., 0]), drift, origin
