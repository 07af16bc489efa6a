"""Independent ladders, one for each chain, with the schedule and reference that they share."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from credo.engines.kernels import AnyKernel
from credo.engines.nuts import Segment
from credo.engines.nuts.constants import STEP_WORK, THREAD_WORK
from credo.engines.tempering import scan
from credo.engines.tempering.reference import Reference
from credo.engines.threads import Crew
from credo.graph import Array

_FIRST_BETAS, _MOST_RUNGS = (0.0, 0.1, 0.4, 1.0), 64
#: The scans of each round of warm-up. It ends early, after the fewest, once the barrier is steady.
_ROUNDS, _FEWEST_ROUNDS = (32, 64, 128, 128, 256, 256, 512, 512), 3
#: The evidence's error comes from so many batches of each chain.
_BATCHES = 8


class Ladders:
    """They begin at `starts`, which has a row of finite density for each of them."""

    def __init__(
        self,
        kernel: AnyKernel,
        reference: Reference,
        starts: Array,
        walls: Array,
        rngs: Sequence[np.random.Generator],
        crew: Crew,
    ) -> None:
        self.reference, self.crew, self._rngs, self._kernel = reference, crew, rngs, kernel
        self._spaces = [kernel.workspace() for _ in rngs]
        self._walls, self._q = np.ascontiguousarray(walls), reference.packed()
        self.betas = np.array(_FIRST_BETAS)
        points = np.repeat(starts[:, None], len(self.betas), axis=1)
        steps = np.full((len(self.betas), len(reference.blocks[0].weights)), kernel.size**-0.25)
        self._each = [self._ladder(own, 0.7 * steps) for own in points]
        self.gradient_evaluations = 0
        #: The sum of the pairs' rejection rates, round trips a scan, and gradients a scan.
        self.barrier, self.trip_rate, self.scan_gradients = math.inf, 0.0, 10.0
        self._log_ratios: list[Array] = []

    @property
    def step_work(self) -> float:
        """The rough cost of a gradient with all that goes with it, in units of `Kernel.work`."""
        entries = sum(len(b.at) ** 2 * (2 + len(b.weights) / 2) for b in self.reference.blocks)
        return self._kernel.work + 3 * STEP_WORK + 40 * entries

    def warm_up(self, most_gradients: float) -> Array:
        """Fit the reference, the schedule and the step sizes. Returns the last round's draws."""
        for done, length in enumerate(_ROUNDS, 1):
            before = self.barrier
            points, rates = self._round(length, gain=1 / (1 + done))
            steady = done >= _FEWEST_ROUNDS and abs(self.barrier - before) < 0.1 + 0.1 * before
            if steady and rates.max() < 0.75 and self.trip_rate * len(points) > 20:
                break
            if self.gradient_evaluations > most_gradients:
                break
            self._refit(points, rates, extra=0)
        return points

    def mend(self, points: Array) -> None:
        """Refit to draws that mixed badly, with more components and one more rung."""
        self.reference.refine(points)
        count = len(self.reference.blocks[0].weights)
        for at, each in enumerate(self._each):
            steps = np.median(each.step_sizes, axis=1, keepdims=True)
            self._each[at] = each._replace(step_sizes=np.repeat(steps, count, axis=1))
        self._refit(points, np.ones(len(self.betas) - 1), extra=0)
        self._respace(self._round(_ROUNDS[2], gain=0.2)[1], extra=1)
        self._round(_ROUNDS[1], gain=0.2)

    def _round(self, length: int, gain: float) -> tuple[Array, Array]:
        """The later draws of some scans that adapt, and each pair's rejection rate."""
        segment = self._run(length, 1, gain)
        rates = np.mean([each.rejections for each in self._each], axis=0) / length
        self.barrier = float(rates.sum())
        self.trip_rate = float(segment.statistics["round_trips"].mean())
        return segment.points[:, length // 4 :].reshape(-1, self._kernel.size), rates

    def _refit(self, points: Array, rates: Array, extra: int) -> None:
        self.reference.refit(points)
        self._q = self.reference.packed()
        self._respace(rates, extra)

    def draw(self, length: int, thin: int) -> Segment:
        return self._run(length, thin, gain=0.0)

    def forget(self) -> None:
        """Leave the draws so far out of the evidence."""
        self._log_ratios.clear()

    def log_integral(self) -> tuple[float, float]:
        """With its standard error, by an optimal bridge between each pair of neighbours."""
        ratios = np.concatenate(self._log_ratios, axis=1)
        estimate, influence = 0.0, np.zeros_like(ratios[..., 0])
        for low, gap in enumerate(np.diff(self.betas)):
            lower, upper = gap * ratios[..., low], gap * ratios[..., low + 1]
            step = float(np.median(upper))
            for _ in range(30):
                a, b = (np.exp(-np.logaddexp(0, x)) for x in (step - lower, upper - step))
                step += (change := math.log(max(a.mean(), 1e-300) / b.mean()))
                if abs(change) < 1e-5:
                    break
            estimate += step
            influence += a / max(a.mean(), 1e-300) - b / b.mean()
        batches = np.array_split(influence, min(_BATCHES, influence.shape[1]), axis=1)
        means = np.concatenate([batch.mean(axis=1) for batch in batches])
        return estimate, float(means.std() / math.sqrt(max(len(means) - 1, 1)))

    def _respace(self, rates: Array, extra: int) -> None:
        """About twice as many rungs as the barrier, with equal rejection rates between them."""
        count = min(max(round(2 * self.barrier + 0.2), 1) + 1 + extra, _MOST_RUNGS)
        climbed = np.cumsum([0, *(rates + 1e-6)])
        # A power, since from a broad reference nearly all of the barrier lies at tiny β.
        roots = np.interp(np.linspace(0, climbed[-1], count), climbed, self.betas ** (1 / 3))
        old, self.betas = self.betas, roots**3
        # Rung 0 may hold a point of no density, and has no step size.
        nearest = np.searchsorted(old, self.betas).clip(1, len(old) - 1)
        steps = np.exp(np.mean([np.log(each.step_sizes) for each in self._each], axis=0))
        self._each = [self._ladder(each.points[nearest], steps[nearest]) for each in self._each]

    def _ladder(self, points: Array, step_sizes: Array) -> scan.Ladder:
        rungs, size = points.shape
        return scan.Ladder(
            self.betas, points.copy(), np.zeros((rungs, size)), np.zeros((rungs, 2)),
            np.zeros(rungs), step_sizes.copy(), np.zeros(rungs - 1), np.zeros((4, size)),
            np.zeros(len(self._q.degrees), np.int64), np.zeros(len(self._q.weights)),
        )  # fmt: skip

    def _run(self, length: int, thin: int, gain: float) -> Segment:
        count = len(self._each)
        points = np.empty((count, length, self._kernel.size))
        ratios = np.empty((count, length, len(self.betas)))
        statistics = np.zeros((count, length, len(scan.STATISTICS)))

        def job(at: int, length: int = length) -> int:
            space, outputs = (
                self._spaces[at],
                (x[at, :length] for x in (points, ratios, statistics)),
            )
            self._each[at].rejections[:] = 0
            return scan.run(
                scan.Target(space.address, space.table, self._walls), self._q, self._each[at],
                thin, gain, *outputs, self.crew.stop, self._rngs[at],
            )  # fmt: skip

        if (
            not self.gradient_evaluations
        ):  # If it must be compiled, let that be where Ctrl-C reaches.
            job(0, 0)
        jobs = [functools.partial(job, at) for at in range(count)]
        brief = length * thin * self.scan_gradients * self.step_work < THREAD_WORK
        spent = sum([job() for job in jobs] if brief else self.crew.run(jobs))
        self.gradient_evaluations += spent
        self.scan_gradients = spent / max(count * length * thin, 1)
        self._log_ratios += [ratios] * (not gain)
        columns = dict(zip(scan.STATISTICS, statistics.transpose(2, 0, 1), strict=True))
        return Segment(points, points[:, :0], columns | {"diverged": np.zeros((count, length))})
