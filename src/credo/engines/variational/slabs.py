"""How much a low, wide slab of posterior mass, under the spike that q has fitted, widens it."""

from __future__ import annotations

import numpy as np

from credo.engines.search.shapes import slab_draws, slab_under
from credo.engines.variational.density import Density
from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array

#: How many times as wide as q each search starts.
_STARTS, _WEIGHING_DRAWS = (4.0, 40.0), 256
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
    work = len(_STARTS) * (slab_draws(size) + _WEIGHING_DRAWS) * density.kernel.work
    if work > _MOST_WORK or _WEIGHING_DRAWS * size > _MOST_ENTRIES:
        return widths
    for start in _STARTS:
        scale = np.where(logarithmic, np.clip(_WIDEST_LOGARITHM / q.scale, 1, start), start)
        slab = slab_under(density.on_all_rows, q, scale, rng)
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
