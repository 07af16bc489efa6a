"""Running sums, convolutions, and products with matrices."""

from __future__ import annotations

import functools

from credo.compiler.jit import helper, mask_loops, shifted
from credo.compiler.routines import Floats, routine


@routine
def cumsum(out: Floats, x: Floats, outer: int, length: int, inner: int) -> None:
    for block in range(outer):
        start, total = block * length * inner, 0.0
        if inner == 1:  # The total stays in a register.
            for at in range(start, start + length):
                total += x[at]
                out[at] = total
        else:
            for at in range(start, start + length * inner):
                out[at] = x[at] + (out[at - inner] if at >= start + inner else 0.0)


@functools.partial(helper, fastmath={"contract"}, forceinline=True)
def _decay(out: Floats, offsets: Floats, b: float, state: float, length: int, way: int) -> None:
    """Four steps at a time wait for only one product, so long as LLVM may not reorder them."""
    b2, b3, b4 = b * b, b * b * b, b * b * b * b
    t = 0
    for _ in range(length >> 2):
        a1 = offsets[t]
        a2 = offsets[t + way] + b * a1
        a3 = offsets[t + 2 * way] + b * a2
        a4 = offsets[t + 3 * way] + b * a3
        out[t], out[t + way] = state, a1 + b * state
        out[t + 2 * way], out[t + 3 * way] = a2 + b2 * state, a3 + b3 * state
        state, t = a4 + b4 * state, t + 4 * way
    for _ in range(length & 3):
        out[t] = state
        state, t = offsets[t] + b * state, t + way


@routine
def linear_recurrence(
    out: Floats, offsets: Floats, slope: Floats, init: Floats, length: int, backward: int
) -> None:
    """The state before each step."""
    if backward:
        last = length - 1
        _decay(shifted(out, last), shifted(offsets, last), slope[0], init[0], length, -1)
    else:
        _decay(out, offsets, slope[0], init[0], length, 1)


@functools.partial(helper, fastmath={"contract"}, forceinline=True)
def _add_multiple(out: Floats, weight: float, x: Floats, start: int, stop: int) -> None:
    for i in range(start, stop):
        out[i] += weight * x[i]


@routine
def convolve(out: Floats, a: Floats, b: Floats, count: int, n: int, m: int, length: int) -> None:
    """The middle `length` entries. Four weights at a time share the stores that they all reach."""
    skipped = (n + m - 1 - length) // 2
    for i in range(count * length):
        out[i] = 0.0
    for row in range(count):
        result = shifted(out, row * length)
        for k in range(0, m, 4):
            w, x, lag = shifted(b, row * m + k), shifted(a, row * n + skipped - k), k - skipped
            start = max(0, lag + 3)
            stop = max(start, min(length, n + lag)) if k + 4 <= m else start
            if start < stop:
                w0, w1, w2, w3 = w[0], w[1], w[2], w[3]
                for i in range(start, stop):
                    result[i] += w0 * x[i] + w1 * x[i - 1] + w2 * x[i - 2] + w3 * x[i - 3]
            for j in range(min(4, m - k)):
                first, end = max(0, lag + j), min(length, n + lag + j)
                _add_multiple(result, w[j], shifted(x, -j), first, min(start, end))
                _add_multiple(result, w[j], shifted(x, -j), stop, end)
    mask_loops(0.0)


@routine
def echo(
    out: Floats, states: Floats, weights: Floats, width: int, lags: int, size: int, length: int,
    count: int, t: int, backward: int,
) -> None:  # fmt: skip
    """At step t of a recurrence. Four sums at a time do not wait for each other's additions."""
    step, terms = (
        (1 if backward else -1) * count * size,
        min(lags, length - t if backward else t + 1),
    )
    for member in range(count):
        for i in range(width):
            x = shifted(states, (t * count + member) * size + i)
            w, s0, s1, s2, s3 = shifted(weights, (member * width + i) * lags), 0.0, 0.0, 0.0, 0.0
            for _ in range(terms >> 2):
                s0, s1 = s0 + w[0] * x[0], s1 + w[1] * x[step]
                s2, s3 = s2 + w[2] * x[2 * step], s3 + w[3] * x[3 * step]
                w, x = shifted(w, 4), shifted(x, 4 * step)
            for k in range(terms & 3):
                s0 += w[k] * x[k * step]
            out[member * width + i] = (s0 + s1) + (s2 + s3)


@routine
def dot_rows(out: Floats, matrix: Floats, vector: Floats, rows: int, columns: int) -> None:
    """matrix @ vector. Four rows at a time share the loads of the vector."""
    for row in range(0, rows - 3, 4):
        start = row * columns
        s0 = s1 = s2 = s3 = 0.0
        for k in range(columns):
            s0 += matrix[start + k] * vector[k]
            s1 += matrix[start + columns + k] * vector[k]
            s2 += matrix[start + 2 * columns + k] * vector[k]
            s3 += matrix[start + 3 * columns + k] * vector[k]
        out[row], out[row + 1], out[row + 2], out[row + 3] = s0, s1, s2, s3
    for row in range(rows - rows % 4, rows):
        s0 = 0.0
        for k in range(columns):
            s0 += matrix[row * columns + k] * vector[k]
        out[row] = s0


@routine
def add_rows(out: Floats, matrix: Floats, vector: Floats, rows: int, columns: int) -> None:
    """vector @ matrix. Four rows at a time share the loads and stores of the result."""
    for k in range(columns):
        out[k] = 0.0
    for row in range(0, rows - 3, 4):
        start = row * columns
        w0, w1, w2, w3 = vector[row], vector[row + 1], vector[row + 2], vector[row + 3]
        for k in range(columns):
            out[k] += (
                w0 * matrix[start + k]
                + w1 * matrix[start + columns + k]
                + w2 * matrix[start + 2 * columns + k]
                + w3 * matrix[start + 3 * columns + k]
            )
    for row in range(rows - rows % 4, rows):
        w0 = vector[row]
        for k in range(columns):
            out[k] += w0 * matrix[row * columns + k]
