"""Files as the libraries read them: a frame from Parquet, and otherwise a grid of cells."""

from __future__ import annotations

import codecs
import contextlib
import glob
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from credo.errors import DataError
from credo.graph import Array

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_LINE_END, _BLANK_LINE = re.compile(r"\r+\n?"), re.compile(r"(?m)^(?:[^\S\n]|[,;])+$")
_CSV_OPTIONS = (
    "header = false, all_varchar = true, comment = '', quote = '\"', escape = '\"', "
    "sample_size = -1, hive_partitioning = false"
)


def read_parquet(path: Path) -> Any:
    path.open("rb").close()  # The system's own words for a file that cannot be opened.
    with _duckdb(path, path) as (query, name):
        return query(f"FROM read_parquet({name}, hive_partitioning = false)").df()


def read_workbook(path: Path, sheet: str | None, decimal: str) -> Array:
    """Numeric cells are spelled with the `decimal` mark, like numbers that were typed as text."""
    import python_calamine

    try:
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(f"{path} has no sheet {sheet!r}. Its sheets are {book.sheet_names}.")
        name = sheet or book.sheet_names[0]
        cells = book.get_sheet_by_name(name, load_merged_cells=False).to_python()
    except python_calamine.CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}.") from None
    return np.array([[_text(cell, decimal) for cell in row] for row in cells], object, ndmin=2)


def _text(cell: Any, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal)


def read_text(path: Path, encoding: str | None) -> str:
    """The file's text, with plain line ends."""
    import charset_normalizer

    try:
        encodings = [codecs.lookup(encoding).name] if encoding else ["utf_8", "utf_16", "cp1252"]
    except LookupError:
        raise DataError(f"There is no encoding called {encoding!r}.") from None
    text = charset_normalizer.from_bytes(
        path.read_bytes(),
        cp_isolation=[name.removesuffix("-sig") for name in encodings],  # It skips a mark anyway.
        preemptive_behaviour=False,
        # Judge by valid bytes, not by looks: Chinese in UTF-8 can look like good Windows-1252.
        steps=1,
        chunk_size=1,
        threshold=100,
    ).best()
    if text is None or "\0" in str(text):
        raise DataError(f"{path} is not text in {' or '.join(encodings)}. Give its --encoding.")
    return _BLANK_LINE.sub("", _LINE_END.sub("\n", str(text)))


def split_text(path: Path, text: str, delimiter: str | None, headed: bool) -> tuple[Array, bool]:
    """The cells of the file's text, and whether semicolons separate them.

    If it is `headed`, DuckDB may not skip the first line, as it would to split 1,5;2,5 at commas.
    """
    options = _CSV_OPTIONS + f", delim = '{delimiter}'" * bool(delimiter) + ", skip = 0" * headed
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table.csv")
        copy.write_text(text, "utf-8", newline="")
        with _duckdb(path, copy) as (query, name):
            columns = query(f"FROM read_csv({name}, {options})").fetchnumpy().values()
            sniff = f"SELECT Delimiter FROM sniff_csv({name}, {options})"
            semicolons = ";" in text and query(sniff).fetchone() == (";",)
    return np.stack([np.ma.filled(column, "") for column in columns], axis=1), semicolons


@contextlib.contextmanager
def _duckdb(shown: Path, path: Path) -> Iterator[tuple[Any, str]]:
    """What runs a query, and the path as a literal: a bound parameter would load pandas."""
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False}
    name = glob.escape(str(path.resolve())).replace("'", "''")
    try:
        with duckdb.connect(config=offline) as connection:
            yield connection.execute, f"'{name}'"
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].replace(str(path.resolve()), str(shown))
        raise DataError(f"{shown} cannot be read as a table: {reason}") from None
