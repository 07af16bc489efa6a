"""Recursions between arrays, as one sparse lower triangular system of scalars."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from credo.graph.affine import offset_of, sparse_design
from credo.graph.flat import flatten_nodes
from credo.graph.kalman.operations import RECURSION
from credo.graph.node import Array, Node, constant, plain
from credo.graph.ops.views import CONCATENATE, broadcast, concatenate
from credo.graph.sparse.pattern import as_indices


@dataclass(frozen=True, eq=False)
class Recursion:
    """Each entry of the variable `node` is Normal(`mean`, `sd`), given those before it.

    The mean is affine in its earlier entries, in C order, and in the recursions before it.
    """

    node: Node
    mean: Node
    sd: Node
    #: The entries that start it, whose prior may be far wider than the data.
    starts: Array | bool = False
    #: Whether the starts have a flat prior, in place of their `mean` and `sd`.
    flat: bool = False


class Network:
    """Node i is `offsets[i] + sd[i] * z[i]`, plus `coef[k]` times `parents[k]` for its links k."""

    def __init__(self, recursions: Sequence[Recursion]) -> None:
        self.leaves = leaves = [each.node for each in recursions]
        *begins, self.size = accumulate((leaf.size for leaf in leaves), initial=0)
        means = [broadcast(each.mean, each.node.shape) for each in recursions]
        designs = [design for mean in means if (design := sparse_design(mean, leaves))]
        assert len(designs) == len(means), "a mean is not affine"
        self.children = np.concatenate([d.rows + b for d, b in zip(designs, begins, strict=True)])
        self.parents = as_indices(np.concatenate([design.columns for design in designs]))
        assert (self.parents < self.children).all(), "a mean uses a later entry"
        self.firsts = as_indices(np.searchsorted(self.children, np.arange(self.size + 1)))
        self.coef = concatenate([design.values for design in designs])
        #: Which links have an unknown coefficient.
        self.varies = np.concatenate([_varies(each.parameters)[each.which] for each in designs])
        self.offsets = self._flat([offset_of(mean, leaves) for mean in means])
        self.sd = self._flat([each.sd for each in recursions])
        self.starts = self._marked([each.starts for each in recursions])
        self.flat = self.starts & self._marked([each.flat for each in recursions])

    def _flat(self, arrays: Sequence[Node]) -> Node:
        pairs = zip(arrays, self.leaves, strict=True)
        return flatten_nodes(broadcast(array, leaf.shape) for array, leaf in pairs)

    def _marked(self, masks: Sequence[Array | bool]) -> Array:
        pairs = zip(masks, self.leaves, strict=True)
        return np.concatenate([np.broadcast_to(a, plain(x.shape)).ravel() for a, x in pairs])

    @functools.cached_property
    def _links(self) -> tuple[Node, Node]:
        return constant(self.firsts), constant(self.parents)

    def propagate(self, shocks: Node, coef: Node | None = None) -> Node:
        """Every node's value, if each is its shock plus the terms of its links."""
        if not len(self.parents):
            return shocks
        return RECURSION(coef or self.coef, shocks, *self._links, transposed=False)


def _varies(vector: Node) -> Array:
    if vector.op is CONCATENATE:
        return np.concatenate([_varies(part) for part in vector.args])
    return np.full(vector.size, vector.varies)
