"""A fit's rows as the user knows them, in columns, and the model's inputs that follow from them."""

from __future__ import annotations

import abc
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from credo.columns import Column, Label, Labelled, read_column
from credo.columns.containers import column_keys
from credo.errors import DataError, ModelError, first_offender, quoted
from credo.graph import Array, evaluate, walk
from credo.inference.effects.tangents import tangents
from credo.inference.fitted import Fit, FormulaRecipe
from credo.inference.settings import Data
from credo.model import Input, checks
from credo.model.joint import graphs_of
from credo.model.rows import read_rows
from credo.results.labels import as_list

Table = Mapping[str, Column]
#: A column's name, several names, or a label for each row.
By = str | Sequence[str] | ArrayLike | None
_OTHER_COLUMNS = (
    "\n  Pass the values themselves, one for each row. For an effect, you can also pass the whole "
    "frame as over=."
)


@dataclass(frozen=True, eq=False)
class Cells:
    """The subgroups to average within."""

    #: None if all the rows are one cell.
    labels: Sequence[Label] | None
    #: For each row: its cell, and its share of that cell's weight.
    codes: Array
    shares: Array

    def __len__(self) -> int:
        return 1 if self.labels is None else len(self.labels)


def reader_of(fit: Fit) -> RowReader:
    return InputReader(fit) if fit.recipe is None else FormulaReader(fit, fit.recipe)


