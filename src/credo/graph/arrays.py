"""Turn what users pass (lists, arrays, series, frames) into arrays that Credo owns."""

from __future__ import annotations

from typing import Any

import numpy as np

from credo.errors import DataError, first_offender
from credo.graph.node import Array
from credo.graph.partitioned import Partitioned, is_dask, partitioned

#: `float` would take some of these, or a part of them.
_NOT_NUMBERS = (str, bytes, complex, np.complexfloating)


def owned_array(values: Any, name: str = "array") -> Array:
    """A read-only numeric copy of `values`, with NaN for what is missing.

    Memory maps are not copied, and Dask's data not computed. Floats are float64; integers and
    booleans keep their type.
    """
    if isinstance(values, np.memmap) and values.dtype.kind in "fiub":
        return values
    if is_dask(values) and values.ndim:
        return partitioned(values, name)
    if hasattr(values, "tocoo"):
        raise DataError(
            f"{name!r} is a sparse matrix, which can only be a constant: cr.constant(matrix) @ b."
        )
    try:
        array = np.array(np.asarray(_unmasked(values)), order="C")
    except ValueError as error:
        raise DataError(f"{name!r} is not a rectangular array: {error}") from None
    if array.dtype.kind not in "fiub":
        array = _numbers(array, name)
    elif array.dtype.kind == "f":
        array = array.astype(np.float64, copy=False)
    array.flags.writeable = False
    return array


def _unmasked(values: Any) -> Any:
    """With NaN for what is masked. NumPy would drop the masks of arrays that are in a list."""
    if isinstance(values, list | tuple):
        nested = any(map(_may_hide_a_mask, set(map(type, values))))
        return [*map(_unmasked, values)] if nested else values
    if not is_masked(type(values)):
        return values
    data = values.data if values.dtype.kind in "fiub" else values.data.astype(object)
    return np.where(np.ma.getmaskarray(values), np.nan, data)


def _may_hide_a_mask(kind: type) -> bool:
    return kind is list or kind is tuple or is_masked(kind)


def is_masked(kind: type) -> bool:
    return hasattr(kind, "harden_mask")  # Naming the class would load numpy.ma.


@np.errstate(all="ignore")
def surely_finite(array: Array) -> bool:
    """A quick test. False says nothing. Dask's rows are tested when they are read."""
    return isinstance(array, Partitioned) or bool(np.isfinite(array.sum()))


def is_missing(value: object) -> bool:
    """Whether one value is None, NaN, NaT or pandas' NA."""
    if value is None or (is_masked(type(value)) and value is np.ma.masked):
        return True
    same = value == value
    return not same if isinstance(same, bool | np.bool_) else same is value  # NA == NA is NA.


def _numbers(array: Array, name: str) -> Array:
    def number(value: Any) -> float | None:
        if type(value) in (float, int) and abs(value) < 1e308:
            return value
        if is_missing(value):
            return np.nan
        try:
            return None if isinstance(value, _NOT_NUMBERS) or np.ndim(value) else float(value)
        except (TypeError, ValueError, OverflowError):
            return None

    objects = array.astype(str if array.dtype.kind in "mM" else object).astype(object)
    numbers = [number(value) for value in objects.flat]
    bad = np.array([n is None for n in numbers], bool).reshape(array.shape)
    if bad.any():
        # One stray word turns a whole list into text, so name the word, not the first number.
        words = bad & ~np.vectorize(_spells_a_number, otypes=[bool])(objects)
        raise DataError(
            f"{name!r} must hold real numbers, but "
            f"{first_offender(name, objects, words if words.any() else bad)} is not one.\n"
            "  Convert it, or declare labels with m.index."
        )
    return np.array(numbers, float).reshape(array.shape)


def _spells_a_number(value: str | float) -> bool:
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True
