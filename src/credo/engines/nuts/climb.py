"""Climb from a start towards the bulk of a density, and stop short of its mode.

A sampler that starts far below the bulk turns the drop into speed, and flings the coordinates
that the density barely constrains. L-BFGS gets there in a few dozen gradients, and calmly.
"""

from __future__ import annotations

import math

import numpy as np

from credo.compiler.jit import call_kernel, entry, helper, pointer_to
from credo.compiler.kernel import Workspace
from credo.graph import Array

_VECTORS, _HISTORY, _MOST_STEPS = 6, 10, 400
_PATIENCE = 6  # Steps over which the gain is judged.


def climb(space: Workspace, x: Array, variances: Array, stop: Array) -> tuple[float, int]:
    """Move `x` uphill, leaving rough `variances`. Returns its height and the gradients spent."""
    work, notes = np.zeros((_VECTORS + 2 * _HISTORY, len(x))), np.zeros(_HISTORY + _MOST_STEPS)
    return _climb(space.address, space.table, x, variances, work, notes, stop)


@helper
def _inner(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def _add(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@helper
def _ascent(
    way: Array, moves: Array, changes: Array, count: int, variances: Array, weights: Array
) -> None:
    """Turn a gradient into the quasi-Newton step, by the two-loop recursion."""
    oldest = max(0, count - _HISTORY)
    for age in range(count - 1, oldest - 1, -1):
        k = age % _HISTORY
        weights[k] = _inner(moves[k], way) / _inner(moves[k], changes[k])
        _add(way, -weights[k], changes[k])
    for i in range(len(way)):
        way[i] *= variances[i]
    for age in range(oldest, count):
        k = age % _HISTORY
        _add(way, weights[k] - _inner(changes[k], way) / _inner(moves[k], changes[k]), moves[k])


@entry
def _climb(
    address: int, table: Array, x: Array, variances: Array, work: Array, notes: Array, stop: Array
) -> tuple[float, int]:
    size = len(x)
    gradient, trial, slope, way = work[0], work[1], work[2], work[3]
    moved, changed = work[4], work[5]
    moves, changes = work[_VECTORS : _VECTORS + _HISTORY], work[_VECTORS + _HISTORY :]
    weights, heights = notes[:_HISTORY], notes[_HISTORY:]
    height = call_kernel(address, pointer_to(x), pointer_to(gradient), pointer_to(table))
    for i in range(size):
        variances[i] = 1 / max(abs(gradient[i]), 1.0)
    count, spent = 0, 1
    for step in range(_MOST_STEPS):
        heights[step] = height
        for i in range(size):
            way[i] = gradient[i]
        _ascent(way, moves, changes, count, variances, weights)
        promise = _inner(way, gradient)
        # The bulk lies about size / 2 below the mode. Further on there may be a funnel's neck.
        slow = step >= _PATIENCE and height - heights[step - _PATIENCE] < size + 2
        if stop[0] or not promise > 0 or (slow and promise < 0.5 * size):
            break
        low, high, length, reached = 0.0, math.inf, 1.0, -math.inf
        for attempt in range(60):  # Bisect for the weak Wolfe conditions.
            for i in range(size):
                trial[i] = x[i] + length * way[i]
            reached = call_kernel(address, pointer_to(trial), pointer_to(slope), pointer_to(table))
            spent += 1
            ahead = _inner(slope, way)
            if not (
                height + 1e-4 * length * promise <= reached < math.inf and abs(ahead) < math.inf
            ):
                high, reached = length, -math.inf
            elif ahead > 0.9 * promise and attempt < 30 and high == math.inf:
                low = length
            else:
                break
            length = 4 * length if high == math.inf else 0.5 * (low + high) if low else 0.2 * high
        if reached == -math.inf:
            break
        k, curvature, scaled = count % _HISTORY, 0.0, 0.0
        for i in range(size):
            curvature += (trial[i] - x[i]) * (gradient[i] - slope[i])
        if curvature > 0:
            count += 1
            for i in range(size):
                moves[k, i], changes[k, i] = trial[i] - x[i], gradient[i] - slope[i]
                # Each coordinate's own secant curvature, so that units do not matter.
                moved[i] = 0.7 * moved[i] + moves[k, i] ** 2 / curvature
                changed[i] = 0.7 * changed[i] + changes[k, i] ** 2 / curvature
                if moved[i] > 0:
                    variances[i] = min(math.sqrt(moved[i] / changed[i]), 10 * variances[i])
                scaled += variances[i] * changes[k, i] ** 2
            for i in range(size):
                variances[i] *= curvature / scaled
        height = reached
        for i in range(size):
            x[i], gradient[i] = trial[i], slope[i]
    return height, spent
