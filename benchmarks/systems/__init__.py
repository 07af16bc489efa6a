"""One module for each system that is timed.

Each has `build(name, metric, draws)`, which compiles a posterior and returns `sample(seed) -> Fit`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

CHAINS = 4
DRAWS = 1000


class Fit(NamedTuple):
    #: A variable's draws, shaped (chain, draw, ...).
    draws: Callable[[str], Any]
    divergences: int
    #: The system's own table of the named variables.
    summary: Callable[[list[str]], Any]
    #: What else the system says about the fit.
    notes: dict | None = None
