"""From a file of neighbour pairs to a map."""

from __future__ import annotations

import unicodedata
from argparse import Namespace
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from credo.cli import files, workbooks
from credo.cli.cells import Dialect, typed_columns
from credo.columns import Label, read_column
from credo.columns.labels import denoted
from credo.errors import DataError, ModelError
from credo.formulas.formula import Formula
from credo.formulas.reading.table import Frame
from credo.formulas.terms.areas import Areas

Neighbours = dict[Label, list[Label]]


def read_maps(options: Namespace, formula: Formula, frame: Frame | None) -> dict[str, Neighbours]:
    """Those that `--graph NAME=FILE` gives. `frame` is the table, if it is in memory."""
    columns = {term.map: term.area.name for term in formula.specials if isinstance(term, Areas)}
    paths = {}
    for given in options.graph:
        name, _, path = given.partition("=")
        if name not in columns:
            raise ModelError(
                f"--graph takes NAME=FILE, for a term car(area, 'NAME'), not {given!r}."
            )
        paths[name] = Path(path)
    for name in (name for name in columns if name not in paths):
        raise ModelError(f"The formula needs a map: --graph {name}=FILE, with pairs of neighbours.")
    maps = {}
    for name, column in columns.items():
        areas = [] if frame is None else read_column(column, frame[column]).distinct.levels
        maps[name] = _neighbours(paths[name], set(map(denoted, areas)), options)
    return maps


def _neighbours(path: Path, areas: Collection[Label], options: Namespace) -> Neighbours:
    """Each row has two neighbours, or an area that has none."""
    rows = _below_header([row for row in _cells(path, options) if any(row)], areas)
    columns = [column for column in zip(*rows, strict=True) if any(column)]
    if len(columns) != 2:
        raise DataError(
            f"{path} must have two columns, with a pair of neighbours in each row, but it has "
            f"{len(columns)}.\n  Leave the second empty for an area that has no neighbour."
        )
    name, dialect = str(path), Dialect(options.decimal, options.na, False, False)
    ends = typed_columns({name: [*columns[0], *columns[1]]}, [name], dialect)[name].labels.values
    neighbours: Neighbours = {}
    for pair in ends.reshape(2, -1).T.tolist():
        if present := [area for area in pair if area is not None]:
            neighbours.setdefault(present[0], []).extend(present[1:])
    return neighbours


def _cells(path: Path, options: Namespace) -> list[list[str]]:
    if path.suffix.lower() in workbooks.SUFFIXES:
        grid = workbooks.read_sheet(path, None, options.decimal or ".")
    else:
        grid = files.split_text(path, files.read_text(path, options.encoding), None, False)[0]
    return [[unicodedata.normalize("NFC", cell.strip()) for cell in row] for row in grid]


def _below_header(rows: Sequence[list[str]], areas: Collection[Label]) -> Sequence[list[str]]:
    """A header is optional. It names no area of the table, nor anything that another row does."""
    counts = Counter(cell for row in rows for cell in set(row) if cell)
    named = (any(counts[cell] > 1 or denoted(cell) in areas for cell in row) for row in rows)
    return rows[next((at for at, found in enumerate(named) if found), len(rows)) :]
