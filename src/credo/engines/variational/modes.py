"""Where an approximation starts: the highest mode found, its curvature, and any rival modes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from credo.engines.optimise import Objective, climb, maximise
from credo.engines.optimise.climb import Point
from credo.engines.optimise.objective import gradients_of
from credo.engines.variational.density import Density
from credo.engines.variational.gaussian import Gaussian, pull, stretch
from credo.graph import Array
from credo.numerics.hessian import diagonal_scale


@dataclass(frozen=True, eq=False)
class Peak:
    #: The Laplace approximation if `regular`; otherwise a guess at the scales.
    gaussian: Gaussian
    regular: bool
    #: Other modes that are high enough to matter.
    rivals: tuple[Array, ...] = ()


def find_peak(density: Density, starts: Array, logarithmic: Array, dense_limit: int) -> Peak:
    """Climb from each start. With many rows, a sample of them does all but the last steps."""
    if (sketch := density.sketch()) is not None:
        rough = _highest(sketch, starts, logarithmic, dense_limit)
        if rough.regular:
            top = _climb_whitened(density.objective, rough.gaussian, rough.gaussian.mean, 0.03)
            return Peak(Gaussian(top.x, rough.gaussian.factor), True, rough.rivals)
    return _highest(density.objective, starts, logarithmic, dense_limit)


def _highest(objective: Objective, starts: Array, logarithmic: Array, dense_limit: int) -> Peak:
    peak = _peak_above(objective, starts[0], logarithmic, dense_limit)
    if not peak.regular:
        return peak
    first = Point(peak.gaussian.mean, *objective(peak.gaussian.mean))
    ends = [_climb_whitened(objective, peak.gaussian, start, 0.5) for start in starts[1:]]
    # A rough climb can stall on a shoulder, so one that ends far away has to go on.
    ends = [
        _climb_whitened(objective, peak.gaussian, end.x, 1e-3)
        for end in ends
        if is_remote(peak.gaussian, end.x)
    ]
    best = max([first, *ends], key=lambda point: point.value)
    if best.value > first.value + 1:
        higher = _peak_above(objective, best.x, logarithmic, dense_limit)
        peak, best = (higher, best) if higher.regular else (peak, first)
    rivals = [end.x for end in (first, *ends) if _is_rival(peak.gaussian, best.value, end)]
    return Peak(peak.gaussian, True, tuple(rivals))


def climbs_to_rival(objective: Objective, q: Gaussian, start: Array) -> bool:
    """Whether the mode uphill of `start` is one that `q` should not have left out."""
    return _is_rival(q, objective(q.mean)[0], _climb_whitened(objective, q, start, 1e-3))


def _is_rival(q: Gaussian, height: float, mode: Point) -> bool:
    """A far mode needs little mass to matter: it adds that times its squared distance."""
    if not is_remote(q, mode.x):
        return False
    return bool(mode.value > height - 3 - 2 * np.log(np.linalg.norm(q.whiten(mode.x))))


def is_remote(q: Gaussian, x: Array) -> bool:
    """Whether draws from `q` would hardly ever come near `x`."""
    return bool(np.linalg.norm(q.whiten(x)) > math.sqrt(len(x)) + 3)


@np.errstate(all="ignore")
def _peak_above(objective: Objective, start: Array, logarithmic: Array, dense_limit: int) -> Peak:
    optimum = maximise(objective, start, logarithmic, dense_limit=dense_limit)
    if optimum.converged and optimum.factor is not None:
        return Peak(Gaussian.of(optimum.x, optimum.factor), True)
    return Peak(local_guess(objective, optimum.x if optimum.converged else start), False)


@np.errstate(all="ignore")
def local_guess(objective: Objective, x: Array) -> Gaussian:
    """A Gaussian at `x`, as wide as the curvature there suggests along each coordinate."""
    scale = np.maximum(1e-6 * np.abs(x), 1.0)
    for _ in range(2):
        scale = diagonal_scale(gradients_of(objective), x, scale)[0]
    return Gaussian(x, scale)


def _climb_whitened(objective: Objective, q: Gaussian, start: Array, tolerance: float) -> Point:
    def whitened(z: Array) -> tuple[float, Array]:
        value, slope = objective(start + stretch(q.factor, z))
        return value, pull(q.factor, slope)

    top = climb(whitened, np.zeros(len(start)), tolerance=tolerance, iterations=100)
    return top._replace(x=start + stretch(q.factor, top.x))
