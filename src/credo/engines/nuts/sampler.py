"""Several chains that share one warm-up."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from credo.compiler import Kernel
from credo.compiler.jit import announcing
from credo.compiler.kernel import aligned_empty
from credo.engines.nuts import chain, dynamics, tree
from credo.engines.nuts.metric import Metric, fit_metric
from credo.engines.threads import Crew
from credo.graph import Array

_TRAVEL, _MOST_TRAVELS = 25, 24
#: Draws of each chain between fits of the metric, and the depth that their trees may reach.
_WINDOWS = ((15, 5), (20, 6), (40, 7), (100, tree.DEEPEST))
_MOST_REPEATS = 12
_FINAL = 50
#: Below this cost of a gradient, whole trees are nearly free, and their draws are better.
_CHEAP_WORK = 3000


@dataclass(frozen=True)
class Stretch:
    """Consecutive draws of every chain, shaped (chain, draw, ...)."""

    points: Array
    gradients: Array
    statistics: dict[str, Array]

    def is_rising(self) -> bool:
        """Whether some chain's log density climbed by more than it would wander."""
        log_density, size = self.statistics["log_density"], self.points.shape[-1]
        third = log_density.shape[1] // 3
        climb = log_density[:, -third:].mean(axis=1) - log_density[:, third : 2 * third].mean(
            axis=1
        )
        return bool((climb > 3 + 2 * np.sqrt(size)).any())


