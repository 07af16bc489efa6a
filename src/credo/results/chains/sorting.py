"""Sort many short columns, which is most of the work of checking thousands of quantities."""

from __future__ import annotations

import math

import numpy as np

from credo.compiler.jit import entry, helper, pointer_to
from credo.graph import Array

#: Two digits of so many bits tell nearly all draws of a quantity apart, unless its tails are long.
_BITS = 11
_DIGITS = 1 << _BITS
#: Insertion then finishes the order, or gives up after so many moves for each value.
_PATIENCE = 8


def sorted_columns(columns: Array, start: int, count: int) -> tuple[Array, Array]:
    """Up to `count` columns from `start` on, as rows, and the argsort of each."""
    block = np.empty((min(count, columns.shape[1] - start), len(columns)))
    # Rows of a wider array are read in place. NumPy's transposition is several times slower.
    if columns.dtype == float and columns.strides[1] == 8 and columns.strides[0] > 0:
        step = columns.strides[0] // 8
        span = (len(columns) - 1) * step + len(block)
        _transpose(np.lib.stride_tricks.as_strided(columns[0, start:], (span,), (8,)), step, block)
    else:
        block[...] = columns[:, start : start + count].T
    orders = np.empty(block.shape, np.int64)
    _argsort(block, orders, np.empty((2, len(columns)), np.int64), np.empty((2, _DIGITS), np.int64))
    if (left := orders[:, 0] < 0).any():
        orders[left] = np.argsort(block[left])
    return block, orders


@entry
def _transpose(flat: Array, step: int, block: Array) -> None:
    source, out, (count, n) = pointer_to(flat), pointer_to(block), block.shape
    for i in range(n):
        for k in range(count):
            out[k * n + i] = source[i * step + k]


@entry
def _argsort(block: Array, orders: Array, scratch: Array, counts: Array) -> None:
    """An order that could not be found quickly begins with -1."""
    for row in range(len(block)):
        if not (
            _by_digits(block[row], orders[row], scratch, counts)
            and _insert(block[row], orders[row])
        ):
            orders[row, 0] = -1


@helper
def _by_digits(values: Array, orders: Array, scratch: Array, counts: Array) -> bool:
    """A radix sort by position within the range."""
    value, order, n = pointer_to(values), pointer_to(orders), len(values)
    keys, moved = pointer_to(scratch[0]), pointer_to(scratch[1])
    minor, major = pointer_to(counts[0]), pointer_to(counts[1])
    low, high, total = value[0], value[0], 0.0
    for i in range(n):
        low, high, total = min(low, value[i]), max(high, value[i]), total + value[i]
    scale = (_DIGITS * _DIGITS - 1) / (high - low)
    if not (abs(total) < math.inf and 0 < scale < math.inf):
        return False
    for digit in range(_DIGITS):
        minor[digit] = major[digit] = 0
    for i in range(n):
        key = int((value[i] - low) * scale)
        keys[i] = key << 32 | i
        minor[key & (_DIGITS - 1)] += 1
        major[key >> _BITS] += 1
    first = second = 0
    for digit in range(_DIGITS):
        first, minor[digit] = first + minor[digit], first
        second, major[digit] = second + major[digit], second
    for i in range(n):
        digit = (keys[i] >> 32) & (_DIGITS - 1)
        moved[minor[digit]] = keys[i]
        minor[digit] += 1
    for i in range(n):
        digit = moved[i] >> (32 + _BITS)
        order[major[digit]] = moved[i] & 0xFFFFFFFF
        major[digit] += 1
    return True


@helper
def _insert(values: Array, orders: Array) -> bool:
    value, order, moves = pointer_to(values), pointer_to(orders), _PATIENCE * len(values)
    for i in range(1, len(values)):
        own, at = order[i], i
        while at and value[order[at - 1]] > value[own]:
            order[at], at, moves = order[at - 1], at - 1, moves - 1
        order[at] = own
        if moves < 0:
            return False
    return True
