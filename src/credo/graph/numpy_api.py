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


def _on_conditions(op: Callable[..., Node]) -> Callable[..., Node]:
    def apply(*args: Node) -> Node:
        if any(arg.kind != "bool" for arg in args):
            raise ModelError(
                "&, |, ^ and ~ combine conditions, not numbers.\n"
                "  Put comparisons in brackets: (a > 0) & (b == 1). For a power, write **."
            )
        return op(*args)

    return apply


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
    np.bitwise_and: _on_conditions(ew.logical_and),
    np.bitwise_or: _on_conditions(ew.logical_or),
    np.bitwise_xor: _on_conditions(ew.not_equal),
    np.invert: _on_conditions(ew.logical_not),
    "expit": ew.expit,
    "gammaln": special.lgamma,
    "psi": special.digamma,
    "erf": special.erf,
    "erfc": special.erfc,
    "ndtr": special.ndtr,
    "log_ndtr": special.log_ndtr,
    "betaln": special.betaln,
    "xlogy": lambda a, b: ew.times(a, ew.log(b)),
    "xlog1py": lambda a, b: ew.times(a, ew.log1p(b)),
}

FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def as_node(value: Any) -> Node:
    if isinstance(value, list | tuple) and value:
        return views.stack([as_node(part) for part in value])
    return value if isinstance(value, Node) else constant(value)


def implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _as_shape(shape: Any) -> tuple[int, ...]:
    lengths = shape if isinstance(shape, list | tuple) else [shape]
    return tuple(n if isinstance(n, int) else int(n) for n in lengths)


def flat(x: Node) -> Node:
    return x if x.ndim == 1 else views.reshape(x, (-1,))


def _count(x: Node, axis: Axes) -> Node:
    return reduction.count(tuple(x.shape[a] for a in reduction.chosen_axes(x, axis)))


