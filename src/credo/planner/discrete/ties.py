"""Notice a rewrite that would keep an array of discrete unknowns from being summed out."""

from __future__ import annotations

from dataclasses import replace

from credo.distributions import Flat
from credo.model import Joint, Unknown
from credo.planner.discrete.states import few_states
from credo.planner.discrete.tables import full_conditional
from credo.planner.plan import Plan, Rewrite
from credo.planner.usage import discrete_unknowns, users


def newly_tied(plan: Plan, rewrite: Rewrite) -> list[Unknown]:
    """The arrays that could be summed entry by entry, and would have too many joint states."""
    return [
        unknown
        for unknown in discrete_unknowns(rewrite.joint)
        if unknown.name not in plan.keep
        and not few_states([unknown], rewrite.joint, plan.method)
        and is_tied(unknown, rewrite.joint)
        and not is_tied(plan.joint.unknown_of[unknown.node], plan.joint)
    ]


def is_tied(unknown: Unknown, joint: Joint) -> bool:
    """Whether one term, other than its prior, uses several of its entries."""
    return bool(full_conditional(replace(unknown, prior=Flat()), users(joint, unknown)).coupling)
