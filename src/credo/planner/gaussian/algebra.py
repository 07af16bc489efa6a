"""Stacks of small matrices as graphs, kept elementwise where a matrix is a single number."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from credo.graph import Node, Shape, constant
from credo.graph.node import CONSTANT, broadcast_shapes
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg, linalg_solve
from credo.graph.ops.linalg import MATMUL
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import RESHAPE, broadcast, concatenate, expand, reshape, zeros
from credo.graph.transform import folded as folded


def added(nodes: Iterable[Node]) -> Node:
    return functools.reduce(ew.add, nodes, constant(0.0))


def reshaped(node: Node, shape: Shape) -> Node:
    return (
        constant(node.attrs["value"].reshape(shape))
        if node.op is CONSTANT
        else reshape(node, shape)
    )


def flat(node: Node) -> Node:
    return node if node.ndim == 1 else reshaped(node, (node.size,))


def times(a: Node, b: Node) -> Node:
    """`a * b`, without a factor that is all ones."""
    for ones, other in ((a, b), (b, a)):
        if ones.op is CONSTANT and (ones.attrs["value"] == 1).all():
            return folded(broadcast(other, broadcast_shapes(a.shape, b.shape)))
    return folded(a * b)


def product(a: Node, b: Node) -> Node:
    return times(a, b) if a.shape[-1] == 1 else folded(MATMUL(a, b))


def applied(matrices: Node, vectors: Node) -> Node:
    """Each matrix of a stack times its vector."""
    if vectors.ndim == 1 and vectors.size > 1:
        rows = reshaped(matrices, (matrices.size // vectors.size, vectors.size))
        column = folded(MATMUL(rows, reshaped(vectors, (vectors.size, 1))))
        return reshaped(column, matrices.shape[:-1])
    if vectors.shape[-1] == 1:
        return times(reshaped(matrices, matrices.shape[:-1]), vectors)
    return sum_over(matrices * expand(vectors, -2), -1)


def squared(scale: Node) -> Node:
    """The square of a scale, which is often a square root."""
    inner = scale.args[0] if scale.op is RESHAPE else scale
    return reshape(inner.args[0], scale.shape) if inner.op is ew.sqrt else ew.square(scale)


def squares(node: Node, axis: int | tuple[int, ...] | None = None) -> Node:
    return sum_over(ew.square(node), axis)


def identity(size: int) -> Node:
    return constant(np.eye(size))


def cholesky(matrices: Node) -> Node:
    return folded(ew.sqrt(matrices) if matrices.shape[-1] == 1 else linalg_solve.cholesky(matrices))


def log_det(lower: Node) -> Node:
    """Of each Cholesky factor of a stack."""
    if lower.shape[-1] == 1:
        return folded(ew.log(reshaped(lower, lower.shape[:-2])))
    return folded(linalg_solve.log_det_triangular(lower))


def inverse(lower: Node) -> Node:
    size = lower.shape[-1]
    return folded(
        1 / lower
        if size == 1
        else linalg.swap(linalg_solve.solve_lower(expand(lower, -3), identity(size)))
    )


def joined(parts: Sequence[Node], axis: int) -> Node:
    """Concatenate stacks, of which some may hold one member that stands for all."""
    if len(parts) == 1:
        return folded(parts[0])
    count = max(part.shape[0] for part in parts)
    return folded(concatenate([broadcast(p, (count, *p.shape[1:])) for p in parts], axis))


def block_diagonal(blocks: Sequence[Node]) -> Node:
    if len(blocks) == 1:
        return blocks[0]
    widths, rows = [block.shape[-1] for block in blocks], []
    for at, block in enumerate(blocks):
        before, after = (
            [zeros((1, block.shape[1], width))] if width else []
            for width in (sum(widths[:at]), sum(widths[at + 1 :]))
        )
        rows.append(joined([*before, block, *after], -1))
    return joined(rows, -2)
