"""Eigenvectors of symmetric matrices, and the matrix exponential. What is not finite gives NaN."""

from __future__ import annotations

import math

import numpy as np

from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Shape
from credo.graph.ops import elementwise as ew
from credo.graph.ops.linalg import MATMUL, swap
from credo.graph.ops.linalg_solve import OnSquares, onto_lower_triangle, square_matrices
from credo.graph.ops.reduction import max_over, sum_over
from credo.graph.ops.views import concatenate, expand, item, replaced, sliced, zeros


def _finite(xp: Backend, a: Array) -> tuple[Array, Array]:
    """Which matrices are finite, and the stack with zeros for the others."""
    finite = xp.all(xp.isfinite(a), axis=(-2, -1), keepdims=True)
    return finite, xp.where(finite, a, 0.0)


class Eigh(OnSquares):
    """Each eigenvector as a row, and then a row of the eigenvalues. It reads the lower triangle."""

    def shape(self, a: Node) -> Shape:
        return replaced(super().shape(a), -2, (a.shape[-1] + 1,))

    def evaluate(self, xp: Backend, a: Array) -> Array:
        finite, a = _finite(xp, xp.tril(a) + xp.swapaxes(xp.tril(a, -1), -1, -2))
        values, vectors = xp.linalg.eigh(a)
        both = xp.concatenate([xp.swapaxes(vectors, -1, -2), values[..., None, :]], -2)
        return xp.where(finite, both, math.nan)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        # Giles (2008), "An extended collection of matrix derivative results".
        (values, rows), (of_values, of_rows) = _parts(node), _parts(adjoint)
        gaps = expand(values, -2) - expand(values, -1)
        # The symmetric part cancels in the end, but over a tiny gap its rounding would be huge.
        turns = MATMUL(rows, swap(of_rows))
        turned = ew.where(ew.equal(gaps, 0), 0.0, 0.5 * (turns - swap(turns)) / gaps)
        inner = ew.where(np.eye(values.shape[-1], dtype=bool), expand(of_values, -2), turned)
        return onto_lower_triangle(MATMUL(swap(rows), MATMUL(inner, rows)))


def _parts(both: Node) -> tuple[Node, Node]:
    return item(both, -2, -1), sliced(both, -2, slice(int(both.shape[-1])))


class Expm(OnSquares):
    def evaluate(self, xp: Backend, a: Array) -> Array:
        from scipy.linalg import expm

        finite, a = _finite(xp, a)
        return xp.where(finite, xp.on_host(lambda x: expm(np.asarray(x)), a.shape, a), math.nan)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        """The Fréchet derivative is a corner of the exponential of [[A', G], [0, A']]."""
        n, a = int(node.shape[-1]), swap(node.args[0])
        size = ew.stop_gradient(max_over(ew.absolute(adjoint), (-2, -1), keepdims=True)) + 1e-300
        rows = [concatenate(row, -1) for row in ([a, adjoint / size], [zeros(a.shape), a])]
        return size * sliced(sliced(self(concatenate(rows, -2)), -2, slice(n)), -1, slice(n, None))


EIGH, EXPM = Eigh("eigh"), Expm("expm")


def eigh(a: Node) -> tuple[Node, Node]:
    """The eigenvalues in rising order, and the eigenvectors as columns.

    Libraries differ in the vectors' signs, but kernels and NumPy must agree. So each is turned
    towards one direction, which is irregular in order that no symmetry can make it orthogonal.
    """
    values, rows = _parts(EIGH(square_matrices(a)))
    towards = sum_over(rows * np.sqrt(np.arange(a.shape[-1]) + 0.5), -1, keepdims=True)
    return values, swap(rows * ew.where(ew.greater(0, towards), -1.0, 1.0))


def expm(a: Node) -> Node:
    """The exponential of a square matrix, or of each one in a stack."""
    return EXPM(square_matrices(a))
