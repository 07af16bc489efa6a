"""The columns of any kind of frame, as numbers or labels."""

from __future__ import annotations

import contextlib
import difflib
import itertools
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from credo.errors import DataError, first_offender, quoted
from credo.graph import Array
from credo.graph.arrays import is_missing
from credo.model import checks, labelling

Label = str | int | float | bool

#: Whether each of these words, in any case, means success.
TRUTHS = {"no": False, "yes": True, "false": False, "true": True}
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_NUMBER_LIKE = re.compile(r"[-+−$€£\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£]?")


def key(label: object) -> str:
    """What labels are matched by: 1, 1.0 and "1" are one label, and so are "yes" and "YES"."""
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label)
    return text.lower() if text.lower() in TRUTHS else text


def listed(labels: Sequence[Any]) -> str:
    return quoted(labels, 20)


def position(name: str, levels: Sequence[Any], label: object) -> int:
    """Where a label that the formula names lies among the levels."""
    keys = list(map(key, levels))
    if key(label) not in keys:
        raise DataError(f"{name!r} has no level {label!r}. Its levels are {listed(levels)}.")
    return keys.index(key(label))


@dataclass(frozen=True, eq=False)
class Labelled:
    """For each row, its position in `levels`, or -1 if it is missing."""

    levels: list[Any]
    codes: Array
    #: Whether the order of the levels was chosen by the user.
    declared: bool = False

    @classmethod
    def of(cls, values: Array) -> Labelled:
        """Distinct labels, sorted, each spelled as it first was."""
        distinct, codes = _factorised(values)
        present = np.array([not is_missing(label) for label in distinct], bool)
        labels = [_plain(label) for label in itertools.compress(distinct, present)]
        codes = np.where(present, present.cumsum() - 1, -1)[codes]
        spelled = {key(label): label for label in reversed(labels)}
        order: Any = str if any(isinstance(x, str) for x in spelled.values()) else None
        truths = [label for label in labels if key(label) in TRUTHS]
        if order and len({(str(x).islower(), str(x).isupper()) for x in truths}) > 1:
            order = _caseless  # "no" and "YES" were typed at random, which must not reorder them.
        return cls(labels, codes).recoded(sorted(spelled.values(), key=order), False)

    def take(self, rows: Array) -> Labelled:
        """Some rows, with the levels that they have or that were declared."""
        taken = Labelled(self.levels, self.codes[rows], self.declared)
        if self.declared:
            return taken
        return taken.recoded([self.levels[at] for at in np.unique(taken.codes) if at >= 0], False)

    def recoded(self, levels: Sequence[Any], declared: bool = True) -> Labelled:
        """The same rows among other levels. A label that is not one of them becomes missing."""
        positions = {key(level): at for at, level in enumerate(levels)}
        table = np.array([*(positions.get(key(each), -1) for each in self.levels), -1])
        return Labelled(list(levels), table[self.codes], declared)

    @property
    def values(self) -> Array:
        return np.array([*self.levels, None], object)[self.codes]

    def matches(self, pattern: re.Pattern[str]) -> Array:
        fits = [bool(pattern.fullmatch(str(level))) for level in self.levels]
        return np.array([*fits, False])[self.codes]

    @property
    def words(self) -> Array:
        """The rows that do not spell a number."""
        return ~self.matches(_NUMBER) & (self.codes >= 0)

    @property
    def mostly_numbers(self) -> bool:
        return bool(2 * self.matches(_NUMBER_LIKE).sum() >= (self.codes >= 0).sum())


def _caseless(label: Label) -> tuple[str, str]:
    return str(label).casefold(), str(label)


def _factorised(values: Array) -> tuple[list[Any], Array]:
    """The distinct values, and each row's position among them. Text keeps its order."""
    if values.dtype.kind in "fiub":
        distinct, codes = np.unique(values, return_inverse=True)
        return distinct.tolist(), codes
    rows = values.tolist()
    positions = dict(zip(dict.fromkeys(rows), itertools.count()))
    return list(positions), np.fromiter(map(positions.__getitem__, rows), np.int64, len(rows))


def _plain(label: Any) -> Label:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer() and abs(label) < 2**53:
        return int(label)
    finite = isinstance(label, float) and np.isfinite(label)
    return label if finite or isinstance(label, str | int) else str(label)


