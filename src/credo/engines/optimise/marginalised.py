"""An objective with some coordinates integrated out by Laplace's approximation."""

from __future__ import annotations

import math

import numpy as np

from credo.engines.optimise.climb import Point
from credo.engines.optimise.newton import DENSE_LIMIT, Optimum, maximise, polish
from credo.engines.optimise.objective import Objective, gradients_of, restrict
from credo.graph import Array
from credo.numerics.hessian import diagonal_scale

_STEP = 1e-3


class Marginalised:
    """f at its maximum over the `latent` coordinates, minus half the log determinant there.

    It ignores the latent entries that it is given, and their gradient is zero.
    """

    #: The error of its gradient, which holds third derivatives found by differences.
    noise = 1e-7

    def __init__(self, objective: Objective, start: Array, latent: Array) -> None:
        self.objective, self.latent = objective, latent
        self._first = self._mode = start[latent]
        self._factor: Array | None = None
        with np.errstate(all="ignore"):
            inner = restrict(objective, start, latent)
            size = len(self._mode)
            self._separable = (
                size > 10 and diagonal_scale(gradients_of(inner), self._mode, np.ones(size))[1]
            )
        self.feasible = self._separable or size <= DENSE_LIMIT

    def _inner(self, x: Array) -> Optimum:
        inner = restrict(self.objective, x, self.latent)
        if self._factor is not None and self._factor.ndim == 2:
            at = Point(self._mode, *inner(self._mode))
            if np.isfinite(at.value) and (found := polish(inner, at, self._factor, None)).converged:
                return found
        for start in (self._mode, self._first):
            found = maximise(inner, start, dense_limit=0 if self._separable else DENSE_LIMIT)
            if found.converged:
                break
        return found

    def __call__(self, x: Array) -> tuple[float, Array]:
        found = self._inner(x)
        if not found.converged or found.factor is None:
            return -np.inf, np.zeros(len(x))
        self._mode, self._factor = found.x, found.factor
        point = x.copy()
        point[self.latent] = found.x
        slope = self.objective(point)[1]

        def slope_at(move: Array) -> Array:
            moved = point.copy()
            moved[self.latent] += move
            return self.objective(moved)[1]

        # Second differences of the gradient along whitened axes sum to the gradient of minus the
        # log determinant. With a diagonal Hessian, all axes can be stepped along at once.
        diagonal = found.factor.ndim == 1
        axes = found.factor[None] if diagonal else found.factor.T
        bend: Array = (
            sum(slope_at(_STEP * a) + slope_at(-_STEP * a) - 2 * slope for a in axes) / _STEP**2
        )
        # The mode moves too, which the log determinant feels.
        whitened = bend[self.latent] * axes[0] if diagonal else axes @ bend[self.latent]
        drift = axes[0] * whitened if diagonal else whitened @ axes
        length = 0.1 * _STEP / max(np.abs(whitened).max(), 1e-3)
        bend = bend + (slope_at(length * drift) - slope_at(-length * drift)) / (2 * length)
        log_volume = np.log(axes).sum() if diagonal else np.linalg.slogdet(axes)[1]
        value = found.value + log_volume + 0.5 * len(found.x) * math.log(math.tau)
        return value, np.where(self.latent, 0.0, slope + bend / 2)
