"""posteriordb's reference posteriors, as a Credo user would write them."""

from benchmarks.models import multivariate, regressions, series
from benchmarks.models.registry import MODELS

__all__ = ["MODELS", "multivariate", "regressions", "series"]
