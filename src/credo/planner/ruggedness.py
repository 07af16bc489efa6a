"""Signs, in the way that a model is written, that its posterior may have several modes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from credo.distributions import Distribution, Mixture, Recurrent
from credo.distributions.arguments import components
from credo.distributions.custom.subclassing import is_foreign
from credo.distributions.supports import Interval, Support, ZeroSum
from credo.distributions.supports.base import Entrywise
from credo.distributions.traits import traits_of
from credo.graph import Array, Node, dependents, evaluate, is_affine, to_node, walk
from credo.graph.affine.parts import linear_group
from credo.graph.node import is_known
from credo.graph.ops.elementwise import Elementwise
from credo.graph.ranges import value_range
from credo.model import Joint
from credo.planner.discontinuities import has_jumps
from credo.planner.domains import ranges_of
from credo.planner.tuning import FEWEST_EFFECTS

_LINKS = ("exp", "expit", "softplus", "ndtr", "sqrt", "log")


@dataclass(frozen=True)
class Signs:
    #: It is not a generalised linear (mixed) model with light-tailed priors on its coefficients.
    nonlinear: bool = False
    #: An unknown is inside a periodic function.
    periodic: bool = False
    #: The density holds a sum of densities, as mixtures and hidden states give.
    mixes: bool = False
    #: An unknown is compared or rounded, as a change point is.
    jumps: bool = False
    #: An outcome has power tails, so that each cluster of its values can hold a mode.
    heavy_tails: bool = False

    @property
    def rugged(self) -> bool:
        """Whether a mode could be too narrow or too rare for a brief search to meet."""
        return self.periodic or self.mixes or self.jumps or self.heavy_tails


def signs_of(joint: Joint, log_density: Node) -> Signs:
    """`joint` is the model as written, and `log_density` is what its rewrites leave."""
    steps = list(_steps(log_density))
    periodic = any(node.op.name in ("sin", "cos", "tan") for node in steps)
    if not periodic and _is_generalised_linear(joint):
        return Signs()
    return Signs(
        nonlinear=True,
        periodic=periodic,
        mixes=_may_mix(joint) and any(map(is_log_of_a_sum, steps)),
        jumps=has_jumps(joint),
        heavy_tails=any(has_power_tails(each.dist) for each in joint.outcomes),
    )


def allows_narrow_modes(joint: Joint, log_density: Node, effects: Collection[Node] = ()) -> bool:
    """Whether a climb from a few starts is not enough, with the `effects` integrated out."""
    return signs_of(joint, log_density).rugged or has_curves(joint, effects)


def has_curves(joint: Joint, effects: Collection[Node] = ()) -> bool:
    """Whether a mean is a curve in the data, whose shape unknowns other than `effects` set.

    Such an unknown, as the place of a peak, can have narrow modes that no scale has.
    """
    means = [node for each in joint.outcomes for node in each.dist.nodes]
    for unknown in joint.unknowns:
        if is_unbounded(unknown.support):
            means += unknown.prior.nodes[:1]
    for mean in {_unlinked(node) for node in means if node.varies}:
        steps = [node for node in walk([mean], is_known) if node.varies]
        with_effects, with_data = set(dependents([mean], effects)), set[Node]()
        for node in steps:
            if with_data.intersection(node.args) or _takes_data(node):
                with_data.add(node)
                if node not in with_effects and not _is_multilinear(node):
                    return True
    return False


def shaped_by_power_tails(joint: Joint, draws: Mapping[str, Array]) -> str | None:
    """A coefficient whose prior has power tails, unless its draws are much the narrower.

    Data that contradict such a prior give a mode for each, and draws in one do not show the other.
    """
    for unknown in joint.unknowns:
        for scale in _scales_of_power_tails(unknown.prior):
            if scale.varies:  # Many effects that share a scale cannot all contradict it.
                if unknown.node.size < FEWEST_EFFECTS * scale.size:
                    return unknown.name
            elif (own := draws.get(unknown.name)) is None or np.any(
                own.std(axis=(0, 1)) > evaluate(scale) / 2
            ):
                return unknown.name
    return None


def _takes_data(node: Node) -> bool:
    """Whether it has an argument of several known numbers that are not just positions."""
    known = [arg for arg in node.args if not arg.varies and arg.size > 1]
    return any(isinstance(node.op, Elementwise) or arg.kind == "float" for arg in known)


def is_log_of_a_sum(node: Node) -> bool:
    if node.op.name != "log":
        return node.op.name == "logaddexp"
    inner = node.args[0]
    return (inner.args[0] if inner.op.name == "reshape" else inner).op.name in ("add", "sum")


def mixes_by_row(joint: Joint) -> bool:
    """Whether the likelihood has a sum of densities for each of many rows or times."""
    return any(
        "body" in node.attrs or (is_log_of_a_sum(node) and node.size > 1)
        for term in joint.likelihood_terms()
        for node in _steps(term)
    )


def _steps(root: Node) -> Iterator[Node]:
    """The parts that depend on an unknown, inside recurrences and differential equations too."""
    for node in walk([root], is_known):
        if node.varies:
            yield node
            for inner in node.attrs.values():
                if isinstance(inner, Node):
                    yield from _steps(inner)


def _may_mix(joint: Joint) -> bool:
    """Whether a log of a sum can be more than a built-in family's link or normaliser."""
    dists = [u.prior for u in joint.unknowns] + [each.dist for each in joint.outcomes]
    discrete = any(unknown.support.discrete for unknown in joint.unknowns)
    return bool(discrete or joint.factors or any(map(_is_opaque, dists)))


