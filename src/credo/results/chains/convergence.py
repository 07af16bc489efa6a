"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari and others 2021), in batches.

Draws are shaped (chain, draw, ...). Each statistic has the shape of the remaining axes.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from credo.compiler.jit import entry, helper, pointer_to
from credo.graph import Array
from credo.results.chains.sorting import sorted_columns

if TYPE_CHECKING:
    from credo.engines.threads import Crew

_BLOCK = 16  # Quantities sorted at once: few enough to stay in the cache and to share out.


@dataclass(frozen=True)
class Convergence:
    rhat: Array
    ess_bulk: Array
    ess_tail: Array
    ess_mean: Array


def convergence(draws: Array, crew: Crew | None = None) -> Convergence:
    """Rank-normalised split R-hat, and the ESS of the bulk, the 5% and 95% tails and the mean."""
    chains, length = draws.shape[:2]
    columns = draws.reshape(chains * length, math.prod(draws.shape[2:]))
    out = np.full((columns.shape[1], 4), np.nan)

    def measure(start: int) -> None:
        block, orders = sorted_columns(columns, start, _BLOCK)
        size, scores = chains * length, _normal_scores(chains * (length - length % 2))
        scratch = np.empty((4, size)), np.empty((2, size), np.int64)
        found = out[start : start + _BLOCK]
        _measure(block, orders, _places(chains, length), chains, scores, *scratch, found)

    jobs = [functools.partial(measure, start) for start in range(0, len(out), _BLOCK)]
    if length >= 4 and crew is not None and len(jobs) > 1:
        crew.run(jobs)
    elif length >= 4:
        for job in jobs:
            job()
    return Convergence(*(column.reshape(draws.shape[2:]) for column in out.T))


@functools.lru_cache(maxsize=4)
def _normal_scores(n: int) -> Array:
    """Blom's score for each rank 1, 1.5, ..., n. Half ranks are those of ties."""
    shares = (np.arange(2, n + 2) / 2 - 0.375) / (n + 0.25)
    lower = np.fromiter(map(NormalDist().inv_cdf, shares.tolist()), float)
    return np.concatenate([lower, -lower[-2::-1]])


@functools.lru_cache(maxsize=4)
def _places(chains: int, length: int) -> Array:
    """Where each draw goes once the chains are split. An odd chain's middle draw goes to -1."""
    kept = np.tile(2 * np.arange(length) != length - 1, chains)
    return np.where(kept, kept.cumsum() - 1, -1)


@helper
def _centre(x: Array, halves: int) -> tuple[float, float]:
    """Centre each half chain in place. Returns the variance within them and that of their means."""
    n = len(x) // halves
    within = mean = between = 0.0
    for h in range(halves):
        part = x[h * n : (h + 1) * n]
        own = 0.0
        for i in range(n):
            own += part[i]
        own /= n
        for i in range(n):
            part[i] -= own
            within += part[i] * part[i]
        change = own - mean
        mean += change / (h + 1)
        between += change * (own - mean)
    return within / (halves * (n - 1)), between / (halves - 1)


@helper
def _autocovariance(x: Array, halves: int, lag: int) -> float:
    n, total = len(x) // halves, 0.0
    for h in range(halves):
        early, late = x[h * n : (h + 1) * n - lag], x[h * n + lag : (h + 1) * n]
        for i in range(n - lag):
            total += early[i] * late[i]
    return total / len(x)


@helper
def _ess_and_rhat(x: Array, halves: int) -> tuple[float, float]:
    """Geyer's initial monotone sequence. It stops after a few lags, so it needs no FFT."""
    n = len(x) // halves
    within, between = _centre(x, halves)
    variance = within * (n - 1) / n + between
    if variance == 0:
        return float(len(x)), np.nan
    even, odd = 1.0, 1 - (within - _autocovariance(x, halves, 1)) / variance
    total, pair, lag = 0.0, np.inf, 1
    while lag < n - 3 and even + odd > 0:
        pair = min(pair, even + odd)
        total += pair
        even = 1 - (within - _autocovariance(x, halves, lag + 1)) / variance
        odd = 1 - (within - _autocovariance(x, halves, lag + 2)) / variance
        lag += 2
    time = -1 + 2 * total + (even if even > 0 or even + odd >= 0 else 0.0)
    return len(x) / max(time, 1 / math.log10(len(x))), math.sqrt(variance / within)


@helper
def _score_ranks(ascending: Array, places: Array, scores: Array, out: Array) -> None:
    """Put the score of each value's rank at its place in `out`."""
    value, place, score = pointer_to(ascending), pointer_to(places), pointer_to(scores)
    scored, n = pointer_to(out), len(ascending)
    for i in range(n):
        scored[place[i]] = score[2 * i]
    start = 0
    while start < n - 1:
        last = start
        while last < n - 1 and value[last + 1] == value[start]:
            last += 1
        if last > start:
            for i in range(start, last + 1):
                scored[place[i]] = score[start + last]
        start = last + 1


@helper
def _fold(ascending: Array, places: Array, distances: Array, folded_places: Array) -> None:
    """Distances from the median in ascending order, merged from the outermost on each side."""
    value, place, n = pointer_to(ascending), pointer_to(places), len(ascending)
    median, low, high = 0.5 * (value[n // 2 - 1] + value[n // 2]), 0, n - 1
    distance, folded_place = pointer_to(distances), pointer_to(folded_places)
    for i in range(n - 1, -1, -1):
        below, above = abs(value[low] - median), abs(value[high] - median)
        is_low = below > above
        distance[i], folded_place[i] = max(below, above), place[low if is_low else high]
        low, high = low + is_low, high - 1 + is_low


@entry
def _measure(
    block: Array,
    orders: Array,
    place_of: Array,
    chains: int,
    scores: Array,
    floats: Array,
    indices: Array,
    out: Array,
) -> None:
    """Fill each row of `out` with the fields of `Convergence`, for a row of `block`."""
    size, halves = block.shape[1], 2 * chains
    half = size // chains // 2
    n = halves * half
    split, ascending, distances, work = floats[0, :n], floats[1, :n], floats[2, :n], floats[3, :n]
    places, folded_places, place = indices[0, :n], indices[1, :n], pointer_to(place_of)
    for row in range(len(block)):
        values, order, kept = pointer_to(block[row]), orders[row], 0
        if np.isnan(values[order[-1]]):
            continue
        for i in order:
            if place[i] >= 0:
                pointer_to(ascending)[kept], pointer_to(places)[kept] = values[i], place[i]
                pointer_to(split)[place[i]] = values[i]
                kept += 1
        _score_ranks(ascending, places, scores, work)
        out[row, 1], bulk_rhat = _ess_and_rhat(work, halves)

        _fold(ascending, places, distances, folded_places)
        _score_ranks(distances, folded_places, scores, work)
        within, between = _centre(work, halves)
        folded_rhat = math.sqrt((half - 1) / half + between / within)
        out[row, 0] = folded_rhat if folded_rhat > bulk_rhat else bulk_rhat

        out[row, 2] = np.inf
        for share in (0.05, 0.95):
            # No draw lies between this one and the true quantile.
            quantile = values[order[int(share * (size - 1))]]
            for i in range(n):
                work[i] = split[i] <= quantile
            out[row, 2] = min(out[row, 2], _ess_and_rhat(work, halves)[0])
        for i in range(n):
            work[i] = split[i] - ascending[n // 2]
        out[row, 3] = _ess_and_rhat(work, halves)[0]
