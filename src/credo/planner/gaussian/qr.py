"""Replace many rows by a few with the same sums of squares and products, by QR.

Columns come as a list of arrays. One of length 1 is the same in every row.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from credo.graph import Array
from credo.numerics.norms import ROUNDING, norm

#: Where Cholesky of A'A may replace QR: its least rows, most columns and least eigenvalue.
_TALL, _NARROW, _LEAST_EIGENVALUE = 4096, 32, 0.01


def r_factor(matrix: Array) -> Array:
    """R of the QR factorisation of each matrix of a stack."""
    if matrix.shape[-2] <= 1:
        return matrix
    if matrix.shape[-1] == 1:
        return norm(matrix)[..., None]
    if matrix.ndim == 2 and len(matrix) >= _TALL and 0 < matrix.shape[1] <= _NARROW:
        # Products are several times quicker, and as good while no column nearly repeats others.
        products = matrix.T @ matrix
        sizes = np.sqrt(products.diagonal())
        if ((sizes > 1e-100) & (sizes < 1e100)).all():
            correlations = products / np.outer(sizes, sizes)
            if np.linalg.eigvalsh(correlations)[0] > _LEAST_EIGENVALUE:
                return np.linalg.cholesky(correlations).T * sizes
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def reduce_rows(chunks: Iterable[tuple[Sequence[Array], Array, int]]) -> Array:
    """A few rows in the place of all chunks of (columns, weights, number of rows).

    Given a constant column, the others are centred first, so that a large offset costs no digits.
    """
    parts, shift = [], None
    for columns, weights, rows in chunks:
        varying = [at for at, column in enumerate(columns) if len(column) > 1]
        if shift is None:
            shift = np.array([column[0] for column in columns], float)
            has_constant = np.delete(
                shift[:-1], [at for at in varying if at < len(shift) - 1]
            ).any()
            shift *= has_constant
        parts.append(_centred(columns, weights, rows, varying, shift))
    assert shift is not None
    # The first column stands for the constant 1, of which `shift` was taken from the others.
    reduced = parts[0] if len(parts) == 1 else r_factor(np.concatenate(parts))
    return reduced[:, 1:] + reduced[:, :1] * shift


def _centred(
    columns: Sequence[Array], weights: Array, rows: int, varying: list[int], shift: Array
) -> Array:
    block = np.empty((len(varying), rows))
    for out, at in zip(block, varying, strict=True):
        np.subtract(columns[at], shift[at], out=out)
    means = np.array([column[0] for column in columns], float) - shift
    if len(weights) == 1:
        length, means[varying] = abs(weights[0]) * math.sqrt(rows), block.sum(axis=1) / rows
        block -= means[varying, None]
        spread = r_factor(block.T) * weights[0]
    else:
        length = float(norm(weights))
        means[varying] = block @ np.square(weights / (length or 1.0))
        spread = r_factor(((block - means[varying, None]) * weights).T)
    reduced = np.zeros((1 + len(spread), 1 + len(columns)))
    reduced[0, 0], reduced[0, 1:] = length, length * means
    reduced[1:, 1:][:, varying] = spread
    return reduced


def _length(column: Array, rows: int) -> float:
    return float(norm(column) * math.sqrt(rows / len(column)))


def reduce_groups(
    groups: Array, count: int, columns: Sequence[Array], weights: Array, leading: int
) -> tuple[Array, list[Array], list[Array]]:
    """QR within each of `count` groups of rows, over the `leading` columns, by Gram-Schmidt.

    Returns (R, shaped (count, leading, columns); Q's columns; what is left of the other columns).
    The weights are in R and Q, but not in what is left.
    """
    columns, squares = list(columns), np.square(weights)

    members = np.bincount(groups, minlength=count)

    def inner(a: Array, b: Array) -> Array:
        if len(a) > 1:
            return np.bincount(groups, a * b, count)
        return a * (b * members if len(b) == 1 else np.bincount(groups, b, count))

    r, q = np.zeros((count, leading, len(columns))), []
    live = [at for at, column in enumerate(columns) if len(column) > 1 or column.any()]
    sizes = {at: inner(columns[at] * squares, columns[at]) for at in live if at < leading}
    totals = {at: _length(columns[at], len(groups)) for at in live}
    for at in range(leading):
        if at not in live:
            q.append(np.zeros(len(groups)))
            continue
        pivot = columns[at]
        weighted = pivot * squares
        size = inner(weighted, pivot) if at else sizes[at]
        size = np.where(size > ROUNDING**2 * sizes[at], size, 0.0)
        inverse = np.divide(1.0, size, out=np.zeros(count), where=size > 0)
        r[:, at, at] = length = np.sqrt(size)
        unit = pivot * weights
        q.append(
            (unit * length * inverse)[groups]
            if len(unit) == 1
            else unit * (length * inverse)[groups]
        )
        for later in live[live.index(at) + 1 :]:
            if len(weighted) == len(columns[later]) == 1 and pivot[0]:  # A multiple of the pivot.
                r[:, at, later], columns[later] = length * columns[later] / pivot, np.zeros(1)
                continue
            for _ in range(2):  # The second pass removes what rounding left of the first.
                share = inner(weighted, columns[later]) * inverse
                taken = (pivot * share)[groups] if len(pivot) == 1 else pivot * share[groups]
                left = columns[later] = np.subtract(columns[later], taken, out=taken)
                r[:, at, later] += share * length
                if len(weighted) == 1 and np.square(pivot * share).max() * len(left) < 100 * (
                    left @ left
                ):
                    break  # Little cancelled, so rounding left nothing.
    for at in live:
        if at >= leading and norm(columns[at]) <= ROUNDING * totals[at]:
            columns[at] = np.zeros(1)
    return r, q, columns[leading:]
