"""Find where a row's quantity jumps as one of its numbers moves. No derivative shows that.

An interval is cut in quarters, and the quarter whose rise is least like the others' is cut again.
Beside a curve or a kink the difference soon fades, and across a jump it stays.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from credo.errors import DataError
from credo.graph import Array, Node
from credo.inference.effects.tables import Cells

_INTERVALS, _CUTS = 256, 30
#: As a share of the largest change across an interval, the least jump that matters.
_LEAST = 1e-4


def is_step(node: Node) -> bool:
    return node.kind != "float" or node.op.name in ("sign", "floor", "ceil")


def find_jump(x: Array, cells: Cells, values_at: Callable[[Array, Array], Array]) -> float | None:
    """A place within the range of `x` in some cell. `values_at` takes rows, and an x for each."""
    rows, others = _pairs(x, cells)
    # A row may have no value on one side of its own, as in log(x - z).
    for chosen in (x[others] != x[rows], x[others] > x[rows], x[others] < x[rows]):
        with contextlib.suppress(DataError):
            low, high = np.sort([x[rows[chosen]], x[others[chosen]]], axis=0)
            return _narrowed(rows[chosen], low, high, values_at)
    return None


def _narrowed(
    rows: Array, low: Array, high: Array, values_at: Callable[[Array, Array], Array]
) -> float | None:
    least = None
    for _ in range(_CUTS):
        if not len(rows):
            return None
        points = np.linspace(low, high, 5)
        values = values_at(np.tile(rows, 5), points.ravel()).reshape(5, len(rows), -1)
        values = np.where(np.isfinite(values), values, np.nan)
        if least is None:
            largest = [
                np.nan_to_num(each).max(axis=0) for each in (np.ptp(values, 0), abs(values[0]))
            ]
            least = _LEAST * largest[0] + 1e-12 * largest[1] + np.finfo(float).tiny
        rises = np.diff(values, axis=0)
        with np.errstate(over="ignore"):
            unlike = np.nan_to_num(abs(rises - np.median(rises, axis=0)) / least).max(axis=2)
        going = np.flatnonzero(unlike.max(axis=0) > 1)
        quarter = unlike.argmax(axis=0)[going]
        rows, low, high = rows[going], points[quarter, going], points[quarter + 1, going]
    return float(low[0]) if len(rows) else None


def _pairs(x: Array, cells: Cells) -> tuple[Array, Array]:
    """Some rows, and others in their cells, of which half have the least or the greatest x."""
    used = np.flatnonzero(np.isfinite(x) & (cells.shares > 0))
    rng = np.random.default_rng(0)
    order = used[np.lexsort((x[used], cells.codes[used]))]
    rows = rng.choice(order, _INTERVALS * bool(len(order)))
    first, end = np.searchsorted(cells.codes[order], [cells.codes[rows], cells.codes[rows] + 1])
    shares = rng.uniform(-0.5, 1.5, len(rows)).clip(0, 1)
    return rows, order[first + np.round(shares * (end - first - 1)).astype(int)]
