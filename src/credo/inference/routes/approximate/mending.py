"""Correct a Gaussian that nearly fits, by importance resampling.

The draws come from a Student-t, first around q and then with the moments that its weights give.
Its tails are heavier than q's, so its weights can be trusted where q's cannot.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array
from credo.results.weighting.importance import GOOD_K, MOST_ENTRIES, MOST_WORK, WeightCheck
from credo.results.weighting.pareto import pareto_smooth

if TYPE_CHECKING:
    from credo.engines.variational.density import Density

#: With so many effective draws, 0.1 sd is over four standard errors of a mean or an sd.
_FEWEST_EFFECTIVE = 2000
#: If a smaller share of the draws is effective, the miss was not near.
_LEAST_SHARE = 0.05
_PILOT_DRAWS = 4096


@dataclass(frozen=True, eq=False)
class Weighted:
    """Unconstrained points, their smoothed weights, and the Gaussian with their moments."""

    points: Array
    weights: Array
    check: WeightCheck
    matched: Gaussian

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def is_precise(self) -> bool:
        """Whether the weights have a variance, and give every mean and sd with a small error."""
        if not (self.check.k < GOOD_K and self.effective_size > _FEWEST_EFFECTIVE):
            return False
        squares = np.square((self.points - self.matched.mean) / self.matched.scale)
        errors = np.linalg.norm(self.weights[:, None] * (squares - 1), axis=0) / 2
        return bool(errors.max() < _FEWEST_EFFECTIVE**-0.5)


def mend(density: Density, q: Gaussian, wanted: int, rng: np.random.Generator) -> Weighted | None:
    """About `wanted` effective draws of the posterior, or None if weighting cannot give them."""
    most = int(min(MOST_WORK / density.kernel.work, MOST_ENTRIES / density.size))
    if most < _FEWEST_EFFECTIVE:
        return None
    # In many dimensions, few degrees of freedom waste most draws, so they are the second choice.
    moderate, few = 4 + density.size / 2, 2 + density.size / 8
    found = _weighted(density, q, moderate, min(_PILOT_DRAWS, most // 4), rng)
    for nu, surplus in ((moderate, 1.2), (few, 4.0)):
        if not (share := found.effective_size / len(found.points)) > _LEAST_SHARE:
            break
        count = min(int(surplus * max(wanted, _FEWEST_EFFECTIVE) / share), most)
        if (found := _weighted(density, found.matched, nu, count, rng)).is_precise:
            return found
    return None


@np.errstate(all="ignore")
def _weighted(
    density: Density, q: Gaussian, nu: float, count: int, rng: np.random.Generator
) -> Weighted:
    """Draws from a Student-t with q's centre and shape."""
    size = density.size
    z = rng.standard_normal((count, size)) * np.sqrt(nu / rng.chisquare(nu, (count, 1)))
    log_proposal = (
        math.lgamma((nu + size) / 2) - math.lgamma(nu / 2) - size / 2 * math.log(math.pi * nu)
        - (nu + size) / 2 * np.log1p(np.square(z).sum(axis=1) / nu) - q.log_volume
    )  # fmt: skip
    points = q.place(z)
    check = WeightCheck.of(density.values(points) - log_proposal, {})
    weights = np.exp(pareto_smooth(check.log_ratios)[0])
    mean = weights @ points
    root = (points - mean).T * np.sqrt(weights)
    factor = root if q.factor.ndim == 2 else np.linalg.norm(root, axis=1)
    return Weighted(points, weights, check, Gaussian.of(mean, factor))
