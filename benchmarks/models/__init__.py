"""The benchmark's posteriors, as a Credo user would write them."""

from benchmarks.models import (
    dynamics,
    fields,
    hierarchies,
    mixtures,
    multivariate,
    regressions,
    series,
)
from benchmarks.models.registry import MODELS

__all__ = [
    "MODELS",
    "dynamics",
    "fields",
    "hierarchies",
    "mixtures",
    "multivariate",
    "regressions",
    "series",
]
