"""Labels of dimensions, and indices into them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from credo.errors import DataError, ModelError, first_offender, quoted
from credo.graph import Array
from credo.graph.arrays import is_masked, is_missing
from credo.graph.partitioned import is_dask, partitioned_index


def _label_array(labels: Any) -> Array:
    if is_masked(type(labels)):
        return np.where(np.ma.getmaskarray(labels), None, labels.data)
    try:
        array = np.asarray(labels)
    except ValueError:  # Ragged, which `factorise` reports.
        return np.array(labels, object)
    # NumPy turns a list of numbers and text into text, NaN included.
    return (
        np.array(labels, object)
        if array.dtype.kind == "U" and isinstance(labels, list | tuple)
        else array
    )


def _as_labels(array: Array) -> list[Any]:
    if array.dtype.kind == "M":
        array = array.astype("datetime64[us]")
    return [x.item() if isinstance(x, np.generic) else x for x in array.tolist()]


def checked_labels(dim: str, labels: Any) -> Sequence[Any]:
    """The labels of a dimension, copied. They must be distinct."""
    if isinstance(labels, range):
        return labels
    if isinstance(labels, str | set | frozenset) or not hasattr(labels, "__iter__"):
        raise ModelError(
            f"The labels of {dim!r} must be a sequence in order, such as range(8), not {labels!r}."
        )
    copied = tuple(_as_labels(np.asarray(labels)) if hasattr(labels, "__array__") else labels)
    _require_hashable(dim, copied)
    if len(set(copied)) < len(copied):
        repeated = Counter(copied).most_common(1)[0][0]
        raise DataError(f"The labels of {dim!r} must differ: {repeated!r} is repeated.")
    return copied


def _require_hashable(name: str, labels: Iterable[Any]) -> None:
    try:
        hash(tuple(labels))
    except TypeError as error:
        raise DataError(f"Each label of {name!r} must be one value, but found {error}.") from None


def declared_categories(labels: Any) -> Sequence[Any] | None:
    """The levels that a pandas categorical or a polars enum was declared with."""
    if is_dask(labels) and not getattr(getattr(labels, "cat", None), "known", False):
        return None
    categories = getattr(getattr(labels, "dtype", None), "categories", None)
    return (
        None
        if categories is None or not hasattr(categories, "__len__")
        else checked_labels("levels", categories)
    )


def _distinct_in_dask(name: str, labels: Any) -> Iterator[Any]:
    lazy: Any = np.unique(labels) if hasattr(labels, "chunks") else labels.unique()
    found = lazy.compute()
    yield from factorise(name, [label for label in found.tolist() if not is_missing(label)])[0]


def factorise(name: str, labels: Any) -> tuple[Any, Array]:
    """The distinct labels, and for each row its position among them.

    Dask's labels stay as they are, and the distinct ones are found only if they are asked for.
    """
    if is_dask(labels):
        return _distinct_in_dask(name, labels), labels
    array = _label_array(list(labels) if isinstance(labels, Iterator) else labels)
    if array.dtype == object:
        _require_hashable(name, array.flat)
        seen: dict[Any, int] = {}
        codes = np.array([seen.setdefault(x, len(seen)) for x in array.flat], np.int64)
        distinct = [x.item() if isinstance(x, np.generic) else x for x in seen]
    else:
        unique, codes = np.unique(array, return_inverse=True)
        distinct = _as_labels(unique)
    codes = codes.reshape(array.shape)
    missing = np.array([is_missing(label) for label in distinct], bool)
    if missing.any():
        where = first_offender(name, array, missing[codes])
        raise DataError(f"The index {name!r} has a missing label: {where}.")
    return distinct, codes


def sorted_levels(name: str, distinct: list[Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(distinct))
    except TypeError:
        kinds = " and ".join(sorted({type(label).__name__ for label in distinct}))
        raise DataError(f"The labels of {name!r} mix {kinds}. Use one type.") from None


def encode(name: str, distinct: list[Any], codes: Array, levels: Sequence[Any]) -> Array:
    """Positions in `levels`. Whole numbers are positions already, if the levels are all text."""
    if is_dask(codes):
        return partitioned_index(codes, name, levels)
    lookup: dict[Any, int] = {level: at for at, level in enumerate(levels)}
    positional = all(isinstance(level, str) for level in levels) and all(
        type(x) is int for x in distinct
    )
    if positional:
        lookup = {at: at for at in range(len(levels))}
    found = np.array([lookup.get(label, -1) for label in distinct], np.int64)
    positions = np.asarray(found[codes])
    if positions.size and positions.min() < 0:
        where = first_offender(name, np.array([*distinct, None], object)[codes], positions < 0)
        if positional or levels == range(len(levels)):
            raise DataError(
                f"The index {name!r} is out of range: {where} is outside 0..{len(levels) - 1}."
            )
        shown = quoted(levels, 20)
        raise DataError(
            f"The index {name!r} has an unknown label: {where}. The known levels are {shown}."
        )
    positions.flags.writeable = False
    return positions
