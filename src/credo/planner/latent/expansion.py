"""The curvature of a block's log density at any value of its latents, for Laplace's method."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from credo.distributions import Flat
from credo.graph import Expr, Node, gradient, substitute, total, variable
from credo.graph.ops.elementwise import absolute
from credo.graph.ops.views import reshape
from credo.graph.sparse import Quadratic, TooDense
from credo.model import Factor, Joint, Outcome
from credo.planner.latent.block import LatentBlock
from credo.planner.latent.field import GaussianField, gaussian_field


@dataclass(frozen=True, eq=False)
class Expansion:
    #: The block's, but each latent is flat, with its prior as a factor. So it has no constraints.
    joint: Joint
    #: Its precision is minus the Hessian in the latents, if the `damping` is zero.
    field: GaussianField
    #: A variable. At 2, rows whose likelihood is convex count as concave.
    damping: Node


def expand(block: LatentBlock) -> Expansion | None:
    """None if the Hessian is too dense."""
    damping, joint = variable("damping", ()), block.joint
    rows = [q for each in block.predictors.items() for q in _curvatures(*each, damping)]
    try:
        field = gaussian_field([*block.quadratics, *rows], block.leaves, block.constraints)
    except TooDense:
        return None
    priors = (
        Factor(u.name, u.prior.log_density_inside(Expr(u.node)), (), "prior") for u in block.latents
    )
    unknowns = tuple(replace(u, prior=Flat()) if u in block.latents else u for u in joint.unknowns)
    flat = replace(joint, unknowns=unknowns, factors=(*joint.factors, *priors))
    return Expansion(flat, field, damping)


def _curvatures(outcome: Outcome, predictors: list[Node], damping: Node) -> Iterator[Quadratic]:
    """Each row's Hessian in its predictors, as squares of them and of their sums in pairs."""
    slots = {node: variable("predictor", node.shape) for node in predictors}
    rows = math.prod(outcome.batch_shape)

    def columns(nodes: list[Node]) -> list[Node]:
        tables = (Expr(reshape(node, (rows, node.size // rows))) for node in nodes)
        return [table[:, k].node for table in tables for k in range(table.shape[1])]

    def derivatives(node: Node) -> list[Node]:
        return columns(gradient(node, list(slots.values())))

    log_likelihood = total(Joint(outcomes=(outcome,)).given(slots).likelihood_terms())
    back, eta = {slot: node for node, slot in slots.items()}, columns(predictors)
    for i, slope in enumerate(derivatives(log_likelihood)):
        weights = substitute(derivatives(-slope), back)
        own = weights[i] + damping * absolute(weights[i])
        for j, weight in enumerate(weights):
            own = own if i == j else own - weight
            if j < i:
                yield Quadratic(eta[i] + eta[j], weight)
        yield Quadratic(eta[i], own)