def _is_opaque(dist: Distribution) -> bool:
    """Whether its density may have several modes in its arguments, whatever those are."""
    own = type(dist) in (Mixture, Recurrent) or is_foreign(type(dist))
    return own or any(map(_is_opaque, components(dist)))


def _is_generalised_linear(joint: Joint) -> bool:
    """Whether each argument is a link of something affine in the coefficients, given the scales."""
    dists = [u.prior for u in joint.unknowns] + [each.dist for each in joint.outcomes]
    if _may_mix(joint):
        return False
    if any(components(each.dist) or has_power_tails(each.dist) for each in joint.outcomes):
        return False
    coefficients = {u.node for u in joint.unknowns if is_unbounded(u.support)}
    if any(has_power_tails(u.prior) for u in joint.unknowns):
        return False
    return all(
        _is_power_of_a_scale(predictor, joint)
        or (is_affine(predictor, coefficients) and all(map(_is_multilinear, _steps(predictor))))
        for predictor in {_unlinked(node) for dist in dists for node in dist.nodes if node.varies}
    )


def _is_power_of_a_scale(node: Node, joint: Joint) -> bool:
    """As a standard deviation is of a precision."""
    inner = [arg for arg in node.args if arg.varies]
    if node.op.name not in ("divide", "power", "square") or len(inner) != 1:
        return False
    base = inner[0].args[0] if inner[0].op.name == "sqrt" else inner[0]
    return base in joint.unknown_of and value_range(base, ranges_of(joint)).low >= 0


def is_unbounded(support: Support) -> bool:
    """Whether its values are real numbers, or arrays of them with at most a linear constraint."""
    entries = support.entries if isinstance(support, Entrywise) else support
    if isinstance(entries, Interval):
        return entries.lower is None and entries.upper is None
    return isinstance(support, ZeroSum)


def has_power_tails(dist: Distribution) -> bool:
    return any(True for _ in _scales_of_power_tails(dist))


def _scales_of_power_tails(dist: Distribution) -> Iterator[Node]:
    traits = traits_of(dist)
    if traits.tails == "power" and traits.location_scale:
        yield to_node(dist.arguments[traits.location_scale[1]])
    for part in components(dist):
        yield from _scales_of_power_tails(part)


def _unlinked(node: Node) -> Node:
    """What is inside any monotone links, and any known exposure or shift around them."""
    while True:
        inner = [arg for arg in node.args if arg.varies]
        if len(inner) != 1 or not (node.op.name in _LINKS or linear_group(node, inner)):
            return node
        node = inner[0]


def _is_multilinear(node: Node) -> bool:
    return all(linear_group(node, [arg]) is not None for arg in node.args if arg.varies)
