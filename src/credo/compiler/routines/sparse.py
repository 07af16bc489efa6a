"""Sparse products, and a left-looking supernodal Cholesky factorisation with its solves.

A factor is a run of panels, one for each supernode, each stored by columns with its diagonal block
on top. `graph/sparse/pattern.py` packs the structure: sizes, where each part begins, and the parts.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from credo.compiler.jit import helper, shifted
from credo.compiler.routines import Floats, Indices, routine
from credo.compiler.routines.lapack import (
    LOWER,
    NO,
    RIGHT,
    TRANSPOSED,
    allocate,
    fortran,
    release,
)

ORDER, SUPERNODES, ENTRIES, SIZE, WORKSPACE, TALLEST = range(6)
FIRST, ROW_STARTS, PANELS, ROWS, UPDATE_STARTS, UPDATES, OWNER, POSITIONS, PLACE = range(6, 15)
#: Up to this width, plain loops beat the cost of calling a library.
NARROW = 6
#: Relative to its diagonal entry, a smaller squared pivot has lost nearly all its digits.
_SMALLEST_PIVOT = 1e-13
#: Right-hand sides that are solved together, so that each entry of the factor is loaded once.
_LANES = 8
#: Gathers and scatters in a vectorised loop cost more than they save.
scalar = functools.partial(helper, fastmath={"contract"})


@helper
def part(structure: Indices, which: int) -> Indices:
    return shifted(structure, structure[which])


@functools.partial(helper, forceinline=True)
def panel_of(structure: Indices, factor: Floats, s: int) -> tuple[Floats, Indices, int, int]:
    """A supernode's entries, its rows, and its height and width."""
    first, starts = part(structure, FIRST), part(structure, ROW_STARTS)
    panel = shifted(factor, part(structure, PANELS)[s])
    rows = shifted(part(structure, ROWS), starts[s])
    return panel, rows, starts[s + 1] - starts[s], first[s + 1] - first[s]


@routine
def sparse_product(
    out: Floats, u: Floats, v: Floats, coef: Floats, into: Indices, left: Indices, right: Indices,
    count: int, terms: int, size: int, u_step: int, v_step: int,
) -> None:  # fmt: skip
    for member in range(count):
        total = shifted(out, member * size)
        a, b = shifted(u, member * u_step), shifted(v, member * v_step)
        for at in range(size):
            total[at] = 0.0
        for k in range(terms):
            total[into[k]] += coef[k] * a[left[k]] * b[right[k]]


@scalar
def _update_by_loops(
    panel: Floats, tall: int, local: Indices, source: Floats, rows: Indices,
    height: int, width: int, first: int, last: int,
) -> None:  # fmt: skip
    for j in range(first, last):
        column = shifted(panel, local[rows[j]] * tall)
        for k in range(0, width - 1, 2):
            a, b = shifted(source, k * height), shifted(source, (k + 1) * height)
            aj, bj = a[j], b[j]
            for i in range(j, height):
                column[local[rows[i]]] -= a[i] * aj + b[i] * bj
        if width % 2:
            a = shifted(source, (width - 1) * height)
            aj = a[j]
            for i in range(j, height):
                column[local[rows[i]]] -= a[i] * aj


@scalar
def _update_by_blas(
    panel: Floats, tall: int, local: Indices, source: Floats, rows: Indices,
    height: int, width: int, first: int, last: int, work: Floats,
) -> None:  # fmt: skip
    m, q, top = height - first, last - first, shifted(source, first)
    square = q if q > 64 else 0
    if square:
        fortran("dsyrk", (LOWER, NO, q, width, 1.0, top, height, 0.0, work, m))
    if m > square:
        a, c, rest = shifted(top, square), shifted(work, square), m - square
        fortran("dgemm", (NO, TRANSPOSED, rest, q, width, 1.0, a, height, top, height, 0.0, c, m))
    for j in range(q):
        column = shifted(panel, local[rows[first + j]] * tall)
        for i in range(j, m):
            column[local[rows[first + i]]] -= work[j * m + i]


@helper
def _factor_panel(panel: Floats, height: int, width: int) -> bool:
    if width > 4 * NARROW:
        if fortran("dpotrf", (LOWER, width, panel, height, 0)) != 0:
            return False
        below, m = shifted(panel, width), height - width
        if m:
            fortran("dtrsm", (RIGHT, LOWER, TRANSPOSED, NO, m, width, 1.0, panel, height, below, height))  # noqa: E501  # fmt: skip
        return True
    for j in range(width):
        column = shifted(panel, j * height)
        for k in range(j):
            earlier = shifted(panel, k * height)
            entry = earlier[j]
            for i in range(j, height):
                column[i] -= earlier[i] * entry
        scale = 1 / math.sqrt(column[j])
        for i in range(j, height):
            column[i] *= scale
    return True


@helper
def _factorise(
    factor: Floats, values: Floats, structure: Indices, local: Indices, work: Floats
) -> bool:
    positions, updates = part(structure, POSITIONS), part(structure, UPDATES)
    update_starts, diagonal = part(structure, UPDATE_STARTS), shifted(work, structure[WORKSPACE])
    for at in range(structure[SIZE]):
        factor[at] = 0.0
    for at in range(structure[ENTRIES]):
        factor[positions[at]] = values[at]
    for s in range(structure[SUPERNODES]):
        panel, own, tall, wide = panel_of(structure, factor, s)
        for j in range(wide):
            diagonal[j] = panel[j * tall + j]
        for i in range(tall if update_starts[s + 1] > update_starts[s] else 0):
            local[own[i]] = i
        for at in range(update_starts[s], update_starts[s + 1]):
            source, rows, height, width = panel_of(structure, factor, updates[3 * at])
            first, last = updates[3 * at + 1], updates[3 * at + 2]
            if width > 3 and width * (height - first) * (last - first) > 400:
                _update_by_blas(panel, tall, local, source, rows, height, width, first, last, work)
            else:
                _update_by_loops(panel, tall, local, source, rows, height, width, first, last)
        if not _factor_panel(panel, tall, wide):
            return False
        for j in range(wide):
            if not panel[j * tall + j] ** 2 > _SMALLEST_PIVOT * diagonal[j]:
                return False
    return True


