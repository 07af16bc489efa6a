"""Data that stay in Dask's partitions. Whatever would gather them into memory is an error.

They enter a graph here, and `inference/partitions/` reads them. All else asks `Node.in_memory`.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NoReturn, TypeAlias, cast
from weakref import WeakValueDictionary

import numpy as np

from credo.errors import DataError
from credo.graph.node import Array, OutOfMemory, Shape

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    from dask.dataframe.dask_expr import Expr

Collection: TypeAlias = "da.Array | dd.Series | dd.DataFrame"


@dataclass(frozen=True, eq=False)
class Partitioned(OutOfMemory):
    """Stands in for the array of a Dask array, series or frame."""

    name: str
    source: Collection
    shape: Shape
    dtype: np.dtype
    #: Columns with the same origin have the same partitions. None for an array.
    origin: str | None = None
    #: For an index, what its labels stand for positions in.
    levels: Sequence[Hashable] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise DataError(
            f"This would gather all {self.shape[0]:,} rows of {self.name!r} from Dask.\n"
            "  If they fit, call .compute() on the data first. To leave them where they are, "
            "declare them with m.data, m.index or m.observe, and use each row on its own."
        )

    def __reduce__(self) -> tuple[object, ...]:
        """Workers get their own rows, so the recipe for all of them stays behind."""
        return Partitioned, (self.name, None, self.shape, self.dtype, self.origin, self.levels)


def is_dask(values: object) -> bool:
    kind = type(values)
    # An xarray answers to Dask's protocol too, whatever it holds. It is read as any array is.
    return hasattr(kind, "__dask_graph__") and hasattr(kind, "ndim") and not hasattr(kind, "dims")


#: A column of each frame in use, so that a frame's rows are counted once.
_counted: WeakValueDictionary[str, Partitioned] = WeakValueDictionary()


def partitioned(values: Collection, name: str) -> Array:
    """Numbers. Only their count is found, which Parquet files and most arrays state."""
    found = _described(values, name)
    dtypes = list(values.dtypes) if found.origin and found.ndim == 2 else [values.dtype]
    if bad := [dtype for dtype in dtypes if dtype.kind not in "fiub"]:
        raise DataError(
            f"{name!r} must hold real numbers, not {bad[0]}.\n"
            "  Convert it, or declare labels with m.index."
        )
    # Pandas' own types may hold missing values, which become NaN.
    whole = all(isinstance(dtype, np.dtype) and dtype.kind != "f" for dtype in dtypes)
    return _remembered(replace(found, dtype=np.result_type(*dtypes) if whole else np.dtype(float)))


def partitioned_index(labels: Collection, name: str, levels: Sequence[Hashable]) -> Array:
    return _remembered(replace(_described(labels, name), levels=levels))


def distinct_labels(labels: Collection) -> object:
    """A column in memory with each label once, and the categories if they were declared."""
    if hasattr(labels, "chunks"):
        import dask.array as da

        return da.unique(labels).compute()
    categorical = getattr(labels, "cat", None)
    if categorical is not None and categorical.known:
        return labels._meta
    found = labels.unique().compute()
    # Unknown categories are joined in the order of the partitions.
    return found.tolist() if categorical is not None and not found.cat.ordered else found


def _remembered(column: Partitioned) -> Array:
    if column.origin:
        _counted.setdefault(column.origin, column)
    return cast(Array, column)  # It has an array's shape and type, and refuses to be read.


def _origin(expression: Expr) -> str:
    """A token of the frame that a column is computed from row by row.

    Dask has no public test for a step that keeps its rows, so its class is known by name. Were that
    to change, columns would seem to come from different frames, and be aligned the slower way.
    """
    from dask.base import tokenize

    origins: dict[str, str] = {}

    def origin_of(step: Expr) -> str:
        if (token := tokenize(step)) not in origins:
            keeps_rows = any(kind.__name__ == "Elemwise" for kind in type(step).__mro__)
            sources = {origin_of(part) for part in step.dependencies() if keeps_rows and part.ndim}
            # Pandas aligns operands from different frames, which may reorder the rows.
            origins[token] = sources.pop() if len(sources) == 1 else token
        return origins[token]

    return origin_of(expression)


def _described(values: Collection, name: str) -> Partitioned:
    origin = None
    if hasattr(values, "chunks"):
        if np.isnan(values.shape).any():
            values = values.copy().compute_chunk_sizes()
        rows, rest = values.shape[0], values.shape[1:]
    else:
        origin, rest = _origin(values.expr), values.shape[1:]
        rows = known.shape[0] if (known := _counted.get(origin)) else len(values)
    return Partitioned(name, values, (int(rows), *rest), np.dtype(np.int64), origin)
