"""The values of a formula's variables on a table, with what the fitted rows taught."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from credo.errors import DataError, ModelError
from credo.formulas.columns import TRUTHS, Labelled, Table, key, listed, position
from credo.formulas.expressions import (
    ELEMENTWISE,
    OPERATORS,
    STATEFUL,
    Variable,
    called,
    literal,
    options,
    spelling,
)
from credo.formulas.syntax import Term
from credo.graph import Array

_BASES = ("bs", "cc", "cr", "poly")
_LARGEST_BASIS = 200
#: Beyond this or its inverse, the squares of slopes overflow.
LARGEST_VALUE = 1e75


class Evaluator:
    """`memory` is JSON data by variable: its "levels", or the "state" of its transform.

    Without one, the table holds the fitted rows, and the memory is learned from it.
    """

    def __init__(self, table: Table, memory: dict[str, Any] | None = None) -> None:
        self.table, self.learning = table, memory is None
        self.memory: dict[str, Any] = memory or {"levels": {}, "state": {}, "numbered": {}}

    def predictor(self, variable: Variable) -> Any:
        """Labels, numbers, or formulaic's columns of a basis."""
        if called(variable.tree) in _BASES:
            return self._transformed(variable.tree)
        if self.is_labelled(variable):
            return self.labels(variable)
        return self.numbers(variable)

    def is_labelled(self, variable: Variable) -> bool:
        if not self.learning:
            return variable.name in self.memory["levels"]
        if not isinstance(variable.tree, ast.Name):
            return called(variable.tree) == "C"
        column = self.table.columns[variable.name]
        if isinstance(column, Labelled) and not column.declared:
            self._require_factor(variable.name, column)
        return isinstance(column, Labelled)

    def _require_factor(self, name: str, column: Labelled) -> None:
        """Text that was meant as numbers or dates must not pass for a factor."""
        advice = f"If these are categories, write C({name})."
        if column.mostly_numbers and column.words.any():
            where = self.table.offender(name, column.values, column.words)
            raise DataError(
                f"{name!r} looks like a column of numbers, but {where} is not one.\n"
                f"  Mend it, or leave it empty if it is missing. {advice}"
            )
        if len(column.levels) > max(20, len(self.table) / 2):
            raise DataError(
                f"{name!r} is not numeric, and has {len(column.levels)} different values in "
                f"{len(self.table)} rows, such as {column.levels[0]!r}.\n"
                f"  Convert it to numbers, or give it group effects with (1 | {name}). {advice}"
            )

    def labels(self, variable: Variable) -> Labelled:
        """Its rows among the levels of the fit."""
        found = self.seen_labels(variable)
        levels = self.memory["levels"].setdefault(variable.name, found.levels)
        return self._among(variable.name, found, levels, found.declared)

    def seen_labels(self, variable: Variable) -> Labelled:
        """Its rows among the levels of this table."""
        value = self._value(variable.tree)
        return value if isinstance(value, Labelled) else Labelled.of(value)

    def group_names(self, variable: Variable, levels: Sequence[Any]) -> list[str]:
        """Levels as text. Words that match in any case, such as NO, are spelled as in the fit."""
        words = {key(x): x for x in levels if isinstance(x, str) and key(x) in TRUTHS}
        if self.learning and words:
            self.memory.setdefault("spellings", {})[variable.name] = words
        spellings = self.memory.get("spellings", {}).get(variable.name, {})
        return [spellings.get(text, text) for text in map(key, levels)]

    def _among(self, name: str, found: Labelled, levels: Sequence[Any], declared: bool) -> Labelled:
        known = found.recoded(levels, declared)
        if (unknown := (known.codes < 0) & (found.codes >= 0)).any():
            where = self.table.offender(name, found.values, unknown)
            raise DataError(
                f"{name!r} has an unknown level: {where}. The known levels are {listed(levels)}."
            )
        return known

    def numbers(self, variable: Variable) -> Array:
        """Finite numbers, and NaN where one of its columns is missing."""
        return self._finite(variable.tree, variable.name)

    def _finite(self, tree: ast.expr, name: str) -> Array:
        values = np.broadcast_to(self._numeric(tree), len(self.table))
        missing = np.zeros(len(values), bool)
        for column in () if isinstance(tree, ast.Constant) else Variable.of(tree).columns:
            missing |= self.table.missing(column)
        if (bad := ~np.isfinite(values) & ~missing).any():
            where = self.table.offender(name, values, bad)
            raise DataError(f"{name!r} must be finite, but {where} is not.")
        sizes = np.where(missing, 0, np.abs(values))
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
        if not isinstance(value, Labelled):
            return np.asarray(value, float)
        name = spelling(tree)
        bad = value.words if value.words.any() else value.codes >= 0
        where = self.table.offender(name, value.values, bad)
        raise DataError(f"{name!r} must hold numbers, but {where} is a label.")

    def _value(self, tree: Any) -> Any:
        function = called(tree)
        if isinstance(tree, ast.Name):
            return self.table.columns[tree.id]
        if isinstance(tree, ast.Constant):
            return tree.value
        if function == "C":
            return self._factor(tree)
        if function in _BASES:
            raise ModelError(f"{spelling(tree)} has several columns, so it can only be a term.")
        if function in STATEFUL:
            return self._transformed(tree)
        if isinstance(tree, ast.Compare):
            op, operands = tree.ops[0], [tree.left, *tree.comparators]
            if isinstance(op, ast.Eq | ast.NotEq) and (same := self._has(*operands)) is not None:
                return same == isinstance(op, ast.Eq)
        elif not function:
            op = tree.op
            operands = [tree.left, tree.right] if isinstance(tree, ast.BinOp) else [tree.operand]
        apply = ELEMENTWISE[function] if function else OPERATORS[type(op)]
        with np.errstate(all="ignore"):
            numbers = [self._numeric(each) for each in (tree.args if function else operands)]
            result = apply(*numbers)
        if isinstance(tree, ast.Compare):  # A comparison must not hide a NaN.
            return np.where(np.isnan(numbers[0]) | np.isnan(numbers[1]), np.nan, result)
        return result

    def _has(self, column: ast.expr, label: ast.expr) -> Array | None:
        """The rows that have the label, if this compares a column of labels with one."""
        if not (isinstance(column, ast.Name) and isinstance(label, ast.Constant)):
            return None
        found = self.table.columns[column.id]
        if not isinstance(found, Labelled):
            return None if len(found) else np.zeros(0, bool)  # With no rows, the kind is unknown.
        if self.learning:
            position(column.id, found.levels, label.value)
        return found.recoded([label.value]).codes == 0

    def _factor(self, call: ast.Call) -> Labelled:
        inner = Variable.of(call.args[0])
        found = self.seen_labels(inner)
        if not call.keywords:
            return found
        levels = literal(call.keywords[0].value)
        if not isinstance(levels, list) or len(set(map(key, levels))) < len(levels):
            raise ModelError(f"The levels in {spelling(call)} must be a list of distinct labels.")
        return self._among(inner.name, found, levels, True)

    def _transformed(self, call: Any) -> Any:
        from formulaic.transforms import TRANSFORMS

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
                value = TRANSFORMS[function](x[present], *positional, **named, _state=state)
            text = json.dumps(state, default=lambda array: array.tolist(), allow_nan=False)
            if function not in _BASES:
                x[present] = value
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise DataError(f"{name} cannot be computed for these rows: {error}") from None
        self.memory["state"].setdefault(name, json.loads(text))
        return value if function in _BASES else x


