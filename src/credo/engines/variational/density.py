"""A compiled log density at many points at once: on all rows, or estimated from minibatches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from credo.compiler import Kernel
from credo.engines.kernels import AnyKernel, density_kernel
from credo.engines.kernels.callback import BatchedKernel
from credo.engines.optimise import Objective, kernel_objective
from credo.engines.threads import Crew
from credo.engines.variational.loop import evaluate_draws
from credo.graph import Array, Node, batch, constant, evaluate_batch, gradient, total, variable
from credo.graph.flat import flatten, unflatten
from credo.planner.minibatch import RowSum

#: Rows of points to log densities and their gradients.
Estimator = Callable[[Array], tuple[Array, Array]]

# In units of `Kernel.work`.
_WORTH_THREADS = 10**8
_WORTH_ANOTHER_KERNEL = 10**6
_TILE_DRAWS, _TILE_ROWS = 32, 1024


class Runner:
    """Runs a kernel over draws. Each draw's answer is its own, whichever thread computes it."""

    def __init__(self, kernel: AnyKernel, crew: Crew, orders: Sequence[Array] = ()) -> None:
        self.kernel, self.crew, self.calls = kernel, crew, 0
        self._orders = np.concatenate([np.zeros(0, np.int64), *orders])
        self._ends = np.cumsum([0, *map(len, orders)])
        self._workspace = functools.cache(lambda _: kernel.workspace())

    def __call__(self, points: Array, batches: Array | None = None) -> tuple[Array, Array]:
        count, kernel = len(points), self.kernel
        points = np.ascontiguousarray(points, float)
        self.calls += count
        if isinstance(kernel, BatchedKernel):
            return kernel.at_points(points)
        numbers = np.zeros(count, np.int64) if batches is None else batches
        values, grads = np.empty(count), np.empty((count, kernel.output_size))

        def job(thread: int, threads: int) -> None:
            part = slice(count * thread // threads, count * (thread + 1) // threads)
            evaluate_draws(
                kernel.address, self._workspace(thread).table, points[part], numbers[part],
                self._orders, self._ends, np.empty(kernel.size), values[part], grads[part],
                self.crew.stop,
            )  # fmt: skip

        if count * kernel.work < _WORTH_THREADS:
            job(0, 1)
        else:
            threads = min(self.crew.threads, count)
            self.crew.run([functools.partial(job, thread, threads) for thread in range(threads)])
        return values, grads


class Density:
    """The log density of the `free` variables, on all rows."""

    def __init__(self, free: Sequence[Node], log_density: Node, crew: Crew) -> None:
        self._free, self.log_density = free, log_density
        self.kernel = self._compile()
        self.size = self.kernel.size
        #: The cost of one draw to an `estimator`, and the fewest pairs that it needs.
        self.work, self.least_pairs = self.kernel.work, 1
        self.on_all_rows = Runner(self.kernel, crew)
        self._objective = kernel_objective(self.kernel)

    def _compile(self) -> AnyKernel:
        return density_kernel(self._free, self.log_density)

    @property
    def gradient_evaluations(self) -> int:
        """In passes over the data."""
        return self.on_all_rows.calls

    def objective(self, x: Array) -> tuple[float, Array]:
        self.on_all_rows.calls += 1
        return self._objective(x)

    def values(self, points: Array) -> Array:
        return self._for_values(points)[0]

    @functools.cached_property
    def _for_values(self) -> Runner:
        if self.kernel.work < _WORTH_ANOTHER_KERNEL:
            return self.on_all_rows
        return Runner(density_kernel(self._free, self.log_density, False), self.on_all_rows.crew)

    def sketch(self) -> Objective | None:
        """A cheaper density of much the same shape, if there is one."""
        return None

    def estimator(self, anchor: Array, pairs: int) -> Estimator:
        """Unbiased values and gradients for so many pairs of points around `anchor`."""
        return self.on_all_rows


class Subsampled(Density):
    """Each pair of draws sees one minibatch, and together they see every row."""

    def __init__(
        self,
        free: Sequence[Node],
        log_density: Node,
        crew: Crew,
        row_sum: RowSum,
        batch_size: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(free, log_density, crew)
        indices, estimate = row_sum.minibatch(batch_size)
        kernel = Kernel([*free, *indices], estimate, gradient(estimate, free))
        self._some_rows = Runner(kernel, crew, [rng.permutation(n) for n in row_sum.rows])
        self._row_sum, self._rows, self.batch_size = row_sum, max(row_sum.rows), batch_size
        self.work, self.least_pairs = kernel.work, -(-self._rows // batch_size)

    def _compile(self) -> AnyKernel:
        """So few passes over all rows would not repay a second copy of them, laid out in chunks."""
        return Kernel(self._free, self.log_density)

    @property
    def gradient_evaluations(self) -> int:
        return self.on_all_rows.calls + self._some_rows.calls * self.batch_size // self._rows

    def values(self, points: Array) -> Array:
        """Exact, in tiles of draws by rows, so that the data are read once for many draws."""
        if self.kernel.work < _WORTH_ANOTHER_KERNEL or self.size > _TILE_ROWS:
            return super().values(points)
        draws = unflatten(points, self._free)
        values = evaluate_batch([total(self._row_sum.rest)], draws, len(points))[0].copy()
        starts = np.arange(0, self._rows, _TILE_ROWS)
        inputs = np.empty((len(starts), self._tiles.kernel.size))
        inputs[:, -1] = starts
        for at in range(0, len(points), _TILE_DRAWS):
            some = np.resize(points[at : at + _TILE_DRAWS], (_TILE_DRAWS, self.size))
            inputs[:, :-1] = flatten(unflatten(some, self._free).values())
            values[at : at + _TILE_DRAWS] += self._tiles(inputs)[1].sum(axis=0)[: len(points) - at]
        return values

    @functools.cached_property
    def _tiles(self) -> Runner:
        start, tile = self._row_sum.tile(_TILE_ROWS)
        many = {node: variable("draws", (_TILE_DRAWS, *node.shape)) for node in self._free}
        sums = batch([tile], many, _TILE_DRAWS)
        return Runner(Kernel([*many.values(), start], constant(0.0), sums), self.on_all_rows.crew)

    def sketch(self) -> Objective | None:
        batches = np.arange(-(-200 * (self.size + 10) // self.batch_size))
        if 4 * len(batches) > self.least_pairs:
            return None

        def objective(x: Array) -> tuple[float, Array]:
            values, grads = self._some_rows(np.tile(x, (len(batches), 1)), batches)
            value, grad = values.mean(), grads.mean(axis=0)
            return (value if np.isfinite(value + grad.sum()) else -np.inf), grad

        return objective

    def estimator(self, anchor: Array, pairs: int) -> Estimator:
        """A minibatch's error in value and gradient at the anchor is known, and is taken off.

        What noise is left is that of its curvature, which does not grow with the number of rows.
        """
        value, grad = self.objective(anchor)
        rough_values, rough_grads = self._some_rows(np.tile(anchor, (pairs, 1)), np.arange(pairs))
        batches = np.arange(2 * pairs) // 2
        lift, tilt = (value - rough_values)[batches], (grad - rough_grads)[batches]

        def estimate(points: Array) -> tuple[Array, Array]:
            values, grads = self._some_rows(points, batches)
            return values + lift + np.einsum("si,si->s", tilt, points - anchor), grads + tilt

        return estimate
