"""The sizes of a design matrix's columns, and how far they mimic each other."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from credo.graph import Array

#: With more columns and rows than this, the Gram matrix is factorised: it is quicker, if coarser.
_MOST_FACTORISED = 500


class Geometry:
    def __init__(self, matrix: Array, weights: Array | None = None) -> None:
        x = self._x = np.asfortranarray(matrix)  # Each pass goes down the columns.
        self.constant = np.ptp(x, axis=0) == 0
        self.binary: Array = np.asarray(((x == 0) | (x == 1)).all(axis=0))
        self.means = np.average(x, axis=0, weights=weights)
        self.deviations = np.sqrt(np.average((x - self.means) ** 2, axis=0, weights=weights))
        if weights is not None:
            self._x = x * np.sqrt(weights / weights.mean())[:, None]
        sizes = np.hypot(self.means, self.deviations)
        #: Root mean squares, and 1 for a column of zeros.
        self.sizes = np.where(sizes > 0, sizes, 1)
        self._too_wide = x.shape[1] > _MOST_FACTORISED

    @cached_property
    def _triangle(self) -> Array:
        """Short columns of length 1, with the same angles between them."""
        return np.asarray(np.linalg.qr(self._x / self.sizes, "r")) / math.sqrt(len(self._x))

    def is_collinear(self) -> bool:
        rounding = max(self._x.shape) * np.finfo(float).eps
        rank = (
            len(self.sizes)
            if self._too_wide
            else np.linalg.matrix_rank(self._triangle, rtol=rounding)
        )
        return bool(rank < len(self.sizes))

    def adjusted_steps(self) -> Array:
        """One over the size of what the other columns leave unexplained of each.

        In `year * f`, a modest effect takes huge coefficients that nearly cancel. Directions that
        are collinear to rounding error are left out, since the data say nothing about them.
        """
        if min(self._x.shape) > _MOST_FACTORISED:
            squares, vectors = np.linalg.eigh(
                self._x.T @ self._x / np.outer(self.sizes, self.sizes)
            )
            values, directions, least = np.sqrt(abs(squares) / len(self._x)), vectors.T, 3e-7
        else:
            _, values, directions = np.linalg.svd(self._triangle, full_matrices=False)
            least = 1e-7
        seen = values > least * values.max()
        return np.asarray(
            np.linalg.norm(directions[seen] / values[seen, None], axis=0) / self.sizes
        )

    def centring(self) -> Array:
        """A unit triangular matrix by which to multiply the columns, to bring them near zero.

        A column becomes its residual on the earlier ones if they explain four fifths of its
        squares. Beside an intercept, that subtracts a mean that is over two standard deviations.
        """
        shift = np.eye(len(self.sizes))
        for at in () if self._too_wide else np.flatnonzero(~self.binary):
            earlier, column = self._triangle[:, :at], self._triangle[:, at]
            weights = np.linalg.lstsq(earlier, column, rcond=1e-10)[0]
            if 1e-10 < np.linalg.norm(column - earlier @ weights) < math.sqrt(1 / 5):
                shift[:at, at] = -weights * self.sizes[at] / self.sizes[:at]
        return shift
