"""Fields in which each area resembles its neighbours, with no pull towards a mean."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from credo.distributions.abilities import Parts
from credo.distributions.families.real import Normal
from credo.distributions.gaussian_form import GaussianForm
from credo.distributions.spatial.base import SpatialField
from credo.distributions.spatial.matrices import SymmetricMatrices, labels_of, read_adjacency
from credo.distributions.spatial.neighbours import Neighbours, neighbours_of, scaled
from credo.distributions.supports import Interval, Positive, Vectors, real
from credo.distributions.supports.vectors import ZeroSumParts
from credo.graph import Expr, Node, Operand, Tensor, to_expression, variable
from credo.graph.ops.special import LOG_ROOT_TAU
from credo.graph.ops.views import broadcast
from credo.graph.sparse import Quadratic

Share = Annotated[Any, Interval(0, 1, open_lower=True, open_upper=True)]


class _OnMap(SpatialField):
    W: SymmetricMatrices
    sigma: Positive

    def __init__(self, W: object, *others: Operand, scale: bool = False) -> None:
        self.event_labels = labels_of(W)
        if not isinstance(W, SymmetricMatrices):
            W = SymmetricMatrices.of([read_adjacency(W, self.family)])
        super().__init__(scaled(W) if scale else W, *others)

    @property
    def _graph(self) -> Neighbours:
        return neighbours_of(self.arguments["W"])


class ICAR(_OnMap):
    """An intrinsic conditional autoregression, with precision `(D - W) / sigma²`.

    `W` is an adjacency matrix, and D has its row sums. The values of each connected part sum to 0,
    and the density is over the subspace where they do. An island is `Normal(0, sigma)`.
    """

    def __init__(self, W: object, sigma: Operand = 1.0) -> None:
        super().__init__(W, sigma)

    @property
    def support(self) -> ZeroSumParts:
        return self._graph.support

    def log_density(self, x: Operand) -> Tensor:
        graph, x = self._graph, to_expression(x)
        constants = 0.5 * graph.log_det - graph.rank * (np.log(self.sigma) + LOG_ROOT_TAU)
        return constants - 0.5 * graph.squares(x, x) / self.sigma**2

    def gaussian_form(self, x: Node) -> GaussianForm:
        graph, field = self._graph, Expr(x)
        (first, second, weights), precision = graph.links, self.symbolic.sigma[..., None] ** -2.0
        terms = [
            (field[..., first] - field[..., second], weights * precision),
            (field[..., graph.islands], precision),
        ]
        quadratics = tuple(Quadratic(each.node, weight.node) for each, weight in terms if each.size)
        sums = graph.support.sums(field).node
        return GaussianForm(quadratics, constraints=sums if sums.size else None)

    def _deviation(self, normals: Expr) -> Expr:
        return self.sigma * self._graph.coloured(normals[0])

    def _variance(self) -> Expr:
        return self.sigma[..., None] ** 2 * self._graph.variances


class BYM2(_OnMap):
    """`sigma (√rho u + √(1 - rho) v)`, for an `ICAR` field u and independent standard normals v.

    u is scaled so that the variances of each connected part have a geometric mean of 1. So `sigma`
    is about each area's standard deviation, and `rho` the share of the variance that is spatial.
    """

    rho: Share
    support = Vectors(real)
    normals_each = 2

    def __init__(self, W: object, sigma: Operand, rho: Operand) -> None:
        super().__init__(W, sigma, rho, scale=True)

    def log_density(self, x: Operand) -> Tensor:
        """Where R has an eigenvalue λ > 0, the precision is λ / ((1 - rho) λ + rho) / sigma²."""
        graph, rho, n = self._graph, self.rho, self.event_shape[0]
        z = to_expression(x) / self.sigma[..., None]
        z = Expr(broadcast(z.node, (z * rho[..., None]).shape))
        means = graph.support.means(z)
        blend = graph.blended(Expr(broadcast(rho.node, z.shape[:-1])) if rho.shape else rho)
        squares = graph.squares(z, Expr(blend.solve((z - means).node)))
        squares += (means**2).sum(axis=-1) / (1 - rho)
        log_det = Expr(blend.log_det()) - graph.log_det
        log_det += (n - graph.rank) * (np.log1p(-rho) - np.log(rho))
        return -0.5 * (squares + log_det) - n * (np.log(self.sigma) + LOG_ROOT_TAU)

    def _blend(self, spatial: Expr, own: Expr) -> Expr:
        sigma, rho = self.sigma[..., None], self.rho[..., None]
        return sigma * np.sqrt(rho) * spatial + sigma * np.sqrt(1 - rho) * own

    def parts(self, x: Node) -> Parts:
        spatial, own = (variable(name, x.shape) for name in ("spatial part", "own part"))
        priors = {spatial: ICAR(self.arguments["W"]), own: Normal(0, 1)}
        return Parts(priors, self.symbolic._blend(Expr(spatial), Expr(own)).node)

    def _deviation(self, normals: Expr) -> Expr:
        return self._blend(self._graph.coloured(normals[0]), normals[1])

    def _variance(self) -> Expr:
        sigma, rho = self.sigma[..., None], self.rho[..., None]
        return sigma**2 * (rho * self._graph.variances + 1 - rho)
