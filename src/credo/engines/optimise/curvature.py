"""Hessians as differences of the gradient, taken along axes that they themselves whiten.

Steps that are a fixed share of a standard deviation suit every scale and every correlation.
"""

from __future__ import annotations

import numpy as np

from credo.engines.optimise.objective import Objective
from credo.graph import Array

_EPS = np.finfo(float).eps
_FLATTEST = 1e-6  # An axis grows at most a thousandfold at a time.
#: The most that a marginal standard deviation may exceed the conditional one, before rounding
#: alone could bend a direction that is truly flat.
_LONGEST = 1e12


def resolution(x: Array, axes: Array) -> float:
    """The spacing of floating-point numbers around `x`, in lengths of the axes."""
    return _EPS * float((np.abs(_inverse(axes)) @ np.abs(x)).max(initial=0))


def _inverse(axes: Array) -> Array:
    lengths = np.abs(axes).max(axis=1, initial=0)
    try:
        return np.linalg.inv(axes / lengths[:, None]) / lengths
    except np.linalg.LinAlgError:
        return np.linalg.pinv(axes / lengths[:, None]) / lengths


def curvature(objective: Objective, x: Array, axes: Array, step: float) -> Array:
    """Minus the Hessian in the basis of the columns of `axes`, by central differences.

    A step that would leave the density's support, or span over a standard deviation, is shortened.
    """
    moved, turned = axes.copy(), np.zeros_like(axes)
    for j, axis in enumerate(axes.T):
        for length in step * 0.03 ** np.arange(12):
            ahead, behind = x + length * axis, x - length * axis
            (one, forward), (other, backward) = objective(ahead), objective(behind)
            if np.isfinite(one + other) and (ahead != behind).any():
                # The step that was really taken, which rounding makes differ from the one meant.
                moved[:, j] = (ahead - behind) / length
                turned[:, j] = (backward - forward) / length
                if abs((backward - forward) @ (ahead - behind)) < 4:
                    break
    matrix = axes.T @ turned @ _inverse(_inverse(axes) @ moved)
    return np.nan_to_num((matrix + matrix.T) / 2, posinf=1e150, neginf=-1e150).clip(-1e150, 1e150)


def whiten(axes: Array, matrix: Array) -> Array:
    """New axes, along which the curvature `matrix` has size 1 or -1."""
    # Balancing first keeps small eigenvalues from drowning in the rounding of large ones.
    balance = np.sqrt(np.maximum(np.abs(matrix).max(axis=1, initial=0), 1.0))
    values, vectors = np.linalg.eigh(matrix / balance / balance[:, None])
    turned = (axes / balance) @ vectors
    sizes = np.maximum(np.abs(values), _FLATTEST)
    conditional = 1 / np.sqrt(sizes @ _inverse(turned) ** 2)
    new = turned / np.sqrt(sizes)
    excess = np.maximum(np.abs(new) / conditional[:, None] / _LONGEST, np.abs(new) / 1e120)
    return new / excess.max(axis=0, initial=1.0)


def diagonal_scale(objective: Objective, x: Array, scale: Array) -> tuple[Array, bool]:
    """Conditional standard deviations from a few random probes, and whether that is all there is.

    The second answer is True if the Hessian is diagonal, so that these are the marginal ones too.
    """
    rng, separable = np.random.default_rng(0), False
    for probes in (1, 1, 8):
        found = []
        for _ in range(probes):
            step = 1e-4 * scale * rng.choice([-1.0, 1.0], len(x))
            ahead, behind = x + step, x - step
            found.append((objective(behind)[1] - objective(ahead)[1]) / (ahead - behind) * scale**2)
        mean, spread = np.mean(found, axis=0), np.std(found, axis=0)
        separable = bool((spread < 1e-6 * mean).all())
        size = np.maximum(np.abs(mean), spread / np.sqrt(probes))
        scale = scale / np.sqrt(np.where(np.isfinite(size), np.maximum(size, _FLATTEST), 1e4))
    return scale, separable
