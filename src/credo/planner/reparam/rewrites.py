"""Which unknowns to write in their non-centred forms, for each purpose."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from credo.distributions import Distribution, Flat, MvNormal, ZeroSumNormal
from credo.errors import quoted
from credo.graph import Expr, Node, to_node, total, value_range, variable
from credo.model import Factor, Joint
from credo.planner.domains import ranges_of
from credo.planner.plan import Plan, Restore, Rewrite
from credo.planner.reparam.forms import (
    Noncentred,
    innovations,
    location_and_scale,
    noncentred,
    scale_of,
)
from credo.planner.usage import given_values

RECENTRE = "re-centre"
#: The form to give a prior, in terms of a new variable. None leaves it as it is.
Choice = Callable[[Distribution, Expr], Noncentred | None]


def remove_funnels(plan: Plan) -> Plan:
    """u ~ D(m, s) with an unknown s is u = m + s e with e ~ D(0, 1), which has no funnel."""

    def choose(prior: Distribution, z: Expr) -> Noncentred | None:
        return noncentred(prior, z) if _has_funnel(prior, plan.joint) else None

    return _rewritten(
        plan, choose, RECENTRE, "{} written as location + scale x a standard variable."
    )


def as_innovations(plan: Plan) -> Plan | None:
    """Series and truncated effects in terms of standard noise. None if the plan has none.

    That removes the funnel of a scale that may be near zero, but makes one where the data are
    strong. So it is a second form to try, where the first mixes badly.
    """
    found = _rewritten(plan, innovations, "innovations", "{} written in terms of standard noise")
    return None if found is plan else found


def standardise(joint: Joint) -> Joint:
    """An equivalent joint, in which no location-scale prior has an unknown location or scale."""

    def choose(prior: Distribution, z: Expr) -> Noncentred | None:
        if (parts := location_and_scale(prior)) is None:
            return None
        rescale = _has_funnel(prior, joint)
        return noncentred(prior, z, rescale) if rescale or parts[0].node.varies else None

    return _substituted(joint, choose)[0]


def with_loadings(joint: Joint, names: Collection[str]) -> tuple[Joint, dict[Node, Node]]:
    """The named Gaussian unknowns as loadings times standard ones. It holds at a zero scale."""

    def choose(prior: Distribution, z: Expr) -> Noncentred | None:
        return noncentred(prior, z) if _has_funnel(prior, joint) else None

    return _substituted(joint, choose, {u.name for u in joint.unknowns}.difference(names))


def _has_funnel(prior: Distribution, joint: Joint) -> bool:
    scale = scale_of(prior)
    if scale is None or not scale.varies or (type(prior) is ZeroSumNormal and scale.shape):
        return False
    if type(prior) is MvNormal:
        return scale.ndim == 2
    # A scale that might be negative stays in the prior, which rules that out.
    return value_range(scale, ranges_of(joint)).low >= 0


def _rewritten(plan: Plan, choose: Choice, rule: str, description: str) -> Plan:
    joint, values = _substituted(plan.joint, choose, plan.keep)
    if not values:
        return plan
    names = quoted(node.attrs["name"] for node in values)
    restores = tuple(Restore(node, value) for node, value in values.items())
    return plan.then(Rewrite(rule, description.format(names), joint, restores))


def _substituted(
    joint: Joint, choose: Choice, keep: Collection[str] = ()
) -> tuple[Joint, dict[Node, Node]]:
    """The new joint, in which each z has its unknown's name, and the old unknowns' values."""
    values: dict[Node, Node] = {}
    unknowns, factors = [], list(joint.factors)
    for original in joint.unknowns:
        unknown, z = given_values(original, values), variable(original.name, original.shape)
        if unknown.name not in keep and (form := choose(unknown.prior, Expr(z))) is not None:
            values[unknown.node] = to_node(form.value)
            if form.prior is None:
                log_prior = total([unknown.log_prior(), to_node(form.log_jacobian)])
                factors.append(Factor(unknown.name, log_prior, (), role="prior"))
            unknown = replace(unknown, node=z, prior=form.prior or Flat())
        unknowns.append(unknown)
    if not values:
        return joint, values
    rest = replace(joint, unknowns=(), factors=tuple(factors)).given(values)
    return replace(rest, unknowns=tuple(unknowns)), values
