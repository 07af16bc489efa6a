"""Products, diagonals and factorisations of matrices."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from credo.errors import ModelError
from credo.graph.functions.table import FUNCTIONS, Nested, as_node, flat, implements
from credo.graph.node import Node, constant
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg, linalg_solve, linalg_spectral, views
from credo.graph.ops.reduction import sum_over
from credo.graph.subscripts import subscript


@implements(np.dot)
def _dot(a: Nested, b: Nested) -> Node:
    a, b = as_node(a), as_node(b)
    if b.ndim > 2:
        raise ModelError("np.dot of an expression takes vectors and matrices. Use a @ b.")
    return linalg.matmul(a, b) if a.ndim and b.ndim else a * b


@implements(np.kron)
def _kron(a: Nested, b: Nested) -> Node:
    a, b = as_node(a), as_node(b)
    ndim = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    left = views.reshape(a, [length for n in outer for length in (n, 1)])
    right = views.reshape(b, [length for n in inner for length in (1, n)])
    return views.reshape(left * right, [m * n for m, n in zip(outer, inner, strict=True)])


@implements(np.diagonal)
def diagonal(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    ends = [views.from_end(at, a.ndim) + a.ndim for at in (axis1, axis2)]
    x = views.transpose(a, [*(at for at in range(a.ndim) if at not in ends), *ends])
    rows, columns = np.nonzero(np.eye(x.shape[-2], x.shape[-1], k=offset))
    return subscript(x, [..., constant(rows), constant(columns)])


@implements(np.diag)
def _diag(v: Node, k: int = 0) -> Node:
    if v.ndim != 1:
        return diagonal(v, k)
    padding = [views.zeros((abs(k),))] if k else []
    columns = views.concatenate([*padding, v] if k > 0 else [v, *padding])
    return ew.where(np.eye(columns.shape[0], k=k, dtype=bool), columns, 0.0)


class SlogdetResult(NamedTuple):
    sign: Node
    logabsdet: Node


class EighResult(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


@implements(np.linalg.eigh)
def _eigh(a: Node, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ModelError(f"UPLO must be 'L' or 'U', not {UPLO!r}.")
    return EighResult(*linalg_spectral.eigh(a if UPLO.upper() == "L" else linalg.swap(a)))


@implements(np.linalg.det)
def _det(a: Node) -> Node:
    sign, log_size = linalg_solve.sign_and_log_det(a)
    return sign * ew.exp(log_size)


@implements(np.linalg.cholesky)
def _cholesky(a: Node, *, upper: bool = False) -> Node:
    factor = linalg_solve.cholesky
    return linalg.swap(factor(linalg.swap(a))) if upper else factor(a)


FUNCTIONS.update(
    {
        np.outer: lambda a, b: views.expand(flat(as_node(a)), 1) * flat(as_node(b)),
        np.trace: lambda *args, **kwargs: sum_over(diagonal(*args, **kwargs), -1),
        np.tril: lambda m, k=0: ew.where(np.tri(m.shape[-2], m.shape[-1], k, dtype=bool), m, 0.0),
        np.triu: lambda m, k=0: ew.where(
            np.tri(m.shape[-2], m.shape[-1], k - 1, dtype=bool), 0.0, m
        ),
        np.matrix_transpose: linalg.swap,
        np.linalg.matrix_transpose: linalg.swap,
        np.linalg.solve: lambda a, b: linalg_solve.on_columns(
            linalg_solve.solve, as_node(a), as_node(b)
        ),
        np.linalg.eigvalsh: lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues,
        np.linalg.inv: linalg_solve.inverse,
        np.linalg.slogdet: lambda a: SlogdetResult(*linalg_solve.sign_and_log_det(a)),
    }
)
