"""L-BFGS compiled, on a kernel. This loads LLVM."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from credo.compiler.jit import call_kernel, entry, helper, pointer_to
from credo.compiler.kernel import Workspace
from credo.engines.optimise.modes import Endpoint
from credo.graph import Array
from credo.numerics.lbfgs import Backend, State, Stopping, iterate

#: A point is on a mode's flank if its fall from the top is at most this plus the dimension, and its
#: slope and its distance both predict that fall to within this share.
_FLANK, _AGREEMENT = 8.0, 0.3
_CALLS, _BEST, _BASIN = range(3)


class Basins(NamedTuple):
    """Known modes, as Gaussians. A run that reaches the flank of one need go no further."""

    centres: Array
    whiteners: Array
    tops: Array


_NO_BASINS = Basins(np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros(0))


class _Kernel(NamedTuple):
    address: int
    table: Array
    stop: Array
    basins: Basins
    #: The gradients spent, the present run's highest value, and the basin that it reached or -1.
    tally: Array


def kernel_lbfgs(
    space: Workspace,
    starts: Array,
    stopping: Stopping,
    budget: int,
    stop: Array,
    basins: Basins = _NO_BASINS,
) -> tuple[list[Endpoint], int]:
    """Run from two of the `starts`, and from more while the `budget` of gradients lasts.

    Also returns the gradients spent. Setting `stop[0]` ends every run at once.
    """
    ends, values = np.empty((len(starts), 3, starts.shape[1])), np.empty((len(starts), 2))
    kernel = _Kernel(space.address, space.table, stop, basins, np.zeros(3))
    done = _run(kernel, State.at(starts[0], None), stopping, budget, starts, ends, values)
    found = zip(starts, values[:done].tolist(), *ends.transpose(1, 0, 2), strict=False)
    return [
        Endpoint(start, x, value, gradient, scale, int(basin))
        for start, (value, basin), x, gradient, scale in found
    ], int(kernel.tally[_CALLS])


@helper
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def _largest(a: Array, b: Array) -> float:
    most = 0.0
    for i in range(len(a)):
        most = max(most, abs(a[i] * b[i]))
    return most


@helper
def _axpy(a: float, x: Array, y: Array) -> None:
    for i in range(len(y)):
        y[i] += a * x[i]


@helper
def _basin_of(basins: Basins, x: Array, value: float, gradient: Array) -> int:
    for k in range(len(basins.tops)):
        fall, by_slope, by_distance = basins.tops[k] - value, 0.0, 0.0
        if not -0.1 < fall < _FLANK + len(x):
            continue
        slack = _AGREEMENT * fall + 0.1
        for i in range(len(x)):
            by_slope += gradient[i] * (basins.centres[k, i] - x[i]) / 2
        if abs(by_slope - fall) < slack:
            for i in range(len(x)):
                z = 0.0
                for j in range(len(x)):
                    z += basins.whiteners[k, i, j] * (x[j] - basins.centres[k, j])
                by_distance += z * z / 2
            if abs(by_distance - fall) < slack:
                return k
    return -1


@helper
def _evaluate(kernel: _Kernel, x: Array, out: Array) -> float:
    if kernel.stop[0] or kernel.tally[_BASIN] >= 0:
        return -math.inf
    kernel.tally[_CALLS] += 1
    value = call_kernel(kernel.address, pointer_to(x), pointer_to(out), pointer_to(kernel.table))
    # Numba's isfinite tests whether s - s is NaN, which reordering makes 0 if s is a sum.
    if not abs(value + _dot(out, x)) < math.inf:
        return -math.inf
    if value > kernel.tally[_BEST]:
        kernel.tally[_BEST], kernel.tally[_BASIN] = value, _basin_of(kernel.basins, x, value, out)
    return value


@entry
def _run(
    kernel: _Kernel,
    state: State,
    stopping: Stopping,
    budget: int,
    starts: Array,
    ends: Array,
    values: Array,
) -> int:
    backend = Backend(_evaluate, kernel, _dot, _largest, _axpy)
    for run in range(len(starts)):
        if run >= 2 and kernel.tally[_CALLS] >= budget:
            return run
        kernel.tally[_BEST], kernel.tally[_BASIN] = -math.inf, -1
        for i in range(len(state.x)):
            state.x[i] = starts[run, i]
        value = _evaluate(kernel, state.x, state.gradient)
        for i in range(len(state.x)):
            state.variance[i] = 1 / max(abs(state.gradient[i]), 1.0)
        values[run, 0] = iterate(backend, state, value, stopping)
        values[run, 1] = kernel.tally[_BASIN]
        for i in range(len(state.x)):
            ends[run, 0, i], ends[run, 1, i] = state.x[i], state.gradient[i]
            ends[run, 2, i] = math.sqrt(state.variance[i])
    return len(starts)
