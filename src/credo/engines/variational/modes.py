"""Where an approximation starts, and the other modes that it would leave out."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from credo.engines.optimise import Objective, maximise
from credo.engines.optimise.modes import Endpoint, Mode, ModeSearch, laplace_mode, log_volume
from credo.engines.optimise.objective import gradients_of
from credo.engines.variational.density import Density
from credo.engines.variational.gaussian import Gaussian, times_factor, times_transpose
from credo.graph import Array
from credo.numerics.hessian import diagonal_scale
from credo.numerics.lbfgs import lbfgs


def find_modes(
    density: Density, starts: Array, logarithmic: Array, dense_limit: int
) -> tuple[Mode, list[Mode]]:
    """The highest regular mode, and its rivals. With many rows, a sample does most of the work."""
    if (sketch := density.sketch()) is not None:
        rough, rivals = _highest(sketch, starts, logarithmic, dense_limit)
        if rough.regular:
            end = _run_whitened(density.objective, gaussian_at(rough), rough.x, 0.03)
            log_mass = rough.log_mass + end.log_density - rough.log_density
            return replace(rough, x=end.x, log_density=end.log_density, log_mass=log_mass), rivals
    return _highest(density.objective, starts, logarithmic, dense_limit)


def gaussian_at(mode: Mode) -> Gaussian:
    """The Laplace approximation if the mode is regular; otherwise a guess at the scales."""
    return Gaussian.of(mode.x, np.ones(len(mode.x)) if mode.factor is None else mode.factor)


def _highest(
    objective: Objective, starts: Array, logarithmic: Array, dense_limit: int
) -> tuple[Mode, list[Mode]]:
    best = _mode_above(objective, starts[0], logarithmic, dense_limit)
    if not best.regular:
        return best, []
    modes = [best, *_remote_modes(objective, gaussian_at(best), starts[1:])]
    highest = max(modes, key=lambda mode: mode.log_density)
    if highest.log_density > best.log_density + 1:
        higher = _mode_above(objective, highest.x, logarithmic, dense_limit)
        best = higher if higher.regular else best
    return best, _rivals(gaussian_at(best), best.log_density, modes)


def rivals_above(objective: Objective, q: Gaussian, starts: Array) -> list[Mode]:
    """The modes uphill of `starts` that `q` should not have left out."""
    return _rivals(q, objective(q.mean)[0], _remote_modes(objective, q, starts))


def _remote_modes(objective: Objective, q: Gaussian, starts: Iterable[Array]) -> list[Mode]:
    def optimise(starts: Sequence[Array]) -> Iterator[Endpoint]:
        for start in starts:
            # A rough run can stall on a shoulder, so one that ends far away has to go on.
            if is_remote(q, x := _run_whitened(objective, q, start, 0.5).x):
                yield _run_whitened(objective, q, x, 1e-3)

    search = ModeSearch(optimise, functools.partial(laplace_mode, gradients_of(objective)))
    search.explore(starts)
    return search.modes


def _rivals(q: Gaussian, log_density: float, modes: Iterable[Mode]) -> list[Mode]:
    """A far mode needs little mass to matter: it adds that times its squared distance."""
    return [
        mode
        for mode in modes
        if is_remote(q, mode.x)
        and np.fmax(mode.log_density, mode.log_mass - log_volume(q.factor))
        > log_density - 3 - 2 * np.log(np.linalg.norm(q.whiten(mode.x)))
    ]


def is_remote(q: Gaussian, x: Array) -> bool:
    """Whether draws from `q` would hardly ever come near `x`."""
    return bool(np.linalg.norm(q.whiten(x)) > math.sqrt(len(x)) + 3)


@np.errstate(all="ignore")
def _mode_above(objective: Objective, start: Array, logarithmic: Array, dense_limit: int) -> Mode:
    found = maximise(objective, start, logarithmic, dense_limit=dense_limit)
    if found.converged and found.factor is not None:
        return Mode(found.x, found.value, found.factor, found.value + log_volume(found.factor))
    x = found.x if found.converged else start
    return Mode(x, objective(x)[0], local_scale(objective, x))


@np.errstate(all="ignore")
def local_scale(objective: Objective, x: Array) -> Array:
    """The standard deviation that the curvature at `x` suggests along each coordinate."""
    scale = np.maximum(1e-6 * np.abs(x), 1.0)
    for _ in range(2):
        scale = diagonal_scale(gradients_of(objective), x, scale)[0]
    return scale


def _run_whitened(objective: Objective, q: Gaussian, start: Array, tolerance: float) -> Endpoint:
    def whitened(z: Array) -> tuple[float, Array]:
        value, gradient = objective(start + times_factor(q.factor, z))
        return value, times_transpose(q.factor, gradient)

    end = lbfgs(whitened, np.zeros(len(start)), tolerance=tolerance, iterations=100)
    x = start + times_factor(q.factor, end.x)
    return Endpoint(start, x, *objective(x), q.scale)
