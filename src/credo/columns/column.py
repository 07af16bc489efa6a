"""A column as numbers or as labels, with its levels and their order."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from credo.columns.labels import TRUTHS, Label, folded, plain, spelled
from credo.columns.matching import match
from credo.errors import DataError, first_offender
from credo.graph import Array

_PLAIN_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,40}")


@dataclass(frozen=True, eq=False)
class Labelled:
    """For each row, its position in `levels`, or -1 if it is missing."""

    levels: list[Label]
    codes: Array
    #: Whether the levels rise, as numbers and dates do and as the user may declare of text.
    ordered: bool = False

    @property
    def values(self) -> Array:
        return np.fromiter([*self.levels, None], object)[self.codes]

    def recoded(self, levels: Sequence[Label], positions: Array, ordered: bool) -> Labelled:
        """The same rows among other levels, given the new position of each of its own."""
        return Labelled(list(levels), np.append(positions, -1).astype(int)[self.codes], ordered)

    def among(self, name: str, levels: Sequence[Label]) -> Labelled:
        """The same rows among given levels. A label that is not one of them becomes missing."""
        return self.recoded(levels, match(name, self.levels, levels), True)

    def as_column(self, name: str) -> Column:
        column = Column(name, self.values, self.codes < 0, None, self.levels, self.ordered)
        vars(column)["labels"] = self  # Finding them again would read every row.
        return column


@dataclass(frozen=True, eq=False)
class Column:
    """Values as they were given. Their use decides whether they are numbers or labels."""

    name: str
    values: Array
    missing: Array
    #: With NaN where it is missing. None unless every other value is a number.
    numbers: Array | None = None
    #: The declared levels, and whether the container says that they rise.
    categories: list[Label] | None = None
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> Column:
        values = self.values[rows]
        if self.numbers is None or self.numbers is self.values:
            kept = None if self.numbers is None else values
        else:
            kept = self.numbers[rows]
        return replace(self, values=values, missing=self.missing[rows], numbers=kept)

    def followed_by(self, other: Column) -> Column:
        numbers, parts = None, [self.values, other.values]
        if self.numbers is not None and other.numbers is not None:
            numbers = np.concatenate([self.numbers, other.numbers])
        alike = parts[0].dtype == parts[1].dtype
        values = np.concatenate(parts if alike else [part.astype(object) for part in parts])
        return Column(self.name, values, np.append(self.missing, other.missing), numbers)

    def followed_by_labels(self, other: Column) -> Column:
        """A later label that matches an earlier one takes its type and spelling."""
        if self.values.dtype == other.values.dtype and self.numbers is self.values:
            return self.followed_by(other)
        known, later = self.distinct, other.distinct
        positions = match(self.name, later.levels, known.levels)
        pairs = zip(later.levels, positions, strict=True)
        later = replace(later, levels=[x if at < 0 else known.levels[at] for x, at in pairs])
        values = np.concatenate([known.values, later.values])
        return replace(self.followed_by(other), values=values)

    @cached_property
    def distinct(self) -> Labelled:
        """The labels that occur, as they were given, to be matched with known levels."""
        present = self.values[~self.missing] if self.missing.any() else self.values.ravel()
        labels, found = _factorised(present)
        codes = np.full(self.values.shape, -1)
        codes[~self.missing] = found
        all_floats = self.values.dtype.kind == "f"
        precision = np.finfo(self.values.dtype if all_floats else float)
        floats = [x for x in labels if all_floats or type(x) is float]
        if rounded := [x for x in floats if _has_lost_digits(x, precision)]:
            where = first_offender(self.name, self.values, codes == labels.index(rounded[0]))
            raise DataError(
                f"The labels of {self.name!r} are floats too long to be exact: {where}.\n"
                "  Read them from their source as text or whole numbers."
            )
        return Labelled(labels, codes)

    @cached_property
    def labels(self) -> Labelled:
        """The rows among the column's own levels: those declared, or else its labels, sorted."""
        if self.categories is None:
            return self._sorted()
        levels = list(_first_spellings(self.categories).values())
        found = self.distinct.among(self.name, levels)
        if self.ordered:
            return found
        own, present = self._sorted(), set(self.distinct.levels)
        used = [level for level in levels if level in present]
        # Any other order may be an accident of the alphabet, a join or a set.
        return replace(found, ordered=own.ordered and used == own.levels)

    def _sorted(self) -> Labelled:
        found = self.distinct
        if any(isinstance(level, str) for level in found.levels):
            return _by_spelling(found) if self.numbers is None else _by_number(found, self.numbers)
        try:
            order = np.argsort(np.fromiter(found.levels, object), kind="stable")
        except TypeError:
            return _by_spelling(found)
        return found.recoded([found.levels[at] for at in order], np.argsort(order), True)


def _has_lost_digits(label: Label, precision: np.finfo[np.floating]) -> bool:
    """Whether neighbouring whole numbers share this float, and it is no round number like 1e20."""
    if not isinstance(label, int | float) or abs(label) <= 2 ** (precision.nmant + 1):
        return False
    return bool(precision.dtype.type(f"{label:.{precision.precision - 3}g}") != label)


def _factorised(values: Array) -> tuple[list[Label], Array]:
    if values.dtype.kind in "fiubmM":
        distinct, codes = np.unique(values, return_inverse=True)
        whole = values.dtype.kind in "iub"
        return distinct.tolist() if whole else list(map(plain, distinct)), codes
    rows = values.tolist()
    labels = dict.fromkeys(rows)
    if any(getattr(label, "tzinfo", None) for label in labels):
        labels = dict.fromkeys(rows := list(map(plain, rows)))
    positions = dict(zip(labels, itertools.count()))
    codes = np.fromiter(map(positions.__getitem__, rows), np.int64, len(rows))
    return [x if type(x) is str else plain(x) for x in positions], codes


def _by_number(found: Labelled, numbers: Array) -> Labelled:
    """Numerals from a file rise by value. They stay text, unless all are plain whole numbers."""
    values = np.empty(len(found.levels))
    values[found.codes[found.codes >= 0]] = numbers[found.codes >= 0]
    texts = list(map(spelled, found.levels))
    whole = all(map(_PLAIN_WHOLE.fullmatch, texts))
    order = sorted(range(len(texts)), key=lambda at: (values[at], texts[at]))
    levels = [int(texts[at]) if whole else texts[at] for at in order]
    return found.recoded(levels, np.argsort(order), True)


def _first_spellings(labels: Sequence[Label]) -> dict[str, Label]:
    first: dict[str, Label] = {}
    for label in labels:
        first.setdefault(folded(label), label)
    return first


def _by_spelling(found: Labelled) -> Labelled:
    """Among text, 1 and "1" are one label, and so are "yes" and "YES", as first spelled."""
    keys, first = list(map(folded, found.levels)), _first_spellings(found.levels)
    truths = [str(x) for x, key in zip(found.levels, keys, strict=True) if key in TRUTHS]
    # "no" and "YES" were typed at random, which must not reorder them.
    caseless = len({(text.islower(), text.isupper()) for text in truths}) > 1
    order = sorted(first, key=lambda key: (key.casefold() * caseless, spelled(first[key])))
    ranks = {key: at for at, key in enumerate(order)}
    return found.recoded([first[key] for key in order], np.array([ranks[k] for k in keys]), False)
