"""Functions of ordered values: sorting, counting, interpolating and convolving."""

from __future__ import annotations

import numpy as np

from credo.errors import DataError, ModelError
from credo.graph.evaluate import evaluate
from credo.graph.functions.table import FUNCTIONS, Nested, as_node, flat, implements
from credo.graph.node import Node
from credo.graph.ops import elementwise as ew
from credo.graph.ops import views
from credo.graph.ops.convolution import convolve
from credo.graph.ops.indexing import position, scatter, take
from credo.graph.ops.sorting import ARGSORT, SEARCHSORTED


@implements(np.argsort)
def _argsort(a: Node, axis: int | None = -1, kind: object = None, *, stable: object = None) -> Node:
    x, at = (flat(a), 0) if axis is None else (a, axis)
    return views.move_axis(ARGSORT(views.move_axis(x, at, -1)), -1, at)


@implements(np.sort)
def _sort(a: Node, axis: int | None = -1, kind: object = None, *, stable: object = None) -> Node:
    x, at = (flat(a), 0) if axis is None else (a, axis)
    return FUNCTIONS[np.take_along_axis](x, _argsort(x, at), at)


@implements(np.searchsorted)
def _searchsorted(a: Nested, v: Nested, side: str = "left") -> Node:
    if (table := as_node(a)).ndim != 1 or side not in ("left", "right"):
        raise ModelError("np.searchsorted takes a vector, and side='left' or 'right'.")
    return SEARCHSORTED(table, as_node(v), right=side == "right")


@implements(np.bincount)
def _bincount(x: Nested, weights: Nested | None = None, minlength: int = 0) -> Node:
    index, length = as_node(x), minlength
    if index.ndim != 1:
        raise ModelError("np.bincount takes a vector of whole numbers.")
    if index.varies and not length:
        raise ModelError("np.bincount of unknowns needs minlength=, the number of bins.")
    if not index.varies:
        length = max(length, int(evaluate(index).max(initial=-1)) + 1)
        evaluate(position(index, length, index.attrs.get("name", "x")))
    if weights is None:
        return ew.whole(scatter(views.broadcast(1.0, index.shape), index, length))
    return scatter(as_node(weights), index, length)


@implements(np.interp)
def _interp(
    x: Nested, xp: Nested, fp: Nested, left: Nested | None = None, right: Nested | None = None
) -> Node:
    x, knots, values = as_node(x), as_node(xp), as_node(fp)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ModelError("np.interp needs xp and fp to be vectors of one length.")
    if not knots.varies and not (np.diff(1.0 * evaluate(knots)) >= 0).all():
        raise DataError("np.interp needs xp in rising order, with no missing value.")
    passed = SEARCHSORTED(knots, x, right=True)
    above = ew.minimum(passed, FUNCTIONS[np.sum](views.broadcast(1, knots.shape)) - 1)
    below = ew.maximum(passed - 1, 0)
    start, first = take(knots, below), take(values, below)
    inside = ew.logical_or(ew.greater(above, below), ew.not_equal(x, x))
    share = ew.where(inside, (x - start) / (take(knots, above) - start), 0.0)
    found = first + share * (take(values, above) - first)
    if left is not None:
        found = ew.where(ew.greater(views.item(knots, 0, 0), x), as_node(left), found)
    if right is not None:
        found = ew.where(ew.greater(x, views.item(knots, 0, -1)), as_node(right), found)
    return found


@implements(np.convolve)
def _convolve(a: Nested, v: Nested, mode: str = "full") -> Node:
    """Beyond NumPy's, it takes stacks of vectors."""
    if mode not in ("full", "same", "valid"):
        raise ModelError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    vectors = (FUNCTIONS[np.atleast_1d](each) for each in (a, v))
    shorter, longer = sorted(vectors, key=lambda each: each.shape[-1])
    whole, extra = convolve(longer, shorter, mode != "valid"), shorter.shape[-1] - 1
    if mode != "same":
        return whole
    return views.sliced(whole, -1, slice(extra // 2, extra // 2 - extra or None))