@implements(np.mean)
def _mean(a: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return sum_over(a, axis, keepdims) / _count(a, axis)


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


@implements(np.dot)
def _dot(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if b.ndim > 2:
        raise ModelError("np.dot of an expression takes vectors and matrices. Use a @ b.")
    return linalg.matmul(a, b) if a.ndim and b.ndim else a * b


@implements(np.clip)
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    x = as_node(a)
    for bounds, op in (((a_min, min), ew.maximum), ((a_max, max), ew.minimum)):
        x = functools.reduce(op, [as_node(b) for b in bounds if b is not None], x)
    return x


@implements(np.diff)
def _diff(a: Node, n: int = 1, axis: int = -1) -> Node:
    for _ in range(n):
        a = views.sliced(a, axis, slice(1, None)) - views.sliced(a, axis, slice(-1))
    return a


@implements(np.squeeze)
def _squeeze(a: Node, axis: Axes = None) -> Node:
    axes = reduction.chosen_axes(a, axis)
    drop = [at for at in axes if axis is not None or a.shape[at] == 1]
    return views.reshape(a, [a.shape[at] for at in range(-a.ndim, 0) if at not in drop])


@implements(np.swapaxes)
def _swapaxes(a: Node, axis1: int, axis2: int) -> Node:
    axes = list(range(a.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return views.transpose(a, axes)


@implements(np.transpose)
def _transpose(a: Node, axes: Sequence[int] | None = None) -> Node:
    order = (
        range(a.ndim)[::-1] if axes is None else [views.from_end(x, a.ndim) + a.ndim for x in axes]
    )
    return views.transpose(a, order)


@implements(np.flip)
def _flip(m: Node, axis: Axes = None) -> Node:
    for at in reduction.chosen_axes(m, axis):
        m = views.sliced(m, at, slice(None, None, -1))
    return m


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Node:
    x = flat(as_node(a)) if axis is None else as_node(a)
    return subscript(x, [*[slice(None)] * ((axis or 0) % x.ndim), as_node(indices)])


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Node:
    parts = [as_node(a) if axis is not None else flat(as_node(a)) for a in arrays]
    return views.concatenate(parts, axis or 0)


def _with_axes(value: Any, ndim: int) -> Node:
    x = as_node(value)
    return views.reshape(x, (1,) * (ndim - x.ndim) + x.shape)


@implements(np.hstack)
def _hstack(tup: Sequence[Any]) -> Node:
    parts = [_with_axes(a, 1) for a in tup]
    return views.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Node:
    parts = [_with_axes(a, 1) for a in tup]
    return views.concatenate([views.expand(p, 1) if p.ndim == 1 else p for p in parts], 1)


@implements(np.diagonal)
def _diagonal(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    ends = [at % a.ndim for at in (axis1, axis2)]
    x = views.transpose(a, [*(at for at in range(a.ndim) if at not in ends), *ends])
    rows, columns = np.nonzero(np.eye(x.shape[-2], x.shape[-1], k=offset))
    return subscript(x, [..., constant(rows), constant(columns)])


@implements(np.diag)
def _diag(v: Node, k: int = 0) -> Node:
    if v.ndim != 1:
        return _diagonal(v, k)
    padding = [views.zeros((abs(k),))] if k else []
    columns = views.concatenate([*padding, v] if k > 0 else [v, *padding])
    return ew.where(np.eye(columns.shape[0], k=k, dtype=bool), columns, 0.0)


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@implements(np.linalg.det)
def _det(a: Node) -> Node:
    sign, log_size = linalg_solve.sign_and_log_det(a)
    return sign * ew.exp(log_size)


@implements(np.linalg.cholesky)
def _cholesky(a: Node, *, upper: bool = False) -> Node:
    factor = linalg_solve.cholesky
    return linalg.swap(factor(linalg.swap(a))) if upper else factor(a)


def _rearranges(function: Callable[..., Any]) -> None:
    """Offer a function that only moves entries, by applying it to their positions."""

    def apply(a: Node, *args: Any, **kwargs: Any) -> Node:
        options = [evaluate(x) if isinstance(x, Node) else x for x in args]
        named = {key: evaluate(x) if isinstance(x, Node) else x for key, x in kwargs.items()}
        moved = function(np.arange(a.size).reshape(a.shape), *options, **named)
        return subscript(flat(a), [constant(moved)])

    FUNCTIONS[function] = apply


for _function in (np.repeat, np.tile, np.roll, np.delete, np.fliplr, np.flipud):
    _rearranges(_function)

FUNCTIONS.update(
    {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a: a.size,
        np.where: lambda condition, x, y: ew.where(as_node(condition), as_node(x), as_node(y)),
        np.sum: lambda a, axis=None, *, keepdims=False: sum_over(a, axis, keepdims),
        np.max: lambda a, axis=None, *, keepdims=False: max_over(a, axis, keepdims),
        np.min: lambda a, axis=None, *, keepdims=False: -max_over(-a, axis, keepdims),
        np.all: lambda a, axis=None, *, keepdims=False: reduction.all_over(a, axis, keepdims),
        np.any: lambda a, axis=None, *, keepdims=False: ew.logical_not(
            reduction.all_over(ew.logical_not(a), axis, keepdims)
        ),
        np.std: lambda *args, **kwargs: ew.sqrt(_var(*args, **kwargs)),
        np.cumsum: lambda a, axis=None: reduction.cumsum(flat(a) if axis is None else a, axis or 0),
        np.outer: lambda a, b: views.expand(flat(as_node(a)), 1) * flat(as_node(b)),
        np.trace: lambda *args, **kwargs: sum_over(_diagonal(*args, **kwargs), -1),
        np.tril: lambda m, k=0: ew.where(np.tri(m.shape[-2], m.shape[-1], k, dtype=bool), m, 0.0),
        np.triu: lambda m, k=0: ew.where(
            np.tri(m.shape[-2], m.shape[-1], k - 1, dtype=bool), 0.0, m
        ),
        np.linalg.solve: lambda a, b: linalg_solve.on_columns(
            linalg_solve.solve, as_node(a), as_node(b)
        ),
        np.linalg.inv: linalg_solve.inverse,
        np.linalg.slogdet: lambda a: SlogdetResult(*linalg_solve.sign_and_log_det(a)),
        np.reshape: lambda a, shape: views.reshape(a, _as_shape(shape)),
        np.ravel: flat,
        np.expand_dims: lambda a, axis: views.expand(a, axis),
        np.moveaxis: lambda a, source, destination: views.move_axis(a, source, destination),
        np.broadcast_to: lambda array, shape: views.broadcast(array, _as_shape(shape)),
        np.atleast_1d: lambda a: _with_axes(a, 1),
        np.atleast_2d: lambda a: _with_axes(a, 2),
        np.zeros_like: lambda a: views.zeros(a.shape),
        np.ones_like: lambda a: views.broadcast(1.0, a.shape),
        np.stack: lambda arrays, axis=0: views.stack([as_node(a) for a in arrays], axis),
        np.vstack: lambda tup: views.concatenate([_with_axes(a, 2) for a in tup]),
        np.append: lambda arr, values, axis=None: _concatenate([arr, values], axis),
    }
)
FUNCTIONS[np.amax], FUNCTIONS[np.amin] = FUNCTIONS[np.max], FUNCTIONS[np.min]
