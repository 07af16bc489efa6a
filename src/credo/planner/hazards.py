"""Recognise a Cox model that is cheaper to weight than to sample."""

from __future__ import annotations

from credo.distributions import Truncated
from credo.distributions.families.hazards import ProportionalHazards
from credo.planner.plan import Plan

#: With fewer rows NUTS takes under a second. With more scalars, independent draws mostly miss.
_FEWEST_ROWS, _MOST_SCALARS = 2000, 30


def is_long_cox_model(plan: Plan) -> bool:
    joint = plan.joint
    laws = (o.dist.dist if isinstance(o.dist, Truncated) else o.dist for o in joint.outcomes)
    return (
        any(isinstance(law, ProportionalHazards) for law in laws)
        and sum(outcome.events_used for outcome in joint.outcomes) >= _FEWEST_ROWS
        and sum(unknown.node.size for unknown in joint.unknowns) <= _MOST_SCALARS
    )
