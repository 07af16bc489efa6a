"""The entries of a saved fit. Their names and types are part of the format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from credo.graph import Array
from credo.model import Joint
from credo.results.approximation import Approximation
from credo.results.diagnostics import Diagnostics
from credo.results.point_estimate import PointEstimate
from credo.results.result import Estimate


@dataclass(frozen=True, eq=False)
class Contents:
    model: Joint
    has_rows: bool
    recipe: Mapping[str, object] | None
    method: str
    options: Mapping[str, object] | None
    settings: Mapping[str, object]
    route: str
    explanation: list[str]
    notes: tuple[str, ...]
    diagnostics: Diagnostics
    draws: Mapping[str, Array]
    independent: bool
    statistics: Mapping[str, Array]
    log_integral: Estimate | None
    approximation: Approximation | None
    hyperparameters: PointEstimate | None
    #: Without rows, an exact posterior as a joint of sufficient statistics.
    condensed: Joint | None = None
