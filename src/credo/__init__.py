"""Credo: Bayesian inference by the cheapest route that is right.

Importing it loads only NumPy. Everything heavier loads on first use.
"""

import importlib
from typing import Any

from credo import math
from credo.distributions import *  # noqa: F403
from credo.errors import (
    CredoError,
    DataError,
    ImproperPosteriorError,
    InferenceWarning,
    ModelError,
    NoOptimumError,
)
from credo.graph import to_expression as constant
from credo.inference.fit import fit
from credo.inference.posterior import Posterior
from credo.inference.settings import NUTS
from credo.model import Model

__version__ = "0.1.0"

_LAZY = {
    "VI": "inference.vi_options",
    "bayes_factor": "inference.evidence",
    "calibrate": "inference.calibrate",
    "compare": "inference.loo",
    "empirical_bayes": "inference.empirical_bayes",
    "fit_many": "inference.many",
    "kernel_source": "inference.source",
    "kl_divergence": "distributions.divergence",
    "load": "inference.storage",
    "map_estimate": "inference.point_estimates",
    "minimax_prior": "inference.risk",
    "mle": "inference.point_estimates",
    "plot_risk": "plots.risk",
    "prior_predictive": "inference.predict",
    "regression": "formulas",
    "risk": "inference.risk",
    "scan": "graph.scan",
    "to_jax": "inference.export",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'credo' has no attribute {name!r}")
    return getattr(importlib.import_module(f"credo.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_LAZY])
