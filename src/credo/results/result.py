"""What every route returns, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from credo.distributions import Distribution
from credo.graph import Array
from credo.results.diagnostics import Diagnostics


@dataclass(frozen=True)
class Estimate:
    """A number and its standard error, which is 0 for a closed form."""

    value: float
    error: float = 0.0
    method: str = ""

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        error = f" ± {self.error:.2g}" if self.error else ""
        return f"{self.value:.10g}{error}" + (f" ({self.method})" if self.method else "")


@dataclass(frozen=True, eq=False)
class Result:
    method: str
    #: What the engine did, a sentence for each step or attempt.
    notes: tuple[str, ...] = ()
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    #: By name, (chain, draw, ...) draws of at least the unknowns that the plan left.
    draws: Mapping[str, Array] = field(default_factory=dict)
    #: By name, marginals that are known better than draws would tell. Their arguments are known.
    laws: Mapping[str, Distribution] = field(default_factory=dict)
    #: Whether the draws are independent, not a Markov chain's.
    independent: bool = True
    #: The sampler's (chain, draw) statistics.
    statistics: Mapping[str, Array] = field(default_factory=dict)
    #: The log of the integral of the plan's joint, if the route finds it on the way.
    log_integral: Estimate | None = None
    #: Plain data of the route's own: a quadrature grid, a fitted approximation.
    details: Any = None
