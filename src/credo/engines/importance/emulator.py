"""A polynomial that stands in for a costly log density, if cross-validation shows that it can."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from credo.graph import Array

#: The tolerance is for the root mean square of the errors. One of them may be so many times that.
_LARGEST_ERROR = 6
#: Points for each coefficient before a fit is tried.
_POINTS_PER_TERM = 2


def points_needed(size: int) -> int:
    return _POINTS_PER_TERM * (math.comb(size + 3, 3) + 2 * size)


def _terms(z: Array) -> Array:
    """Every product of up to three coordinates, and each one's fourth and fifth powers."""
    padded = np.column_stack([np.ones(len(z)), z])
    triples = list(itertools.combinations_with_replacement(range(padded.shape[1]), 3))
    return np.column_stack([padded[:, triples].prod(axis=2), z**4, z**5])


@dataclass(frozen=True, eq=False)
class Emulator:
    """It covers an ellipsoid that holds 99% of a Gaussian with the posterior's covariance."""

    coefficients: Array
    centre: Array
    precision: Array
    #: The root mean square of its errors, each at a point that was left out.
    error: float

    @classmethod
    def fitted(cls, z: Array, values: Array, weights: Array, tolerance: float) -> Emulator | None:
        """From log densities at draws `z` with these importance weights. None if it is too poor."""
        centre = weights @ z
        precision = np.linalg.pinv((z - centre).T * weights @ (z - centre))
        used = _inside(z - centre, precision)
        if used.sum() < 0.8 * points_needed(z.shape[1]) or not np.isfinite(values[used]).all():
            return None
        terms, top = _terms(z[used]), values[used].max()
        q, r = np.linalg.qr(terms)
        projected = q.T @ (values[used] - top)
        errors = (values[used] - top - q @ projected) / (1 - np.square(q).sum(axis=1))
        error = math.sqrt(np.average(errors**2, weights=weights[used]))
        if not (error <= tolerance and np.abs(errors).max() <= _LARGEST_ERROR * tolerance):
            return None
        coefficients = np.linalg.solve(r, projected)
        coefficients[0] += top
        return cls(coefficients, centre, precision, error)

    def covers(self, z: Array) -> Array:
        return _inside(z - self.centre, self.precision)

    def __call__(self, z: Array) -> Array:
        return _terms(z) @ self.coefficients


def _inside(offsets: Array, precision: Array) -> Array:
    size = len(precision)  # The quantile of chi-squared is Wilson and Hilferty's.
    limit = size * (1 - 2 / (9 * size) + 2.33 * math.sqrt(2 / (9 * size))) ** 3
    return (offsets @ precision * offsets).sum(axis=1) <= limit
