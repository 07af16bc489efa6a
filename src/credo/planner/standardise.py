"""Write each location-scale unknown as location + scale * z, which has a limit at scale 0."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from credo.distributions import Distribution, LogNormal, MvNormal, Normal, ZeroSumNormal
from credo.distributions.arguments import with_arguments
from credo.distributions.traits import traits_of
from credo.graph import Expr, Node, constant, to_node, value_range, variable
from credo.graph.ops.elementwise import exp
from credo.model import Joint, Unknown
from credo.planner.domains import ranges_of
from credo.planner.plan import Restore
from credo.planner.usage import given_values

#: The prior of a new variable z and an unknown's value in terms of it, or None to leave it be.
Form = Callable[[Unknown, Node, Joint], tuple[Distribution, Node] | None]


def standardise(joint: Joint) -> Joint:
    """An equivalent joint, in which no such prior has an unknown location or scale."""
    return standard_forms(joint, _without_parents)[0]


def standard_forms(joint: Joint, form: Form) -> tuple[Joint, list[Restore]]:
    """Put each unknown in the form that `form` finds. Each z takes its unknown's name."""
    values: dict[Node, Node] = {}
    unknowns = []
    for original in joint.unknowns:
        unknown, z = given_values(original, values), variable(original.name, original.shape)
        if (found := form(unknown, z, joint)) is not None:
            values[unknown.node] = found[1]
            unknown = replace(unknown, node=z, prior=found[0])
        unknowns.append(unknown)
    if values:
        joint = replace(replace(joint, unknowns=()).given(values), unknowns=tuple(unknowns))
    return joint, [Restore(node, value) for node, value in values.items()]


def _without_parents(unknown: Unknown, z: Node, joint: Joint) -> tuple[Distribution, Node] | None:
    if (names := traits_of(unknown.prior).location_scale) is None:
        return None
    location, scale = (unknown.prior.arguments[each] for each in names)
    # A scale that might be negative stays in the prior, which rules that out.
    rescale = scale.varies and _surely_positive(scale, joint)
    if not (location.varies or rescale):
        return None
    unit = constant(1.0) if rescale else scale
    prior = with_arguments(unknown.prior, **{names[0]: constant(0.0), names[1]: unit})
    return prior, location + (scale * z if rescale else z)


def without_funnel(unknown: Unknown, z: Node, joint: Joint) -> tuple[Distribution, Node] | None:
    """Only for a prior whose scale is unknown, LogNormal, MvNormal and ZeroSumNormal included."""
    prior: Any = unknown.prior.symbolic
    family = type(prior)
    if family is MvNormal and prior.chol.node.varies and prior.chol.ndim == 2:
        return Normal(0, 1), to_node(prior.mu + Expr(z) @ prior.chol.T)
    if family is ZeroSumNormal and (sigma := prior.sigma.node).varies and not sigma.shape:
        unit = with_arguments(unknown.prior, sigma=constant(1.0))
        return (unit, sigma * z) if _surely_positive(sigma, joint) else None
    if family is LogNormal:
        found = without_funnel(replace(unknown, prior=Normal(prior.mu, prior.sigma)), z, joint)
        return found and (found[0], exp(found[1]))
    names = traits_of(prior).location_scale
    if names and (scale := prior.arguments[names[1]]).varies and _surely_positive(scale, joint):
        return _without_parents(unknown, z, joint)
    return None


def _surely_positive(scale: Node, joint: Joint) -> bool:
    return value_range(scale, ranges_of(joint)).low >= 0
