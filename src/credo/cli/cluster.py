"""A folder of Parquet files as a Dask frame, on this machine or on a cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from credo.errors import DataError, ModelError

if TYPE_CHECKING:
    from credo.formulas.reading.table import Frame


@contextlib.contextmanager
def partitions_of(path: Path, scheduler: str | None) -> Iterator[Frame | None]:
    """The frame, with a client of the scheduler open. None for one file that is read here."""
    if not path.is_dir() and scheduler is None:
        yield None
        return
    try:
        import dask.dataframe as dd
        from distributed import Client
    except ImportError:
        raise ModelError(
            "A folder or a scheduler needs Dask: pip install 'dask[complete]'."
        ) from None
    try:
        frame = dd.read_parquet(path.resolve(), dtype_backend="numpy_nullable")  # Ids stay exact.
    except ValueError as error:
        raise DataError(f"{path} cannot be read as Parquet files: {error}") from None
    if not len(frame.columns):
        raise DataError(f"{path} holds no Parquet files.")
    try:
        client = Client(scheduler, timeout=10) if scheduler else contextlib.nullcontext()
    except (OSError, ValueError) as error:
        raise ModelError(f"There is no Dask scheduler at {scheduler!r}: {error}") from None
    with client:
        yield frame
