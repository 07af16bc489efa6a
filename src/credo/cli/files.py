"""Files as the libraries read them: a frame from Parquet, and otherwise a grid of cells."""

from __future__ import annotations

import codecs
import glob
import re
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from credo.errors import DataError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_LINE_END, _BLANK_LINE = re.compile(r"\r+\n?"), re.compile(r"(?m)^ +$")


def read_parquet(path: Path) -> pd.DataFrame:
    path.open("rb").close()  # The system's own words for a file that cannot be opened.
    return _query(path, "FROM read_parquet(?, hive_partitioning = false)", path)


def read_workbook(path: Path, sheet: str | None, decimal: str) -> pd.DataFrame:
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
    return pd.DataFrame([[_text(cell, decimal) for cell in row] for row in cells], dtype=object)


def _text(cell: Any, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal)


def read_delimited(path: Path, encoding: str | None) -> tuple[pd.DataFrame, bool]:
    """The cells, and whether semicolons separate them."""
    import charset_normalizer

    try:
        encodings = [codecs.lookup(encoding).name] if encoding else ["utf_8", "utf_16", "cp1252"]
    except LookupError:
        raise DataError(f"There is no encoding called {encoding!r}.") from None
    text = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=encodings, threshold=100, preemptive_behaviour=False
    ).best()
    if text is None or "\0" in str(text):
        raise DataError(f"{path} is not text in {' or '.join(encodings)}. Give its --encoding.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table.csv")
        copy.write_text(_BLANK_LINE.sub("", _LINE_END.sub("\n", str(text))), "utf-8", newline="")
        arguments = (
            "(?, header = false, all_varchar = true, comment = '', quote = '\"', "
            "escape = '\"', sample_size = -1, hive_partitioning = false)"
        )
        grid = _query(path, f"FROM read_csv{arguments}", copy)
        sniff = f"SELECT Delimiter FROM sniff_csv{arguments}"
        return grid, ";" in str(text) and _query(path, sniff, copy).iloc[0, 0] == ";"


def _query(shown: Path, query: str, path: Path) -> pd.DataFrame:
    import duckdb

    offline: Any = {"autoinstall_known_extensions": False}
    try:
        with duckdb.connect(config=offline) as connection:
            return connection.execute(query, [glob.escape(str(path.resolve()))]).df()
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].replace(str(path.resolve()), str(shown))
        raise DataError(f"{shown} cannot be read as a table: {reason}") from None
