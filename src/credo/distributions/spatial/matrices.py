"""Known sparse symmetric matrices, and how a user's are read."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from credo.errors import DataError, ModelError
from credo.graph import Array, Expr, Node, constant, evaluate, evaluate_all, plain, to_node
from credo.graph.expression import pandas_index
from credo.graph.ops import elementwise as ew
from credo.graph.ops.linalg import matmul
from credo.graph.ops.linalg_sparse import SPARSE
from credo.graph.ops.views import TRANSPOSE
from credo.graph.sparse import Pattern, SparsePositive

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: Two entries that differ by this share of their size are the same, but for rounding.
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class SymmetricMatrices:
    """Matrices of order `n` on one pattern. Each row of `values` is the lower triangle of one."""

    n: int
    rows: Array
    columns: Array
    values: Array

    def __post_init__(self) -> None:
        """They may come from a file, and the routines check no bounds."""
        rows, columns = self.rows, self.columns
        if not (
            rows.dtype.kind == columns.dtype.kind == "i"
            and rows.ndim == 1
            and rows.shape == columns.shape == self.values.shape[1:]
            and np.all((columns >= 0) & (columns <= rows) & (rows < self.n))
            and np.all(np.diff(rows.astype(np.int64) * self.n + columns) > 0)
            and np.sum(rows == columns) == self.n
        ):
            raise ValueError("a sparse matrix is malformed")

    @classmethod
    def of(cls, matrices: Sequence[csr_array]) -> SymmetricMatrices:
        """The pattern has every entry that any of them has, and the diagonal."""
        from scipy import sparse

        n = matrices[0].shape[0]
        lower = [sparse.tril(each, format="coo") for each in matrices]
        keys = [each.row.astype(np.int64) * n + each.col for each in lower]
        cells = np.unique(np.concatenate([np.arange(n) * (n + 1), *keys]))
        values = np.zeros((len(lower), len(cells)))
        for row, own, each in zip(values, keys, lower, strict=True):
            row[np.searchsorted(cells, own)] = each.data
        return cls(n, *np.divmod(cells, n), values)

    def __repr__(self) -> str:
        return f"<{self.n} by {self.n}>"

    @functools.cached_property
    def pattern(self) -> Pattern:
        return Pattern(self.n, self.rows, self.columns)

    def matrix(self, values: Array) -> csr_array:
        """The whole of the matrix whose lower triangle has these values."""
        from scipy.sparse import csr_array

        halved = values * np.where(self.rows == self.columns, 0.5, 1.0)
        lower = csr_array((halved, (self.rows, self.columns)), (self.n, self.n))
        return lower + lower.T

    def weighted(self, weights: Node) -> SparsePositive:
        """Their sum, with a weight for each along a last axis."""
        return SparsePositive(self.pattern, matmul(weights, constant(self.values)))

    def forms(self, x: Expr) -> Expr:
        """x'Mx for each matrix M, along a last axis."""
        twice = np.where(self.rows == self.columns, 1.0, 2.0)
        return (x[..., self.rows] * x[..., self.columns]) @ (twice * self.values).T


def inverse_diagonal(matrix: SparsePositive) -> Expr:
    every = np.arange(matrix.pattern.n)
    diagonal = matrix.inverse_at(every, every)
    assert diagonal is not None
    return Expr(diagonal)


def read_adjacency(given: object, family: str) -> csr_array:
    """A matrix with a positive weight for each pair of neighbours."""
    from scipy import sparse

    what = f"W of {family}"
    rows, columns = pandas_index(given), getattr(given, "columns", ())
    if rows is not None and set(rows) == set(columns) and list(rows) != list(columns):
        raise DataError(f"{what} has its rows and columns in different orders.")
    if isinstance(given, Expr | Node):
        if (node := to_node(given)).varies:
            raise ModelError(f"{what} must be known. For unknown weights, use cr.GMRF.")
        matrix = _known(node, what)
    else:
        matrix = _square(given if sparse.issparse(given) else _numbers(given, what), what)
    entries = matrix.tocoo()
    for bad, rule in (
        (~np.isfinite(entries.data), "must be finite"),
        (entries.data < 0, "must have no negative entries"),
        (entries.row == entries.col, "must be 0 on its diagonal, as no area is its own neighbour"),
    ):
        if bad.any():
            i, j = entries.row[bad][0], entries.col[bad][0]
            raise DataError(f"{what} {rule}: W[{i}, {j}] = {matrix[i, j]:g}.")
    _require_symmetric(matrix, what, "W", "\n  Use 0/1 or other symmetric weights.")
    return matrix


