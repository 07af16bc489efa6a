"""The highest of the maxima that are found from several starts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from credo.engines.optimise import Objective, climb
from credo.engines.starts import find_starts
from credo.errors import ModelError, NoOptimumError
from credo.graph import Array, Node, evaluate
from credo.inference.estimates.modes import absence
from credo.inference.estimates.modes.boundaries import Peak, rises_for_ever, settle
from credo.inference.estimates.modes.corners import CornerPeak, Corners
from credo.inference.estimates.modes.scanning import higher_along_axes
from credo.inference.estimates.modes.surface import Surface

_HOPS = (5, 30, 300)  # In standard deviations, from the first maximum.
_CHEAP = 20_000  # The most outcomes and unknowns for which extra starts cost little.


@dataclass(frozen=True, eq=False)
class Mode:
    peak: Peak
    log_density: float
    corner: CornerPeak | None = None
    notes: list[str] = field(default_factory=list)


def starts_of(surface: Surface, count: int, init: Mapping[Node, Array]) -> Array:
    own = {
        old.node: new.node
        for old, new in zip(surface.joint.unknowns, surface.unknowns, strict=True)
    }
    given = {own[node]: value for node, value in init.items() if node in own}
    rng = np.random.default_rng(0)
    return find_starts(surface.coordinates, lambda x: surface.objective(x)[0], count, rng, given)


@np.errstate(all="ignore")
def highest_mode(surface: Surface, init: Mapping[Node, Array]) -> Mode:
    size = len(surface.owner) + sum(outcome.node.size for outcome in surface.joint.outcomes)
    explore = size < _CHEAP and not init
    starts = starts_of(surface, 4 if explore else 1, init)
    search = _Search(surface, surface.objective)
    for start in starts:
        search.start_from(start)
    if explore and search.modes:
        for start in _hops(surface, search.best.peak):
            search.start_from(start, only_if_higher=True)
        for start in higher_along_axes(surface, [mode.peak.x for mode in search.modes]):
            search.start_from(start, only_if_higher=True)
    return search.conclude()


@np.errstate(all="ignore")
def mode_above(surface: Surface, objective: Objective, start: Array) -> Mode:
    search = _Search(surface, objective)
    search.start_from(start)
    return search.conclude()


def _hops(surface: Surface, peak: Peak) -> Iterator[Array]:
    """Starts on either side of a maximum, ever further from it."""
    rng, factor = np.random.default_rng(1), peak.optimum.factor
    if factor is not None and factor.ndim == 2 and factor.size:
        for distance in _HOPS:
            move, direction = np.zeros(len(peak.x)), rng.standard_normal(len(factor))
            move[peak.movable] = distance * factor @ direction / np.linalg.norm(direction)
            move = np.where(surface.logarithmic, move.clip(-3, 3), move)
            yield from (peak.x + move, peak.x - move)


class _Search:
    def __init__(self, surface: Surface, objective: Objective) -> None:
        self.surface, self.objective = surface, objective
        self.modes: list[Mode] = []
        self.failures: list[tuple[float, NoOptimumError]] = []
        self._seen: list[float] = []

    @property
    def best(self) -> Mode:
        return max(self.modes, key=lambda mode: mode.peak.value)

    def start_from(self, start: Array, only_if_higher: bool = False) -> None:
        surface, x = self.surface, start
        if self._seen:  # A rough climb shows whether this start leads anywhere new.
            rough = climb(self.objective, start, surface.logarithmic, tolerance=1e-3)
            lower = only_if_higher and rough.value < self.best.peak.value
            if lower or np.abs(np.subtract(self._seen, rough.value)).min() < 1e-4:
                return
            x = rough.x
        peak, corner, objective = settle(surface, self.objective, x), None, self.objective
        if not peak.optimum.converged and not surface.latent.any():
            corners = Corners(surface)
            if corners.found and (corner := corners.settle(start, peak.x)):
                peak, objective = corner.peak, corner.objective
        self._seen.append(peak.value)
        try:
            self.modes.append(Mode(peak, self._height(objective, start, peak), corner))
        except NoOptimumError as error:
            self.failures.append((peak.value, error))

    def _height(self, objective: Objective, start: Array, peak: Peak) -> float:
        surface = self.surface
        if (rising := rises_for_ever(objective, peak)).any():
            # An infinite density at a value that the model allows is a mode like any other.
            arrays = surface.at(list(surface.values.values()), peak.x, peak.pinned)
            there = evaluate(
                surface.joint.log_density(), dict(zip(surface.values, arrays, strict=True))
            )
            if there != np.inf:
                absence.unbounded(surface, rising)
        if not peak.optimum.converged:
            absence.irregular(surface, objective, start, peak)
        return np.inf if rising.any() else peak.value

    def conclude(self) -> Mode:
        height, error = max(self.failures, key=lambda pair: pair[0], default=(-np.inf, None))
        if error is not None and not self.modes:
            raise error
        best = self.best
        if error is not None and height > best.peak.value + 1e-3:
            # A mixture's component can always collapse onto one row. Nobody wants that answer.
            if all(outcome.dist.family != "Mixture" for outcome in self.surface.joint.outcomes):
                raise error
            best.notes.append("This is the highest regular maximum; a degenerate fit is higher.")
        if any(mode.peak.value < best.peak.value - 1e-3 for mode in self.modes):
            best.notes.append("There are other, lower maxima. A higher one may have been missed.")
        return best


def rough_height(surface: Surface, start: Array | None) -> tuple[float, Array | None]:
    """About the local maximum above `start` or a fresh start, and where; -inf if there is none."""
    if start is None or not np.isfinite(surface.objective(start)[0]):
        try:
            start = starts_of(surface, 1, {})[0]
        except ModelError:
            return -np.inf, None
    found = climb(surface.objective, start, surface.logarithmic, tolerance=1e-4)
    return found.value, found.x
