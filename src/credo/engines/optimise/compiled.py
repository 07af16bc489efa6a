"""L-BFGS compiled, on a kernel. This loads LLVM."""

from __future__ import annotations

import math

from credo.compiler.jit import call_kernel, entry, helper, pointer_to
from credo.compiler.kernel import Workspace
from credo.engines.optimise.modes import Endpoint
from credo.graph import Array
from credo.numerics.lbfgs import Backend, State, Stopping, iterate


def kernel_lbfgs(
    space: Workspace, start: Array, stopping: Stopping, stop: Array, count: Array
) -> Endpoint:
    """Go uphill from `start` until `stopping` or `stop[0]` says, adding gradients to `count[0]`."""
    state = State.at(start, None)
    value = _run(space.address, space.table, stop, count, state, stopping)
    return Endpoint(start, state.x, value, state.gradient, state.variance**0.5)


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
def _evaluate(kernel: tuple[int, Array, Array, Array], x: Array, out: Array) -> float:
    address, table, stop, count = kernel
    if stop[0]:
        return -math.inf
    count[0] += 1
    value = call_kernel(address, pointer_to(x), pointer_to(out), pointer_to(table))
    return value if math.isfinite(value + _dot(out, x)) else -math.inf


@entry
def _run(
    address: int, table: Array, stop: Array, count: Array, state: State, stopping: Stopping
) -> float:
    kernel = address, table, stop, count
    value = _evaluate(kernel, state.x, state.gradient)
    for i in range(len(state.x)):
        state.variance[i] = 1 / max(abs(state.gradient[i]), 1.0)
    return iterate(Backend(_evaluate, kernel, _dot, _largest, _axpy), state, value, stopping)
