"""Write each location-scale unknown as location + scale * z, which has a limit at scale 0."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from credo.distributions import Distribution
from credo.graph import Node, constant, evaluate, substitute, to_node, variable, walk
from credo.graph.node import is_known
from credo.model import Joint

_LOCATION_SCALE = {
    "Cauchy": ("alpha", "beta"),
    "Gumbel": ("mu", "beta"),
    "Laplace": ("mu", "b"),
    "Logistic": ("mu", "s"),
    "Normal": ("mu", "sigma"),
    "StudentT": ("mu", "sigma"),
}
_ALWAYS_POSITIVE = ("exp", "expit", "softplus", "hypot", "square")
_KEEPS_POSITIVE = ("add", "multiply", "divide", "broadcast", "reshape", "slice", "transpose")
_KEEPS_FIRST_POSITIVE = ("sqrt", "power", "take")


def builtin_family(dist: Distribution) -> str:
    """The name of one of Credo's families; empty for a user's, whatever it is called."""
    return dist.family if type(dist).__module__.startswith("credo.") else ""


def location_and_scale(dist: Distribution) -> tuple[str, str] | None:
    """The names of those two arguments, in a family on the real line that has them."""
    return _LOCATION_SCALE.get(builtin_family(dist))


def standardise(joint: Joint) -> Joint:
    """An equivalent joint, in which no such prior has an unknown location or scale.

    Each z takes the name of the unknown that it stands for.
    """
    for name in [unknown.name for unknown in joint.unknowns]:
        unknown = joint[name]
        if (names := location_and_scale(unknown.prior)) is None:
            continue
        location, scale = (unknown.prior.arguments[each] for each in names)
        # A scale that might be negative stays in the prior, which rules that out.
        rescale = scale.varies and _surely_positive(scale, joint)
        if not (location.varies or rescale):
            continue
        prior = unknown.prior.map_arguments(lambda node, _: node)
        prior.arguments[names[0]] = constant(0.0)
        prior.arguments[names[1]] = constant(1.0) if rescale else scale
        z = variable(name, unknown.shape)
        new = replace(unknown, node=z, prior=prior)
        value = {unknown.node: location + (scale * z if rescale else z)}
        joint = replace(joint, unknowns=tuple(new if u is unknown else u for u in joint.unknowns))
        joint = joint.map_graph(lambda nodes, value=value: substitute(nodes, value))  # type: ignore[misc]
    return joint


def _surely_positive(root: Node, joint: Joint) -> bool:
    bounds = {u.node: getattr(u.support, "lower", None) for u in joint.unknowns}
    positive: dict[Node, bool] = {}
    for node in walk([root], is_known):
        known = node if not node.varies else bounds.get(node)
        if known is not None and not to_node(known).varies:
            positive[node] = bool(np.all(evaluate(to_node(known)) >= 0))
        elif node.op.name in _KEEPS_POSITIVE:
            positive[node] = all(positive[arg] for arg in node.args)
        elif node.op.name in _KEEPS_FIRST_POSITIVE:
            positive[node] = positive[node.args[0]]
        else:
            positive[node] = node.op.name in _ALWAYS_POSITIVE
    return positive[root]
