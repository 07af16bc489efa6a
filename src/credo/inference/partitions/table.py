"""Columns with the same rows, and one pass over their partitions."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import dask
import numpy as np
import pandas as pd

from credo.columns import Labelled, locate, read_column
from credo.errors import DataError
from credo.graph import Array, Node, walk
from credo.graph.arrays import owned_array
from credo.graph.partitioned import Partitioned
from credo.inference.partitions.pairing import paired_blocks

_FAN_IN = 8


def is_partitioned(node: Node) -> bool:
    """Whether it is a leaf that holds Dask's data."""
    return not (node.args or node.in_memory)


def partitioned_leaves(roots: Iterable[Node]) -> list[Node]:
    return [node for node in walk(roots, lambda node: node.in_memory) if is_partitioned(node)]


class DaskTable:
    """The partitions of some leaves. A task gets `blocks[k]`, the k-th piece of each of them."""

    def __init__(self, leaves: Sequence[Node]) -> None:
        self.leaves = leaves
        columns: list[Partitioned] = [leaf.attrs["value"] for leaf in leaves]
        if any(column.source is None for column in columns):
            raise DataError("A model with Dask data must be fitted in the process that built it.")
        self.rows = columns[0].shape[0]
        self._columns = cloudpickle.dumps(columns)
        self._blocks = paired_blocks(columns)

    def keep_near(self) -> None:
        """Have a cluster hold the rows for many passes. It spills what does not fit."""
        try:
            from distributed import default_client

            client = default_client()
        except (ImportError, ValueError):  # Without a cluster, this process would hold them all.
            return
        self._blocks = client.persist(self._blocks)

    def reduce(
        self, summarise: Callable[[list[Array]], Any], combine: Callable[[list[Any]], Any]
    ) -> Any:
        """Combine the summaries of the partitions, in an order that depends on nothing else."""
        # Dask would search a function's arguments for collections, and hash them for a name.
        steps = dask.delayed(cloudpickle.dumps((summarise, combine)), traverse=False)
        parts = [dask.delayed(_first)(steps, self._columns, block) for block in self._blocks]
        while len(parts) > 1:
            starts = range(0, len(parts), _FAN_IN)
            parts = [dask.delayed(_later)(steps, *parts[at : at + _FAN_IN]) for at in starts]
        whole = parts[0].compute()
        if whole.fault is not None:
            raise DataError(counted_from(whole.fault, whole.rows))
        if whole.rows != self.rows:
            raise DataError(
                f"The Dask data had {self.rows:,} rows when they were declared, and have "
                f"{whole.rows:,} now. Build the model again."
            )
        return whole.summary


@dataclass(frozen=True)
class _Part:
    #: How many rows it covers; with a `fault`, how many come before the partition at fault.
    rows: int
    summary: Any = None
    fault: str | None = None


_loaded = functools.lru_cache(4)(cloudpickle.loads)


def _first(steps: bytes, columns: bytes, block: Sequence[Any]) -> _Part:
    if not (rows := len(block[0])):
        return _Part(0)
    try:
        arrays = [_array(*pair) for pair in zip(_loaded(columns), block, strict=True)]
        return _Part(rows, cloudpickle.loads(steps)[0](arrays))
    except DataError as error:
        return _Part(0, fault=str(error))


def _later(steps: bytes, *parts: _Part) -> _Part:
    rows = 0
    for part in parts:
        rows += part.rows
        if part.fault is not None:
            return replace(part, rows=rows)
    summaries = [part.summary for part in parts if part.rows]
    return _Part(rows, cloudpickle.loads(steps)[1](summaries) if summaries else None)


def counted_from(message: str, start: int) -> str:
    """A message about a partition, with the row that it names counted over the whole table."""

    def moved(match: re.Match[str]) -> str:
        row = start + int(match[1])
        return f"row {row} ({match[2]}[{row}"

    message = re.sub(r"row (\d+) \((.*?)\[\1\b", moved, message, count=1)
    return re.sub(r"(, the first of \d+) in \d+\)", r"\1 in its partition)", message, count=1)


def _array(column: Partitioned, values: Any) -> Array:
    if column.levels is not None:
        return _positions(column.name, values, column.levels)
    if not isinstance(values, np.ndarray):
        missing = {"na_value": np.nan} if column.dtype.kind == "f" else {}
        values = values.to_numpy(column.dtype, **missing)
    ready = type(values) is np.ndarray and values.dtype == column.dtype
    return values if ready else owned_array(values, column.name)


def _positions(name: str, labels: Any, levels: Sequence[Any]) -> Array:
    if (
        levels == range(len(levels))
        and isinstance(labels.dtype, np.dtype)
        and labels.dtype.kind == "i"
    ):
        positions = np.asarray(labels, np.int64)
        if positions.min() >= 0 and positions.max() < len(levels):
            return positions
    codes, distinct = pd.factorize(labels) if labels.ndim == 1 else (None, None)
    if codes is None or codes.min() < 0:  # The slow way names a missing label.
        return locate(name, labels, levels)[0]
    found = read_column(name, distinct).distinct
    return locate(name, Labelled(found.levels, found.codes[codes]), levels)[0]
