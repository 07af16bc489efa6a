"""Read a density along lines through a point, finely wherever its values and slopes disagree."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from credo.engines.variational.density import Estimator
from credo.graph import Array

_MOST_HALVINGS = 14
#: An interval is resolved if its slopes predict its rise to this much, plus a share of that rise.
_TOLERANCE, _RELATIVE_TOLERANCE = 0.3, 0.15
#: Only an oscillation is followed where the log density has fallen by more than this.
_DEEPEST = 1000.0


@np.errstate(all="ignore")
def scan(
    density: Estimator, x: Array, axes: Array, grids: Sequence[Array], most: int, periodic: bool
) -> tuple[Array, Array, Array]:
    """The other local maxima along these `axes` through `x`, as `highest_first` gives them.

    The `grids` are refined, with about `most` more points in all. An oscillation that is finer than
    a grid shows as slopes too steep for the values. So the grid follows a periodogram down to the
    width of its peaks, and stays coarse on a smooth density.
    """

    def points(line: Array, u: Array) -> Array:
        moved = np.tile(x, (len(u), 1))
        moved[np.arange(len(u)), axes[line.astype(int)]] = u
        return moved

    def read(line: Array, u: Array) -> Array:
        values, gradients = density(points(line, u))
        slopes = gradients[np.arange(len(u)), axes[line.astype(int)]]
        return np.array([line, u, np.where(values < np.inf, values, -np.inf), slopes])

    grids = [np.union1d(grid, x[axis]) for grid, axis in zip(grids, axes, strict=True)]
    table = read(np.repeat(np.arange(len(axes)), list(map(len, grids))), np.concatenate(grids))
    for _ in range(_MOST_HALVINGS):
        line, u, values, slopes = table
        rise, first, last = np.diff(values), np.diff(u) * slopes[:-1], np.diff(u) * slopes[1:]
        error = np.abs(rise - (first + last) / 2)
        is_rough = (error > _TOLERANCE + _RELATIVE_TOLERANCE * np.abs(rise)) & (np.diff(line) == 0)
        higher = np.maximum(values[1:], values[:-1])
        if not periodic:  # A steady climb that bends one way, as a scale's tails do, hides nothing.
            is_rough &= (first * last < 0) | ((rise - first) * (rise - last) > 0)
            is_rough &= higher > values.max() - _DEEPEST
        if most <= 0 or not len(rough := np.flatnonzero(is_rough)):
            break
        rough = np.sort(rough[np.argsort(-(higher + error)[rough])[:most]])
        table = np.insert(table, rough + 1, read(line[rough], (u[rough] + u[rough + 1]) / 2), 1)
        most -= len(rough)
    line, u, values, _ = table
    tops, ranks = highest_first(line, values, u != x[axes[line.astype(int)]])
    return points(line[tops], u[tops]), values[tops], ranks


def highest_first(line: Array, values: Array, eligible: Array) -> tuple[Array, Array]:
    """Where `values` have local maxima, and the rank of each on its line. Each line's best lead.

    The values are in order of their `line`, and then along it.
    """
    apart = np.diff(line) != 0
    rises, falls = (values[1:] > values[:-1]) | apart, (values[:-1] >= values[1:]) | apart
    tops = np.flatnonzero(np.r_[True, rises] & np.r_[falls, True] & eligible & (values > -np.inf))
    tops = tops[np.lexsort((-values[tops], line[tops]))]
    ranks = np.arange(len(tops)) - np.searchsorted(line[tops], line[tops])
    order = np.lexsort((-values[tops], ranks))
    return tops[order], ranks[order]
