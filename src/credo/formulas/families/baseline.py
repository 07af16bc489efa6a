"""The clock on which a baseline hazard runs, and where it needs its knots."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from credo.errors import DataError
from credo.formulas.priors.scales import rounded
from credo.formulas.reading.observations import Observations
from credo.graph import Array
from credo.math import xlogy
from credo.model.joint import CENSORING

#: The Weibull shapes that a clock can have.
_POWERS = rounded(np.geomspace(0.2, 20, 25))
#: How many knots there are to begin with, and at most in the end.
_FEWEST_KNOTS, _MOST_FIRST_KNOTS, MOST_KNOTS = 4, 9, 30
_BINS, _EM_STEPS = 120, 100
#: A deviance that chance alone gives in about one place in a few hundred.
_MISFIT = 8.0
#: Fewer events than this after the last knot could not show one.
_FEWEST_LATER = 5


def ended(rows: Observations) -> Array:
    """Which rows had their event."""
    flags, upper = rows.fact("censored", 0), rows.fact("upper", 0)
    return np.asarray((flags != CENSORING["right"]) & np.isfinite(upper))


def events(rows: Observations) -> Array:
    return np.asarray(rows.fact("weights", 1) * ended(rows), float)


def _times(rows: Observations) -> Array:
    """Invalid ones are reported later, when they are declared."""
    upper = rows.fact("upper", 0)
    closed = (rows.fact("censored", 0) == CENSORING["interval"]) & np.isfinite(upper)
    return np.maximum(np.where(closed, (rows.y + upper) / 2, rows.y), 0)


@dataclass(frozen=True)
class Clock:
    """A power of time on which events come at a fairly even rate, so that few knots will do."""

    power: float
    unit: float
    shift: float

    @classmethod
    def of(cls, rows: Observations, log_risks: Callable[[Clock], Array]) -> Clock:
        """That of the best Weibull regression. `log_risks` fits each row's log hazard ratio."""
        counts, times = events(rows), _times(rows)
        if not (timed := (times > 0) & (counts > 0)).any():
            raise DataError("A cox model needs an event after time 0, and the rows have none.")
        unit = float(rounded(np.exp(np.average(np.log(times[timed]), weights=counts[timed]))))
        shift = float(rounded(times[timed].min() / 10, 1))
        log_times = counts @ np.log((times + shift) / unit)

        clocks = [cls(float(power), unit, shift) for power in _POWERS]

        @functools.cache
        @np.errstate(all="ignore")
        def profile(at: int, adjusted: bool = True) -> float:
            clock = clocks[at]
            eta = log_risks(clock) if adjusted else np.zeros(len(times))
            exposure = rows.fact("weights", 1) @ (np.exp(eta) * clock.exposure(rows))
            height = counts.sum() * np.log(clock.power / exposure) + clock.power * log_times
            return float(np.nan_to_num(height + counts @ eta, nan=-np.inf))

        # Predictors explain some of the spread of the times, which can only raise the power.
        best = max(range(len(clocks)), key=lambda at: profile(at, adjusted=False))
        while best + 1 < len(clocks) and profile(best + 1) > profile(best):
            best += 1
        return clocks[best]

    def at(self, times: Array | float) -> Array:
        since = ((np.asarray(times) + self.shift) / self.unit) ** self.power
        return np.asarray(since - (self.shift / self.unit) ** self.power)

    def exposure(self, rows: Observations) -> Array:
        return self.at(_times(rows)) - self.at(rows.facts.get("start", 0.0))

    def knots(self, rows: Observations, risks: Array) -> Array:
        """At quantiles of the events, and then wherever a line between two knots misses them.

        `risks` are rough hazard ratios, times the rows' weights.
        """
        counts, stops = events(rows), self.at(_times(rows))
        first = int(np.clip(2 + counts.sum() ** (1 / 3), _FEWEST_KNOTS, _MOST_FIRST_KNOTS))
        knots = _quantiles(stops, counts, first)
        bins = self._bins(rows, risks, knots)
        while len(knots) < MOST_KNOTS and (worst := _misfit(knots, *bins, _MISFIT)):
            knots = np.union1d(knots, worst)
        # An interval from 0 has the knot at 0. The events could not tell a second one from it.
        spare = np.isin(knots, stops[(rows.y == 0) & (stops > 0)])
        return np.unique(rounded(knots[~spare] if (~spare).sum() > 1 else knots, 3))

    def is_outgrown(self, knots: Array, rows: Observations, risks: Callable[[], Array]) -> bool:
        """Whether events have come after the last of some knots, and clearly need others."""
        if events(rows) @ (self.at(_times(rows)) > 1.01 * knots[-1]) < _FEWEST_LATER:
            return False
        edges, found, exposure = self._bins(rows, risks(), np.zeros(1))
        # A knot just before an event would make a sliver of a bin, and so a false peak.
        nearest = np.unique(edges[abs(edges[:, None] - knots).argmin(axis=0)])
        return bool(_misfit(nearest, edges, found, exposure, 2 * _MISFIT))

    def _bins(self, rows: Observations, risks: Array, knots: Array) -> tuple[Array, Array, Array]:
        """Their edges, and the events and the exposure in each."""
        counts, stops = events(rows), self.at(_times(rows))
        # Each bin ends at an event, so tied times, which are rounded ones, show no false peak.
        edges = np.union1d(_quantiles(stops, counts, _BINS), knots)
        starts = self.at(rows.fact("start", 0))
        exposure = np.diff(_area_up_to(edges, stops, risks) - _area_up_to(edges, starts, risks))
        return (
            edges,
            np.bincount(np.searchsorted(edges[1:], stops), counts, len(edges))[:-1],
            exposure,
        )


def _quantiles(stops: Array, counts: Array, count: int) -> Array:
    """Of the events. They crowd towards both ends, where hazards change most."""
    levels = np.sin(np.arange(1, count + 1) / count * np.pi / 2) ** 2
    found = np.quantile(stops, levels, weights=counts, method="inverted_cdf")
    return np.unique(np.r_[0.0, found if found.any() else stops.max()])


def _area_up_to(edges: Array, times: Array, risks: Array) -> Array:
    """The sum of risk * min(time, edge), for each edge."""
    bins = np.searchsorted(edges, times)
    passed, area = (
        np.bincount(bins, x, len(edges) + 1)[:-1].cumsum() for x in (risks, risks * times)
    )
    return np.asarray(area + edges * (risks.sum() - passed))


@np.errstate(all="ignore")
def _misfit(knots: Array, edges: Array, found: Array, exposure: Array, least: float) -> list[float]:
    """The edge on whose two sides the events most clearly differ from those expected, if any."""
    middles = (edges[1:] + edges[:-1]) / 2
    hats = np.array([np.interp(middles, knots, each) for each in np.eye(len(knots))])
    parts, heights = hats * np.maximum(exposure, 1e-300), np.ones(len(knots))
    for _ in range(_EM_STEPS):
        heights = np.maximum(heights * (parts @ (found / (heights @ parts))) / parts.sum(1), 1e-9)
    sums = np.pad(np.cumsum([found, heights @ parts], axis=1), ((0, 0), (1, 0)))
    bounds = np.append(np.searchsorted(edges, knots), len(edges) - 1)
    gap = np.searchsorted(knots, edges, "right")
    sides = sums - sums[:, bounds[gap - 1]], sums[:, bounds[gap]] - sums
    deviance = np.nan_to_num(2 * sum(xlogy(o, o / e) - o + e for o, e in sides))
    deviance[bounds] = 0
    return [float(edges[deviance.argmax()])] if deviance.max() > least else []
