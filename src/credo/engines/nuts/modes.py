"""Choose where chains start, from climbs that may have ended at different modes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from credo.engines.nuts.chains import Chains
from credo.engines.nuts.climb import climb
from credo.graph import Array

_CLIMBS, _CLIMBING = 16, 300  # Trial starts, and the gradients that a chain may spend on them.
_LARGEST_HESSIAN, _MOST_MODES = 60, 6
_NEGLIGIBLE = 12.0  # A mode with less than exp(-12) of the mass would never be visited.


class Climbs(NamedTuple):
    points: Array
    heights: Array
    variances: Array


@dataclass
class _Mode:
    climbs: list[int]
    #: By Laplace's approximation. NaN where the climb ended too far from a peak to tell.
    log_mass: float
    precision: Array


def start_chains(chains: Chains, scatter: Callable[[int], Array]) -> tuple[int, int]:
    """Climb from points that `scatter` gives, and start the chains on the way up.

    Returns how many climbs were made, and how many led only to a negligible mode.
    """
    count = len(chains)
    found = _climb_from(scatter(count * -(-_CLIMBS // count)), chains, _CLIMBING)
    chosen, passed_over = _choose(found, chains.gradients_at, count)
    if 2 * passed_over > len(found.points):  # So rugged that the best mode may not be among them.
        more = _climb_from(scatter(count * -(-2 * _CLIMBS // count)), chains, 4 * _CLIMBING)
        found = Climbs(*map(np.concatenate, zip(found, more, strict=True)))
        chosen, passed_over = _choose(found, chains.gradients_at, count)
    chains.begin_at(found.points[chosen], np.sqrt(found.variances[chosen]))
    return len(found.points), passed_over


def _climb_from(points: Array, chains: Chains, budget: int) -> Climbs:
    """Each chain climbs twice, and goes on until it has spent `budget` gradients."""
    heights, variances = np.full(len(points), np.nan), np.empty(points.shape)

    def climb_some(first: int) -> int:
        space, spent = chains.spaces[first], 0
        for at in range(first, len(points), len(chains)):
            if spent < budget or at < 2 * len(chains):
                heights[at], used = climb(space, points[at], variances[at], chains.crew.stop)
                spent += used
        return spent

    chains.gradient_evaluations += sum(chains.share_out(climb_some, budget))
    done = ~np.isnan(heights)
    return Climbs(points[done], heights[done], variances[done])


def _choose(
    climbs: Climbs, gradients_at: Callable[[Array], Array], count: int
) -> tuple[list[int], int]:
    """Which climbs to start from, and how many were passed over as being of negligible mass.

    Every other mode that was found gets a chain while they last, so that the checks will see it.
    """
    heights, size = climbs.heights, climbs.points.shape[1]
    # The highest climb may have fallen into a spike of no mass, so it cannot set the standard.
    standard, margin = np.sort(heights)[-1 - len(heights) // 4], 30 + 3 * size
    high = np.flatnonzero(heights >= standard - margin).tolist()
    if size <= _LARGEST_HESSIAN:
        with np.errstate(all="ignore"):
            groups = _weighty_modes(climbs, high, standard, gradients_at)
    else:
        above = [at for at in high if heights[at] > standard + margin]
        groups = [group for group in ([at for at in high if at not in above], above) if group]
    in_turn = itertools.cycle([itertools.cycle(group) for group in groups])
    return [next(next(in_turn)) for _ in range(count)], len(heights) - sum(map(len, groups))


def _weighty_modes(
    climbs: Climbs, among: list[int], standard: float, gradients_at: Callable[[Array], Array]
) -> list[list[int]]:
    """The climbs at each mode whose mass is not negligible."""
    points, heights, variances = climbs
    size = points.shape[1]
    modes: list[_Mode] = []
    for at in sorted(among, key=lambda at: -heights[at]):
        for mode in modes:
            gap, drop = points[at] - points[mode.climbs[0]], heights[mode.climbs[0]] - heights[at]
            # It is on this mode's slope unless it stands far higher than that slope would be.
            if not gap @ mode.precision @ gap > 8 * drop + 50 + 5 * size:
                mode.climbs.append(at)
                break
        else:
            if len(modes) < _MOST_MODES:
                log_volume, precision = _laplace(points[at], np.sqrt(variances[at]), gradients_at)
                modes.append(_Mode([at], heights[at] + log_volume, precision))
    best = max(modes, key=lambda mode: np.nan_to_num(mode.log_mass, nan=-np.inf, neginf=-np.inf))
    # Where there is no estimate of a mass, the height must do.
    floor = (
        (standard if math.isnan(best.log_mass) else heights[best.climbs[0]]) - _NEGLIGIBLE - size
    )
    return [
        sorted(at for at in mode.climbs if heights[at] >= heights[mode.climbs[0]] - 30 - 3 * size)
        for mode in modes
        if mode.log_mass >= best.log_mass - _NEGLIGIBLE
        or (math.isnan(mode.log_mass) and heights[mode.climbs[0]] >= floor)
    ]


def _laplace(
    point: Array, scale: Array, gradients_at: Callable[[Array], Array]
) -> tuple[float, Array]:
    """The log volume around `point`, up to a constant, and the precision there."""
    nearby = point + np.vstack([np.zeros(len(point)), np.diag(1e-4 * scale)])
    gradient, *others = gradients_at(nearby)
    precision = (gradient - np.array(others)) / np.diag(nearby[1:] - point)[:, None]
    precision = (precision + precision.T) / 2
    try:
        root = np.linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        return math.nan, np.diag(np.abs(np.diag(precision)))
    still_to_climb = 0.5 * (np.linalg.solve(root, gradient) ** 2).sum()
    # A promise of much more than the climb's own stopping rule leaves is not to be believed.
    return min(still_to_climb, len(point)) - np.log(np.diag(root)).sum(), precision
