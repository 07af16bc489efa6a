"""The outcome of simulation-based calibration (Talts and others 2018)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from credo.graph import Array
from credo.results.labels import printable

#: How often a correct computation is called miscalibrated.
FALSE_ALARMS = 0.001
_SHAPES = ("biased", "too narrow or too wide", "skewed", "wrong in the tails")


@dataclass(frozen=True)
class Ranks:
    #: For each scalar, where the truth fell among each fit's draws: uniform on (0, 1) if right.
    ranks: Mapping[str, Array]
    #: How many fits took each route, and how many failed their own checks. Those are ranked too.
    routes: Mapping[str, int]
    unreliable: int

    @property
    def p_values(self) -> dict[str, float]:
        """Neyman's smooth test of uniformity, on four Legendre polynomials."""
        halves = {name: (_scores(u) ** 2).sum() / 2 for name, u in self.ranks.items()}
        return {name: math.exp(-half) * (1 + half) for name, half in halves.items()}

    @property
    def problems(self) -> list[str]:
        return [
            f"The posterior of {printable(name)} is "
            f"{_SHAPES[np.abs(_scores(self.ranks[name])).argmax()]} (p = {p:.1g})."
            for name, p in sorted(self.p_values.items(), key=lambda entry: entry[1])
            if p * len(self.ranks) < FALSE_ALARMS
        ]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        routes = ", ".join(f"{count} by {route}" for route, count in self.routes.items())
        verdict = "No miscalibration found" if self.ok else "MISCALIBRATED"
        lines = [f"{verdict} in {len(self.ranks)} quantities (fits: {routes})."]
        lines += [f"  - {problem}" for problem in self.problems[:10]]
        if self.unreliable:
            lines.append(f"  {self.unreliable} of the fits failed their own checks.")
        return "\n".join(lines)


def _scores(uniform: Array) -> Array:
    """Four sums that are independent and standard normal if the ranks are uniform."""
    basis = np.polynomial.legendre.legvander(2 * uniform - 1, 4)[:, 1:] * np.sqrt([3, 5, 7, 9])
    return basis.sum(axis=0) / math.sqrt(len(uniform))
