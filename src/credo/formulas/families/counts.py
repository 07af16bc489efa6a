"""Families of counts, with and without a number of trials."""

from __future__ import annotations

import math

from credo import distributions as d
from credo.formulas.families.base import Family, Parameter, Quantities
from credo.formulas.families.links import SIGMOID, Linked
from credo.formulas.priors.pilot import Pilot
from credo.formulas.reading.observations import Observations
from credo.graph import Array, Expr

#: A negative binomial shape. Any larger would let a few big counts dominate the pilot fit.
NEARLY_POISSON = 30


def _shape_width(counts: Array) -> float:
    """Counts can show a shape as large as they are, and beyond that they are not overdispersed."""
    return max(2, round((math.log(max(counts.max(), 1)) - 1.5) / 2, 1))


def _precision(rows: Observations, _: float) -> d.Distribution:
    trials = rows.facts["trials"]
    successes, failures = (max(rows.mean(x), 1e-9) for x in (rows.y, trials - rows.y))
    log_odds = min(abs(math.log(successes / failures)), math.log(max(trials.max(), 1)))
    return d.LogNormal(max(1.5, round(log_odds, 1)), _shape_width(trials))


def of_trials(rows: Observations) -> Pilot:
    return Pilot.of_trials(rows.y, rows.fact("trials", 1))


def _count_and_probability(mean: Linked, trials: Expr, **_: Expr) -> Quantities:
    return {"mu": trials * mean.value, "p": mean.value}


POISSON = Family(
    ("log", "identity"),
    lambda mean: d.Poisson(mean.value),
    lambda rows: Pilot.of_counts(rows.y, NEARLY_POISSON),
)
NEGATIVE_BINOMIAL = Family(
    ("log", "identity"),
    lambda mean, alpha: d.NegativeBinomial(mean.value, alpha),
    lambda rows: Pilot.of_counts(rows.y, 1),
    {"alpha": Parameter("log", lambda rows, _: d.LogNormal(1.5, _shape_width(rows.y)))},
)
BINOMIAL = Family(
    (*SIGMOID, "log", "identity"),
    lambda mean, trials: d.Binomial(trials, mean.value),
    of_trials,
    facts=("trials", "censored", "lb", "ub"),
    quantities=_count_and_probability,
)
BETA_BINOMIAL = Family(
    SIGMOID,
    lambda mean, trials, kappa: d.BetaBinomial(kappa * mean.value, kappa * mean.complement, trials),
    of_trials,
    {"kappa": Parameter("log", _precision)},
    BINOMIAL.facts,
    _count_and_probability,
)
