"""Several arrays as one flat vector: each in C order, one after another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from credo.graph.node import Array, Node, plain
from credo.graph.ops.views import concatenate, reshape, sliced


def unflatten(flat: Array, nodes: Iterable[Node]) -> dict[Node, Array]:
    """A value for each node, cut from the last axis of `flat`. Its other axes stay in front."""
    start, lead, values = 0, flat.shape[:-1], {}
    for node in nodes:
        stop = start + node.size
        values[node] = flat[..., start:stop].reshape(lead + plain(node.shape))
        start = stop
    return values


def flatten(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(array.ravel() for array in arrays)])


def unflatten_node(flat: Node, nodes: Sequence[Node]) -> dict[Node, Node]:
    """`unflatten` as a graph, for a single vector."""
    starts = accumulate((node.size for node in nodes), initial=0)
    return {
        node: reshape(sliced(flat, 0, slice(start, start + node.size)), node.shape)
        for node, start in zip(nodes, starts, strict=False)
    }


def flatten_nodes(nodes: Iterable[Node]) -> Node:
    return concatenate([reshape(node, (node.size,)) for node in nodes])


def flat_positions(shape: Sequence[int]) -> Array:
    """An array of this shape that holds 0, 1, 2 and so on."""
    return np.arange(math.prod(shape)).reshape(plain(shape))
