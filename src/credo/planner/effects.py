"""Find the effects of a hierarchy, and write each as a scale times a standard variable."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from credo.distributions import Distribution, Normal
from credo.graph import Node, variables, walk
from credo.graph.node import is_known
from credo.graph.ops.elementwise import multiply
from credo.model import Joint, Unknown
from credo.planner.plan import Plan, Rewrite
from credo.planner.standardise import standard_forms, without_funnel

RULE = "re-centre"


@dataclass(frozen=True, eq=False)
class Effect:
    """A standard unknown that the rest of the model sees only multiplied by `scale`."""

    unknown: Unknown
    scale: Node


def remove_funnels(plan: Plan) -> Plan:
    """u ~ D(m, s) with an unknown s is u = m + s e with e ~ D(0, 1), which has no funnel."""
    joint, restores = standard_forms(
        plan.joint, lambda u, z, joint: None if u.name in plan.keep else without_funnel(u, z, joint)
    )
    if not restores:
        return plan
    names = ", ".join(repr(step.node.attrs["name"]) for step in restores)
    description = f"{names} written as location + scale x a standard variable."
    return plan.then(Rewrite(RULE, description, joint, tuple(restores)))


def scaled_effects(plan: Plan) -> list[Effect]:
    """The effects whose centring can be tuned: those standardised, and those written that way."""
    joint = plan.joint
    declared = {unknown.node for unknown in plan.original.unknowns}
    standardised = RULE in [rewrite.rule for rewrite in plan.rewrites]
    users = _users(joint)
    effects = []
    for unknown in joint.unknowns:
        ours = standardised and unknown.node not in declared
        if unknown.name in plan.keep or not (ours or _is_unit_normal(unknown.prior)):
            continue
        scale = _only_scale(unknown.node, users)
        # An entry with a scale all of its own, as in a horseshoe, is best left as it was written.
        if scale is not None and unknown.node.size and (ours or scale.size < unknown.node.size):
            effects.append(Effect(unknown, scale))
    in_scales = set(variables(effect.scale for effect in effects))
    return [effect for effect in effects if effect.unknown.node not in in_scales]


def _users(joint: Joint) -> dict[Node, list[Node | None]]:
    """The nodes that take each node as an argument. None stands for a distribution or factor."""
    roots = [node for u in joint.unknowns for node in u.prior.nodes]
    roots += [node for each in (*joint.outcomes, *joint.factors) for node in each.nodes]
    users: dict[Node, list[Node | None]] = defaultdict(list)
    for root in roots:
        users[root].append(None)
    for node in walk(roots, is_known):
        for arg in node.args:
            users[arg].append(node)
    return users


def _only_scale(node: Node, users: dict[Node, list[Node | None]]) -> Node | None:
    scales: set[Node | None] = set()
    stack = [node]
    while stack:
        part = stack.pop()
        for user in users[part]:
            if user is not None and user.op.name in ("take", "reshape") and user.args[0] is part:
                stack.append(user)
            elif user is not None and user.op is multiply:
                scale = user.args[user.args[0] is part]
                fits = not scale.shape or (part is node and user.shape == node.shape)
                scales.add(scale if fits and scale.varies else None)
            else:
                return None
    return scales.pop() if len(scales) == 1 else None


def _is_unit_normal(prior: Distribution) -> bool:
    return type(prior) is Normal and [node.literal for node in prior.nodes] == [0, 1]
