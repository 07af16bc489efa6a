"""Whether a column of labels may be taken for a factor without being asked."""

from __future__ import annotations

import re

import numpy as np

from credo.columns import Labelled
from credo.columns.labels import NUMERAL, is_time
from credo.errors import DataError
from credo.formulas.reading.table import Table
from credo.graph import Array

_NUMBER_LIKE = re.compile(r"[-+−$€£\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£]?")
_RANGE = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?\+|\d+[-–]\d+")
_NO_VALUE = re.compile(r"\W*(n\W?[ad]|nan|null|none|missing|unknown|error|-?inf)?\W*|#.*", re.I)
#: With more levels, or fewer rows for each, numerals are measurements. School has K and 1 to 12.
_MOST_CODES, _ROWS_PER_CODE = 15, 3


def require_factor(name: str, table: Table) -> None:
    """Dates, and text that was meant as numbers, must not pass for a factor."""
    found, advice = table.columns[name].labels, f"If these are categories, write C({name})."
    present = found.codes >= 0
    if (
        2 * np.isin(found.codes, np.flatnonzero([*map(is_time, found.levels)])).sum()
        > present.sum()
    ):
        raise DataError(
            f"{name!r} holds dates or times, such as {str(found.levels[0])!r}.\n"
            f"  For a trend, convert them to numbers, such as days since the first. {advice}"
        )
    numeric = 2 * _rows_like(_NUMBER_LIKE, found).sum() >= present.sum()
    if numeric and (stray := stray_words(found)).any() and not _are_codes(found):
        where = table.offender(name, found.values, stray)
        raise DataError(
            f"{name!r} looks like a column of numbers, but {where} is not one.\n"
            f"  Mend it, or leave it empty if it is missing. {advice}"
        )
    if len(found.levels) > max(20, len(table) / 2):
        raise DataError(
            f"{name!r} is not numeric, and has {len(found.levels)} different values in "
            f"{len(table)} rows, such as {found.levels[0]!r}.\n"
            f"  Convert it to numbers, or give it group effects with (1 | {name}). {advice}"
        )


def stray_words(found: Labelled) -> Array:
    """The rows that look least like numbers. None do if all are plain numerals."""
    words = (found.codes >= 0) & ~_rows_like(_NUMBER_LIKE, found)
    return words if words.any() else (found.codes >= 0) & ~_rows_like(NUMERAL, found)


def _rows_like(pattern: re.Pattern[str], found: Labelled) -> Array:
    fits = [bool(pattern.fullmatch(str(level))) for level in found.levels]
    return np.array([*fits, False])[found.codes]


def _are_codes(found: Labelled) -> bool:
    """Whether they are a few repeated labels, such as 0, 1, 2, 3+ or K, 1, 2."""
    counts = np.bincount(found.codes[found.codes >= 0])
    if len(counts) > min(_MOST_CODES, counts.sum() / _ROWS_PER_CODE):
        return False
    return all(
        NUMERAL.fullmatch(text)
        or _RANGE.fullmatch(text)
        or (count > 1 and not _NO_VALUE.fullmatch(text) and not _NUMBER_LIKE.fullmatch(text))
        for text, count in zip(map(str, found.levels), counts, strict=True)
    )
