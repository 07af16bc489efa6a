"""Finish L-BFGS with Newton's method, and say whether its end is a regular maximum."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.engines.optimise.objective import gradients_of
from credo.graph import Array
from credo.numerics.hessian import diagonal_scale, negative_hessian, resolution, whiten
from credo.numerics.lbfgs import Objective, Point, escaped, lbfgs, line_search, rounding

#: The most coordinates for which a dense Hessian is formed.
DENSE_LIMIT = 1000
_TOLERANCE = 1e-10  # In standard deviations.
_MOST_NOISE = 1e-3  # Likewise: the most rounding in a gradient that still locates a maximum.


@dataclass(frozen=True, eq=False)
class Optimum:
    x: Array
    value: float
    #: Whether the gradient vanishes and, where it was formed, the Hessian is negative definite.
    converged: bool
    #: F, with F F' the inverse of minus the Hessian. In high dimensions it is a vector if that
    #: is diagonal, and None otherwise. It means nothing unless the search converged.
    factor: Array | None = None
    #: As columns, directions that are flat, still rising, or not locally quadratic.
    irregular: Array | None = None


@np.errstate(all="ignore")
def maximise(
    objective: Objective,
    start: Array,
    logarithmic: Array | None = None,
    *,
    dense_limit: int = DENSE_LIMIT,
    noise: float = 0.0,
) -> Optimum:
    """The local maximum uphill of `start`, to about 1e-10 of a standard deviation.

    `logarithmic` marks logarithms and logits, which take short steps. `noise` is the error of
    the gradient times a standard deviation, where that is more than rounding.
    """
    size = len(start)
    at = lbfgs(objective, start, logarithmic, iterations=30 + 10 * min(size, 300))
    if not size or not np.isfinite(at.value) or escaped(at.x, logarithmic):
        return Optimum(at.x, at.value, not size, np.eye(0) if not size else None)
    if size > dense_limit:
        return _without_hessian(objective, at, logarithmic)
    axes = np.diag(np.maximum(1e-6 * np.abs(at.x), 1.0))
    found = _polish(objective, at, axes, logarithmic, noise)
    return found if found.converged else _through_rounding(objective, found, noise)


def _through_rounding(objective: Objective, found: Optimum, expected: float) -> Optimum:
    """Finish on the gradient alone, where huge terms cancel, as at a gamma's shape of 1e8.

    Line searches stall there. Over tiny steps, the gradient's second differences are its rounding.
    """
    x, axes = found.x, found.factor
    assert axes is not None
    tiny = 1e-6 * axes.sum(axis=1)
    slopes = np.array([objective(x + step * tiny)[1] for step in range(1, 9)]) @ axes
    noise = float(np.median(np.linalg.norm(np.diff(slopes, 2, axis=0), axis=1)))
    if not max(expected, _TOLERANCE) < noise < _MOST_NOISE:
        return found
    for _ in range(4):
        matrix = negative_hessian(gradients_of(objective), x, axes, _difference_step(noise))
        axes = whiten(axes, matrix)
        if not np.linalg.norm(whitened := objective(x)[1] @ axes) < 1:
            return found
        x = x + axes @ whitened
    again = _examine(objective, Point(x, *objective(x)), axes, noise)
    return again if again.converged else found


def _difference_step(error: float) -> float:
    return float(np.clip(error ** (1 / 3), 1e-4, 0.1))


def _polish(
    objective: Objective, at: Point, axes: Array, logarithmic: Array | None, noise: float = 0.0
) -> Optimum:
    """Newton's method, with the signs of wrong curvatures flipped. `axes` guesses the factor."""
    idle = 0
    for _ in range(300):
        error = max(noise, resolution(at.x, axes))
        matrix = negative_hessian(gradients_of(objective), at.x, axes, _difference_step(error))
        sizes, vectors = np.linalg.eigh(matrix)
        downhill = axes @ vectors[:, 0] / np.sqrt(max(-sizes[0], 1e-6))
        settled = (np.abs(np.log(np.abs(sizes))) < 1).all()
        axes = whiten(axes, matrix)
        before = at
        at = _newton_steps(objective, at, axes, logarithmic)
        distance = np.linalg.norm(at.gradient @ axes)
        if settled and sizes[0] < 0 and distance < 1e-3:
            at = _leave_saddle(objective, at, downhill)
        gain = at.value - before.value
        idle = idle + 1 if gain < 1e-11 + 10 * rounding(at.value) + error else 0
        done = settled and sizes[0] > 0 and distance < max(_TOLERANCE, error) and gain < 1e-8
        if done or idle > 7 or escaped(at.x, logarithmic):
            break
    return _examine(objective, at, axes, max(noise, resolution(at.x, axes)))


