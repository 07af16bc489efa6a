"""Labels of dimensions, and indices into them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from credo.columns import Label, locate, read_column
from credo.columns.containers import exact_array
from credo.columns.labels import plain
from credo.errors import DataError, ModelError
from credo.graph import Array
from credo.graph.partitioned import distinct_labels, is_dask, partitioned_index


def checked_labels(dim: str, labels: object) -> Sequence[Label]:
    """The labels of a dimension, copied. They must be distinct."""
    if isinstance(labels, range):
        return labels
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise ModelError(
            f"The labels of {dim!r} must be a sequence in order, such as range(8), not {labels!r}."
        )
    copied = tuple(map(plain, exact_array(labels)) if hasattr(labels, "__array__") else labels)
    try:
        counts = Counter(copied)
    except TypeError as error:
        raise DataError(f"Each label of {dim!r} must be one value, but found {error}.") from None
    if len(counts) < len(copied):
        repeated = counts.most_common(1)[0][0]
        raise DataError(f"The labels of {dim!r} must differ: {repeated!r} is repeated.")
    return copied


def indexed(
    name: str, labels: object, levels: Sequence[Label] | None
) -> tuple[Array, Sequence[Label]]:
    """Each row's position, and the levels: those given, or else the column's own."""
    if is_dask(labels):
        if levels is None:
            levels = tuple(read_column(name, distinct_labels(labels)).labels.levels)
        return partitioned_index(labels, name, levels), levels
    if levels is not None:
        return locate(name, labels, levels)
    rows = read_column(name, labels).labels
    return locate(name, rows, tuple(rows.levels))
