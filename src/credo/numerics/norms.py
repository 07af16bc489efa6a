"""Magnitudes and ranks, where squares may leave the range of floats or rounding hide a zero."""

from __future__ import annotations

import numpy as np

from credo.numerics.roots import Array

#: What is left of a vector after a projection is rounding error if it is relatively this small.
ROUNDING = 8 * np.finfo(float).eps


@np.errstate(all="ignore")
def norm(array: Array) -> Array:
    """The Euclidean length of a vector, or of each column of a matrix or of a stack of them."""
    lengths = np.sqrt(_squares(array))
    if ((lengths > 1e-140) & (lengths < 1e140)).all():
        return lengths
    axis = max(array.ndim - 2, 0)
    unit = power_of_two(np.abs(array).max(axis, keepdims=True, initial=0.0))
    return np.sqrt(_squares(array / unit)) * unit.squeeze(axis)


def _squares(array: Array) -> Array:
    return array @ array if array.ndim == 1 else np.einsum("...ij,...ij->...j", array, array)


def is_extreme(size: Array) -> Array:
    """Whether magnitudes are so far from 1 that products of a few may overflow or vanish."""
    return ((size > 1e40) & (size < np.inf)) | ((size < 1e-40) & (size > 0))


def power_of_two(size: Array) -> Array:
    """A unit within a factor of two of `size`, by which it is exact to divide."""
    return np.ldexp(0.5, np.frexp(size)[1])


def null_space(matrix: Array, rounding: float = 1e-13) -> Array:
    """An orthonormal basis, as columns. Singular values under `rounding` of the largest are 0."""
    gram = np.linalg.eigvalsh(matrix.T @ matrix)
    if not gram.size or gram[0] > 1e-9 * gram[-1]:  # The usual case, at a fraction of the cost.
        return np.zeros((matrix.shape[1], 0))
    _, sizes, right = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
    return right[int((sizes > rounding * sizes.max(initial=0)).sum()) :].T
