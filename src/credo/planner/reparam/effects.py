"""Find the non-centred effects of a joint, whose centring the sampler can then tune."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from credo.distributions import Distribution, Normal
from credo.graph import Node, variables, walk
from credo.graph.node import is_known
from credo.graph.ops.elementwise import multiply
from credo.graph.ops.linalg import MATMUL, swap
from credo.model import Joint, Unknown
from credo.model.joint import graphs_of
from credo.planner.plan import Plan
from credo.planner.reparam.rewrites import RECENTRE

#: A correlated effect takes a Cholesky factorisation for each group in every gradient.
_LONGEST_VECTOR, _LONGEST_SINGLE_VECTOR = 6, 100
#: The nodes that take each node as an argument. None stands for a distribution or a factor.
Users = dict[Node, list[Node | None]]


@dataclass(frozen=True, eq=False)
class Effect:
    """A standard unknown that the rest of the model sees only multiplied by `scale`."""

    unknown: Unknown
    scale: Node
    #: Whether `scale` is a matrix, which multiplies the vector of each group.
    correlated: bool
    #: Whether a row sees many of its entries, as through a basis, and not just its own group's.
    through_basis: bool


def scaled_effects(plan: Plan) -> list[Effect]:
    """The effects whose centring can be tuned: those of `remove_funnels`, and the user's own."""
    joint = plan.joint
    ours = {s.node.attrs["name"] for r in plan.rewrites if r.rule == RECENTRE for s in r.restores}
    users = _users(joint)
    effects = []
    for unknown in joint.unknowns:
        if unknown.name in plan.keep or not (
            unknown.name in ours or _is_unit_normal(unknown.prior)
        ):
            continue
        scale, products = _only_scale(unknown.node, users)
        if scale is None or not unknown.node.size:
            continue
        correlated = products[0].op is MATMUL
        if correlated and unknown.node.size % scale.shape[0]:
            continue
        # An entry with a scale all of its own, as in a horseshoe, is best left as it was written.
        if unknown.name in ours or correlated or scale.size < unknown.node.size:
            later = _downstream(products, users)
            mixed = any(node.op is MATMUL or node.op.name == "cumsum" for node in later)
            effects.append(Effect(unknown, scale, correlated, mixed))
    in_scales = set(variables(effect.scale for effect in effects))
    return [effect for effect in effects if effect.unknown.node not in in_scales]


def _users(joint: Joint) -> Users:
    roots = [node for u in joint.unknowns for node in u.prior.nodes]
    roots += graphs_of((*joint.outcomes, *joint.factors))
    users: Users = defaultdict(list)
    for root in roots:
        users[root].append(None)
    for node in walk(roots, is_known):
        for arg in node.args:
            users[arg].append(node)
    return users


def _only_scale(node: Node, users: Users) -> tuple[Node | None, list[Node]]:
    """The one scale through which a node is used, if there is one, and the products with it."""
    scales: dict[Node, Node | None] = {}
    stack = [node]
    while stack:
        part = stack.pop()
        for user in users[part]:
            if user is None:
                return None, []
            if user.op.name in ("take", "reshape") and user.args[0] is part:
                stack.append(user)
            else:
                scales[user] = _scale_in(user, part, whole=part is node)
    distinct = set(scales.values())
    return (distinct.pop() if len(distinct) == 1 else None), list(scales)


def _scale_in(user: Node, part: Node, whole: bool) -> Node | None:
    other, keeps_shape = user.args[-1 if user.args[0] is part else 0], user.shape == part.shape
    if user.op is multiply and other.varies and (not other.shape or (whole and keeps_shape)):
        return other
    if user.op is not MATMUL or not (other.varies and keeps_shape and part.ndim == 2):
        return None
    # One vector may be long, as in a latent Gaussian process. Those of many groups must be short.
    single = other.shape[0] == part.size <= _LONGEST_SINGLE_VECTOR
    if user.args[0] is part and (single or (whole and part.shape[1] <= _LONGEST_VECTOR)):
        return swap(other)
    if single:
        return other
    return None


def _downstream(nodes: list[Node], users: Users) -> set[Node]:
    found: set[Node] = set()
    stack = list(nodes)
    while stack:
        fresh = {user for user in users[stack.pop()] if user is not None} - found
        found |= fresh
        stack += fresh
    return found


def _is_unit_normal(prior: Distribution) -> bool:
    return type(prior) is Normal and [node.literal for node in prior.nodes] == [0, 1]
