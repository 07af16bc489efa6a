"""A batch of functions on the real line, tabulated: their integrals, CDFs and quantiles."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from credo.numerics.panels import Panels, fine_steps, horner, rule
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
