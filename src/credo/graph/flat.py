"""Several arrays as one flat vector: each in C order, one after another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from credo.graph.node import Array, Node, plain
from credo.graph.ops.views import concatenate, reshape, sliced


def spans_of(nodes: Iterable[Node]) -> dict[Node, slice]:
    """Where each node lies in the flat vector."""
    stop = 0
    return {node: slice(stop, stop := stop + node.size) for node in nodes}


def unflatten(flat: Array, nodes: Iterable[Node]) -> dict[Node, Array]:
    """A value for each node, cut from the last axis of `flat`. Its other axes stay in front."""
    lead = flat.shape[:-1]
    return {
        x: flat[..., span].reshape(lead + plain(x.shape)) for x, span in spans_of(nodes).items()
    }


def flatten(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(array.ravel() for array in arrays)])


def unflatten_node(flat: Node, nodes: Sequence[Node]) -> dict[Node, Node]:
    """`unflatten` as a graph, for a single vector."""
    return {x: reshape(sliced(flat, 0, span), x.shape) for x, span in spans_of(nodes).items()}


def flatten_nodes(nodes: Iterable[Node]) -> Node:
    return concatenate([reshape(node, (node.size,)) for node in nodes])


def flat_positions(shape: Sequence[int]) -> Array:
    """An array of this shape that holds 0, 1, 2 and so on."""
    return np.arange(math.prod(shape)).reshape(plain(shape))
