"""Proportional hazards, with a baseline that is estimated along with the coefficients."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from credo import distributions as d
from credo.distributions.families.hazards import ProportionalHazards
from credo.formulas.families.base import Family, Quantities
from credo.formulas.families.baseline import Clock, ended, events
from credo.formulas.families.counts import NEARLY_POISSON
from credo.formulas.families.durations import SURVIVAL_FACTS
from credo.formulas.families.links import Linked
from credo.formulas.formula import MEAN
from credo.formulas.notation.response import Response
from credo.formulas.predictors import Predictors
from credo.formulas.priors.pilot import Pilot
from credo.formulas.priors.scales import PriorScale
from credo.formulas.reading.observations import Observations
from credo.formulas.reading.values import Memory
from credo.graph import Expr


class _Cox(Family):
    def notes(self, response: Response, memory: Memory) -> Iterator[str]:
        yield from super().notes(response, memory)
        yield "Coefficients are log hazard ratios, and mu is the hazard relative to the baseline."

    def declare(
        self, rows: Observations, link: str, sides: Predictors
    ) -> tuple[d.Distribution, Quantities]:
        seen, parameters = rows.seen, sides.parameters
        clock, weights = Clock.of(seen), seen.fact("weights", 1)
        offset = np.broadcast_to(sides.offset(MEAN), rows.y.shape)[rows.observed]
        exposure = offset + np.log(np.maximum(clock.exposure(seen), 1e-300))
        level = np.log(events(seen).sum()) - np.logaddexp.reduce(exposure + np.log(weights))
        level = round(float(level), 1)
        pilot = self.pilot(seen).weighted(weights).shifted(exposure + level)
        scale = PriorScale(0.0, 1.0, rows.observed, pilot, unitless=True)
        eta, rough = sides.mean(scale), offset + level
        if MEAN in sides and (fixed := sides.fixed(MEAN)) is not None:
            x = fixed.on_rows(rows.observed).matrix
            rough = rough + x @ pilot.widened(x, *scale.usual_priors(fixed))[1]
        knots = clock.knots(seen, weights * np.exp(rough))
        steps = parameters.declare(
            "baseline",
            d.StudentT(4, mu=0, sigma=1),
            (parameters.dimension("baseline_dim", range(1, len(knots))),),
        )
        # The intercept is the average level at the knots, which the events determine well.
        walk = np.tri(len(knots), len(knots) - 1, -1)
        log_baseline: Expr = level + (walk - walk.mean(axis=0)) @ steps
        dist = self.likelihood(eta, log_baseline, knots, clock.power, clock.unit, clock.shift)
        return dist, {"mu": Linked(eta, link).value}


COX = _Cox(
    ("log",),
    ProportionalHazards,
    lambda rows: Pilot.of_counts(1.0 * ended(rows), NEARLY_POISSON),
    facts=SURVIVAL_FACTS,
)
