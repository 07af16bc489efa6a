"""Look for a low, wide slab of posterior mass under the spike that q has fitted.

In many dimensions a slab can hold most of the mass and still be too low to show along any line.
But far from the spike it is all there is, so a Gaussian that starts much wider than q and follows
the density's gradients settles on it. Where there is no slab, it shrinks back to q.

Everything here is in the coordinates that q whitens.
"""

from __future__ import annotations

import numpy as np

from credo.engines.variational.density import Density
from credo.engines.variational.gaussian import Gaussian, times_transpose
from credo.graph import Array

#: How many times as wide as q each search starts, and how wide it may be and still count as q.
_STARTS, _SAME_WIDTH = (4.0, 40.0), 1.2
_STEPS, _WEIGHING_DRAWS = 4, 256
_MOST_CORRELATED = 200
_WIDEST_LOGARITHM = 4.0  # Much further out, a density is rounding noise.
#: Where the posterior exceeds q by less than this in the log, the weights of q's draws show it.
_UNSEEN = 3.0
_MOST_WORK, _MOST_ENTRIES = 1e10, 2**22  # The first is in units of `Kernel.work`.


@np.errstate(all="ignore")
def slab_widths(
    density: Density, q: Gaussian, log_mass: float, logarithmic: Array, rng: np.random.Generator
) -> Array:
    """For each coordinate, how many times as wide as q the mass out of its sight makes it.

    `log_mass` is the log of the density's integral over what q does see.
    """
    size, widths = density.size, np.ones(density.size)
    count = 16 + 2 * size * (size <= _MOST_CORRELATED)
    work = len(_STARTS) * (_STEPS * count + _WEIGHING_DRAWS) * density.kernel.work
    if work > _MOST_WORK or _WEIGHING_DRAWS * size > _MOST_ENTRIES:
        return widths
    for start in _STARTS:
        scale = np.where(logarithmic, np.clip(_WIDEST_LOGARITHM / q.scale, 1, start), start)
        slab = _settled(density, q, Gaussian(np.zeros(size), scale), count, rng)
        if slab is None:
            continue
        own = rng.standard_normal((_WEIGHING_DRAWS, size))
        z = slab.place(own)
        points = q.place(z)
        log_densities = density.values(points) - log_mass
        unseen = log_densities > q.log_density(z) + _UNSEEN
        log_proposal = slab.log_density(own) - q.log_volume
        # Weights of more than e^200 would overflow, and say no more.
        weights = np.exp((log_densities - log_proposal)[unseen].clip(max=200)) / _WEIGHING_DRAWS
        squares = ((points[unseen] - q.mean) / q.scale) ** 2
        widths = np.fmax(widths, np.sqrt((1 + weights @ squares) / (1 + weights.sum())))
    return widths


def _settled(
    density: Density, q: Gaussian, wide: Gaussian, count: int, rng: np.random.Generator
) -> Gaussian | None:
    """Refit to the gradients at its own draws. None if it becomes q, or leaves the support."""
    for _ in range(_STEPS):
        z = wide.place(rng.standard_normal((count, density.size)))
        values, gradients = density.on_all_rows(q.place(z))
        usable = np.isfinite(values + gradients.sum(axis=1))
        if usable.sum() < 8:
            return None
        z, gradients = z[usable], times_transpose(q.factor, gradients[usable])
        fit = Gaussian.from_gradients
        fitted = fit(z, gradients, correlated=True) or fit(z, gradients, correlated=False)
        if fitted is None or np.hypot(fitted.mean, fitted.scale).max() < _SAME_WIDTH:
            return None
        wide = fitted
    return wide