def labels_of(given: object) -> tuple[object, ...]:
    """The areas that a frame names. Its default row numbers name none."""
    index = pandas_index(given)
    named = [] if index is None else [tuple(index), tuple(getattr(given, "columns", ()))]
    return next((each for each in named if each != tuple(range(len(each)))), ())


def read_terms(precision: Node, what: str) -> dict[Node, csr_array]:
    """A sum of known matrices times single numbers, as the matrix that goes with each number."""
    terms: dict[Node, csr_array] = {}
    waiting = [(constant(1.0), precision, False)]
    while waiting:
        weight, node, flipped = waiting.pop()
        op, args = node.op, node.args
        scalars = [at for at, arg in enumerate(args) if not arg.shape]
        if op in (ew.add, ew.subtract) and not scalars:
            second = weight if op is ew.add else -weight
            waiting += [(second, args[1], flipped), (weight, args[0], flipped)]
        elif op in (ew.negative, TRANSPOSE):
            flips = op is TRANSPOSE
            waiting.append((weight if flips else -weight, args[0], flipped != flips))
        elif (op is ew.multiply and scalars) or (op is ew.divide and scalars == [1]):
            waiting.append((op(weight, args[scalars[0]]), args[1 - scalars[0]], flipped))
        elif node.varies:
            raise ModelError(
                f"{what} must be a sum of known matrices, each times a single number, such as "
                "a * cr.constant(A) + b * cr.constant(B).\n  For any other, use cr.MvNormal."
            )
        else:
            matrix = _known(node, what).T.tocsr() if flipped else _known(node, what)
            if matrix.shape != precision.shape:
                raise ModelError(f"{what} adds matrices of different shapes.")
            terms[weight] = terms[weight] + matrix if weight in terms else matrix
    for matrix in terms.values():
        entries = matrix.tocoo()
        if (bad := ~np.isfinite(entries.data)).any():
            i, j = entries.row[bad][0], entries.col[bad][0]
            raise DataError(f"{what} must be finite: entry [{i}, {j}] of one term is not.")
        _require_symmetric(matrix, f"Each term of the {what}", "entry ")
    return terms


def _numbers(given: object, what: str) -> Array:
    try:
        return np.asarray(given, float)
    except (TypeError, ValueError):
        raise DataError(
            f"{what} must be a square matrix of numbers, dense or SciPy's sparse, "
            f"not this {type(given).__name__}."
        ) from None


def _known(node: Node, what: str) -> csr_array:
    from scipy.sparse import coo_array

    if node.op is not SPARSE:
        return _square(evaluate(node), what)
    values, rows, columns = evaluate_all(node.args)
    return _square(coo_array((values, (rows, columns)), plain(node.shape)), what)


def _square(matrix: Array | csr_array, what: str) -> csr_array:
    from scipy.sparse import csr_array

    shape = matrix.shape
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise DataError(f"{what} must be a square matrix, not of shape {shape}.")
    copy = csr_array(matrix, dtype=float, copy=True)
    copy.sum_duplicates()
    copy.eliminate_zeros()
    return copy


def _require_symmetric(matrix: csr_array, what: str, name: str, advice: str = "") -> None:
    excess = (abs(matrix - matrix.T) - _ROUNDING * abs(matrix)).tocoo()
    if (bad := excess.data > 0).any():
        i, j = excess.row[bad][0], excess.col[bad][0]
        raise DataError(
            f"{what} must be symmetric: {name}[{i}, {j}] = {matrix[i, j]:g}, "
            f"but {name}[{j}, {i}] = {matrix[j, i]:g}.{advice}"
        )
