"""The values of a formula's variables on a table, with the levels and scalings of the fit."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from credo.columns import Column, GroupLabel, Label, Labelled, listed, match, position, read_column
from credo.columns.labels import denoted, folded, storable
from credo.columns.matching import is_numeral
from credo.errors import DataError, ModelError
from credo.formulas.bases.b_splines import basis_spline, natural_spline
from credo.formulas.notation.expressions import (
    OPERATORS,
    Variable,
    called,
    contrast_of,
    literal,
    operation,
    options,
    spelling,
)
from credo.formulas.notation.wilkinson import Term
from credo.formulas.reading.factors import require_factor, stray_words
from credo.formulas.reading.table import Table
from credo.graph import Array

_BASES = ("bs", "cc", "cr", "ns", "poly")
_LARGEST_BASIS = 200
#: Beyond this or its inverse, the squares of slopes overflow.
LARGEST_VALUE = 1e75


#: A factor, numbers, or the numbered columns of a basis.
Predictor = Labelled | Array | dict[int, Array]


class Memory(TypedDict):
    """What was learned from the fitted rows, by variable, as JSON data."""

    levels: dict[str, list[Label]]
    #: Formulaic's state of each transform.
    state: dict[str, dict[str, object]]
    #: The number that each level of an ordinal outcome stands for, unless that is its position.
    scores: NotRequired[list[float]]
    #: The code of an event in Surv(...).
    event: NotRequired[int]


class Evaluator:
    """Without a `memory`, the table holds the fitted rows, and the memory is learned from it."""

    def __init__(self, table: Table, memory: Memory | None = None) -> None:
        self.table, self.learning = table, memory is None
        self.memory = memory or Memory(levels={}, state={})
        #: How often each fitted row counts in the default priors, if not once.
        self.weights: Array | None = None

    def predictor(self, variable: Variable) -> Predictor:
        if isinstance(variable.tree, ast.Call) and called(variable.tree) in _BASES:
            return self._transformed(variable.tree)
        if not self.is_labelled(variable):
            return self.numbers(variable)
        if self.learning and contrast_of(variable.tree)[0] == "poly":
            self.require_order(variable)
        return self.labels(variable)

    def is_labelled(self, variable: Variable) -> bool:
        if not self.learning:
            return variable.name in self.memory["levels"]
        if not isinstance(variable.tree, ast.Name):
            return called(variable.tree) == "C"
        column = self.table.columns[variable.name]
        if column.numbers is None and column.categories is None:
            require_factor(variable.name, self.table)
        return column.numbers is None

    def require_order(self, variable: Variable) -> None:
        found, name = self.seen_labels(variable), variable.columns[0]
        if not found.ordered:
            raise DataError(
                f"The order of {name!r} is not known: its levels are {listed(found.levels)}.\n"
                f"  Give them from lowest to highest, as C({name}, levels=[...]) or as an ordered "
                "categorical."
            )

    def labels(self, variable: Variable) -> Labelled:
        """Its rows among the levels of the fit."""
        found, known = self.seen_labels(variable), self.memory["levels"]
        if variable.name not in known:
            known[variable.name] = list(map(storable, found.levels))
            return replace(found, levels=known[variable.name])
        return self._among(variable.name, found, known[variable.name])

    def seen_labels(self, variable: Variable) -> Labelled:
        """Its rows among this table's levels, or, after the fit, its labels as they were given."""
        value = self._value(variable.tree)
        if isinstance(value, Labelled):
            return value
        column = read_column(variable.name, value)
        return column.labels if self.learning else column.distinct

    def _among(self, name: str, found: Labelled, levels: Sequence[Label]) -> Labelled:
        known = found.among(name, levels)
        if (unknown := (known.codes < 0) & (found.codes >= 0)).any():
            where = self.table.offender(name, found.values, unknown)
            raise DataError(
                f"{name!r} has an unknown level: {where}. The known levels are {listed(levels)}."
            )
        return known

    def numbers(self, variable: Variable, infinite: bool = False) -> Array:
        """Finite numbers, unless `infinite`, and NaN where one of its columns is missing."""
        return self._finite(variable.tree, variable.name, infinite)

    def _finite(self, tree: ast.expr, name: str, infinite: bool = False) -> Array:
        values = np.broadcast_to(self._numeric(tree), len(self.table))
        missing = np.zeros(len(values), bool)
        for column in () if isinstance(tree, ast.Constant) else Variable.of(tree).columns:
            missing |= self.table.columns[column].missing
        exempt = missing | np.isinf(values) if infinite else missing
        if (bad := ~np.isfinite(values) & ~exempt).any():
            where = self.table.offender(name, values, bad)
            raise DataError(f"{name!r} must be finite, but {where} is not.")
        sizes = np.where(exempt, 0, np.abs(values))
        peak = sizes.max(initial=0)
        if self.learning and peak and not 1 / LARGEST_VALUE < peak < LARGEST_VALUE:
            where = self.table.offender(name, values, sizes == peak)
            raise DataError(
                f"{name!r} is too {'large' if peak > 1 else 'small'} to compute with: its largest "
                f"value is in {where}.\n  Mend that value, or change the units."
            )
        return np.where(missing, np.nan, values)

    def _numeric(self, tree: ast.expr) -> Array:
        value = self._value(tree)
        if isinstance(value, str):
            raise ModelError(f"The text {value!r} in the formula can only be compared with labels.")
        if isinstance(value, Column) and value.numbers is not None:
            return np.asarray(value.numbers, float)
        if not isinstance(value, Column | Labelled):
            return np.asarray(value, float)
        found = value.distinct if isinstance(value, Column) else value
        if all(folded(level) in ("true", "false") for level in found.levels) and not self.learning:
            return np.array([*map(denoted, found.levels), np.nan], float)[found.codes]
        name, stray = spelling(tree), stray_words(found)
        where = self.table.offender(name, found.values, stray if stray.any() else found.codes >= 0)
        raise DataError(f"{name!r} must hold numbers, but {where} is a label.")

    def _value(self, tree: ast.expr) -> object:
        if isinstance(tree, ast.Name):
            return self.table.columns[tree.id]
        if isinstance(tree, ast.Constant):
            return tree.value
        if isinstance(tree, ast.Compare):
            return self._compared(tree.ops[0], tree.left, tree.comparators[0])
        if found := operation(tree):
            with np.errstate(all="ignore"):
                return found[0](*map(self._numeric, found[1]))
        assert isinstance(tree, ast.Call)
        if called(tree) in _BASES:
            raise ModelError(f"{spelling(tree)} has several columns, so it can only be a term.")
        return self._factor(tree) if called(tree) == "C" else self._transformed(tree)

    def _compared(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Array:
        if isinstance(op, ast.Eq | ast.NotEq) and (same := self._has(left, right)) is not None:
            return np.where(np.isnan(same), np.nan, same == isinstance(op, ast.Eq))
        a, b = self._numeric(left), self._numeric(right)
        return np.where(np.isnan(a) | np.isnan(b), np.nan, OPERATORS[type(op)](a, b))

    def _has(self, left: ast.expr, right: ast.expr) -> Array | None:
        """1 in the rows that have the label, if this compares a column with a label."""
        if not (isinstance(left, ast.Name) and isinstance(right, ast.Constant)):
            return None
        column, label = self.table.columns[left.id], right.value
        if column.numbers is not None and isinstance(label, int | float) and abs(label) < 2**53:
            return None
        found = column.labels if self.learning else column.distinct
        if self.learning:
            same = found.codes == position(left.id, found.levels, label)
        else:
            # A code such as "7" is itself, though the formula names "07".
            others = [x for x in found.levels if type(x) is type(label) and x != label]
            hits = match(left.id, found.levels, [label, *filter(is_numeral, others)]) == 0
            same = np.append(hits, False)[found.codes]
        return np.where(column.missing, np.nan, same)

    def _factor(self, call: ast.Call) -> Labelled:
        inner = Variable.of(call.args[0])
        if not call.keywords:
            return self.seen_labels(inner)
        levels = literal(call.keywords[0].value)
        if not isinstance(levels, list) or len(set(map(folded, levels))) < len(levels):
            raise ModelError(f"The levels in {spelling(call)} must be a list of distinct labels.")
        value = self._value(inner.tree)
        found = value if isinstance(value, Labelled) else read_column(inner.name, value).distinct
        return self._among(inner.name, found, levels)

    def _transformed(self, call: ast.Call) -> Array | dict[int, Array]:
        name, function = spelling(call), called(call)
        x = self._finite(call.args[0], spelling(call.args[0]))
        positional, named = options(call, 1)
        sizes = [*positional[:1], *positional[2:3], named.get("df"), named.get("degree")]
        if function in _BASES and any(
            isinstance(n, int | float) and n > _LARGEST_BASIS for n in sizes
        ):
            raise ModelError(f"{name} can have at most {_LARGEST_BASIS} columns.")
        state = _revived(self.memory["state"].get(name, {}))
        if not (state or self.learning or function == "poly"):
            raise ModelError(f"The fit does not remember the scaling of {name}.")
        present = ~np.isnan(x)
        try:
            with np.errstate(all="ignore"):
                value = _transform(function)(x[present], *positional, **named, _state=state)
            text = json.dumps(state, default=lambda array: array.tolist(), allow_nan=False)
            if function not in _BASES:
                x[present] = value
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise DataError(f"{name} cannot be computed for these rows: {error}") from None
        self.memory["state"].setdefault(name, json.loads(text))
        return value if function in _BASES else x


def group_labels(by: Term, evaluator: Evaluator) -> Labelled:
    """Each row's group. The index matches those of later rows with the levels of the fit."""
    parts = [evaluator.seen_labels(variable) for variable in by]
    if len(parts) == 1:
        groups, codes = [GroupLabel([level]) for level in parts[0].levels], parts[0].codes
    else:
        pairs, codes = np.unique([p.codes for p in parts], axis=1, return_inverse=True)
        labels = [[part.levels[at] for at in row] for part, row in zip(parts, pairs, strict=True)]
        groups = list(map(GroupLabel, zip(*labels, strict=True)))
    return Labelled([x.level if evaluator.learning else x for x in groups], codes.ravel())


def _transform(function: str) -> Callable[..., Array | dict[int, Array]]:
    if function in ("bs", "ns"):
        return basis_spline if function == "bs" else natural_spline
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[function]


def _revived(state: object) -> object:
    """Undo what JSON does to arrays and to whole numbers as keys."""
    if isinstance(state, dict):
        return {int(k) if k.isdecimal() else k: _revived(v) for k, v in state.items()}
    return np.array(state) if isinstance(state, list) else state
