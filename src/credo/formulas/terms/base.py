"""What a term that is written as a call, such as s(x), must provide, and what it is given."""

from __future__ import annotations

import abc
import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from credo.errors import ModelError
from credo.formulas.notation.expressions import Variable, called, literal, spelling
from credo.formulas.notation.wilkinson import Term
from credo.formulas.priors.parameters import Parameters
from credo.formulas.priors.scales import PriorScale
from credo.formulas.reading.design import Design
from credo.formulas.reading.inputs import Inputs
from credo.formulas.reading.values import Evaluator, Memory
from credo.graph import Array, Expr, Node
from credo.model import Joint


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
    #: The predictor's ordinary terms and their columns, the codes of its groups, and its others.
    terms: Sequence[Term]
    fixed: Design | None
    groups: Sequence[Array]
    specials: Sequence[SpecialTerm]
    #: The user's maps, by name.
    graphs: Mapping[str, object]
    #: For the whole formula, by name: the values in each row that a fit and a prediction give.
    shown: dict[str, Expr]
    #: What the rough fit of its smooths left of each row, once there has been one.
    residuals: list[Array] = field(default_factory=list)

    def data(self, name: str) -> Expr:
        return self.inputs.data(name, self.parameters.model)

    def index(self, grouping: str) -> Expr:
        return self.inputs.index(grouping, self.parameters.model)

    def show(self, name: str, values: Expr) -> Expr:
        self.shown[self.parameters.reserve(name)] = values
        return values

    def widths(self, columns: Array) -> Array:
        """The sds of default priors for the coefficients of columns beside the fixed effects."""
        own = Design(columns, (), self.evaluator.weights)
        whole = own if self.fixed is None else self.fixed.beside(own)
        return replace(self.scale, others=None).coefficients(whole)[1][-columns.shape[1] :]


@dataclass(frozen=True)
class Fitted:
    """A fit, as a term needs it to check itself."""

    joint: Joint
    memory: Memory
    #: The posterior mean of each unknown.
    point: Mapping[Node, Array]


class SpecialTerm(abc.ABC):
    """A subclass checks the call's arguments when it is made, and says which variables it reads."""

    #: Those that are numbers or factors, as their columns decide.
    covariates: Sequence[Variable] = ()
    #: Those that are labels, whatever their columns hold.
    groupings: Sequence[Variable] = ()
    #: Those that may have missing values.
    incomplete: Sequence[Variable] = ()
    #: Whether it looks up an effect of the row's own, which stays when a predictor changes.
    is_latent = False
    #: Whether `problems` or `cautions` can give any.
    checks_fit = False

    def __init__(self, call: ast.Call, prefix: str) -> None:
        """`prefix` is that of its linear predictor."""
        self.function, self.written, self.prefix = called(call), spelling(call), prefix
        #: What its parameters' names start with. Options that only tune it are left out.
        self.name = self.written
        self.options = {str(each.arg): each.value for each in call.keywords}

    def name_after(self, *parts: str) -> None:
        self.name = f"{self.function}({', '.join(parts)})"

    @property
    def key(self) -> str:
        """Its name in the whole formula."""
        return self.prefix + self.name

    def option(self, name: str) -> object:
        """The value of one that is a literal, or None."""
        return literal(self.options[name]) if name in self.options else None

    def require_form(self, fits: bool, form: str, *options: str) -> None:
        """`fits` says whether its positional arguments are as in `form`."""
        if not fits or self.options.keys() - set(options):
            known = f", with the options {', '.join(f'{x}=' for x in options)}" * bool(options)
            raise ModelError(f"{self.written} in the formula must have the form {form}{known}.")

    @abc.abstractmethod
    def read(self, evaluator: Evaluator, inputs: Inputs) -> None:
        """Add its inputs, from the fitted rows or later ones. What it learns goes in the memory."""

    def stand_in(self, evaluator: Evaluator, inputs: Inputs) -> Array | None:
        """If it is not centred: columns that act like it, for the intercept to allow for."""
        return None

    @abc.abstractmethod
    def declare(self, scope: Scope) -> Expr:
        """Declare its parameters, and return what it adds to each row's linear predictor."""

    def problems(self, fitted: Fitted) -> Iterator[str]:
        """What a fit shows to be wrong with it, and is made unreliable by."""
        return iter(())

    def cautions(self, fitted: Fitted) -> Iterator[str]:
        """What else a fit shows that the user should know."""
        return iter(())
