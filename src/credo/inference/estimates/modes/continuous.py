"""The highest of the maxima that are found from several starts."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from credo.distributions import Mixture
from credo.engines.optimise import Objective
from credo.engines.optimise.modes import Endpoint, Mode, ModeSearch, run_from
from credo.engines.starts import find_starts
from credo.errors import ModelError, NoOptimumError
from credo.graph import Array, Node, evaluate, total
from credo.inference.estimates.modes import nonexistence
from credo.inference.estimates.modes.boundaries import BoundedOptimum, rises_for_ever, settle
from credo.inference.estimates.modes.corners import CornerOptimum, Corners
from credo.inference.estimates.modes.problem import Problem
from credo.inference.settings import Settings
from credo.numerics.lbfgs import lbfgs
from credo.planner.ruggedness import signs_of

_HOPS = (5, 30, 300)  # In standard deviations, from the first maximum.
_CHEAP = 20_000  # The most outcomes and unknowns for which extra starts cost little.


@dataclass(eq=False, kw_only=True)
class Maximum(Mode):
    """A mode that may lie on a boundary or at a kink, or turn out to be no maximum at all."""

    found: BoundedOptimum
    corner: CornerOptimum | None = None
    #: Whether the density is infinite there, at a value that the model allows.
    infinite: bool = False
    error: NoOptimumError | None = None
    notes: list[str] = field(default_factory=list)


def starts_of(problem: Problem, count: int, init: Mapping[Node, Array]) -> Array:
    own = {
        old.node: new.node
        for old, new in zip(problem.joint.unknowns, problem.unknowns, strict=True)
    }
    given = {own[node]: value for node, value in init.items() if node in own}
    rng = np.random.default_rng(0)
    return find_starts(problem.coordinates, lambda x: problem.objective(x)[0], count, rng, given)


def _is_cheap(problem: Problem) -> bool:
    return len(problem.owner) + sum(each.node.size for each in problem.joint.outcomes) < _CHEAP


@np.errstate(all="ignore")
def highest_maximum(problem: Problem, init: Mapping[Node, Array]) -> Maximum:
    thorough = _is_cheap(problem) and not init
    first, *others = starts_of(problem, 4 if thorough else 1, init)
    search = ModeSearch(
        functools.partial(run_from, problem.objective, problem.logarithmic),
        lambda end: maximum_above(problem, problem.objective, end.start, end.x),
    )
    search.modes.append(maximum_above(problem, problem.objective, first, first))
    search.explore(others)
    if thorough and (maxima := _highest_first(search.modes)):
        search.explore(_hops(problem, maxima), floor=maxima[0].log_density)
    if not init:
        floor = max((m.log_density for m in search.modes if not m.error), default=-np.inf)
        search.explore(surveyed_modes(problem, total(problem.terms), floor))
    return _conclude(problem, search.modes)


def _highest_first(modes: list[Maximum]) -> list[Maximum]:
    return sorted((m for m in modes if not m.error), key=lambda mode: -mode.log_density)


def _hops(problem: Problem, maxima: list[Maximum]) -> Iterator[Array]:
    """Starts on either side of the highest maximum, ever further from it."""
    rng, found = np.random.default_rng(1), maxima[0].found
    if (factor := found.optimum.factor) is not None and factor.ndim == 2 and factor.size:
        for distance in _HOPS:
            move, direction = np.zeros(len(found.x)), rng.standard_normal(len(factor))
            move[found.movable] = distance * factor @ direction / np.linalg.norm(direction)
            move = np.where(problem.logarithmic, move.clip(-3, 3), move)
            yield from (found.x + move, found.x - move)


def surveyed_modes(problem: Problem, log_density: Node, floor: float = -np.inf) -> list[Array]:
    """The highest and the heaviest modes above `floor` that the sampler's search finds."""
    signs = signs_of(problem.joint, log_density)
    if not (signs.periodic or (signs.nonlinear and _is_cheap(problem))) or not len(problem.owner):
        return []
    from credo.inference.routes.surveying import survey_of

    survey = survey_of(problem.joint, problem.coordinates, log_density, signs, Settings())
    highest = sorted(survey.endpoints, key=lambda end: -end.log_density)[:1]
    found: list[Endpoint | Mode] = [*highest, *survey.peaks[:3]]
    return [each.x for each in found if each.log_density > floor + 1e-3]


@np.errstate(all="ignore")
def maximum_above(problem: Problem, objective: Objective, start: Array, x: Array) -> Maximum:
    """Finish a search that began at `start` and has come to `x`."""
    found, corner = settle(problem, objective, x), None
    if not found.optimum.converged and not problem.latent.any():
        corners = Corners(problem)
        if corners.found and (corner := corners.settle(start, found.x)):
            found, objective = corner.found, corner.objective
    rising, error = rises_for_ever(objective, found), None
    if rising.any():
        arrays = problem.at(list(problem.values.values()), found.x, found.pinned)
        there = dict(zip(problem.values, arrays, strict=True))
        if evaluate(problem.joint.log_density(), there) != np.inf:
            error = nonexistence.unbounded(problem, rising)
    if not error and not found.optimum.converged:
        error = nonexistence.irregular(problem, objective, start, found)
    infinite = bool(rising.any())
    return Maximum(found.x, found.value, found=found, corner=corner, infinite=infinite, error=error)


def _conclude(problem: Problem, modes: list[Maximum]) -> Maximum:
    maxima, highest = _highest_first(modes), max(modes, key=lambda mode: mode.log_density)
    if highest.error and not maxima:
        raise highest.error
    best = maxima[0]
    if highest.error and highest.log_density > best.log_density + 1e-3:
        # A mixture's component can always collapse onto one row. Nobody wants that answer.
        if not any(isinstance(outcome.dist, Mixture) for outcome in problem.joint.outcomes):
            raise highest.error
        best.notes.append("This is the highest regular maximum; a degenerate fit is higher.")
    if maxima[-1].log_density < best.log_density - 1e-3:
        best.notes.append("There are other, lower maxima. A higher one may have been missed.")
    return best


def rough_maximum(problem: Problem, start: Array | None) -> tuple[float, Array | None]:
    """About the local maximum above `start` or a fresh start, and where; -inf if there is none."""
    if start is None or not np.isfinite(problem.objective(start)[0]):
        try:
            [start] = starts_of(problem, 1, {})
        except ModelError:
            return -np.inf, None
    found = lbfgs(problem.objective, start, problem.logarithmic, tolerance=1e-4)
    return found.value, found.x
