"""Integrate a batch of functions over the real line, given their logarithms.

-inf is a zero. NaN or +inf towards an end says that the function cannot be evaluated there: the
range stops short of it, and the rest of the tail is extrapolated as a power law.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from credo.numerics.panels import (
    Effort,
    LogFunction,
    Panels,
    fine_steps,
    horner,
    log_sum_by,
    refine,
    rule,
)
from credo.numerics.peaks import find_peaks, ladder
from credo.numerics.roots import Array
from credo.numerics.scale import Scale

#: A tail that decays no faster than this does not decay.
LEAST_RATE = 1e-7


def fails_to_decay(rate: Array, drift: Array) -> Array:
    return rate <= LEAST_RATE + np.fmin(drift, 0.01)


@dataclass(frozen=True, eq=False)
class Lines:
    """Tabulated functions. The tails' arrays have a column for the left and one for the right."""

    scale: Scale
    panels: Panels
    #: +inf if a tail does not decay.
    log_integral: Array
    #: The error of the integral, as a share of it.
    error: Array
    #: The position and the width of the heaviest peak.
    centre: Array
    width: Array
    #: How fast the mass decays with `scale.distance` from `origin`; NaN if none is left.
    rate: Array
    #: How much that rate was still changing.
    drift: Array
    origin: Array
    #: The ends of the panels, and the share of the integral that lies beyond each.
    ends: Array
    beyond: Array

    @functools.cached_property
    def heights(self) -> Array:
        """The density at each node, for a panel of width 2."""
        p = self.panels
        with np.errstate(all="ignore"):
            return np.exp(
                p.logs + (np.log((p.high - p.low) / 2) - self.log_integral[p.row])[:, None]
            )

    @functools.cached_property
    def _cumulative(self) -> tuple[Array, Array, Array, Array]:
        """Each row's first panel; each panel's mass, the mass before it, and its CDF's powers."""
        row = self.panels.row
        heights = np.where(self.heights < np.inf, self.heights, 0.0)
        mass = heights @ rule().weights
        before = np.cumsum(mass) - mass
        first = np.searchsorted(row, np.arange(len(self.centre) + 1))
        before += self.beyond[row, 0] - before[first[row]]
        return first, mass, before, np.ascontiguousarray((heights @ rule().to_integral_powers).T)

    def _last_below(self, edges: Array, row: Array, x: Array) -> Array:
        """In each `row`, the last panel whose entry of `edges` is at most `x`, or its first."""
        first = self._cumulative[0]
        if len(first) == 2:
            return np.maximum(np.searchsorted(edges, x, "right") - 1, 0)
        low, high = np.minimum(first[row], len(edges) - 1), first[row + 1]
        while np.any(high - low > 1):
            middle = np.minimum((low + high) // 2, len(edges) - 1)
            right = edges[middle] <= x
            low, high = np.where(right, middle, low), np.where(right, high, middle)
        return low

    def locate(self, row: Array, u: Array) -> tuple[Array, Array]:
        """The panel of each point, and its place there from -1 to 1."""
        p = self.panels
        at = self._last_below(p.low, row, u)
        return at, np.clip(2 * (u - p.low[at]) / (p.high[at] - p.low[at]) - 1, -1, 1)

    def tail_decay(self, row: Array, u: Array, side: int) -> Array:
        """The log of the share of a tail that lies beyond `u`."""
        distance, origin = self.scale.distance, self.origin[row]
        return -self.rate[row, side] * (
            distance(u, origin) - distance(self.ends[row, side], origin)
        )

    @np.errstate(all="ignore")
    def cdf(self, row: Array, u: Array) -> Array:
        _, mass, before, powers = self._cumulative
        at, t = self.locate(row, u)
        inside = before[at] + np.clip(horner(powers[:, at], t)[0], 0, mass[at])
        left, right = (
            np.nan_to_num(self.beyond[row, side] * np.exp(self.tail_decay(row, u, side)))
            for side in (0, 1)
        )
        inside = np.where(u >= self.ends[row, 1], 1 - right, np.minimum(inside, 1.0))
        return np.where(u <= self.ends[row, 0], left, inside)

    @np.errstate(all="ignore")
    def quantile(self, row: Array, q: Array, tolerance: float = 1e-7) -> Array:
        """For flat arrays. Newton's method, kept between nodes, stops at a step of `tolerance`."""
        _, _, before, powers = self._cumulative
        p, nodes = self.panels, rule().nodes
        at = self._last_below(before, row, q)
        target = q - before[at]
        at_nodes = (nodes[:, None] ** np.arange(len(powers)) @ powers).ravel()
        gap = np.zeros(len(q), int)
        for stride in (8, 4, 2, 1):
            gap += stride * (at_nodes[(gap + stride) * len(before) + at] <= target)
        low, high = nodes[gap], nodes[gap + 1]
        below, above = at_nodes[gap * len(before) + at], at_nodes[(gap + 1) * len(before) + at]
        t = low + (high - low) * np.clip(np.nan_to_num((target - below) / (above - below)), 0, 1)
        active = np.arange(len(q))
        for _ in range(50):
            now = t[active]
            value, slope = horner(powers.take(at[active], axis=1), now)
            miss = value - target[active]
            low, high = np.where(miss < 0, now, low), np.where(miss < 0, high, now)
            new = now - miss / slope
            t[active] = new = np.where((new >= low) & (new <= high), new, (low + high) / 2)
            moving = abs(new - now) > tolerance
            if not moving.any():
                break
            active, low, high = active[moving], low[moving], high[moving]
        u = p.low[at] + (p.high[at] - p.low[at]) * (t + 1) / 2
        for side, share in enumerate((q, 1 - q)):
            if (out := share < self.beyond[row, side]).any():
                own = row[out]
                further = np.log(self.beyond[own, side] / share[out]) / self.rate[own, side]
                further += self.scale.distance(self.ends[own, side], self.origin[own])
                further = further if self.scale.logarithmic else np.exp(further)
                u[out] = self.origin[own] + (2 * side - 1) * further
        return u

    def quantiles_for_draws(self, q: Array) -> Array:
        """For one function and many levels, which are matched to 1e-6 from a table of the CDF."""
        _, _, before, powers = self._cumulative
        order = np.argsort(q)
        first, last = np.maximum(np.searchsorted(before, q[order[[0, -1]]], "right") - 1, 0)
        found, missed = np.empty(len(q)), np.arange(len(q))
        if 100 * (last - first) < len(q):  # Otherwise the table costs more than it saves.
            used, (shares, monomials) = slice(first, last + 1), fine_steps()
            low, high = self.panels.low[used, None], self.panels.high[used, None]
            levels = np.maximum.accumulate(
                (before[used, None] + powers.T[used] @ monomials).ravel()
            )
            found[order] = np.interp(q[order], levels, (low + (high - low) * shares).ravel())
            missed = np.flatnonzero((q < levels[0]) | (q > levels[-1]))
        if len(missed):
            found[missed] = self.quantile(np.zeros(len(missed), int), q[missed], 1e-4)
        return found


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
    rows = np.arange(size)
    raw = np.broadcast_to(log_f(rows[:, None], np.broadcast_to(u, (size, len(u)))), (size, len(u)))
    values = np.where(raw < np.inf, raw, -np.inf)
    peaks = find_peaks(log_f, u, values, effort.most_peaks)
    top, centre, width = np.full(size, -np.inf), np.zeros(size), np.ones(size)
    heaviest = peaks.take(np.argsort(peaks.log_mass))
    top[heaviest.row], centre[heaviest.row] = heaviest.log_mass, heaviest.centre
    width[heaviest.row] = heaviest.width
    # If the search stopped at its most peaks, those that it left may be as heavy as its lightest.
    lightest = np.full(size, np.inf)
    np.minimum.at(lightest, peaks.row, peaks.log_mass)
    crowded = np.bincount(peaks.row, minlength=size) >= effort.most_peaks
    middle = scale.value(centre)
    spread = abs(scale.value(centre + np.minimum(width, 1.0)) - middle)
    spread = np.maximum(spread if scale.logarithmic else width, 1e-300)

    def log_distance(row: Array, at: Array) -> Array:
        return np.log1p(np.minimum(abs(scale.value(at) - middle[row]) / spread[row], 1e300))

    def matters(row: Array, at: Array, logs: Array, depth: float = effort.depth) -> Array:
        mass = logs + np.log(abs(at - centre[row]) + width[row])
        mass = mass + 2 * log_distance(row, at) if effort.moments else mass
        return mass > top[row] - depth - 1e-14 * abs(top[row])

    peaks = peaks.take(matters(peaks.row, peaks.centre, peaks.log_mass - np.log(peaks.width)))
    last, rate, drift, origin = _tails(scale, u, raw)
    at_last = values[rows[:, None], last]
    # A faint tail counts if it follows a clean power law. Otherwise it may be rounding error.
    counts = matters(rows[:, None], u[last], at_last)
    overflows = (centre[:, None] - u[last]) * np.array([-1, 1]) > 0
    counts &= (drift < 1e-3) | matters(rows[:, None], u[last], at_last, 40.0)
    counts |= overflows
    rate = np.where(counts, rate, np.nan)
    diverges = fails_to_decay(rate, drift).any(axis=1)

    faint = top < (
        -np.inf if rival is None else max(rival, top[~diverges].max(initial=rival)) - 150
    )
    faint &= ~diverges

    heavy = matters(rows[:, None], u, values)
    inner = np.stack([np.where(heavy, u, np.inf).min(1), np.where(heavy, u, -np.inf).max(1)], 1)
    np.minimum.at(inner[:, 0], peaks.row, peaks.centre)
    np.maximum.at(inner[:, 1], peaks.row, peaks.centre)
    outer = np.stack(
        [np.searchsorted(u, inner[:, 0]) - 1, np.searchsorted(u, inner[:, 1], "right")], 1
    )
    outer = np.where(np.isnan(rate), u[np.clip(outer, 0, len(u) - 1)], u[last])
    row, edges = ladder(peaks.take(~(diverges | faint)[peaks.row]), outer[:, 0], outer[:, 1])
    heavy = matters(row, edges, log_f(row, edges) if len(row) else edges)
    np.minimum.at(inner[:, 0], row[heavy], edges[heavy])
    np.maximum.at(inner[:, 1], row[heavy], edges[heavy])
    row, low, high, same = row[1:], edges[:-1], edges[1:], row[1:] == row[:-1]
    used = same & (high > low) & (high >= inner[row, 0]) & (low <= inner[row, 1])
    panels = refine(log_f, row[used], low[used], high[used], size, effort, log_distance)

    ends = np.stack([np.full(size, np.inf), np.full(size, -np.inf)], 1)
    np.minimum.at(ends[:, 0], panels.row, panels.low)
    np.maximum.at(ends[:, 1], panels.row, panels.high)
    stretch = 0.0 if scale.logarithmic else scale.distance(u[last], origin[:, None])
    tails = np.where(rate > 0, at_last + stretch - np.log(rate), -np.inf)
    total = np.logaddexp(log_sum_by(panels.row, panels.log_mass, size), np.logaddexp(*tails.T))
    beyond = np.fmax(np.exp(tails - total[:, None]), 0.0)
    shares = np.fmax(np.exp(panels.log_mass - total[panels.row]), 0.0)
    error = 0.25 * np.bincount(panels.row, shares * panels.error, size)
    error += np.nan_to_num(beyond * np.minimum(drift / rate, 1.0)).sum(axis=1)
    error += np.where(crowded, np.exp(np.fmin(lightest - total, 0.0)), 0.0)
    total[diverges], total[faint], error[faint] = np.inf, top[faint], 0.0
    return Lines(scale, panels, total, error, centre, width, rate, drift, origin, ends, beyond)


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
