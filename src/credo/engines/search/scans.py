"""Read a density along one coordinate, finely wherever its values and slopes disagree."""

from __future__ import annotations

import numpy as np

from credo.engines.variational.density import Estimator
from credo.graph import Array

_FIRST_POINTS, _MOST_HALVINGS = 33, 14
#: An interval is resolved if its slopes predict its rise to this much, plus a share of that rise.
_TOLERANCE, _RELATIVE_TOLERANCE = 0.3, 0.15


@np.errstate(all="ignore")
def peaks_along(
    density: Estimator, x: Array, axis: int, ends: tuple[float, float], most: int
) -> tuple[Array, Array]:
    """The other local maxima on the line through `x`, and their values, from about `most` points.

    An oscillation that is finer than the grid shows as slopes too steep for the values. So the grid
    follows a periodogram down to the width of its peaks, and stays coarse on a smooth density.
    """

    def points(u: Array) -> Array:
        moved = np.tile(x, (len(u), 1))
        moved[:, axis] = u
        return moved

    def read(u: Array) -> Array:
        values, gradients = density(points(u))
        return np.array([u, np.where(values < np.inf, values, -np.inf), gradients[:, axis]])

    line = read(np.union1d(np.linspace(*ends, _FIRST_POINTS), x[axis]))
    for _ in range(_MOST_HALVINGS):
        u, values, slopes = line
        rise, predicted = np.diff(values), np.diff(u) * (slopes[1:] + slopes[:-1]) / 2
        error = np.abs(rise - predicted)
        rough = np.flatnonzero(error > _TOLERANCE + _RELATIVE_TOLERANCE * np.abs(rise))
        if (room := most - len(u)) <= 0 or not len(rough):
            break
        promise = np.maximum(values[1:], values[:-1]) + error
        rough = rough[np.argsort(-promise[rough])[:room]]
        line = np.hstack([line, read((u[rough] + u[rough + 1]) / 2)])
        line = line[:, np.argsort(line[0])]
    u, values, _ = line
    padded = np.pad(values, 1, constant_values=-np.inf)
    tops = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]) & (u != x[axis]))
    return points(u[tops]), values[tops]
