"""Eigenvectors of symmetric matrices, and the matrix exponential."""

from __future__ import annotations

import functools
import math

import numpy as np

from credo.compiler.jit import helper, mask_loops, shifted
from credo.compiler.routines import Floats, routine
from credo.compiler.routines.lapack import INTEGER, NO, UPPER, VECTORS, allocate, fortran, release

#: The terms of Taylor's series that reach full precision for a matrix whose norm is under 1/4.
_TERMS = 12


@helper
def _norm(a: Floats, n: int) -> float:
    """The largest sum of a row's magnitudes. It is NaN if any is."""
    largest = 0.0
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += abs(a[i * n + j])
        largest = total if total > largest or total != total else largest
    return mask_loops(largest)


@routine
def eigh(out: Floats, a: Floats, count: int, n: int) -> None:
    room, places = 1 + 6 * n + 2 * n * n, 3 + 5 * n
    work, integers = allocate(room, np.float64), allocate(places, INTEGER)
    for at in range(count if n else 0):
        rows = shifted(out, at * n * (n + 1))
        for i in range(n):
            for j in range(n):
                rows[i * n + j] = a[at * n * n + i * n + j] if j <= i else 0.0
        arguments = (
            VECTORS,
            UPPER,
            n,
            rows,
            n,
            shifted(rows, n * n),
            work,
            room,
            integers,
            places,
            0,
        )
        if not _norm(rows, n) < math.inf or fortran("dsyevd", arguments):
            for i in range(n * (n + 1)):
                rows[i] = math.nan
    release(work)
    release(integers)


@functools.partial(helper, fastmath={"contract"})
def _product(out: Floats, a: Floats, b: Floats, scale: float, n: int) -> None:
    if n > 6:
        fortran("dgemm", (NO, NO, n, n, n, scale, b, n, a, n, 0.0, out, n))
        return
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(n):
                total += a[i * n + k] * b[k * n + j]
            out[i * n + j] = scale * total


@routine
def expm(out: Floats, a: Floats, count: int, n: int) -> None:
    """Halve the matrix until its series is short, and then square the sum as many times."""
    spare = allocate(n * n + 1, np.float64)
    for at in range(count):
        matrix, old, new = shifted(a, at * n * n), shifted(out, at * n * n), spare
        norm, scale, halvings = _norm(matrix, n), 1.0, 0
        while 0.25 < norm * scale < math.inf:
            scale, halvings = scale / 2, halvings + 1
        if (_TERMS + halvings) % 2:  # So that the last product lands in `out`.
            old, new = new, old
        for i in range(n * n):
            old[i] = (i % (n + 1) == 0) if norm < math.inf else math.nan
        for term in range(_TERMS, -halvings, -1):
            _product(new, matrix if term > 0 else old, old, scale / term if term > 0 else 1.0, n)
            for i in range(n if term > 0 else 0):
                new[i * (n + 1)] += 1.0
            old, new = new, old
    release(spare)
