"""A proposal: a monotone map for each coordinate, of Gaussians with a share of heavy tails."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from credo.graph import Array
from credo.graph.evaluate import NUMPY
from credo.numerics.newton import Batched

#: Where a profile is evaluated on each side of the mode, in conditional standard deviations.
_PROBES = np.array([1.2, 2.6, 5.0, 10.0, 25.0])
_GRID = np.sinh(np.linspace(-1, 1, 401) * np.arcsinh(_PROBES[-1]))
#: A tail that is heavier than a Gaussian's, such as that of a scale near zero, is heavier still
#: once the other coordinates follow. So it gets this share of its excess, after tempering both.
_TEMPER, _TEMPERED_SHARE = 0.25, 0.05
#: Only if it has dropped by less at the last probe: bending a straight map spoils correlations.
_HEAVY_DROP = 40.0
#: The normal scores at which each map has a knot. It goes on straight beyond them.
_SCORES = np.linspace(-4.0, 4.0, 65)
#: The share of draws from a wide Student-t, which bounds the weights, and its shape and width.
_DEFENSIVE, _NU, _WIDER = 0.08, 4.0, 1.4
#: A mixture's number of components, and the share of the covariance that each has.
_COMPONENTS, _BANDWIDTH = 100, 0.4


@dataclass(frozen=True, eq=False)
class Margins:
    """Piecewise linear maps from normal scores, which take out the skew of each coordinate."""

    #: For each coordinate, its value at `_SCORES`.
    knots: Array

    @classmethod
    def from_profiles(cls, density: Batched, mode: Array, top: float, spreads: Array) -> Margins:
        """The quantile functions of the conditional densities through the mode, with more tail."""
        probes = np.concatenate([-_PROBES[::-1], _PROBES])
        points = mode + probes[:, None] * np.diag(spreads)[:, None]
        drops = top - density(points.reshape(-1, len(mode))).reshape(len(mode), -1)
        knots = []
        for drop in drops.clip(-30, 1e4):
            # Relative to a parabola, the signed root of the drop changes slowly.
            stretch = np.interp(_GRID, probes, np.sqrt(drop.clip(0)) / np.abs(probes))
            heights = np.exp(-np.square(stretch * _GRID))
            excess = heights**_TEMPER - np.exp(-0.5 * _TEMPER * _GRID**2)
            is_heavy = np.where(_GRID < 0, drop[0], drop[-1]) < _HEAVY_DROP
            heights += _TEMPERED_SHARE * is_heavy * excess.clip(0)
            mass = np.append(0, np.cumsum((heights[1:] + heights[:-1]) * np.diff(_GRID)))
            knots.append(np.interp(NUMPY.special.ndtr(_SCORES), mass / mass[-1], _GRID))
        return cls(mode[:, None] + spreads[:, None] * np.array(knots))

    def points(self, scores: Array) -> tuple[Array, Array]:
        """The point for each row of scores, and the derivative of each coordinate's map there."""
        width, every = _SCORES[1] - _SCORES[0], np.arange(len(self.knots))
        at = ((scores - _SCORES[0]) / width).clip(0, len(_SCORES) - 2).astype(int)
        slopes = np.diff(self.knots)[every, at] / width
        return self.knots[every, at] + slopes * (scores - _SCORES[at]), slopes

    def scores(self, points: Array) -> Array:
        """The inverse of `points`."""
        inside = np.column_stack(
            [*map(np.interp, points.T, self.knots, [_SCORES] * len(self.knots))]
        )
        reached, slopes = self.points(inside)
        return inside + (points - reached) / slopes


@dataclass(frozen=True, eq=False)
class Proposal:
    """Over the scores: equal Gaussians at `centres`, and a Student-t around them all."""

    centres: Array
    #: The Cholesky factor of the Student-t's shape. The Gaussians have `narrowing` times it.
    factor: Array
    narrowing: float = 1.0

    @classmethod
    def fitted(cls, scores: Array, weights: Array, rng: np.random.Generator) -> Proposal:
        """Kernels at weighted draws, so that they gather where earlier proposals were thin."""
        mean = weights @ scores
        covariance = (scores - mean).T * weights @ (scores - mean)
        factor = np.linalg.cholesky(covariance + 0.02 * np.eye(len(mean)))
        chosen = scores[resample(weights, _COMPONENTS, rng)]
        return cls(mean + math.sqrt(1.1 - _BANDWIDTH) * (chosen - mean), factor, _BANDWIDTH**0.5)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """A Latin hypercube: each is a true draw, but averages over them vary less."""
        strata = rng.permuted(np.tile(np.arange(count), (len(self.factor) + 1, 1)), axis=1).T
        uniform = (strata + rng.uniform(1e-12, 1 - 1e-12, strata.shape)) / count
        noise, choice = NUMPY.special.ndtri(uniform[:, 1:]) @ self.factor.T, uniform[:, :1]
        near = self.centres[rng.integers(len(self.centres), size=count)] + self.narrowing * noise
        spread = _WIDER * np.sqrt(_NU / rng.chisquare(_NU, (count, 1)))
        return np.where(choice < _DEFENSIVE, self.centres.mean(axis=0) + spread * noise, near)

    def density(self, scores: Array) -> Array:
        size, inverse = len(self.factor), np.linalg.inv(self.factor).T
        middle = self.centres.mean(axis=0)
        z, centres = (scores - middle) @ inverse, (self.centres - middle) @ inverse
        squares = np.square(z).sum(axis=1)
        distances = squares[:, None] - 2 * z @ centres.T + np.square(centres).sum(axis=1)
        near = np.exp(distances * (-0.5 / self.narrowing**2)).mean(axis=1)
        near /= (math.tau * self.narrowing**2) ** (size / 2)
        far = (1 + squares / (_NU * _WIDER**2)) ** (-(_NU + size) / 2)
        far *= math.gamma((_NU + size) / 2) / math.gamma(_NU / 2)
        far /= (math.pi * _NU * _WIDER**2) ** (size / 2)
        return ((1 - _DEFENSIVE) * near + _DEFENSIVE * far) / np.diagonal(self.factor).prod()


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: positions in order, each as often as its weight asks, to within 1."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges / edges[-1], (np.arange(count) + rng.random()) / count, "right")


def distinct_draws(weights: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Resampled positions in a random order, and how often each was chosen.

    Repeats should stay together, so that they show in any estimate of the effective sample size.
    """
    order = rng.permutation(len(weights))
    chosen, repeats = np.unique(resample(weights[order], count, rng), return_counts=True)
    return order[chosen], repeats
