"""Operations that rearrange entries without changing them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence

from credo.errors import ModelError
from credo.graph.backend import Backend, Subscript
from credo.graph.node import (
    OPS,
    Array,
    Axis,
    Kind,
    Node,
    NodeLike,
    Op,
    Shape,
    broadcast_shapes,
    plain,
)


def from_end(axis: int, ndim: int) -> int:
    """`axis` as a negative number."""
    if not -ndim <= axis < ndim:
        raise ModelError(f"There is no axis {axis} in an expression with {ndim} axes.")
    return axis % ndim - ndim


def replaced(shape: Shape, axis: int, lengths: Shape) -> Shape:
    """`shape` with `lengths` in the place of one axis."""
    at = axis % len(shape)
    return (*shape[:at], *lengths, *shape[at + 1 :])


def derived_length(length: int, how: str, lengths: Sequence[int]) -> int:
    """A length that follows from others. It is named if any of them is, so it follows resizing."""
    if not any(isinstance(n, Axis) for n in lengths):
        return length
    name = f"({', '.join(n.name if isinstance(n, Axis) else str(n) for n in lengths)}){how}"
    return Axis(length, name if len(name) < 80 else f"({zlib.crc32(name.encode()):x})")


def is_single(x: Node) -> bool:
    """Whether it has one entry, however its named axes are resized."""
    return all(n == 1 and not isinstance(n, Axis) for n in x.shape)


def aligned_axis(arg: Node, node: Node, axis: int) -> int | None:
    """The axis of `arg` that broadcasting lines up with the node's `axis`, unless of length 1."""
    at = axis - node.ndim + arg.ndim
    return at if at >= 0 and arg.shape[at] == node.shape[axis] else None


def pad_batched(arg: Node, ndim: int) -> Node:
    """Insert axes after the batch axis of `arg`, until `ndim` follow it."""
    if arg.ndim > ndim:
        return arg
    return reshape(arg, (arg.shape[0], *[1] * (ndim + 1 - arg.ndim), *arg.shape[1:]))


def padded(value: Array, arg: Node, ndim: int) -> Array:
    """`pad_batched` for the value of `arg`, if that has a batch axis."""
    if value.ndim == arg.ndim or arg.ndim == ndim:
        return value
    return value.reshape(value.shape[:1] + (1,) * (ndim - arg.ndim) + value.shape[1:])


def pad_all(node: Node, args: Sequence[Node]) -> list[Node]:
    """The arguments of a batched node, lined up so that their batch axes broadcast together."""
    pairs = zip(node.args, args, strict=True)
    return [new if new is old else pad_batched(new, node.ndim) for old, new in pairs]


def batch_all(node: Node, args: Sequence[Node], size: int) -> list[Node]:
    """The arguments of a batched node, with the batch axis given to those that lack it."""
    return [
        broadcast(new, (size, *old.shape)) if new is old else new
        for old, new in zip(node.args, args, strict=True)
    ]


class _ToShape(Op):
    linear_in = "all"

    def resized(self, node: Node, axis: int, length: int) -> Mapping[str, object]:
        return {"shape": replaced(node.shape, axis, (length,))}


class Broadcast(_ToShape):
    def shape(self, x: Node, shape: Shape) -> Shape:
        if broadcast_shapes(x.shape, shape) != shape:
            raise ModelError(f"Shape {plain(x.shape)} does not broadcast to {plain(shape)}.")
        return shape

    def simplify(self, result: Shape, /, x: Node, shape: Shape) -> Node | None:
        if x.op is self:
            return self(x.args[0], shape=shape)
        return x if x.shape == shape else None

    def evaluate(self, xp: Backend, x: Array, shape: Shape) -> Array:
        return xp.broadcast_to(x, plain(shape))

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        return sum_to(adjoint, node.args[0].shape)

    def evaluate_batch(self, node: Node, xp: Backend, values: Sequence[Array], size: int) -> Array:
        return self.evaluate(xp, padded(values[0], node.args[0], node.ndim), (size, *node.shape))

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        return broadcast(pad_batched(args[0], node.ndim), (size, *node.shape))

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        return (aligned_axis(node.args[0], node, axis),)


