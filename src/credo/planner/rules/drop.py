"""An unknown that nothing depends on integrates to 1, and its posterior is its prior."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from credo.distributions import Distribution, Recurrent
from credo.distributions.arguments import components
from credo.graph import Node, Range, plain, value_range, variables
from credo.graph.ops.elementwise import guard, logical_and
from credo.graph.ops.views import broadcast
from credo.model import Factor, Joint, Unknown
from credo.planner.details import NewPriors
from credo.planner.discrete.states import state_count
from credo.planner.domains import finiteness, range_of_support, ranges_of, surely, validity
from credo.planner.plan import Plan, Restore, Rewrite
from credo.planner.usage import discrete_unknowns, is_normalised, uses
from credo.planner.wording import listed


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
        if unknown.node not in used and unknown.name not in plan.keep
        if _drawable(unknown.prior) and _has_valid_steps(unknown.prior, joint)
    ]
    if not unused:
        return
    # A prior is a density only where its arguments are valid, which can restrict its parents.
    limits = [(unknown.name, _domain(unknown.prior, joint)) for unknown in unused]
    factors = [Factor(name, guard(0.0, ok), (), "prior") for name, ok in limits if ok.varies]
    priors = {unknown: unknown.prior if uses(unknown) else unknown.prior.at() for unknown in unused}
    laws = {unknown.name: prior_as_law(unknown, prior) for unknown, prior in priors.items()}
    yield Rewrite(
        "draw_from_prior",
        f"No observation depends on {listed(unused)}, so the prior is kept and drawn from exactly.",
        replace(joint, outcomes=outcomes).without(unused).adding(*factors),
        tuple(Restore(unknown.node, prior) for unknown, prior in priors.items()),
        {name: law for name, law in laws.items() if law is not None},
        NewPriors(tuple(replace(unknown, prior=prior) for unknown, prior in priors.items())),
    )


def _domain(prior: Distribution, joint: Joint) -> Node:
    """Where its arguments are valid. A mean has no rule, but may be the log of an unknown."""
    bounds = [node for part in _with_components(prior) for node in part.unbounded_nodes()]
    finite = finiteness([node for node in prior.nodes if node not in bounds], joint)
    return logical_and(validity(prior, joint), finite)


def _has_valid_steps(prior: Distribution, joint: Joint) -> bool:
    """False if a path can make a step of a `Recurrent` invalid, so that it has less than mass 1."""
    if not isinstance(prior, Recurrent) or not variables(prior.nodes):
        return all(_has_valid_steps(part, joint) for part in components(prior))
    step, given = prior.recurrence, (value_range(x, ranges_of(joint)) for x in prior.given)
    ranges = dict(zip(step.slots, given, strict=True))
    ranges[step.value] = range_of_support(step.emit.symbolic.support, {})
    # By induction, carries that start positive stay so if a step keeps them all so.
    starts = zip(step.carries, step.slots, strict=False)
    positive = {carry: Range(0.0, nonzero=True) for carry, x in starts if ranges[x].positive}
    moves = zip(step.carries, step.following, strict=True)
    if all(value_range(x, ranges | positive).positive for carry, x in moves if carry in positive):
        ranges |= positive
    defined = all(value_range(x, ranges).defined for x in (*step.emit.nodes, *step.following))
    rules = [rule[0] for part in _with_components(step.emit) for rule in part.argument_rules()]
    return defined and all(surely(each, ranges) for each in rules if each.varies)


def _with_components(dist: Distribution) -> list[Distribution]:
    return [dist, *(each for part in components(dist) for each in _with_components(part))]


def _few_states(unknown: Unknown, joint: Joint) -> bool:
    return unknown.node.size == 1 and state_count(unknown, joint) <= 1000


def _provides(dist: Distribution, *methods: str) -> bool:
    """Whether the family, and each of its components, defines one of these methods."""
    return all(any(map(part.provides, methods)) for part in _with_components(dist))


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