class RowReader(abc.ABC):
    """Turns columns into inputs: through a formula, or one for one."""

    #: The columns that a row needs, and those that can be changed.
    columns: Sequence[str]
    predictors: Sequence[str]

    def __init__(self, fit: Fit) -> None:
        self.fit, self.joint = fit, fit.joint
        #: For each index, the dimension that it looks up.
        self._dimension_of = {each.name: each.into for each in fit.joint.inputs if each.into}

    @abc.abstractmethod
    def fitted(self) -> Table:
        """The rows of the fit."""

    @abc.abstractmethod
    def levels(self, name: str) -> tuple[Sequence[Label], int] | None:
        """A factor's levels, and the position of its reference. None for a number."""

    @abc.abstractmethod
    def inputs(self, table: Table, unneeded: Collection[Input] = ()) -> dict[str, object]:
        """For `read_rows`. The `unneeded` indices put every row in the first group."""

    @abc.abstractmethod
    def changed(self, table: Table, changes: Table) -> dict[str, Array]:
        """The values of the inputs that may differ when some columns do."""

    @abc.abstractmethod
    def tangents(self, table: Table, name: str) -> dict[str, Array]:
        """The derivatives of the inputs with respect to a column."""

    def read(self, frame: Data, others: Collection[str] = ()) -> Table:
        """The columns of a frame or dict that the model reads, and the `others`."""
        keys = {str(key): key for key in column_keys(frame)}
        chosen = [name for name in keys if name in (*self.columns, *others)] or list(keys)[:1]
        given = {name: cast(Mapping[object, object], frame)[keys[name]] for name in chosen}
        checks.check_row_orders(given if isinstance(frame, Mapping) else {})
        table = {name: read_column(name, column) for name, column in given.items()}
        return table | {
            name: read_column(name, np.repeat(column.values, length_of(table)))
            for name, column in table.items()
            if not column.values.ndim and self._is_per_row(name)
        }

    def _is_per_row(self, name: str) -> bool:
        return True

    def column(self, name: str, option: str, over: Table | None = None) -> Column:
        """Of the fitted rows, or of those `over`. An index goes by its dimension's name too."""
        table = self.fitted() if over is None else over
        indices = {into: index for index, into in self._dimension_of.items()}
        if (key := name if name in table else indices.get(name, name)) not in table:
            where = "the fit keeps" if over is None else "over= has"
            advice = _OTHER_COLUMNS * (over is None)
            raise DataError(
                f"{option} needs the column {name!r}, which is not one that {where}.{advice}"
            )
        return table[key]

    def per_row(self, given: By, option: str, size: int, over: Table | None = None) -> list[Column]:
        """The columns that an option names, or the one that it is. Each is complete."""
        columns = [self.column(name, option, over) for name in names_in(given)]
        if given is not None and not columns:
            if over is None:
                checks.check_fitted_order(option, given, self.joint)
            columns = [read_column(option, given)]
        for column in columns:
            if column.values.shape != (size,):
                raise DataError(
                    f"{option} needs one value for each of the {size:,} rows, but "
                    f"{column.name!r} has shape {column.values.shape}."
                )
            if column.missing.any():
                where = first_offender(column.name, column.values, column.missing)
                raise DataError(f"{option} has a missing value: {where}.")
        return columns

    def single(self, given: By, option: str, size: int, over: Table | None = None) -> Column:
        if len(columns := self.per_row(given, option, size, over)) > 1:
            raise DataError(f"{option} takes one column, not {len(columns)}.")
        return columns[0]

    def known(self, name: str) -> Column | None:
        """A fitted column, if it was kept."""
        try:
            return self.fitted().get(name)
        except DataError:
            return None

    def require_predictor(self, name: object) -> None:
        if not isinstance(name, str) or name not in self.predictors:
            own = quoted(self.predictors, 30) or "none"
            grouping = isinstance(name, str) and name in self.columns
            advice = (
                f"\n  It only names groups or times. For each one's own, use by={name!r}."
                * grouping
            )
            raise ModelError(f"{name!r} is not a predictor. The model has {own}.{advice}")

    def _values(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        rows = read_rows(self.joint, inputs, "predict")
        if rows.new_groups:
            dim, labels = next(iter(rows.new_groups.items()))
            raise DataError(f"The fit has no {dim} {labels[0]!r}.")
        return {leaf.attrs["name"]: value for leaf, value in rows.values.items()}

    def _first_group(self, index: Input, rows: int) -> Labelled:
        return Labelled([self.joint.coords[str(index.into)][0]], np.zeros(rows, int))


class FormulaReader(RowReader):
    def __init__(self, fit: Fit, recipe: FormulaRecipe) -> None:
        super().__init__(fit)
        self.recipe, self.roles = recipe, recipe.roles
        self.columns, self.predictors = self.roles.inputs, self.roles.changeable

    def fitted(self) -> Table:
        rows = self.recipe.rows if self.columns else {}
        if rows is None or any(len(c) != self.joint.outcomes[-1].shape[0] for c in rows.values()):
            raise DataError(
                "This fit does not hold its table: it was saved without it, or fitted on Dask.\n"
                "  Give the rows to average over as over=frame."
            )
        return rows

    def levels(self, name: str) -> tuple[Sequence[Label], int] | None:
        return self.roles.factors.get(name)

    def inputs(self, table: Table, unneeded: Collection[Input] = ()) -> dict[str, object]:
        rows = length_of(table)
        blank = self.roles.only_groups if unneeded else ()
        inputs = self.recipe.inputs({**table, **{x: filled(x, 0, (rows,)) for x in blank}})
        return inputs | {index.name: self._first_group(index, rows) for index in unneeded}

    def changed(self, table: Table, changes: Table) -> dict[str, Array]:
        return self._values(self.recipe.inputs({**table, **changes}, groups=False))

    def tangents(self, table: Table, name: str) -> dict[str, Array]:
        def inputs_at(x: Array) -> dict[str, Array]:
            found = self.changed(table, {name: read_column(name, x)})
            return {key: x for key, x in found.items() if x.dtype.kind == "f"}

        x, fitted = numbers_of(table[name]), self.known(name)
        seen = x if fitted is None else np.append(x, numbers_of(fitted))
        # Only an imputed predictor can be missing, and its input is the column itself.
        x = np.where(np.isnan(x), np.nanmin(seen), x)
        return tangents(name, x, inputs_at, (np.nanmin(seen), np.nanmax(seen)))


class InputReader(RowReader):
    """The columns of a model that was written by hand are its inputs."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        joint = self.joint
        others = [node for each in joint.outcomes for node in each.dist.nodes]
        used = set(walk([*others, *graphs_of((*joint.unknowns, *joint.derived))]))
        given = [*joint.inputs, *(each for each in joint.observed if each.node in used)]
        self._declared = {x.name: x for x in given if joint.groupings.isdisjoint(x.dims[:1])}
        self.columns = list(dict.fromkeys([*(each.name for each in joint.inputs), *self._declared]))
        #: The columns of matrices, which go by names such as X[age].
        self._entries = {
            f"{name}[{label}]": (name, at)
            for name, each in self._declared.items()
            if each.node.ndim == 2 and isinstance(each, Input) and not each.into
            for at, label in enumerate(joint.labels(each)[1])
        }
        vectors = [name for name, x in self._declared.items() if x.node in used and x.node.ndim < 2]
        self.predictors = [*vectors, *self._entries]

    @functools.cached_property
    def _fitted(self) -> Table:
        found = {}
        for name, each in self._declared.items():
            if not each.node.in_memory:
                raise DataError("The fitted rows are in Dask. Give some as over=frame.")
            values, levels = evaluate(each.node), self.levels(name)
            if levels is None:
                found[name] = read_column(name, values)
            else:
                found[name] = Labelled(list(levels[0]), values).as_column(name)
        return self._with_entries(found)

    def fitted(self) -> Table:
        return self._fitted

    def read(self, frame: Data, others: Collection[str] = ()) -> Table:
        return self._with_entries(super().read(frame, others))

    def _with_entries(self, table: Table) -> Table:
        entries = {
            key: read_column(key, table[name].values[:, at])
            for key, (name, at) in self._entries.items()
            if name in table and table[name].values.shape[1:] == self.joint[name].shape[1:]
        }
        return {**table, **entries}

    def _is_per_row(self, name: str) -> bool:
        return name not in self.columns or bool(self.joint[name].shape)

    def levels(self, name: str) -> tuple[Sequence[Label], int] | None:
        into = self._dimension_of.get(name) if name in self._declared else None
        return None if into is None else (self.joint.coords[into], 0)

    def inputs(self, table: Table, unneeded: Collection[Input] = ()) -> dict[str, object]:
        inputs: dict[str, object] = {
            name: column if name in self._dimension_of else numbers_of(column)
            for name, column in table.items()
            if name in self.columns
        }
        return inputs | {i.name: self._first_group(i, length_of(table)) for i in unneeded}

    def changed(self, table: Table, changes: Table) -> dict[str, Array]:
        found = self._values(self.inputs(changes))
        for key in changes.keys() & self._entries.keys():
            name, at = self._entries[key]
            found.setdefault(name, numbers_of(table[name]).copy())[:, at] = numbers_of(changes[key])
        return found

    def tangents(self, table: Table, name: str) -> dict[str, Array]:
        name, at = self._entries.get(name, (name, None))
        shape = table[name].values.shape
        return {name: np.ones(shape) * (at is None or np.arange(shape[1]) == at)}


def names_in(given: object) -> list[str]:
    """A list of text names columns, unless it repeats, as the labels of rows do."""
    names = as_list(given)
    texts = [name for name in names if isinstance(name, str)]
    return texts if len(set(texts)) == len(names) else []


def length_of(table: Table) -> int:
    return next((len(each) for each in table.values() if each.values.ndim), 1)


def numbers_of(column: Column) -> Array:
    if column.numbers is None:
        raise DataError(f"{column.name!r} must hold numbers, but it has labels.")
    return np.asarray(column.numbers, float)


def filled(name: str, value: Label, shape: tuple[int, ...]) -> Column:
    """A column with one value throughout."""
    if isinstance(value, float | int):
        return read_column(name, np.full(shape, value))
    return Labelled([value], np.zeros(shape, int)).as_column(name)
