"""With one or two unknowns, look for higher maxima as quadrature looks for peaks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from credo.engines.quadrature import FreeDensity, hints_for
from credo.graph import Array
from credo.inference.estimates.modes.problem import Problem
from credo.numerics.peaks import find_peaks

#: Entries that one scan may compute, and the most points that it takes.
_WORK, _MOST_POINTS = 4 * 10**6, 4000


def higher_along_axes(problem: Problem, maxima: list[Array]) -> Iterator[Array]:
    """The highest peak along each axis through each of the `maxima`, if it is clearly higher."""
    if not 0 < len(problem.owner) <= 2:
        return
    density = FreeDensity(problem.coordinates)
    if all(each.own_scale for each in density.directions):
        for axis, hints in enumerate(hints_for(density)):
            for point in map(density.oriented, maxima):
                yield from density.oriented(_higher(density, point, axis, hints))


def _higher(density: FreeDensity, point: Array, axis: int, hints: Array) -> Array:
    scale = density.directions[axis].scale

    def moved(u: Array) -> Array:
        return np.where(np.arange(len(point)) == axis, u.reshape(-1, 1), point)

    def log_density(_: Array, u: Array) -> Array:
        return density(*moved(u).T).reshape(u.shape) - scale.log_slope(u)

    coarse = scale.candidates(hints, 0.5, reach=5.0)
    parts = max(min(_WORK // max(density.work, 1), _MOST_POINTS) // len(coarse), 1)
    u = np.linspace(coarse[:-1], coarse[1:], parts, endpoint=False).T.ravel()
    values = log_density(point, u)
    tops = find_peaks(log_density, u, np.where(values < np.inf, values, -np.inf)[None], 32).centre
    tops = np.append(point[axis], tops[(tops > u[0]) & (tops < u[-1])])
    gains = (logs := log_density(point, tops)) - logs[0]
    best = np.argsort(-gains)[:1]
    return moved(tops[best[gains[best] > 1e-3]])