class Reshape(_ToShape):
    def shape(self, x: Node, shape: Shape) -> Shape:
        if math.prod(shape) == x.size and min(shape, default=0) >= 0:
            return shape
        known = math.prod(n for n in shape if n != -1)
        result = tuple(x.size // max(known, 1) if n == -1 else n for n in shape)
        if math.prod(result) != x.size or shape.count(-1) > 1 or min(result, default=0) < 0:
            raise ModelError(f"Shape {plain(x.shape)} cannot be reshaped to {plain(shape)}.")
        if -1 in shape and len(x.shape) and result[0] == x.shape[0]:
            return (x.shape[0], *result[1:])
        if shape == (-1,):
            return (derived_length(x.size, " flattened", x.shape),)
        return result

    def simplify(self, result: Shape, /, x: Node, shape: Shape) -> Node | None:
        if x.shape == result:
            return x
        if x.op is BROADCAST and is_single(x.args[0]) and -1 not in shape:
            return broadcast(reshape(x.args[0], ()), result)
        return self(x.args[0], shape=shape) if x.op is self else None

    def evaluate(self, xp: Backend, x: Array, shape: Shape) -> Array:
        return x.reshape(plain(shape))

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        return reshape(adjoint, node.args[0].shape)

    def evaluate_batch(self, node: Node, xp: Backend, values: Sequence[Array], size: int) -> Array:
        return values[0].reshape(size, *node.shape)

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        return reshape(args[0], (size, *node.shape))

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        before, shape = math.prod(node.shape[:axis]), node.args[0].shape
        length = node.shape[axis]
        found = [
            at for at, n in enumerate(shape) if n == length and math.prod(shape[:at]) == before
        ]
        # Among axes of length 1, only its name tells which is a single row.
        return (min(found, key=lambda at: type(shape[at]) is not type(length)),) if found else None


class Transpose(Op):
    linear_in = "all"

    def shape(self, x: Node, axes: tuple[int, ...]) -> Shape:
        if sorted(axes) != list(range(x.ndim)):
            raise ModelError(f"{axes} is not an order of the axes of shape {plain(x.shape)}.")
        return tuple(x.shape[a] for a in axes)

    def simplify(self, result: Shape, /, x: Node, axes: tuple[int, ...]) -> Node | None:
        if x.op is self:
            return self(x.args[0], axes=tuple(x.attrs["axes"][a] for a in axes))
        return x if axes == tuple(range(x.ndim)) else None

    def evaluate(self, xp: Backend, x: Array, axes: tuple[int, ...]) -> Array:
        return xp.transpose(x, axes)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        return transpose(adjoint, [node.attrs["axes"].index(a) for a in range(node.ndim)])

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        return transpose(args[0], [0, *(a + 1 for a in node.attrs["axes"])])

    def evaluate_batch(self, node: Node, xp: Backend, values: Sequence[Array], size: int) -> Array:
        return self.evaluate(xp, values[0], (0, *(a + 1 for a in node.attrs["axes"])))

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        return (node.attrs["axes"][axis],)


Span = tuple[int | None, int | None, int | None]  # The start, stop and step of a slice.


def positions(span: Span, length: int) -> range:
    return range(length)[slice(*span)]


def along(axis: int, index: Array | slice) -> Subscript:
    """The subscript that applies `index` to one axis, counted from the end."""
    return (..., index, *[slice(None)] * (-axis - 1))


class AlongAxis(Op):
    """A linear operation along `attrs["axis"]`, which treats the other axes entry by entry."""

    linear_in = "all"

    def accepts(self, *args: Node, axis: int, **_: object) -> bool:
        return all(-arg.ndim <= axis < 0 for arg in args)

    def evaluate_batch(self, node: Node, xp: Backend, values: Sequence[Array], size: int) -> Array:
        pairs = zip(values, node.args, strict=True)
        whole = [x if x.ndim > a.ndim else xp.broadcast_to(x, (size, *x.shape)) for x, a in pairs]
        return self.evaluate(xp, *whole, **node.attrs)

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        return self(*batch_all(node, args, size), **node.attrs)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        return None if axis - node.ndim == node.attrs["axis"] else (axis,) * len(node.args)


class Slice(AlongAxis):
    def shape(self, x: Node, axis: int, span: Span) -> Shape:
        length = x.shape[axis]
        chosen = len(positions(span, length))
        if span[:2] == (None, None) and span[2] in (None, 1, -1):
            return x.shape
        if len(positions(span, 2**40)) != len(positions(span, 2**41)):  # It grows with the axis.
            chosen = derived_length(chosen, f" sliced by {span}", [length])
        return replaced(x.shape, axis, (chosen,))

    def simplify(self, result: Shape, /, x: Node, axis: int, span: Span) -> Node | None:
        return x if span == (None, None, None) else None

    def evaluate(self, xp: Backend, x: Array, axis: int, span: Span) -> Array:
        return x[along(axis, slice(*span))]

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        axis = node.attrs["axis"]
        return PLACE(
            adjoint, axis=axis, spans=(node.attrs["span"],), length=node.args[0].shape[axis]
        )


class Place(AlongAxis):
    """Zeros of a given length, with each argument added at its own slice."""

    result = "float"

    def shape(self, *parts: Node, axis: int, spans: tuple[Span, ...], length: int) -> Shape:
        for part, span in zip(parts, spans, strict=True):
            expected = replaced(parts[0].shape, axis, (len(positions(span, length)),))
            if part.shape != expected:
                raise ModelError(f"Shape {plain(part.shape)} does not fill {plain(expected)}.")
        return replaced(parts[0].shape, axis, (length,))

    def evaluate(
        self, xp: Backend, *parts: Array, axis: int, spans: tuple[Span, ...], length: int
    ) -> Array:
        out = xp.zeros(replaced(parts[0].shape, axis, (int(length),)))
        for part, span in zip(parts, spans, strict=True):
            out = xp.add_at(out, along(axis, slice(*span)), part)
        return out

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        return SLICE(adjoint, axis=node.attrs["axis"], span=node.attrs["spans"][position])


class Concatenate(AlongAxis):
    def shape(self, *parts: Node, axis: int) -> Shape:
        if len({(p.ndim, p.shape and replaced(p.shape, axis, ())) for p in parts}) > 1:
            listed = ", ".join(str(plain(p.shape)) for p in parts)
            raise ModelError(f"The shapes {listed} cannot be joined along one axis.")
        lengths = [p.shape[axis] for p in parts]
        return replaced(parts[0].shape, axis, (derived_length(sum(lengths), " joined", lengths),))

    def kind(self, *args: Node) -> Kind:
        return common_kind(args)

    def simplify(self, result: Shape, /, *parts: Node, axis: int) -> Node | None:
        return parts[0] if len(parts) == 1 else None

    def evaluate(self, xp: Backend, *parts: Array, axis: int) -> Array:
        return xp.concatenate(parts, axis=axis)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        axis = node.attrs["axis"]
        start = sum(p.shape[axis] for p in node.args[:position])
        return sliced(adjoint, axis, slice(start, start + int(node.args[position].shape[axis])))


BROADCAST, RESHAPE, TRANSPOSE = Broadcast("broadcast"), Reshape("reshape"), Transpose("transpose")
SLICE, PLACE, CONCATENATE = Slice("slice"), Place("place"), Concatenate("concatenate")


def common_kind(args: Sequence[Node]) -> Kind:
    kind: Kind = "bool"
    for arg in args:
        if arg.kind != "bool" and kind != "float":
            kind = arg.kind
    return kind


def broadcast(x: NodeLike, shape: Sequence[int]) -> Node:
    shape = tuple(shape)
    if type(x) is Node and x.shape == shape and x.op is not BROADCAST:
        return x
    return BROADCAST(x, shape=shape)


def zeros(shape: Sequence[int]) -> Node:
    return broadcast(0.0, shape)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    shape = tuple(shape)
    return x if x.shape == shape else RESHAPE(x, shape=shape)


def transpose(x: Node, axes: Sequence[int]) -> Node:
    return TRANSPOSE(x, axes=tuple(axes))


def move_axis(x: Node, source: int, destination: int) -> Node:
    axes = list(range(x.ndim))
    axes.insert(from_end(destination, x.ndim) + x.ndim, axes.pop(from_end(source, x.ndim)))
    return transpose(x, axes)


def expand(x: Node, axis: int) -> Node:
    """Insert an axis of length 1."""
    at = from_end(axis, x.ndim + 1) + x.ndim + 1
    return reshape(x, (*x.shape[:at], 1, *x.shape[at:]))


def sliced(x: Node, axis: int, span: slice) -> Node:
    return SLICE(x, axis=from_end(axis, x.ndim), span=(span.start, span.stop, span.step))


def item(x: Node, axis: int, index: int) -> Node:
    """One entry along `axis`, which is dropped."""
    n = x.shape[axis]
    if not -n <= index < n:
        of = f" of {x.attrs['name']!r}" if "name" in x.attrs else ""
        raise ModelError(f"The index {index} is outside 0..{n - 1}, the range of that axis{of}.")
    if x.op is TRANSPOSE and x.ndim == 2:  # So that a column has one node, however it is reached.
        return item(x.args[0], 1 - axis % 2, index)
    return reshape(sliced(x, axis, slice(index, index + 1 or None)), replaced(x.shape, axis, ()))


def concatenate(parts: Sequence[Node], axis: int = 0) -> Node:
    return CONCATENATE(*parts, axis=from_end(axis, min(p.ndim for p in parts)))


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    return concatenate([expand(p, axis) for p in parts], axis)


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo broadcasting: sum `x` over the axes that `shape` lacks or has at length 1."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(a for a in range(-x.ndim, 0) if padded[a] == 1 and x.shape[a] != 1)
    return reshape(OPS["sum"](x, axes=axes) if axes else x, shape)
