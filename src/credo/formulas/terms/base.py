"""What a term that is written as a call, such as s(x), must provide, and what it is given."""

from __future__ import annotations

import abc
import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from credo.formulas.notation.expressions import Variable, spelling
from credo.formulas.priors.parameters import Parameters
from credo.formulas.priors.scales import PriorScale
from credo.formulas.reading.inputs import Inputs
from credo.formulas.reading.values import Evaluator
from credo.graph import Expr


@dataclass(frozen=True)
class Scope:
    """The linear predictor in which a term is being declared."""

    #: It puts the predictor's prefix, such as "sigma_", before every name.
    parameters: Parameters
    scale: PriorScale
    #: On the fitted rows.
    evaluator: Evaluator
    inputs: Inputs
    #: Declares another part of the formula, by the name on its left, with priors on some scale.
    predictor: Callable[[str, PriorScale], Expr]

    def data(self, name: str) -> Expr:
        return self.inputs.data(name, self.parameters.model)

    def index(self, grouping: str) -> Expr:
        return self.inputs.index(grouping, self.parameters.model)


class SpecialTerm(abc.ABC):
    """A subclass checks the call's arguments when it is made, and says which variables it reads."""

    #: Those that are numbers or factors, as their columns decide.
    covariates: Sequence[Variable] = ()
    #: Those that are labels, whatever their columns hold.
    groupings: Sequence[Variable] = ()
    #: Those that may have missing values.
    incomplete: Sequence[Variable] = ()

    def __init__(self, call: ast.Call) -> None:
        self.name = spelling(call)

    @abc.abstractmethod
    def read(self, evaluator: Evaluator, inputs: Inputs) -> None:
        """Add its inputs, from the fitted rows or later ones. What it learns goes in the memory."""

    @abc.abstractmethod
    def declare(self, scope: Scope) -> Expr:
        """Declare its parameters, and return what it adds to each row's linear predictor."""
