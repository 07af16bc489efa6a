"""A whole formula: an outcome, and the right side of each of the parts that semicolons divide."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from credo.errors import ModelError
from credo.formulas.curves import known_parts
from credo.formulas.notation.expressions import (
    Token,
    Variable,
    called,
    columns_of,
    syntax_tree,
    tokenise,
)
from credo.formulas.notation.response import Response, response_of
from credo.formulas.notation.wilkinson import GroupTerm, Term, right_side, split
from credo.formulas.terms import SPECIAL_TERMS, SpecialTerm

LONGEST = 50_000
#: The name of the first part's linear predictor, whose parameters have no prefix.
MEAN = ""


@dataclass(frozen=True)
class LinearPredictor:
    """The right side of one part."""

    #: What stands on its left: a parameter of the family or of a non-linear mean, or a column.
    name: str
    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...]
    offsets: tuple[Variable, ...]
    specials: tuple[SpecialTerm, ...]

    @property
    def prefix(self) -> str:
        """What the names of its parameters and inputs start with."""
        return self.name and f"{self.name}_"

    @property
    def covariates(self) -> list[Variable]:
        """The variables that have coefficients."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        return [variable for term in terms for variable in term]


@dataclass(frozen=True)
class Formula:
    response: Response
    #: By name. The first part's is `MEAN`, unless it is non-linear.
    predictors: dict[str, LinearPredictor]
    #: A non-linear mean, whose names are columns and predictors.
    curve: Variable | None = None

    @property
    def groups(self) -> list[GroupTerm]:
        return [group for each in self.predictors.values() for group in each.groups]

    @property
    def specials(self) -> list[SpecialTerm]:
        return [term for each in self.predictors.values() for term in each.specials]

    @property
    def curve_inputs(self) -> list[Variable]:
        return [] if self.curve is None else list(known_parts(self.curve.tree, self.predictors))

    @property
    def covariates(self) -> list[Variable]:
        """The variables on the right that are numbers or factors, as their columns decide."""
        found = [v for each in self.predictors.values() for v in (*each.covariates, *each.offsets)]
        found += [variable for term in self.specials for variable in term.covariates]
        return list(dict.fromkeys([*found, *self.curve_inputs]))

    @property
    def groupings(self) -> list[Variable]:
        """The variables that are labels, whatever their columns hold."""
        found = [variable for group in self.groups for variable in group.by]
        return found + [variable for term in self.specials for variable in term.groupings]

    @property
    def complete_columns(self) -> list[str]:
        """The inputs that no row may lack."""
        return columns_of([*self.covariates, *self.groupings, *self.response.inputs.values()])

    @property
    def fitting_columns(self) -> list[str]:
        """The columns that no fitted row may lack."""
        facts = (self.response.facts.get(name) for name in ("weights", "start", "censored"))
        return list(dict.fromkeys([*self.complete_columns, *columns_of(filter(None, facts))]))

    @property
    def input_columns(self) -> list[str]:
        """The columns that a prediction needs."""
        incomplete = columns_of(v for term in self.specials for v in term.incomplete)
        return list(dict.fromkeys([*self.complete_columns, *incomplete]))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*columns_of(self.response.variables), *self.input_columns]))

    def label_columns(self, factors: Collection[str] = ()) -> list[str]:
        """The columns that serve only as groups, in C(...), or as one of the known `factors`."""
        labels: list[str] = []
        others: list[str] = []
        for variable in (*self.covariates, *self.response.variables):
            named = called(variable.tree) == "C" or variable.name in factors
            (labels if variable.column and named else others).extend(variable.columns)
        for variable in self.groupings:
            (labels if isinstance(variable.tree, ast.Name) else others).extend(variable.columns)
        return [name for name in labels if name not in others]


def parse(formula: str, columns: Sequence[str] = (), nonlinear: bool = False) -> Formula:
    """A dot stands for the `columns` that the response does not use."""
    if not isinstance(formula, str) or len(formula) > LONGEST:
        raise ModelError(f"A formula is text such as 'y ~ x', of at most {LONGEST:,} characters.")
    parts = [split(part, "~") for part in split(tokenise(formula), ";") if part]
    if not parts or any(len(sides) != 2 or not all(sides) for sides in parts):
        raise ModelError(
            "A formula has one ~, between the outcome and its predictors: 'y ~ x'.\n"
            "  A semicolon starts the formula of another parameter: 'y ~ x; sigma ~ x'."
        )
    response = response_of(parts[0][0])
    others = [name for name in columns if name not in columns_of(response.variables)]
    sides = {} if nonlinear else {MEAN: parts[0][1]}
    for left, right in parts[1:]:
        for name in map(_parameter, split(left, "+")):
            if name in sides:
                raise ModelError(f"{name!r} has two formulas.")
            sides[name] = right
    predictors = {name: _predictor(name, side, others) for name, side in sides.items()}
    curve = Variable.of(syntax_tree(parts[0][1])) if nonlinear else None
    parsed = Formula(response, predictors, curve)
    linear = [variable for each in predictors.values() for variable in each.covariates]
    if response.variable in [*linear, *parsed.curve_inputs, *parsed.groupings]:
        raise ModelError(f"{response.name!r} is the outcome, so it cannot be a predictor too.")
    for name in (variable.name for variable in linear if variable.name in predictors):
        raise ModelError(
            f"{name!r} has a formula, so it cannot be an ordinary predictor.\n  For a non-linear "
            f"mean, pass nonlinear=True. For a column with missing values, write mi({name})."
        )
    return parsed


def _parameter(tokens: Sequence[Token]) -> str:
    """brms marks a column that has missing values as x | mi()."""
    rest = "".join(token.text for token in tokens[1:])
    if not tokens or tokens[0].kind not in ("name", "quoted") or rest not in ("", "|mi()"):
        raise ModelError(
            "After a semicolon, the left of ~ is the name of a parameter: 'y ~ x; sigma ~ x'."
        )
    return tokens[0].text


def _predictor(name: str, tokens: Sequence[Token], others: Sequence[str]) -> LinearPredictor:
    side = right_side(tokens, others, SPECIAL_TERMS)
    specials = tuple(SPECIAL_TERMS[called(call)](call, name and f"{name}_") for call in side.calls)
    return LinearPredictor(name, side.terms, side.groups, side.offsets, specials)