@routine
def sparse_cholesky(out: Floats, values: Floats, structure: Indices, count: int) -> None:
    n, size = structure[ORDER], structure[SIZE]
    local, work = allocate(n, np.int32), allocate(structure[WORKSPACE] + n, np.float64)
    for member in range(count):
        factor = shifted(out, member * size)
        own = shifted(values, member * structure[ENTRIES])
        if not _factorise(factor, own, structure, local, work):
            for at in range(size):
                factor[at] = math.nan
    release(local)
    release(work)


@functools.partial(helper, forceinline=True)
def _forward(x: Floats, lanes: int, factor: Floats, structure: Indices) -> None:
    """Solve with L in place. Entry i of right-hand side k is at `i * lanes + k`."""
    for s in range(structure[SUPERNODES]):
        panel, rows, height, width = panel_of(structure, factor, s)
        own = shifted(x, rows[0] * lanes)
        for j in range(width):
            column, known = shifted(panel, j * height), shifted(own, j * lanes)
            for k in range(lanes):
                known[k] /= column[j]
            for i in range(j + 1, width):
                for k in range(lanes):
                    own[i * lanes + k] -= column[i] * known[k]
            for i in range(width, height):
                for k in range(lanes):
                    x[rows[i] * lanes + k] -= column[i] * known[k]


@helper
def _backward_one(x: Floats, factor: Floats, structure: Indices) -> None:
    for s in range(structure[SUPERNODES] - 1, -1, -1):
        panel, rows, height, width = panel_of(structure, factor, s)
        own = shifted(x, rows[0])
        for j in range(width - 1, -1, -1):
            column, rest = shifted(panel, j * height), own[j]
            for i in range(j + 1, width):
                rest -= column[i] * own[i]
            own[j] = (rest - _gathered_dot(column, x, rows, width, height)) / column[j]


@scalar
def _gathered_dot(column: Floats, x: Floats, rows: Indices, first: int, last: int) -> float:
    total = 0.0
    for i in range(first, last):
        total += column[i] * x[rows[i]]
    return total


@scalar
def _backward_many(x: Floats, factor: Floats, structure: Indices) -> None:
    """Solve with L' for `_LANES` right-hand sides, whose sums stay in registers."""
    for s in range(structure[SUPERNODES] - 1, -1, -1):
        panel, rows, height, width = panel_of(structure, factor, s)
        for j in range(width - 1, -1, -1):
            column, y = shifted(panel, j * height), shifted(x, rows[j] * _LANES)
            a, b, c, d, e, f, g, h = y[0], y[1], y[2], y[3], y[4], y[5], y[6], y[7]
            for i in range(j + 1, height):
                w, z = column[i], shifted(x, rows[i] * _LANES)
                a, b, c, d = a - w * z[0], b - w * z[1], c - w * z[2], d - w * z[3]
                e, f, g, h = e - w * z[4], f - w * z[5], g - w * z[6], h - w * z[7]
            w = 1 / column[j]
            y[0], y[1], y[2], y[3] = a * w, b * w, c * w, d * w
            y[4], y[5], y[6], y[7] = e * w, f * w, g * w, h * w


@routine
def sparse_solve(
    out: Floats, factor: Floats, vectors: Floats, structure: Indices,
    count: int, each: int, forward: int, backward: int,
) -> None:  # fmt: skip
    """`each` vectors for each of `count` factors. The steps are L⁻¹P and then P'L⁻ᵀ."""
    n, place = structure[ORDER], part(structure, PLACE)
    lanes = _LANES if each > 2 else 1
    x = allocate(n * lanes, np.float64)
    for member in range(count):
        own = shifted(factor, member * structure[SIZE])
        for start in range(0, each, lanes):
            for k in range(lanes):  # The last repeats to fill a group.
                given = shifted(vectors, (member * each + min(start + k, each - 1)) * n)
                for i in range(n):
                    x[(place[i] if forward else i) * lanes + k] = given[i]
            if forward and lanes == 1:
                _forward(x, 1, own, structure)
            elif forward:
                _forward(x, _LANES, own, structure)
            if backward and lanes == 1:
                _backward_one(x, own, structure)
            elif backward:
                _backward_many(x, own, structure)
            for k in range(min(lanes, each - start)):
                found = shifted(out, (member * each + start + k) * n)
                for i in range(n):
                    found[i] = x[(place[i] if backward else i) * lanes + k]
    release(x)


@routine
def sparse_solve_positive(
    out: Floats, _: Floats, factor: Floats, vectors: Floats, structure: Indices,
    count: int, each: int,
) -> None:  # fmt: skip
    sparse_solve(out, factor, vectors, structure, count, each, 1, 1)


@routine
def sparse_log_det(out: Floats, _: Floats, factor: Floats, structure: Indices, count: int) -> None:
    for member in range(count):
        own, total, product = shifted(factor, member * structure[SIZE]), 0.0, 1.0
        for s in range(structure[SUPERNODES]):
            panel, _rows, height, width = panel_of(structure, own, s)
            for j in range(width):
                product *= panel[j * height + j]
                if not 1e-100 < product < 1e100:  # A logarithm costs as much as twenty products.
                    total, product = total + math.log(product), 1.0
        out[member] = 2 * (total + math.log(product))
