"""Event times so heavily tied that they must have been rounded, and their intervals."""

from __future__ import annotations

import math
from typing import TypedDict

import numpy as np

from credo.graph import Array
from credo.model.joint import CENSORING

#: Their key in the memory's states.
TIES = "tied times"
#: Taking ties as exact shrinks a log hazard ratio by about half the share of the risk set that is
#: tied. This is the least such bias that matters, for a ratio of e, in standard errors.
_NOTICEABLE = 0.125


class Ties(TypedDict, total=False):
    #: In order: each tied time, and the ends of its interval.
    times: list[float]
    lowers: list[float]
    uppers: list[float]
    discloses: str


def heavy_ties(times: Array, flags: Array, entries: Array, weights: Array) -> Ties:
    """Each reaches back to the last time at which rows were seen, or forward if one is at 0.

    Which way the times were rounded makes no difference to a hazard ratio.
    """
    exact = flags == CENSORING["none"]
    grid, codes, rows = np.unique(times[exact], return_inverse=True, return_counts=True)
    counts = np.bincount(codes, weights[exact])
    if not (tied := counts >= 2).any() or not (np.isfinite(grid).all() and grid[0] >= 0):
        return {}
    left, waiting = (
        np.bincount(np.searchsorted(grid, x, "right"), weights, len(grid) + 1)
        for x in (times, entries - (entries == 0))
    )
    at_risk = np.maximum(np.cumsum((left - waiting)[::-1])[::-1][1:], counts)
    share = np.average(tied * (counts - 1) / at_risk, weights=counts)
    if share / 2 * math.sqrt(counts.sum()) < _NOTICEABLE:
        return {}
    others, repeats = np.unique(np.r_[times[~exact], entries], return_counts=True)
    seen = np.union1d(np.r_[0, grid], others[repeats >= 2])
    if len(seen) < 2:
        return {}
    at = np.searchsorted(seen, grid[tied]) + (grid[0] == 0 and tied[0])
    seen = np.append(seen, 2 * seen[-1] - seen[-2])
    ties = Ties(times=grid[tied].tolist(), lowers=seen[at - 1].tolist(), uppers=seen[at].tolist())
    if np.isin(grid[rows < 2], [*ties["times"], *ties["lowers"], *ties["uppers"]]).any():
        ties["discloses"] = "have intervals that end at the times of single rows"
    return ties


def as_intervals(ties: Ties, y: Array, facts: dict[str, Array]) -> Array:
    """The outcome, with its `facts` changed to match. A censored row outlasts its time's events."""
    times, lowers, uppers = np.array([ties["times"], ties["lowers"], ties["uppers"]], float)
    at = np.minimum(np.searchsorted(times, y), len(times) - 1)
    flags = facts.get("censored", np.zeros(len(y), np.int64))
    lower = np.maximum(lowers[at], facts.get("start", facts.get("lb", 0)))
    upper = np.minimum(uppers[at], facts.get("ub", np.inf))
    tied = (times[at] == y) & (lower <= y) & (y <= upper) & (lower < upper)
    events = tied & (flags == CENSORING["none"])
    facts["censored"] = np.where(events, CENSORING["interval"], flags)
    facts["upper"] = np.where(events, upper, facts.get("upper", 0.0))
    return np.select([events, tied & (flags == CENSORING["right"])], [lower, upper], y)
