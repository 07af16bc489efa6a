"""Exact laws and covariances of predictions."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from credo.distributions import Distribution, Normal, Recurrent
from credo.distributions.arguments import components
from credo.errors import ModelError
from credo.graph import Array, Expr, Node, constant, evaluate, substitute, to_node, variables
from credo.graph.ops import elementwise as ew
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import broadcast, reshape
from credo.model import Unknown
from credo.planner.rules.drop import prior_as_law
from credo.results.deduction import Deduction
from credo.results.deduction.covariance import total_covariance
from credo.results.deduction.mixing import Lattice
from credo.results.marginals.analytic import entrywise
from credo.results.predictive.noise import FreshGaussians
from credo.results.predictive.pairs import fitted_pairs, gaussian_predictive, pair_of

#: A mixture over a grid holds some hundreds of parts for each entry.
_MOST_MIXED = 2000


class PredictiveDeduction(Deduction):
    """What is `fitted` knows, carried on to the variables that are `drawn` given it.

    Questions come in terms of the keys of `meanings`.
    """

    def __init__(
        self, fitted: Deduction | None, drawn: Sequence[Unknown], meanings: Mapping[Node, Node]
    ) -> None:
        self._fitted = fitted = fitted or Deduction({})
        super().__init__(fitted._given, fitted.plan, fitted._table)
        self._drawn = {unknown.node: unknown for unknown in drawn}
        self._meanings, self._lock = meanings, threading.RLock()

    def law(self, node: Node) -> Distribution | None:
        with self._lock:
            return super().law(*substitute([node], self._meanings))

    def part_law(self, node: Node, positions: Array) -> Distribution | None:
        with self._lock:
            return super().part_law(self._meanings[node], positions)

    def likelihood(self, node: Node) -> Distribution | None:
        """The law of each entry of a drawn variable, given variables that have draws.

        Fresh Gaussian effects are integrated out, since narrow noise would leave gaps between
        their draws.
        """
        if node not in self._drawn:
            return None
        with self._lock:
            if parts := self._mean_and_noise(node):
                return Normal(*map(Expr, parts))
        dist = self._drawn[node].prior
        dist = dist.given_past(node) if isinstance(dist, Recurrent) else dist
        return entrywise(dist.symbolic if dist.event_shape else dist)

    @functools.cached_property
    def _whole_lattice(self) -> Lattice | None:
        return self._fitted._whole_lattice

    @functools.cached_property
    def _noise(self) -> FreshGaussians:
        return FreshGaussians(list(self._drawn.values()))

    def _mixed(self, node: Node) -> Distribution | None:
        if node.size <= _MOST_MIXED:
            return super()._mixed(node)
        return next(
            (law.at() for law in self._conditionals(node) if not variables(law.nodes)), None
        )

    def _conditionals(self, node: Node) -> Iterator[Distribution]:
        if self._drawn.keys().isdisjoint(variables([node])):
            yield from super()._conditionals(node)
            return
        unknown = self._drawn.get(node)
        if unknown is not None and not variables(unknown.prior.nodes):
            yield from filter(None, [prior_as_law(unknown, unknown.prior)])
            return
        if unknown is not None:
            for law in self._conjugate(unknown.prior):
                yield from filter(None, [prior_as_law(unknown, law)])
        yield from self._gaussian(node)
        if unknown is not None and _mixes_quickly(unknown.prior):
            yield from filter(None, [prior_as_law(unknown, unknown.prior)])

    def _conjugate(self, dist: Distribution) -> Iterator[Distribution]:
        pairs = [] if self.plan is None else list(fitted_pairs(self.plan, dist))
        fresh = [self._drawn[node] for node in variables(dist.nodes) if node in self._drawn]
        if len(fresh) == 1 and (pair := pair_of(dist, fresh[0].node, fresh[0].prior)):
            pairs.append(pair)
        return filter(None, (pair.predictive() for pair in pairs))

    def _gaussian(self, node: Node) -> Iterator[Distribution]:
        if (parts := self._mean_and_noise(node)) is None:
            return
        mean, noise = parts
        if self.plan is not None and (found := gaussian_predictive(self.plan, mean, noise)):
            yield found[0]
        elif noise.varies or (evaluate(noise) > 0).all():
            yield Normal(Expr(mean), Expr(noise))

    def _mean_and_noise(self, node: Node) -> tuple[Node, Node] | None:
        """The mean and sd that the fresh Gaussian variables give it, if it is Gaussian in them."""
        noise, dist = None, self._drawn[node].prior if node in self._drawn else None
        if type(dist) is Normal:  # Its own noise needs no loadings, however many rows it has.
            noise, node = dist.arguments["sigma"], broadcast(dist.arguments["mu"], node.shape)
            fresh = [self._drawn[n].prior for n in variables([noise]) if n in self._drawn]
            if any(variables(prior.nodes) for prior in fresh):
                return None
            if (own := self._noise.split(noise)) is None or own.loadings is not None:
                return None
        if node.kind == "bool" or (split := self._noise.split(node)) is None:
            return None
        if split.loadings is not None:
            variance = reshape(sum_over(ew.square(split.loadings), 0), node.shape)
            noise = ew.sqrt(variance if noise is None else variance + ew.square(noise))
        return None if noise is None else (split.mean, noise)

    @np.errstate(all="ignore")
    def covariance(self, nodes: Sequence[Node]) -> Array | None:
        nodes = substitute(nodes, self._meanings)
        # Noise that reaches nothing else adds only to the diagonal, which is not asked for.
        parents = {n for u in self._drawn.values() for n in variables(u.prior.nodes)}
        parents |= set(variables(node for node in nodes if node.args))
        means = [n if n in parents or nodes.count(n) > 1 else self._mean(n) for n in nodes]
        flat = to_node(np.concatenate([Expr(node).ravel() for node in means]))
        with self._lock:
            split = self._noise.split(flat)
            if split is None or not self._drawn.keys().isdisjoint(variables([split.mean])):
                return None
            between = super().covariance([split.mean])
            if between is None or split.loadings is None:
                return between
            products = matmul(swap(split.loadings), split.loadings)
            within = total_covariance(self, constant(np.zeros(flat.size)), products)
        return None if within is None else between + within

    def _mean(self, node: Node) -> Node:
        """An outcome's mean given its arguments, where that has a formula."""
        dist = self._drawn[node].prior if node in self._drawn else None
        if dist is None or dist.event_shape or not _mixes_quickly(dist):
            return node
        try:
            return broadcast(to_node(dist.symbolic.mean()), node.shape)
        except ModelError:
            return node


def _mixes_quickly(dist: Distribution) -> bool:
    """Whether its answers are formulas, not integrals of their own."""
    return not components(dist) and all(map(dist.provides, ("mean", "var", "log_cdf")))
