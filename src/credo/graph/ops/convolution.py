"""Discrete convolution along the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Op, Shape, broadcast_shapes, plain
from credo.graph.ops.views import batch_all, broadcast, derived_length, sliced


class Convolve(Op):
    """Of two equal stacks of vectors: every overlap, or only those where `b` lies within `a`."""

    linear_in = ((0,), (1,))
    result = "float"

    def shape(self, a: Node, b: Node, full: bool) -> Shape:
        n, m = (x.shape[-1] if x.ndim else 0 for x in (a, b))
        if a.shape[:-1] != b.shape[:-1] or not (n and m) or (n < m and not full):
            raise ModelError(f"Shapes {plain(a.shape)} and {plain(b.shape)} cannot be convolved.")
        length = n + m - 1 if full else n - m + 1
        return (*a.shape[:-1], derived_length(length, f" convolved {full}", [n, m]))

    def evaluate(self, xp: Backend, a: Array, b: Array, full: bool) -> Array:
        a, b, mode = xp.asarray(a, float), xp.asarray(b, float), "full" if full else "valid"
        return xp.each(lambda x, y: xp.convolve(x, y, mode), a, b)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        other, full = sliced(node.args[1 - position], -1, slice(None, None, -1)), node.attrs["full"]
        if position and not full:
            return self(other, adjoint, full=False)
        return self(adjoint, other, full=not full)

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        return self(*batch_all(node, args, size), **node.attrs)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        return (axis, axis) if axis < node.ndim - 1 else None

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        lengths = [x.shape[-1] for x in (*node.args, node)]
        return "convolve", (math.prod(node.shape[:-1]), *lengths)


CONVOLVE = Convolve("convolve")


def convolve(a: Node, b: Node, full: bool = True) -> Node:
    """Leading axes are broadcast together."""
    stack = broadcast_shapes(a.shape[:-1], b.shape[:-1])
    return CONVOLVE(*(broadcast(x, (*stack, *x.shape[-1:])) for x in (a, b)), full=full)
