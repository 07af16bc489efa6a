"""Find labels among levels that may have another type, as 7 among "007", "008"."""

from __future__ import annotations

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from credo.columns.labels import Label, aliases, denoted, is_time, listed, spelled, storable
from credo.errors import DataError
from credo.graph import Array


class GroupLabel(tuple[Label, ...]):
    """A row's label in each variable of a grouping such as a:b. Its level is the text "x:y"."""

    def __str__(self) -> str:
        if len(self) == 1:
            return spelled(self[0])
        return ":".join(re.sub(r"([:\\])", r"\\\1", spelled(part)) for part in self)

    def __repr__(self) -> str:
        return repr(self[0] if len(self) == 1 else str(self))

    @property
    def level(self) -> Label:
        return storable(self[0]) if len(self) == 1 else str(self)

    @classmethod
    def split(cls, level: Label) -> GroupLabel:
        parts = re.findall(r"((?:\\.|[^:\\])*):", f"{level}:", re.DOTALL)
        return cls(re.sub(r"\\(.)", r"\1", part) for part in parts)


def match(name: str, labels: Sequence[Label], levels: Sequence[Label]) -> Array:
    """The position of each distinct label among the levels, or -1. A doubtful one is an error."""
    lookup = _Levels(name, levels, labels)
    return np.fromiter(map(lookup.find, labels), np.int64, len(labels))


def position(name: str, levels: Sequence[Label], label: Label) -> int:
    """The position of a label that must be a level."""
    if (at := int(match(name, [label], levels)[0])) < 0:
        raise DataError(f"{name!r} has no level {label!r}. Its levels are {listed(levels)}.")
    return at


def ungrouped(name: str, labels: Sequence[GroupLabel], levels: Sequence[Label]) -> list[Label]:
    """Each as a single label. Those of several variables are matched one variable at a time."""
    if len(labels[0]) == 1:
        return [label[0] for label in labels]
    known = zip(*map(GroupLabel.split, levels), strict=True)
    parts = []
    for asked, fitted in zip(zip(*labels, strict=True), known, strict=True):
        distinct, own = list(dict.fromkeys(asked)), list(dict.fromkeys(fitted))
        pairs = zip(distinct, match(name, distinct, own), strict=True)
        respelled = {label: own[at] for label, at in pairs if at >= 0}
        parts.append([respelled.get(label, label) for label in asked])
    return [str(GroupLabel(each)) for each in zip(*parts, strict=True)]


class _Levels:
    def __init__(self, name: str, levels: Sequence[Label], asked: Sequence[Label]) -> None:
        self.name, self.levels, self.asked = name, levels, set(asked)
        self.exact = {level: at for at, level in enumerate(levels)}
        self.numerals: dict[int, Label] = {}

    @cached_property
    def by_alias(self) -> dict[Label, list[int]]:
        found = defaultdict(list)
        for at, level in enumerate(self.levels):
            for alias in aliases(level):
                found[alias].append(at)
        return dict(found)

    @cached_property
    def date_forms(self) -> set[str]:
        return set(map(_date_form, self.levels)) - {""}

    def find(self, label: Label) -> int:
        if label in self.exact:
            return self.exact[label]
        found = sorted({at for alias in aliases(label) for at in self.by_alias.get(alias, ())})
        alike = [self.levels[at] for at in found]
        if alike and all(map(is_numeral, (label, *alike))):
            # Codes such as "1.1" and "1.10" differ, but "7" may be what a float left of "007".
            value = denoted(label)
            if label not in (f"{value}", f"{value}.0") or not self.asked.isdisjoint(alike):
                return -1
            raise self._doubt(label, f"may be {listed(alike)} with its spelling changed")
        if len(found) > 1:
            raise self._doubt(label, f"could be any of {listed(alike)}")
        if not found:
            self._require_comparable(label)
            return -1
        if is_numeral(label) and (rival := self.numerals.setdefault(found[0], label)) != label:
            raise self._doubt(label, f"differs from {rival!r}, yet both stand for {alike[0]!r}")
        return found[0]

    def _require_comparable(self, label: Label) -> None:
        """A date that cannot be compared with the levels may well be one of them."""
        form = _date_form(label)
        if not self.date_forms:
            if isinstance(label, dt.date) and self.levels:
                raise self._doubt(label, f"is a date, unlike the levels {listed(self.levels)}")
        elif form not in self.date_forms and (form or not isinstance(denoted(label), str)):
            example = next(filter(_date_form, self.levels))
            raise self._doubt(label, f"cannot be compared with dates such as {example!r}")

    def _doubt(self, label: Label, reason: str) -> DataError:
        return DataError(
            f"The label {label!r} of {self.name!r} {reason}.\n"
            "  Give labels in the type and spelling that the levels have."
        )


def is_numeral(label: Label) -> bool:
    return (
        isinstance(label, str)
        and isinstance(denoted(label), int | float)
        and not label.strip().isalpha()  # True and false stand for numbers too.
    )


def _date_form(label: Label) -> str:
    """Dates of different forms cannot be compared: with a time zone, without, or as 1/3/2024."""
    if not is_time(label):
        return ""
    if isinstance(value := denoted(label), dt.datetime):
        return "zoned" if value.tzinfo else "local"
    return "duration" if isinstance(value, dt.timedelta) else re.sub(r"\w+", "0", spelled(label))
