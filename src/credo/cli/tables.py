"""From a file to the columns that a formula uses, each as numbers or as labels."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from credo.cli import files
from credo.errors import DataError, first_offender
from credo.formulas.columns import require_columns

_MISSING = ("na", "n/a", "#n/a", "nan", "null", "<na>")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
_HEADER_WITHIN = 100
#: A number by its decimal mark. Thousands may be set apart by the other mark or by spaces.
_NUMBERS = {
    mark: f"[-+−]?(?:(?:[1-9][0-9]{{0,2}}(?:[{other}' \xa0\u202f][0-9]{{3}})+|[0-9]+)"
    f"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    for mark, other in ((".", ","), (",", "."))
}


def read_table(
    options: Namespace, wanted: Sequence[str], labels: Collection[str], every: bool
) -> Any:
    """The `wanted` columns of the file, or `every` one. Those among `labels` stay text."""
    path: Path = options.data
    decimal, semicolons = options.decimal, False
    if path.suffix.lower() in files.PARQUET:
        return files.read_parquet(path)
    if path.suffix.lower() in files.WORKBOOKS:
        grid = files.read_workbook(path, options.sheet, decimal or ".")
    else:
        grid, semicolons = files.read_delimited(path, options.encoding)
    columns = _columns(path, grid, wanted, every)
    missing = [text.strip().lower() for text in options.na or _MISSING]
    columns = {n: c.mask(c.str.lower().isin(["", *missing])) for n, c in columns.items()}
    readings = {n: _readings(c) for n, c in columns.items() if n not in labels}
    # The marks that some column leaves no doubt about.
    marks = {mark for each in readings.values() if len(each) == 1 for mark in each}
    decimal = decimal or (marks.pop() if len(marks) == 1 else None)
    # Semicolons come from countries where 1.234 is a whole number.
    doubts = "[,.]" if semicolons else ","
    return {
        name: _typed(name, cells, readings.get(name, {}), decimal, doubts).to_numpy()
        for name, cells in columns.items()
    }


def _columns(path: Path, grid: Any, wanted: Sequence[str], every: bool) -> dict[str, Any]:
    """The cells below the header, which is the row that has the formula's names."""
    grid = grid.fillna("").astype(str).apply(lambda cells: cells.str.strip().str.normalize("NFC"))
    filled = (grid != "").any(axis=1)
    # In a file of one column, an empty line before the end is a missing value.
    grid = grid[filled if grid.shape[1] > 1 else filled[::-1].cummax()[::-1]]
    top = grid.head(_HEADER_WITHIN).to_numpy().tolist()
    if not top:
        raise DataError(f"{path} is empty.")
    at = max(range(len(top)), key=lambda i: (len({*wanted} & {*top[i]}), sum(map(bool, top[i]))))
    names = [name for name in top[at] if name]
    try:
        require_columns(names if every else (), names)
        require_columns(wanted, names)
    except DataError as error:
        advice = "It needs a header, and as many fields in every line."
        if path.suffix.lower() in files.WORKBOOKS:
            advice = "If the table is on another sheet, name it with --sheet."
        raise DataError(f"In {path}: {error}\n  {advice}") from None
    below = grid.iloc[at + 1 :].reset_index(drop=True)
    if len(below) and below.iloc[-1, 0].lower().rstrip(":") in _TOTALS:
        raise DataError(f"The last row of {path} is {below.iloc[-1, 0]!r}, not data. Delete it.")
    return {name: below.iloc[:, top[at].index(name)] for name in (names if every else wanted)}


def _readings(cells: Any) -> dict[str, Any]:
    """The numbers under each decimal mark that makes sense of most cells; NaN for the rest."""
    found = {}
    for mark, pattern in _NUMBERS.items():
        numbers = cells[cells.str.fullmatch(pattern, na=False)].str.replace("−", "-")
        plain = numbers.str.replace(f"[^-+0-9eE{mark}]", "", regex=True).str.replace(",", ".")
        found[mark] = plain.astype(float).reindex(cells.index)
    most = max(numbers.count() for numbers in found.values())
    if 2 * most < cells.count():
        return {}
    return {mark: numbers for mark, numbers in found.items() if numbers.count() == most}


def _typed(
    name: str, cells: Any, readings: Mapping[str, Any], decimal: str | None, doubts: str
) -> Any:
    if not readings:
        return cells
    numbers = readings.get(decimal or ".", next(iter(readings.values())))
    if decimal is None and len(readings) > 1:
        doubtful = cells.str.contains(doubts, na=False) & numbers.notna()
        if doubtful.any():
            raise DataError(
                f"In {first_offender(name, cells.to_numpy(), doubtful)}, the mark may set off "
                "decimals or thousands.\n  Say which: --decimal , or --decimal ."
            )
    if numbers.count() == cells.count():
        return numbers
    # A stray word: the formula knows whether that is an error, and can then name its row.
    return pd.Series(cells.astype(object).where(numbers.isna(), numbers.map("{:.15g}".format)))
