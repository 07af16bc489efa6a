"""Adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert, 2012).

Every draw is weighted against the mixture of all the proposals so far, so none is wasted.
"""

from __future__ import annotations

import math

import numpy as np

from credo.engines.importance.proposal import Margins, Proposal, resample
from credo.engines.importance.ridges import Station, ridges
from credo.graph import Array
from credo.numerics.newton import Batched, Maxima

#: Another maximum matters if it is so many standard deviations away, and its log mass this close.
_APART, _NEGLIGIBLE = 3.0, 8.0
#: It is part of the same hill if a ridge leads there and dips no further below it than this.
_SHALLOW = 2.0
#: A proposal that keeps this share of its draws is not worth refitting, nor is any on few draws.
_EFFICIENT, _FEWEST_TO_REFIT = 0.6, 200
#: A stretch of a ridge needs its own proposal if its weights would be so many times the usual.
#: It is so much wider than the stretch.
_UNCOVERED, _WIDER = 1.5, 1.25
#: The quantiles at which effective draws are counted, as for a Markov chain.
_TAILS = np.array([0.05, 0.5, 0.95])


class NoProposal(Exception):
    """The density is not one hill. The message says why."""


class ImportanceSampler:
    """Draws around the heaviest of some `maxima` of the log `density`, and along its `ridges`."""

    def __init__(
        self, density: Batched, maxima: Maxima, ways: Array, frugal: bool, rng: np.random.Generator
    ) -> None:
        self._density, self._rng = density, rng
        (mode, top, curvature), rivals = _highest(maxima)
        self._margins = Margins.from_profiles(density, mode, top, np.diagonal(curvature) ** -0.5)
        # In scores each conditional variance is 1, and the partial correlations are as at the mode.
        spreads = np.sqrt(np.diagonal(curvature))
        covariance = np.linalg.inv(curvature / np.outer(spreads, spreads))
        self._proposals = [Proposal(np.zeros((1, len(mode))), np.linalg.cholesky(covariance))]
        #: Of the next draws, for each proposal.
        self._shares = np.ones(1)
        peak = Station(mode, covariance / np.outer(spreads, spreads), top)
        with np.errstate(all="ignore"):
            stations = list(ridges(density, peak, ways, frugal))
            if not all(_is_on_a_ridge(rival, stations) for rival in rivals):
                raise NoProposal("the posterior has more than one mode")
            self._cover(peak, stations + rivals)
        self._counts, self._scores = 0 * self._shares, np.zeros((0, len(mode)))
        self.points, self._responsibilities = self._scores, np.zeros((len(self._shares), 0))
        #: At each draw: the log density of its scores, and the log ratio to that of the proposals.
        self._heights = self.log_ratios = np.zeros(0)

    @property
    def weights(self) -> Array:
        weights = np.exp(self.log_ratios - self.log_ratios.max())
        return weights / weights.sum()

    @property
    def effective_size(self) -> float:
        return least_effective_size(self.points, self.weights)

    def _cover(self, peak: Station, stations: list[Station]) -> None:
        """Add a proposal for each station with mass that the first would seldom reach."""
        if not stations:
            return
        masses = np.array([each.log_mass for each in (peak, *stations)])
        total = np.logaddexp.reduce(masses[masses >= masses[0]])
        scores = self._margins.scores(np.array([each.centre for each in stations]))
        slopes = self._margins.points(scores)[1]
        heights = np.array([each.log_height for each in stations]) + np.log(slopes).sum(axis=1)
        weights = np.exp(heights - total) / self._proposals[0].density(scores)
        needed = np.flatnonzero((weights > _UNCOVERED) & (masses[1:] > total - _NEGLIGIBLE))
        for at in needed:
            covariance = stations[at].covariance / np.outer(slopes[at], slopes[at])
            self._proposals.append(
                Proposal(scores[at, None], _WIDER * np.linalg.cholesky(covariance))
            )
        # The masses are rough, so small ones get more than their share.
        self._shares = np.exp(0.7 * (masses[np.append(0, 1 + needed)] - total))

    @np.errstate(all="ignore")
    def extend(self, count: int) -> None:
        """Draw more, and half from a new proposal if those so far have been wasteful."""
        drawn, rng = len(self._scores), self._rng
        if drawn >= _FEWEST_TO_REFIT and self.effective_size < _EFFICIENT * drawn:
            # Truncation keeps one heavy draw from taking every component.
            weights = np.minimum(self.weights, 0.05)
            weights /= weights.sum()
            # Each older proposal goes on as far as it answers for the variance of the weights.
            blame = self._responsibilities @ weights**2
            self._proposals.append(Proposal.fitted(self._scores, weights, rng))
            self._shares = np.append(blame / blame.sum(), 1.0)
            self._counts = np.append(self._counts, 0)
        counts = np.bincount(resample(self._shares, count, rng), minlength=len(self._shares))
        pairs = zip(self._proposals, counts, strict=True)
        scores = np.concatenate([each.draw(n, rng) for each, n in pairs if n])
        points, slopes = self._margins.points(scores)
        self._heights = np.append(self._heights, self._density(points) + np.log(slopes).sum(axis=1))
        self._scores, self.points = (
            np.vstack([self._scores, scores]),
            np.vstack([self.points, points]),
        )
        self._counts += counts
        parts = self._counts[:, None] * [each.density(self._scores) for each in self._proposals]
        self._responsibilities = parts / parts.sum(axis=0)
        self.log_ratios = self._heights - np.log(parts.sum(axis=0) / len(self._scores))

    def log_integral(self) -> tuple[float, float]:
        """With its standard error."""
        top, count = self.log_ratios.max(), len(self.log_ratios)
        error = math.sqrt(max(np.square(self.weights).sum() - 1 / count, 0.0))
        return float(top + np.log(np.exp(self.log_ratios - top).mean())), error


def least_effective_size(points: Array, weights: Array) -> float:
    """Of weighted rows: for their sum, and for the median and tails of each coordinate."""
    ordered = weights[np.argsort(points, axis=0)] / weights.sum()
    below = ordered.cumsum(axis=0) - ordered / 2 < _TAILS[:, None, None]
    errors = np.square(ordered * (below - _TAILS[:, None, None])).sum(axis=1)
    return float(min((_TAILS * (1 - _TAILS) / errors.T).min(), 1 / np.square(ordered[:, 0]).sum()))


def _highest(maxima: Maxima) -> tuple[tuple[Array, float, Array], list[Station]]:
    """The best maximum, and the others that matter."""
    if not (maxima.value > -np.inf).any():
        raise NoProposal("the search for a mode did not converge")
    best = int(np.argmax(maxima.value))
    masses = maxima.value - 0.5 * np.linalg.slogdet(maxima.curvature)[1]
    gaps = maxima.x - maxima.x[best]
    distances = np.einsum("si,ij,sj->s", gaps, maxima.curvature[best], gaps)
    others = np.flatnonzero((distances > _APART**2) & (masses > masses[best] - _NEGLIGIBLE))
    return (maxima.x[best], float(maxima.value[best]), maxima.curvature[best]), [
        Station(maxima.x[at], np.linalg.inv(maxima.curvature[at]), maxima.value[at])
        for at in others
    ]


def _is_on_a_ridge(rival: Station, stations: list[Station]) -> bool:
    gaps = [s.centre - rival.centre for s in stations if s.lowest > rival.log_height - _SHALLOW]
    return any(gap @ np.linalg.solve(rival.covariance, gap) < _APART**2 for gap in gaps)
