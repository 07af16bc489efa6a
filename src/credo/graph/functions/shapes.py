"""Functions that move, pick, join and repeat entries."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from credo.errors import ModelError
from credo.graph.evaluate import evaluate
from credo.graph.flat import flat_positions
from credo.graph.functions.table import FUNCTIONS, Nested, as_node, counter, flat, implements
from credo.graph.node import Array, Node, constant
from credo.graph.ops import reduction, views
from credo.graph.ops.reduction import Axes
from credo.graph.subscripts import subscript


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    lengths = shape if isinstance(shape, Sequence) else [shape]
    return tuple(n if isinstance(n, int) else int(n) for n in lengths)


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
def _take(a: Nested, indices: Nested, axis: int | None = None) -> Node:
    x = flat(as_node(a)) if axis is None else as_node(a)
    return subscript(
        x, [*[slice(None)] * (views.from_end(axis or 0, x.ndim) + x.ndim), as_node(indices)]
    )


@implements(np.take_along_axis)
def _take_along_axis(arr: Nested, indices: Nested, axis: int = -1) -> Node:
    x, indices = as_node(arr), as_node(indices)
    if x.ndim != indices.ndim:
        raise ModelError("np.take_along_axis needs indices with as many axes as the array.")
    chosen = views.from_end(axis, x.ndim)
    return subscript(x, [indices if at == chosen else counter(x, at) for at in range(-x.ndim, 0)])


@implements(np.split)
def _split(ary: Node, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Node]:
    pieces = np.split(np.arange(ary.shape[axis]), indices_or_sections)
    spans = [slice(int(p[0]), int(p[-1]) + 1) if p.size else slice(0) for p in pieces]
    return [views.sliced(ary, axis, span) for span in spans]


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Nested], axis: int | None = 0) -> Node:
    parts = [as_node(a) if axis is not None else flat(as_node(a)) for a in arrays]
    return views.concatenate(parts, axis or 0)


def _with_axes(value: Nested, ndim: int) -> Node:
    x = as_node(value)
    return views.reshape(x, (1,) * (ndim - x.ndim) + x.shape)


@implements(np.hstack)
def _hstack(tup: Sequence[Nested]) -> Node:
    parts = [_with_axes(a, 1) for a in tup]
    return views.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.column_stack)
def _column_stack(tup: Sequence[Nested]) -> Node:
    parts = [_with_axes(a, 1) for a in tup]
    return views.concatenate([views.expand(p, 1) if p.ndim == 1 else p for p in parts], 1)


def _rearranging(function: Callable[..., Array]) -> Callable[..., Node]:
    """A function that only moves entries, by applying it to their positions."""

    def apply(a: Node, *args: object, **kwargs: object) -> Node:
        if any(isinstance(x, Node) and x.varies for x in (*args, *kwargs.values())):
            raise ModelError(f"Only the first argument of np.{function.__name__} can be unknown.")
        options = [evaluate(x) if isinstance(x, Node) else x for x in args]
        named = {key: evaluate(x) if isinstance(x, Node) else x for key, x in kwargs.items()}
        moved = function(flat_positions(a.shape), *options, **named)
        return subscript(flat(a), [constant(moved)])

    return apply


@implements(np.pad)
def _pad(
    array: Node, pad_width: Nested, mode: str = "constant", constant_values: Nested = 0
) -> Node:
    widths = np.broadcast_to(evaluate(as_node(pad_width)), (array.ndim, 2))
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _rearranging(np.pad)(array, widths, mode)
    if mode != "constant" or widths.dtype.kind == "f" or (widths < 0).any():
        raise ModelError(
            "np.pad of an expression takes widths that are whole numbers, 0 or more, and the "
            "modes 'constant', 'edge', 'reflect', 'symmetric' and 'wrap'."
        )
    fills = views.broadcast(as_node(constant_values), widths.shape)
    for axis, ends in enumerate(widths.tolist()):
        parts = [array]
        for side, width in enumerate(ends):
            fill = views.item(views.item(fills, 0, axis), 0, side)
            block = views.broadcast(fill, views.replaced(array.shape, axis, (width,)))
            parts = [*parts, block] if side else [block, *parts]
        array = views.concatenate([x for x in parts if x is array or x.shape[axis]], axis)
    return array


for _function in (np.repeat, np.tile, np.roll, np.delete, np.fliplr, np.flipud):
    FUNCTIONS[_function] = _rearranging(_function)

FUNCTIONS.update(
    {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a: a.size,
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
        np.full_like: lambda a, fill_value: views.broadcast(as_node(fill_value), a.shape),
        np.copy: lambda a: a,
    }
)
