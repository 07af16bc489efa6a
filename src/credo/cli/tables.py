"""From a file to the columns that a formula uses, each as numbers or as labels."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from argparse import Namespace
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from credo.cli import files, workbooks
from credo.cli.cells import Dialect, typed_columns
from credo.errors import DataError
from credo.formulas.reading.table import Frame, require_columns
from credo.graph import Array

_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
_HEADER_WITHIN = 100
_EDGE = r'[,;\t|"]'


def read_table(
    options: Namespace, wanted: Sequence[str], labels: Collection[str], every: bool
) -> Frame:
    """The `wanted` columns of the file, or `every` one. The formula reads `labels` as labels."""
    path: Path = options.data
    if path.suffix.lower() in files.PARQUET:
        return files.read_parquet(path, None if every else wanted)
    if workbook := path.suffix.lower() in workbooks.SUFFIXES:
        grid = workbooks.read_sheet(path, options.sheet, options.decimal or ".")
        texts, semicolons = _columns(path, grid, wanted, every), False
    else:
        texts, semicolons = _delimited_columns(options, wanted, every)
    return typed_columns(texts, labels, Dialect(options.decimal, options.na, semicolons, workbook))


def _delimited_columns(
    options: Namespace, wanted: Sequence[str], every: bool
) -> tuple[dict[str, list[str]], bool]:
    path, text = options.data, files.read_text(options.data, options.encoding)
    table = _from_header(text, wanted)
    try:
        grid, semicolons = files.split_text(path, table or text, options.delimiter, bool(table))
        return _columns(path, grid, wanted, every), semicolons
    except DataError:
        ragged = _first_ragged_line(text, wanted)
        if ragged is None:
            raise
    line, fields, names = ragged
    advice = "Give every line as many fields as the header, and close every quote."
    found = f"{fields} field{'s' * (fields > 1)}, not {names}" if fields else "a stray quote"
    raise DataError(f"Line {line} of {path} has {found}.\n  {advice}")


def _from_header(text: str, wanted: Sequence[str]) -> str | None:
    """The text from the line that has the formula's names, if one has any."""
    cells = [re.compile(rf"(^|{_EDGE})\s*{re.escape(name)}\s*($|{_EDGE})") for name in wanted]
    lines = text.split("\n", _HEADER_WITHIN)
    scores = [
        (sum(bool(cell.search(line)) for cell in cells), len(re.findall(_EDGE, line)))
        for line in _tidied(lines[:_HEADER_WITHIN])
    ]
    at = scores.index(max(scores))
    within_quotes = "".join(lines[:at]).count('"') % 2
    return "\n".join(lines[at:]) if scores[at][0] and not within_quotes else None


def _first_ragged_line(text: str, wanted: Sequence[str]) -> tuple[int, int, int] | None:
    """Its number, its fields (0 if it cannot be split) and the header's. DuckDB does not say."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        names, line = 0, 1
        try:
            for row in reader:
                if names and row and len(row) != names:
                    return line, len(row), names
                if not names and wanted and {*wanted} <= {*_tidied(row)}:
                    names = len(row)
                line = reader.line_num + 1
        except csv.Error:
            if names:
                return line, 0, names
    return None


def _tidied(cells: Iterable[str]) -> list[str]:
    return [c if c.isascii() else unicodedata.normalize("NFC", c) for c in map(str.strip, cells)]


def _width(row: Sequence[str]) -> int:
    return max((at + 1 for at, cell in enumerate(row) if cell), default=0)


def _without_empty_rows(grid: Array) -> Array:
    empty = np.ones(len(grid), bool)
    for column in grid.T:
        empty[empty] = [not cell.strip() for cell in column[empty]]
    if grid.shape[1] == 1:  # There, an empty line before the end is a missing value.
        empty = np.logical_and.accumulate(empty[::-1])[::-1]
    return grid[~empty]


def _columns(path: Path, grid: Array, wanted: Sequence[str], every: bool) -> dict[str, list[str]]:
    """The cells below the header, which is the row that has the formula's names."""
    grid = _without_empty_rows(grid)
    top = [_tidied(row) for row in grid[:_HEADER_WITHIN]]
    if not top:
        raise DataError(f"{path} is empty.")
    at = max(range(len(top)), key=lambda i: (len({*wanted} & {*top[i]}), _width(top[i])))
    names, below = [name for name in top[at] if name], grid[at + 1 :]
    try:
        require_columns(names if every else (), names)
        require_columns(wanted, names)
    except DataError as error:
        advice = "The file needs a header that has the formula's names, or its --delimiter."
        if path.suffix.lower() in workbooks.SUFFIXES:
            advice = "If the table is on another sheet, name it with --sheet."
        raise DataError(f"In {path}: {error}\n  {advice}") from None
    if len(below) and (last := below[-1, 0].strip()).lower().rstrip(":") in _TOTALS:
        raise DataError(f"The last row of {path} is {last!r}, not data. Delete it.")
    return {name: _tidied(below[:, top[at].index(name)]) for name in (names if every else wanted)}
