"""Read a list, an array, or a pandas, polars or Arrow column, without losing any label."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterator, Mapping
from decimal import Decimal

import numpy as np

from credo.columns.column import Column
from credo.columns.labels import Label, plain
from credo.errors import DataError
from credo.graph import Array
from credo.graph.arrays import is_masked, is_missing


def read_column(name: str, source: object) -> Column:
    """Its kind follows from the values that are present, whatever is missing."""
    if isinstance(source, Column):
        return source
    try:
        values = exact_array(source)
        missing = _missing(values)
        if is_masked(type(source)):
            missing = missing | np.ma.getmaskarray(np.asanyarray(source))
        if (categories := _declared_levels(source)) is None:
            return Column(name, values, missing, _numbers(values, missing))
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(
            f"Each value of {name!r} must be one value, a number or a label, but found {error}."
        ) from None
    ordered = getattr(_element_type(source), "ordered", True)  # A polars enum always is.
    return Column(name, values, missing, None, categories, bool(ordered))


def column_keys(frame: object) -> list[Hashable]:
    if isinstance(frame, Mapping):
        return list(frame)
    kind = type(frame)  # Not the frame itself, whose columns may pass for attributes.
    if hasattr(kind, "__getitem__") and not hasattr(kind, "collect"):
        for attribute in ("column_names", "columns"):  # An Arrow table's `columns` are its arrays.
            if hasattr(kind, attribute):
                return list(getattr(frame, attribute))
    raise DataError(
        "The data must be a dict or a data frame (pandas, polars or Arrow) in memory, "
        f"not {kind.__name__}."
    )


def _element_type(source: object) -> object:
    kind = getattr(source, "type" if hasattr(type(source), "to_pylist") else "dtype", None)
    return getattr(kind, "pyarrow_dtype", kind)


def exact_array(source: object) -> Array:
    """NumPy has no time zones, and no whole numbers with gaps, so such values stay objects."""
    if isinstance(source, list | tuple | Iterator):
        return np.array(list(source), object)
    kind, array = _element_type(source), np.asarray(source)
    zoned = getattr(kind, "tz", None) or getattr(kind, "time_zone", None)
    rounded = array.dtype.kind == "f" and not any(
        x in str(kind).lower() for x in ("float", "double")
    )
    if array.ndim == 1 and (zoned or rounded or hasattr(kind, "index_type")):
        for method in ("to_pylist", "to_list", "tolist"):
            if hasattr(type(source), method) and not isinstance(source, np.ndarray):
                return np.fromiter(getattr(source, method)(), object)
    return array


def _missing(values: Array) -> Array:
    if values.dtype.kind in "fmM":
        return np.isnan(values)
    rows = values.ravel().tolist() if values.dtype.kind in "OT" else []
    if absent := {x for x in set(rows) if type(x) not in (str, int) and is_missing(x)}:
        return np.fromiter(map(absent.__contains__, rows), bool).reshape(values.shape)
    return np.zeros(values.shape, bool)


def _numbers(values: Array, missing: Array) -> Array | None:
    kinds = set(map(type, values[~missing])) if values.dtype == object else {values.dtype.type}
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise TypeError("complex numbers")
    if np.timedelta64 in kinds or not all(
        issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds
    ):
        return None
    if values.dtype != object and not missing.any():
        return values
    return np.where(missing, np.nan, values).astype(float)


def _declared_levels(source: object) -> list[Label] | None:
    """The levels of a pandas categorical, a polars enum or an Arrow dictionary."""
    kind = _element_type(source)
    if hasattr(kind, "index_type"):
        import pyarrow as pa

        given = source if isinstance(source, pa.ChunkedArray) else pa.array(source)
        whole = given.combine_chunks() if isinstance(given, pa.ChunkedArray) else given
        return list(map(plain, whole.dictionary.drop_null().to_pylist()))
    categories = getattr(kind, "categories", None)
    return list(map(plain, exact_array(categories))) if hasattr(categories, "__len__") else None
