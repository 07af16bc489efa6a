"""Split an expression in fresh Gaussian variables into a mean and loadings on standard noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.distributions import MvNormal, Normal
from credo.distributions.series.markov import GaussianRandomWalk
from credo.graph import (
    Expr,
    Node,
    batch,
    constant,
    dependents,
    is_affine,
    substitute,
    to_node,
    variable,
    variables,
)
from credo.graph.dependence import linear_group
from credo.graph.flat import unflatten
from credo.graph.ops.views import reshape, zeros
from credo.model import Unknown

#: The most loadings to hold: as numbers, and as a graph to evaluate over a quadrature grid.
_MOST_KNOWN, _MOST_VARYING = 2**22, 2**16


@dataclass(frozen=True, eq=False)
class Split:
    mean: Node
    #: One row for each standard normal, and one column for each entry. None if there is none.
    loadings: Node | None


class Noise:
    """Each Gaussian variable among `drawn`, as an affine function of standard normals."""

    def __init__(self, drawn: Sequence[Unknown]) -> None:
        self._drawn = {unknown.node: unknown for unknown in drawn}
        self._values: dict[Node, Node] = {}
        self._standard: set[Node] = set()
        for unknown in drawn:
            z = variable("noise", unknown.shape)
            if (value := _from_standard(unknown.prior.symbolic, Expr(z))) is not None:
                self._values[unknown.node] = substitute([to_node(value)], self._values)[0]
                self._standard.add(z)

    def split(self, node: Node) -> Split | None:
        """None if the node is not affine in them, or the loadings are too many."""
        (node,) = substitute([node], self._values)
        used = variables([node])
        standard = [each for each in used if each in self._standard]
        if not standard:
            return Split(node, None)
        # Given a variable that was drawn from one of them, they would not be standard.
        others = [self._drawn[each].prior for each in used if each in self._drawn]
        if any(each in self._drawn for prior in others for each in variables(prior.nodes)):
            return None
        count = sum(z.size for z in standard)
        if count * max(count, node.size) > _MOST_KNOWN or not is_affine(node, standard):
            return None
        probes = {z: constant(units) for z, units in unflatten(np.eye(count), standard).items()}
        mean, linear = _offset_and_linear_part(node, standard)
        (loadings,) = batch([linear], probes, count)
        if loadings.varies and loadings.size > _MOST_VARYING:
            return None
        return Split(mean, reshape(loadings, (count, node.size)))


def _from_standard(dist: Any, z: Any) -> Any:
    if type(dist) is Normal:
        return dist.mu + dist.sigma * z
    if type(dist) is MvNormal:
        return dist.mu + (dist.chol @ z[..., None])[..., 0]
    if type(dist) is GaussianRandomWalk and type(dist.init_dist) is Normal:
        first, start = np.arange(z.shape[-1]) == 0, dist.init_dist.symbolic
        drift = np.where(first, start.mu[..., None], dist.mu[..., None])
        spread = np.where(first, start.sigma[..., None], dist.sigma[..., None])
        return np.cumsum(drift + spread * z, axis=-1)
    return None


def _offset_and_linear_part(root: Node, leaves: Sequence[Node]) -> tuple[Node, Node]:
    """The two parts of an affine function, each free of whatever only the other uses."""
    linear = {leaf: leaf for leaf in leaves}
    offset: dict[Node, Node | None] = dict.fromkeys(leaves)
    for node in dependents([root], leaves):
        if not node.args:
            continue
        group = linear_group(node, linear) or ()
        slopes, offsets = list(node.args), list(node.args)
        for at in group:
            arg = node.args[at]
            slopes[at] = linear.get(arg, zeros(arg.shape))
            offsets[at] = offset.get(arg, arg) or zeros(arg.shape)
        linear[node] = node.op(*slopes, **node.attrs)
        vanishes = all(offset.get(node.args[at], node) is None for at in group)
        offset[node] = None if vanishes else node.op(*offsets, **node.attrs)
    return offset[root] or zeros(root.shape), linear[root]
