"""The table that makes equal expressions one object, without keeping any of them alive.

A key may name a node's arguments by `id`: they live as long as the node does. Entries of dead nodes
are swept out in batches, which costs far less than a callback for each.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

_FEWEST_TO_SWEEP = 4096
_table: dict[tuple[Any, ...], weakref.ref[Any]] = {}
_sweep_at = _FEWEST_TO_SWEEP
_writing = threading.Lock()


def find(key: tuple[Any, ...]) -> Any:
    """The living node with this key, or None."""
    entry = _table.get(key)
    return entry and entry()


def intern(key: tuple[Any, ...], node: Any) -> Any:
    """Enter `node`, unless another thread has just entered an equal one. Return the one to use."""
    global _table, _sweep_at
    with _writing:
        if (entry := _table.get(key)) and (rival := entry()):
            return rival
        if len(_table) >= _sweep_at:
            _table = {key: entry for key, entry in _table.items() if entry()}
            _sweep_at = max(2 * len(_table), _FEWEST_TO_SWEEP)
        _table[key] = weakref.ref(node)
    return node
