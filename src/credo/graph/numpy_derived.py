"""Further NumPy functions for expressions, each made from the basic ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from credo.errors import ModelError
from credo.graph.node import Node, constant
from credo.graph.numpy_api import FUNCTIONS, UFUNCS, as_node, flat, implements
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg, views
from credo.graph.ops.reduction import Axes, max_over, sum_over
from credo.graph.subscripts import subscript

#: A number that is whole already, marked so that it is reported as an integer.
_WHOLE = ew.Elementwise("whole", "floor({0})", array=lambda xp, x: xp.floor(x), result="int")


def _truncate(x: Node) -> Node:
    return ew.where(ew.greater(0, x), ew.ceil(x), ew.floor(x))


def _nearest(x: Node) -> Node:
    """Halves go to the even neighbour."""
    below = ew.floor(x)
    odd = ew.not_equal(below, 2 * ew.floor(below / 2))
    return below + ew.where(ew.equal(x - below, 0.5), odd, ew.greater(x - below, 0.5))


@implements(np.round, np.around)
def _round(a: Node, decimals: int = 0) -> Node:
    return _nearest(a * 10.0**decimals) / 10.0**decimals


@implements(np.astype)
def as_type(x: Node, dtype: Any) -> Node:
    kind = np.dtype(dtype).kind
    if kind not in "fiub":
        raise ModelError(f"Expressions hold real numbers, not {np.dtype(dtype)} values.")
    if kind == "b":
        return ew.not_equal(x, 0)
    if kind == "f":
        return x if x.kind == "float" else x / 1.0
    return x if x.kind == "int" else _WHOLE(x if x.kind == "bool" else _truncate(x))


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Node:
    if len(condlist) != len(choicelist):
        raise ModelError("np.select needs one choice for each condition.")
    chosen = as_node(default)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        chosen = ew.where(as_node(condition), as_node(choice), chosen)
    return chosen


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Node:
    p, x = as_node(p), as_node(x)
    terms = [views.item(p, 0, k) for k in range(p.shape[0])]
    return functools.reduce(lambda value, term: value * x + term, terms, views.zeros(x.shape))


@implements(np.cumprod)
def _cumprod(a: Node, axis: int | None = None) -> Node:
    """Multiply by ever further shifts of itself, so that zeros and signs need no care."""
    x, at, shift = flat(a) if axis is None else a, axis or 0, 1
    while shift < x.shape[at]:
        rest = views.sliced(x, at, slice(shift, None)) * views.sliced(x, at, slice(-shift))
        x, shift = views.concatenate([views.sliced(x, at, slice(shift)), rest], at), 2 * shift
    return x


def _counter(x: Node, axis: int) -> Node:
    """0, 1, ... along one axis of `x`."""
    trailing = -1 - views.from_end(axis, x.ndim)
    return constant(np.arange(x.shape[axis]).reshape(-1, *[1] * trailing))


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Node:
    x, indices = as_node(arr), as_node(indices)
    if x.ndim != indices.ndim:
        raise ModelError("np.take_along_axis needs indices with as many axes as the array.")
    chosen = views.from_end(axis, x.ndim)
    return subscript(x, [indices if at == chosen else _counter(x, at) for at in range(-x.ndim, 0)])


@implements(np.argmax)
def _argmax(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    x, at = (flat(a), 0) if axis is None else (a, axis)
    places = ew.where(ew.equal(x, max_over(x, at, True)), -_counter(x, at), -math.inf)
    return views.reshape(_WHOLE(-max_over(places, at)), sum_over(a, axis, keepdims).shape)


@implements(np.linalg.norm)
def _norm(x: Node, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Node:
    of_vectors = x.ndim == 1 or isinstance(axis, int)
    if ord is None or ord == (2 if of_vectors else "fro"):
        return ew.sqrt(sum_over(ew.square(x), axis, keepdims))
    if not of_vectors or ord not in (1, math.inf):
        raise ModelError(f"np.linalg.norm of this expression does not take ord={ord!r}.")
    return (sum_over if ord == 1 else max_over)(ew.absolute(x), axis, keepdims)


@implements(np.split)
def _split(ary: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    pieces = np.split(np.arange(ary.shape[axis]), indices_or_sections)
    spans = [slice(int(p[0]), int(p[-1]) + 1) if p.size else slice(0) for p in pieces]
    return [views.sliced(ary, axis, span) for span in spans]


@implements(np.kron)
def _kron(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    ndim = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    left = views.reshape(a, [length for n in outer for length in (n, 1)])
    right = views.reshape(b, [length for n in inner for length in (1, n)])
    return views.reshape(left * right, [m * n for m, n in zip(outer, inner, strict=True)])


@implements(np.average)
def _average(a: Any, axis: int | None = None, weights: Any = None) -> Node:
    x = as_node(a)
    w = views.broadcast(1.0, x.shape) if weights is None else as_node(weights)
    if w.ndim != x.ndim and axis is not None:
        w = views.reshape(w, _counter(x, axis).shape)
    return sum_over(x * w, axis) / sum_over(views.broadcast(w, x.shape), axis)


UFUNCS.update(
    {
        np.trunc: _truncate,
        np.rint: _nearest,
        np.deg2rad: lambda x: x * (math.pi / 180),
        np.radians: lambda x: x * (math.pi / 180),
        np.rad2deg: lambda x: x * (180 / math.pi),
        np.degrees: lambda x: x * (180 / math.pi),
        np.heaviside: lambda x, at_zero: ew.where(ew.equal(x, 0), at_zero, ew.greater(x, 0)),
        np.vecdot: lambda a, b: sum_over(a * b, -1),
        "matvec": lambda a, b: sum_over(a * views.expand(b, -2), -1),
        "logit": lambda p: ew.log(p) - ew.log1m(p),
        "log_expit": lambda x: -ew.softplus(-x),
    }
)
FUNCTIONS.update(
    {
        np.argmin: lambda a, *args, **kwargs: _argmax(-a, *args, **kwargs),
        np.matrix_transpose: linalg.swap,
        np.linalg.matrix_transpose: linalg.swap,
        np.full_like: lambda a, fill_value: views.broadcast(as_node(fill_value), a.shape),
        np.copy: lambda a: a,
    }
)
