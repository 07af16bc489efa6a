"""Gaussian vectors whose precision is a weighted sum of known sparse matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from credo.distributions.arguments import Condition
from credo.distributions.gaussian_form import GaussianForm
from credo.distributions.spatial.base import SpatialField
from credo.distributions.spatial.matrices import (
    SymmetricMatrices,
    inverse_diagonal,
    labels_of,
    read_adjacency,
    read_terms,
)
from credo.distributions.supports import Interval, Positive, RealVector, Vectors, real
from credo.errors import ModelError, first_offender
from credo.graph import Expr, Level, Node, Operand, Tensor, evaluate, to_expression, to_node
from credo.graph.ops.elementwise import isfinite
from credo.graph.ops.special import LOG_ROOT_TAU
from credo.graph.ops.views import broadcast, item, stack
from credo.graph.sparse import Quadratic, SparsePositive

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Correlation = Annotated[Any, Interval(-1, 1, open_lower=True, open_upper=True)]
#: A pivot under this share of its column is what rounding leaves of zero.
_SINGULAR = 1e-11


class _MarkovField(SpatialField):
    mu: RealVector
    support = Vectors(real)

    def __init__(self, mu: Operand, matrices: SymmetricMatrices, *others: Operand) -> None:
        centre, n = to_node(mu, "mu"), matrices.n
        if centre.shape[-1:] not in ((), (1,), (n,)):
            raise ModelError(
                f"mu of {self.family} has length {centre.shape[-1]}, but {self.matrix_name} is "
                f"{n} by {n}."
            )
        super().__init__(broadcast(centre, (*centre.shape[:-1], n)), matrices, *others)

    def _weights(self) -> Node:
        """That of each matrix, along a last axis."""
        raise NotImplementedError

    @property
    def _matrices(self) -> SymmetricMatrices:
        return self.arguments[self.matrix_name]

    def _precision(self) -> SparsePositive:
        return self._matrices.weighted(self._weights())

    def log_density(self, x: Operand) -> Tensor:
        squares = self._matrices.forms(to_expression(x) - self.mu) * Expr(self._weights())
        log_det = Expr(self._precision().log_det())
        return 0.5 * (log_det - squares.sum(axis=-1)) - self._matrices.n * LOG_ROOT_TAU

    def gaussian_form(self, x: Node) -> GaussianForm | None:
        """Several fields share one matrix only if they share their weights."""
        from scipy import sparse

        mu, weights, known = self.arguments["mu"], self._weights(), self._matrices
        if weights.ndim > 1:
            return None
        copies = sparse.eye_array(x.size // known.n)
        matrices = [sparse.kron(copies, known.matrix(each), "csr") for each in known.values]
        quadratics = (Quadratic(x - mu, item(weights, 0, at), m) for at, m in enumerate(matrices))
        return GaussianForm(tuple(quadratics), (mu,))

    def _deviation(self, normals: Expr) -> Expr:
        return Expr(self._precision().colour(normals[0].node))

    def _variance(self) -> Expr:
        return inverse_diagonal(self._precision())


class CAR(_MarkovField):
    """A conditional autoregression, with mean `mu` and precision `tau (D - alpha W)`.

    `W` is an adjacency matrix, and D has its row sums. An island has precision `tau`.
    """

    W: SymmetricMatrices
    alpha: Correlation
    tau: Positive

    def __init__(self, mu: Operand, W: object, alpha: Operand, tau: Operand) -> None:
        from scipy.sparse import diags_array

        weights, self.event_labels = read_adjacency(W, "CAR"), labels_of(W)
        degrees = weights.sum(axis=1)
        matrices = SymmetricMatrices.of([diags_array(np.where(degrees, degrees, 1.0)), weights])
        super().__init__(mu, matrices, alpha, tau)

    def _weights(self) -> Node:
        alpha, tau = self.arguments["alpha"], self.arguments["tau"]
        return stack([broadcast(tau, (coupling := -tau * alpha).shape), coupling], -1)


class GMRF(_MarkovField):
    """A Gaussian Markov random field, with mean `mu` and a positive definite `precision`.

    That is a sum of known matrices, sparse or dense, each times a number or an expression.
    """

    precision: SymmetricMatrices
    weights: RealVector
    matrix_name = "precision"

    def __init__(self, mu: Operand, precision: Operand) -> None:
        terms = read_terms(to_node(precision, "precision"), "precision of GMRF")
        _require_full_rank(list(terms.values()))
        matrices = SymmetricMatrices.of(list(terms.values()))
        super().__init__(mu, matrices, stack(list(terms)))

    def _weights(self) -> Node:
        return self.arguments["weights"]

    def _is_definite(self) -> Expr:
        return Expr(isfinite(self._precision().log_det()))

    def conditions(self) -> list[Condition]:
        return [(self._is_definite(), "weights", "make the precision positive definite")]

    def check(self, level: Level = Level.DATA) -> None:
        weights = self._weights()
        if weights.level <= level and not (ok := evaluate(self._is_definite().node)).all():
            raise ModelError(
                "precision of GMRF must be positive definite, and is not with its terms' "
                f"{first_offender('weights', evaluate(weights), ~ok)}."
            )
        super().check(level)


def _require_full_rank(matrices: list[csr_array]) -> None:
    """Rounding can let a singular matrix factorise, which would give a wrong determinant."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    weights = np.random.default_rng(0).uniform(1, 2, len(matrices))
    first, *rest = (w * m / (abs(m).max() or 1) for w, m in zip(weights, matrices, strict=True))
    total = sum(rest, first)
    sizes = np.sqrt(abs(total).sum(axis=1))
    scaling = diags_array(1 / np.where(sizes, sizes, 1.0))
    try:
        pivots = splu((scaling @ total @ scaling).tocsc(), "MMD_AT_PLUS_A").U.diagonal()
    except RuntimeError:  # A pivot is exactly zero.
        pivots = np.zeros(1)
    if abs(pivots).min() < _SINGULAR:
        raise ModelError(
            "precision of GMRF is singular, whatever its terms are multiplied by.\n  For an "
            "intrinsic prior use cr.ICAR or cr.GaussianRandomWalk, or else add a diagonal term."
        )
