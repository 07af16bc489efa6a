"""Look for posterior mass where draws from q never go, and so no importance weight can show it.

The density is read along a line for each coordinate, on which the others follow their means given
it. That slice stands in for the coordinate's marginal, out to thousands of standard deviations.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.engines.search.scans import highest_first
from credo.engines.variational.density import Density
from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array

_RUNGS = np.arange(-80, 81)
#: In standard deviations: 0.4 apart near the mean, and 10% apart far from it.
_STEPS, _WEIGHTS = 4 * np.sinh(_RUNGS / 10), np.cosh(_RUNGS / 10)
_GLANCE = np.isin(np.abs(_RUNGS), [0, 12, 21, 30, 39, 48, 57])
_NEAR = np.abs(_RUNGS[_GLANCE]) == 12  # At 6 standard deviations, a Gaussian has fallen by 18.
_LEAST_FALL = 14.0
_REACH = 15.0  # The most that a logarithm moves. Much further out, a density is rounding noise.
# In units of `Kernel.work`: what all the lines may cost without a glance first, and at most.
_CHEAP_WORK, _MOST_WORK = 5e6, 1e10
_MOST_ENTRIES, _MOST_PEAKS = 2**22, 4


@dataclass(frozen=True, eq=False)
class Slices:
    #: For each coordinate, its slice's standard deviation over q's; 1 if it was not measured.
    widths: Array
    #: As rows, the highest points at which the density rose again along a line.
    peaks: Array


@np.errstate(all="ignore")
def read_slices(
    density: Density, q: Gaussian, logarithmic: Array, rng: np.random.Generator
) -> Slices:
    """Of a costly density, only some lines are read, and in full only if they look unusual."""
    size, line_work = density.size, len(_STEPS) * density.kernel.work
    affordable = min(_MOST_WORK / line_work, _MOST_ENTRIES / (len(_STEPS) * size))
    lines = rng.permutation(size)[: int(affordable)]

    def log_densities(steps: Array) -> Array:
        offsets = _directions(q, lines)[:, None] * steps[:, None]
        within = np.abs(offsets[..., logarithmic]).max(axis=-1, initial=0) < _REACH
        found = np.full(within.shape, -np.inf)
        if within.any():
            found[within] = density.values(q.mean + offsets[within])
        return np.where(np.isfinite(found), found, -np.inf)

    if len(lines) * line_work > _CHEAP_WORK:
        lines = lines[_unusual(log_densities(_STEPS[_GLANCE]))]
    found, widths = log_densities(_STEPS), np.ones(size)
    mass = np.exp(found - found.max(axis=1, keepdims=True)) * _WEIGHTS
    mass /= mass.sum(axis=1, keepdims=True)
    widths[lines] = np.nan_to_num(np.sqrt(mass @ _STEPS**2 - (mass @ _STEPS) ** 2), nan=1.0)
    line, step = np.repeat(lines, len(_STEPS)), np.tile(_STEPS, len(lines))
    tops = highest_first(line, found.ravel(), np.abs(step) > 3)[0][:_MOST_PEAKS]
    return Slices(widths, q.mean + _directions(q, line[tops]) * step[tops, None])


def _directions(q: Gaussian, lines: Array) -> Array:
    """How all the coordinates move under q, as each of these moves by a standard deviation."""
    if q.factor.ndim == 1:
        return (lines[:, None] == np.arange(len(q.mean))) * q.factor
    return (q.factor[lines] / q.scale[lines, None]) @ q.factor.T


def _unusual(glance: Array) -> Array:
    """Which lines fall slowly at first, or are not concave."""
    secants = np.diff(glance) / np.diff(_STEPS[_GLANCE])
    fall = glance.max(axis=1) - glance[:, _NEAR].max(axis=1)
    return (fall < _LEAST_FALL) | (np.diff(secants) > 0).any(axis=1)
