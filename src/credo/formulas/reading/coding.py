"""Contrasts and interactions, by formulaic, which is given values and evaluates nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as FormulaicTerm
from formulaic.transforms import C, ContrastsRegistry

from credo.columns import Label, Labelled, position
from credo.formulas.notation.expressions import Variable, contrast_of
from credo.formulas.notation.wilkinson import Term
from credo.formulas.reading.values import Predictor
from credo.graph import Array

_PART = re.compile(r"v(\d+)(?:\[(?:[A-Z]\.)?(.*)\])?")


def coded_terms(
    terms: Sequence[Term], values: Mapping[Variable, Predictor], rows: int
) -> Iterator[tuple[Array, list[Label]]]:
    """The columns of each term, and their labels."""
    symbols = {variable: f"v{at}" for at, variable in enumerate(values)}
    numbered = [
        FormulaicTerm(
            [Factor(symbols[variable], eval_method="lookup") for variable in term]
            or [Factor("1", eval_method="literal")]
        )
        for term in terms
    ]
    coded = formulaic.Formula(numbered, _ordering="none").get_model_matrix(
        pd.DataFrame(index=pd.RangeIndex(rows)),
        context={symbols[v]: _with_contrast(v, value) for v, value in values.items()},
        na_action="ignore",
        output="numpy",
    )
    matrix, start, by_number = np.asarray(coded, float), 0, list(values.values())
    for term, part in zip(terms, coded.model_spec.structure, strict=True):
        labels = [_label(name, by_number) if term else None for name in part.columns]
        yield matrix[:, start : start + len(labels)], labels
        start += len(labels)


def _with_contrast(variable: Variable, value: Predictor) -> object:
    if type(value) is dict and 0 in value:
        return formulaic.FactorValues(value, kind="numerical", spans_intercept=True, drop_field=0)
    if not isinstance(value, Labelled):
        return value
    contrast, base = contrast_of(variable.tree)
    chosen = {} if base is None else {"base": position(variable.name, value.levels, base)}
    levels = list(range(len(value.levels)))
    return C(value.codes, getattr(ContrastsRegistry, contrast)(**chosen), levels=levels)


def _label(column: str, values: Sequence[Predictor]) -> Label:
    """From formulaic's name for a column, such as v0[T.2]:v1, to the user's levels."""
    parts = []
    for part in column.split(":"):
        at, field = _PART.fullmatch(part).groups()  # type: ignore[union-attr]
        if field is not None:
            value = values[int(at)]
            levels = value.levels if isinstance(value, Labelled) and field.isdecimal() else None
            parts.append(levels[int(field)] if levels else field)
    return ", ".join(map(str, parts)) if len(parts) > 1 else next(iter(parts), None)
