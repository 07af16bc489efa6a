"""A user's map: its adjacency matrix, and which area each row of that is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from credo.columns import Column, Label, Labelled, locate, read_column
from credo.columns.index import is_sorted
from credo.columns.labels import denoted, storable
from credo.errors import DataError
from credo.graph import Shape


def read_map(
    name: str, given: object, column: Column, rows: Labelled
) -> tuple[object, Sequence[Label]]:
    """The matrix and its areas. A matrix without labels takes them from the `rows` of a column."""
    if isinstance(given, Mapping):
        return _of_neighbours(name, given)
    if hasattr(given, "index") and hasattr(given, "columns"):
        areas, across = list(given.index), list(given.columns)
        if list(map(str, areas)) != list(map(str, across)):
            raise DataError(
                f"The frame of the map {name!r} must have the same areas down as across.\n"
                "  Give pairs of neighbours as a dict: {'a': ['b', 'c'], ...}."
            )
        if areas != list(range(len(areas))):
            return np.asarray(given), list(map(storable, areas))
    matrix = given if hasattr(given, "tocsr") else np.asarray(given)
    shape: Shape = getattr(matrix, "shape", ())
    if len(shape) != 2 or shape[0] != shape[1]:
        raise DataError(
            f"The map {name!r} must be a square adjacency matrix, or a dict of each area's "
            f"neighbours, but it has shape {shape}."
        )
    return matrix, _areas_of_matrix(name, shape[0], column, rows)


def _of_neighbours(name: str, given: Mapping[Label, object]) -> tuple[object, Sequence[Label]]:
    """It is enough that one of two neighbours names the other."""
    from scipy import sparse

    pairs = []
    for area, others in given.items():
        if isinstance(others, str) or not isinstance(others, Iterable):
            raise DataError(f"In the map {name!r}, the neighbours of {area!r} must be a list.")
        pairs += [(area, other) for other in others]
    if loops := [area for area, other in pairs if area == other]:
        raise DataError(f"In the map {name!r}, {loops[0]!r} is its own neighbour.")
    ends = np.fromiter([*(area for pair in pairs for area in pair), *given], object)
    found = read_column(name, ends).labels
    positions = locate(name, found, areas := list(map(storable, found.levels)))[0]
    first, second = positions[: 2 * len(pairs)].reshape(-1, 2).T
    matrix = sparse.coo_array((np.ones(len(pairs)), (first, second)), (len(areas),) * 2)
    return 1.0 * (matrix + matrix.T > 0), areas


def _areas_of_matrix(name: str, size: int, column: Column, rows: Labelled) -> Sequence[Label]:
    """Its rows are numbered, or else the declared levels. Nothing doubtful is guessed."""
    levels, numbers = list(map(storable, rows.levels)), list(map(denoted, rows.levels))
    appearing = rows.codes[np.sort(np.unique(rows.codes, return_index=True)[1])]
    if all(type(x) is int for x in numbers):
        whole = {x for x in numbers if isinstance(x, int)}
        starts = [at for at in (0, 1) if whole <= set(range(at, size + at))]
        if len(starts) == 1:
            return range(starts[0], size + starts[0])
        if starts:
            raise _unlabelled(name, f"{column.name!r} could number its areas from 0 or from 1")
    if len(levels) != size:
        raise _unlabelled(name, f"it has {size} areas, while {column.name!r} has {len(levels)}")
    # Categories that are merely sorted may have come from a conversion or a file.
    is_chosen = column.ordered or not is_sorted(levels) or (np.diff(appearing) > 0).all()
    if column.categories is None or not is_chosen:
        raise _unlabelled(name, "its rows could be sorted, in the order of the table, or neither")
    return levels


def _unlabelled(name: str, doubt: str) -> DataError:
    return DataError(
        f"The map {name!r} has no labels, and {doubt.rstrip('.')}.\n  Give it as "
        "pd.DataFrame(W, areas, areas), or as a dict of each area's neighbours."
    )
