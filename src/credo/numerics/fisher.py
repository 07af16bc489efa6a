"""The Gaussian with the least Fisher divergence from a density, given draws and their gradients.

Its covariance S solves S cov(gradients) S = cov(draws) (Seyboldt, Carlson and Carpenter 2026). That
recovers a Gaussian density exactly from any d + 1 points in general position.
"""

from __future__ import annotations

import numpy as np

from credo.numerics.roots import Array


def fisher_scale(x: Array, g: Array) -> Array:
    """The standard deviations of a diagonal S, from rows of centred draws and gradients."""
    return (np.einsum("ti,ti->i", x, x) / np.einsum("ti,ti->i", g, g)) ** 0.25


def fisher_root(x: Array, g: Array, ridge: float = 0.0) -> Array:
    """A matrix F with F F' = S, from the same in units of `fisher_scale`.

    With a `ridge`, a direction that the rows do not span gets a variance of 1.
    """
    extra = ridge * len(x) * np.eye(x.shape[1])
    # With cov(g) = R R', S = R^-T (R' cov(x) R)^(1/2) R^-1.
    root = np.linalg.cholesky(g.T @ g + extra)
    values, vectors = np.linalg.eigh(root.T @ (x.T @ x + extra) @ root)
    return np.linalg.solve(root.T, vectors * np.abs(values) ** 0.25)
