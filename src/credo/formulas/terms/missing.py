"""`mi(x)`: a predictor whose missing values are imputed, from its own formula and the outcome."""

from __future__ import annotations

import ast

import numpy as np

from credo.columns import listed
from credo.distributions import Bernoulli, Distribution, HalfStudentT, Normal
from credo.errors import DataError, ModelError
from credo.formulas.notation.expressions import Variable
from credo.formulas.priors.pilot import Pilot
from credo.formulas.priors.scales import PriorScale
from credo.formulas.reading.inputs import Inputs
from credo.formulas.reading.observations import Observations
from credo.formulas.reading.values import Evaluator
from credo.formulas.terms.base import Scope, SpecialTerm
from credo.graph import Array, Expr
from credo.model.imputation import imputed_name


class Missing(SpecialTerm):
    """The column is an outcome too: Bernoulli if it has two levels or is 0 and 1, else Normal."""

    def __init__(self, call: ast.Call, prefix: str) -> None:
        super().__init__(call, prefix)
        self.require_form([*map(type, call.args)] == [ast.Name], "mi(column)")
        self.variable = Variable.of(call.args[0])
        self.incomplete, self.column = [self.variable], self.variable.name

    def read(self, evaluator: Evaluator, inputs: Inputs) -> None:
        if not evaluator.is_labelled(self.variable):
            inputs.numbers[self.column] = evaluator.numbers(self.variable)
            return
        found = evaluator.labels(self.variable)
        if len(found.levels) != 2:
            raise DataError(
                f"{self.name} takes numbers or two levels, but has {listed(found.levels)}.\n"
                "  Give the missing rows a level of their own, or write the model with m.observe."
            )
        inputs.numbers[self.column] = np.where(found.codes < 0, np.nan, found.codes)

    def stand_in(self, evaluator: Evaluator, inputs: Inputs) -> Array:
        x = inputs.numbers[self.column]
        if (missing := np.isnan(x)).all():
            raise DataError(f"Every value of {self.column!r} is missing, so none can be imputed.")
        return np.where(missing, np.median(x[~missing]), x)[:, None]

    def declare(self, scope: Scope) -> Expr:
        parameters, model = scope.parameters, scope.parameters.model
        if scope.evaluator.weights is not None:
            raise ModelError(
                f"{self.name} gives each row a value of its own, so rows cannot have weights.\n"
                "  Repeat the rows instead."
            )
        [width] = scope.widths(self.stand_in(scope.evaluator, scope.inputs))
        slope = parameters.declare(self.name, Normal(0, width))
        if not any(outcome.name == self.column for outcome in model.joint.outcomes):
            x = scope.inputs.numbers[self.column]
            dist = self._distribution(Observations(x, {}), scope)
            model.observe(parameters.unprefixed().reserve(self.column), dist, x)
        return slope * model[self.column]

    def _distribution(self, rows: Observations, scope: Scope) -> Distribution:
        name, parameters, seen = self.column, scope.parameters.unprefixed(), rows.seen.y
        binary, levels = np.isin(seen, (0, 1)).all(), scope.evaluator.memory["levels"].get(name)
        coding = f", with 1 for {levels[1]!r}" if levels else ""
        parameters.notes.append(
            f"{name} is modelled as {'Bernoulli' if binary else 'Normal'}{coding}. Any missing "
            f"values of it are imputed, as {imputed_name(name)}."
        )
        if binary:
            scale = PriorScale.of("logit", rows, 0.0, Pilot.of_trials(seen, 1))
            return Bernoulli(logit_p=scope.predictor(name, scale))
        scale = PriorScale.of("identity", rows, 0.0, None)
        mean = scope.predictor(name, scale)
        return Normal(mean, parameters.bounded(f"{name}_sigma", HalfStudentT(4, scale.spread)))
