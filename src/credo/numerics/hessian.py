"""Hessians by differences of the gradient, taken along axes that they themselves whiten.

Steps that are a fixed share of a standard deviation suit every scale and every correlation.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from credo.numerics.roots import Array

#: The gradients at rows of points. They are not finite outside the density's support.
Gradients = Callable[[Array], Array]

#: The least curvature that whitening believes, so an axis grows at most a thousandfold at a time.
FLATTEST = 1e-6
#: The most that a marginal standard deviation may exceed the conditional one, before rounding
#: alone could bend a direction that is truly flat.
_LONGEST = 1e12


def hessian_products(
    gradients: Gradients, x: Array, steps: Array, gradient: Array | None = None
) -> tuple[Array, Array]:
    """The rows of `steps` as rounding lets them be taken, and minus the Hessian times each.

    The differences are forward ones if the `gradient` at `x` is given, and otherwise central.
    """
    ahead = x + steps
    if gradient is not None:
        return ahead - x, gradient - gradients(ahead)
    behind = x - steps
    both = gradients(np.concatenate([ahead, behind]))
    return ahead - behind, both[len(steps) :] - both[: len(steps)]


def negative_hessian(
    gradients: Gradients, x: Array, axes: Array, step: float, gradient: Array | None = None
) -> Array:
    """Minus the Hessian in the basis of the columns of `axes`.

    A step that would leave the density's support, or span over a standard deviation, is shortened.
    """
    steps, products, pending = axes.T.copy(), np.zeros(axes.shape), np.arange(len(x))
    for length in step * 0.03 ** np.arange(12):
        taken, found = hessian_products(gradients, x, length * axes.T[pending], gradient)
        usable = np.isfinite(found).all(axis=1) & taken.any(axis=1)
        steps[pending[usable]] = taken[usable] / length
        products[pending[usable]] = found[usable] / length
        pending = pending[~(usable & (np.abs((taken * found).sum(axis=1)) < 4))]
        if not len(pending):
            break
    matrix = axes.T @ products.T @ _inverse(_inverse(axes) @ steps.T)
    return np.nan_to_num((matrix + matrix.T) / 2, posinf=1e150, neginf=-1e150).clip(-1e150, 1e150)


def diagonal_scale(gradients: Gradients, x: Array, scale: Array) -> tuple[Array, bool]:
    """Conditional standard deviations from a few random probes, improving on the guess `scale`.

    The second answer is True if the Hessian is diagonal, so that these are the marginal ones too.
    """
    rng, separable = np.random.default_rng(0), False
    for probes in (1, 1, 8):
        signs = rng.choice([-1.0, 1.0], (probes, len(x)))
        taken, products = hessian_products(gradients, x, 1e-4 * scale * signs)
        found = products / taken * scale**2
        mean, spread = found.mean(axis=0), found.std(axis=0)
        separable = bool((spread < 1e-6 * mean).all())
        size = np.maximum(np.abs(mean), spread / np.sqrt(probes))
        scale = scale / np.sqrt(np.where(np.isfinite(size), np.maximum(size, FLATTEST), 1e4))
    return scale, separable


def whiten(axes: Array, matrix: Array) -> Array:
    """New axes, along which the negative Hessian `matrix` has eigenvalues 1 or -1."""
    # Balancing first keeps small eigenvalues from drowning in the rounding of large ones.
    balance = np.sqrt(np.maximum(np.abs(matrix).max(axis=1, initial=0), 1.0))
    values, vectors = np.linalg.eigh(matrix / balance / balance[:, None])
    turned = (axes / balance) @ vectors
    sizes = np.maximum(np.abs(values), FLATTEST)
    conditional = 1 / np.sqrt(sizes @ _inverse(turned) ** 2)
    new = turned / np.sqrt(sizes)
    excess = np.maximum(np.abs(new) / conditional[:, None] / _LONGEST, np.abs(new) / 1e120)
    return new / excess.max(axis=0, initial=1.0)


def resolution(x: Array, axes: Array) -> float:
    """The spacing of floating-point numbers around `x`, in lengths of the axes."""
    return float(np.finfo(float).eps * (np.abs(_inverse(axes)) @ np.abs(x)).max(initial=0))


def _inverse(axes: Array) -> Array:
    lengths = np.abs(axes).max(axis=1, initial=0)
    try:
        return np.linalg.inv(axes / lengths[:, None]) / lengths
    except np.linalg.LinAlgError:
        return np.linalg.pinv(axes / lengths[:, None]) / lengths
