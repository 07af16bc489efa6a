"""Sums, maxima and running sums."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import Array, Axis, Kind, Node, Op, Shape, constant
from credo.graph.ops import elementwise as ew
from credo.graph.ops.views import (
    BROADCAST,
    AlongAxis,
    broadcast,
    from_end,
    is_single,
    reshape,
    sliced,
    zeros,
)

Axes = int | tuple[int, ...] | None


def _kept(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if a in axes else shape[a] for a in range(-len(shape), 0))


def _is_short(x: Array, axes: tuple[int, ...]) -> bool:
    """NumPy is many times slower at reducing a short inner axis than at combining its slices."""
    return len(axes) == 1 and 1 < x.shape[axes[0]] <= 8 and x.size > 1000


def _along_short(
    xp: Backend, combine: Callable[[Array, Array], Array], x: Array, axes: tuple[int, ...]
) -> Array:
    return functools.reduce(combine, xp.moveaxis(xp.asarray(x, float), axes[0], 0))


class Count(Op):
    """The number of entries in a shape, which follows its axes when they are resized."""

    result = "int"

    def shape(self, shape: Shape) -> Shape:
        return ()

    def simplify(self, result: Shape, /, shape: Shape) -> Node | None:
        return None if any(isinstance(n, Axis) for n in shape) else constant(math.prod(shape))

    def evaluate(self, xp: Backend, shape: Shape) -> Array:
        return xp.asarray(math.prod(shape))


class Reduction(Op):
    def shape(self, x: Node, axes: tuple[int, ...]) -> Shape:
        return tuple(x.shape[a] for a in range(-x.ndim, 0) if a not in axes)

    def accepts(self, x: Node, axes: tuple[int, ...]) -> bool:
        return len(set(axes)) == len(axes) and all(-x.ndim <= axis < 0 for axis in axes)

    def simplify(self, result: Shape, /, x: Node, axes: tuple[int, ...]) -> Node | None:
        return None if axes else x

    def evaluate_batch(self, node: Node, xp: Backend, values: Sequence[Array], size: int) -> Array:
        return self.evaluate(xp, *values, **node.attrs)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        ndim = node.args[0].ndim
        return ([a for a in range(ndim) if a - ndim not in node.attrs["axes"]][axis],)

    def spread(self, node: Node, reduced: Node) -> Node:
        """Something of the node's shape, broadcast back over its argument's."""
        shape = node.args[0].shape
        return broadcast(reshape(reduced, _kept(shape, node.attrs["axes"])), shape)


class Sum(Reduction):
    linear_in = "all"

    def kind(self, *args: Node) -> Kind:
        return "float" if args[0].kind == "float" else "int"

    def simplify(self, result: Shape, /, x: Node, axes: tuple[int, ...]) -> Node | None:
        if not axes:
            return x
        if any(n == 0 and not isinstance(n, Axis) for n in x.shape):  # A named axis may yet grow.
            return zeros(result)
        if x.op is BROADCAST and is_single(x.args[0]):
            copies = count(tuple(x.shape[a] for a in axes))
            return broadcast(copies * reshape(x.args[0], ()), result)
        if x.op is ew.negative:
            return -self(x.args[0], axes=axes)
        return None

    def evaluate(self, xp: Backend, x: Array, axes: tuple[int, ...]) -> Array:
        return _along_short(xp, xp.add, x, axes) if _is_short(x, axes) else x.sum(axes, float)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        return self.spread(node, adjoint)


class Max(Reduction):
    masks = True

    def evaluate(self, xp: Backend, x: Array, axes: tuple[int, ...]) -> Array:
        if _is_short(x, axes):
            return _along_short(xp, xp.maximum, x, axes)
        return xp.max(xp.asarray(x, float), axis=axes, initial=-math.inf)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        at_top = ew.equal(node.args[0], self.spread(node, node))
        return ew.where(at_top, self.spread(node, adjoint / SUM(at_top, **node.attrs)), 0.0)


class Cumsum(AlongAxis):
    def kind(self, *args: Node) -> Kind:
        return SUM.kind(*args)

    def evaluate(self, xp: Backend, x: Array, axis: int) -> Array:
        return xp.cumsum(x, axis=axis, dtype=float)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        axis, backwards = node.attrs["axis"], slice(None, None, -1)
        return sliced(self(sliced(adjoint, axis, backwards), axis=axis), axis, backwards)

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        at, shape = node.attrs["axis"] + node.ndim, node.shape
        return "cumsum", (math.prod(shape[:at]), shape[at], math.prod(shape[at + 1 :]))


COUNT, SUM, MAX, CUMSUM = Count("count"), Sum("sum"), Max("max"), Cumsum("cumsum")


def count(shape: Shape) -> Node:
    return COUNT(shape=shape)


def chosen_axes(x: Node, axis: Axes) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(-x.ndim, 0))
    axes = sorted(from_end(int(a), x.ndim) for a in (axis if isinstance(axis, tuple) else [axis]))
    if len(set(axes)) < len(axes):
        raise ModelError(f"An axis is repeated in {axis}.")
    return tuple(axes)


def _reduce(op: Op, x: Node, axis: Axes, keepdims: bool) -> Node:
    if axis is None and not x.shape:
        return x
    axes = chosen_axes(x, axis)
    reduced = op(x, axes=axes)
    return reshape(reduced, _kept(x.shape, axes)) if keepdims else reduced


def sum_over(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return _reduce(SUM, x, axis, keepdims)


def max_over(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return _reduce(MAX, x, axis, keepdims)


def all_over(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    if x.op is BROADCAST and axis is None and x.size and not keepdims:
        x = x.args[0]
    if x.kind == "bool" and not x.shape:
        return x
    return ew.equal(sum_over(ew.logical_not(x), axis, keepdims), 0)


def cumsum(x: Node, axis: int) -> Node:
    return CUMSUM(x, axis=from_end(axis, x.ndim))


def _below_peak(x: Node, axis: Axes) -> tuple[Node, Node, Node]:
    """(peak, x - peak, log of the sum of exp(x - peak)), with the reduced axes kept."""
    peak = ew.stop_gradient(max_over(x, axis, keepdims=True))
    peak = ew.where(ew.isfinite(peak), peak, 0.0)
    shifted = ew.may_vanish(x) - peak
    return peak, shifted, ew.log(sum_over(ew.exp(shifted), axis, keepdims=True))


def logsumexp(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    peak, _, rest = _below_peak(x, axis)
    return peak + rest if keepdims else reshape(peak + rest, SUM.shape(x, chosen_axes(x, axis)))


def log_softmax(x: Node, axis: Axes = -1) -> Node:
    _, shifted, rest = _below_peak(x, axis)
    return shifted - rest
