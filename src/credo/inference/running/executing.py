"""Run many small jobs here, or in batches on any executor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from credo.errors import ModelError

T = TypeVar("T")
#: Enough batches to keep any likely number of workers busy, each of them quick to repeat.
_BATCHES, _LARGEST_BATCH = 64, 50


def executor_of(given: Any) -> Any:
    """None, or something with the `submit` of `concurrent.futures`. A Dask client gives its own."""
    if given is not None and (isinstance(given, type) or not hasattr(given, "submit")):
        raise ModelError(
            f"executor must be a concurrent.futures executor or a Dask client, not {given!r}."
        )
    own = getattr(given, "get_executor", None)
    return own(pure=False) if own else given


def attempt_each(
    function: Callable[[Any], T], items: Sequence[Any], executor: Any
) -> Iterator[T | Exception]:
    """In order, the function of each item, or the exception that it raised."""
    if executor is None:
        yield from (_attempt(function, item) for item in items)
        return
    step = min(-(-len(items) // _BATCHES), _LARGEST_BATCH) or 1
    batches = [_Batch(function, items[at : at + step]) for at in range(0, len(items), step)]
    futures = [executor.submit(batch.run) for batch in batches]
    try:
        for at, batch in enumerate(batches):
            try:
                found = futures[at].result()
            except Exception:  # Something could not travel, or a worker was lost.
                found = [_alone(function, item, executor) for item in batch.items]
            futures[at] = None
            yield from found
    finally:
        for future in filter(None, futures):
            future.cancel()


def run_each(function: Callable[[Any], T], items: Sequence[Any], executor: Any) -> Iterator[T]:
    """In order, the function of each item. The first exception is raised."""
    for found in attempt_each(function, items, executor):
        if isinstance(found, Exception):
            raise found
        yield found


class _Batch:
    """An object, because Dask would search plain arguments for work of its own."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function, self.items = function, items

    def run(self) -> list[Any]:
        return [_attempt(self.function, item) for item in self.items]


def _attempt(function: Callable[[Any], T], item: Any) -> T | Exception:
    try:
        return function(item)
    except Exception as error:
        return error


def _alone(function: Callable[[Any], T], item: Any, executor: Any) -> T | Exception:
    return _attempt(lambda batch: executor.submit(batch.run).result()[0], _Batch(function, [item]))
