"""The warm-up that the chains share, and their draws after it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from credo.engines.nuts.chain import GLIDE_SHARE, LEAPFROG, QUARTER_TURN, ROTATION, Stage
from credo.engines.nuts.chains import Chains
from credo.engines.nuts.metric import STEP_WORK, Metric, fit_metric
from credo.engines.nuts.stretch import Stretch
from credo.engines.nuts.tree import DEEPEST
from credo.graph import Array

_TRAVEL, _MOST_TRAVELS = 21, 24
#: Draws of each chain between fits of the metric, and the depth that their trees may reach.
_WINDOWS = ((15, 5), (21, 6), (40, 7), (100, DEEPEST))
_MOST_REPEATS, _FINAL = 12, 48
#: The most transitions for each tree: in the later windows, the final stretch, and after warm-up.
_WINDOW_CYCLE, _FINAL_CYCLE, _CYCLE = 4, 3, 20
#: Glides rotate only if that allows steps so much longer, since it errs more in the tails.
_ROTATION_GAIN = 1.4

#: Given warm-up draws, it may change the density's coordinates, and return the draws in the new.
Retune = Callable[[Array], "Array | None"]


@dataclass
class Tuning:
    target_accept: float
    max_depth: int
    #: The change of energy beyond which a step is split.
    tolerance: float = 2.0
    has_walls: bool = False
    has_jumps: bool = False


class Sampler:
    def __init__(self, chains: Chains, tuning: Tuning) -> None:
        self.chains, self.tuning, self.kernel = chains, tuning, chains.kernel
        self.metric = Metric.diagonal(np.ones(self.kernel.size))
        #: The rough cost of a step and of a transition, in the units of `Kernel.work`.
        self.step_work, self.transition_work = self.kernel.work + STEP_WORK, math.inf
        #: A guess at that of the slowest quantity, from one transition to the next.
        self.autocorrelation = 1.0
        self._settled = self._stage(1, LEAPFROG, LEAPFROG)._replace(adapt=False)

    def warm_up(self, retune: Retune | None = None) -> None:
        """Find the bulk, the metric and the pace. Nothing adapts after this."""
        travelled = self._travel()
        self.metric = Metric.diagonal(np.sort(self.chains.scales, axis=0)[len(self.chains) // 2])
        late = slice(_TRAVEL // 2, None)
        self.refit(travelled.points[:, late], travelled.gradients[:, late], retune)
        repeats, at, earlier = 0, 0, None
        while at < len(_WINDOWS):
            length, depth = _WINDOWS[at]
            cycle = self._cycle(self.chains.paces[:, ROTATION].min(), _WINDOW_CYCLE if at else 1)
            stage = self._stage(cycle, ROTATION, ROTATION, depth + repeats // 2)
            stretch = self.chains.run(stage, length)
            rising = stretch.is_rising() and repeats < _MOST_REPEATS
            pooled = stretch if earlier is None or rising else earlier.then(stretch)
            moved = self.refit(
                pooled.points, pooled.gradients, retune if rising or at == 1 else None
            )
            if at and not rising and self._is_well_fitted(stretch):
                break
            earlier = stretch if at and not (rising or moved) else None
            repeats, at = repeats + rising, at + (not rising)
        self.settle()

    def _travel(self) -> Stretch:
        """Let each chain find its own way and scales, until none is climbing any more."""
        for leg in range(_MOST_TRAVELS):
            # The rotation needs a centre. Until there is a metric, a step that is too long is
            # cheaper to lose than to split.
            stage = self._stage(1, LEAPFROG, LEAPFROG, min(4 + leg // 2, 7))
            stretch = self.chains.run(stage._replace(tolerance=math.inf, travelling=True), _TRAVEL)
            if not stretch.is_rising():
                break
        return stretch

    def refit(
        self, points: Array, gradients: Array | None = None, retune: Retune | None = None
    ) -> bool:
        """Fit the metric to draws that end where the chains are. True if `retune` moved them."""
        moved = retune(points) if retune else None
        if moved is not None:
            points, gradients = moved, None
        if gradients is None:
            gradients = self.chains.gradients_at(points)
        metric = self.metric = fit_metric(points, gradients, self.metric.scale, self.kernel.work)
        centres = points.mean(axis=1) + metric.covariance_times(gradients.mean(axis=1))
        shared = centres.mean(axis=0)
        if (metric.whiten(centres - shared) ** 2).sum(axis=1).max() < 9 + 4 * self.kernel.size:
            centres[:] = shared
        self.chains.adopt(metric, centres, points[:, -1])
        return moved is not None

    def settle(self) -> None:
        """Tune the pace to the metric, and choose how to move from now on.

        The rotation wins near a Gaussian, but far out in a heavy tail it errs where the leapfrog
        is exact. So trees always leap.
        """
        chains, paces = self.chains, self.chains.paces
        paces[:, LEAPFROG] = 0.8 * paces[:, ROTATION]
        chains.paces = paces
        chains.run(self._stage(_FINAL_CYCLE, LEAPFROG, ROTATION), _FINAL)
        paces = chains.paces
        typical = np.exp(np.log(paces).mean(axis=0))
        leap, turn, duration = typical.tolist()
        # The chains' paces estimate the same numbers, unless they are far apart.
        chains.paces = np.where(paces.max(axis=0) < 3 * paces.min(axis=0), typical, paces)

        integrator = ROTATION if turn > _ROTATION_GAIN * leap else LEAPFROG
        stage = self._stage(self._cycle(leap, _CYCLE), LEAPFROG, integrator)
        # Where the curvature varies, some far shorter steps let a chain in and out of narrow parts.
        shortest = min(max(self._regularity(leap), 0.1), stage.shortest_step)
        self._settled = stage._replace(adapt=False, shortest_step=shortest)
        tree = duration / GLIDE_SHARE / leap
        glide = max(duration / typical[integrator], 1)
        self.transition_work = self.step_work * (glide + (tree - glide) / stage.cycle)
        self.autocorrelation = min(0.15 * glide**2, 0.35)

    def _regularity(self, step_size: float) -> float:
        """Above 1 for a normal. Far less means that the curvature varies, as in a funnel."""
        return float(step_size * self.kernel.size**0.25)

    def _cycle(self, step_size: float, longest: int) -> int:
        """Transitions for each tree. If the curvature varies, only a tree knows how far to go."""
        return min(max(int(_CYCLE * self._regularity(step_size) ** 4), 1), longest)

    def draw(self, length: int, thin: int = 1) -> Stretch:
        """`length` more draws of each chain, keeping one transition in `thin`."""
        return self.chains.run(self._settled._replace(thin=thin), length)

    def _is_well_fitted(self, stretch: Stretch) -> bool:
        """Whether the posterior is nearly normal, or regular and small beside this window."""
        step_size, acceptance = (
            self.chains.paces[:, ROTATION].min(),
            stretch.statistics["acceptance"],
        )
        normal = step_size > 0.85 * QUARTER_TURN and acceptance.mean() > 0.85
        plenty = acceptance.size > 100 + 6 * self.kernel.size
        return bool(normal or (plenty and self._regularity(step_size) > 0.9))

    def _stage(self, cycle: int, trees: int, glides: int, depth: int = DEEPEST) -> Stage:
        """A stage that adapts, with these integrators for its trees and its glides."""
        tuning = self.tuning
        # Across a jump in the density splitting never helps, and in the first window seldom.
        splits = depth > _WINDOWS[0][1] and not tuning.has_jumps
        return Stage(
            cycle=cycle,
            tree_integrator=trees,
            glide_integrator=glides,
            target_accept=float(tuning.target_accept),
            shortest_step=0.85,
            max_depth=min(depth, tuning.max_depth),
            thin=1,
            tolerance=tuning.tolerance if splits else math.inf,
            has_walls=tuning.has_walls,
            adapt=True,
            travelling=False,
        )
