"""Maximise, holding at its limit each logarithm or logit that does best there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.engines.optimise import Objective, Optimum, maximise, restrict
from credo.graph import Array
from credo.inference.estimates.modes.problem import Problem
from credo.numerics.lbfgs import REACH, rounding

_ONE_BY_ONE = 60  # The most bounded coordinates that are tried separately.
_SCAN = np.arange(-45.0, 46.0, 3.0)


@dataclass(frozen=True, eq=False)
class BoundedOptimum:
    x: Array
    #: The search over the `movable` coordinates.
    optimum: Optimum
    movable: Array
    #: The coordinates at a limit, and those that have no effect there.
    pinned: Array
    idle: Array

    @property
    def value(self) -> float:
        return self.optimum.value


@np.errstate(all="ignore")
def settle(
    problem: Problem, objective: Objective, start: Array, held: Array | None = None
) -> BoundedOptimum:
    """The local maximum above `start`, over the coordinates that are neither latent nor `held`."""
    x = start.copy()
    allowed = ~problem.latent if held is None else ~problem.latent & ~held
    pinned, idle = np.zeros(len(x), bool), np.zeros(len(x), bool)
    for _ in range(20):
        movable = allowed & ~pinned & ~idle
        part = restrict(objective, x, movable)
        optimum = maximise(part, x[movable], problem.logarithmic[movable], noise=problem.noise)
        x[movable] = optimum.x
        x = np.where(problem.logarithmic, x.clip(-REACH, REACH), x)
        found = BoundedOptimum(x.copy(), optimum, movable, pinned.copy(), idle.copy())
        few = (problem.logarithmic & allowed).sum() <= _ONE_BY_ONE
        changed = (_pin_each if few else _pin_together)(problem, objective, x, allowed, pinned)
        if not changed and not optimum.converged and pinned.any() and few:
            changed = _mark_idle(problem, objective, x, movable, idle)
        if not changed:
            break
    return found


def _tolerance(problem: Problem, value: float) -> float:
    return 1e-10 + 10 * rounding(value) + problem.noise


def _moved(objective: Objective, x: Array, where: Array | int, to: Array | float) -> float:
    point = x.copy()
    point[where] = to
    return objective(point)[0]


def _limit(objective: Objective, x: Array, where: Array | int, side: int) -> tuple[float, float]:
    """The farthest position at which formulas do not overflow, and the value there."""
    for reach in (REACH, REACH / 4, REACH / 10):
        if np.isfinite(value := _moved(objective, x, where, side * reach)):
            break
    return side * reach, value


def _pin_each(
    problem: Problem, objective: Objective, x: Array, allowed: Array, pinned: Array
) -> bool:
    """Pin coordinates that do as well at a limit, and release those that do better inside."""
    changed, value = False, objective(x)[0]
    for side, limited in problem.limits.items():
        for at in np.flatnonzero(limited & allowed).tolist():
            tolerance = _tolerance(problem, value)
            position, edge = _limit(objective, x, at, side)
            if edge < value - tolerance or (pinned[at] and x[at] * side < 0):
                continue
            # The gradient vanishes near a limit whether or not it is a maximum, so look inside.
            inside = _scan(objective, x, at, side, max(edge, value), tolerance)
            if max(inside) > max(edge, value) + tolerance:
                x[at], value = -side * _SCAN[np.argmax(inside)], max(inside)
                pinned[at], changed = False, True
            elif min(inside) < edge - tolerance and not pinned[at]:
                x[at], value, pinned[at], changed = position, edge, True, True
    return changed


def _scan(
    objective: Objective, x: Array, at: int, side: int, best: float, tolerance: float
) -> list[float]:
    """Values from a limit inwards, until they have fallen for good."""
    values = []
    for position in -side * _SCAN:
        values.append(_moved(objective, x, at, position))
        if (values[-1] < best - 30 and values[-1] < values[0] - tolerance) or values[-1] == -np.inf:
            break
    return values


def _pin_together(
    problem: Problem, objective: Objective, x: Array, allowed: Array, pinned: Array
) -> bool:
    """The same for many coordinates: those whose gradient still points outwards, further out."""
    changed, value = False, objective(x)[0]
    for side, limited in problem.limits.items():
        for owner in np.unique(problem.owner[limited & allowed & ~pinned]):
            tried = limited & allowed & ~pinned & (problem.owner == owner) & (side * x > 5)
            outward = tried & (side * objective(x + 2.0 * side * tried)[1] >= 0)
            if outward.any():
                position, edge = _limit(objective, x, outward, side)
                if edge >= value - _tolerance(problem, value):
                    x[outward], value, pinned[outward], changed = position, edge, True, True
    return changed


def _mark_idle(
    problem: Problem, objective: Objective, x: Array, movable: Array, idle: Array
) -> bool:
    """At a boundary some coordinates may stop mattering, as a correlation does at zero scale."""
    value, before = objective(x)[0], idle.sum()
    for at in np.flatnonzero(movable)[:_ONE_BY_ONE]:
        others = [_moved(objective, x, at, to) for to in (0.0, 1.0, x[at] / 2, 2 * x[at])]
        idle[at] = np.abs(np.subtract(others, value)).max() < _tolerance(problem, value)
    x[idle] = 0.0
    return bool(idle.sum() > before)


def rises_for_ever(objective: Objective, found: BoundedOptimum) -> Array:
    """The pinned coordinates, if the density has no limit as they approach theirs."""
    nearer = np.sign(found.x) * (np.abs(found.x) - 10)
    gradient = objective(found.x)[1]
    if (
        found.pinned.any()
        and found.value - _moved(objective, found.x, found.pinned, nearer[found.pinned]) > 1e-4
    ):
        return found.pinned & (gradient * np.sign(found.x) > 1e-7)
    return np.zeros(len(found.x), bool)
