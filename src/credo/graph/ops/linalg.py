"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Op, Shape, broadcast_shapes, plain
from credo.graph.ops.linalg_sparse import apply_sparse, is_sparse
from credo.graph.ops.views import (
    aligned_axis,
    expand,
    move_axis,
    pad_all,
    padded,
    replaced,
    reshape,
    sum_to,
)


def swap(x: Node) -> Node:
    """Transpose each matrix of a stack."""
    return move_axis(x, -1, -2)


class Matmul(Op):
    """The product of two stacks of matrices. `matmul` also takes vectors."""

    linear_in = ((0,), (1,))
    result = "float"

    def shape(self, a: Node, b: Node) -> Shape:
        if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
            raise ModelError(f"The matrices {plain(a.shape)} and {plain(b.shape)} do not multiply.")
        return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])

    def evaluate(self, xp: Backend, a: Array, b: Array) -> Array:
        return xp.matmul(xp.asarray(a, float), xp.asarray(b, float))

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        a, b = node.args
        full = self(swap(a), adjoint) if position else self(adjoint, swap(b))
        return sum_to(full, node.args[position].shape)

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        a, b = args
        if a is node.args[0] and node.ndim == 2 and node.shape[1] == 1:
            # One matrix product, in place of a matrix-vector product for each member.
            return expand(self(reshape(b, b.shape[:-1]), swap(a)), -1)
        return self(*pad_all(node, args))

    def evaluate_batch(self, node: Node, xp: Backend, values: Sequence[Array], size: int) -> Array:
        a, b = (padded(x, arg, node.ndim) for x, arg in zip(values, node.args, strict=True))
        if a.ndim == node.ndim == 2 and node.shape[1] == 1:
            return self.evaluate(xp, b[..., 0], a.T)[..., None]
        return self.evaluate(xp, a, b)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        a, b = node.args
        if axis < node.ndim - 2:
            return aligned_axis(a, node, axis), aligned_axis(b, node, axis)
        return (a.ndim - 2, None) if axis == node.ndim - 2 else (None, b.ndim - 1)


MATMUL = Matmul("matmul")


def matmul(a: Node, b: Node) -> Node:
    """NumPy's `a @ b`."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ModelError(f"The shapes {plain(a.shape)} and {plain(b.shape)} do not fit in a @ b.")
    if is_sparse(b):
        return apply_sparse(b, a, transposed=True)
    if is_sparse(a):
        return apply_sparse(a, b, False) if b.ndim == 1 else swap(apply_sparse(a, swap(b), False))
    product = MATMUL(expand(a, 0) if a.ndim == 1 else a, expand(b, 1) if b.ndim == 1 else b)
    shape = replaced(product.shape, -2, ()) if a.ndim == 1 else product.shape
    return reshape(product, shape[:-1] if b.ndim == 1 else shape)
