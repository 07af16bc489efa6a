"""Cut the columns of a table into blocks in which row i of every column is the same row.

Rows are matched by position, as in memory. But Dask's sorts, joins and groupings move rows to
places that the user cannot see, so columns are paired only where their orders are seen to agree.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.base import tokenize
from dask.delayed import Delayed

from credo.errors import DataError
from credo.graph.partitioned import Partitioned

if TYPE_CHECKING:
    from dask.dataframe.dask_expr import Expr

#: The tasks that deliver a frame's shuffled rows. An array's own "shuffle" is plain indexing.
_SHUFFLE = re.compile(r"((disk|task|simple|p2p)shuffle|hashjoinp2p)-\w+")
#: The steps of a frame that can reorder rows without a shuffle, as in a single partition.
_MOVES = ("SortValues", "Merge", "Sample", "Concat", "NLargest", "NSmallest")
_OTHER_STEPS = "they did not go through the same sort, join or shuffle"


def paired_blocks(columns: Sequence[Partitioned]) -> list[Delayed]:
    """For each partition, a tuple with its rows of each column."""
    frames: dict[str, list[Partitioned]] = {}
    for column in columns:
        if column.origin:
            frames.setdefault(column.origin, []).append(column)
    parts = [_read_together(group) for group in frames.values()]
    if len(frames) == 1 and all(column.origin for column in columns):
        return parts[0]

    [indexes] = dask.compute([[dask.delayed(_Index.of)(block) for block in each] for each in parts])
    arrays = {column: column.source for column in columns if not column.origin}
    orders = [_Order(column.name, _shuffles([array])) for column, array in arrays.items()]
    for group, blocks, found in zip(frames.values(), parts, indexes, strict=True):
        orders.append(_frame_order(group[0], blocks, found))
        lengths = [index.rows for index in found]
        arrays |= {c: _as_array(c, [b[at] for b in blocks], lengths) for at, c in enumerate(group)}
    _require_one_order(orders)

    # The widest has the chunks that the user chose with memory in mind.
    chunks = arrays[max(columns, key=lambda column: column.size)].chunks[0]
    recut = [arrays[column].rechunk((chunks, *column.shape[1:])) for column in columns]
    pieces = [array.to_delayed(optimize_graph=False).ravel() for array in recut]
    return [dask.delayed(_together)(*block) for block in zip(*pieces, strict=True)]


def _read_together(columns: Sequence[Partitioned]) -> list[Delayed]:
    """As one expression, a frame's columns are read together and its others not at all."""
    import dask.dataframe as dd

    options = {"meta": pd.Series(dtype=object), "enforce_metadata": False}
    sources = [column.source for column in columns]
    together = dd.map_partitions(_together, *sources, align_dataframes=False, **options)
    blocks = together.to_delayed()
    # The optimiser may shuffle each column apart, and no two shuffles need give the same order.
    return list(together.to_delayed(optimize_graph=False) if _shuffles(blocks[:1]) else blocks)


def _together(*pieces: np.ndarray | pd.Series | pd.DataFrame) -> tuple[object, ...]:
    if len({len(piece) for piece in pieces}) > 1:
        raise DataError("The Dask columns have different partitions. Take them from one frame.")
    return pieces


def _as_array(column: Partitioned, parts: Sequence[Delayed], lengths: Sequence[int]) -> da.Array:
    """A frame's own `to_dask_array` counts the partitions before it merges some."""
    dtype = column.dtype if column.levels is None else np.dtype(object)
    options = {"na_value": np.nan} if dtype.kind == "f" else {}
    pieces = [
        da.from_delayed(part.to_numpy(dtype, **options), (rows, *column.shape[1:]), dtype)
        for part, rows in zip(parts, lengths, strict=True)
    ]
    return da.concatenate(pieces)


