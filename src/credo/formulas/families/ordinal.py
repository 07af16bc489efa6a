"""The family of ordered levels, which thresholds cut from a latent variable."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from credo import distributions as d
from credo.columns import Label, listed
from credo.columns.labels import denoted
from credo.distributions.composite.cumulative import Cumulative
from credo.distributions.composite.scored import FractionalScoredLogistic, ScoredLogistic
from credo.errors import DataError, ModelError
from credo.formulas.families.base import Family, Quantities
from credo.formulas.families.links import SIGMOID, Linked
from credo.formulas.formula import MEAN
from credo.formulas.notation.response import Response
from credo.formulas.predictors import Predictors
from credo.formulas.priors.parameters import Parameters
from credo.formulas.priors.pilot import Pilot
from credo.formulas.reading.observations import Observations
from credo.formulas.reading.values import Evaluator, Memory
from credo.formulas.terms.fixed import coefficients
from credo.graph import Array, Expr

_MOST_LEVELS = 100


class Levels(Family):
    """An outcome whose values are levels."""

    def read(self, response: Response, evaluator: Evaluator) -> Array:
        if evaluator.learning:
            self.learn(response, evaluator)
        codes = evaluator.labels(response.variable).codes
        return np.where(codes < 0, np.nan, codes)

    def learn(self, response: Response, evaluator: Evaluator) -> None:
        evaluator.is_labelled(response.variable)  # Raises for a stray word among numbers.
        count = len(evaluator.seen_labels(response.variable).levels)
        if not 2 <= count <= _MOST_LEVELS:
            raise DataError(
                f"An ordinal or categorical outcome has 2 to {_MOST_LEVELS} levels; "
                f"{response.name!r} has {count}."
            )

    def notes(self, response: Response, memory: Memory) -> Iterator[str]:
        levels = listed(memory["levels"][response.variable.name])
        numbering = "" if "scores" in memory else ", numbered from 0"
        yield f"The levels of {response.name} are {levels}{numbering}."

    def levels(self, sides: Predictors) -> list[Label]:
        if MEAN not in sides:
            raise ModelError("An ordinal or categorical outcome takes no non-linear mean.")
        return sides.evaluator.memory["levels"][sides.formula.response.variable.name]


class _Ordinal(Levels):
    def learn(self, response: Response, evaluator: Evaluator) -> None:
        super().learn(response, evaluator)
        evaluator.require_order(response.variable)
        levels = evaluator.seen_labels(response.variable).levels
        scores = [x for x in map(denoted, levels) if isinstance(x, int | float)]
        if len(set(scores)) == len(levels) and scores != list(range(len(scores))):
            evaluator.memory["scores"] = scores

    def in_own_values(self, y: Array, memory: Memory) -> Array:
        if "scores" not in memory:
            return y
        return np.array([*memory["scores"], np.nan])[np.nan_to_num(y, nan=-1).astype(int)]

    def declare(
        self, rows: Observations, link: str, sides: Predictors
    ) -> tuple[d.Distribution, Quantities]:
        levels, fixed, parameters = self.levels(sides), sides.fixed(MEAN), sides.parameters
        if fixed is None or () not in sides.formula.predictors[MEAN].terms:
            raise ModelError(
                "The thresholds of an ordinal model are its intercepts: drop the 0 or -1."
            )
        scale = sides.scaled(MEAN, self.scale(rows, link, sides.offset(MEAN)))
        centres, widths = scale.ordinal_coefficients(fixed, rows.seen)
        x, blocks = sides.fixed_input(MEAN), fixed.blocks[1:]
        eta = (
            x[:, 1:] @ coefficients(blocks, centres, widths, parameters) if blocks else 0 * x[:, 0]
        )
        eta = sum(sides.other_terms(MEAN, scale, parameters), eta)
        cuts = _thresholds(levels, d.Normal(0 - scale.centre, widths[0]), parameters)
        above = Linked(cuts - eta[:, None], link).complement
        ones: Array = np.ones_like(above[:, :1])
        p = np.concatenate([ones, above], 1) - np.concatenate([above, 0 * ones], 1)
        scores = sides.evaluator.memory.get("scores")
        values = np.array(scores or range(len(levels)), float)
        dist = self.likelihood(link, eta, cuts, values if scores else None)
        return dist, {"mu": values[0] + above @ np.diff(values), "p": p}


def _thresholds(levels: list[Label], default: d.Normal, parameters: Parameters) -> Expr:
    labels = [f"{low}|{high}" for low, high in itertools.pairwise(levels)]
    dim = parameters.dimension("threshold_dim", labels)
    prior = parameters.prior("threshold", default)
    if isinstance(prior, d.Distribution) and not isinstance(prior, d.Ordered):
        prior = d.Ordered(prior)
    return parameters.declare_as("threshold", prior, (dim,))


def _likelihood(link: str, eta: Expr, cuts: Expr, scores: Array | None) -> d.Distribution:
    if link != "logit":
        scores = np.arange(cuts.shape[-1] + 1.0) if scores is None else scores
        return Cumulative(eta, cuts, scores, link == "probit", not (scores % 1).any())
    if scores is None:
        return d.OrderedLogistic(eta, cuts)
    family = FractionalScoredLogistic if (scores % 1).any() else ScoredLogistic
    return family(eta, cuts, scores)


ORDINAL = _Ordinal(
    SIGMOID, _likelihood, lambda rows: Pilot.of_trials(rows.y, rows.y.max(initial=0)), facts=()
)
