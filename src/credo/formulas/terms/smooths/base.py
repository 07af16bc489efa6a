"""What splines and Gaussian processes share: their inputs, `by=`, and the size of their bases."""

from __future__ import annotations

import abc
import ast
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Generic, TypedDict, cast

import numpy as np

from credo.columns import Label
from credo.distributions import Distribution, HalfStudentT, Normal
from credo.errors import DataError, ModelError
from credo.formulas.bases import Cells, Smoothed
from credo.formulas.bases.base import B
from credo.formulas.notation.expressions import Variable
from credo.formulas.priors.scales import WIDTH, rounded
from credo.formulas.reading.design import MOST_COLUMNS
from credo.formulas.reading.inputs import Inputs
from credo.formulas.reading.values import Evaluator, Memory
from credo.formulas.terms.base import Fitted, Scope, SpecialTerm
from credo.formulas.terms.smooths.choosing import backfit
from credo.graph import (
    Array,
    Expr,
    Node,
    Tensor,
    evaluate,
    gradient,
    substitute,
    total,
    variable,
    walk,
)
from credo.model import Joint

#: The most functions that a basis is given unasked, and the most that `k` can ask for.
LARGEST_BASIS, _LARGEST_ASKED = 700, MOST_COLUMNS // 2
#: A larger basis must raise the log evidence by this much before a fit is said to need it.
_CLEAR_GAIN = 5
#: How much finer the bases are that a fit's own is compared with, for one predictor and for more.
FINER = (2, 4, 8), (1.5, 2.5)


class State(TypedDict, total=False):
    """What a smooth learned from the fitted rows, as JSON data."""

    #: What standardises each predictor.
    centres: list[float]
    scales: list[float]
    #: The pilot fit's estimate of the scale of the coefficients' prior.
    scale: float
    #: Why the state says too much about single rows, if it does.
    discloses: str
    #: A spline's: each margin's knots or else period and harmonics, the first column that is used,
    #: and what is taken from each column.
    knots_of_margins: list[list[float]]
    periods: list[float]
    harmonics: list[int]
    first: int
    means: list[float]
    #: A process's: half the range of each predictor, and the rest of its `FourierBasis`.
    halves: list[float]
    bounds: list[float]
    lengths: list[float]


