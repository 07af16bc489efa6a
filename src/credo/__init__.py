"""Credo: Bayesian inference by the cheapest route that is right.

Importing it loads only NumPy. Everything heavier loads on first use.
"""

import importlib
from typing import TYPE_CHECKING

from credo import distributions, math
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
from credo.inference.posterior import Posterior, fit
from credo.inference.settings import NUTS, VI
from credo.model import Model
from credo.version import VERSION

if TYPE_CHECKING:
    from credo.distributions.divergence import kl_divergence
    from credo.formulas import regression
    from credo.graph.ode.declaration import ode
    from credo.graph.scan import scan
    from credo.inference.comparison.cross_validation import compare
    from credo.inference.comparison.evidence import bayes_factor
    from credo.inference.estimates.empirical_bayes import empirical_bayes
    from credo.inference.estimates.point import map_estimate, mle
    from credo.inference.exports.jax import to_jax
    from credo.inference.exports.source import kernel_source
    from credo.inference.frequentist.calibrate import calibrate
    from credo.inference.frequentist.risk import minimax_prior, risk
    from credo.inference.many import fit_many
    from credo.inference.predict import prior_predictive
    from credo.inference.saving.load import load
    from credo.plots.risk import plot_risk

__version__ = VERSION

_LAZY = {
    "bayes_factor": "inference.comparison.evidence",
    "calibrate": "inference.frequentist.calibrate",
    "compare": "inference.comparison.cross_validation",
    "empirical_bayes": "inference.estimates.empirical_bayes",
    "fit_many": "inference.many",
    "kernel_source": "inference.exports.source",
    "kl_divergence": "distributions.divergence",
    "load": "inference.saving.load",
    "map_estimate": "inference.estimates.point",
    "minimax_prior": "inference.frequentist.risk",
    "mle": "inference.estimates.point",
    "ode": "graph.ode.declaration",
    "plot_risk": "plots.risk",
    "prior_predictive": "inference.predict",
    "regression": "formulas",
    "risk": "inference.frequentist.risk",
    "scan": "graph.scan",
    "to_jax": "inference.exports.jax",
}

__all__ = [
    "NUTS",
    "VI",
    "CredoError",
    "DataError",
    "ImproperPosteriorError",
    "InferenceWarning",
    "Model",
    "ModelError",
    "NoOptimumError",
    "Posterior",
    "bayes_factor",
    "calibrate",
    "compare",
    "constant",
    "empirical_bayes",
    "fit",
    "fit_many",
    "kernel_source",
    "kl_divergence",
    "load",
    "map_estimate",
    "math",
    "minimax_prior",
    "mle",
    "ode",
    "plot_risk",
    "prior_predictive",
    "regression",
    "risk",
    "scan",
    "to_jax",
]
__all__ += distributions.__all__  # type: ignore[attr-defined]


if not TYPE_CHECKING:  # Type checkers would accept any name of a module that has this.

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'credo' has no attribute {name!r}")
        return getattr(importlib.import_module(f"credo.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
