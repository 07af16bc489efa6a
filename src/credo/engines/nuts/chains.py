"""Chains that move together, on threads or on an executor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from credo.compiler.kernel import Workspace, aligned_empty
from credo.engines.kernels import AnyKernel, density_kernel
from credo.engines.nuts import chain, dynamics, steps, tree
from credo.engines.nuts.constants import STEP_WORK, SWAP_INTERVAL, SWAP_SHARE, THREAD_WORK
from credo.engines.nuts.metric import Metric
from credo.engines.nuts.segment import Segment
from credo.engines.resources import Resources
from credo.engines.threads import Crew
from credo.graph import Array, Node
from credo.graph.shipping import Shipped

if TYPE_CHECKING:
    from credo.engines.nuts.swaps import Swaps

T = TypeVar("T")
#: Free variables and their log density, from which a worker can make the kernel.
ShippedDensity = Shipped[tuple[Sequence[Node], Node]]


@dataclass
class Chain:
    """All that one chain remembers, laid out for `chain.run`."""

    rng: np.random.Generator
    memory: Array
    #: The centre, scale, corrections and widths. These three fields are as in `dynamics.System`.
    vectors: Array
    matrix: Array
    rank: int
    #: Indexed by `chain.LEAPFROG`, `SPLIT` and `INTEGRATION_TIME`.
    step_params: Array
    #: Its first entry counts transitions. It is so long that two chains share no cache line.
    done: Array
    metric: Metric | None = None

    @classmethod
    def fresh(cls, size: int, rng: np.random.Generator) -> Chain:
        width = -(-size // 8) * 8
        memory = _zeros(tree.SLOTS, dynamics.STATE_VECTORS, width)
        step_params = _aligned(np.array([0.25, 0.5, 0.0]))
        return cls(
            rng, memory, _zeros(4, width), _zeros(1, 8), 0, step_params, np.zeros(16, np.int64)
        )

    def place(self, x: Array, centre: Array, metric: Metric, laid_out: tuple[Array, int]) -> None:
        state, size = self.memory[steps.CURRENT], len(x)
        state[dynamics.X, :size], state[dynamics.Z, :size] = x, metric.whiten(x - centre)
        self.metric, (self.matrix, self.rank) = metric, laid_out
        self.vectors[...] = 0
        parts = centre, metric.scale, metric.roots - 1, metric.widths
        for row, part in zip(self.vectors, parts, strict=True):
            row[: len(part)] = part

    def position(self, size: int) -> Array:
        return self.memory[steps.CURRENT, dynamics.X, :size]

    def jump(self, x: Array) -> None:
        assert self.metric
        state, size = self.memory[steps.CURRENT], len(x)
        state[dynamics.Z, :size] = self.metric.whiten(x - self.vectors[0, :size])
        state[dynamics.X, :size] = x

    def advance(
        self, space: Workspace, stage: chain.Stage, outputs: Sequence[Array], stop: Array
    ) -> int:
        return chain.run(
            space.address, space.table, self.vectors, self.matrix, self.rank, self.memory,
            self.step_params, stage, *outputs, stop, self.done, self.rng,
        )  # fmt: skip


@dataclass
class _RemoteSegment:
    """A segment of one chain, to run in another process or machine."""

    density: ShippedDensity
    one: Chain
    stage: chain.Stage
    shapes: Sequence[tuple[int, ...]]

    def run(self) -> tuple[Chain, list[Array], int]:
        one, outputs = self.one, [np.zeros(shape) for shape in self.shapes]
        memory, vectors, matrix, step_params = map(
            _aligned, (one.memory, one.vectors, one.matrix, one.step_params)
        )
        one = Chain(one.rng, memory, vectors, matrix, one.rank, step_params, one.done.copy())
        with Resources(threads=1):
            space = density_kernel(*self.density.value).workspace()
            spent = one.advance(space, self.stage, outputs, np.zeros(1, np.int64))
        return one, outputs, spent


class Chains:
    """Each chain has its own generator, so threads and executors change nothing."""

    def __init__(self, kernel: AnyKernel, rngs: Sequence[np.random.Generator], crew: Crew) -> None:
        self.kernel, self.crew = kernel, crew
        self.each = [Chain.fresh(kernel.size, rng) for rng in rngs]
        self.spaces = [kernel.workspace() for _ in rngs]
        self.gradient_evaluations = 0
        #: An executor for the draws after warm-up.
        self.remote: tuple[Executor, ShippedDensity] | None = None
        self._swaps: Swaps | None = None

    def __len__(self) -> int:
        return len(self.each)

    @property
    def transitions(self) -> int:
        """How many they have made in all. It can be read while they run."""
        return sum(int(one.done[0]) for one in self.each)

    @property
    def step_params(self) -> Array:
        return np.array([one.step_params for one in self.each])

    @step_params.setter
    def step_params(self, step_params: Array) -> None:
        for one, row in zip(self.each, step_params, strict=True):
            one.step_params[:] = row

    @property
    def positions(self) -> Array:
        return np.array([one.position(self.kernel.size) for one in self.each])

    @property
    def scales(self) -> Array:
        return np.array([one.vectors[1, : self.kernel.size] for one in self.each])

    def share_out(self, job: Callable[[int], T], gradients: float) -> list[T]:
        """Call `job` with each chain's index, on threads if about so many gradients repay them."""
        if gradients * (self.kernel.work + STEP_WORK) < THREAD_WORK:
            return [job(at) for at in range(len(self))]
        return self.crew.run([functools.partial(job, at) for at in range(len(self))])

    def change_kernel(self, kernel: AnyKernel) -> None:
        """The same posterior in other coordinates, in which the chains must then be placed."""
        self.kernel, self.spaces = kernel, [kernel.workspace() for _ in self.each]

    def interleave(self, swaps: Swaps) -> None:
        """Make these moves between transitions."""
        self._swaps = swaps
        self._movers = [*map(swaps.mover, self.spaces, (one.rng for one in self.each))]

    def adopt(self, metric: Metric, centres: Array, points: Array) -> None:
        """Go on from `points`, with this metric about each chain's centre."""
        laid_out = _laid_out(metric, self.each[0].vectors.shape[1])
        for one, x, centre in zip(self.each, points, centres, strict=True):
            one.place(x, centre, metric, laid_out)

    def begin_at(self, points: Array, scales: Array) -> None:
        """Give each chain a point, and scales of its own."""
        for one, x, scale in zip(self.each, points, scales, strict=True):
            one.place(x, x, Metric.diagonal(scale), (one.matrix, 0))

    def run(self, stage: chain.Stage, length: int) -> Segment:
        """`length` more draws of each chain, with their gradients if the stage adapts."""
        count, size = len(self), self.kernel.size
        points = np.empty((count, length, size))
        gradients = np.empty((count, length if stage.adapt else 0, size))
        statistics = np.zeros((count, length, len(chain.STATISTICS)))
        outputs = list(zip(points, gradients, statistics, strict=True))
        if not self.transitions:  # If it must be compiled, let that be where Ctrl-C can reach.
            nothing = [each[:0] for each in outputs[0]]
            self.each[0].advance(self.spaces[0], stage, nothing, self.crew.stop)
        if self.remote and not stage.adapt:
            spent = self._run_remotely(stage, outputs)
        else:
            step_size = self.step_params[:, stage.static_integrator].min()
            spent = self.share_out(
                lambda at: self._advance(at, stage, outputs[at]),
                gradients=length * stage.thin * math.pi / max(step_size, 1e-9),
            )
        if self._swaps and stage.adapt and not stage.initial:
            self._swaps.adapt(points[:, ::4].reshape(-1, size))
        self.gradient_evaluations += sum(spent)
        columns = dict(zip(chain.STATISTICS, statistics.transpose(2, 0, 1), strict=True))
        return Segment(points, gradients, columns)

    def _advance(self, at: int, stage: chain.Stage, outputs: Sequence[Array]) -> int:
        one, space, stop = self.each[at], self.spaces[at], self.crew.stop
        if not self._swaps or stage.initial:
            return one.advance(space, stage, outputs, stop)
        time, step_size = one.step_params[[chain.INTEGRATION_TIME, stage.static_integrator]]
        work = stage.thin * self.kernel.work * min(max(time, 1) / step_size, 2**stage.max_depth)
        # Each call of `run` adapts afresh, so a stage that adapts stays in one piece.
        length, spent = len(outputs[0]), 0
        piece = length if stage.adapt else math.ceil(SWAP_INTERVAL / work)
        for start in range(0, length, piece):
            if not stop[0]:
                x = one.position(self.kernel.size)
                one.jump(self._movers[at](x, SWAP_SHARE * min(piece, 20) * work))
                spent += 2 + one.advance(space, stage, [y[start:][:piece] for y in outputs], stop)
        return spent

    def gradients_at(self, points: Array) -> Array:
        """The gradients at (chain, draw, coordinate) points, or at rows of points."""
        points, gradients = np.ascontiguousarray(points), np.empty(points.shape)
        self.gradient_evaluations += math.prod(points.shape[:-1])

        def fill(at: int, rows: int | slice) -> None:
            space = self.spaces[at]
            chain.evaluate_each(space.address, space.table, points[rows], gradients[rows])

        if points.ndim == 2:
            fill(0, slice(None))
        else:
            self.share_out(lambda at: fill(at, at), points.shape[1])
        return gradients

    def frozen_since(self, earlier: Array) -> Array:
        """Whether each chain has a coordinate that has not moved, though it has room to."""
        x = self.positions
        if (frozen := x == earlier).any():
            # A posterior may be narrower than the gap between two floats.
            gap = frozen * np.abs(np.spacing(x))
            with np.errstate(all="ignore"):
                up, down = (gap * self.gradients_at(x + way * gap) for way in (1, -1))
            frozen &= ~((up < -1) & (down > 1))
        return frozen.any(axis=1)

    def _run_remotely(self, stage: chain.Stage, outputs: Sequence[Sequence[Array]]) -> list[int]:
        assert self.remote
        executor, density = self.remote
        shapes = [array.shape for array in outputs[0]]
        futures = [
            executor.submit(_RemoteSegment(density, one, stage, shapes).run) for one in self.each
        ]

        def collect(at: int) -> int:
            moved, found, spent = futures[at].result()
            one = self.each[at]
            one.rng, one.memory[...], one.done[...] = moved.rng, moved.memory, moved.done
            for own, array in zip(outputs[at], found, strict=True):
                own[...] = array
            return spent

        return self.share_out(collect, math.inf)


def _laid_out(metric: Metric, width: int) -> tuple[Array, int]:
    """The matrix and rank of a metric, padded as `dynamics.System` wants them."""
    size, rank = len(metric.scale), len(metric.roots)
    if metric.is_dense:
        transposed = metric.low_rank(np.diag(metric.widths), 1) * metric.scale
        matrix = _zeros(2 * width, width)
        matrix[:size, :size], matrix[width : width + size, :size] = transposed, transposed.T
        return matrix, dynamics.DENSE
    matrix = _zeros(rank + 4, width)
    matrix[:rank, :size] = metric.directions
    return matrix, -(-rank // 4) * 4


def _zeros(*shape: int) -> Array:
    array = aligned_empty(math.prod(shape)).reshape(shape)
    array[...] = 0
    return array


def _aligned(array: Array) -> Array:
    copy = _zeros(*array.shape)
    copy[...] = array
    return copy
