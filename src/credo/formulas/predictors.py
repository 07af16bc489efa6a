"""Read the inputs of a formula's linear predictors, and declare each as the sum of its terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from credo.columns import listed
from credo.errors import ModelError
from credo.formulas import curves
from credo.formulas.formula import MEAN, Formula
from credo.formulas.notation.wilkinson import GroupTerm
from credo.formulas.priors.parameters import Parameters
from credo.formulas.priors.scales import PriorScale
from credo.formulas.reading.design import Design, design
from credo.formulas.reading.inputs import FIXED, OFFSET, Inputs, group_input, slopes_input
from credo.formulas.reading.values import Evaluator, group_labels
from credo.formulas.terms import Scope
from credo.formulas.terms.fixed import coefficients
from credo.formulas.terms.groups import GroupEffects
from credo.graph import Array, Expr


def read_inputs(formula: Formula, evaluator: Evaluator, groups: bool = True) -> Inputs:
    """The inputs of the right sides. Without `groups`, none that say whose effects a row has."""
    inputs = Inputs()
    for each in formula.predictors.values():
        if each.terms:
            inputs.designs[each.prefix + FIXED] = design(each.terms, evaluator)
        for group in each.groups:
            if groups:
                inputs.groups[group_input(group.grouping)] = group_labels(group.by, evaluator)
            if any(group.terms):
                inputs.designs[slopes_input(group.name)] = design(group.terms, evaluator)
        if each.offsets:
            offsets = [evaluator.numbers(offset) for offset in each.offsets]
            inputs.numbers[each.prefix + OFFSET] = np.sum(offsets, axis=0)
        for term in each.specials:
            if groups or not term.is_latent:
                term.read(evaluator, inputs)
    for variable in formula.curve_inputs:
        inputs.numbers[curves.curve_input(variable)] = evaluator.numbers(variable)
    return inputs


def sum_of_terms(terms: Sequence[Expr]) -> Expr:
    if not terms:
        raise ModelError("The formula has no terms. For an intercept alone, write y ~ 1.")
    return sum(terms[1:], terms[0])


class Predictors:
    """Declares the linear predictors of a formula, each when something asks for it by name."""

    def __init__(
        self,
        formula: Formula,
        evaluator: Evaluator,
        parameters: Parameters,
        graphs: Mapping[str, object],
    ) -> None:
        self.formula, self.evaluator, self.parameters = formula, evaluator, parameters
        self.inputs = read_inputs(formula, evaluator)
        #: Of each predictor that has been declared.
        self.scopes: dict[str, Scope] = {}
        #: The value in each row of each parameter of a non-linear mean.
        self.curve_parameters: dict[str, Expr] = {}
        #: Likewise of each smooth.
        self.shown: dict[str, Expr] = {}
        self.graphs, self._asked = graphs, set[str]()

    def __contains__(self, name: str) -> bool:
        return name in self.formula.predictors

    def mean(self, scale: PriorScale) -> Expr:
        """The first part of the formula."""
        if (curve := self.formula.curve) is None:
            return self.declare(MEAN, scale)
        for name in filter(self.__contains__, curve.columns):
            own = curves.scale_of_priors(self.fixed(name), self.parameters_of(name), scale.observed)
            self.curve_parameters[name] = self.declare(name, own)
        if not self.curve_parameters:
            raise ModelError(
                "A non-linear mean needs a formula for each of its parameters: "
                "'y ~ a * exp(-b * t); a ~ 1; b ~ 1'."
            )
        model = self.parameters.model
        known = {
            variable.name: self.inputs.data(curves.curve_input(variable), model)
            for variable in self.formula.curve_inputs
        }
        return curves.evaluated(curve.tree, known | self.curve_parameters)

    def declare(self, name: str, scale: PriorScale) -> Expr:
        """`scale` is that of the terms, without the offsets."""
        scale, parts = self.scaled(name, scale), []
        if (fixed := self.fixed(name)) is not None:
            own = self.parameters_of(name)
            x = self.fixed_input(name)
            parts.append(x @ coefficients(fixed.blocks, *scale.coefficients(fixed), own))
        parts += self.other_terms(name, scale, self.parameters_of(name))
        return sum_of_terms(parts)

    def parameters_of(self, name: str) -> Parameters:
        return self.parameters.under(self.formula.predictors[name].prefix)

    def fixed(self, name: str) -> Design | None:
        return self.inputs.designs.get(self.formula.predictors[name].prefix + FIXED)

    def fixed_input(self, name: str) -> Expr:
        return self.inputs.data(self.formula.predictors[name].prefix + FIXED, self.parameters.model)

    def offset(self, name: str) -> Array:
        key = self.formula.predictors[name].prefix + OFFSET if name in self else ""
        return self.inputs.numbers.get(key, np.zeros(len(self.evaluator.table)))

    def scaled(self, name: str, scale: PriorScale) -> PriorScale:
        """The scale, made to suit the predictor's terms."""
        groups = [
            (self.inputs.groups[group_input(group.grouping)].codes, columns)
            for group, columns in self._group_designs(name).items()
        ]
        specials = self.formula.predictors[name].specials
        found = (term.stand_in(self.evaluator, self.inputs) for term in specials)
        columns = [each for each in found if each is not None]
        others = Design(np.hstack(columns), ()) if columns else None
        return replace(scale.for_terms(self.fixed(name), groups), others=others)

    def other_terms(self, name: str, scale: PriorScale, parameters: Parameters) -> Iterator[Expr]:
        """What each term adds, apart from the fixed effects."""
        predictor, designs = self.formula.predictors[name], self._group_designs(name)
        codes = [self.inputs.groups[group_input(group.grouping)].codes for group in designs]
        scope = self.scopes[name] = Scope(
            parameters, scale, self.evaluator, self.inputs, self._asked_by_term, predictor.terms,
            self.fixed(name), codes, predictor.specials, self.graphs, self.shown,
        )  # fmt: skip
        yield from (GroupEffects(group, designs, scope).declare() for group in predictor.groups)
        yield from (term.declare(scope) for term in predictor.specials)
        if predictor.offsets:
            yield scope.data(predictor.prefix + OFFSET)

    def require_all_used(self, allowed: list[str]) -> None:
        for name in (name for name in self.formula.predictors if name not in self.scopes):
            known = f"Those that can are {listed(allowed)}." if allowed else "It has no others."
            raise ModelError(
                f"{name!r} has a formula, but is not a parameter of this family. {known}\n"
                "  For a parameter of a non-linear mean, use it there, with nonlinear=True."
            )

    def _asked_by_term(self, name: str, scale: PriorScale) -> Expr:
        if name not in self:
            raise ModelError(f"{name!r} needs a formula of its own: add '; {name} ~ ...'.")
        if name in self._asked:
            raise ModelError(f"The formula of {name!r} leads back to mi({name}), in a circle.")
        self._asked.add(name)
        return self.declare(name, scale)

    def _group_designs(self, name: str) -> dict[GroupTerm, Design]:
        return {
            group: self.inputs.designs.get(slopes_input(group.name))
            or design(group.terms, self.evaluator)
            for group in self.formula.predictors[name].groups
        }
