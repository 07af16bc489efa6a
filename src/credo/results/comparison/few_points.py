"""Stand a few dozen points of a quadrature grid in for all of them, for smooth functions."""

from __future__ import annotations

import itertools

import numpy as np

from credo.graph import Array


def interpolating_rule(points: Array, weights: Array, degree: int) -> tuple[Array, Array]:
    """Positions among the rows `points`, and weights that average any polynomial as all would.

    Pivoting picks points at which the polynomials differ most (Sommariva and Vianello, 2009).
    """
    from scipy.linalg import qr

    centred = points - weights @ points
    values, axes = np.linalg.eigh((centred.T * weights) @ centred)
    columns = np.polynomial.hermite_e.hermevander(centred @ axes / np.sqrt(values), degree)
    orders = itertools.product(range(degree + 1), repeat=points.shape[1])
    each = np.arange(points.shape[1])
    basis = np.array([columns[:, each, at].prod(axis=1) for at in orders if sum(at) <= degree])
    root = np.sqrt(weights)
    orthonormal = qr((basis * root).T, mode="economic")[0].T
    chosen = qr(orthonormal, mode="r", pivoting=True)[1][: len(basis)]
    return chosen, np.linalg.solve(orthonormal[:, chosen], orthonormal @ root) * root[chosen]