class _Index(NamedTuple):
    """What is kept of the pandas index of one partition."""

    rows: int
    #: The sum of the labels' hashes, and of each times its position, modulo 2^64.
    total: int
    weighted: int
    ends: pd.Index
    increases: bool
    #: Whether each label is 0 or one more than the last, as rows are numbered in each file.
    counts: bool

    @staticmethod
    def of(block: Sequence[pd.Series | pd.DataFrame]) -> _Index:
        index = getattr(block[0], "index", block[0])  # A column may be the index itself.
        hashes = pd.util.hash_pandas_object(index).to_numpy()
        numbers = index.to_numpy()
        return _Index(
            len(index),
            int(hashes.sum()),
            int(hashes @ np.arange(len(index), dtype=np.uint64)),
            index[[0, -1]] if len(index) else index,
            index.is_monotonic_increasing and index.is_unique,
            numbers.dtype.kind == "i" and ((np.diff(numbers) == 1) | (numbers[1:] == 0)).all(),
        )


class _Order(NamedTuple):
    """What is known of the order of some rows."""

    name: str
    #: The shuffles that decide it.
    shuffles: frozenset[str]
    #: A checksum of the whole index, in order. An array has none.
    checksum: int | None = None
    #: Whether the index only numbers the rows, and so tells nothing about them.
    counts: bool = False
    #: The tables that a frame was read from, and the steps that may have moved its rows since.
    tables: frozenset[str] = frozenset()
    moves: frozenset[str] = frozenset()


def _frame_order(
    column: Partitioned, blocks: Sequence[Delayed], indexes: Sequence[_Index]
) -> _Order:
    checksum, start, last, increases, counts = 0, 0, None, True, True
    for index in (each for each in indexes if each.rows):
        first = index.ends[0]
        checksum += index.weighted + start * index.total
        increases = increases and index.increases and (last is None or last < first)
        counts = counts and index.counts and first in (0, 0 if last is None else last + 1)
        start, last = start + index.rows, index.ends[1]
    shuffles = _shuffles(blocks[:1])
    if shuffles and increases:  # Every shuffle that sorts distinct labels gives the same order.
        shuffles = frozenset(["set_index"])
    steps = list(column.source.expr.walk())
    tables = frozenset(map(tokenize, (step for step in steps if not step.dependencies())))
    moves = frozenset(map(tokenize, filter(_may_move_rows, steps)))
    return _Order(column.name, shuffles, checksum % 2**64, counts, tables, moves)


def _may_move_rows(step: Expr) -> bool:
    """A left join keeps them in order unless it shuffles, and so does setting frames abreast."""
    kind = type(step).__name__
    keeps = (kind == "Merge" and step.how == "left") or (kind == "Concat" and step.axis == 1)
    return kind in _MOVES and not keeps


def _shuffles(collections: Sequence[Delayed | da.Array]) -> frozenset[str]:
    keys = (key for each in collections for key in each.__dask_graph__())
    names = {key[0] if isinstance(key, tuple) else key for key in keys}
    return frozenset(found[0] for name in names if (found := _SHUFFLE.search(str(name))))


def _require_one_order(orders: Sequence[_Order]) -> None:
    indexed = [order for order in orders if order.checksum is not None]
    for order in indexed[1:]:
        if order.checksum != indexed[0].checksum and not (order.counts and indexed[0].counts):
            _refuse(indexed[0], order, "their indexes differ")
    for first, second in itertools.combinations(indexed, 2):
        if first.counts and first.tables & second.tables and first.moves != second.moves:
            _refuse(first, second, _OTHER_STEPS)
    for order in orders[1:]:
        if order.shuffles != orders[0].shuffles:
            _refuse(orders[0], order, _OTHER_STEPS)


def _refuse(first: _Order, second: _Order, cause: str) -> NoReturn:
    raise DataError(
        f"The Dask rows of {first.name!r} and {second.name!r} may be in different orders, since "
        f"{cause}.\n  Rows are matched by position. Put the columns in one frame, with assign or "
        "merge, and take them all from it."
    )
