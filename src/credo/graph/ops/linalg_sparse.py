"""Constant sparse matrices, whose products are gathers and scatters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from credo.errors import DataError, ModelError, first_offender
from credo.graph.arrays import owned_array
from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Op, Shape, constant
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import scatter, take
from credo.graph.ops.views import TRANSPOSE

#: Outside a product, a matrix up to this size may be written out in full.
_DENSE_LIMIT = 2**22


class Sparse(Op):
    """A matrix, as its stored values with their rows and columns."""

    def shape(self, *args: Node, shape: Shape) -> Shape:
        return shape

    def accepts(self, *args: Node, shape: Shape) -> bool:
        return len(shape) == 2 and not any(arg.varies for arg in args)

    def evaluate(
        self, xp: Backend, values: Array, rows: Array, columns: Array, shape: Shape
    ) -> Array:
        if math.prod(shape) > _DENSE_LIMIT:
            raise ModelError(
                f"A sparse matrix of shape {shape} can be scaled, added, transposed and used in @, "
                "but this would make it dense.\n  Do that step in SciPy, before cr.constant."
            )
        return xp.add_at(xp.zeros(shape), (rows, columns), values)


SPARSE = Sparse("sparse")


def sparse_matrix(matrix: Any) -> Node:
    """A copy of one of SciPy's sparse matrices."""
    if matrix.ndim != 2:
        return constant(owned_array(matrix.toarray()))
    entries = matrix.tocsr().tocoo()
    values = owned_array(entries.data, "sparse matrix").astype(float)
    if (bad := ~np.isfinite(values)).any():
        where = first_offender("data", values, bad)
        raise DataError(f"A sparse matrix must be finite, but its stored value {where} is not.")
    rows, columns = (np.array(index, np.int64) for index in (entries.row, entries.col))
    return SPARSE(values, rows, columns, shape=tuple(map(int, matrix.shape)))


def is_sparse(a: Node, depth: int = 8) -> bool:
    """Whether `a` is a sum of scaled and transposed sparse matrices."""
    if a.op is SPARSE or a.ndim != 2 or not depth:
        return a.op is SPARSE
    if a.op in (ew.add, ew.subtract, ew.negative, TRANSPOSE):
        return all(is_sparse(arg, depth - 1) for arg in a.args)
    if a.op is ew.multiply and not a.args[0].shape:
        return is_sparse(a.args[1], depth - 1)
    scaled = a.op in (ew.multiply, ew.divide) and not a.args[1].shape
    return scaled and is_sparse(a.args[0], depth - 1)


def apply_sparse(a: Node, vectors: Node, transposed: bool) -> Node:
    """`a`, or its transpose, times each vector along the last axis."""
    if a.op is TRANSPOSE:
        return apply_sparse(a.args[0], vectors, not transposed)
    if a.op is not SPARSE:
        return a.op(*(apply_sparse(x, vectors, transposed) if x.shape else x for x in a.args))
    values, *indices = a.args
    into, source = indices[::-1] if transposed else indices
    return scatter(values * take(vectors, source, -1), into, a.shape[transposed])
