"""Functions that combine the entries along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from credo.errors import ModelError
from credo.graph.functions.table import FUNCTIONS, Nested, as_node, counter, flat, implements
from credo.graph.node import Axis, Node
from credo.graph.ops import elementwise as ew
from credo.graph.ops import reduction, views
from credo.graph.ops.loop import stand_in, states_of
from credo.graph.ops.reduction import Axes, max_over, sum_over


def _reduces(reduce: Callable[[Node, Axes, bool], Node], *functions: object) -> None:
    # NumPy's third argument is a type or an output, which must not be taken for keepdims.
    implements(*functions)(lambda a, axis=None, *, keepdims=False: reduce(a, axis, keepdims))


_reduces(sum_over, np.sum)
_reduces(max_over, np.max, np.amax)
_reduces(lambda a, *how: -max_over(-a, *how), np.min, np.amin)
_reduces(reduction.all_over, np.all)
_reduces(lambda a, *how: ew.logical_not(reduction.all_over(ew.logical_not(a), *how)), np.any)


def _count(x: Node, axis: Axes) -> Node:
    return reduction.count(tuple(x.shape[a] for a in reduction.chosen_axes(x, axis)))


@implements(np.mean)
def _mean(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return sum_over(a, axis, keepdims) / _count(a, axis)


@implements(np.average)
def _average(a: Nested, axis: int | None = None, weights: Nested | None = None) -> Node:
    x = as_node(a)
    w = views.broadcast(1.0, x.shape) if weights is None else as_node(weights)
    if w.ndim != x.ndim and axis is not None:
        w = views.reshape(w, counter(x, axis).shape)
    return sum_over(x * w, axis) / sum_over(views.broadcast(w, x.shape), axis)


@implements(np.var)
def _var(a: Node, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Node:
    squares = ew.square(a - _mean(a, axis, keepdims=True))
    return sum_over(squares, axis, keepdims) / (_count(a, axis) - ddof)


@implements(np.prod)
def _prod(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    """Multiply halves together, so that zeros and signs need no care."""
    x, at = (flat(a), 0) if axis is None else (a, axis)
    while (n := x.shape[at]) != 1:
        if n % 2 or not n:
            x = views.concatenate([x, views.broadcast(1.0, views.replaced(x.shape, at, (1,)))], at)
        else:
            x = views.sliced(x, at, slice(n // 2)) * views.sliced(x, at, slice(n // 2, None))
    return views.reshape(x, sum_over(a, axis, keepdims).shape)


@implements(np.cumprod)
def _cumprod(a: Node, axis: int | None = None) -> Node:
    """Multiply by ever further shifts of itself, so that zeros and signs need no care."""
    x, at, shift = flat(a) if axis is None else a, axis or 0, 1
    if isinstance(x.shape[at], Axis):  # It may be resized, and the shifts depend on its length.
        x = views.move_axis(x, at, 0)
        product, row = stand_in(x.shape[1:]), stand_in(x.shape[1:], x.kind)
        before = states_of(
            product, product * row, views.broadcast(1.0, row.shape), {row: x}, x.shape[0]
        )
        return views.move_axis(before * x, 0, at)
    while shift < x.shape[at]:
        rest = views.sliced(x, at, slice(shift, None)) * views.sliced(x, at, slice(-shift))
        x, shift = views.concatenate([views.sliced(x, at, slice(shift)), rest], at), 2 * shift
    return x


@implements(np.diff)
def _diff(
    a: Nested,
    n: int = 1,
    axis: int = -1,
    prepend: Nested | None = None,
    append: Nested | None = None,
) -> Node:
    a = as_node(a)
    parts = [as_node(part) for part in (prepend, a, append) if part is not None]
    if n and len(parts) > 1:
        edge = views.replaced(a.shape, views.from_end(axis, a.ndim), (1,))
        a = views.concatenate([x if x.ndim else views.broadcast(x, edge) for x in parts], axis)
    for _ in range(n):
        a = views.sliced(a, axis, slice(1, None)) - views.sliced(a, axis, slice(-1))
    return a


@implements(np.argmax)
def _argmax(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    x, at = (flat(a), 0) if axis is None else (a, axis)
    places = ew.where(ew.equal(x, max_over(x, at, True)), -counter(x, at), -math.inf)
    return views.reshape(ew.whole(-max_over(places, at)), sum_over(a, axis, keepdims).shape)


@implements(np.linalg.norm)
def _norm(
    x: Node, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Node:
    of_vectors = x.ndim == 1 or isinstance(axis, int)
    if ord is None or ord == (2 if of_vectors else "fro"):
        return ew.sqrt(sum_over(ew.square(x), axis, keepdims))
    if not of_vectors or ord not in (1, math.inf):
        raise ModelError(f"np.linalg.norm of this expression does not take ord={ord!r}.")
    return (sum_over if ord == 1 else max_over)(ew.absolute(x), axis, keepdims)


FUNCTIONS[np.std] = lambda *args, **kwargs: ew.sqrt(_var(*args, **kwargs))
FUNCTIONS[np.argmin] = lambda a, *args, **kwargs: _argmax(-a, *args, **kwargs)
FUNCTIONS[np.cumsum] = lambda a, axis=None: reduction.cumsum(
    flat(a) if axis is None else a, axis or 0
)
