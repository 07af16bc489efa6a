"""`mo(f)`: an effect that only rises, or only falls, along the levels of an ordered factor."""

from __future__ import annotations

import ast
import itertools

import numpy as np

from credo.distributions import Dirichlet, Distribution, Normal
from credo.errors import DataError, ModelError
from credo.formulas.notation.expressions import Variable, called
from credo.formulas.reading.inputs import Inputs
from credo.formulas.reading.values import Evaluator
from credo.formulas.terms.base import Scope, SpecialTerm
from credo.graph import Array, Expr

_MOST_LEVELS = 100


class Monotonic(SpecialTerm):
    """As in brms, its coefficient is the mean step, and a simplex shares the whole rise out."""

    def __init__(self, call: ast.Call, prefix: str) -> None:
        super().__init__(call, prefix)
        self.require_form(len(call.args) == 1, "mo(f)")
        given = self.given = Variable.of(call.args[0])
        as_factor = ast.Call(ast.Name("C"), [given.tree], [])
        self.factor = given if called(given.tree) == "C" else Variable.of(as_factor)
        self.covariates = [self.factor]
        self.name_after(given.columns[0] if self.factor is given else given.name)
        self.input = f"steps of {self.factor.name}"

    def read(self, evaluator: Evaluator, inputs: Inputs) -> None:
        if evaluator.learning:
            evaluator.is_labelled(self.given)  # Raises for a stray word among numbers.
            evaluator.require_order(self.factor)
        found = evaluator.labels(self.factor)
        if not 2 <= len(found.levels) <= _MOST_LEVELS:
            raise DataError(
                f"{self.name} needs 2 to {_MOST_LEVELS} levels, but there are {len(found.levels)}."
            )
        inputs.numbers[self.input] = 1.0 * (found.codes[:, None] > np.arange(len(found.levels) - 1))

    def stand_in(self, evaluator: Evaluator, inputs: Inputs) -> Array:
        return np.asarray(inputs.numbers[self.input].sum(axis=1, keepdims=True))

    def declare(self, scope: Scope) -> Expr:
        parameters, levels = scope.parameters, scope.evaluator.memory["levels"][self.factor.name]
        [width] = scope.widths(self.stand_in(scope.evaluator, scope.inputs))
        step, passed = parameters.declare(self.name, Normal(0, width)), scope.data(self.input)
        if len(levels) == 2:
            return step * passed[:, 0]
        name, labels = f"{self.name}_simplex", [f"{a}|{b}" for a, b in itertools.pairwise(levels)]
        prior = parameters.prior(name, Dirichlet(np.ones(len(labels))))
        if isinstance(prior, Distribution) and not isinstance(prior, Dirichlet):
            raise ModelError(f"{name!r} shares out a whole, so give it a Dirichlet, not {prior!r}.")
        shares = parameters.declare_as(name, prior, (parameters.dimension(f"{name}_dim", labels),))
        return passed @ (len(labels) * step * shares)
