"""A rough Laplace approximation, from which warm-up starts."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from credo.engines.optimise.modes import Mode, log_volume
from credo.engines.optimise.rises import rises_around
from credo.engines.starts import prior_guess
from credo.engines.whitening.field import Field, Unsuitable
from credo.graph import Array
from credo.numerics.lbfgs import lbfgs
from credo.planner import Coordinates

_MOST_NEWTON_STEPS, _ROUNDS = 60, 8
#: For differences in θ, most of which are logarithms. No standard deviation starts above the last.
_STEP, _WIDEST = 1e-3, 1.0
#: The most that rounding may move the log density.
_ROUNDING = 1e-5


def first_point(field: Field, init: Mapping[str, Array]) -> Array:
    """Near the priors' means, or at the values given by name.

    The mean of a vague prior on a dispersion is absurd, so zero is tried in its place.
    """
    model, block = field.model, field.model.block
    coordinates = Coordinates(block.joint)
    given = {u.node: init[u.name] for u in block.hyperparameters if u.name in init}
    start = prior_guess(coordinates, given)[0]
    values, guess, plain = coordinates.constrain(start[None]), {}, {}
    pairs = zip(model.coordinates.free, coordinates.split(start).values(), strict=True)
    for unknown, (leaf, free) in zip(block.joint.unknowns, pairs, strict=True):
        centre = model.coordinates.centres.get(unknown.node)
        guess[leaf] = free if centre is None else values[unknown.node][0] - centre
        curved = Coordinates.inverse(unknown) is not unknown.node and not unknown.prior.event_shape
        plain[leaf] = guess[leaf] * (not curved or leaf in model.hyper or unknown.node in given)
    points = np.array([field.point(guess), field.point(plain)])
    return points[field.log_densities(points).argmax()]


def conditional_mode(field: Field, point: Array, tolerance: float) -> tuple[Array, float]:
    """Newton's method in x, until a step gains less than `tolerance`. Also returns the density."""
    [value] = field.log_densities(point[None])
    for _ in range(_MOST_NEWTON_STEPS):
        if not (np.isfinite(value) and field.fit(point[None])):
            return point, -np.inf
        step = field.means(point[None, : field.hyper_size])[0][0] - point
        for _ in range(50):
            [found] = field.log_densities((point + step)[None])
            if found > value - tolerance:
                break
            step /= 2
        else:
            break
        point, value, gain = point + step, found, found - value
        if gain < tolerance:
            break
    return point, value


def laplace_modes(field: Field, point: Array) -> list[Mode]:
    """Those of θ, the heaviest first. It leaves a stand-in fitted to that one."""
    modes = [_laplace_mode(field, point)]
    if not field.hyper_size:
        return modes
    [first], _ = field.means(modes[0].x[None])
    rises = rises_around(field.marginals, modes[0].x)
    if not len(rises):
        return modes
    tops = [first]
    for start in field.means(rises)[0]:
        with contextlib.suppress(Unsuitable):
            found = _laplace_mode(field, start)
            if all(
                min(m.squared_distance(found.x), found.squared_distance(m.x)) > 9 for m in modes
            ):
                modes.append(found)
                tops.append(field.means(found.x[None])[0][0])
    order = np.argsort([-mode.log_mass for mode in modes])
    field.fit(tops[order[0]][None])
    return [modes[at] for at in order]


def _laplace_mode(field: Field, point: Array) -> Mode:
    """It alternates between x and θ, and leaves a stand-in fitted."""
    d = field.hyper_size
    steps = _STEP * np.eye(d)

    def objective(theta: Array) -> tuple[float, Array]:
        values = field.marginals(theta + np.vstack([np.zeros(d), steps]))
        slope = (values[1:] - values[0]) / _STEP
        return (values[0] if np.isfinite(values).all() else -np.inf), slope

    for _ in range(_ROUNDS):
        point, value = conditional_mode(field, point, 1.0 + 0.01 * field.size)
        if not np.isfinite(value):
            raise Unsuitable("its density has no smooth peak near the priors' means")
        if field.rounding(point) > _ROUNDING:
            raise Unsuitable("effects so far from zero would lose digits")
        if not d:
            return Mode(point[:0], value, steps, value)
        before = objective(theta := point[:d])[0]
        found = lbfgs(objective, theta, np.ones(d, bool), tolerance=0.3, iterations=10 + d)
        [point], _ = field.means(found.x[None])
        if not found.value - before > 1 + d / 4:
            break
    slopes = np.array([objective(found.x + 10 * step)[1] - found.gradient for step in steps])
    values, vectors = np.linalg.eigh(np.nan_to_num(slopes + slopes.T) / (-20 * _STEP))
    factor = vectors / np.sqrt(np.maximum(np.abs(values), _WIDEST**-2))
    return Mode(found.x, found.value, factor, found.value + log_volume(factor))
