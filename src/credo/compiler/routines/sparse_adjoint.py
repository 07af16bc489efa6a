"""The reverse sweep through a sparse factorisation. That of log det H is the selected inverse.

It finds the symmetric G, on the factor's pattern, for which a function of L changes by tr(G dH).
Each supernode needs G among the rows below it, which the later ones have found already.
"""

from __future__ import annotations

import numpy as np

from credo.compiler.jit import helper, shifted
from credo.compiler.routines import Floats, Indices, routine
from credo.compiler.routines.lapack import (
    LEFT,
    LOWER,
    NO,
    RIGHT,
    TRANSPOSED,
    allocate,
    fortran,
    release,
)
from credo.compiler.routines.sparse import (
    NARROW,
    ORDER,
    OWNER,
    SIZE,
    SUPERNODES,
    TALLEST,
    panel_of,
    part,
    scalar,
)


@scalar
def _gather(
    block: Floats, step: int, rows: Indices, m: int, out: Floats, structure: Indices, local: Indices
) -> None:
    """G among `m` rows, in full, with `step` entries from one column of `block` to the next."""
    owner, j = part(structure, OWNER), 0
    while j < m:
        target = owner[rows[j]]
        panel, theirs, height, width = panel_of(structure, out, target)
        low = width
        for i in range(j, m):
            local[i] = rows[i] - theirs[0]
            if local[i] >= width:
                high = height - 1
                while theirs[low] != rows[i]:  # Bisect. Mostly it is the very next row.
                    middle = (low + 1 + high) // 2
                    low, high = (middle, high) if theirs[middle] <= rows[i] else (low, middle - 1)
                local[i], low = low, min(low + 1, height - 1)
        while j < m and owner[rows[j]] == target:
            column = shifted(panel, local[j] * height)
            for i in range(j, m):
                block[j * step + i] = block[i * step + j] = column[local[i]]
            j += 1


@helper
def _by_loops(g: Floats, lower: Floats, full: Floats, height: int, width: int) -> None:
    for j in range(width - 1, -1, -1):
        own, column = shifted(g, j * height), shifted(lower, j * height)
        scale, diagonal = 1 / column[j], own[j]
        for i in range(j + 1, height):
            rest, row = 0.5 * own[i], shifted(full, i * height)
            for k in range(j + 1, height):
                rest -= row[k] * column[k]
            own[i] = full[j * height + i] = row[j] = rest * scale
            diagonal -= 2 * own[i] * column[i]
        own[j] = full[j * height + j] = 0.5 * diagonal * scale


@helper
def _by_blas(g: Floats, lower: Floats, below: Floats, h: int, w: int) -> None:
    m, g21, l21 = h - w, shifted(g, w), shifted(lower, w)
    if m:
        fortran("dgemm", (NO, NO, m, w, m, -1.0, below, m, l21, h, 0.5, g21, h))
        fortran("dtrsm", (RIGHT, LOWER, NO, NO, m, w, 1.0, lower, h, g21, h))
        fortran("dgemm", (TRANSPOSED, NO, w, w, m, -2.0, g21, h, l21, h, 1.0, g, h))
    # Murray (2016), "Differentiation of the Cholesky decomposition".
    fortran("dtrmm", (LEFT, LOWER, TRANSPOSED, NO, w, w, 0.5, lower, h, g, h))
    for j in range(w):
        for i in range(j):
            g[j * h + i] = g[i * h + j]
    fortran("dtrsm", (LEFT, LOWER, TRANSPOSED, NO, w, w, 1.0, lower, h, g, h))
    fortran("dtrsm", (RIGHT, LOWER, NO, NO, w, w, 1.0, lower, h, g, h))


@helper
def _sweep(out: Floats, factors: Floats, structure: Indices, count: int, inverse: bool) -> None:
    """`out` holds the adjoint of L on entry, unless the function is log det H."""
    work = allocate((structure[TALLEST] + NARROW) ** 2, np.float64)
    local = allocate(structure[ORDER], np.int32)
    for member in range(count):
        start = member * structure[SIZE]
        found, factor = shifted(out, start), shifted(factors, start)
        for s in range(structure[SUPERNODES] - 1, -1, -1):
            g, rows, height, width = panel_of(structure, found, s)
            lower, below, m = (
                panel_of(structure, factor, s)[0],
                shifted(rows, width),
                height - width,
            )
            if inverse and width > NARROW and not m:
                for at in range(height * width):
                    g[at] = lower[at]
                fortran("dpotri", (LOWER, width, g, height, 0))
                continue
            for j in range(width if inverse else 0):
                for i in range(height):
                    g[j * height + i] = 2 / lower[j * height + j] if i == j else 0.0
            if width > NARROW:
                _gather(work, m, below, m, found, structure, local)
                _by_blas(g, lower, work, height, width)
            else:
                corner = shifted(work, width * height + width)
                _gather(corner, height, below, m, found, structure, local)
                _by_loops(g, lower, work, height, width)
    release(work)
    release(local)


@routine
def sparse_inverse(out: Floats, factor: Floats, structure: Indices, count: int) -> None:
    _sweep(out, factor, structure, count, True)


@routine
def sparse_adjoint(
    out: Floats, factor: Floats, seed: Floats, structure: Indices, count: int
) -> None:
    for at in range(count * structure[SIZE]):
        out[at] = seed[at]
    _sweep(out, factor, structure, count, False)
