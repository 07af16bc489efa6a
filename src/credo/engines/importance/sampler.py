"""Adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert, 2012).

Every draw is weighted against the mixture of all the proposals so far, so none is wasted.
"""

from __future__ import annotations

import math

import numpy as np

from credo.engines.importance.emulator import Emulator
from credo.engines.importance.proposal import Margins, Proposal
from credo.graph import Array
from credo.numerics.newton import Batched, Maxima

#: Another maximum matters if it is so many standard deviations away, and its log mass this close.
_APART, _NEGLIGIBLE = 3.0, 8.0
#: A proposal that keeps this share of its draws is not worth refitting, nor is any on few draws.
_EFFICIENT, _FEWEST_TO_REFIT = 0.6, 200


class NoProposal(Exception):
    """The density is not one hill. The message says why."""


class ImportanceSampler:
    """Draws around the heaviest of some `maxima` of the log `density`."""

    def __init__(self, density: Batched, maxima: Maxima, rng: np.random.Generator) -> None:
        self._density, self._rng = density, rng
        mode, top, curvature = _only_maximum(maxima)
        self._margins = Margins.from_profiles(density, mode, top, np.diagonal(curvature) ** -0.5)
        # In scores each conditional variance is 1, and the partial correlations are as at the mode.
        spreads = np.sqrt(np.diagonal(curvature))
        covariance = np.linalg.inv(curvature / np.outer(spreads, spreads))
        self._proposals = [Proposal(np.zeros((1, len(mode))), np.linalg.cholesky(covariance))]
        self._counts, self._scores = [0], np.zeros((0, len(mode)))
        #: The log density at each draw, and its log ratio to that of the proposals.
        self._heights = self.log_ratios = np.zeros(0)
        self.emulator: Emulator | None = None
        #: How many draws have their density from it.
        self.emulated = 0

    @property
    def points(self) -> Array:
        return self._margins.points(self._scores)[0]

    @property
    def weights(self) -> Array:
        weights = np.exp(self.log_ratios - self.log_ratios.max())
        return weights / weights.sum()

    @property
    def effective_size(self) -> float:
        return 1 / float(np.square(self.weights).sum())

    @np.errstate(all="ignore")
    def extend(self, count: int) -> None:
        """Draw more, from a new proposal if those so far have been wasteful."""
        drawn = len(self._scores)
        if drawn >= _FEWEST_TO_REFIT and self.effective_size < _EFFICIENT * drawn:
            # Truncation keeps one heavy draw from taking every component.
            weights = np.minimum(self.weights, 0.05)
            self._proposals.append(
                Proposal.fitted(self._scores, weights / weights.sum(), self._rng)
            )
            self._counts.append(0)
        scores = self._proposals[-1].draw(count, self._rng)
        self._counts[-1] += count
        self._heights = np.append(self._heights, self._heights_at(scores))
        self._scores = np.concatenate([self._scores, scores])
        densities = [each.density(self._scores) for each in self._proposals]
        jacobians = np.log(self._margins.points(self._scores)[1]).sum(axis=1)
        self.log_ratios = self._heights + jacobians - np.log(np.average(densities, 0, self._counts))

    def try_emulating(self, tolerance: float) -> None:
        """Let a polynomial give the density from now on, if it predicts the values so far."""
        self.emulator = Emulator.fitted(self._scores, self._heights, self.weights, tolerance)

    def _heights_at(self, scores: Array) -> Array:
        points = self._margins.points(scores)[0]
        if self.emulator is None:
            return self._density(points)
        heights, beyond = self.emulator(scores), ~self.emulator.covers(scores)
        heights[beyond] = self._density(points[beyond]) if beyond.any() else 0.0
        self.emulated += int((~beyond).sum())
        return heights

    def log_integral(self) -> tuple[float, float]:
        """With its standard error."""
        top, count = self.log_ratios.max(), len(self.log_ratios)
        error = math.sqrt(max(1 / self.effective_size - 1 / count, 0.0))
        error += self.emulator.error / 2 if self.emulator else 0.0
        return float(top + np.log(np.exp(self.log_ratios - top).mean())), error


def _only_maximum(maxima: Maxima) -> tuple[Array, float, Array]:
    if not (maxima.value > -np.inf).any():
        raise NoProposal("the search for a mode did not converge")
    best = int(np.argmax(maxima.value))
    masses = maxima.value - 0.5 * np.linalg.slogdet(maxima.curvature)[1]
    gaps = maxima.x - maxima.x[best]
    distances = np.einsum("si,ij,sj->s", gaps, maxima.curvature[best], gaps)
    if ((distances > _APART**2) & (masses > masses[best] - _NEGLIGIBLE)).any():
        raise NoProposal("the posterior has more than one mode")
    return maxima.x[best], float(maxima.value[best]), maxima.curvature[best]