class Smooth(SpecialTerm, Generic[B]):
    """Its basis is chosen when it is declared, since that depends on the outcome."""

    form: str
    own_options: tuple[str, ...]
    checks_fit = True

    def __init__(self, call: ast.Call, prefix: str) -> None:
        super().__init__(call, prefix)
        self.variables = [Variable.of(each) for each in call.args]
        fits = 1 <= len(set(self.variables)) == len(self.variables) <= 3
        self.require_form(fits, self.form, "k", "by", *self.own_options)
        self.by = Variable.of(self.options["by"]) if "by" in self.options else None
        self.covariates = [*self.variables, *filter(None, [self.by])]
        names = [each.name for each in self.variables]
        self.name_after(*names, *([f"by={self.by.name}"] if self.by else []))
        self.k = [*map(int, self.per_predictor("k", True, 3, MOST_COLUMNS) or ())]
        if math.prod(self.k) > _LARGEST_ASKED:
            raise ModelError(f"k= in {self.written} gives too many functions to compute with.")

    def per_predictor(
        self, option: str, whole: bool, least: float, most: float
    ) -> list[float] | None:
        """An option that is one number, or a list with one for each predictor."""
        if (given := self.option(option)) is None:
            return None
        values = given if isinstance(given, list) else [given] * len(self.variables)
        kinds = (int,) if whole else (int, float)
        numbers = [float(str(x)) for x in values if type(x) in kinds]
        valid = all(least <= x <= most for x in numbers)
        if not valid or not len(numbers) == len(values) == len(self.variables):
            raise ModelError(
                f"{option}= in {self.written} must be a {'whole ' * whole}number from {least:g} "
                f"to {most:g}, or a list with one for each predictor."
            )
        return numbers

    @abc.abstractmethod
    def choose(self, x: Array, cells: Cells, state: State, scope: Scope) -> Smoothed[B]:
        """The basis for these standardised predictors, with its pilot fit."""

    @abc.abstractmethod
    def finer(self, basis: B, x: Array, factor: float) -> Iterator[tuple[list[int], B]]:
        """Bases with so many times the resolution, each with the `k` that gives it."""

    @abc.abstractmethod
    def remember(self, basis: B, state: State, scope: Scope) -> None:
        """Put in the state what `columns` needs."""

    @abc.abstractmethod
    def basis(self, state: State) -> B: ...

    def columns(self, x: Array, state: State) -> list[Array]:
        """Those of one level's function, in the blocks that have separate priors."""
        return [self.basis(state).columns(x)]

    @abc.abstractmethod
    def coefficients(self, scope: Scope, state: State, dims: tuple[str, ...]) -> list[Expr]:
        """Declare those of each block of columns. `dims` has the levels, if there are any."""

    def read(self, evaluator: Evaluator, inputs: Inputs) -> None:
        state = self.state(evaluator.memory)
        if evaluator.learning and not state:
            return
        raw, (levels, multiplier) = self._predictors(evaluator), self._by(evaluator)
        try:
            x = (raw - state["centres"]) / state["scales"]
            blocks = self.columns(x, state)
        except (LookupError, TypeError, ValueError):
            raise DataError(f"The fit does not remember the basis of {self.key}.") from None
        if self.by is not None:
            count = len(self.levels(evaluator.memory)) or 1
            shares = [np.where(levels == at, multiplier, 0)[:, None] for at in range(count)]
            blocks = [share * block for block in blocks for share in shares]
        inputs.numbers[f"basis of {self.key}"] = np.hstack(blocks)
        inputs.numbers[f"predictors of {self.key}"] = np.column_stack([x, levels, multiplier])

    def state(self, memory: Memory) -> State:
        return cast(State, memory["state"].get(self.key, {}))

    def stand_in(self, evaluator: Evaluator, inputs: Inputs) -> Array | None:
        multiplies = self.by is not None and not evaluator.is_labelled(self.by)
        return self._by(evaluator)[1][:, None] if multiplies else None

    def levels(self, memory: Memory) -> list[Label]:
        """Those of a factor `by`."""
        return memory["levels"].get(self.by.name, []) if self.by else []

    def _predictors(self, evaluator: Evaluator) -> Array:
        return np.column_stack([evaluator.numbers(each) for each in self.variables])

    def _by(self, evaluator: Evaluator) -> tuple[Array, Array]:
        """Each row's level, and what multiplies its function."""
        levels, multiplier = np.zeros(len(evaluator.table), int), np.ones(len(evaluator.table))
        if self.by is None:
            return levels, multiplier
        if evaluator.is_labelled(self.by):
            return evaluator.labels(self.by).codes, multiplier
        return levels, evaluator.numbers(self.by)

    def declare(self, scope: Scope) -> Expr:
        memory, parameters = scope.evaluator.memory, scope.parameters
        if self.key not in memory["state"]:
            _choose_bases([each for each in scope.specials if isinstance(each, Smooth)], scope)
        levels = self.levels(memory)
        dims = (parameters.dimension(f"{self.name}_by", levels),) if levels else ()
        if self.by and levels and (self.by,) not in scope.terms:
            parameters.notes.append(
                f"Note: {self.name} gives each level a shape, but not a mean of its own. For that, "
                f"add {self.by.name} to the formula."
            )
        blocks = self.coefficients(scope, self.state(memory), dims)
        scope.data(f"predictors of {self.key}")
        flat = [block.reshape(-1) for block in blocks]
        values = scope.data(f"basis of {self.key}") @ np.concatenate(flat)
        return scope.show(self.name, values)

    def for_each_predictor(
        self, name: str, default: Distribution, scope: Scope, dims: tuple[str, ...]
    ) -> Expr:
        """Declare a parameter with a last axis over the predictors. For one, it is not shown."""
        parameters, names = scope.parameters, [each.name for each in self.variables]
        if len(names) == 1:
            return parameters.bounded(name, default, dims)[..., None]
        margin = parameters.dimension(f"{self.name}_margin", names)
        return parameters.bounded(name, default, (*dims, margin))

    def weights(self, spreads: Tensor, scope: Scope, dims: tuple[str, ...]) -> Expr:
        """Declare the penalised coefficients, which have these prior sds."""
        functions = scope.parameters.dimension(f"{self.name}_basis", range(np.shape(spreads)[-1]))
        prior = Normal(0, spreads)
        return scope.parameters.latent(f"{self.name}_weights", prior, (*dims, functions), False)

    def scale_prior(self, scope: Scope, state: State) -> Distribution:
        """Weak on the scale of the outcome, and wider if the pilot fit found a rougher function."""
        multiplier = self._by(scope.evaluator)[1]
        usual = scope.scale.spread / np.sqrt(
            np.average(multiplier**2, weights=scope.evaluator.weights)
        )
        return HalfStudentT(4, rounded(max(WIDTH * usual, state["scale"])))

    def start(self, evaluator: Evaluator, weights: Array) -> tuple[Array, Cells, State]:
        """The standardised predictors, their cells, and the beginning of a state."""
        raw, (levels, multiplier) = self._predictors(evaluator), self._by(evaluator)
        if self.by and not multiplier.any():
            raise DataError(f"{self.by.name!r} is 0 in every row, so {self.name} has no effect.")
        state: State = {"centres": [], "scales": []}
        for each, column in zip(self.variables, raw.T, strict=True):
            if len(distinct := np.unique(column)) < 3:
                raise DataError(
                    f"{self.name} needs at least 3 different values of {each.name!r}, which has "
                    f"{len(distinct)}.\n  Write {each.name} as an ordinary term."
                )
            # Near the middle of the range, but not so near as to give its ends away.
            mean, scale = distinct.mean(), distinct.std()
            middle = np.round(2 * (distinct[0] + distinct[-1] - 2 * mean) / scale) / 4
            state["centres"].append(float(mean + middle * scale))
            state["scales"].append(float(scale))
        x = (raw - state["centres"]) / state["scales"]
        return x, Cells(x, levels, multiplier, weights), state

    def problems(self, fitted: Fitted) -> Iterator[str]:
        return iter(()) if self.k else self._too_small(fitted)

    def cautions(self, fitted: Fitted) -> Iterator[str]:
        """A user who gives `k` may want a stiffer function than the data ask for."""
        return self._too_small(fitted) if self.k else iter(())

    def _too_small(self, fitted: Fitted) -> Iterator[str]:
        """Fit the function again to its partial residuals, with this basis and with finer ones."""
        joint, state = fitted.joint, self.state(fitted.memory)
        *x, levels, multiplier = evaluate(joint[f"predictors of {self.key}"].node).T
        basis, places, factors = self.basis(state), np.column_stack(x), FINER[len(x) > 1]
        # The next size up is tried even if it would not be given unasked.
        finer = [
            (k, each)
            for factor in factors
            for k, each in self.finer(basis, places, factor)
            if each.size <= (_LARGEST_ASKED if factor == factors[0] else LARGEST_BASIS)
        ]
        rivals = [*self.finer(basis, places, 1)], finer
        columns = joint[f"basis of {self.key}"]
        # A categorical outcome has a copy of the term for each level.
        copies = [each for each in joint.derived if each.name.endswith(self.name)]
        for shown in (each for each in copies if columns.node in walk([each.node])):
            rows = _values_and_derivatives(shown.node, joint, fitted.point)
            if not (np.isfinite(rows).all() and rows[1].any()):
                continue
            cells = Cells.of_scores(places, levels.astype(int), multiplier, *rows)
            own, tried = ([(cells.fit(x).log_evidence, k) for k, x in each] for each in rivals)
            best = max(own + tried)[0]
            if best > max(own)[0] + _CLEAR_GAIN:
                k = next(k for evidence, k in tried if evidence > best - _CLEAR_GAIN / 2)
                yield (
                    f"The basis of {shown.name} is too small: its residuals have a pattern that a "
                    f"larger one would follow. Give it k={k if len(k) > 1 else k[0]}."
                )


