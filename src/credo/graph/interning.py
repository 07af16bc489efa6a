"""The table that makes equal expressions one object, without keeping any of them alive.

A key may name a node's arguments by `id`: they live as long as the node does. Entries of dead nodes
are swept out in batches, which costs far less than a callback for each.
"""

from __future__ import annotations

import os
import threading
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from credo.graph.node import Node

_FEWEST_TO_SWEEP = 4096
_table: dict[tuple[object, ...], weakref.ref[Node]] = {}
_sweep_at = _FEWEST_TO_SWEEP
_writing = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child would have no thread to release it.
    os.register_at_fork(
        before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release
    )


def find(key: tuple[object, ...]) -> Node | None:
    """The living node with this key, or None."""
    entry = _table.get(key)
    return entry() if entry else None


def intern(key: tuple[object, ...], node: Node) -> Node:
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
