"""A joint's density as written, with no Jacobian, over free coordinates."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from credo.distributions import HalfFlat
from credo.distributions.supports import Interval, Simplex
from credo.engines.optimise import GraphObjective, Objective
from credo.engines.optimise.objective import INTEGRAL_NOISE
from credo.graph import (
    Array,
    Expr,
    Node,
    evaluate,
    evaluate_all,
    evaluate_batch,
    plain,
    substitute,
    to_node,
    total,
    variable,
)
from credo.graph.differentiate import push_forward
from credo.model import Factor, Joint, Unknown
from credo.numerics.lbfgs import REACH
from credo.planner import Coordinates


class Problem:
    """`latent` unknowns are to be integrated over, so they alone keep their Jacobians."""

    def __init__(self, joint: Joint, latent: Collection[str] = ()) -> None:
        self.joint = joint
        simplices = [
            u for u in joint.unknowns if isinstance(u.support, Simplex) and u.name not in latent
        ]
        weighted, shares = _as_weights(joint, simplices)
        self.coordinates = Coordinates(weighted)
        self.free, self.unknowns = self.coordinates.free, weighted.unknowns
        nodes = [shares.get(u.node, u.node) for u in joint.unknowns]
        #: Each of the joint's unknowns, in terms of the free variables.
        self.values = dict(zip((u.node for u in joint.unknowns), self.in_free(nodes), strict=True))
        #: For each coordinate, the position of its unknown.
        self.owner = np.repeat(np.arange(len(self.free)), [leaf.size for leaf in self.free])
        self.latent = np.array([u.name in latent for u in joint.unknowns], bool)[self.owner]
        #: The error of the gradient that is maximised, beyond rounding.
        self.noise = INTEGRAL_NOISE if latent else 0.0
        jacobians = zip(joint.unknowns, self.coordinates.jacobian_terms, strict=True)
        self.terms = [term for u, term in jacobians if u.name in latent]
        self.terms += self.coordinates.prior_terms() + self.coordinates.likelihood_terms()
        #: For the sides -1 and 1, which coordinates reach a boundary as they go to infinity.
        self.limits = {side: self._has_limit(side) & ~self.latent for side in (-1, 1)}
        self.logarithmic = self.limits[-1] | self.limits[1]

    def in_free(self, nodes: Sequence[Node]) -> list[Node]:
        return substitute(nodes, self.coordinates.values)

    @functools.cached_property
    def objective(self) -> Objective:
        return GraphObjective(self.free, total(self.terms))

    def names(self, marked: Array) -> list[str]:
        """The unknowns that own the marked coordinates."""
        return [self.unknowns[at].name for at in np.unique(self.owner[marked])]

    def _has_limit(self, side: int) -> Array:
        found, origin = [np.zeros(0, bool)], self.coordinates.split(np.zeros(len(self.owner)))
        for unknown, leaf in zip(self.unknowns, self.free, strict=True):
            node = self.coordinates.values[unknown.node]
            marks = np.zeros(plain(leaf.shape), bool)
            # The entries of an interval behave alike; an event's coordinates may each differ.
            event = leaf.shape[unknown.node.ndim - unknown.support.event_ndim :]
            for at in np.ndindex(*plain(event)):
                ends = []
                for distance in (REACH / 2, REACH):
                    moved = np.full(
                        marks.shape, 0.0 if isinstance(unknown.support, Interval) else 0.3
                    )
                    moved[(..., *at)] = side * distance
                    ends.append(evaluate(node, origin | {leaf: moved}))
                marks[(..., *at)] = np.allclose(ends[0], ends[1], rtol=1e-12, atol=1e-20)
            found.append(marks.ravel())
        return np.concatenate(found)

    def at(self, nodes: Sequence[Node], x: Array, pinned: Array) -> list[Array]:
        """Graphs of the free variables at `x`, with the `pinned` coordinates at their limits."""
        near, far = (
            evaluate_all(nodes, self.coordinates.split(np.where(pinned, np.sign(x) * reach, x)))
            for reach in (REACH / 2, REACH)
        )
        return [
            np.where(np.abs(b) < 1e-10 * np.abs(a), 0, b) for a, b in zip(near, far, strict=True)
        ]

    def spread(self, nodes: Sequence[Node], x: Array, factor: Array) -> list[Array]:
        """The standard deviations of graphs, if `x` has covariance F F' (the delta method)."""
        moves = {leaf: variable("move", leaf.shape) for leaf in self.free}
        changes, count = push_forward(nodes, moves), factor.shape[1]
        given = {moves[leaf]: part for leaf, part in self.coordinates.split(factor.T).items()}
        given |= self.coordinates.split(np.broadcast_to(x, (count, len(x))))
        return [np.sqrt((each**2).sum(axis=0)) for each in evaluate_batch(changes, given, count)]


def _as_weights(joint: Joint, simplices: list[Unknown]) -> tuple[Joint, Mapping[Node, Node]]:
    """Probabilities as w / sum(w), so that each can reach zero by a coordinate of its own."""
    shares: dict[Node, Node] = {}
    unknowns, factors = list(joint.unknowns), list(joint.factors)
    for unknown in simplices:
        weights = Expr(variable(unknown.name, unknown.shape))
        mass = weights.sum(axis=-1, keepdims=True)
        share = Expr(to_node(weights / mass))
        shares[unknown.node] = share.node
        unknowns[unknowns.index(unknown)] = replace(unknown, node=weights.node, prior=HalfFlat())
        # The second term fixes the weights' total, and is zero at the maximum.
        terms = [unknown.prior.log_density_inside(share), to_node(-(np.log(mass) ** 2))]
        factors += [Factor(unknown.name, term, ()) for term in terms]
    weighted = replace(joint, unknowns=tuple(unknowns), factors=tuple(factors))
    return weighted.given(shares) if shares else joint, shares
