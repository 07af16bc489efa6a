"""Count the failures of routines. A kernel cannot raise, so it only gives NaN."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from credo.graph import Array

_counters: ContextVar[list[Array]] = ContextVar("counters")


@contextmanager
def counting_failures() -> Iterator[list[Array]]:
    """The counters of the workspaces that are made inside the block."""
    counters: list[Array] = []
    token = _counters.set(counters)
    try:
        yield counters
    finally:
        _counters.reset(token)


def new_counter() -> Array:
    """Failures of any kind, and those among them that reached a limit on work."""
    counter = np.zeros(2)
    _counters.get([]).append(counter)
    return counter