def _newton_steps(objective: Objective, at: Point, axes: Array, logarithmic: Array | None) -> Point:
    """Reuse one Hessian for as long as it gains a digit at each step."""
    for _ in range(6):
        whitened = at.gradient @ axes
        if np.linalg.norm(whitened) < 1e-14:
            break
        new = line_search(objective, at, axes @ whitened, logarithmic)
        if new is None:
            break
        at = new
        if np.linalg.norm(at.gradient @ axes) > 0.1 * np.linalg.norm(whitened):
            break
    return at


def _leave_saddle(objective: Objective, at: Point, direction: Array) -> Point:
    for length in (1.0, -1.0, 0.1, -0.1, 0.01, -0.01):
        x = at.x + length * direction
        if (new := Point(x, *objective(x))).value > at.value + 1e-6:
            return new
    return at


def _examine(objective: Objective, at: Point, axes: Array, error: float) -> Optimum:
    """A regular maximum has the same curvature over a short step as over one twice as long.

    A curved ridge, a kink, a plateau and rounding noise all fail that test.
    """
    step = _difference_step(error)
    short, long = (
        negative_hessian(gradients_of(objective), at.x, axes, h) for h in (step, 2 * step)
    )
    matrix = (4 * short - long) / 3  # Richardson's extrapolation.
    sizes, vectors = np.linalg.eigh(matrix)
    changes, changing = np.linalg.eigh(long - short)
    whitened = at.gradient @ axes
    irregular = [vectors[:, (sizes < 0.1) | (sizes > 10)], changing[:, np.abs(changes) > 0.05]]
    if not any(each.size for each in irregular):
        if np.linalg.norm(whitened) < max(1e-6, 30 * error):
            return Optimum(at.x, at.value, True, axes @ vectors / np.sqrt(sizes))
        irregular = [whitened[:, None]]
    return Optimum(at.x, at.value, False, axes, axes @ np.hstack(irregular))


def _without_hessian(objective: Objective, at: Point, logarithmic: Array | None) -> Optimum:
    """Quasi-Newton steps alone, restarted with fresh estimates of each coordinate's scale."""
    scale = np.maximum(1e-6 * np.abs(at.x), 1.0)
    for _ in range(10):
        scale, separable = diagonal_scale(gradients_of(objective), at.x, scale)
        distance, before = np.abs(at.gradient * scale).max(), at
        if distance < _TOLERANCE * 10:
            break
        at = lbfgs(objective, at.x, logarithmic, tolerance=_TOLERANCE, iterations=1000, scale=scale)
        if np.abs((at.x - before.x) / scale).max() < _TOLERANCE or escaped(at.x, logarithmic):
            break
    # Near a regular maximum the gradient is linear. On a plateau that still rises it is not.
    whitened = at.gradient * scale
    stuck = np.abs(whitened) > 1e-5
    if not stuck.any():
        step = 1e-3 * scale * np.where(whitened < 0, -1, 1)
        ahead, behind = objective(at.x + step)[1], objective(at.x - step)[1]
        stuck = ~(np.abs((ahead + behind - 2 * at.gradient) * scale) < 1e-3)
    if stuck.any():
        return Optimum(at.x, at.value, False, None, (stuck * np.sign(whitened) * scale)[:, None])
    return Optimum(at.x, at.value, True, scale if separable else None)
