"""Integrate out Normal effects one entry at a time, when no row uses two of them.

This visits every row at every step, so it serves where rows cannot be reduced beforehand: unknown
loadings, as in a factor model, or an unknown noise that varies within a group.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from credo.distributions import LogNormal, Normal
from credo.graph import Expr, Node, gradient, is_affine, substitute, variable, variables
from credo.graph.ops.elementwise import guard
from credo.graph.ops.views import broadcast, zeros
from credo.model import Joint, Outcome, Unknown
from credo.model.joint import Declaration
from credo.planner.discrete.remainder import summed_out
from credo.planner.discrete.tables import full_conditional
from credo.planner.domains import validity
from credo.planner.plan import Plan, Restore, Rewrite
from credo.planner.tuning import FEWEST_EFFECTS, MOST_ROWS_PER_EFFECT
from credo.planner.usage import users


def is_quadratic_in(declaration: Declaration, level: Node) -> bool:
    """Whether it is an outcome whose log likelihood is a concave parabola in `level`."""
    if not isinstance(declaration, Outcome) or type(declaration.dist) not in (Normal, LogNormal):
        return False
    mu, sigma = (declaration.dist.arguments[key] for key in ("mu", "sigma"))
    plain = declaration.censored is None and level not in variables([sigma])
    return plain and is_affine(mu, {level})


def parabolas(terms: Node, level: Node) -> tuple[Any, Any, Any]:
    """Each of `terms` as `maximum - precision * (level - peak) ** 2 / 2`, for its own entry."""
    [slope] = gradient(terms, [level])
    at_zero = substitute([slope, -gradient(slope, [level])[0]], {level: zeros(level.shape)})
    score, precision = map(Expr, at_zero)
    peak: Any = np.where(precision > 0, score / precision, 0.0)
    [maximum] = substitute([terms], {level: broadcast(peak.node, level.shape)})
    return Expr(maximum), precision, peak


def integrate_entries(unknown: Unknown, plan: Plan) -> Rewrite | None:
    if type(unknown.prior) is not Normal or unknown.node.size < FEWEST_EFFECTS:
        return None
    joint = plan.joint
    node, using = unknown.node, users(joint, unknown)
    if not using or not all(is_quadratic_in(each, node) for each in using):
        return None
    rows = tuple(outcome for outcome in joint.outcomes if outcome in using)
    many = sum(outcome.events_used for outcome in rows) > MOST_ROWS_PER_EFFECT * node.size
    if many and plan.method != "exact":
        return None
    # In standard units, the integral survives a scale of zero.
    mu, sigma = unknown.prior.nodes
    z = variable(f"standard {unknown.name}", node.shape)
    effect = mu + sigma * z
    outcomes = Joint(outcomes=rows).given({node: effect})
    found = full_conditional(replace(unknown, node=z, prior=Normal(0, 1)), outcomes.outcomes)
    if found.coupling:
        return None
    maximum, precision, peak = parabolas(found.log_density, z)
    log_integral = maximum + 0.5 * np.log(2 * np.pi / precision)
    spread = 1 / np.sqrt(precision)
    return Rewrite(
        "gaussian_entries",
        f"Each of the {node.size} entries of {unknown.name!r} was integrated out exactly, "
        "from its own rows.",
        summed_out(
            joint, unknown, using, guard(log_integral.node, validity(unknown.prior, joint)), 0
        ),
        (Restore(z, Normal(peak, spread)), Restore(node, effect)),
        {unknown.name: Normal(mu + sigma * peak.node, sigma * spread.node)},
    )
