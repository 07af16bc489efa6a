"""The metric: a linear map that whitens the density, fitted to draws and their gradients."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from credo.engines.nuts.constants import COORDINATE_WORK, MATRIX_WORK, MAX_BASIS, STEP_WORK
from credo.graph import Array
from credo.numerics.fisher import fisher_root, fisher_scale


@dataclass(frozen=True)
class Metric:
    """x = centre + scale * S (widths * z), where S = I + U' (roots - 1) U.

    U is `directions`, whose rows are orthonormal eigenvectors of the scaled covariance, and `roots`
    are the square roots of their eigenvalues.
    """

    scale: Array
    directions: Array
    roots: Array
    widths: Array
    #: The predicted work of a trajectory under it, up to a factor that all metrics share.
    cost: float = math.inf

    @classmethod
    def diagonal(cls, scale: Array) -> Metric:
        return cls(scale, np.zeros((0, len(scale))), np.zeros(0), np.ones(len(scale)))

    @property
    def is_dense(self) -> bool:
        """Whether a full matrix is the cheaper way to apply it."""
        return 2 * len(self.roots) > len(self.scale)

    def describe(self) -> str:
        rank = len(self.roots)
        return "dense" if self.is_dense else f"low-rank ({rank})" if rank else "diagonal"

    def low_rank(self, v: Array, power: int) -> Array:
        return v + ((v @ self.directions.T) * (self.roots**power - 1)) @ self.directions

    def whiten(self, offset: Array) -> Array:
        return self.low_rank(offset / self.scale, -1) / self.widths

    def whiten_gradient(self, gradient: Array) -> Array:
        return self.widths * self.low_rank(self.scale * gradient, 1)

    def covariance_times(self, v: Array) -> Array:
        return self.scale * self.low_rank(self.widths * self.whiten_gradient(v), 1)


def fit_metric(draws: Array, gradients: Array, previous: Array, work: float) -> Metric:
    """The diagonal, low-rank or dense metric that should give draws most cheaply.

    `draws` and `gradients` are (chain, draw, coordinate). A coordinate that did not move keeps
    its `previous` scale. `work` is the cost of a gradient.
    """
    # Centring each chain apart keeps the distance between two modes out of the metric.
    x = draws - draws.mean(axis=1, keepdims=True)
    g = gradients - gradients.mean(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        scale = fisher_scale(_rows(x), _rows(g))
        # A constant gradient says nothing about the scale, but its size and the draws' spread do.
        steepest = np.abs(gradients[:, -1]).max(axis=0)
        scale = np.minimum(scale, 10 * _rows(x).std(axis=0) + np.minimum(previous, 1 / steepest))
        scale = np.where(scale > 0, scale, previous)
        try:
            directions, variances, misfit = _eigen(x / scale, g * scale)
        except np.linalg.LinAlgError:
            return Metric.diagonal(scale)
        kept, cost = _worth_correcting(variances, misfit, len(scale), work)
        fisher = Metric(scale, directions[kept], np.sqrt(variances[kept]), np.ones(len(scale)))
        excess = _excess(*_moments(fisher.whiten(x), fisher.whiten_gradient(g)))
    return replace(fisher, widths=excess**0.125, cost=cost)


def _eigen(x: Array, g: Array) -> tuple[Array, Array, float]:
    """Principal directions, their variances, and the Fisher divergence that would remain."""
    chains, length, size = x.shape
    # With few draws, directions fit noise. Measuring their variances on other draws undoes that.
    split = length if chains * length > 20 * size else 2 * length // 3
    fit_x, fit_g = _rows(x[:, :split]), _rows(g[:, :split])
    test_x, test_g = _rows(x[:, split % length :]), _rows(g[:, split % length :])
    basis = None
    if size > MAX_BASIS or size > 2 * len(fit_x):
        every = -(-2 * len(fit_x) // MAX_BASIS)
        basis = np.linalg.qr(np.concatenate([fit_x[::every], fit_g[::every]]).T)[0]
        fit_x, fit_g = fit_x @ basis, fit_g @ basis
    factor = fisher_root(fit_x, fit_g, ridge=1e-9)
    directions = np.linalg.eigh(factor @ factor.T)[1]
    directions = directions if basis is None else basis @ directions
    squares_x, squares_g, products = _moments(test_x @ directions, test_g @ directions)
    variances = np.sqrt(squares_x / squares_g) * _excess(squares_x, squares_g, products) ** 0.25
    variances = np.where(np.isfinite(variances) & (variances > 0), variances, 1.0)
    misfit = 2 * (np.sqrt(squares_x * squares_g) + products)
    return directions.T, variances, float(np.nan_to_num(misfit.mean())) * size


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _moments(x: Array, g: Array) -> list[Array]:
    """The means of x x, g g and x g, for each entry of the last axis."""
    x, g = _rows(x), _rows(g)
    return [np.einsum("ti,ti->i", a, b) / len(x) for a, b in ((x, x), (g, g), (x, g))]


def _excess(squares_x: Array, squares_g: Array, products: Array) -> Array:
    """The draws' own variance over Fisher's, squared. It is 1 for a Gaussian.

    In a skewed density Fisher's follows the steep side, and the long tail would mix slowly. So each
    direction, and then each whitened coordinate, is widened halfway to the draws' variance.
    """
    return np.clip(np.nan_to_num(squares_x * squares_g / products**2, nan=1.0), 1, 100)


def _worth_correcting(
    variances: Array, misfit: float, size: int, work: float
) -> tuple[Array, float]:
    """The directions to correct, the most extreme first, and the cost of a trajectory then.

    The integration time grows with the largest standard deviation left, and the number of steps
    in that time with the fourth root of the energy error.
    """
    order = np.argsort(-np.abs(np.log(variances)))
    left = np.append(variances[order], 1.0)[::-1]
    widest = np.maximum.accumulate(left)[::-1]
    error = np.cumsum((1 / left - 1) ** 2)[::-1] + max(misfit, 0) + 0.1
    entries = size * np.minimum(4 * np.arange(len(left)), 2 * size)
    step = work + STEP_WORK + COORDINATE_WORK * size + MATRIX_WORK * entries
    costs = step * np.sqrt(widest) * error**0.25
    return order[: int(np.argmin(costs))], float(np.nan_to_num(costs.min(), nan=np.inf))
