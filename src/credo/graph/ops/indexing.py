"""Indexing by arrays of integers, and its adjoint."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from credo.errors import DataError, ModelError, first_offender
from credo.graph.backend import Backend
from credo.graph.evaluate import evaluate
from credo.graph.node import Array, Level, Node, NodeLike, Op, Shape, constant, plain
from credo.graph.ops.views import (
    along,
    batch_all,
    derived_length,
    from_end,
    move_axis,
    pad_batched,
    replaced,
    reshape,
)


class Position(Op):
    """An index, checked against the length of its axis. Every gather and scatter takes one.

    Kernels do not check bounds, so this check is what keeps them inside their arrays.
    """

    result = "int"

    def simplify(self, result: Shape, /, index: Node, length: int, label: str) -> Node | None:
        return index if index.op is self and index.attrs["length"] == length else None

    def evaluate(self, xp: Backend, index: Array, length: int, label: str) -> Array:
        if isinstance(index, np.ndarray) and index.size:
            inside = index.min() >= 0 and index.max() < length
            if not inside or (index.dtype.kind == "f" and (index != np.floor(index)).any()):
                bad = ~((index >= 0) & (index < length) & (index == np.floor(index)))
                raise DataError(
                    f"{label!r} is an index into {length} entries, so it must hold whole numbers "
                    f"in 0..{length - 1}: {first_offender(label, index, bad)} is outside them.\n"
                    "  Indices count from 0. To index by labels, use m.index."
                )
        return xp.asarray(index).astype(np.int64, copy=False)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        return (axis,)


class Take(Op):
    """`x` with one axis replaced by the axes of an index into it."""

    linear_in = ((0,),)

    def shape(self, x: Node, index: Node, axis: int) -> Shape:
        _require_checked(index, x.shape[axis])
        return replaced(x.shape, axis, index.shape)

    def accepts(self, x: Node, index: Node, axis: int) -> bool:
        return -x.ndim <= axis < 0

    def evaluate(self, xp: Backend, x: Array, index: Array, axis: int) -> Array:
        return xp.take(x, index, axis=axis)

    def evaluate_batch(
        self, node: Node, xp: Backend, values: Sequence[Array], size: int
    ) -> Array | None:
        x, index = values
        return (
            self.evaluate(xp, x, index, **node.attrs) if index.ndim == node.args[1].ndim else None
        )

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        (x, index), axis = node.args, node.attrs["axis"]
        return None if position else scatter(adjoint, index, x.shape[axis], axis)

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        (x, index), axis = args, node.attrs["axis"]
        at = axis + node.args[0].ndim
        if index is node.args[1]:
            return self(x, index, axis=axis)
        if x is not node.args[0]:  # Each member of the batch reads its own part of one long axis.
            index = _offset_by_member(index, x.shape[axis])
            x = move_axis(x, 0, at)
            x = reshape(x, (*x.shape[:at], size * x.shape[at + 1], *x.shape[at + 2 :]))
        return move_axis(take(x, index, axis), at, 0)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        x, index = node.args
        at = node.attrs["axis"] + x.ndim
        if at <= axis < at + index.ndim:
            return None, axis - at
        return (axis if axis < at else axis - index.ndim + 1), None


class Scatter(Op):
    """Zeros, with the entries of `x` added where an index says. `axis` is the result's."""

    linear_in = ((0,),)
    result = "float"

    def shape(self, x: Node, index: Node, axis: int, length: int) -> Shape:
        _require_checked(index, length)
        stop = x.ndim + axis + 1
        start = stop - index.ndim
        if start < 0 or x.shape[start:stop] != index.shape:
            raise ModelError(f"Shape {plain(x.shape)} does not fit an index {plain(index.shape)}.")
        return (*x.shape[:start], length, *x.shape[stop:])

    def accepts(self, x: Node, index: Node, axis: int, length: int) -> bool:
        return axis < 0

    def evaluate(self, xp: Backend, x: Array, index: Array, axis: int, length: int) -> Array:
        stop = x.ndim + axis + 1
        out = xp.zeros((*x.shape[: stop - index.ndim], int(length), *x.shape[stop:]))
        return xp.add_at(out, along(axis, index), x)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        return None if position else TAKE(adjoint, node.args[1], axis=node.attrs["axis"])

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        axis, length = node.attrs["axis"], node.attrs["length"]
        if args[1] is node.args[1]:
            return self(*args, **node.attrs)
        x, index = batch_all(node, args, size)
        at = axis + node.ndim
        long = scatter(move_axis(x, 0, at), _offset_by_member(index, length), size * length, axis)
        return move_axis(reshape(long, replaced(node.shape, axis, (size, length))), at, 0)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        at = node.attrs["axis"] + node.ndim
        return None if axis == at else (axis if axis < at else axis + node.args[1].ndim - 1, None)


class Nonzero(Op):
    """Where a known mask is true, along one of its axes. It follows the mask to other data."""

    result = "int"

    def shape(self, mask: Node, axis: int) -> Shape:
        chosen = int(evaluate(mask).sum())
        if mask.level is Level.CONSTANT:
            return (chosen,)
        return (derived_length(chosen, f" where {chosen} are true", mask.shape),)

    def accepts(self, mask: Node, axis: int) -> bool:
        return mask.kind == "bool" and 0 <= axis < mask.ndim

    def evaluate(self, xp: Backend, mask: Array, axis: int) -> Array:
        return np.nonzero(mask)[axis]


def _require_checked(index: Node, length: int) -> None:
    if index.op is not POSITION or index.attrs["length"] != length:
        raise ModelError(f"An index into {length} entries was not checked against that length.")


def _offset_by_member(index: Node, length: int) -> Node:
    offsets = constant(np.arange(index.shape[0]) * int(length))
    return index + pad_batched(offsets, index.ndim - 1)


POSITION, TAKE, SCATTER = Position("position"), Take("take"), Scatter("scatter")
NONZERO = Nonzero("nonzero")


def position(index: NodeLike, length: int, label: str = "index") -> Node:
    return POSITION(index, length=length, label=label)


def take(x: Node, index: NodeLike, axis: int = 0) -> Node:
    return TAKE(x, position(index, x.shape[axis]), axis=from_end(axis, x.ndim))


def scatter(x: Node, index: NodeLike, length: int, axis: int = -1) -> Node:
    """Sum `x` into `length` groups. `axis`, counted from the end, is the groups' in the result."""
    return SCATTER(x, position(index, length), axis=axis, length=length)
