"""Separate a latent Gaussian model with any outcomes into three small densities.

With hyperparameters θ and all other coordinates x, the log density is

    hyper_density(θ) - (x'Q(θ)x - 2 q(θ)'x) / 2 + row_density(predictors(x, θ), θ).

The predictors are affine in x. Beside the block's latents, x holds whatever is left: coefficients
with other priors, dispersions and cutpoints, each of which is a predictor of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions import Flat
from credo.graph import (
    Array,
    Node,
    constant,
    dependents,
    evaluate,
    substitute,
    total,
    value_range,
    variable,
    variables,
)
from credo.graph.affine.parts import linear_group
from credo.graph.ops.elementwise import Elementwise
from credo.graph.sparse import Quadratic
from credo.model import Joint
from credo.model.joint import graphs_of
from credo.planner.coordinates import Coordinates
from credo.planner.domains import ranges_of
from credo.planner.latent.block import LatentBlock, bends, form_as_declared, predictors_of
from credo.planner.usage import uses

_LINKS = ("exp", "expm1", "expit", "softplus", "ndtr", "sqrt", "log", "log1p", "divide")


@dataclass(frozen=True, eq=False)
class Centred(Coordinates):
    """Each latent is measured from its prior mean. Expanding its square about zero loses digits."""

    centres: dict[Node, Array]

    @functools.cached_property
    def values(self) -> dict[Node, Node]:
        plain = super().values
        return plain | {x: plain[x] + constant(at) for x, at in self.centres.items() if at.any()}


@dataclass(frozen=True, eq=False)
class Separation:
    block: LatentBlock
    #: Those of the block's joint, but each latent is its own coordinate, constrained or not.
    coordinates: Centred
    #: The free variables that make up θ, and those that make up x.
    hyper: list[Node]
    leaves: list[Node]
    #: Of the latents' priors.
    quadratics: list[Quadratic]
    constraints: list[Node]
    hyper_density: Node
    #: Each variable of `row_density` that is not in θ, and the expression that it stands for.
    predictors: dict[Node, Node]
    row_density: Node
    #: The likelihood in that density.
    rows: Joint

    @property
    def is_generalised_linear(self) -> bool:
        """Whether each argument of an outcome is a monotone link of at most one row's predictor."""
        for outcome in self.rows.outcomes:
            own = {x for x in self.predictors if x.shape[:1] == outcome.batch_shape[:1]}
            for argument in outcome.dist.nodes:
                steps = dependents([argument], own)
                if len(own.intersection(steps)) > 1 or not all(
                    _is_link(node, steps) for node in steps if node not in own
                ):
                    return False
        return not dependents(graphs_of(self.rows.factors), self.predictors)


def _is_link(node: Node, active: Collection[Node]) -> bool:
    if not isinstance(node.op, Elementwise):
        return node.op.linear_in == "all" or node.op.name in ("take", "softmax")
    return node.op.name in _LINKS or linear_group(node, active) is not None


def separate(block: LatentBlock, hyper: Collection[Node]) -> Separation:
    """`hyper` holds at least the unknowns that `scales_of` finds."""
    coordinates, free = _coordinates(block)
    leaves = [leaf for node, leaf in free.items() if node not in hyper]
    rows = _rows(coordinates)
    ends = [node for node in predictors_of(graphs_of(rows.in_density), leaves) if node.args]
    slots = {node: variable("predictor", node.shape) for node in ends}

    def in_free(node: Node) -> Node:
        return substitute([node], coordinates.values)[0]

    centres = {x: constant(at) for x, at in coordinates.centres.items()}
    at_centre = substitute([u.log_prior() for u in block.latents], centres)
    terms = [*coordinates.prior_terms(), *coordinates.jacobian_terms]
    rows = rows.given(slots)
    terms += rows.likelihood_terms()
    by_rows = set(dependents(terms, {*leaves, *slots.values()}))
    row_density = total([term for term in terms if term in by_rows])
    used = set(variables([row_density]))
    predictors = {slot: node for node, slot in slots.items()} | {x: x for x in leaves}
    return Separation(
        block,
        coordinates,
        [leaf for node, leaf in free.items() if node in hyper],
        leaves,
        [replace(q, residual=in_free(q.residual), weight=in_free(q.weight)) for q in block.priors],
        [*map(in_free, block.constraints)],
        total([*map(in_free, at_centre), *(term for term in terms if term not in by_rows)]),
        {slot: node for slot, node in predictors.items() if slot in used},
        row_density,
        rows,
    )


def scales_of(block: LatentBlock) -> set[Node] | None:
    """The unknowns that the latents' priors and the loadings depend on, with their own parents.

    None if a loading may have either sign, since the posterior then has mirror images.
    """
    joint, latents = block.joint, set(block.leaves)
    roots, ranges = graphs_of((*joint.outcomes, *joint.factors)), ranges_of(joint)
    real = latents | {u.node for u in joint.unknowns if Coordinates.inverse(u) is u.node}
    hyper, fresh = set[Node](), {x for unknown in block.latents for x in uses(unknown)} - latents
    while True:
        hyper |= fresh
        factors = [x for x in _factors(roots, real - hyper) if latents.isdisjoint(variables([x]))]
        if any(real & {*variables([x])} and value_range(x, ranges).low < 0 for x in factors):
            return None
        parents = {parent for node in hyper for parent in uses(joint.unknown_of[node])}
        if not (fresh := {*parents, *variables(factors)} - hyper):
            return hyper


def _factors(roots: Sequence[Node], leaves: set[Node]) -> Iterator[Node]:
    """What multiplies an affine function of the leaves, and has fewer unknown entries than it."""
    affine, _ = bends(roots, leaves)
    for node in dependents(roots, leaves):
        for effect in affine.intersection(node.args):
            group = linear_group(node, {effect}) or range(len(node.args))
            others = [arg for at, arg in enumerate(node.args) if at not in group and arg.varies]
            if others and _entries(others) < _entries([effect]):
                yield from others


def _entries(nodes: Sequence[Node]) -> int:
    return sum(leaf.size for leaf in variables(nodes))


def _coordinates(block: LatentBlock) -> tuple[Centred, dict[Node, Node]]:
    """Also returns the free variable of each unknown."""
    joint = block.joint
    unknowns = tuple(replace(u, prior=Flat()) if u in block.latents else u for u in joint.unknowns)
    centres: dict[Node, Array] = {}
    for unknown in block.latents:
        form, centre = form_as_declared(unknown), np.zeros(())
        for mean in form.locations[:1] if form else ():
            if mean.shape in ((), unknown.shape) and centres.keys() >= set(variables([mean])):
                centre = evaluate(mean, centres)
        centres[unknown.node] = np.broadcast_to(centre, unknown.shape)
    coordinates = Centred(replace(joint, unknowns=unknowns), centres)
    return coordinates, dict(zip((u.node for u in unknowns), coordinates.free, strict=True))


def _rows(coordinates: Coordinates) -> Joint:
    """The likelihood alone, in terms of the free variables."""
    joint = coordinates.joint
    factors = tuple(each for each in joint.factors if each.role == "likelihood")
    return Joint(outcomes=joint.outcomes, factors=factors).given(coordinates.values)
