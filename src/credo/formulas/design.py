"""Design matrices, from formulaic, and the labels of groups."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as FormulaicTerm
from formulaic.transforms import C, ContrastsRegistry

from credo.errors import DataError, ModelError
from credo.formulas.columns import Labelled, key
from credo.formulas.expressions import Variable, called, contrast_of
from credo.formulas.syntax import Term, term_name
from credo.formulas.values import Evaluator, position
from credo.graph import Array

MOST_COLUMNS = 5000
_PART = re.compile(r"v(\d+)(?:\[(?:[A-Z]\.)?(.*)\])?")


@dataclass(frozen=True)
class Block:
    """The columns of one term. They have labels, unless the term is a single number."""

    name: str
    columns: slice
    labels: tuple[Any, ...] | None


@dataclass(frozen=True, eq=False)
class Design:
    matrix: Array
    blocks: tuple[Block, ...]


def design(terms: Sequence[Term], evaluator: Evaluator) -> Design:
    """Formulaic codes and multiplies the values. It gets them by number, and evaluates nothing."""
    rows = len(evaluator.table)
    if not any(terms):
        blocks = (Block("Intercept", slice(0, 1), None),) * len(terms)
        return Design(np.ones((rows, len(terms))), blocks)
    variables = list(dict.fromkeys(variable for term in terms for variable in term))
    values = {variable: evaluator.predictor(variable) for variable in variables}
    if sum(math.prod(_width(values[v]) for v in term) for term in terms) > MOST_COLUMNS:
        raise ModelError(
            f"The formula has more than {MOST_COLUMNS} coefficients.\n"
            "  Give a factor with many levels group effects instead: (1 | g)."
        )
    symbols = {variable: f"v{at}" for at, variable in enumerate(variables)}
    numbered = [
        FormulaicTerm(
            [Factor(symbols[variable], eval_method="lookup") for variable in term]
            or [Factor("1", eval_method="literal")]
        )
        for term in terms
    ]
    coded = formulaic.Formula(numbered, _ordering="none").get_model_matrix(
        pd.DataFrame(index=pd.RangeIndex(rows)),
        context={symbols[v]: _coded(v, value) for v, value in values.items()},
        na_action="ignore",
        output="numpy",
    )
    matrix, found, start = np.array(coded, float, order="C"), [], 0
    for term, part in zip(terms, coded.model_spec.structure, strict=True):
        labels = [_label(name, list(values.values())) for name in part.columns] if term else [None]
        columns = slice(start, start := start + len(labels))
        if not np.isfinite(matrix[:, columns]).all():
            raise DataError(f"The term {term_name(term)!r} is not finite for these rows.")
        if labels:
            found.append(Block(term_name(term), columns, _tuple_or_none(labels)))
    return Design(matrix, tuple(found))


def _tuple_or_none(labels: list[Any]) -> tuple[Any, ...] | None:
    if labels == [None]:
        return None
    if len(set(labels)) == len(labels):
        return tuple(labels)
    return tuple(f"{label} ({at})" for at, label in enumerate(labels))


def _width(value: Any) -> int:
    if isinstance(value, Labelled):
        return len(value.levels)
    return len(value) if isinstance(value, dict) else math.prod(value.shape[1:])


def _coded(variable: Variable, value: Any) -> Any:
    if not isinstance(value, Labelled):
        return value
    if len(value.levels) < 2:
        raise DataError(
            f"{variable.name!r} has only the level {value.levels[0]!r}, so it has no effect to "
            "estimate. Leave it out of the formula."
        )
    tree = variable.tree
    is_coded = isinstance(tree, ast.Call) and called(tree) == "C"
    contrast, base = contrast_of(tree) if is_coded else ("treatment", None)  # type: ignore[arg-type]
    chosen = {} if base is None else {"base": position(variable.name, value.levels, base)}
    levels: Any = list(range(len(value.levels)))
    return C(value.codes, getattr(ContrastsRegistry, contrast)(**chosen), levels=levels)


def _label(column: str, values: Sequence[Any]) -> Any:
    """From formulaic's name for a column, such as v0[T.2]:v1, to the user's levels."""
    parts = []
    for part in column.split(":"):
        at, field = _PART.fullmatch(part).groups()  # type: ignore[union-attr]
        if field is not None:
            value = values[int(at)]
            is_level = isinstance(value, Labelled) and field.isdecimal()
            parts.append(value.levels[int(field)] if is_level else field)
    return ", ".join(map(str, parts)) if len(parts) > 1 else next(iter(parts), None)


def group_labels(by: Term, evaluator: Evaluator) -> Labelled:
    """Each row's group: whole numbers if those of the fit were, and otherwise text."""
    parts = [evaluator.seen_labels(variable) for variable in by]
    if len(parts) > 1:
        combinations, codes = np.unique([p.codes for p in parts], axis=1, return_inverse=True)
        escaped = [[re.sub(r"([:\\])", r"\\\1", key(x)) for x in part.levels] for part in parts]
        names = [":".join(map(list.__getitem__, escaped, each)) for each in combinations.T]
        return Labelled(names, codes.ravel())
    (found,) = parts
    whole = all(type(level) is int for level in found.levels)
    if evaluator.memory["numbered"].setdefault(by[0].name, whole):
        levels = [int(x) if re.fullmatch(r"-?\d+", key(x)) else key(x) for x in found.levels]
        return Labelled(levels, found.codes)
    found = Labelled(list(map(key, found.levels)), found.codes, found.declared)
    if not found.declared and all(level.isdecimal() for level in found.levels):
        return found.recoded(sorted(found.levels, key=lambda level: (len(level), level)))
    return found
