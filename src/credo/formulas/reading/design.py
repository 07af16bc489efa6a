"""Design matrices, in blocks of columns by term."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from credo.columns import Label, Labelled
from credo.errors import DataError, ModelError
from credo.formulas.notation.expressions import Variable, contrast_of
from credo.formulas.notation.wilkinson import Term, term_name
from credo.formulas.reading.geometry import Geometry
from credo.formulas.reading.values import LARGEST_VALUE, Evaluator, Predictor
from credo.graph import Array, Expr

MOST_COLUMNS = 5000
Values = TypeVar("Values", bound=Array | Expr)


@dataclass(frozen=True)
class Block:
    """The columns of one term. They have labels, unless the term is a single number."""

    name: str
    columns: slice
    labels: tuple[Label, ...] | None

    def of(self, values: Values) -> Values:
        """The term's part of something that has an entry for each column."""
        return cast(
            Values, values[..., self.columns.start if self.labels is None else self.columns]
        )

    def titles(self, name: str) -> list[str]:
        """One for each column."""
        return [name] if self.labels is None else [f"{name}[{label}]" for label in self.labels]


@dataclass(frozen=True, eq=False)
class Design:
    matrix: Array
    blocks: tuple[Block, ...]
    #: How often each row counts, if not once.
    weights: Array | None = None

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.matrix, self.weights)

    def on_rows(self, chosen: Array) -> Design:
        if chosen.all():
            return self
        weights = None if self.weights is None else self.weights[chosen]
        return Design(self.matrix[chosen], self.blocks, weights)

    def beside(self, other: Design) -> Design:
        """Its columns, followed by the other's."""
        by = self.matrix.shape[1]
        moved = (
            replace(block, columns=slice(block.columns.start + by, block.columns.stop + by))
            for block in other.blocks
        )
        return Design(np.hstack([self.matrix, other.matrix]), (*self.blocks, *moved), self.weights)


def design(terms: Sequence[Term], evaluator: Evaluator) -> Design:
    rows = len(evaluator.table)
    variables = dict.fromkeys(variable for term in terms for variable in term)
    values = {variable: evaluator.predictor(variable) for variable in variables}
    _require_codable(terms, values)
    if all(_is_plain(term, values) for term in terms):
        coded = _plain_terms(terms, values, rows)
    else:
        from credo.formulas.reading.coding import coded_terms  # Formulaic takes long to load.

        coded = coded_terms(terms, values, rows)
    parts, blocks, end = [], [], 0
    with np.errstate(over="ignore", invalid="ignore"):
        for term, (part, labels) in zip(terms, coded, strict=True):
            peak = float(np.abs(part).max(initial=0))
            extreme = evaluator.learning and peak and not 1 / LARGEST_VALUE < peak < LARGEST_VALUE
            if extreme or not math.isfinite(peak):
                raise DataError(
                    f"The term {term_name(term)!r} reaches {peak:.3g}, which is too extreme to "
                    "compute with.\n  Change the units of its columns."
                )
            if labels:
                columns = slice(end, end := end + len(labels))
                blocks.append(Block(term_name(term), columns, _block_labels(labels)))
                parts.append(part)
    matrix = np.concatenate(parts, axis=1, out=np.empty((rows, end)))
    return Design(matrix, tuple(blocks), evaluator.weights)


def _require_codable(terms: Sequence[Term], values: Mapping[Variable, Predictor]) -> None:
    present = set(map(frozenset, terms))
    widths = (
        math.prod(_width(values[v], has_margin=frozenset(term) - {v} in present) for v in term)
        for term in terms
    )
    if sum(widths) > MOST_COLUMNS:
        raise ModelError(
            f"The formula has more than {MOST_COLUMNS} coefficients.\n"
            "  Give a factor with many levels group effects instead: (1 | g)."
        )
    for variable, value in values.items():
        if isinstance(value, Labelled) and len(value.levels) < 2:
            raise DataError(
                f"{variable.name!r} has only the level {value.levels[0]!r}, so it has no effect "
                "to estimate. Leave it out of the formula."
            )


def _width(value: Predictor, has_margin: bool) -> int:
    """A factor loses a column if the formula also has its term without it."""
    if isinstance(value, Labelled):
        return len(value.levels) - has_margin
    return len(value) if isinstance(value, dict) else math.prod(value.shape[1:])


def _is_plain(term: Term, values: Mapping[Variable, Predictor]) -> bool:
    """Whether it is a product of numbers, a spline, or a factor compared with its first level."""
    if len(term) == 1 and type(basis := values[term[0]]) is dict:
        return 0 not in basis
    if len(term) == 1 and isinstance(values[term[0]], Labelled):
        return contrast_of(term[0].tree) == ("treatment", None)
    return all(type(x) is np.ndarray and x.ndim == 1 for x in map(values.get, term))


def _plain_terms(
    terms: Sequence[Term], values: Mapping[Variable, Predictor], rows: int
) -> Iterator[tuple[Array, list[Label]]]:
    """The columns of each term, and their labels."""
    has_level = () in terms  # With no intercept, the first factor keeps all its levels.
    for term in terms:
        if term and isinstance(factor := values[term[0]], Labelled):
            kept = np.arange(int(has_level), len(factor.levels))
            yield factor.codes[:, None] == kept, factor.levels[has_level:]
            has_level = True
        elif term and isinstance(basis := values[term[0]], dict):
            yield np.column_stack([*basis.values()]), [*map(str, basis)]
        else:
            yield (
                math.prod((np.asarray(values[v]) for v in term), start=np.ones(rows))[:, None],
                [None],
            )


def _block_labels(labels: list[Label]) -> tuple[Label, ...] | None:
    if labels == [None]:
        return None
    if len(set(labels)) == len(labels):
        return tuple(labels)
    return tuple(f"{label} ({at})" for at, label in enumerate(labels))