def group_labels(by: Term, evaluator: Evaluator) -> Labelled:
    """Each row's group: whole numbers if those of the fit were, and otherwise text."""
    parts = [evaluator.seen_labels(variable) for variable in by]
    texts = [evaluator.group_names(v, part.levels) for v, part in zip(by, parts, strict=True)]
    if len(parts) > 1:
        combinations, codes = np.unique([p.codes for p in parts], axis=1, return_inverse=True)
        escaped = [[re.sub(r"([:\\])", r"\\\1", x) for x in each] for each in texts]
        names = [":".join(map(list.__getitem__, escaped, each)) for each in combinations.T]
        return Labelled(names, codes.ravel())
    (found,) = parts
    whole = all(type(level) is int for level in found.levels)
    if evaluator.memory["numbered"].setdefault(by[0].name, whole):
        levels = [int(x) if re.fullmatch(r"-?\d+", x) else x for x in texts[0]]
        return Labelled(levels, found.codes)
    found = Labelled(texts[0], found.codes, found.declared)
    if not found.declared and all(level.isdecimal() for level in found.levels):
        return found.recoded(sorted(found.levels, key=lambda level: (len(level), level)))
    return found


def _revived(state: Any) -> Any:
    """Undo what JSON does to arrays and to whole numbers as keys."""
    if isinstance(state, dict):
        return {int(k) if k.isdecimal() else k: _revived(v) for k, v in state.items()}
    return np.array(state) if isinstance(state, list) else state
