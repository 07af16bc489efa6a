"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari and others 2021), in batches.

Draws are shaped (chain, draw, ...). Each statistic has the shape of the remaining axes.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from credo.compiler.jit import entry, helper
from credo.graph import Array

_BLOCK = 12  # Quantities sorted at once: few enough to stay in the cache and to share out.


@dataclass(frozen=True)
class Convergence:
    rhat: Array
    ess_bulk: Array
    ess_tail: Array
    ess_mean: Array


def convergence(draws: Array, crew: Any = None) -> Convergence:
    """Rank-normalised split R-hat, and the ESS of the bulk, the 5% and 95% tails and the mean."""
    chains, length = draws.shape[:2]
    columns = draws.reshape(chains * length, math.prod(draws.shape[2:]))
    out = np.full((columns.shape[1], 4), np.nan)

    def measure(start: int) -> None:
        block = np.array(columns[:, start : start + _BLOCK].T, float, order="C")
        scratch = np.empty((3, chains * length)), np.full((3, chains * length), -1)
        _measure(block, np.argsort(block), chains, scores, *scratch, out[start : start + _BLOCK])

    if length >= 4:
        scores = _normal_scores(chains * (length - length % 2))
        jobs = [functools.partial(measure, start) for start in range(0, len(out), _BLOCK)]
        if crew is not None and len(jobs) > 1:
            crew.run(jobs)
        else:
            for job in jobs:
                job()
    return Convergence(*(column.reshape(draws.shape[2:]) for column in out.T))


@functools.lru_cache(maxsize=4)
def _normal_scores(n: int) -> Array:
    """Blom's score for each rank 1, 1.5, ..., n. Half ranks are those of ties."""
    quantile = NormalDist().inv_cdf
    return np.array([quantile((1 + half / 2 - 0.375) / (n + 0.25)) for half in range(2 * n - 1)])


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
    start = 0
    while start < len(ascending):
        stop = start + 1
        while stop < len(ascending) and ascending[stop] == ascending[start]:
            stop += 1
        for i in range(start, stop):
            out[places[i]] = scores[start + stop - 1]
        start = stop


@entry
def _measure(
    block: Array,
    orders: Array,
    chains: int,
    scores: Array,
    floats: Array,
    indices: Array,
    out: Array,
) -> None:
    size = block.shape[1]
    length = size // chains
    half, halves = length // 2, 2 * chains
    n = halves * half
    # Where each draw goes once the chains are split. An odd chain loses its middle draw.
    place = indices[0]
    for i in range(n):
        place[i // (2 * half) * length + i % (2 * half) + (length % 2) * (i // half % 2)] = i
    ascending, distances, work = floats[0, :n], floats[1, :n], floats[2, :n]
    places, folded_places = indices[1, :n], indices[2, :n]
    for row in range(len(block)):
        values, order = block[row], orders[row]
        if np.isnan(values[order[-1]]):
            continue
        kept = 0
        for i in order:
            if place[i] >= 0:
                ascending[kept], places[kept] = values[i], place[i]
                kept += 1
        _score_ranks(ascending, places, scores, work)
        out[row, 1], bulk_rhat = _ess_and_rhat(work, halves)

        # Distances from the median, in order: merge the two sides outwards.
        median, low, high = 0.5 * (ascending[n // 2 - 1] + ascending[n // 2]), n // 2 - 1, n // 2
        for i in range(n):
            down = high == n or (low >= 0 and median - ascending[low] <= ascending[high] - median)
            at = low if down else high
            distances[i], folded_places[i] = abs(ascending[at] - median), places[at]
            low, high = low - down, high + (not down)
        _score_ranks(distances, folded_places, scores, work)
        within, between = _centre(work, halves)
        folded_rhat = math.sqrt((half - 1) / half + between / within)
        out[row, 0] = folded_rhat if folded_rhat > bulk_rhat else bulk_rhat

        out[row, 2] = np.inf
        for share in (0.05, 0.95):
            quantile = values[
                order[int(share * (size - 1))]
            ]  # No draw lies between it and the next.
            for i in range(n):
                work[places[i]] = ascending[i] <= quantile
            out[row, 2] = min(out[row, 2], _ess_and_rhat(work, halves)[0])
        for i in range(n):
            work[places[i]] = ascending[i] - median
        out[row, 3] = _ess_and_rhat(work, halves)[0]
