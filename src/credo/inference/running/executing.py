"""Run many small jobs here, or in batches on any executor."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeAlias, TypeVar

from credo.errors import ModelError

if TYPE_CHECKING:
    from concurrent.futures import Executor

Item = TypeVar("Item")
T = TypeVar("T")
#: Enough batches to keep any likely number of workers busy, each of them quick to repeat.
_BATCHES, _LARGEST_BATCH = 64, 50


class DaskClient(Protocol):
    def get_executor(self, *, pure: bool) -> Executor: ...


#: What users may give as `executor=`.
Workers: TypeAlias = "Executor | DaskClient"


def executor_of(given: Workers | None) -> Executor | None:
    """None, or something with the `submit` of `concurrent.futures`. A Dask client gives its own."""
    if given is None:
        return None
    if isinstance(given, type) or not hasattr(given, "submit"):
        raise ModelError(
            f"executor must be a concurrent.futures executor or a Dask client, not {given!r}."
        )
    return given.get_executor(pure=False) if hasattr(given, "get_executor") else given


def attempt_each(
    function: Callable[[Item], T], items: Sequence[Item], executor: Executor | None
) -> Iterator[T | Exception]:
    """In order, the function of each item, or the exception that it raised."""
    if executor is None:
        yield from (_attempt(function, item) for item in items)
        return
    step = min(-(-len(items) // _BATCHES), _LARGEST_BATCH) or 1
    batches = [_Batch(function, items[at : at + step]) for at in range(0, len(items), step)]
    futures = deque(executor.submit(batch.run) for batch in batches)
    try:
        for batch in batches:
            try:
                found = futures[0].result()
            except Exception:  # Something could not travel, or a worker was lost.
                found = [_alone(function, item, executor) for item in batch.items]
            futures.popleft()
            yield from found
    finally:
        for future in futures:
            future.cancel()


def run_each(
    function: Callable[[Item], T], items: Sequence[Item], executor: Executor | None
) -> Iterator[T]:
    """In order, the function of each item. The first exception is raised."""
    for found in attempt_each(function, items, executor):
        if isinstance(found, Exception):
            raise found
        yield found


class _Batch(Generic[Item, T]):
    """An object, because Dask would search plain arguments for work of its own."""

    def __init__(self, function: Callable[[Item], T], items: Sequence[Item]) -> None:
        self.function, self.items = function, items

    def run(self) -> list[T | Exception]:
        return [_attempt(self.function, item) for item in self.items]


def _attempt(function: Callable[[Item], T], item: Item) -> T | Exception:
    try:
        return function(item)
    except Exception as error:
        return error


def _alone(function: Callable[[Item], T], item: Item, executor: Executor) -> T | Exception:
    return _attempt(lambda batch: executor.submit(batch.run).result()[0], _Batch(function, [item]))
