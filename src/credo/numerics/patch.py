"""A polynomial that stands in for a log density of two numbers, around one smooth peak.

With many rows a log density is costly and nearly quadratic, so a few hundred values fix it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from credo.numerics.hessian import negative_hessian, whiten
from credo.numerics.lbfgs import lbfgs
from credo.numerics.roots import Array

#: log f at flat arrays of the first and the second coordinate.
PairFunction = Callable[[Array, Array], Array]
#: How far the log density must have fallen all along the border.
_DEPTH = 34.0
_TOLERANCE = 2e-8
#: In standard deviations. A peak that has not fallen by the last is far from Gaussian.
_REACHES = np.array([9.5, 11.0, 13.0, 16.0])
_STENCIL = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1.0]])
_STEP = 0.01  # Of a standard deviation, for differences.


@dataclass(frozen=True, eq=False)
class Patch:
    """A Chebyshev series on the parallelogram `centre + axes @ t`, for t in [-1, 1]²."""

    centre: Array
    axes: Array
    top: float
    coefficients: Array
    error: float

    def _local(self, first: Array, second: Array) -> Array:
        return np.linalg.inv(self.axes) @ (np.stack([first, second]) - self.centre[:, None])

    def _series(self, t: Array) -> Array:
        terms = _chebyshev(t, len(self.coefficients))
        return np.einsum("kp,kp->p", terms[:, 0], self.coefficients @ terms[:, 1])

    def radius(self, first: Array, second: Array) -> Array:
        """How far out points are: 1 on the border."""
        return abs(self._local(first, second)).max(axis=0)

    def agrees(self, log_f: PairFunction, first: Array, second: Array) -> bool:
        """At those of some points that are on the patch."""
        on = self.radius(first, second) <= 1
        first, second = first[on], second[on]
        return not on.any() or abs(self(first, second) - log_f(first, second)).max() < self.error

    def over(self, log_f: PairFunction) -> PairFunction:
        """`log_f`, which is called only for points off the patch."""

        def patched(first: Array, second: Array) -> Array:
            on, logs = self.radius(first, second) <= 1, np.empty(len(first))
            logs[on] = self(first[on], second[on])
            if not on.all():
                logs[~on] = log_f(first[~on], second[~on])
            return logs

        return patched

    def __call__(self, first: Array, second: Array) -> Array:
        """The polynomial alone. Off the patch it falls away steeply, as a Gaussian would."""
        t = self._local(first, second)
        out = np.maximum(abs(t).max(axis=0), 1.0)
        return self.top + out**2 * self._series(t / out)

    def extent(self, axis: int) -> tuple[float, float]:
        reach = abs(self.axes[axis]).sum()
        return self.centre[axis] - reach, self.centre[axis] + reach

    def log_marginal(self, axis: int, u: Array, count: int) -> Array:
        """By the trapezoid rule, whose error falls geometrically for a smooth peak."""
        inverse = np.linalg.inv(self.axes)
        start, rate = inverse[:, axis, None] * (u - self.centre[axis]), inverse[:, 1 - axis, None]
        ends = np.stack([(-1 - start) / rate, (1 - start) / rate])
        low, high = np.fmax(*ends.min(axis=0)), np.fmin(*ends.max(axis=0))
        steps = low[:, None] + (high - low)[:, None] * (np.arange(count) + 0.5) / count
        t = start[..., None] + rate[..., None] * steps
        densities = np.exp(self._series(t.reshape(2, -1))).reshape(steps.shape)
        return self.top + np.log(densities.mean(axis=1) * (high - low))


def _chebyshev(t: Array, count: int) -> Array:
    terms = np.empty((count, *t.shape))
    terms[0], terms[1], twice = 1.0, t, 2 * t
    for k in range(2, count):
        np.multiply(twice, terms[k - 1], out=terms[k])
        terms[k] -= terms[k - 2]
    return terms


@np.errstate(all="ignore")
def fit_patch(log_f: PairFunction, starts: Array) -> Patch | None:
    """A patch over the peak that the best of `starts` leads to, if it is smooth and compact."""
    if (peak := _find_mode(log_f, starts[np.argmax(_at(log_f, starts))])) is None:
        return None
    mode, axes, top = peak
    rays = np.concatenate([-axes.T, axes.T])
    fallen = _at(log_f, mode + rays[:, None] * _REACHES[:, None]) < top - _DEPTH - 8
    if not fallen.any(axis=1).all():
        return None
    back, forth = _REACHES[fallen.argmax(axis=1)].reshape(2, 2)
    for _ in range(2):
        centre, sides = mode + axes @ (forth - back) / 2, axes * (forth + back) / 2
        logs = _at(log_f, centre + _lattice(16) @ sides.T) - top
        short = np.array([[logs[-1], logs[:, -1]], [logs[0], logs[:, 0]]]).max(axis=-1) > -_DEPTH
        if not short.any():
            return _interpolate(log_f, logs, centre, sides, top)
        back, forth = np.where(short, 1.4, 1.0) * [back, forth]
    return None


def _at(log_f: PairFunction, points: Array) -> Array:
    return log_f(*points.reshape(-1, 2).T).reshape(points.shape[:-1])


def _lattice(degree: int) -> Array:
    nodes = np.cos(np.pi * np.arange(degree + 1) / degree)
    return np.stack(np.meshgrid(nodes, nodes, indexing="ij"), -1)


def _interpolate(
    log_f: PairFunction, logs: Array, centre: Array, axes: Array, top: float
) -> Patch | None:
    """Double the degree until the last coefficients vanish, and other points agree."""
    allowed = _TOLERANCE + min(4e-15 * abs(top), 10 * _TOLERANCE)
    others = centre + np.random.default_rng(0).normal(0, 0.25, (48, 2)) @ axes.T
    while np.isfinite(logs).all() and logs.max() < 1:
        count = len(logs)
        inverse = np.linalg.inv(_chebyshev(_lattice(count - 1)[0, :, 1], count).T)
        coefficients = inverse @ logs @ inverse.T
        sizes = np.maximum(abs(coefficients).max(axis=0), abs(coefficients).max(axis=1))
        if sizes[-2:].sum() < allowed:
            kept = 1 + np.flatnonzero(sizes > 1e-3 * allowed).max()
            patch = Patch(centre, axes, top, coefficients[:kept, :kept], allowed)
            if patch.agrees(log_f, *others.T):
                return patch
        # Doubling squares the rate of decay. If that cannot suffice, there is a corner or noise.
        if count > 64 or sizes[-2:].sum() > (0.1 if count < 32 else 1e-3):
            break
        finer, new = np.empty((2 * count - 1,) * 2), np.ones((2 * count - 1,) * 2, bool)
        finer[::2, ::2], new[::2, ::2] = logs, False
        finer[new] = _at(log_f, centre + _lattice(2 * count - 2)[new] @ axes.T) - top
        logs = finer
    return None


def _find_mode(log_f: PairFunction, x: Array) -> tuple[Array, Array, float] | None:
    """The mode above `x`, axes of one standard deviation there, and its log density."""
    axes = np.diag(0.01 * (1 + abs(x)))

    def differences(z: Array) -> tuple[Array, Array]:
        """The values and gradients at `x + axes @ z`, for each row z."""
        f = _at(log_f, x + (z[:, None] + _STEP * _STENCIL) @ axes.T)
        return np.where(np.isfinite(f.sum(axis=1)), f[:, 0], -np.inf), (f[:, 1:3] - f[:, 3:]) / (
            2 * _STEP
        )

    def objective(z: Array) -> tuple[float, Array]:
        [value], [gradient] = differences(z[None])
        return value, gradient

    for _ in range(10):
        z, value, gradient = lbfgs(objective, np.zeros(2), tolerance=0.1, iterations=15)
        if value == -np.inf:
            return None
        hessian = negative_hessian(lambda rows: differences(rows)[1], z, np.eye(2), 0.1, gradient)
        x, axes = x + axes @ z, whiten(axes, hessian)
        if (abs(np.linalg.eigvalsh(hessian) - 1.25) < 0.75).all() and gradient @ gradient < 0.1:
            return x, axes, float(value)
    return None
