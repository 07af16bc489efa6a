"""Sensitivity to the prior and the likelihood by power-scaling (Kallioinen and others, 2024)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from credo.graph import Array, total, variables
from credo.inference.fitted import Fit
from credo.model import Joint, Unknown
from credo.results.comparison.pointwise import Draws
from credo.results.conflict import is_non_centred
from credo.results.labels import scalar_names
from credo.results.marginals.marginal import Marginal
from credo.results.restore import pooled
from credo.results.weighting.pareto import pareto_smooth

if TYPE_CHECKING:
    import pandas as pd

#: The paper's step in the power, and the sensitivity above which it speaks of one.
_POWER, _THRESHOLD = 1.01, 0.05


def top_level(joint: Joint) -> list[Unknown]:
    """Those whose priors state beliefs. The distribution of group effects is part of the model."""
    known = (each for each in joint.unknowns if not variables(each.prior.nodes))
    return [each for each in known if not (each.support.discrete or is_non_centred(joint, each))]


def sensitivity(fit: Fit, marginals: Sequence[Marginal]) -> pd.DataFrame:
    import pandas as pd

    joint, draws = fit.joint, Draws(fit.all_draws("Power-scaling"), fit.draw_count)
    priors = [each.log_prior() for each in top_level(joint)] + joint.factor_terms("prior")
    log_prior, log_likelihood = draws.of([total(priors), total(joint.factor_terms("likelihood"))])
    for outcome in joint.observed:
        events = outcome.used_events
        log_likelihood = log_likelihood + draws.total(
            outcome, events, outcome.counts.ravel()[events]
        )
    values = np.hstack(
        [pooled(each.draws).reshape(draws.size, -1) for each in marginals], dtype=float
    )
    prior, likelihood = (_sensitivities(values, each) for each in (log_prior, log_likelihood))
    diagnosis = np.where(
        likelihood > _THRESHOLD, "prior-data conflict", "the prior outweighs the data"
    )
    columns = {
        "prior": prior,
        "likelihood": likelihood,
        "diagnosis": np.where(prior > _THRESHOLD, diagnosis, ""),
    }
    names = [name for each in marginals for name in scalar_names(each.name, each.labels)]
    return pd.DataFrame(columns, index=names)


def _sensitivities(values: Array, log_density: Array) -> Array:
    """For each column: how fast its distribution moves with the log of the density's power."""
    weights = [np.exp(pareto_smooth((x - 1) * log_density)[0]) for x in (1 / _POWER, _POWER)]
    found = np.zeros(values.shape[1])
    for at, column in enumerate(values.T):
        order = np.argsort(column)
        gaps = np.diff(column[order])
        for each in weights if gaps.any() else ():
            found[at] += max(_distance(gaps[::way], each[order[::way]]) for way in (1, -1))
    return found / (2 * math.log2(_POWER))


def _distance(gaps: Array, weights: Array) -> float:
    """The cumulative Jensen–Shannon distance between sorted draws with and without weights."""
    p, q = np.arange(1, len(weights)) / len(weights), np.maximum(weights.cumsum()[:-1], 1e-300)
    divergence = gaps @ (p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q)))
    return math.sqrt(max(divergence, 0) / (gaps @ (p + q)))
