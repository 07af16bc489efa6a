"""The unconstrained coordinates of a joint: the density that engines explore."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    evaluate_batch,
    substitute,
    to_node,
    total,
    variable,
)
from credo.graph.flat import unflatten
from credo.graph.ops.views import broadcast
from credo.model import Joint, Unknown
from credo.planner.usage import given_values


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Each unknown as a function of free variables, which a flat vector holds in order."""

    joint: Joint

    @functools.cached_property
    def free(self) -> list[Node]:
        for unknown in self.joint.unknowns:
            if unknown.support.discrete:
                raise ModelError(
                    f"{unknown.name!r} is discrete and could not be summed out, and gradient-based "
                    "methods need continuous unknowns."
                )
        return [variable(u.name, u.support.free_shape(u.shape)) for u in self.joint.unknowns]

    @property
    def size(self) -> int:
        return sum(node.size for node in self.free)

    @functools.cached_property
    def _maps(self) -> tuple[dict[Node, Node], list[Node]]:
        values: dict[Node, Node] = {}
        jacobians = []
        for unknown, free in zip(self.joint.unknowns, self.free, strict=True):
            value, log_jacobian = given_values(unknown, values).support.constrain(Expr(free))
            values[unknown.node] = broadcast(to_node(value), unknown.shape)
            jacobians.append(to_node(log_jacobian))
        return values, jacobians

    @property
    def values(self) -> dict[Node, Node]:
        """Each unknown's node, mapped to its value in terms of the free variables."""
        return self._maps[0]

    @property
    def logarithmic(self) -> Array:
        """Which free coordinates are transformed, so that they should move in short steps."""
        pairs = zip(self.values.values(), self.free, strict=True)
        return np.concatenate([np.full(free.size, value is not free) for value, free in pairs])

    @property
    def jacobian_terms(self) -> list[Node]:
        return self._maps[1]

    @functools.cached_property
    def _in_free(self) -> Joint:
        # Distributions get their new arguments first, so that formulas see links such as expit.
        return self.joint.map_graph(lambda nodes: substitute(nodes, self.values))

    def prior_terms(self) -> list[Node]:
        """The log prior as written, in terms of the free variables."""
        terms = [u.prior.log_density_inside(Expr(u.node)) for u in self._in_free.unknowns]
        return terms + self._in_free.factor_terms("prior")

    def likelihood_terms(self) -> list[Node]:
        return self._in_free.likelihood_terms()

    def terms(self, jacobian: bool = True) -> list[Node]:
        jacobians = self.jacobian_terms if jacobian else []
        return self.prior_terms() + jacobians + self.likelihood_terms()

    def log_density(self, jacobian: bool = True) -> Node:
        """The log density of the free variables, with every constant kept."""
        return total(self.terms(jacobian))

    def split(self, points: Array) -> dict[Node, Array]:
        """Flat vectors (along the last axis) as values of the free variables."""
        return unflatten(points, self.free)

    def constrain(self, points: Array) -> dict[Node, Array]:
        """The unknowns at each row of `points`."""
        arrays = evaluate_batch(list(self.values.values()), self.split(points), len(points))
        return dict(zip(self.values, arrays, strict=True))

    @staticmethod
    def inverse(unknown: Unknown) -> Node:
        """An unknown's free coordinates, in terms of itself and the unknowns before it."""
        return to_node(unknown.support.unconstrain(Expr(unknown.node)))
