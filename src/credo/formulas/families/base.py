"""What a family of outcomes is: how it is read, linked to its predictors, and distributed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from credo.distributions import Distribution
from credo.errors import DataError
from credo.formulas.families.links import INVERSE_LINKS, Linked
from credo.formulas.formula import MEAN
from credo.formulas.notation.response import Response
from credo.formulas.predictors import Predictors
from credo.formulas.priors.pilot import Pilot
from credo.formulas.priors.scales import PriorScale
from credo.formulas.reading.observations import INPUTS, Observations
from credo.formulas.reading.values import Evaluator, Memory
from credo.formulas.terms.smooths.choosing import log_residuals
from credo.graph import Array, Expr, Node
from credo.math import logit
from credo.model import Joint

#: By name, what a fit derives for each row. A second axis runs over the outcome's levels.
Quantities = dict[str, Expr]


@dataclass(frozen=True)
class Parameter:
    """A parameter beside the mean. It is one number, unless it is given a formula."""

    link: str
    #: The default for the one number, from the observed rows and the spread of the mean's scale.
    prior: Callable[[Observations, float], Distribution]
    #: How much its linear predictor might vary.
    spread: float = 1.0
    #: For a parameter about which a row can say so little that a usual prior could overrule many.
    pilot: Callable[[Observations], Pilot] | None = None
    #: Whether it shows in the size of the mean's residuals, which then guide its smooths.
    is_dispersion: bool = False

    def declare(self, name: str, rows: Observations, spread: float, sides: Predictors) -> Expr:
        default = self.prior(rows.seen, spread)
        if name not in sides:
            return sides.parameters.bounded(name, default)
        centre = default.median()
        if self.link != "identity":
            centre = np.log(centre) if self.link == "log" else logit(centre)
        offset = sides.offset(name)[rows.observed]
        pilot = self.pilot and self.pilot(rows.seen).weighted(rows.seen.fact("weights", 1))
        centre = round(float(centre - rows.seen.mean(offset)), 1) + 0.0
        pilot = pilot and pilot.shifted(offset)
        sizes = log_residuals(sides.scopes[MEAN]) if self.is_dispersion and MEAN in sides else None
        scale = PriorScale(centre, self.spread, rows.observed, pilot, True, sizes)
        return INVERSE_LINKS[self.link](sides.declare(name, scale))


@dataclass(frozen=True)
class Family:
    """One of these is enough for most families. Those with more to them are subclasses."""

    #: The default comes first.
    links: tuple[str, ...]
    #: From the `Linked` mean, and by name the other parameters and any trials.
    likelihood: Callable[..., Distribution]
    #: A stand-in for the likelihood of the observed rows, under any link but the identity.
    pilot: Callable[[Observations], Pilot]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    #: What its outcome may come with, of trials, se, event, start, censored, lb and ub.
    facts: tuple[str, ...] = ("censored", "lb", "ub")
    #: From the same arguments as the likelihood.
    quantities: Callable[..., Quantities] = lambda mean, **_: {"mu": mean.value}

    def read(self, response: Response, evaluator: Evaluator) -> Array:
        """The observations as numbers, with NaN for the missing ones. Levels are positions."""
        try:
            return evaluator.numbers(response.variable)
        except DataError as error:
            if evaluator.learning and evaluator.is_labelled(response.variable):
                raise DataError(
                    f"{error}\n  For labels, use the bernoulli, categorical or ordinal family."
                ) from None
            raise

    def in_own_values(self, y: Array, memory: Memory) -> Array:
        """What `read` gave, as the model observes it."""
        return y

    def notes(self, response: Response, memory: Memory) -> Iterator[str]:
        """What was decided about the outcome on the user's behalf."""
        if "event" in memory:
            yield f"An event is {response.facts['event'].name} = {memory['event']}."

    def problems(self, joint: Joint, name: str, at_mean: Callable[[Node], Array]) -> Iterator[str]:
        """What a fit of the outcome `name` shows to be wrong with the family's own choices."""
        return iter(())

    def scale(self, rows: Observations, link: str, offset: Array) -> PriorScale:
        """That of the mean's linear predictor."""
        seen = rows.seen
        pilot = None if link == "identity" else self.pilot(seen).censored(seen.fact("censored", 0))
        return PriorScale.of(link, rows, offset, pilot)

    def declare(
        self, rows: Observations, link: str, sides: Predictors
    ) -> tuple[Distribution, Quantities]:
        """Declare every parameter, and return the outcome's distribution."""
        scale = self.scale(rows, link, sides.offset(MEAN))
        mean = Linked(sides.mean(scale), link)
        spread = self.noise_spread(rows, link, sides.scopes[MEAN].scale if MEAN in sides else scale)
        model = sides.parameters.model
        others = {"sigma": model[INPUTS["se"]]} if "se" in rows.facts else {}
        others |= {"trials": model[INPUTS["trials"]]} if "trials" in rows.facts else {}
        for name, parameter in self.parameters.items():
            if name not in others:
                others[name] = parameter.declare(name, rows, spread, sides)
        varying = {name: value for name, value in others.items() if name in sides}
        return self.likelihood(mean, **others), self.quantities(mean, **others) | varying

    def noise_spread(self, rows: Observations, link: str, scale: PriorScale) -> float:
        """The spread that the priors of the other parameters are given."""
        return scale.spread
