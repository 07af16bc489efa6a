"""Cells of text as columns: which are missing, and the numbers that they spell."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from credo.columns import Column
from credo.columns.labels import TRUTHS
from credo.errors import DataError, first_offender
from credo.graph import Array

#: A number by its decimal mark. Thousands may be set apart by the other mark or by spaces.
_NUMBERS = {
    mark: re.compile(
        f"[-+−]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}' \xa0\u202f][0-9]{{3}})+)"
        f"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )
    for mark, other in ((".", ","), (",", "."))
}
#: Among numbers they count in any case. Among labels, Na is sodium and Nan a name.
_MISSING = {"", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"}
_ANY_CASE = {text.lower() for text in _MISSING}
#: What a cell holds whose formula was never calculated.
UNCALCULATED = "#UNCALCULATED!"
_ERRORS = {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
_CODE = re.compile(r"[A-Z]{2,5}")
_SHORTENED = re.compile(r"\d[.,]\d{4,}[eE]\+(1[1-9]|2\d)")


@dataclass(frozen=True)
class Dialect:
    """What the options and the kind of file say about its cells."""

    decimal: str | None
    #: The spellings of a missing value, if they are not the usual ones.
    missing: Sequence[str] | None
    semicolons: bool
    workbook: bool


def typed_columns(
    texts: Mapping[str, list[str]], labels: Collection[str], dialect: Dialect
) -> dict[str, Column]:
    """Each keeps its text beside its numbers. Those among `labels` need not spell numbers."""
    cells = {name: _Cells.of(name, each, dialect.missing) for name, each in texts.items()}
    # The marks that some column of numbers leaves no doubt about.
    readings = [each.readings for name, each in cells.items() if name not in labels]
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    decimal = dialect.decimal or (marks.pop() if len(marks) == 1 else None)
    columns = {}
    for name, each in cells.items():
        numbers = None
        if name in labels:
            each.refuse(
                set(filter(_SHORTENED.fullmatch, set(texts[name]))),
                "a spreadsheet has rounded a long label",
                "Store such labels as text.",
            )
            with contextlib.suppress(DataError):
                numbers = each.numbers(decimal or ".", dialect)
        else:
            numbers = each.numbers(decimal, dialect)
        columns[name] = Column(name, each.texts, ~each.texts.astype(bool), numbers)
    return columns


@dataclass(frozen=True)
class _Cells:
    name: str
    #: None where it is missing.
    texts: Array
    #: The numbers under each decimal mark that makes sense of most cells; NaN for the rest.
    readings: Mapping[str, Array]

    @classmethod
    def of(cls, name: str, texts: list[str], missing: Sequence[str] | None) -> _Cells:
        distinct = set(texts)
        any_case = {"", *(text.strip().lower() for text in missing or _ANY_CASE)}
        absent = {text for text in distinct if text.lower() in any_case}
        readings = _readings(_without(texts, absent), distinct - absent)
        if not (missing or readings):
            absent &= _MISSING
        cells, present = cls(name, _without(texts, absent), readings), distinct - absent
        if not missing and "NA" in absent and _are_codes(present):
            raise DataError(
                f"In row {texts.index('NA')} of {name!r}, NA may be missing, or a code like the "
                "others.\n  Say which: --na NA, or --na '' to keep it as a label."
            )
        cells.refuse(present & _ERRORS, "a formula failed", "Mend it, or leave the cell empty.")
        advice = "Open the workbook in a spreadsheet, and save it again."
        cells.refuse(present & {UNCALCULATED}, "a formula has no value yet", advice)
        return cells

    def refuse(self, bad: Collection[str], reason: str, advice: str) -> None:
        if bad:
            where = first_offender(self.name, self.texts, [text in bad for text in self.texts])
            raise DataError(f"In {where}, {reason}.\n  {advice}")

    def numbers(self, decimal: str | None, dialect: Dialect) -> Array | None:
        """None if some cell is a word. The formula knows whether that is an error."""
        if not self.readings:
            return None
        numbers = self.readings.get(decimal or ".", next(iter(self.readings.values())))
        read = ~np.isnan(numbers)
        if decimal is None and len(self.readings) > 1:
            self.refuse(
                _doubtful(set(self.texts[read]), dialect),
                "the mark may set off decimals or thousands",
                "Say which: --decimal , or --decimal .",
            )
        if read.sum() == np.count_nonzero(self.texts):
            return numbers
        mixed = ~read & [any(p.fullmatch(x or "") for p in _NUMBERS.values()) for x in self.texts]
        if mixed.any():
            where = first_offender(self.name, self.texts, mixed)
            raise DataError(f"{self.name!r} mixes decimal marks: {where} differs from the rest.")
        return None


def _doubtful(numerals: set[str], dialect: Dialect) -> set[str]:
    """Of numerals that either mark makes sense of, those that the reader must not guess at.

    1.234 is a decimal, unless it comes between semicolons or beside a bare number such as 987.
    """
    bare = not dialect.workbook and any(len(x) > 1 and x.isdecimal() for x in numerals)
    return {x for x in numerals if "," in x or ("." in x and (bare or dialect.semicolons))}


def _are_codes(labels: set[str]) -> bool:
    return len(labels) > 1 and all(_CODE.fullmatch(x) and x.lower() not in TRUTHS for x in labels)


def _without(texts: list[str], absent: Collection[str]) -> Array:
    return np.array(
        [None if text in absent else text for text in texts] if absent else texts, object
    )


def _readings(cells: Array, distinct: set[str]) -> dict[str, Array]:
    if distinct and not any(any(map(p.fullmatch, distinct)) for p in _NUMBERS.values()):
        return {}
    rows = np.flatnonzero(cells)
    texts = cells[rows].tolist()
    whole = [mark for mark, pattern in _NUMBERS.items() if all(map(pattern.fullmatch, distinct))]
    fitting = dict.fromkeys(whole, rows) or {
        mark: rows[list(map(bool, map(pattern.fullmatch, texts)))]
        for mark, pattern in _NUMBERS.items()
    }
    most = max(map(len, fitting.values()))
    found = {}
    for mark, at in fitting.items():
        if len(at) == most and 2 * most >= len(rows):
            plain = re.sub(f"[^-+0-9eE{mark}\n]", "", "\n".join(cells[at]).replace("−", "-"))
            found[mark] = np.full(len(cells), np.nan)
            found[mark][at] = list(map(float, plain.replace(",", ".").split()))
    return found
