"""Newton's method on differences of a function of few variables, from several starts at once.

It suits a function that has no gradient to hand, and costs little more for a batch than a point.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from credo.numerics.roots import Array

#: Values at rows of points; -inf outside the support.
Batched = Callable[[Array], Array]
#: Differences span this many conditional standard deviations.
_STEP = 0.1
#: What is left to gain when a search ends, and when the cross terms begin to matter.
_CLOSE, _NEAR = 0.05, 5.0
#: Points within so many standard deviations are on the same hill.
_TOGETHER = 2.0
_MOST_ITERATIONS = 40


class Maxima(NamedTuple):
    """Where each search ended. The value is -inf if it found no maximum of its own."""

    x: Array
    value: Array
    #: Minus the Hessian, with its eigenvalues made positive.
    curvature: Array


@np.errstate(all="ignore")
def maximise(function: Batched, starts: Array, reach: Array, frugal: bool) -> Maxima:
    """`reach` is a first limit to the step in each variable. It doubles while it is what binds.

    If `frugal`, the Hessian is taken as diagonal until the maximum is near.
    """
    count, size = starts.shape
    x, trial, value = starts.copy(), starts.copy(), np.full(count, -np.inf)
    curvature, steps = np.tile(np.eye(size), (count, 1, 1)), np.tile(_STEP * reach, (count, 1))
    radius, going, crossed = np.ones(count), np.arange(count), not frugal
    for iteration in range(_MOST_ITERATIONS):
        found, gradient, hessian = differences(function, trial[going], steps[going], crossed)
        better = np.isfinite(hessian).all(axis=(1, 2)) & (found >= value[going] - _CLOSE)
        back, moved = going[~better], going[better]
        trial[back], radius[back] = (3 * x[back] + trial[back]) / 4, radius[back] / 4
        x[moved], value[moved] = trial[moved], found[better]

        # In units of the reach, a floor under the curvature bounds the steps in flat directions.
        sizes, axes = np.linalg.eigh(-hessian[better] * np.outer(reach, reach))
        slopes = np.einsum("sij,si->sj", axes, gradient[better] * reach)
        sizes = np.maximum(np.abs(sizes), 1e-6)
        gains = 0.5 * (slopes**2 / sizes).sum(axis=1)
        needed = np.abs(slopes) / radius[moved, None]
        trial[moved] += reach * np.einsum("sij,sj->si", axes, slopes / np.maximum(sizes, needed))
        radius[moved] *= 1 + (needed > sizes).any(axis=1) * (radius[moved] < 2 + iteration)
        curvature[moved] = (axes * sizes[:, None]) @ axes.mT / np.outer(reach, reach)
        steps[moved] = _STEP * np.minimum(np.einsum("sii->si", curvature[moved]) ** -0.5, reach)

        going = np.sort(
            np.append(back[value[back] > -np.inf], moved[(gains > _CLOSE) | (not crossed)])
        )
        # A search that heads for where a higher one is has nothing to add.
        gaps = trial[going, None] - x
        near = np.einsum("sti,tij,stj->st", gaps, curvature, gaps) < _TOGETHER**2
        merged = (near & (value > value[going, None])).any(axis=1)
        value[going[merged]], going = -np.inf, going[~merged]
        crossed = crossed or (gains < _NEAR).any() or iteration > _MOST_ITERATIONS // 4
        if not len(going):
            break
    value[going] = -np.inf
    return Maxima(x, value, curvature)


def differences(
    function: Batched, x: Array, steps: Array, crossed: bool
) -> tuple[Array, Array, Array]:
    """The value, gradient and Hessian at each row of `x`."""
    size, unit = x.shape[1], np.eye(x.shape[1])
    i, j = np.triu_indices(size if crossed else 0, 1)
    stencil = np.concatenate([np.zeros((1, size)), unit, -unit, unit[i] + unit[j]])
    points = x[:, None] + stencil * steps[:, None]
    values = function(points.reshape(-1, size)).reshape(len(x), -1)
    ahead, behind, corners = np.split(values[:, 1:] - values[:, :1], [size, 2 * size], axis=1)
    hessian = (ahead + behind)[:, None] * unit
    hessian[:, i, j] = hessian[:, j, i] = corners - ahead[:, i] - ahead[:, j]
    return values[:, 0], (ahead - behind) / (2 * steps), hessian / steps[:, None] / steps[..., None]
