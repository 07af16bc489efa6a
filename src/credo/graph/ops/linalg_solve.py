"""Cholesky factors, linear solves and determinants, for stacks of square matrices.

A factorisation that fails gives NaN. The solves take their right-hand sides as vectors along the
last axis, which is how distributions hold them; `on_columns` gives NumPy's layout.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Op, Shape, broadcast_shapes, constant, plain
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg_arrays as arrays
from credo.graph.ops.linalg import MATMUL, swap
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import batch_all, broadcast, expand, item, reshape, sliced

Call = tuple[str, tuple[int, ...]]


def _square_shape(*stacks: Node) -> Shape:
    """Kernels check no bounds, so no node may hold matrices that do not fit."""
    shape = stacks[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2] or any(a.shape != shape for a in stacks):
        raise ModelError(f"Expected square matrices, not shape {plain(stacks[-1].shape)}.")
    return shape


class OnSquares(Op):
    """An operation on each matrix of the stack that is its first argument."""

    result = "float"

    def shape(self, *args: Any, **attrs: Any) -> Shape:
        return _square_shape(*args)

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        return self(*batch_all(node, args, size), **node.attrs)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        return (axis,) * len(node.args) if axis < node.args[0].ndim - 2 else None

    def call(self, node: Node) -> Call:
        shape = node.args[0].shape
        return self.name, (math.prod(shape[:-2]), shape[-1])


class Cholesky(OnSquares):
    """The lower factor. Like NumPy's, it reads only the lower triangle."""

    def evaluate(self, xp: Backend, a: Array) -> Array:
        return arrays.cholesky(xp, a)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        # Murray (2016), "Differentiation of the Cholesky decomposition".
        inner = _halved(node.shape[-1]) * MATMUL(swap(node), lower_triangle(adjoint))
        outer = SOLVE_LOWER(node, swap(SOLVE_LOWER(node, inner, transposed=True)), transposed=True)
        return onto_lower_triangle(outer)


def _halved(n: int) -> Node:
    return constant(np.tri(n) - 0.5 * np.eye(n))


def onto_lower_triangle(adjoint: Node) -> Node:
    """The adjoint of a symmetric matrix, as that of the lower triangle from which it was read."""
    return _halved(adjoint.shape[-1]) * (adjoint + swap(adjoint))


class _Solve(OnSquares):
    """Its last argument has the stack's axes, then any number of its own, then the vectors'."""

    def shape(self, *args: Node, **attrs: object) -> Shape:
        (*stack, _, width), shape = _square_shape(*args[:-1]), args[-1].shape
        if list(shape[: len(stack)]) != stack or shape[len(stack) :][-1:] != (width,):
            raise ModelError(f"Shape {plain(shape)} does not fit matrices {plain(args[0].shape)}.")
        return shape

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        if args[0] is node.args[0] and args[0].ndim == 2:
            return self(*args, **node.attrs)
        return super().batch(node, args, size)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        if node.args[0].ndim - 2 <= axis < node.ndim - 1:
            return (*[None] * (len(node.args) - 1), axis)
        return super().sources(node, axis)

    def call(self, node: Node) -> Call:
        name, sizes = super().call(node)
        vectors = math.prod(node.shape[node.args[0].ndim - 2 : -1])
        return name, (*sizes, vectors, *map(int, node.attrs.values()))


def _summed_outer(a: Node, b: Node, matrix: Node) -> Node:
    """For each matrix of the stack, the sum of the outer products of its vectors in a and b."""
    if a.ndim < matrix.ndim:
        return expand(a, -1) * expand(b, -2)
    if a.ndim > matrix.ndim:
        a, b = (reshape(x, (*matrix.shape[:-2], -1, x.shape[-1])) for x in (a, b))
    return MATMUL(swap(a), b)


class SolveLower(_Solve):
    linear_in = ((1,),)

    def evaluate(self, xp: Backend, lower: Array, vectors: Array, transposed: bool) -> Array:
        return arrays.for_vectors(arrays.substitute, xp, lower, vectors, transposed)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        lower, transposed = node.args[0], node.attrs["transposed"]
        back = self(lower, adjoint, transposed=not transposed)
        if position:
            return back
        left, right = (node, back) if transposed else (back, node)
        return -lower_triangle(_summed_outer(left, right, lower))


class Solve(_Solve):
    linear_in = ((1,),)

    def evaluate(self, xp: Backend, a: Array, vectors: Array) -> Array:
        return arrays.for_vectors(arrays.solve, xp, a, vectors)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        back = self(swap(node.args[0]), adjoint)
        return back if position else -_summed_outer(back, node, node.args[0])


class SignAndLogDet(OnSquares):
    def shape(self, a: Node) -> Shape:
        return (*_square_shape(a)[:-2], 2)

    def evaluate(self, xp: Backend, a: Array) -> Array:
        return xp.stack(tuple(xp.linalg.slogdet(xp.asarray(a, float))), -1)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        return expand(sliced(adjoint, -1, slice(1, None)), -1) * swap(inverse(node.args[0]))


# These three take a symmetric positive definite matrix and its factor. They compute from the
# factor but send the gradient straight to the matrix, at a fifth of the cost of going through it.


