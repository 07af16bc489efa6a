"""Consecutive draws of several chains."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from credo.graph import Array


@dataclass(frozen=True)
class Segment:
    """Consecutive draws of every chain, shaped (chain, draw, ...)."""

    points: Array
    gradients: Array
    statistics: dict[str, Array]

    def is_rising(self) -> bool:
        """Whether some chain's log density rose by more than it would fluctuate in the bulk."""
        log_density, size = self.statistics["log_density"], self.points.shape[-1]
        third = log_density.shape[1] // 3
        gain = log_density[:, -third:].sum(axis=1) - log_density[:, third : 2 * third].sum(axis=1)
        return bool(gain.max() / third > 3 + 2 * math.sqrt(size))

    def thinned(self, factor: int) -> Segment:
        """One draw in `factor`, ending with the last. It counts all steps and divergences."""
        length = self.points.shape[1]
        kept = np.arange((length - 1) % factor, length, factor)
        statistics = {name: column[:, kept] for name, column in self.statistics.items()}
        for name in ("steps", "diverged"):
            statistics[name] = np.diff(self.statistics[name].cumsum(axis=1)[:, kept], prepend=0)
        return Segment(self.points[:, kept], self.gradients[:, :0], statistics)

    def last(self, length: int) -> Segment:
        statistics = {name: column[:, -length:] for name, column in self.statistics.items()}
        return Segment(self.points[:, -length:], self.gradients[:, -length:], statistics)

    def then(self, later: Segment) -> Segment:
        statistics = {
            name: np.hstack([x, later.statistics[name]]) for name, x in self.statistics.items()
        }
        return Segment(
            np.hstack([self.points, later.points]),
            np.hstack([self.gradients, later.gradients]),
            statistics,
        )
