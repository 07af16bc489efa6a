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


class _Kernel(NamedTuple):
    address: int
    table: Array
    stop: Array
    calls: Array


def kernel_lbfgs(
    space: Workspace, starts: Array, stopping: Stopping, budget: int, stop: Array
) -> tuple[list[Endpoint], int]:
    """Run from two of the `starts`, and from more while the `budget` of gradients lasts.

    Also returns the gradients spent. Setting `stop[0]` ends every run at once.
    """
    ends, values = np.empty((len(starts), 3, starts.shape[1])), np.empty(len(starts))
    kernel = _Kernel(space.address, space.table, stop, np.zeros(1, np.int64))
    done = _run(kernel, State.at(starts[0], None), stopping, budget, starts, ends, values)
    found = zip(starts, values[:done].tolist(), ends, strict=False)
    return [Endpoint(start, x, value, *rest) for start, value, (x, *rest) in found], int(
        kernel.calls[0]
    )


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
def _evaluate(kernel: _Kernel, x: Array, out: Array) -> float:
    if kernel.stop[0]:
        return -math.inf
    kernel.calls[0] += 1
    value = call_kernel(kernel.address, pointer_to(x), pointer_to(out), pointer_to(kernel.table))
    return value if math.isfinite(value + _dot(out, x)) else -math.inf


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
        if run >= 2 and kernel.calls[0] >= budget:
            return run
        for i in range(len(state.x)):
            state.x[i] = starts[run, i]
        value = _evaluate(kernel, state.x, state.gradient)
        for i in range(len(state.x)):
            state.variance[i] = 1 / max(abs(state.gradient[i]), 1.0)
        values[run] = iterate(backend, state, value, stopping)
        for i in range(len(state.x)):
            ends[run, 0, i], ends[run, 1, i] = state.x[i], state.gradient[i]
            ends[run, 2, i] = math.sqrt(state.variance[i])
    return len(starts)
