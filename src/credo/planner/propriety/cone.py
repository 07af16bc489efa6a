"""Find a direction d, not zero, with E d = 0 and A d >= 0: one in which no row gets worse."""

from __future__ import annotations

import numpy as np

from credo.graph import Array
from credo.numerics.norms import norm, null_space
from credo.planner.gaussian.qr import r_factor

_ROUNDING = 1e-13  # Of singular values, once rows and columns are balanced.


def _balanced(matrix: Array) -> tuple[Array, Array]:
    """The matrix with columns, then rows, of like size; and what each column was divided by."""
    widths = norm(matrix)
    widths[widths == 0] = 1
    scaled = matrix / widths
    lengths = norm(scaled.T)
    return scaled / np.where(lengths > 0, lengths, 1)[:, None], widths


def rank(matrix: Array) -> int:
    return matrix.shape[1] - null_space(_balanced(matrix)[0]).shape[1]


def exact_solution(matrix: Array, target: Array) -> Array | None:
    """Weights that combine the columns into `target`, up to its own rounding, if there are any."""
    widths, size = np.maximum(norm(matrix), 1e-307), norm(target)
    columns = matrix / widths
    if len(matrix) > matrix.shape[1]:  # The usual case, at a fraction of the cost.
        left = r_factor(np.column_stack([columns, target]))[-1, -1]
        if abs(left) > 1e-6 * size:
            return None
    weights, residual = np.zeros(matrix.shape[1]), target
    for _ in range(2):  # The second pass removes the rounding of the first.
        weights += np.linalg.lstsq(columns, residual, rcond=_ROUNDING)[0]
        residual = target - columns @ weights
    return weights / widths if norm(residual) <= 5e-16 * size else None


def escape_direction(equal: Array, rising: Array) -> Array | None:
    """Such a direction, or None. Entries that it does not need are exactly zero."""
    for sign in (1.0, -1.0):  # One coordinate alone is the clearest thing to report.
        alone = ~equal.any(axis=0) & (sign * rising >= 0).all(axis=0)
        if alone.any():
            return sign * (np.arange(len(alone)) == alone.argmax())
    both, widths = _balanced(np.vstack([equal, rising]))
    basis = null_space(both[: len(equal)]) if len(equal) else np.eye(len(widths))
    if not basis.shape[1]:
        return None
    rows = both[len(equal) :] @ basis
    if len(equal):
        rows[np.abs(rows) < 1e-11] = 0
    level = null_space(rows)
    found = level[:, 0] if level.shape[1] else _separating(rows)
    if found is None:
        return None
    direction = basis @ found
    return np.where(np.abs(direction) > 1e-9 * np.abs(direction).max(), direction, 0) / widths


def _separating(rows: Array) -> Array | None:
    """For rows of full column rank, d with rows @ d >= 0.

    There is none exactly when some positive weights balance the rows (Stiemke's lemma).
    Newton's method on sum(exp(-rows @ d)) gives such weights as soon as its steps are short.
    """
    at, margins = np.zeros(rows.shape[1]), np.zeros(len(rows))
    for _ in range(12):
        weights = np.exp(margins.min() - margins)
        try:
            step = np.linalg.solve(rows.T @ (weights[:, None] * rows), rows.T @ weights)
        except np.linalg.LinAlgError:
            break
        change = rows @ step
        if change.max() < 0.9 and weights.min() > 1e-9:  # weights * (1 - change) balance them.
            return None
        at = at + step / max(1.0, -change.min() / 2)
        margins = rows @ at
        if margins.min() > 1e-9 * np.abs(at).max():
            return at
    return _by_linear_programme(rows)


def _by_linear_programme(rows: Array) -> Array | None:
    from scipy.optimize import linprog

    orthonormal, r = np.linalg.qr(rows)
    spread = np.unique(orthonormal * np.sqrt(len(rows)), axis=0)
    best = linprog(-spread.sum(axis=0), -spread, np.zeros(len(spread)), bounds=(-1, 1)).x
    if best is None or np.abs(best).max() < 0.5:
        return None
    # The solver has a tolerance. Make the rows on the boundary exact, and look again.
    direction = np.linalg.solve(r, best)
    tied = null_space(rows[np.abs(orthonormal @ best) * np.sqrt(len(rows)) < 1e-6])
    direction = tied @ (tied.T @ direction)
    margins, size = rows @ direction, np.abs(direction).max()
    return direction if margins.min() >= -_ROUNDING * size and margins.max() > 0 else None
