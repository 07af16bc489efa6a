"""The joint that is left when a discrete unknown has been summed out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.errors import DataError, first_offender
from credo.graph import Expr, Node, evaluate, substitute, variables
from credo.graph.ops.views import broadcast
from credo.model import Factor, Joint, Outcome, Unknown
from credo.model.joint import Declaration
from credo.planner.discrete.states import CannotSum
from credo.planner.unweighted import Unweighted
from credo.planner.wording import listed


def summed_out(
    joint: Joint, unknown: Unknown, using: Sequence[Declaration], summed: Node, low: int
) -> Joint:
    """`summed` in place of the unknown and the terms that use it. `low` is one of its states."""
    node, children = unknown.node, [each for each in using if isinstance(each, Unknown)]
    if bounded := [
        c for c in children if node in variables([c.support.contains(Expr(c.node)).node])
    ]:
        raise CannotSum(f"it bounds {listed(bounded)}")
    if not summed.varies:
        _require_possible(unknown, using, summed)
    observed = any(isinstance(each, Outcome) for each in using)
    observed |= any(isinstance(each, Factor) and each.role == "likelihood" for each in using)
    factor = Factor(unknown.name, summed, (), "likelihood" if observed else "prior")
    unweighted = joint.replacing({each: _without_density(each, node, low) for each in children})
    return unweighted.without([unknown, *using]).adding(factor)


def _without_density(child: Unknown, parent: Node, state: int) -> Unknown:
    """A child whose prior went into the sum. Its support is the same in every state."""
    fixed = {parent: broadcast(state, parent.shape)}
    prior = child.prior.map_graph(lambda nodes: substitute(nodes, fixed))
    return replace(child, prior=prior if isinstance(prior, Unweighted) else Unweighted(prior))


def _require_possible(unknown: Unknown, using: Sequence[Declaration], summed: Node) -> None:
    if (bad := ~np.isfinite(log_sums := evaluate(summed))).any():
        raise DataError(
            f"No value of {unknown.name!r} gives {listed(using)} a positive, finite probability: "
            f"{first_offender('the log of the sum', log_sums, bad)}.\n"
            "  Check the data, or widen the prior."
        )
