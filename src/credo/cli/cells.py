"""Columns of text as numbers, with either decimal mark, or as labels."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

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


@dataclass(frozen=True)
class Cells:
    """A column's text, with None where it is missing."""

    texts: Array
    #: The numbers under each decimal mark that makes sense of most cells; NaN for the rest.
    readings: Mapping[str, Array]

    @classmethod
    def of(cls, texts: list[str], missing: Collection[str], is_label: bool) -> Cells:
        cells = np.array([None if text.lower() in missing else text for text in texts], object)
        return cls(cells, {} if is_label else _readings(cells))

    def typed(self, name: str, decimal: str | None, doubts: str) -> Array:
        """Without a `decimal` mark, a number that two readings fit must have none of `doubts`."""
        if not self.readings:
            return self.texts
        numbers = self.readings.get(decimal or ".", next(iter(self.readings.values())))
        read = ~np.isnan(numbers)
        if decimal is None and len(self.readings) > 1:
            marked = [any(mark in (text or "") for mark in doubts) for text in self.texts]
            doubtful = read & np.array(marked, bool)
            if doubtful.any():
                raise DataError(
                    f"In {first_offender(name, self.texts, doubtful)}, the mark may set off "
                    "decimals or thousands.\n  Say which: --decimal , or --decimal ."
                )
        if read.sum() == np.count_nonzero(self.texts):
            return numbers
        mixed = ~read & [any(p.fullmatch(x or "") for p in _NUMBERS.values()) for x in self.texts]
        if mixed.any():
            where = first_offender(name, self.texts, mixed)
            raise DataError(f"{name!r} mixes decimal marks: {where} differs from the rest.")
        # A stray word: the formula knows whether that is an error, and can then name its row.
        return np.where(read, np.array([f"{x:.15g}" for x in numbers], object), self.texts)


def _readings(cells: Array) -> dict[str, Array]:
    rows = np.flatnonzero(cells)
    texts = cells[rows].tolist()
    whole = [mark for mark, pattern in _NUMBERS.items() if all(map(pattern.fullmatch, texts))]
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
