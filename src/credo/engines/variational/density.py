"""A compiled log density at many points at once: on all rows, or estimated from minibatches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from credo.compiler import Kernel, compile_density
from credo.compiler.jit import announcing
from credo.engines.optimise import Objective, kernel_objective
from credo.engines.threads import Crew
from credo.engines.variational.loop import evaluate_draws
from credo.graph import Array, Node, gradient
from credo.planner.minibatch import Minibatch

#: Rows of points to log densities and their gradients.
Estimator = Callable[[Array], tuple[Array, Array]]

# In units of `Kernel.work`.
_WORTH_THREADS = 10**7
_WORTH_ANOTHER_KERNEL = 10**6


class _Runner:
    """Runs a kernel over draws. Each draw's answer is its own, whichever thread computes it."""

    def __init__(self, kernel: Kernel, crew: Crew, orders: Sequence[Array] = ()) -> None:
        self.kernel, self.crew, self.calls = kernel, crew, 0
        self._orders = np.concatenate([np.zeros(0, np.int64), *orders])
        self._ends = np.cumsum([0, *map(len, orders)])
        self._workspace = functools.cache(lambda _: kernel.workspace())

    def __call__(self, points: Array, batches: Array | None = None) -> tuple[Array, Array]:
        count, kernel = len(points), self.kernel
        points = np.ascontiguousarray(points, float)
        numbers = np.zeros(count, np.int64) if batches is None else batches
        values, slopes = np.empty(count), np.empty((count, kernel.output_size))

        def job(thread: int, threads: int) -> None:
            part = slice(count * thread // threads, count * (thread + 1) // threads)
            evaluate_draws(
                kernel.address, self._workspace(thread).table, points[part], numbers[part],
                self._orders, self._ends, np.empty(kernel.size), values[part], slopes[part],
                self.crew.stop,
            )  # fmt: skip

        if not evaluate_draws.signatures:
            with announcing("its variational engine"):
                job(0, count + 1)  # No draws.
        if count * kernel.work < _WORTH_THREADS:
            job(0, 1)
        else:
            threads = min(self.crew.threads, count)
            self.crew.run([functools.partial(job, thread, threads) for thread in range(threads)])
        self.calls += count
        return values, slopes


class Density:
    """The log density of the `free` variables, on all rows."""

    def __init__(self, free: Sequence[Node], log_density: Node, crew: Crew) -> None:
        self._free, self._log_density = free, log_density
        self.kernel = compile_density(free, log_density)
        self.size = self.kernel.size
        #: The cost of one draw to an `estimator`, and the fewest pairs that it needs.
        self.work, self.least_pairs = self.kernel.work, 1
        self._all_rows = _Runner(self.kernel, crew)
        self._objective = kernel_objective(self.kernel)

    @property
    def gradient_evaluations(self) -> int:
        """In passes over the data."""
        return self._all_rows.calls

    def objective(self, x: Array) -> tuple[float, Array]:
        self._all_rows.calls += 1
        return self._objective(x)

    def values(self, points: Array) -> Array:
        return self._for_values(points)[0]

    @functools.cached_property
    def _for_values(self) -> _Runner:
        if self.kernel.work < _WORTH_ANOTHER_KERNEL:
            return self._all_rows
        return _Runner(Kernel(self._free, self._log_density, []), self._all_rows.crew)

    def sketch(self) -> Objective | None:
        """A cheaper density of much the same shape, if there is one."""
        return None

    def estimator(self, anchor: Array, pairs: int) -> Estimator:
        """Unbiased values and gradients for so many pairs of points around `anchor`."""
        return self._all_rows


class Subsampled(Density):
    """Each pair of draws sees one minibatch, and together they see every row."""

    def __init__(
        self,
        free: Sequence[Node],
        log_density: Node,
        crew: Crew,
        minibatch: Minibatch,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(free, log_density, crew)
        estimate = minibatch.log_density
        kernel = Kernel([*free, *minibatch.indices], estimate, gradient(estimate, free))
        self._some_rows = _Runner(kernel, crew, [rng.permutation(n) for n in minibatch.rows])
        self.batch_size, self._share = minibatch.size, minibatch.size / max(minibatch.rows)
        self.work, self.least_pairs = kernel.work, -(-max(minibatch.rows) // minibatch.size)

    @property
    def gradient_evaluations(self) -> int:
        return self._all_rows.calls + round(self._some_rows.calls * self._share)

    def sketch(self) -> Objective | None:
        batches = np.arange(-(-200 * (self.size + 10) // self.batch_size))
        if 4 * len(batches) > self.least_pairs:
            return None

        def objective(x: Array) -> tuple[float, Array]:
            values, slopes = self._some_rows(np.tile(x, (len(batches), 1)), batches)
            return (values.mean() if np.isfinite(values.sum() + slopes.sum()) else -np.inf), (
                slopes.mean(axis=0)
            )

        return objective

    def estimator(self, anchor: Array, pairs: int) -> Estimator:
        """A minibatch's error in value and slope at the anchor is known, and is taken off.

        What noise is left is that of its curvature, which does not grow with the number of rows.
        """
        value, slope = self.objective(anchor)
        rough_values, rough_slopes = self._some_rows(np.tile(anchor, (pairs, 1)), np.arange(pairs))
        batches = np.arange(2 * pairs) // 2
        lift, tilt = (value - rough_values)[batches], (slope - rough_slopes)[batches]

        def estimate(points: Array) -> tuple[Array, Array]:
            values, slopes = self._some_rows(points, batches)
            return values + lift + np.einsum("si,si->s", tilt, points - anchor), slopes + tilt

        return estimate