class _Chain:
    def __init__(self, kernel: Kernel, start: Array, rng: np.random.Generator) -> None:
        self.workspace, self.rng, self.size = kernel.workspace(), rng, kernel.size
        self.width = -(-self.size // 8) * 8
        self.memory = _zeros(tree.SLOTS, dynamics.STATE_VECTORS, self.width)
        self.vectors = _zeros(3, self.width)
        self.done = np.zeros(16, np.int64)  # Long enough that two chains share no cache line.
        self.x[:] = self.centre[:] = start
        gradient = np.empty(self.size)
        self.workspace(np.array(start), gradient)
        self.scale[:] = np.clip(np.abs(gradient), 1e-2, 1e200) ** -0.5
        self.step_size = 0.25

    @property
    def x(self) -> Array:
        return self.memory[tree.CURRENT, dynamics.X, : self.size]

    @property
    def centre(self) -> Array:
        return self.vectors[0, : self.size]

    @property
    def scale(self) -> Array:
        return self.vectors[1, : self.size]

    def use(self, metric: Metric, centre: Array) -> None:
        self.centre[:], self.scale[:] = centre, metric.scale
        self.vectors[2, : len(metric.stretch)] = metric.stretch - 1
        self.vectors[2, len(metric.stretch) :] = 0
        self.memory[tree.CURRENT, dynamics.Z, : self.size] = metric.whiten(self.x - centre)


class Sampler:
    """NUTS on a compiled density. Each chain has its own generator, so threads change nothing."""

    def __init__(
        self,
        kernel: Kernel,
        starts: Array,
        rngs: Sequence[np.random.Generator],
        crew: Crew,
        target_accept: float = 0.8,
        max_depth: int = 10,
        has_walls: bool = False,
    ) -> None:
        self.kernel, self.crew = kernel, crew
        self.target_accept, self.max_depth, self.has_walls = target_accept, max_depth, has_walls
        self.chains = [_Chain(kernel, start, rng) for start, rng in zip(starts, rngs, strict=True)]
        self.metric = Metric.diagonal(np.ones(kernel.size))
        self.gradient_evaluations = 0
        self._matrix, self._rank, self._single_steps = _zeros(1, 8), 0, 0.0
        self._build()

    @property
    def transitions(self) -> int:
        """How many the chains have made in all. It can be read while they run."""
        return sum(int(each.done[0]) for each in self.chains)

    @property
    def points(self) -> Array:
        return np.array([each.x for each in self.chains])

    def warm_up(self) -> None:
        self.travel()
        self.adapt()
        self.settle()

    def travel(self) -> Stretch:
        """Let each chain find its own way and scales, until none is still climbing."""
        for leg in range(_MOST_TRAVELS):
            stretch = self._run(_TRAVEL, min(4 + leg // 2, 7), search=True, travelling=True)
            if not stretch.is_rising():
                break
        self.metric = Metric.diagonal(np.median([each.scale for each in self.chains], axis=0))
        self._refit(stretch.points[:, _TRAVEL // 2 :], stretch.gradients[:, _TRAVEL // 2 :])
        return stretch

    def adapt(self, windows: Sequence[tuple[int, int]] = _WINDOWS) -> Stretch:
        """Refit the metric to the pooled draws of ever longer windows."""
        repeats, at, earlier = 0, 0, None
        while True:
            length, depth = windows[at]
            stretch = self._run(length, depth + repeats // 2, search=True, adapt=True)
            points, gradients = stretch.points, stretch.gradients
            rising = stretch.is_rising() and repeats < _MOST_REPEATS
            if earlier is not None and not rising:
                points = np.concatenate([earlier.points, points], axis=1)
                gradients = np.concatenate([earlier.gradients, gradients], axis=1)
            self._refit(points, gradients)
            if rising:
                repeats, earlier = repeats + 1, None
            elif at + 1 == len(windows) or (at and self._is_nearly_normal(stretch)):
                return stretch
            else:
                at, earlier = at + 1, stretch if at else None

    def settle(self, length: int = _FINAL) -> None:
        """Tune the step size to the final metric. Nothing adapts after this."""
        stretch = self._run(length, self.max_depth, search=True, adapt=True)
        steps = np.array([each.step_size for each in self.chains])
        if steps.max() < 2 * steps.min():  # They estimate one number, unless they are far apart.
            for each in self.chains:
                each.step_size = float(np.exp(np.log(steps).mean()))
        dear = self.kernel.work > _CHEAP_WORK
        self._single_steps = 0.875 if dear and self._is_nearly_normal(stretch) else 0.0

    def draw(self, length: int, thin: int = 1, gradients: bool = False) -> Stretch:
        """`length` more draws of each chain, keeping one transition in `thin`."""
        return self._run(length, self.max_depth, thin=thin, gradients=gradients)

    def _is_nearly_normal(self, stretch: Stretch) -> bool:
        full_steps = min(each.step_size for each in self.chains) > 0.9 * chain.QUARTER_TURN
        return full_steps and stretch.statistics["acceptance"].mean() > 0.87

    def _refit(self, points: Array, gradients: Array) -> None:
        metric = self.metric = fit_metric(points, gradients, self.metric.scale, self.kernel.work)
        centres = points.mean(axis=1) + metric.covariance_times(gradients.mean(axis=1))
        shared = centres.mean(axis=0)
        if (metric.whiten(centres - shared) ** 2).sum(axis=1).max() < 9 + 4 * self.kernel.size:
            centres[:] = shared
        size, width = self.kernel.size, self.chains[0].width
        if metric.is_dense:
            transposed = metric.stretched(np.eye(size), 1) * metric.scale
            self._matrix, self._rank = _zeros(2 * width, width), dynamics.DENSE
            self._matrix[:size, :size], self._matrix[width : width + size, :size] = (
                transposed,
                transposed.T,
            )
        else:
            self._rank = -(-len(metric.stretch) // 4) * 4
            self._matrix = _zeros(self._rank + 1, width)
            self._matrix[: len(metric.stretch), :size] = metric.directions
        for each, centre in zip(self.chains, centres, strict=True):
            each.use(metric, centre)

    def _build(self) -> None:
        """Load the compiled sampler on this thread, where Ctrl-C can reach it."""
        if not chain.run.signatures:
            stage = chain.Stage(0.1, 0.8, 1, 0.0, 1, False, False, False, False)
            empty = np.zeros((0, self.kernel.size))
            with announcing("its sampler"):
                self._advance(self.chains[0], stage, empty, empty, empty)

    def _advance(self, one: _Chain, stage: chain.Stage, *outputs: Array) -> tuple[float, int]:
        space = one.workspace
        return chain.run(
            space.address, space.table, one.vectors, self._matrix, self._rank, one.memory,
            stage, *outputs, self.crew.stop, one.done, one.rng,
        )  # fmt: skip

    def _run(
        self,
        length: int,
        depth: int,
        *,
        thin: int = 1,
        gradients: bool = True,
        search: bool = False,
        adapt: bool = False,
        travelling: bool = False,
    ) -> Stretch:
        count, size = len(self.chains), self.kernel.size
        points = np.empty((count, length, size))
        slopes = np.empty((count, length if gradients else 0, size))
        statistics = np.zeros((count, length, len(chain.STATISTICS)))
        single_steps = 0.0 if adapt or travelling else self._single_steps
        jobs = []
        for at, one in enumerate(self.chains):
            stage = chain.Stage(
                one.step_size, float(self.target_accept), min(depth, self.max_depth), single_steps,
                thin, self.has_walls, search, adapt, travelling,
            )  # fmt: skip
            jobs.append(
                functools.partial(self._advance, one, stage, points[at], slopes[at], statistics[at])
            )
        for one, (step_size, spent) in zip(self.chains, self.crew.run(jobs), strict=True):
            one.step_size = step_size
            self.gradient_evaluations += spent
        return Stretch(
            points, slopes, dict(zip(chain.STATISTICS, np.moveaxis(statistics, -1, 0), strict=True))
        )


def _zeros(*shape: int) -> Array:
    array = aligned_empty(int(np.prod(shape))).reshape(shape)
    array[...] = 0
    return array