def _values_and_derivatives(
    term: Node, joint: Joint, point: Mapping[Node, Array]
) -> tuple[Array, Array, Array]:
    """A term in each row, and the log likelihood's slope and minus its curvature in that."""
    free = variable("term", term.shape)
    moved = joint.map_graph(lambda nodes: substitute(nodes, {term: free}))
    values = evaluate(term, point)
    [scores] = gradient(total(moved.likelihood_terms()), [free])
    step = 1e-4 * (values.std() or 1)
    with np.errstate(all="ignore"):
        here, above = (np.array(evaluate(scores, {**point, free: values + x})) for x in (0, step))
        return values, here, (here - above) / step


def _choose_bases(terms: list[Smooth], scope: Scope) -> None:
    evaluator, (values, weights) = scope.evaluator, scope.scale.working()
    started = [term.start(evaluator, weights) for term in terms]
    pairs = zip(terms, started, strict=True)
    choices = [(own[1], functools.partial(term.choose, *own, scope)) for term, own in pairs]
    fits, residuals = backfit(choices, values, weights, scope)
    scope.residuals.append(residuals)
    for term, fit, (_, _, state) in zip(terms, fits, started, strict=True):
        if fit.basis.size * (len(term.levels(evaluator.memory)) or 1) > MOST_COLUMNS:
            raise ModelError(
                f"{term.written} would have over {MOST_COLUMNS} coefficients. Give a smaller k=."
            )
        term.remember(fit.basis, state, scope)
        evaluator.memory["state"][term.key] = {**state, "scale": float(rounded(fit.scale))}
        term.read(evaluator, scope.inputs)
