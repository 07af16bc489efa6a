"""Write a formula for one event, and apply it to a distribution with a batch of them."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from credo.distributions.arguments import Family
from credo.graph import Array, Node, Shape, evaluate, evaluate_batch, plain
from credo.graph.ops.loop import stand_in


def single_event(dist: Family) -> tuple[Family, dict[Node, Node]]:
    """The distribution of one event, and the argument that each stand-in in it stands for."""
    arrays: dict[Node, Node] = {}

    def one(node: Node, event_ndim: int) -> Node:
        if node.ndim == event_ndim:
            return node
        arrays[slot := stand_in(node.shape[node.ndim - event_ndim :])] = node
        return slot

    return dist.map_arguments(one).symbolic, arrays


def values_by_event(arrays: Mapping[Node, Node], size: Shape) -> dict[Node, Array]:
    """The value of each stand-in, with one row for each of an array of `size` events."""
    return {
        slot: np.broadcast_to(evaluate(node), plain((*size, *slot.shape))).reshape(
            math.prod(size), *slot.shape
        )
        for slot, node in arrays.items()
    }


def evaluate_events(root: Node, values: Mapping[Node, Array], size: Shape) -> Array:
    """The root for an array of `size` events, from a row of each of `values` for each."""
    return evaluate_batch([root], values, math.prod(size))[0].reshape(*size, *root.shape)
