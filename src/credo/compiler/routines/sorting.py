"""Sorting and searching."""

from __future__ import annotations

from credo.compiler.jit import helper, shifted
from credo.compiler.routines import Floats, routine


@helper
def _comes_after(x: Floats, i: int, j: int) -> bool:
    a, b = x[i], x[j]
    if a == b or (a != a and b != b):
        return i > j
    return a > b or a != a


@routine
def argsort(out: Floats, x: Floats, count: int, n: int) -> None:
    """Shell's sort, which needs no memory and is quick on what is nearly sorted."""
    for row in range(count):
        order, values = shifted(out, row * n), shifted(x, row * n)
        for at in range(n):
            order[at] = at
        gap = n
        while gap > 1:
            gap = max(gap * 5 // 11, 1)
            for start in range(gap, n):
                held, at = order[start], start
                while at >= gap and _comes_after(values, int(order[at - gap]), int(held)):
                    order[at], at = order[at - gap], at - gap
                order[at] = held


@routine
def searchsorted(
    out: Floats, tables: Floats, x: Floats, count: int, n: int, values: int, right: int
) -> None:
    for row in range(count):
        for at in range(row * values, (row + 1) * values):
            low, high = 0, n
            while low < high:
                middle = (low + high) >> 1
                entry = tables[row * n + middle]
                if x[at] < entry or (x[at] == entry and not right):
                    high = middle
                else:
                    low = middle + 1
            out[at] = low
