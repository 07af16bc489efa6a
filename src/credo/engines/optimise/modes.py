"""The search for a density's modes from many starts, for the sampler, VI, Laplace and MAP alike.

A search keeps what it has found, so more starts can be explored at any time and from any source.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from credo.graph import Array
from credo.numerics.hessian import Gradients, negative_hessian
from credo.numerics.lbfgs import Objective, lbfgs

_LARGEST_HESSIAN = 60


class Endpoint(NamedTuple):
    """Where one run of an optimiser ended."""

    start: Array
    x: Array
    log_density: float
    gradient: Array
    #: Rough standard deviations.
    scale: Array
    #: Which of the known modes it was stopped on the flank of, or -1.
    basin: int = -1


@dataclass(eq=False)
class Mode:
    x: Array
    log_density: float
    #: F, with F F' the inverse of minus the Hessian; a vector if that is diagonal or only a guess.
    factor: Array | None = None
    #: By Laplace's approximation. NaN if the mode is not known to be regular.
    log_mass: float = math.nan
    #: The runs that led here, and so how often this mode has been found.
    endpoints: list[Endpoint] = field(default_factory=list)

    @property
    def regular(self) -> bool:
        return not math.isnan(self.log_mass)

    def squared_distance(self, x: Array) -> float:
        """In standard deviations. Without a `factor`, only the log density can tell modes apart."""
        return 0.0 if self.factor is None else float(self.squared_distances(x))

    def squared_distances(self, points: Array) -> Array:
        """Of points whose coordinates lie along the last axis."""
        assert self.factor is not None
        gaps = points - self.x
        z = gaps / self.factor if self.factor.ndim == 1 else gaps @ self.whitener.T
        return (z**2).sum(axis=-1)

    @functools.cached_property
    def whitener(self) -> Array:
        assert self.factor is not None
        return np.linalg.inv(self.factor)


def log_volume(factor: Array) -> float:
    """The log integral of a Gaussian with this factor and a maximum of 1."""
    log_det = np.log(factor).sum() if factor.ndim == 1 else np.linalg.slogdet(factor)[1]
    return float(log_det) + len(factor) / 2 * math.log(math.tau)


def laplace_mode(gradients: Gradients, end: Endpoint) -> Mode:
    """The mode near an endpoint, from one cheap Hessian there. In high dimensions none is taken."""
    size = len(end.x)
    if size > _LARGEST_HESSIAN:
        return Mode(end.x, end.log_density)
    hessian = negative_hessian(gradients, end.x, np.diag(end.scale), 1e-4, end.gradient)
    try:
        factor = end.scale[:, None] * np.linalg.inv(np.linalg.cholesky(hessian)).T
    except np.linalg.LinAlgError:
        return Mode(end.x, end.log_density, end.scale / np.sqrt(np.abs(np.diag(hessian))))
    # A promise of much more than the optimiser's stopping rule leaves is not to be believed.
    still_to_gain = min(0.5 * ((end.gradient @ factor) ** 2).sum(), size)
    return Mode(
        end.x, end.log_density, factor, end.log_density + still_to_gain + log_volume(factor)
    )


def run_from(objective: Objective, logarithmic: Array, starts: Iterable[Array]) -> list[Endpoint]:
    """L-BFGS from each start, far enough to tell which mode it leads to."""
    ends = [(x, lbfgs(objective, x, logarithmic, tolerance=1e-3)) for x in starts]
    return [Endpoint(x, *end, np.ones(len(x))) for x, end in ends]


M = TypeVar("M", bound=Mode)


class ModeSearch(Generic[M]):
    """`optimise` runs from each start, and `describe` examines an endpoint at no known mode.

    With `early`, the optimiser stops in a mode's bulk, and not at its top.
    """

    def __init__(
        self,
        optimise: Callable[[Sequence[Array]], Iterable[Endpoint]],
        describe: Callable[[Endpoint], M],
        *,
        early: bool = False,
        most: float = math.inf,
    ) -> None:
        self._optimise, self._describe, self._early, self._most = optimise, describe, early, most
        self.modes: list[M] = []
        self.endpoints: list[Endpoint] = []

    @np.errstate(all="ignore")
    def explore(self, starts: Iterable[Array], floor: float = -math.inf) -> None:
        """Run from each start, and `assign` the runs."""
        self.assign(self._optimise(list(starts)), floor)

    def assign(self, ends: Iterable[Endpoint], floor: float = -math.inf) -> None:
        """Give each run to a mode, unless it ends below `floor`."""
        ends = sorted(ends, key=lambda end: -end.log_density)
        self.endpoints += ends
        if self._early:
            floor = max(floor, self.typical_best - _depth(len(ends[0].x)))
        room = len(self.modes) + self._most
        for end in (end for end in ends if end.log_density >= floor):
            mode = next((mode for mode in self._nearest(end) if self._leads_to(end, mode)), None)
            if mode is None and len(self.modes) < room and self._could_matter(end):
                self.modes.append(mode := self._describe(end))
            if mode is not None:
                mode.endpoints.append(end)

    @property
    def typical_best(self) -> float:
        """The upper quartile of the runs, since the highest may be in a spike of no mass."""
        values = sorted(end.log_density for end in self.endpoints)
        return values[-1 - len(values) // 4]

    def _nearest(self, end: Endpoint) -> Iterable[M]:
        """The modes that a run may have ended in."""
        return self.modes

    def _could_matter(self, end: Endpoint) -> bool:
        return True

    def _leads_to(self, end: Endpoint, mode: M) -> bool:
        size, drop = len(end.x), mode.log_density - end.log_density
        if mode.factor is None:
            return abs(drop) < (_depth(size) if self._early else 1e-4)
        # A run that stopped early is on this mode's side, unless it is far higher than that is.
        reach = 8 * drop + 50 + 5 * size if self._early else 1.0
        return not mode.squared_distance(end.x) > reach

    def weighty(self, negligible: float) -> list[M]:
        """The modes, but for those with less than exp(-`negligible`) of the heaviest's mass."""
        best = max((m for m in self.modes if m.regular), key=lambda m: m.log_mass, default=None)
        # Where there is no estimate of a mass, the log density must do.
        floor = (best.log_density if best else self.typical_best) - negligible
        return [
            mode
            for mode in self.modes
            if (best and mode.log_mass >= best.log_mass - negligible)
            or (not mode.regular and mode.log_density >= floor - len(mode.x))
        ]


def _depth(size: int) -> float:
    """How far below a mode a run may end, and still be in its bulk."""
    return 30 + 3 * size


def in_bulk(mode: Mode) -> list[Endpoint]:
    """The runs that came close enough to a mode for a chain to start where they ended."""
    floor = max(end.log_density for end in mode.endpoints) - _depth(len(mode.x))
    return [end for end in mode.endpoints if end.log_density >= floor]
