"""Where to look for mass: at the numbers in a model, and across its priors."""

from __future__ import annotations

import numpy as np

from credo.engines.quadrature.density import Direction, FreeDensity
from credo.errors import ModelError
from credo.graph import Array, evaluate_batch
from credo.numerics.roots import crossing, distinct

#: Entries that one scan of the hints may compute.
_SCAN_WORK = 2 * 10**6


@np.errstate(all="ignore")
def hints_for(density: FreeDensity) -> list[Array]:
    """Free coordinates for each direction. A cheap density of one scalar gets the most."""
    single = len(density.directions) == 1
    most = min(max(_SCAN_WORK // max(density.work, 1), 16), 256) if single else 24
    arrays = map(np.ravel, density.known.values())
    numbers = [array if len(array) <= most else _spanning(array, most) for array in arrays]
    found = _spanning(np.concatenate([np.zeros(0), *numbers]), 2 * most)
    hints = [
        each.scale.free(np.append(found, _prior_quantiles(each, most if single else 12)))
        for each in density.directions
    ]
    return [np.append(hints[0], _perfect_fits(density, hints[0], 2 * most))] if single else hints


def _perfect_fits(density: FreeDensity, hints: Array, most: int) -> Array:
    """Where a difference, such as a residual, vanishes, if the density holds a sum of densities.

    Beside a broad term of such a sum, a narrow one leaves no slope that would lead to it.
    """
    gaps = [node for node in density.steps if node.op.name == "subtract"]
    size = sum(gap.size for gap in gaps)
    if not density.mixes or not 0 < size * most <= _SCAN_WORK:
        return np.zeros(0)

    def differences(u: Array) -> Array:
        given = density.coordinates.split(density.oriented(u[:, None]))
        return np.hstack([each.reshape(len(u), -1) for each in evaluate_batch(gaps, given, len(u))])

    u = density.directions[0].scale.candidates(hints, 0.5, reach=5.0)
    signs = np.sign(differences(u))
    at, entry = np.nonzero(signs[1:] * signs[:-1] < 0)
    if not len(at):
        return np.zeros(0)
    at, entry = (each[:: 1 + len(each) // (4 * most)] for each in (at, entry))
    return crossing(lambda x: differences(x)[np.arange(len(x)), entry], u[at], u[at + 1], 1e-10)


def _spanning(values: Array, most: int) -> Array:
    """At most so many of the finite values, evenly spread by rank, with the extremes."""
    if values.size > 1:
        sample = values[:: 1 + len(values) // 20_000]
        values = distinct(sample, np.array([np.fmin.reduce(values), np.fmax.reduce(values)]))
    values = values[np.isfinite(values)].astype(float)
    return (
        values if len(values) <= most else values[np.linspace(0, len(values) - 1, most, dtype=int)]
    )


def _prior_quantiles(direction: Direction, count: int) -> Array:
    prior, shape = direction.unknown.prior, direction.unknown.shape
    if direction.own_scale is None or prior.event_shape or any(n.varies for n in prior.nodes):
        return np.zeros(0)
    levels = np.linspace(0.002, 0.998, count).reshape(-1, *[1] * len(shape))
    try:
        found = prior.at().quantile(levels)
    except ModelError:
        return np.zeros(0)
    return np.broadcast_to(found, (count, *shape)).reshape(count, -1)[:, direction.entry]