def column_names(frame: Any) -> list[str]:
    return list(map(str, _column_keys(frame)))


def _column_keys(frame: Any) -> list[Any]:
    if isinstance(frame, Mapping):
        return list(frame)
    kind = type(frame)  # Not the frame itself, whose columns may pass for attributes.
    for attribute in ("column_names", "columns"):  # An Arrow table's `columns` are its arrays.
        if (
            hasattr(kind, attribute)
            and hasattr(kind, "__getitem__")
            and not hasattr(kind, "collect")
        ):
            return list(getattr(frame, attribute))
    raise DataError(
        "The data must be a pandas, polars or Arrow frame in memory, or a dict of columns, "
        f"not {kind.__name__}."
    )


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

    def __init__(self, frame: Any, wanted: Sequence[str]) -> None:
        names = column_names(frame)
        require_columns(wanted, names)
        keys = dict(zip(names, _column_keys(frame), strict=True))
        given = {name: frame[keys[name]] for name in wanted or names[:1]}
        seen: dict[int, tuple[str, Any]] = {}
        for name, column in given.items() if isinstance(frame, Mapping) else ():
            checks.check_row_order(name, column, seen)
        self.columns = {name: _read(name, column) for name, column in given.items()}
        lengths = {name: len(self.missing(name)) for name in self.columns}
        if len(set(lengths.values())) > 1:
            shown = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise DataError(f"The columns must have the same number of rows, but {shown}.")
        self.kept = np.ones(max(lengths.values(), default=0), bool)

    def __len__(self) -> int:
        return int(self.kept.sum())

    def missing(self, name: str) -> Array:
        column = self.columns[name]
        return column.codes < 0 if isinstance(column, Labelled) else np.isnan(column)

    def require_complete(self, names: Sequence[str], advice: str) -> None:
        for name in names:
            if (bad := self.missing(name)).any():
                where = self.offender(name, np.full(len(bad), np.nan), bad)
                raise DataError(f"{name!r} has a missing value: {where}.\n  {advice}")

    def drop_incomplete(self, names: Sequence[str]) -> None:
        for name in names:
            self.kept &= ~self.missing(name)
        if self.kept.size and not self.kept.any():
            raise DataError("Every row has a missing predictor, so none is left.")
        self.columns = {
            name: column.take(self.kept) if isinstance(column, Labelled) else column[self.kept]
            for name, column in self.columns.items()
        }

    def offender(self, name: str, values: Array, bad: Array) -> str:
        all_values, all_bad = np.empty(self.kept.size, object), np.zeros(self.kept.size, bool)
        all_values[self.kept], all_bad[self.kept] = values, bad
        return first_offender(name, all_values, all_bad)


def _read(name: str, column: Any) -> Array | Labelled:
    if hasattr(getattr(column, "type", None), "index_type"):
        column = column.to_pandas()  # An Arrow dictionary.
    declared = labelling.declared_categories(column)
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    array = np.array(column, object) if isinstance(column, list | tuple) else np.asarray(column)
    if array.ndim != 1:
        raise DataError(f"The column {name!r} needs one value a row, but has shape {array.shape}.")
    if array.dtype.kind in "mM":
        import pandas as pd

        array = pd.Series(array).to_numpy(object)
    try:
        if declared is not None:
            return Labelled.of(array).recoded(list({key(x): _plain(x) for x in declared}.values()))
        return array if array.dtype.kind in "fiub" else _from_objects(array.astype(object))
    except (TypeError, OverflowError) as error:
        raise DataError(f"The column {name!r} holds neither numbers nor labels: {error}.") from None


def _from_objects(array: Array) -> Array | Labelled:
    """Numbers if all the values that are present are, and otherwise labels."""
    kinds = set(map(type, array))
    if str in kinds:
        return Labelled.of(array)
    if kinds and all(issubclass(kind, numbers.Integral | np.bool_) for kind in kinds):
        with contextlib.suppress(OverflowError):
            return array.astype(bool if kinds <= {bool, np.bool_} else np.int64)
    missing = np.fromiter(map(is_missing, array), bool, len(array))
    kinds = set(map(type, array[~missing]))
    if any(issubclass(kind, complex) for kind in kinds):
        raise TypeError("its values are complex")
    if all(issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds):
        return np.where(missing, np.nan, array).astype(float)
    return Labelled.of(array)
