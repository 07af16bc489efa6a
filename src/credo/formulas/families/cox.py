"""Proportional hazards, with a baseline that is estimated along with the coefficients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from credo import distributions as d
from credo.distributions.arguments import components
from credo.distributions.families.hazards import ProportionalHazards
from credo.formulas.families.base import Family, Quantities
from credo.formulas.families.baseline import MOST_KNOTS, Clock, ended, events
from credo.formulas.families.counts import NEARLY_POISSON
from credo.formulas.families.durations import SURVIVAL_FACTS
from credo.formulas.families.links import Linked
from credo.formulas.formula import MEAN
from credo.formulas.notation.response import Response
from credo.formulas.predictors import Predictors
from credo.formulas.priors.pilot import Pilot
from credo.formulas.priors.scales import WIDTH, PriorScale
from credo.formulas.reading.inputs import group_input
from credo.formulas.reading.observations import INPUTS, Observations
from credo.formulas.reading.ties import TIES, heavy_ties
from credo.formulas.reading.values import Evaluator, Memory
from credo.graph import Array, Expr, Node, evaluate
from credo.model import Joint

#: With fewer events, a group's rough effect would be mostly noise.
_EVENTS_PER_GROUP = 10


def _rough_effects(scale: PriorScale, rows: Observations, sides: Predictors) -> Array:
    """Each observed row's log hazard ratio, from the fixed effects and any large groups."""
    pilot, ones = scale.pilot, np.ones(len(rows.seen.y))
    fixed, total = sides.fixed(MEAN) if MEAN in sides else None, 0 * ones
    if fixed is None or pilot is None:
        return total
    for grouping in dict.fromkeys(each.grouping for each in sides.formula.predictors[MEAN].groups):
        codes = sides.inputs.groups[group_input(grouping)].codes[rows.observed]
        if events(rows.seen).sum() >= _EVENTS_PER_GROUP * (codes.max() + 1):
            total = total + pilot.shifted(total).group_effects(codes, ones, WIDTH)[codes]
    x = fixed.on_rows(rows.observed).matrix
    return np.asarray(total + x @ pilot.shifted(total).widened(x, *scale.usual_priors(fixed))[1])


class _Cox(Family):
    def read(self, response: Response, evaluator: Evaluator) -> Array:
        y = super().read(response, evaluator)
        if evaluator.learning:
            seen = Observations.read(y, response, evaluator).seen
            entries = np.maximum(seen.fact("start", 0), seen.fact("lb", 0))
            flags, weights = seen.fact("censored", 0), seen.fact("weights", 1)
            if ties := heavy_ties(seen.y, flags, entries, weights):
                evaluator.memory["state"][TIES] = dict(ties)
        return y

    def notes(self, response: Response, memory: Memory) -> Iterator[str]:
        yield from super().notes(response, memory)
        yield "Coefficients are log hazard ratios, and mu is the hazard relative to the baseline."
        if TIES in memory["state"]:
            yield "Many events are tied, so each tied time counts as the interval next to it."

    def problems(self, joint: Joint, name: str, at_mean: Callable[[Node], Array]) -> Iterator[str]:
        outcome = joint[name]
        dist = next(x for x in (outcome.dist, *components(outcome.dist)) if "knots" in x.arguments)
        inputs = {each.name: each.node for each in joint.inputs}
        facts = {key: evaluate(inputs[x]) for key, x in INPUTS.items() if x in inputs}
        rows, given = Observations(evaluate(outcome.node), facts), dist.arguments
        clock = Clock(*(float(evaluate(given[key])) for key in ("power", "unit", "shift")))

        def risks() -> Array:
            return np.asarray(rows.fact("weights", 1) * np.exp(at_mean(given["eta"])))[
                rows.observed
            ]

        if clock.is_outgrown(evaluate(given["knots"]), rows.seen, risks):
            yield (
                "The knots of the baseline hazard were placed for the first rows, and later events "
                "need others. Call cr.regression on all the rows."
            )

    def declare(
        self, rows: Observations, link: str, sides: Predictors
    ) -> tuple[d.Distribution, Quantities]:
        seen, parameters = rows.seen, sides.parameters
        weights, offset = seen.fact("weights", 1), sides.offset(MEAN)[rows.observed]

        @functools.cache
        def rough_fit(clock: Clock) -> tuple[float, PriorScale, Array]:
            """The overall log hazard, the scale of what adds to it, and each row's log hazard."""
            exposure = offset + np.log(np.maximum(clock.exposure(seen), 1e-300))
            level = np.log(events(seen).sum()) - np.logaddexp.reduce(exposure + np.log(weights))
            level = round(float(level), 1)
            pilot = self.pilot(seen).weighted(weights).shifted(exposure + level)
            scale = PriorScale(0.0, 1.0, rows.observed, pilot, unitless=True)
            return level, scale, offset + level + _rough_effects(scale, rows, sides)

        clock = Clock.of(seen, lambda each: rough_fit(each)[2])
        level, scale, log_hazards = rough_fit(clock)
        eta, knots = sides.mean(scale), clock.knots(seen, weights * np.exp(log_hazards))
        if len(knots) >= MOST_KNOTS:
            parameters.notes.append(
                f"Note: the baseline hazard has all its {MOST_KNOTS} knots, and may change faster "
                "than they allow. Check it with post.plot(kind='survival')."
            )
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
