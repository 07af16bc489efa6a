"""The NumPy functions that expressions take, in terms of the table of operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credo.errors import ModelError
from credo.graph.evaluate import evaluate
from credo.graph.node import OPS, Node, constant
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg, linalg_solve, reduction, special, views
from credo.graph.ops.reduction import Axes, max_over, sum_over
from credo.graph.subscripts import subscript


def _floor_divide(a: Node, b: Node) -> Node:
    return ew.floor(a / b)


#: By ufunc, or by name for SciPy's, which are not imported here.
UFUNCS: dict[Any, Callable[..., Node]] = {
    **{getattr(np, n): op for n, op in OPS.items() if isinstance(getattr(np, n, None), np.ufunc)},
    np.matmul: linalg.matmul,
    np.positive: lambda x: x,
    np.fabs: ew.absolute,
    np.float_power: ew.power,
    np.reciprocal: lambda x: 1 / x,
    np.floor_divide: _floor_divide,
    np.remainder: lambda a, b: a - b * _floor_divide(a, b),
    np.exp2: lambda x: ew.exp(math.log(2) * x),
    np.log2: lambda x: ew.log(x) / math.log(2),
    np.log10: lambda x: ew.log(x) / math.log(10),
    np.cbrt: lambda x: ew.sign(x) * ew.power(ew.absolute(x), 1 / 3),
    np.less: lambda a, b: ew.greater(b, a),
    np.less_equal: lambda a, b: ew.greater_equal(b, a),
    np.isnan: lambda x: ew.not_equal(x, x),
    np.isinf: lambda x: ew.equal(ew.absolute(x), math.inf),
    np.logical_xor: lambda a, b: ew.not_equal(ew.logical_not(a), ew.logical_not(b)),
    np.bitwise_and: ew.logical_and,
    np.bitwise_or: ew.logical_or,
    np.invert: ew.logical_not,
    "expit": ew.expit,
    "gammaln": special.lgamma,
    "psi": special.digamma,
    "erf": special.erf,
}

FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def _node(value: Any) -> Node:
    if isinstance(value, list | tuple) and value:
        return views.stack([_node(part) for part in value])
    return value if isinstance(value, Node) else constant(value)


def _implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _as_shape(shape: Any) -> tuple[int, ...]:
    lengths = shape if isinstance(shape, list | tuple) else [shape]
    return tuple(n if isinstance(n, int) else int(n) for n in lengths)


def _flat(x: Node) -> Node:
    return x if x.ndim == 1 else views.reshape(x, (-1,))


def _count(x: Node, axis: Axes) -> Node:
    return reduction.count(tuple(x.shape[a] for a in reduction.chosen_axes(x, axis)))


@_implements(np.mean)
def _mean(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return sum_over(a, axis, keepdims) / _count(a, axis)


@_implements(np.var)
def _var(a: Node, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Node:
    squares = ew.square(a - _mean(a, axis, keepdims=True))
    return sum_over(squares, axis, keepdims) / (_count(a, axis) - ddof)


@_implements(np.prod)
def _prod(a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    """Multiply halves together, so that zeros and signs need no care."""
    x, at = (_flat(a), 0) if axis is None else (a, axis)
    while (n := x.shape[at]) != 1:
        if n % 2 or not n:
            x = views.concatenate([x, views.broadcast(1.0, views.replaced(x.shape, at, (1,)))], at)
        else:
            x = views.sliced(x, at, slice(n // 2)) * views.sliced(x, at, slice(n // 2, None))
    return views.reshape(x, sum_over(a, axis, keepdims).shape)


@_implements(np.dot)
def _dot(a: Any, b: Any) -> Node:
    a, b = _node(a), _node(b)
    if b.ndim > 2:
        raise ModelError("np.dot of an expression takes vectors and matrices. Use a @ b.")
    return linalg.matmul(a, b) if a.ndim and b.ndim else a * b


@_implements(np.clip)
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    x = _node(a)
    for bounds, op in (((a_min, min), ew.maximum), ((a_max, max), ew.minimum)):
        x = functools.reduce(op, [_node(b) for b in bounds if b is not None], x)
    return x


@_implements(np.diff)
def _diff(a: Node, n: int = 1, axis: int = -1) -> Node:
    for _ in range(n):
        a = views.sliced(a, axis, slice(1, None)) - views.sliced(a, axis, slice(-1))
    return a


@_implements(np.squeeze)
def _squeeze(a: Node, axis: Axes = None) -> Node:
    axes = reduction.chosen_axes(a, axis)
    drop = [at for at in axes if axis is not None or a.shape[at] == 1]
    return views.reshape(a, [a.shape[at] for at in range(-a.ndim, 0) if at not in drop])


@_implements(np.swapaxes)
def _swapaxes(a: Node, axis1: int, axis2: int) -> Node:
    axes = list(range(a.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return views.transpose(a, axes)


@_implements(np.transpose)
def _transpose(a: Node, axes: Sequence[int] | None = None) -> Node:
    order = (
        range(a.ndim)[::-1] if axes is None else [views.from_end(x, a.ndim) + a.ndim for x in axes]
    )
    return views.transpose(a, order)


@_implements(np.flip)
def _flip(m: Node, axis: Axes = None) -> Node:
    for at in reduction.chosen_axes(m, axis):
        m = views.sliced(m, at, slice(None, None, -1))
    return m


@_implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Node:
    x = _flat(_node(a)) if axis is None else _node(a)
    return subscript(x, [*[slice(None)] * ((axis or 0) % x.ndim), _node(indices)])


@_implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Node:
    parts = [_node(a) if axis is not None else _flat(_node(a)) for a in arrays]
    return views.concatenate(parts, axis or 0)


def _with_axes(value: Any, ndim: int) -> Node:
    x = _node(value)
    return views.reshape(x, (1,) * (ndim - x.ndim) + x.shape)


@_implements(np.hstack)
def _hstack(tup: Sequence[Any]) -> Node:
    parts = [_with_axes(a, 1) for a in tup]
    return views.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@_implements(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Node:
    parts = [_with_axes(a, 1) for a in tup]
    return views.concatenate([views.expand(p, 1) if p.ndim == 1 else p for p in parts], 1)


@_implements(np.diagonal)
def _diagonal(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    ends = [at % a.ndim for at in (axis1, axis2)]
    x = views.transpose(a, [*(at for at in range(a.ndim) if at not in ends), *ends])
    rows, columns = np.nonzero(np.eye(x.shape[-2], x.shape[-1], k=offset))
    return subscript(x, [..., constant(rows), constant(columns)])


@_implements(np.diag)
def _diag(v: Node) -> Node:
    return ew.where(np.eye(v.shape[0], dtype=bool), v, 0.0) if v.ndim == 1 else _diagonal(v)


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@_implements(np.linalg.det)
def _det(a: Node) -> Node:
    sign, log_size = linalg_solve.sign_and_log_det(a)
    return sign * ew.exp(log_size)


@_implements(np.linalg.cholesky)
def _cholesky(a: Node, *, upper: bool = False) -> Node:
    factor = linalg_solve.cholesky
    return linalg.swap(factor(linalg.swap(a))) if upper else factor(a)


def _rearranges(function: Callable[..., Any]) -> None:
    """Offer a function that only moves entries, by applying it to their positions."""

    def apply(a: Node, *args: Any, axis: int | None = None, **kwargs: Any) -> Node:
        options = [evaluate(x) if isinstance(x, Node) else x for x in args]
        along = {} if axis is None else {"axis": axis}
        moved = function(np.arange(a.size).reshape(a.shape), *options, **along, **kwargs)
        return subscript(_flat(a), [constant(moved)])

    FUNCTIONS[function] = apply


for _function in (np.repeat, np.tile, np.roll, np.delete):
    _rearranges(_function)

FUNCTIONS.update(
    {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a: a.size,
        np.where: lambda condition, x, y: ew.where(_node(condition), _node(x), _node(y)),
        np.sum: lambda a, axis=None, *, keepdims=False: sum_over(a, axis, keepdims),
        np.max: lambda a, axis=None, *, keepdims=False: max_over(a, axis, keepdims),
        np.min: lambda a, axis=None, *, keepdims=False: -max_over(-a, axis, keepdims),
        np.all: lambda a, axis=None, *, keepdims=False: reduction.all_over(a, axis, keepdims),
        np.any: lambda a, axis=None, *, keepdims=False: ew.logical_not(
            reduction.all_over(ew.logical_not(a), axis, keepdims)
        ),
        np.std: lambda *args, **kwargs: ew.sqrt(_var(*args, **kwargs)),
        np.cumsum: lambda a, axis=None: reduction.cumsum(
            _flat(a) if axis is None else a, axis or 0
        ),
        np.outer: lambda a, b: views.expand(_flat(_node(a)), 1) * _flat(_node(b)),
        np.trace: lambda a: sum_over(_diagonal(a), -1),
        np.tril: lambda m, k=0: ew.where(np.tri(m.shape[-2], m.shape[-1], k, dtype=bool), m, 0.0),
        np.triu: lambda m, k=0: ew.where(
            np.tri(m.shape[-2], m.shape[-1], k - 1, dtype=bool), 0.0, m
        ),
        np.linalg.norm: lambda x, *, axis=None, keepdims=False: ew.sqrt(
            sum_over(ew.square(x), axis, keepdims)
        ),
        np.linalg.solve: lambda a, b: linalg_solve.on_columns(
            linalg_solve.solve, _node(a), _node(b)
        ),
        np.linalg.inv: linalg_solve.inverse,
        np.linalg.slogdet: lambda a: SlogdetResult(*linalg_solve.sign_and_log_det(a)),
        np.reshape: lambda a, shape: views.reshape(a, _as_shape(shape)),
        np.ravel: _flat,
        np.expand_dims: views.expand,
        np.moveaxis: views.move_axis,
        np.broadcast_to: lambda array, shape: views.broadcast(array, _as_shape(shape)),
        np.atleast_1d: lambda a: _with_axes(a, 1),
        np.atleast_2d: lambda a: _with_axes(a, 2),
        np.zeros_like: lambda a: views.zeros(a.shape),
        np.ones_like: lambda a: views.broadcast(1.0, a.shape),
        np.stack: lambda arrays, axis=0: views.stack([_node(a) for a in arrays], axis),
        np.vstack: lambda tup: views.concatenate([_with_axes(a, 2) for a in tup]),
        np.append: lambda arr, values, axis=None: _concatenate([arr, values], axis),
    }
)
FUNCTIONS[np.amax], FUNCTIONS[np.amin] = FUNCTIONS[np.max], FUNCTIONS[np.min]
