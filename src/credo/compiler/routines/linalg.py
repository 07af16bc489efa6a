"""Factorisations, solves and products of stacks of matrices: loops if small, else LAPACK.

To LAPACK, which reads by columns, a lower triangle in C order is its own upper transpose.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from credo.compiler.jit import helper, shifted
from credo.compiler.routines import Floats, Indices, routine
from credo.compiler.routines.lapack import (
    INTEGER,
    LEFT,
    NO,
    TRANSPOSED,
    UPPER,
    allocate,
    fortran,
    release,
)

#: Up to this order, plain loops beat the cost of calling a library.
_LOOPS = 12
#: Keeping sums in order stops LLVM from vectorising them, which costs more than it saves if short.
_unvectorised = functools.partial(helper, fastmath={"contract"})


@helper
def _copy(out: Floats, x: Floats, size: int) -> None:
    for at in range(size):
        out[at] = x[at]


@helper
def _spoil(out: Floats, size: int) -> None:
    for at in range(size):
        out[at] = math.nan


@_unvectorised
def _factor_small(lower: Floats, n: int) -> bool:
    for j in range(n):
        scale = 0.0
        for i in range(j, n):
            rest = lower[i * n + j]
            for k in range(j):
                rest -= lower[i * n + k] * lower[j * n + k]
            if i > j:
                lower[i * n + j] = rest * scale
            elif rest > 0:
                lower[j * n + j] = math.sqrt(rest)
                scale = 1 / lower[j * n + j]
            else:
                return False
    return True


@_unvectorised
def _substitute_small(lower: Floats, x: Floats, n: int, rows: int, transposed: int) -> None:
    """Four rows at a time share the loads of the matrix. The last repeats to fill a group."""
    last = (rows - 1) * n
    for step in range(n):
        i = n - 1 - step if transposed else step
        first, stop, start, stride = (i + 1, n, i, n) if transposed else (0, i, i * n, 1)
        scale = 1 / lower[i * n + i]
        for row in range(0, rows, 4):
            a = row * n
            b, c, d = min(a + n, last), min(a + 2 * n, last), min(a + 3 * n, last)
            xa, xb, xc, xd = x[a + i], x[b + i], x[c + i], x[d + i]
            for k in range(first, stop):
                entry = lower[start + k * stride]
                xa, xb = xa - entry * x[a + k], xb - entry * x[b + k]
                xc, xd = xc - entry * x[c + k], xd - entry * x[d + k]
            x[a + i], x[b + i], x[c + i], x[d + i] = xa * scale, xb * scale, xc * scale, xd * scale


@helper
def _factor(lower: Floats, n: int) -> bool:
    if n > _LOOPS:
        return fortran("dpotrf", (UPPER, n, lower, n, 0)) == 0 and lower[n * n - 1] > 0
    return _factor_small(lower, n)


@helper
def _substitute(lower: Floats, x: Floats, n: int, rows: int, transposed: int) -> None:
    """Overwrite each row b of x with the solution of L x = b, or of L' x = b."""
    mode = NO if transposed else TRANSPOSED
    if n > _LOOPS and rows == 1:
        fortran("dtrsv", (UPPER, mode, NO, n, lower, n, x, 1))
    elif n > _LOOPS or rows > 4 * _LOOPS:
        fortran("dtrsm", (LEFT, UPPER, mode, NO, n, rows, 1.0, lower, n, x, n))
    else:
        _substitute_small(lower, x, n, rows, transposed)


@routine
def cholesky(out: Floats, a: Floats, count: int, n: int) -> None:
    for at in range(count if n else 0):
        start = at * n * n
        for i in range(n):
            for j in range(n):
                out[start + i * n + j] = a[start + i * n + j] if j <= i else 0.0
        if not _factor(shifted(out, start), n):
            _spoil(shifted(out, start), n * n)


@routine
def solve_lower(
    out: Floats, lower: Floats, b: Floats, count: int, n: int, rows: int, transposed: int
) -> None:
    _copy(out, b, count * rows * n)
    for at in range(count):
        _substitute(shifted(lower, at * n * n), shifted(out, at * rows * n), n, rows, transposed)


@routine
def solve_positive(
    out: Floats, a: Floats, lower: Floats, b: Floats, count: int, n: int, rows: int
) -> None:
    _copy(out, b, count * rows * n)
    for at in range(count):
        for back in range(2):
            _substitute(shifted(lower, at * n * n), shifted(out, at * rows * n), n, rows, back)


@routine
def inverse_positive(out: Floats, a: Floats, lower: Floats, count: int, n: int) -> None:
    for at in range(count):
        inverse, factor = shifted(out, at * n * n), shifted(lower, at * n * n)
        if n > _LOOPS:
            _copy(inverse, factor, n * n)
            fortran("dpotri", (UPPER, n, inverse, n, 0))
        else:
            for i in range(n):
                for j in range(n):
                    inverse[i * n + j] = i == j
            for back in range(2):
                _substitute(factor, inverse, n, n, back)
        for i in range(n):
            for j in range(i + 1, n):
                inverse[i * n + j] = inverse[j * n + i]


@routine
def log_det_positive(out: Floats, a: Floats, lower: Floats, count: int, n: int) -> None:
    for at in range(count):
        total = 0.0
        for i in range(n):
            total += math.log(lower[at * n * n + i * (n + 1)])
        out[at] = 2 * total


@helper
def _pivoted(a: Floats, n: int, factors: Floats, pivots: Indices) -> bool:
    """Factorise the transpose of `a` as P L U. False if it is singular."""
    _copy(factors, a, n * n)
    return fortran("dgetrf", (n, n, factors, max(n, 1), pivots, 0)) == 0


@routine
def solve(out: Floats, a: Floats, b: Floats, count: int, n: int, rows: int) -> None:
    factors, pivots = allocate(n * n + 1, np.float64), allocate(n + 1, INTEGER)
    _copy(out, b, count * rows * n)
    for at in range(count if n else 0):
        x = shifted(out, at * rows * n)
        if _pivoted(shifted(a, at * n * n), n, factors, pivots):
            fortran("dgetrs", (TRANSPOSED, n, rows, factors, n, pivots, x, n, 0))
        else:
            _spoil(x, rows * n)
    release(factors)
    release(pivots)


@routine
def sign_and_log_det(out: Floats, a: Floats, count: int, n: int) -> None:
    factors, pivots = allocate(n * n + 1, np.float64), allocate(n + 1, INTEGER)
    for at in range(count):
        _pivoted(shifted(a, at * n * n), n, factors, pivots)
        sign, total = 1.0, 0.0
        for i in range(n):
            sign *= np.sign(factors[i * (n + 1)]) * (1 if pivots[i] == i + 1 else -1)
            total += np.log(abs(factors[i * (n + 1)]))
        out[2 * at], out[2 * at + 1] = sign, total
    release(factors)
    release(pivots)


@routine
def multiply_matrices(
    out: Floats, a: Floats, b: Floats, count: int, m: int, k: int, n: int, flip_a: int, flip_b: int
) -> None:
    """(m, k) times (k, n) matrices. A flipped one is stored as its transpose."""
    b_mode, a_mode = TRANSPOSED if flip_b else NO, TRANSPOSED if flip_a else NO
    b_lead, a_lead = k if flip_b else n, m if flip_a else k
    for at in range(count):
        left, right = shifted(a, at * m * k), shifted(b, at * k * n)
        c = shifted(out, at * m * n)
        fortran("dgemm", (b_mode, a_mode, n, m, k, 1.0, right, b_lead, left, a_lead, 0.0, c, n))
