"""The family of unordered levels: each has its log odds against the first."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from credo import distributions as d
from credo.formulas.families.base import Quantities
from credo.formulas.families.ordinal import Levels
from credo.formulas.formula import MEAN
from credo.formulas.predictors import Predictors, sum_of_terms
from credo.formulas.priors.parameters import Parameters
from credo.formulas.priors.pilot import Pilot
from credo.formulas.priors.scales import PriorScale
from credo.formulas.reading.observations import Observations
from credo.formulas.terms.fixed import coefficients
from credo.graph import Expr, to_expression
from credo.math import softmax


def _against_first(rows: Observations, level: int = 1) -> Pilot:
    """Among the rows with one of two levels, the model is a logistic regression."""
    return Pilot.of_trials(1.0 * (rows.y == level), 1.0 * np.isin(rows.y, (0, level)))


class _Categorical(Levels):
    def declare(
        self, rows: Observations, link: str, sides: Predictors
    ) -> tuple[d.Distribution, Quantities]:
        levels, parameters = self.levels(sides)[1:], sides.parameters
        dim = parameters.dimension(f"{sides.formula.response.name}_contrast", levels)
        pilots = (_against_first(rows.seen, at + 1) for at in range(len(levels)))
        scales = [
            sides.scaled(MEAN, PriorScale.of(link, rows, sides.offset(MEAN), pilot))
            for pilot in pilots
        ]
        parts: list[Expr] = []
        if (fixed := sides.fixed(MEAN)) is not None:
            centres, widths = np.max([scale.coefficients(fixed) for scale in scales], axis=0)
            slopes = coefficients(fixed.blocks, centres, widths, parameters, (dim,))
            parts.append(sides.fixed_input(MEAN) @ slopes.T)
        spread = max(scale.spread for scale in scales)
        own = [
            [*sides.other_terms(MEAN, replace(scale, spread=spread), parameters.under(f"{level}_"))]
            for level, scale in zip(levels, scales, strict=True)
        ]
        if own[0]:
            _name_together([f"{level}_" for level in levels], dim, parameters)
        parts += [to_expression(np.stack(term, axis=-1)) for term in zip(*own, strict=True)]
        eta = sum_of_terms(parts)
        log_odds = np.concatenate([np.zeros_like(eta[:, :1]), eta], axis=1)
        p = to_expression(softmax(log_odds))
        return self.likelihood(logit_p=log_odds), dict.fromkeys(("mu", "p"), p)


def _name_together(prefixes: list[str], dim: str, parameters: Parameters) -> None:
    """Each level has its own copy of a term such as (1 | g). The plain names give them all."""
    model = parameters.model
    for each in (*model.joint.unknowns, *model.joint.derived):
        name = each.name.removeprefix(prefixes[0])
        copies = [prefix + name for prefix in prefixes]
        if name not in model and all(x in model and model[x].shape == each.shape for x in copies):
            parameters.derive(name, np.stack([model[x] for x in copies]), (dim, *each.dims), False)


CATEGORICAL = _Categorical(("logit",), d.Categorical, _against_first, facts=())
