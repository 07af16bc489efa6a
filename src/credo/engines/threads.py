"""Run compiled work on threads, while the calling thread stays free for Ctrl-C and progress."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
_POLL_SECONDS = 0.1


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Crew:
    """A pool of threads. Kernels watch `stop`, and return early once it is set."""

    def __init__(self, threads: int, on_tick: Callable[[], None] = lambda: None) -> None:
        self.threads = threads
        self.stop = np.zeros(1, np.int64)
        self.on_tick = on_tick
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="credo")

    def run(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        limit_new_blas()
        futures = [self._pool.submit(job) for job in jobs]
        while wait(futures, _POLL_SECONDS).not_done:
            self.on_tick()
        return [future.result() for future in futures]

    def __enter__(self) -> Crew:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop[0] = 1
        self._pool.shutdown(cancel_futures=True)


@functools.lru_cache(maxsize=1)
def _blas_libraries(modules: int) -> list[Any]:
    """Those loaded so far. An import may bring another, as SciPy's does."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_limit_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child would have no thread to release it.
    os.register_at_fork(
        before=_limit_lock.acquire,
        after_in_parent=_limit_lock.release,
        after_in_child=_limit_lock.release,
    )
_holders: list[None] = []
#: For each library that is limited, its controller and the threads that it had.
_limited: dict[str, tuple[Any, int]] = {}


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS from competing with the chains, or changing results with its thread count.

    The setting is global, so the last of several concurrent fits to finish restores it.
    """
    _holders.append(None)
    try:
        limit_new_blas()
        yield
    finally:
        with _limit_lock:
            _holders.pop()
            while _limited and not _holders:
                library, threads = _limited.popitem()[1]
                library.set_num_threads(threads)


def limit_new_blas() -> None:
    """Extend `one_blas_thread`, if it is in force, to libraries that were loaded since."""
    with _limit_lock:
        for library in _blas_libraries(len(sys.modules)) if _holders else ():
            if library.filepath not in _limited:
                _limited[library.filepath] = library, library.num_threads
                library.set_num_threads(1)
