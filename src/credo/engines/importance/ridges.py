"""Follow the posterior outwards along each coordinate, with the others at their best.

Weights cannot show mass that no draw comes near. Where two scales explain the same variance, the
posterior is an L whose mode lies in one arm, and only such a profile leads into the other.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from credo.graph import Array
from credo.numerics.newton import Batched, differences

#: The first station, in marginal standard deviations, and how much further each next one lies.
_FIRST, _FRUGAL_FIRST, _GROWTH = 2.5, 3.5, 1.6
#: A walk ends so far below the mode. It may have to cross a dip, if evaluations are cheap.
_DEPTH, _FRUGAL_DEPTH = 16.0, 8.0
#: A station is settled when Newton's method promises less than this, or has been tried so often.
_SETTLED, _MOST_TRIES, _MOST_ROUNDS = 1.5, 4, 24
#: Most coordinates are logarithms, so a longer step leaves all that the derivatives describe.
_LONGEST_STEP = 1.5
#: Beyond this a scale has no more effect, and a tail that remains falls with its Jacobian.
_FARTHEST = 12.0


class Station(NamedTuple):
    """A stretch of a ridge, as a Gaussian."""

    centre: Array
    covariance: Array
    log_height: float
    #: The least log height on the way from the mode.
    lowest: float = -np.inf

    @property
    def log_mass(self) -> float:
        return self.log_height + 0.5 * np.linalg.slogdet(2 * np.pi * self.covariance)[1]


def ridges(density: Batched, mode: Station, ways: Array, frugal: bool) -> Iterator[Station]:
    """`ways` has a row of zeros for each walk, with 1 or -1 for the coordinate that leads it.

    If `frugal`, the correlations of the others are taken to be those at the mode.
    """
    held = ways != 0
    spread = np.sqrt(held @ np.diagonal(mode.covariance))
    curvature = np.linalg.inv(mode.covariance)
    widths = np.diagonal(curvature) ** -0.5
    correlation, steps = curvature * np.outer(widths, widths), np.tile(0.1 * widths, (len(ways), 1))
    gone = (_FRUGAL_FIRST if frugal else _FIRST) * np.minimum(spread, 1.0)
    last = np.tile(mode.centre, (len(ways), 1))
    x = last + ways @ mode.covariance * (gone / spread**2)[:, None]
    floor = mode.log_height - (_FRUGAL_DEPTH if frugal else _DEPTH)
    going, tries = np.arange(len(ways)), np.zeros(len(ways))
    lowest = np.full(len(ways), mode.log_height)
    for _ in range(_MOST_ROUNDS):
        if not len(going):
            return
        value, gradient, hessian = differences(density, x[going], steps[going], not frugal)
        finite = np.isfinite(hessian).all(axis=(1, 2))
        going, value, gradient, hessian = (y[finite] for y in (going, value, gradient, hessian))
        free = ~held[going]
        roots = np.sqrt(np.abs(np.einsum("sii->si", hessian)))
        curvature = correlation * roots[:, None] * roots[..., None] if frugal else -hessian
        # In a flat direction, the spread is taken as at most twice that at the mode, or 2.
        reach = 2 * np.maximum(np.sqrt(np.diagonal(mode.covariance)), 1.0) * free
        sizes, axes = np.linalg.eigh(curvature * reach[:, None] * reach[..., None])
        axes = axes * reach[..., None]
        covariance = (axes / np.maximum(np.abs(sizes), 1.0)[:, None]) @ axes.mT
        move = np.einsum("sij,sj->si", covariance, gradient)
        gain = 0.5 * (move * gradient).sum(axis=1)
        x[going] += (
            move / np.maximum(2 * np.abs(move / (reach + ~free)).max(1) / _LONGEST_STEP, 1)[:, None]
        )
        steps[going] = 0.1 / np.maximum(roots, 1 / np.maximum(widths, 1.0))
        tries[going] += 1
        # Newton's method promises too little on an exponential slope.
        alive = value + 3 * gain > floor
        done = alive & ((gain < _SETTLED) | (tries[going] >= _MOST_TRIES))
        lowest[going[done]] = np.minimum(lowest[going], value + gain)[done]
        for at in np.flatnonzero(done & (gain < _SETTLED)):
            way, stride = going[at], x[going[at]] - last[going[at]]
            stretch = covariance[at] + np.outer(stride, stride) / 4
            yield Station(x[way].copy(), stretch, value[at] + gain[at], lowest[way])
        on = going[done]
        further = (_GROWTH - 1) * gone[on]
        stride = x[on] - last[on]
        last[on], gone[on], tries[on] = x[on], gone[on] + further, 0
        x[on] += stride * (further / (stride * ways[on]).sum(axis=1))[:, None]
        going = going[alive & (gone[going] < _FARTHEST * np.maximum(spread[going], 1.0))]
