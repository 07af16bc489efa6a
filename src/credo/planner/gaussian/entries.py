"""Integrate out Normal effects one entry at a time, when no row uses two of them.

The result is elementwise, so its gradient costs about a twentieth of a sparse factor's.
"""

from __future__ import annotations

import math
from dataclasses import replace

from credo.distributions import Normal
from credo.graph import Expr, gradient, substitute, variable
from credo.graph.ops import elementwise as ew
from credo.graph.ops.views import broadcast, zeros
from credo.model import Joint, Outcome, Unknown
from credo.planner.discrete.remainder import summed_out
from credo.planner.discrete.tables import full_conditional
from credo.planner.domains import validity
from credo.planner.plan import Restore, Rewrite
from credo.planner.usage import users

#: Every evaluation visits the rows, which a sparse factor does not.
_MOST_ROWS_EACH = 16


def integrate_entries(unknown: Unknown, joint: Joint) -> Rewrite | None:
    """The unknown must be one of a latent block, so that the log density is quadratic in it."""
    node, using = unknown.node, users(joint, unknown)
    rows = tuple(each for each in using if isinstance(each, Outcome))
    if type(unknown.prior) is not Normal or len(rows) < len(using):
        return None
    if sum(outcome.node.size for outcome in rows) > _MOST_ROWS_EACH * node.size:
        return None
    # In standard units, the integral survives a scale of zero.
    mu, sigma = unknown.prior.nodes
    z = variable(f"standard {unknown.name}", node.shape)
    effect = mu + sigma * z
    outcomes = Joint(outcomes=rows).given({node: effect}).outcomes
    found = full_conditional(replace(unknown, node=z, prior=Normal(0, 1)), outcomes)
    if found.coupling:
        return None
    [slope] = gradient(found.log_density, [z])
    pull, precision = substitute([slope, -gradient(slope, [z])[0]], {z: zeros(z.shape)})
    peak, spread = broadcast(pull / precision, z.shape), 1 / ew.sqrt(precision)
    [height] = substitute([found.log_density], {z: peak})
    log_integral = height + 0.5 * ew.log(math.tau / precision)
    return Rewrite(
        "gaussian_entries",
        f"integrated out each of the {node.size} entries of {unknown.name!r} exactly, "
        "from its own rows.",
        summed_out(
            joint, unknown, using, ew.guard(log_integral, validity(unknown.prior, joint)), 0
        ),
        (Restore(z, Normal(Expr(peak), Expr(spread))), Restore(node, effect)),
        {unknown.name: Normal(Expr(mu + sigma * peak), Expr(sigma * spread))},
    )
