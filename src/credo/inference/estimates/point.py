"""`map_estimate` and `mle`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from numpy.typing import ArrayLike

from credo.errors import ModelError, quoted
from credo.graph import variables
from credo.inference.estimates.marginal import MarginalSearch
from credo.inference.estimates.modes import find_mode
from credo.inference.estimates.modes.nonexistence import check_coefficients, check_funnels
from credo.inference.fit import in_memory, joint_of
from credo.inference.settings import Settings
from credo.inference.solver_check import checked_estimate
from credo.model import Joint, Model
from credo.planner import Plan, apply_rules
from credo.planner.unweighted import without_priors
from credo.results.point_estimate import PointEstimate


def map_estimate(model: Model, *, init: Mapping[str, ArrayLike] | None = None) -> PointEstimate:
    """The mode of the joint density of all unknowns, on the scale that they were declared in.

    `init` gives a start by name, and the answer is then the maximum that lies uphill of it.
    """
    return checked_estimate(_local(model), lambda joint: joint_mode(joint, init))


def mle(model: Model, *, init: Mapping[str, ArrayLike] | None = None) -> PointEstimate:
    """The maximum likelihood estimate of the unknowns whose priors have no unknown arguments.

    Their priors are dropped but their supports kept. The unknowns below them are integrated out.
    """
    return checked_estimate(_local(model), lambda joint: likelihood_mode(joint, init))


def joint_mode(joint: Joint, init: Mapping[str, ArrayLike] | None = None) -> PointEstimate:
    start, joint = joint.point(init or {}), _with_unknowns(Plan(joint).joint)
    check_coefficients(joint)
    check_funnels(joint)
    return find_mode(joint, "Posterior mode", start)


def likelihood_mode(joint: Joint, init: Mapping[str, ArrayLike] | None = None) -> PointEstimate:
    top = [u.name for u in _with_unknowns(joint).unknowns if not variables(u.prior.nodes)]
    plan = marginal_likelihood(joint, top)
    start = joint.point(init or {})
    if not (left := [u.name for u in plan.joint.unknowns if u.name not in top]):
        return find_mode(plan.joint, "Maximum likelihood", start, joint.derived)
    search = MarginalSearch(plan.joint, left, start)
    if not search.run(Settings()):
        raise ModelError(
            f"mle cannot integrate out {quoted(left)} accurately, even by sampling.{plan.reasons}\n"
            "  Use cr.fit."
        )
    return search.estimate("Maximum likelihood", joint.derived)


def marginal_likelihood(joint: Joint, names: Collection[str]) -> Plan:
    """Drop the priors of `names`, and integrate out whatever else has a closed form."""
    plan = Plan(without_priors(joint, names), "exact", frozenset(names))
    check_coefficients(plan.joint)
    return apply_rules(plan) if len(names) < len(joint.unknowns) else plan


def _local(model: Model) -> Joint:
    plan = in_memory(joint_of(model))
    derived = tuple(d for d in plan.original.derived if d.node.in_memory)
    return replace(plan.joint, derived=derived) if plan.rewrites else plan.original


def _with_unknowns(joint: Joint) -> Joint:
    if not joint.unknowns:
        raise ModelError("The model has no unknowns, so there is nothing to estimate.")
    return joint
