"""The law of series that a Kalman filter integrated out, given the hyperparameters."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from credo.distributions import Distribution, Seasonal
from credo.graph import Node, is_affine, substitute, variables
from credo.graph.kalman import loadings
from credo.graph.ops import elementwise as ew
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import reshape, zeros
from credo.graph.transform import folded
from credo.model import Joint, Unknown
from credo.planner.details import GaussianDetails
from credo.planner.latent.conditional import normal_law
from credo.planner.latent.integral import sparse_integral
from credo.planner.plan import Plan, Rewrite
from credo.planner.tuning import LARGEST_SOLVE


def by_sparse_factor(plan: Plan) -> Rewrite | None:
    found = (integral := sparse_integral(plan)) and integral.rewrite()
    return found if isinstance(found, Rewrite) else None


@dataclass(frozen=True, eq=False)
class Smoothed(GaussianDetails):
    """The details of a Kalman filter: each path, as an affine function of standard `noise`."""

    #: As it was before the rewrite.
    plan: Plan
    paths: dict[Node, Node]
    noise: Node
    is_mixed_model: bool
    #: For each unknown that has them, the entries that settle its future, and their variable.
    last: Mapping[Node, tuple[Node, Node]] = field(default_factory=dict)
    scale, is_sparse = None, True
    ends = property(lambda self: tuple(end for _, end in self.last.values()))

    def from_ends(self, forecast: Joint) -> Joint:
        def shortened(unknown: Unknown) -> Unknown:
            series = (given := unknown.prior.arguments).get("series")
            if not (
                isinstance(series, Seasonal) and series.harmonics and given["past"] in self.last
            ):
                return unknown
            _, coef = self.last[given["past"]]
            return replace(unknown, prior=series.last_values(unknown.shape[-1], coef))

        forecast = replace(forecast, unknowns=tuple(map(shortened, forecast.unknowns)))
        return forecast.map_graph(lambda nodes: substitute(nodes, dict(self.last.values())))

    @functools.cached_property
    def _factorised(self) -> GaussianDetails | None:
        """The same law from a sparse factor, whose selected inverse has every variance at once."""
        rewrite = by_sparse_factor(replace(self.plan, method="exact"))
        removed = {step.node for step in rewrite.restores} if rewrite else set()
        same = removed & self.plan.joint.unknown_of.keys() == self.paths.keys()
        return rewrite.gaussian if rewrite and same else None

    def _affine(self, node: Node) -> Node | None:
        flat = reshape(substitute([node], self.paths)[0], (node.size,))
        return flat if is_affine(flat, {self.noise}) else None

    def _loadings(self, node: Node) -> Node | None:
        """They take a pass of the smoother for each entry, and a grid has hundreds of points."""
        if (flat := self._affine(node)) is None:
            return None
        passes = 1 if variables([flat]) == [self.noise] else 64
        small = passes * flat.size * self.noise.size <= LARGEST_SOLVE
        return loadings(flat, self.noise) if small else None

    def mean_of(self, node: Node) -> Node | None:
        flat = self._affine(node)
        return flat and folded(substitute([flat], {self.noise: zeros(self.noise.shape)})[0])

    def law_of(self, node: Node, noise: Node | None = None) -> Distribution | None:
        if noise is not None and not self.paths.keys().isdisjoint(variables([noise])):
            return None
        if (rows := self._loadings(node)) is None or (mean := self.mean_of(node)) is None:
            return self._factorised.law_of(node, noise) if self._factorised else None
        return normal_law(node.shape, mean, sum_over(ew.square(rows), -1), noise)

    def covariance_of(self, node: Node) -> Node | None:
        rows = self._loadings(node)
        return rows and folded(matmul(rows, swap(rows)))
