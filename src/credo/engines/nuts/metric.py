"""The affine map that best whitens a density, fitted to draws and their gradients.

It minimises the Fisher divergence to a standard normal (Seyboldt, Carlson and Carpenter 2026),
which recovers a Gaussian exactly from any d + 1 points in general position.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from credo.graph import Array

_RIDGE = 1e-9
_LARGEST_BASIS = 256
# What a step costs, in units of `Kernel.work`: fixed, per coordinate, and per entry of a matrix.
STEP_WORK, _COORDINATE_WORK, _MATRIX_WORK = 5000.0, 60.0, 4.0


@dataclass(frozen=True)
class Metric:
    """x = centre + scale * S (widths * z), where S = I + U' (stretch - 1) U.

    U is `directions`, whose rows are orthonormal.
    """

    scale: Array
    directions: Array
    stretch: Array
    widths: Array

    @classmethod
    def diagonal(cls, scale: Array) -> Metric:
        return cls(scale, np.zeros((0, len(scale))), np.zeros(0), np.ones(len(scale)))

    @property
    def is_dense(self) -> bool:
        """Whether a full matrix is the cheaper way to apply it."""
        return 2 * len(self.stretch) > len(self.scale)

    def describe(self) -> str:
        rank = len(self.stretch)
        return "dense" if self.is_dense else f"low-rank ({rank})" if rank else "diagonal"

    def stretched(self, v: Array, power: int) -> Array:
        return v + ((v @ self.directions.T) * (self.stretch**power - 1)) @ self.directions

    def whiten(self, offset: Array) -> Array:
        return self.stretched(offset / self.scale, -1) / self.widths

    def whiten_gradient(self, gradient: Array) -> Array:
        return self.widths * self.stretched(self.scale * gradient, 1)

    def covariance_times(self, v: Array) -> Array:
        return self.scale * self.stretched(self.widths * self.whiten_gradient(v), 1)


def fit_metric(draws: Array, gradients: Array, previous: Array, work: float) -> Metric:
    """The diagonal, low-rank or dense metric that should give draws most cheaply.

    `draws` and `gradients` are (chain, draw, coordinate). A coordinate that did not move keeps
    its `previous` scale. `work` is the cost of a gradient.
    """
    # Centring each chain apart keeps the distance between two modes out of the metric.
    x = draws - draws.mean(axis=1, keepdims=True)
    g = gradients - gradients.mean(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        squares_x, squares_g, _ = _moments(x, g)
        scale = (squares_x / squares_g) ** 0.25
        # A constant gradient says nothing about the scale, but its size and the draws' spread do.
        slope = np.abs(gradients[:, -1]).max(axis=0)
        scale = np.minimum(scale, 10 * np.sqrt(squares_x) + np.minimum(previous, 1 / slope))
        scale = np.where(scale > 0, scale, previous)
        try:
            directions, variances, misfit = _correlations(x / scale, g * scale)
        except np.linalg.LinAlgError:
            return Metric.diagonal(scale)
        kept = _worth_correcting(variances, misfit, len(scale), work)
        fisher = Metric(scale, directions[kept], np.sqrt(variances[kept]), np.ones(len(scale)))
        excess = _excess(*_moments(fisher.whiten(x), fisher.whiten_gradient(g)))
    return replace(fisher, widths=excess**0.125)


def _correlations(x: Array, g: Array) -> tuple[Array, Array, float]:
    """Principal directions, their variances, and the Fisher divergence that would remain."""
    chains, length, size = x.shape
    # With few draws, directions fit noise. Measuring their variances on other draws undoes that.
    split = length if chains * length > 20 * size else 2 * length // 3
    fit_x, fit_g = (a[:, :split].reshape(-1, size) for a in (x, g))
    test_x, test_g = (a[:, split % length :].reshape(-1, size) for a in (x, g))
    basis = None
    if size > _LARGEST_BASIS or size > 2 * len(fit_x):
        every = -(-2 * len(fit_x) // _LARGEST_BASIS)
        basis = np.linalg.qr(np.concatenate([fit_x[::every], fit_g[::every]]).T)[0]
        fit_x, fit_g = fit_x @ basis, fit_g @ basis
    ridge = _RIDGE * len(fit_x) * np.eye(fit_x.shape[1])
    # The covariance S solves S G S = C. With G = R R', S = R^-T (R' C R)^(1/2) R^-1.
    root = np.linalg.cholesky(fit_g.T @ fit_g + ridge)
    values, vectors = np.linalg.eigh(root.T @ (fit_x.T @ fit_x + ridge) @ root)
    factor = np.linalg.solve(root.T, vectors * np.abs(values) ** 0.25)
    directions = np.linalg.eigh(factor @ factor.T)[1]
    directions = directions if basis is None else basis @ directions
    squares_x, squares_g, products = _moments(test_x @ directions, test_g @ directions)
    variances = np.sqrt(squares_x / squares_g) * _excess(squares_x, squares_g, products) ** 0.25
    variances = np.where(np.isfinite(variances) & (variances > 0), variances, 1.0)
    misfit = 2 * (np.sqrt(squares_x * squares_g) + products)
    return directions.T, variances, float(np.nan_to_num(misfit.mean())) * size


def _moments(x: Array, g: Array) -> list[Array]:
    """The means of x x, g g and x g, for each entry of the last axis."""
    x, g = x.reshape(-1, x.shape[-1]), g.reshape(-1, g.shape[-1])
    return [np.einsum("ti,ti->i", a, b) / len(x) for a, b in ((x, x), (g, g), (x, g))]


def _excess(squares_x: Array, squares_g: Array, products: Array) -> Array:
    """The draws' own variance over Fisher's, squared. It is 1 for a Gaussian.

    Fisher's heeds a steep side so much that a long side would be explored too slowly. So each
    direction, and then each whitened coordinate, is widened halfway to the draws' variance.
    """
    return np.clip(np.nan_to_num(squares_x * squares_g / products**2, nan=1.0), 1, 100)


def _worth_correcting(variances: Array, misfit: float, size: int, work: float) -> Array:
    """The directions to correct, the most extreme first, by a model of a trajectory's cost.

    Its length follows the widest direction left, and its step the fourth root of the error.
    """
    order = np.argsort(-np.abs(np.log(variances)))
    left = np.append(variances[order], 1.0)[::-1]
    widest = np.maximum.accumulate(left)[::-1]
    error = np.cumsum((1 / left - 1) ** 2)[::-1] + max(misfit, 0) + 0.1
    entries = size * np.minimum(4 * np.arange(len(left)), 2 * size)
    step = work + STEP_WORK + _COORDINATE_WORK * size + _MATRIX_WORK * entries
    return order[: int(np.argmin(step * np.sqrt(widest) * error**0.25))]
