"""Exact covariances: from independence, from a rewrite, or averaged over a grid."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from credo.distributions.abilities import HasCovariance
from credo.distributions.custom.subclassing import is_foreign
from credo.graph import Array, Expr, Node, constant, evaluate_batch, plain, to_node, variables, walk
from credo.graph.node import is_known
from credo.results.deduction.laws import LawFinder


class Deduction(LawFinder):
    """Finds exact laws and covariances, or gives None."""

    def __reduce__(self) -> tuple[type[Deduction], tuple[object, ...]]:
        return Deduction, (self._given, self.plan, self._table)

    @np.errstate(all="ignore")
    def covariance(self, nodes: Sequence[Node]) -> Array | None:
        """The covariances between the distinct entries of the nodes. The diagonal is not used."""
        if sum(node.size for node in nodes) == 1:
            return np.zeros((1, 1))
        if not any(node.args for node in nodes) and self.independent(nodes):
            return _block_diagonal(self, nodes)
        if 0 < sum(of_scale := [_is_of_common_scale(self, node) for node in nodes]) < len(nodes):
            return _apart_from_scale(self, nodes, of_scale)
        flat = to_node(np.concatenate([Expr(node).ravel() for node in nodes]))
        flat = self.plan.in_parts(flat) if self.plan else flat
        gaussian = self.gaussian_for(flat)
        within = gaussian and gaussian.covariance_of(flat)
        if gaussian and within and (mean := gaussian.mean_of(flat)):
            return total_covariance(self, mean, within)
        tests = any(each.kind == "bool" for each in walk([flat], is_known) if each.varies)
        return None if tests else total_covariance(self, flat, constant(0.0))


def _is_of_common_scale(known: Deduction, node: Node) -> bool:
    """Whether it depends only on the scale of a normal-inverse-gamma system."""
    rewrites = [] if known.plan is None else known.plan.rewrites
    scales = [rewrite.gaussian.scale for rewrite in rewrites if rewrite.gaussian]
    return any(scale and variables([node]) == [scale.unknown] for scale in scales)


def _apart_from_scale(
    known: Deduction, nodes: Sequence[Node], of_scale: list[bool]
) -> Array | None:
    """The scale moves no coefficient's mean, so it is uncorrelated with each of them."""
    own, others = (list(compress(nodes, np.equal(of_scale, side))) for side in (True, False))
    if not all((found := known.gaussian_for(node)) and found.mean_of(node) for node in others):
        return None
    marks = np.repeat(of_scale, [node.size for node in nodes])
    matrix = np.zeros((len(marks),) * 2)
    for group, at in ((own, marks), (others, ~marks)):
        if (block := Deduction.covariance(known, group)) is None:
            return None
        matrix[np.ix_(at, at)] = block
    return matrix


def total_covariance(known: Deduction, mean: Node, within: Node) -> Array | None:
    """The mean of the conditional covariance, plus the covariance of the conditional mean."""
    lattice = known.lattice(variables([mean, within]))
    if lattice is None or lattice.size * max(within.size, mean.size) > 5 * 10**7:
        return None
    lattice = lattice.without_faint_points(1e-40)
    means, withins = evaluate_batch([mean, within], lattice.values, lattice.size)
    weights = lattice.grid.weights
    centred = means - means[np.argmax(weights)]
    centred = centred - weights @ centred
    if lattice.grid.tails and centred.size * mean.size <= 5 * 10**7:
        products = centred.T[:, None] * centred.T + np.moveaxis(withins, 0, -1)
        return lattice.grid.average(products)
    return (centred.T * weights) @ centred + np.tensordot(weights, withins, 1)


def _block_diagonal(known: Deduction, nodes: Sequence[Node]) -> Array | None:
    start, matrix = 0, np.zeros((sum(node.size for node in nodes),) * 2)
    for node in nodes:
        law = known.loose.get(node)
        if law is None and node.size > 1:
            return None
        if law is not None and law.event_shape:
            if not isinstance(law, HasCovariance) or is_foreign(type(law)):
                return None
            width = int(law.event_shape[0])
            blocks = np.broadcast_to(law.at().covariance(), (*plain(node.shape), width))
            at = start + np.arange(node.size).reshape(-1, width)
            matrix[at[:, :, None], at[:, None, :]] = blocks.reshape(-1, width, width)
        start += node.size
    return matrix
