"""Several chains that share one warm-up."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.compiler.jit import announcing
from credo.compiler.kernel import aligned_empty
from credo.engines.kernels import AnyKernel
from credo.engines.nuts import chain, dynamics, tree
from credo.engines.nuts.climb import climb
from credo.engines.nuts.metric import STEP_WORK, Metric, fit_metric
from credo.engines.nuts.modes import Climbs, choose_starts
from credo.engines.nuts.shipping import Errand
from credo.engines.threads import Crew
from credo.graph import Array

_CLIMBS, _CLIMBING = 16, 300  # Trial starts, and the gradients that a chain may spend on them.
_TRAVEL, _MOST_TRAVELS = 21, 24
#: Draws of each chain between fits of the metric, and the depth that their trees may reach.
_WINDOWS = ((15, 5), (21, 6), (40, 7), (100, tree.DEEPEST))
_MOST_REPEATS = 12
_FINAL = 40
#: Below this cost of a gradient, whole trees are nearly free, and their draws are better.
_CHEAP_WORK = 20_000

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
        gain = log_density[:, -third:].sum(axis=1) - log_density[:, third : 2 * third].sum(axis=1)
        return bool(gain.max() / third > 3 + 2 * math.sqrt(size))

    def thinned(self, factor: int) -> Stretch:
        """One draw in `factor`, ending with the last. It counts all steps and divergences."""
        length = self.points.shape[1]
        kept = np.arange((length - 1) % factor, length, factor)
        statistics = {name: column[:, kept] for name, column in self.statistics.items()}
        for name in ("steps", "diverged"):
            statistics[name] = np.diff(self.statistics[name].cumsum(axis=1)[:, kept], prepend=0)
        return Stretch(self.points[:, kept], self.gradients[:, :0], statistics)

    def then(self, later: Stretch) -> Stretch:
        statistics = {
            name: np.hstack([x, later.statistics[name]]) for name, x in self.statistics.items()
        }
        return Stretch(
            np.hstack([self.points, later.points]),
            np.hstack([self.gradients, later.gradients]),
            statistics,
        )


class _Chain:
    """The memory of one chain."""

    def __init__(self, kernel: AnyKernel, rng: np.random.Generator) -> None:
        self.workspace, self.rng = kernel.workspace(), rng
        size, self.width = kernel.size, -(-kernel.size // 8) * 8
        self.memory = _zeros(tree.SLOTS, dynamics.STATE_VECTORS, self.width)
        self.vectors = _zeros(3, self.width)
        self.done = np.zeros(16, np.int64)  # Long enough that two chains share no cache line.
        self.x, self.z = (self.memory[tree.CURRENT, at, :size] for at in (dynamics.X, dynamics.Z))
        self.centre, self.scale, self.stretch = (
            self.vectors[0, :size],
            self.vectors[1, :size],
            self.vectors[2],
        )
        self.rotation, self.leapfrog = 0.5, 0.25  # Step sizes.

    def gradients_at(self, points: Array) -> Array:
        gradients, space = np.empty(points.shape), self.workspace
        chain.evaluate_each(space.address, space.table, np.ascontiguousarray(points), gradients)
        return gradients


class Sampler:
    """NUTS on a compiled density. Each chain has its own generator, so threads change nothing."""

    def __init__(
        self, kernel: AnyKernel, rngs: Sequence[np.random.Generator], crew: Crew, tuning: Tuning
    ) -> None:
        self.kernel, self.crew, self.tuning = kernel, crew, tuning
        self.chains = [_Chain(kernel, rng) for rng in rngs]
        self.metric = Metric.diagonal(np.ones(kernel.size))
        self.gradient_evaluations = 0
        self.transition_work = math.inf
        self._matrix, self._rank = _zeros(1, 8), 0
        self._shares = 1.0, 0.0  # Of transitions that leap, and that are a single rotation.
        #: An executor for the draws after warm-up, and the density as an `Errand` takes it.
        self.elsewhere: tuple[Any, Any] | None = None
        self._build()

    @property
    def transitions(self) -> int:
        """How many the chains have made in all. It can be read while they run."""
        return sum(int(each.done[0]) for each in self.chains)

    @property
    def step_work(self) -> float:
        """The rough cost of one step, in the units of `Kernel.work`."""
        return self.kernel.work + STEP_WORK

    def start(self, scatter: Callable[[int], Array]) -> tuple[int, int]:
        """Climb from points that `scatter` gives, and start the chains on the way up.

        Returns how many climbs were made, and how many led only to a negligible mode.
        """
        count = len(self.chains)
        found = self._climb(scatter(count * -(-_CLIMBS // count)), _CLIMBING)
        chosen, passed_over = choose_starts(found, self._gradients_here, count)
        if 2 * passed_over > len(
            found.points
        ):  # So rugged that the best mode may not be among them.
            more = self._climb(scatter(count * -(-2 * _CLIMBS // count)), 4 * _CLIMBING)
            found = Climbs(*map(np.concatenate, zip(found, more, strict=True)))
            chosen, passed_over = choose_starts(found, self._gradients_here, count)
        points, _, variances = found
        for each, at in zip(self.chains, chosen, strict=True):
            each.x[:] = each.centre[:] = points[at]
            each.scale[:] = np.sqrt(variances[at])
        return len(points), passed_over

    def _climb(self, points: Array, budget: int) -> Climbs:
        """Each chain climbs twice, and goes on until `budget` is spent."""
        count, heights, variances = (
            len(self.chains),
            np.full(len(points), np.nan),
            np.empty(points.shape),
        )

        def run(first: int) -> int:
            space, spent = self.chains[first].workspace, 0
            for at in range(first, len(points), count):
                if spent < budget or at < 2 * count:
                    heights[at], used = climb(
                        space.address, space.table, points[at], variances[at], self.crew.stop
                    )
                    spent += used
            return spent

        self.gradient_evaluations += sum(
            self.crew.run([functools.partial(run, at) for at in range(count)])
        )
        done = ~np.isnan(heights)
        return Climbs(points[done], heights[done], variances[done])

    def warm_up(self, retune: Retune | None = None) -> None:
        """Find the bulk, the metric and the step size. Nothing adapts after this."""
        for leg in range(_MOST_TRAVELS):  # Each chain finds its own way and scales.
            stretch = self._run(_TRAVEL, min(4 + leg // 2, 7), search=True, travelling=True)
            if not stretch.is_rising():
                break
        self.metric = Metric.diagonal(np.median([each.scale for each in self.chains], axis=0))
        self.refit(stretch.points[:, _TRAVEL // 2 :], stretch.gradients[:, _TRAVEL // 2 :], retune)
        repeats, at, earlier = 0, 0, None
        while at < len(_WINDOWS):
            length, depth = _WINDOWS[at]
            stretch = self._run(length, depth + repeats // 2, search=True, adapt=True)
            rising = stretch.is_rising() and repeats < _MOST_REPEATS
            pooled = stretch if earlier is None or rising else earlier.then(stretch)
            moved = self.refit(
                pooled.points, pooled.gradients, retune if rising or at == 1 else None
            )
            if at and not rising and self._is_nearly_normal(stretch):
                break
            earlier = stretch if at and not (rising or moved) else None
            repeats, at = repeats + rising, at + (not rising)
        self.settle()

    def settle(self) -> None:
        """Tune both integrators' step sizes to the metric, and choose how often to use each.

        The rotation wins near a Gaussian, but far out in a heavy tail it errs where the leapfrog
        is exact. So some transitions always leap.
        """
        turning = self._run(_FINAL, tree.DEEPEST, search=True, adapt=True)
        normal = self._is_nearly_normal(turning)
        for each in self.chains:
            each.leapfrog = 0.8 * each.rotation
        leaping = self._run(
            _FINAL // 3 if normal else _FINAL, tree.DEEPEST, adapt=True, leapfrog=True
        )
        rotation, leapfrog = self._pool("rotation"), self._pool("leapfrog")
        if normal and self.kernel.work > _CHEAP_WORK:
            self._shares = 0.05, 0.9
        else:
            self._shares = (0.2 if normal or rotation > 1.25 * leapfrog else 1.0), 0.0
        steps = (leaping if self._shares[0] == 1 else turning).statistics["steps"]
        self.transition_work = self.step_work * steps.mean()

    def _pool(self, integrator: str) -> float:
        """The chains' step sizes estimate one number, unless they are far apart."""
        steps = np.array([getattr(each, integrator) for each in self.chains])
        typical = float(np.exp(np.log(steps).mean()))
        if steps.max() < 3 * steps.min():
            for each in self.chains:
                setattr(each, integrator, typical)
        return typical

    def draw(self, length: int, thin: int = 1) -> Stretch:
        """`length` more draws of each chain, keeping one transition in `thin`."""
        return self._run(length, tree.DEEPEST, thin=thin, gradients=False)

    def refit(
        self, points: Array, gradients: Array | None = None, retune: Retune | None = None
    ) -> bool:
        """Fit the metric to draws that end where the chains are. True if `retune` moved them."""
        moved = retune(points) if retune else None
        if moved is not None:
            points, gradients = moved, None
        if gradients is None:
            gradients = self._gradients_at(points)
        metric = self.metric = fit_metric(points, gradients, self.metric.scale, self.kernel.work)
        centres = points.mean(axis=1) + metric.covariance_times(gradients.mean(axis=1))
        shared = centres.mean(axis=0)
        if (metric.whiten(centres - shared) ** 2).sum(axis=1).max() < 9 + 4 * self.kernel.size:
            centres[:] = shared
        self._matrix, self._rank = _laid_out(metric, self.chains[0].width)
        offsets = metric.whiten(points[:, -1] - centres)
        for at, each in enumerate(self.chains):
            each.x[:], each.z[:] = points[at, -1], offsets[at]
            each.centre[:], each.scale[:], each.stretch[:] = centres[at], metric.scale, 0
            each.stretch[: len(metric.stretch)] = metric.stretch - 1
        return moved is not None

    def _gradients_at(self, points: Array) -> Array:
        jobs = [
            functools.partial(one.gradients_at, x)
            for one, x in zip(self.chains, points, strict=True)
        ]
        self.gradient_evaluations += points.shape[0] * points.shape[1]
        return np.array(self.crew.run(jobs))

    def _gradients_here(self, points: Array) -> Array:
        self.gradient_evaluations += len(points)
        return self.chains[0].gradients_at(points)

    def _is_nearly_normal(self, stretch: Stretch) -> bool:
        full_steps = min(each.rotation for each in self.chains) > 0.85 * chain.QUARTER_TURN
        return full_steps and stretch.statistics["acceptance"].mean() > 0.85

    def _build(self) -> None:
        """Load the compiled sampler on this thread, where Ctrl-C can reach it."""
        if not chain.run.signatures:
            one, empty = self.chains[0], np.zeros((0, self.kernel.size))
            space, stopped = one.workspace, np.ones(1, np.int64)
            with announcing("its sampler"):
                climb(space.address, space.table, np.array(one.x), np.array(one.x), stopped)
                one.gradients_at(empty)
                self._advance(
                    one,
                    chain.Stage(0.1, 0.1, 1.0, 0.0, 0.8, 1, 1, 1.0, False, False, False, False),
                    empty,
                    empty,
                    empty,
                )

    def _advance(self, one: _Chain, stage: chain.Stage, *outputs: Array) -> tuple[float, int]:
        space = one.workspace
        return chain.run(
            space.address, space.table, one.vectors, self._matrix, self._rank, one.memory,
            stage, *outputs, self.crew.stop, one.done, one.rng,
        )  # fmt: skip

    def _send(
        self, one: _Chain, stage: chain.Stage, outputs: Sequence[Array], executor: Any, density: Any
    ) -> Callable[[], tuple[float, int]]:
        """Start what `_advance` does on an executor. The job that it returns awaits the end."""
        metric = one.vectors, self._matrix, self._rank
        future = executor.submit(Errand(density, stage, metric, one.memory, outputs, one.rng).run)

        def collect() -> tuple[float, int]:
            done = future.result()
            for own, found in zip(
                (one.memory, *outputs), (done.memory, *done.outputs), strict=True
            ):
                own[...] = found
            one.rng = done.rng
            return done.answer

        return collect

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
        leapfrog: bool = False,
    ) -> Stretch:
        count, size, tuning = len(self.chains), self.kernel.size, self.tuning
        points = np.empty((count, length, size))
        slopes = np.empty((count, length if gradients else 0, size))
        statistics = np.zeros((count, length, len(chain.STATISTICS)))
        leapfrog = leapfrog or travelling  # The rotation needs a centre.
        shares = (float(leapfrog), 0.0) if adapt or travelling else self._shares
        # Until there is a metric, a step that is too long is cheaper to lose than to split.
        # Across a jump in the density, splitting never helps.
        plain = depth <= _WINDOWS[0][1] or travelling or tuning.has_jumps
        tolerance = math.inf if plain else tuning.tolerance
        jobs = []
        for at, one in enumerate(self.chains):
            stage = chain.Stage(
                one.rotation, one.leapfrog, *shares, float(tuning.target_accept),
                min(depth, tuning.max_depth), thin, tolerance, tuning.has_walls,
                search, adapt, travelling,
            )  # fmt: skip
            outputs = points[at], slopes[at], statistics[at]
            if self.elsewhere and not gradients:
                jobs.append(self._send(one, stage, outputs, *self.elsewhere))
            else:
                jobs.append(functools.partial(self._advance, one, stage, *outputs))
        for one, (step_size, spent) in zip(self.chains, self.crew.run(jobs), strict=True):
            if adapt or travelling:
                setattr(one, "leapfrog" if leapfrog else "rotation", step_size)
            self.gradient_evaluations += spent
        columns = dict(zip(chain.STATISTICS, statistics.transpose(2, 0, 1), strict=True))
        return Stretch(points, slopes, columns)


def _laid_out(metric: Metric, width: int) -> tuple[Array, int]:
    """The matrix and rank of a metric, padded as `dynamics.System` wants them."""
    size, rank = len(metric.scale), len(metric.stretch)
    if metric.is_dense:
        transposed, matrix = (
            metric.stretched(np.eye(size), 1) * metric.scale,
            _zeros(2 * width, width),
        )
        matrix[:size, :size], matrix[width : width + size, :size] = transposed, transposed.T
        return matrix, dynamics.DENSE
    matrix = _zeros(rank + 4, width)
    matrix[:rank, :size] = metric.directions
    return matrix, -(-rank // 4) * 4


def _zeros(*shape: int) -> Array:
    array = aligned_empty(math.prod(shape)).reshape(shape)
    array[...] = 0
    return array
