"""A sheet of a workbook as the cells of text that it would be saved as in CSV."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from credo.cli.cells import UNCALCULATED
from credo.errors import DataError, quoted
from credo.graph import Array

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def read_sheet(path: Path, sheet: str | None, decimal: str) -> Array:
    """The named sheet, or else the first visible one. Numbers get the `decimal` mark."""
    import python_calamine as calamine

    try:
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        visible = [
            each.name
            for each in book.sheets_metadata
            if each.visible == calamine.SheetVisibleEnum.Visible
            and each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        if (name := sheet or next(iter(visible), "")) not in book.sheet_names:
            lacks = f"sheet {sheet!r}" if sheet else "visible sheet"
            raise DataError(f"{path} has no {lacks}. Its sheets are {quoted(book.sheet_names)}.")
        found = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = found.to_python(skip_empty_area=False, preserve_errors=True)
        blanks = np.array([*_uncalculated(path, name)], int).reshape(-1, 2)
    except (calamine.CalamineError, ElementTree.ParseError, zipfile.BadZipFile, KeyError) as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}.") from None
    texts = np.array([[_text(cell, decimal) for cell in row] for row in rows], object, ndmin=2)
    grid = np.full(np.maximum(texts.shape, blanks.max(axis=0, initial=0) + 1), "", object)
    grid[: texts.shape[0], : texts.shape[1]] = texts
    grid[*blanks.T] = UNCALCULATED
    return grid[:, np.argmax(grid.astype(bool).any(axis=0)) :]


def _text(cell: object, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell))  # An error, such as #DIV/0!, has a value.
    exact = cell.is_integer() and abs(cell) < 2**53
    text = str(int(cell)) if exact else f"{cell:.16e}" if cell.is_integer() else repr(cell)
    return text.replace(".", decimal)


def _uncalculated(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """The row and column of each formula that a program wrote and no spreadsheet has opened.

    Calamine reads such a cell as empty, or as the 0 that XlsxWriter puts in its place.
    """
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        ids = {each.get("name"): each.get(_RELATION) for each in book.iterfind(".//{*}sheet")}
        target = {each.get("Id"): each.attrib["Target"] for each in relations}[ids[sheet]]
        content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"[<:]f[ >/]", content):
        return
    stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    for cell in ElementTree.fromstring(content).iterfind(".//{*}c[{*}f]"):
        value = cell.findtext("{*}v")
        if (not value and cell.get("t") != "str") or (stale and value == "0"):
            letters = cell.attrib["r"].rstrip("0123456789")
            column = sum((ord(x) - 64) * 26**at for at, x in enumerate(reversed(letters)))
            yield int(cell.attrib["r"][len(letters) :]) - 1, column - 1
