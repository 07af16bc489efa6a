"""Integrate out a latent Gaussian process by adding its covariance to that of the noise.

The other eliminations work with precisions, which would invert the covariance at every step.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from credo.distributions import MvNormal, Normal
from credo.graph import (
    Node,
    constant,
    dependents,
    evaluate,
    is_affine,
    substitute,
    take_rows,
    variable,
    variables,
    walk,
)
from credo.graph.affine import dense_design
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg_solve as la
from credo.graph.ops.linalg import MATMUL, matmul, swap
from credo.graph.ops.views import broadcast, reshape
from credo.model import Factor, Joint, Outcome, Unknown
from credo.planner.domains import ranges_of, validity
from credo.planner.gaussian import algebra
from credo.planner.gaussian.terms import is_gaussian, obstacle, read_term
from credo.planner.plan import Restore, Rewrite
from credo.planner.tuning import COLUMN_LIMIT, FEWEST_PROCESS_VALUES
from credo.planner.usage import discrete_unknowns, flat_rows, users


def observer_of(unknown: Unknown, joint: Joint) -> Outcome | None:
    """The one outcome that sees the unknown, if it is a process with about one row a value."""
    node = unknown.node
    if node.ndim != 1 or not FEWEST_PROCESS_VALUES <= node.size <= COLUMN_LIMIT:
        return None
    using = users(joint, unknown)
    outcome = using[0] if len(using) == 1 else None
    if not isinstance(outcome, Outcome) or type(outcome.dist) is not Normal:
        return None
    if not is_gaussian(unknown) or obstacle(unknown) or obstacle(outcome) or outcome.weight:
        return None
    if not 1 < outcome.events_used <= 2 * node.size or discrete_unknowns(joint):
        return None
    mean, noise = outcome.dist.nodes
    if type(unknown.prior) is MvNormal:
        dense = read_term(unknown, ranges_of(joint)).unknown_chol is not None
    else:
        dense = any(n.op is la.CHOLESKY and n.varies and n.size > node.size for n in walk([mean]))
    return outcome if dense and is_affine(mean, {node}) and node not in variables([noise]) else None


def integrate_process(unknown: Unknown, outcome: Outcome, joint: Joint) -> Rewrite:
    """With u ~ N(m, K) and y ~ N(c + A u, D), y ~ N(c + A m, A K A' + D)."""
    node, prior = unknown.node, unknown.prior.symbolic
    rows = flat_rows(outcome)
    mean, noise = (broadcast(each, rows.shape) for each in rows.dist.nodes)
    centre = broadcast(prior.arguments["mu"], node.shape)
    normals = variable(f"noise of {unknown.name}", node.shape)
    errors = variable(f"noise of {outcome.name} given {unknown.name}", rows.shape)
    factored = _through_factor(mean, node)
    design = _times(*factored) if factored else dense_design(mean, [node])
    if isinstance(prior, MvNormal):
        simulated = centre + matmul(prior.arguments["chol"], normals)
        cross = _times(design, prior.cov.node)
        variances = la.diagonal(prior.cov.node)
    else:
        simulated = centre + prior.arguments["sigma"] * normals
        variances = broadcast(ew.square(prior.arguments["sigma"]), node.shape)
        cross = design * variances
    signal, valid = _times(design, swap(cross)), ew.guard(0.0, validity(unknown.prior, joint))
    if type(prior) is Normal and prior.arguments["sigma"].literal == 1 and factored:
        # L L' is the matrix that was factorised, so the gradient need not go through L.
        outer, factor = factored
        signal = _times(outer, swap(_times(outer, factor.args[0])))
        valid = ew.guard(valid, validity(MvNormal(cov=factor.args[0]), joint))
    covariance = signal + np.eye(rows.node.size) * ew.square(noise)

    def moved(start: Node, target: Node) -> Node:
        miss = target - substitute([mean], {node: start})[0]
        return start + matmul(la.solve_positive(covariance, miss), cross)

    explained = algebra.squares(la.solve_lower(la.cholesky(covariance), swap(cross)), -1)
    law = Normal(moved(centre, rows.node), ew.sqrt(ew.maximum(variances - explained, 1e-300)))
    marginal = replace(rows, dist=MvNormal(substitute([mean], {node: centre})[0], cov=covariance))
    at_centre = rows.dist.map_graph(lambda nodes: substitute(nodes, {node: centre}))
    limits = Factor(unknown.name, ew.guard(valid, validity(at_centre, joint)), (), "prior")
    return Rewrite(
        "gaussian_process",
        f"The {node.size} values of {unknown.name!r} were integrated out, by adding their "
        f"covariance to that of the noise in {outcome.name!r}.",
        joint.without([unknown]).replacing({outcome: marginal}).adding(limits),
        (
            Restore(normals, Normal(0, 1)),
            Restore(errors, Normal(0, 1)),
            # A draw from the prior, moved by how far its own simulated data miss the real ones.
            Restore(node, moved(simulated, rows.node - noise * errors)),
        ),
        {unknown.name: law},
    )


def _through_factor(mean: Node, unknown: Node) -> tuple[Node, Node] | None:
    """(A, L), if the mean is c + A L u for a Cholesky factor L."""
    for node in dependents([mean], [unknown]):
        if node.op is MATMUL and node.args[0].op is la.CHOLESKY and node.shape == (unknown.size, 1):
            others = walk([mean], {node}.__contains__)
            if reshape(unknown, node.shape) is node.args[1] and unknown not in others:
                return dense_design(mean, [node]), node.args[0]
    return None


def _times(design: Node, matrix: Node) -> Node:
    """`design @ matrix`, which is only a choice of rows if each row sees one value as it is."""
    if not design.varies:
        entries = evaluate(design)
        chosen = entries.argmax(axis=1)
        if np.array_equal(entries, np.eye(entries.shape[1])[chosen]):
            whole = np.array_equal(chosen, np.arange(entries.shape[1]))
            return matrix if whole else take_rows(matrix, constant(chosen))
    return matmul(design, matrix)
