"""Sort many short columns, which is most of the work of checking thousands of quantities."""

from __future__ import annotations

import numpy as np

from credo.compiler.jit import entry, pointer_to
from credo.graph import Array

#: Insertion finishes an order, or gives up after so many moves for each value.
_PATIENCE = 8


def sorted_columns(columns: Array, start: int, count: int) -> tuple[Array, Array]:
    """Up to `count` columns from `start` on, as rows, and the argsort of each.

    NumPy sorts faster than it argsorts, so each value carries its position in its last bits.
    """
    # Copied before it is transposed, a wide array is read in order.
    block = np.array(columns[:, start : start + count].astype(float).T, order="C")
    mask = (1 << len(columns).bit_length()) - 1
    orders = (block + 1e-300).view(np.int64)  # A zero would become subnormal, and may be flushed.
    orders &= ~mask
    orders |= np.arange(len(columns))
    orders.view(float).sort()
    orders &= mask
    done = np.isfinite(block).all(axis=1).astype(np.int64)  # A NaN does not keep its bits.
    _insert(block, orders, done)
    orders[done == 0] = np.argsort(block[done == 0])
    return block, orders


@entry
def _insert(block: Array, orders: Array, done: Array) -> None:
    """Order the values that differ only in their last bits. `done` is cleared if that is slow."""
    for row in range(len(block)):
        value, order, moves = pointer_to(block[row]), pointer_to(orders[row]), 0
        for i in range(1, block.shape[1] * done[row]):
            own, at = order[i], i
            while at and value[order[at - 1]] > value[own]:
                order[at], at, moves = order[at - 1], at - 1, moves + 1
            order[at] = own
            if moves > _PATIENCE * block.shape[1]:
                done[row] = 0
                break
