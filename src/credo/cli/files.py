"""Files as the libraries read them: a frame from Parquet, and a grid of cells from text."""

from __future__ import annotations

import codecs
import glob
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from credo.errors import DataError
from credo.formulas.reading.table import Frame, require_columns
from credo.graph import Array

PARQUET = (".parquet", ".pq")
_LINE_END, _BLANK_LINE = re.compile(r"\r+\n?"), re.compile(r"(?m)^(?:[^\S\n]|[,;])+$")
#: Bytes do not say which of these they are in, so a file must read alike in all of them.
_LATIN = ("cp1252", "cp1250", "cp1254", "cp1257", "iso8859_2")
_CSV_OPTIONS = (
    "header = false, all_varchar = true, comment = '', quote = '\"', escape = '\"', "
    "sample_size = -1, hive_partitioning = false"
)


def read_parquet(path: Path, wanted: Sequence[str] | None) -> Frame:
    """By Arrow, which alone keeps the order of categories. Without `wanted`, every column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            stored = pq.ParquetFile(file)
            require_columns(wanted or (), stored.schema_arrow.names)
            table = stored.read(wanted)
    except pa.ArrowException as error:
        raise DataError(f"{path} cannot be read as a table: {error}") from None
    metadata = table.schema.metadata or {}
    # Only pandas and R declare levels without an order. Other writers list them as they come.
    declares = b"pandas" in metadata or b"r" in metadata
    index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type) and not (column.type.ordered or declares):
            column = column.cast(column.type.value_type)
        if wanted or name not in index:
            columns[name] = column
    return columns


def read_text(path: Path, encoding: str | None) -> str:
    """The file's text, with plain line ends."""
    import charset_normalizer

    try:
        encodings = [codecs.lookup(encoding).name] if encoding else ["utf_8", "utf_16", *_LATIN]
    except LookupError:
        raise DataError(f"There is no encoding called {encoding!r}.") from None
    readings = charset_normalizer.from_bytes(
        path.read_bytes(),
        cp_isolation=[name.removesuffix("-sig") for name in encodings],  # It skips a mark anyway.
        preemptive_behaviour=False,
        # Judge by valid bytes, not by looks: Chinese in UTF-8 can look like good Windows-1252.
        steps=1,
        chunk_size=1,
        threshold=100,
    )
    text = readings.best()
    if text is None or "\0" in str(text):
        raise DataError(f"{path} is not text in {encoding or 'UTF-8'}. Give its --encoding.")
    if not encoding and text.encoding in _LATIN and set(_LATIN) - set(text.could_be_from_charset):
        raise DataError(
            f"{path} is not UTF-8, and its letters depend on its encoding.\n"
            "  Give --encoding cp1252 for Western European Windows, or another such as cp1250, "
            "cp1251, mac_roman, gbk or shift_jis."
        )
    return _BLANK_LINE.sub("", _LINE_END.sub("\n", str(text)))


def split_text(path: Path, text: str, delimiter: str | None, headed: bool) -> tuple[Array, bool]:
    """The cells of the file's text, and whether semicolons separate them.

    If it is `headed`, DuckDB may not skip the first line, as it would to split 1,5;2,5 at commas.
    """
    import duckdb

    options = _CSV_OPTIONS + f", delim = '{delimiter}'" * bool(delimiter) + ", skip = 0" * headed
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config={"autoinstall_known_extensions": False}) as connection,
    ):
        copy = Path(folder, "table.csv").resolve()
        copy.write_text(text, "utf-8", newline="")
        # A bound parameter would load pandas.
        source = "'" + glob.escape(str(copy)).replace("'", "''") + f"', {options}"
        try:
            columns = connection.execute(f"FROM read_csv({source})").fetchnumpy().values()
            sniff = f"SELECT Delimiter FROM sniff_csv({source})"
            semicolons = ";" in text and connection.execute(sniff).fetchone() == (";",)
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].replace(str(copy), str(path))
            raise DataError(f"{path} cannot be read as a table: {reason}") from None
    return np.stack([np.ma.filled(column, "") for column in columns], axis=1), semicolons
