"""Families of continuous outcomes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from credo import distributions as d
from credo.formulas.families.base import Family, Parameter
from credo.formulas.families.links import SIGMOID, Linked
from credo.formulas.priors.pilot import Pilot
from credo.formulas.priors.scales import PriorScale
from credo.formulas.reading.observations import Observations
from credo.graph import Array, Expr
from credo.math import logit

#: The sd of a log precision. It admits measurements that agree to six digits.
_ANY_PRECISION = 5
#: With this spread, each coefficient of a log scale or precision is allowed as much.
PRECISION_SPREAD = 2.0


def _dispersion(prior: Callable[[Observations, float], d.Distribution]) -> Parameter:
    return Parameter("log", prior, PRECISION_SPREAD, is_dispersion=True)


NOISE = _dispersion(lambda _, spread: d.HalfStudentT(4, spread))


def measured(link: Callable[[Array], Array]) -> Callable[[Observations], Pilot]:
    return np.errstate(all="ignore")(lambda rows: Pilot.of_measurements(link(rows.y)))


class _Additive(Family):
    """Its noise is in the units of the outcome, whatever the link."""

    def noise_spread(self, rows: Observations, link: str, scale: PriorScale) -> float:
        return (scale if link == "identity" else PriorScale.of("identity", rows, 0.0, None)).spread


def _skew_normal(mean: Linked, sigma: Expr, alpha: Expr) -> d.Distribution:
    """With this mean and sd, which the data determine whatever the slant."""
    shift = math.sqrt(2 / math.pi) * alpha / np.hypot(1, alpha)
    scale = sigma / np.sqrt(1 - shift**2)
    return d.SkewNormal(alpha, mean.value - scale * shift, scale)


def _precision(rows: Observations, _: float) -> d.Distribution:
    """Near 0 or 1, the same relative error takes a precision that is larger by the odds."""
    log_odds = rows.mean(abs(measured(logit)(rows).offset))
    return d.LogNormal(max(2.5, round(log_odds, 1)), _ANY_PRECISION)


GAUSSIAN = _Additive(
    ("identity", "log"),
    lambda mean, sigma: d.Normal(mean.value, sigma),
    measured(np.log),
    {"sigma": NOISE},
    ("se", "censored", "lb", "ub"),
)
STUDENT_T = _Additive(
    ("identity", "log"),
    lambda mean, sigma, nu: d.StudentT(nu, mu=mean.value, sigma=sigma),
    measured(np.log),
    {"sigma": NOISE, "nu": Parameter("log", lambda *_: d.Gamma(2, 0.1))},
    GAUSSIAN.facts,
)
SKEW_NORMAL = _Additive(
    ("identity", "log"),
    _skew_normal,
    measured(np.log),
    {"sigma": NOISE, "alpha": Parameter("identity", lambda *_: d.StudentT(4, mu=0, sigma=4), 2.0)},
)
GAMMA = Family(
    ("log", "identity"),
    lambda mean, alpha: d.Gamma(alpha, alpha * mean.reciprocal),
    measured(np.log),
    {"alpha": _dispersion(lambda *_: d.LogNormal(1.5, _ANY_PRECISION))},
)
BETA = Family(
    SIGMOID,
    lambda mean, kappa: d.Beta(kappa * mean.value, kappa * mean.complement),
    measured(logit),
    {"kappa": _dispersion(_precision)},
)
