"""Families of positive outcomes whose logarithm is linear in the predictors, as in R's survreg."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from credo import distributions as d
from credo.formulas.families.base import Family, Parameter
from credo.formulas.families.links import Linked
from credo.formulas.families.measurements import NOISE, measured
from credo.formulas.priors.scales import PriorScale, rounded
from credo.formulas.reading.observations import Observations
from credo.graph import Array, Expr

SURVIVAL_FACTS = ("event", "start", "censored", "lb", "ub")


class _LogTime(Family):
    def scale(self, rows: Observations, link: str, offset: Array) -> PriorScale:
        """The times can span many powers of ten, so their logarithms set it."""
        scale, positive = super().scale(rows, link, offset), rows.observed & (rows.y > 0)
        if not positive.any():
            return scale
        logs = Observations(np.log(np.where(positive, rows.y, np.nan)) - offset, rows.facts)
        # Rows that are censored at one time would hide how widely the events are spread.
        exact = Observations(np.where(rows.fact("censored", 0) == 0, logs.y, np.nan), rows.facts)
        spreads = [each.seen.sd(each.seen.y) for each in (logs, exact) if each.observed.any()]
        centre = round(logs.seen.mean(logs.seen.y), 1)
        return replace(scale, centre=centre, spread=float(rounded(max(1, *spreads))))


def _weibull(scale: Linked, alpha: Expr) -> d.Distribution:
    return d.Weibull(alpha, scale.value)


def _lognormal(median: Linked, sigma: Expr) -> d.Distribution:
    return d.LogNormal(median.eta, sigma)


EXPONENTIAL = _LogTime(
    ("log",), lambda mean: d.Exponential(mean.reciprocal), measured(np.log), facts=SURVIVAL_FACTS
)
WEIBULL = _LogTime(
    ("log",),
    _weibull,
    measured(np.log),
    {"alpha": Parameter("log", lambda *_: d.LogNormal(0, 2.5))},
    SURVIVAL_FACTS,
    lambda scale, alpha: {"mu": _weibull(scale, alpha).mean()},
)
LOGNORMAL = _LogTime(
    ("log",),
    _lognormal,
    measured(np.log),
    {"sigma": NOISE},
    SURVIVAL_FACTS,
    lambda median, sigma: {"mu": _lognormal(median, sigma).mean()},
)
