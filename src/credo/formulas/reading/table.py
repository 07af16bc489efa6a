"""The columns that a formula uses, from any kind of frame."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from credo.columns import listed, read_column
from credo.columns.containers import column_keys
from credo.errors import DataError, first_offender
from credo.graph import Array
from credo.graph.expression import pandas_index
from credo.model import checks


class Frame(Protocol):
    """A pandas, polars or Arrow frame, or a dict of columns."""

    def __getitem__(self, name: Any, /) -> object: ...


def column_names(frame: Frame) -> list[str]:
    return list(map(str, column_keys(frame)))


def require_columns(wanted: Sequence[str], names: Sequence[str]) -> None:
    for name in wanted:
        if name not in names:
            by_case = {each.lower(): each for each in names}
            close = difflib.get_close_matches(name.lower(), list(by_case), 1)
            guess = f" Did you mean {by_case[close[0]]!r}?" if close else ""
            known = f"\n  The columns are {listed(names)}." if names else ""
            raise DataError(f"The data have no column {name!r}.{guess}{known}")
        if names.count(name) > 1:
            raise DataError(f"The data have {names.count(name)} columns called {name!r}.")


class Table:
    """Some columns of a frame. Errors count its rows as the frame does, whatever was dropped."""

    def __init__(self, frame: Frame, wanted: Sequence[str]) -> None:
        names = column_names(frame)
        require_columns(wanted, names)
        keys = dict(zip(names, column_keys(frame), strict=True))
        given = {name: frame[keys[name]] for name in wanted or names[:1]}
        checks.check_row_orders(given if isinstance(frame, Mapping) else {})
        self.columns = {name: read_column(name, column) for name, column in given.items()}
        #: The pandas index of all the rows, dropped or not, if they have one.
        self.index = next((x for x in map(pandas_index, given.values()) if x is not None), None)
        for name, each in self.columns.items():
            if len(shape := each.values.shape) != 1:
                raise DataError(f"The column {name!r} needs one value a row, not shape {shape}.")
        lengths = {name: len(column) for name, column in self.columns.items()}
        if len(set(lengths.values())) > 1:
            shown = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise DataError(f"The columns must have the same number of rows, but {shown}.")
        self.kept = np.ones(max(lengths.values(), default=0), bool)

    def __len__(self) -> int:
        return int(self.kept.sum())

    def require_complete(self, names: Sequence[str], advice: str) -> None:
        for name in names:
            if (bad := self.columns[name].missing).any():
                where = self.offender(name, np.full(len(bad), np.nan), bad)
                raise DataError(f"{name!r} has a missing value: {where}.\n  {advice}")

    def drop_incomplete(self, names: Sequence[str]) -> None:
        for name in names:
            self.kept &= ~self.columns[name].missing
        if self.kept.size and not self.kept.any():
            raise DataError("Every row has a missing predictor, so none is left.")
        self.columns = {name: column.take(self.kept) for name, column in self.columns.items()}

    def offender(self, name: str, values: Array, bad: Array) -> str:
        all_values, all_bad = np.empty(self.kept.size, object), np.zeros(self.kept.size, bool)
        all_values[self.kept], all_bad[self.kept] = values, bad
        return first_offender(name, all_values, all_bad)
