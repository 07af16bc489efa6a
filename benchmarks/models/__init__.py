"""posteriordb's reference posteriors, as a Credo user would write them."""

from benchmarks.models import dynamics, hierarchies, mixtures, multivariate, regressions, series
from benchmarks.models.registry import MODELS

__all__ = ["MODELS", "dynamics", "hierarchies", "mixtures", "multivariate", "regressions", "series"]