class SolvePositive(_Solve):
    linear_in = ((2,),)

    def evaluate(self, xp: Backend, a: Array, lower: Array, vectors: Array) -> Array:
        return arrays.for_vectors(arrays.solve_factored, xp, lower, vectors)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        back = self(*node.args[:2], adjoint)
        return (-_summed_outer(back, node, node.args[0]), None, back)[position]


class InversePositive(OnSquares):
    def evaluate(self, xp: Backend, a: Array, lower: Array) -> Array:
        return arrays.solve_factored(xp, lower, xp.broadcast_to(xp.eye(a.shape[-1]), a.shape))

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        return None if position else -MATMUL(MATMUL(node, adjoint), node)


class LogDetPositive(OnSquares):
    def shape(self, a: Node, lower: Node) -> Shape:
        return _square_shape(a, lower)[:-2]

    def evaluate(self, xp: Backend, a: Array, lower: Array) -> Array:
        return 2 * xp.sum(xp.log(xp.diagonal(lower, 0, -2, -1)), -1)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        return None if position else expand(expand(adjoint, -1), -1) * INVERSE_POSITIVE(*node.args)


CHOLESKY, SOLVE_LOWER, SOLVE = Cholesky("cholesky"), SolveLower("solve_lower"), Solve("solve")
SIGN_AND_LOG_DET = SignAndLogDet("sign_and_log_det")
SOLVE_POSITIVE = SolvePositive("solve_positive")
INVERSE_POSITIVE = InversePositive("inverse_positive")
LOG_DET_POSITIVE = LogDetPositive("log_det_positive")


def square_matrices(a: Node) -> Node:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ModelError(f"A square matrix, or a stack of them, is needed, not {plain(a.shape)}.")
    return a


def _aligned(matrix: Node, vectors: Node) -> tuple[Node, Node]:
    """Broadcast a stack against vectors, without copying a matrix for the vectors that share it."""
    square = square_matrices(matrix).shape[-2:]
    if vectors.shape[-1:] != square[:1]:
        raise ModelError(
            f"A matrix of shape {plain(matrix.shape)} cannot be solved for a right-hand side "
            f"of length {vectors.shape[-1] if vectors.ndim else 'one'}."
        )
    common = broadcast_shapes(matrix.shape[:-2], vectors.shape[:-1])
    stack = (1,) * (len(common) + 2 - matrix.ndim) + matrix.shape[:-2]
    while stack and stack[-1] == 1:
        stack = stack[:-1]
    return (
        broadcast(reshape(matrix, (*stack, *square)), (*common[: len(stack)], *square)),
        broadcast(vectors, (*common, vectors.shape[-1])),
    )


def lower_triangle(a: Node) -> Node:
    return ew.where(np.tri(a.shape[-1], dtype=bool), a, 0.0)


def diagonal(a: Node) -> Node:
    n = int(square_matrices(a).shape[-1])
    return sliced(reshape(a, (*a.shape[:-2], n * n)), -1, slice(None, None, n + 1))


def cholesky(a: Node) -> Node:
    return CHOLESKY(square_matrices(a))


def solve_lower(lower: Node, vectors: Node, transposed: bool = False) -> Node:
    """x with L x = b (or L' x = b), for each vector b. Only the lower triangle is read."""
    return SOLVE_LOWER(*_aligned(lower, vectors), transposed=transposed)


def solve(a: Node, vectors: Node) -> Node:
    """x with A x = b, for each vector b."""
    return SOLVE(*_aligned(a, vectors))


def solve_positive(a: Node, vectors: Node) -> Node:
    """`solve` for a symmetric positive definite matrix."""
    a, vectors = _aligned(a, vectors)
    return SOLVE_POSITIVE(a, cholesky(a), vectors)


def on_columns(solver: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    """Apply a solver as NumPy does: `b` is one vector, or matrices whose columns are solved for."""
    return solver(a, b) if b.ndim < 2 else swap(solver(expand(square_matrices(a), -3), swap(b)))


def solve_triangular(
    a: Node, b: Node, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Node:
    """Solve a x = b for a triangular `a`, as `scipy.linalg.solve_triangular` does."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ModelError(f"trans must be 0, 1, 'N' or 'T', not {trans!r}.")
    if unit_diagonal:
        a = ew.where(np.eye(square_matrices(a).shape[-1], dtype=bool), 1.0, a)
    transposed = (trans in (0, "N")) != bool(lower)
    factor = a if lower else swap(square_matrices(a))
    return on_columns(lambda m, v: solve_lower(m, v, transposed), factor, b)


def inverse(a: Node) -> Node:
    return on_columns(solve, a, constant(np.eye(square_matrices(a).shape[-1])))


def inverse_positive(a: Node) -> Node:
    """The inverse of a symmetric positive definite matrix."""
    return a.args[0] if a.op is INVERSE_POSITIVE else INVERSE_POSITIVE(a, cholesky(a))


def log_det_positive(a: Node) -> Node:
    """The log determinant of a symmetric matrix, or NaN if it is not positive definite."""
    if a.op is INVERSE_POSITIVE:
        return -log_det_positive(a.args[0])
    return LOG_DET_POSITIVE(a, cholesky(a))


def log_det_triangular(a: Node) -> Node:
    return sum_over(ew.log(diagonal(a)), -1)


def sign_and_log_det(a: Node) -> tuple[Node, Node]:
    both = SIGN_AND_LOG_DET(square_matrices(a))
    return item(both, -1, 0), item(both, -1, 1)
