"""Factorisations of stacks of arrays. Where NumPy would raise, these give NaN."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from credo.graph.backend import Backend
from credo.graph.node import Array

#: Past this order, loading SciPy's BLAS pays for itself.
_LARGE = 128


def cholesky(xp: Backend, a: Array) -> Array:
    a = xp.asarray(a, float)
    if not isinstance(a, np.ndarray):
        return xp.linalg.cholesky(xp.tril(a) + xp.swapaxes(xp.tril(a, -1), -1, -2))
    try:
        factor = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        factor = np.zeros(a.shape)
        for k in range(a.shape[-1]):
            column = a[..., k:, k] - (factor[..., k:, :k] @ factor[..., k, :k, None])[..., 0]
            factor[..., k:, k] = column / np.sqrt(column[..., :1])
    factor[~(np.diagonal(factor, 0, -2, -1) > 0).all(-1)] = np.nan
    return factor


def for_vectors(
    solver: Callable[..., Array], xp: Backend, matrices: Array, vectors: Array, *options: bool
) -> Array:
    """Give a solver the vectors that belong to each matrix of a stack, as the rows of a matrix."""
    stack, (*lead, width) = matrices.shape[:-2], vectors.shape
    rows = xp.asarray(vectors, float).reshape(*stack, math.prod(lead[len(stack) :]), width)
    return solver(xp, xp.asarray(matrices, float), rows, *options).reshape(vectors.shape)


def substitute(xp: Backend, lower: Array, rows: Array, transposed: bool) -> Array:
    """Solve L x = b, or L' x = b, for each row b."""
    n = lower.shape[-1]
    if n <= 1:
        return rows / lower
    if n > _LARGE and isinstance(rows, np.ndarray) and isinstance(lower, np.ndarray):
        from scipy.linalg.blas import dtrsm

        out = np.empty(rows.shape)
        for at in np.ndindex(lower.shape[:-2]):
            out[at] = dtrsm(1.0, lower[at].T, rows[at].T, trans_a=not transposed).T
        return out
    head, tail = slice(n // 2), slice(n // 2, None)
    corner = lower[..., tail, head]
    if transposed:
        last = substitute(xp, lower[..., tail, tail], rows[..., tail], True)
        first = substitute(xp, lower[..., head, head], rows[..., head] - last @ corner, True)
    else:
        first = substitute(xp, lower[..., head, head], rows[..., head], False)
        rest = rows[..., tail] - first @ xp.swapaxes(corner, -1, -2)
        last = substitute(xp, lower[..., tail, tail], rest, False)
    return xp.concatenate([first, last], -1)


def solve_factored(xp: Backend, lower: Array, rows: Array) -> Array:
    """Solve L L' x = b for each row b."""
    return substitute(xp, lower, substitute(xp, lower, rows, False), True)


def solve(xp: Backend, a: Array, rows: Array) -> Array:
    """Solve A x = b for each row b."""
    columns = xp.swapaxes(rows, -1, -2)
    try:
        return xp.swapaxes(xp.linalg.solve(a, columns), -1, -2)
    except np.linalg.LinAlgError:
        singular = ~np.isfinite(np.linalg.slogdet(a)[1])[..., None, None]
        solved = np.linalg.solve(np.where(singular, np.eye(a.shape[-1]), a), columns)
        return np.where(singular, np.nan, np.swapaxes(solved, -1, -2))
