"""An unknown that nothing depends on integrates to 1, and its posterior is its prior."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from credo.distributions import Distribution
from credo.distributions.arguments import components
from credo.graph import plain, variables
from credo.graph.ops.elementwise import guard
from credo.graph.ops.views import broadcast
from credo.model import Factor, Joint, Unknown
from credo.planner.discrete.states import state_count
from credo.planner.plan import Plan, Restore, Rewrite
from credo.planner.ranges import validity
from credo.planner.rules import rule
from credo.planner.usage import discrete_unknowns, is_normalised, uses
from credo.planner.wording import listed


@rule("drop")
def draw_from_prior(plan: Plan) -> Iterator[Rewrite]:
    """p(u, rest) = p(u | rest) p(rest), for a proper u that the rest does not use."""
    joint = plan.joint
    outcomes = tuple(outcome for outcome in joint.outcomes if outcome.events_used)
    used = set().union(*map(uses, (*joint.unknowns, *outcomes, *joint.factors)))
    # Summing a discrete parent gives its children exact marginals too, so leave it to be summed.
    if parents := discrete_unknowns(joint):
        awaited = set(variables(node for law in plan.laws.values() for node in law.nodes))
        used |= {u.node for u in parents if u.node in awaited and _few_states(u, joint)}
    # A forced engine must be left a continuous unknown, so the discrete ones go first.
    discrete = parents if plan.method not in ("auto", "exact") else []
    unused = [
        unknown
        for unknown in discrete or joint.unknowns
        if unknown.node not in used and unknown.name not in plan.keep and _drawable(unknown.prior)
    ]
    if not unused:
        return
    # A prior is a density only where its arguments are valid, which can restrict its parents.
    limits = [(unknown.name, validity(unknown.prior, joint)) for unknown in unused]
    factors = [Factor(name, guard(0.0, ok), (), "prior") for name, ok in limits if ok.varies]
    priors = {unknown: unknown.prior if uses(unknown) else unknown.prior.at() for unknown in unused}
    laws = {unknown.name: prior_as_law(unknown, prior) for unknown, prior in priors.items()}
    yield Rewrite(
        "draw_from_prior",
        f"No observation depends on {listed(unused)}, so the prior is kept and drawn from exactly.",
        replace(
            joint,
            unknowns=tuple(unknown for unknown in joint.unknowns if unknown not in priors),
            outcomes=outcomes,
            factors=(*joint.factors, *factors),
        ),
        tuple(Restore(unknown.node, prior) for unknown, prior in priors.items()),
        {name: law for name, law in laws.items() if law is not None},
    )


def _few_states(unknown: Unknown, joint: Joint) -> bool:
    return unknown.node.size == 1 and state_count(unknown, joint) <= 1000


def _provides(dist: Distribution, *methods: str) -> bool:
    """Whether the family, and each of its components, defines one of these methods."""
    return any(map(dist.provides, methods)) and all(
        _provides(part, *methods) for part in components(dist)
    )


def _drawable(prior: Distribution) -> bool:
    return is_normalised(prior) and _provides(prior, "draw", "quantile", "log_cdf")


def prior_as_law(unknown: Unknown, prior: Distribution) -> Distribution | None:
    """The prior with the unknown's shape, if it can answer for itself."""
    if not _provides(prior, "mean"):
        return None
    if prior.shape == unknown.shape:
        return prior
    if prior.event_shape and components(prior):
        return None
    batch = plain(unknown.shape[: unknown.node.ndim - len(prior.event_shape)])
    law = prior.map_arguments(lambda x, event: broadcast(x, (*batch, *x.shape[x.ndim - event :])))
    return law if law.shape == unknown.shape else None
