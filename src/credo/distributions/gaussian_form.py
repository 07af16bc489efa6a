"""How a family declares itself Gaussian with a sparse precision, so that the planner can use it."""

from __future__ import annotations

from dataclasses import dataclass

from credo.graph import Node
from credo.graph.ops.elementwise import square
from credo.graph.sparse import Quadratic


@dataclass(frozen=True, eq=False)
class GaussianForm:
    """What `gaussian_form(self, x)` of a family returns, for a node x of a declaration's shape.

    Its log density is -1/2 of the sum of the `quadratics`, plus terms that are free of x and of
    the `locations`. Those terms, such as a log determinant or the rank of
    an intrinsic prior, are read from `log_density`, as is the validity of the arguments.
    """

    quadratics: tuple[Quadratic, ...]
    #: The arguments, of `dist.nodes`, that enter only the residuals.
    locations: tuple[Node, ...] = ()
    #: Independent linear functions of x, with known coefficients, that are exactly zero. The log
    #: density must then be that over orthonormal coordinates of the subspace.
    constraints: Node | None = None


def normal_form(x: Node, mu: Node, sigma: Node) -> GaussianForm:
    """That of independent entries."""
    return GaussianForm((Quadratic(x - mu, 1 / square(sigma)),), (mu,))
