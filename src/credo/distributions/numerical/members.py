"""The members of a batch of distributions whose arguments are known."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from credo.distributions.abilities import PicksEntries
from credo.graph import Array, Node, Shape, constant, evaluate, plain
from credo.graph.flat import flat_positions

if TYPE_CHECKING:
    from credo.distributions.base import Distribution

Family = TypeVar("Family", bound="Distribution")


def pick(law: Family, shape: Shape, positions: Array) -> Family:
    """The law of some events, by their flat `positions` in an array of `shape` of them."""
    if isinstance(law, PicksEntries):
        own = flat_positions(law.batch_shape)
        at = np.broadcast_to(own, plain(shape)).flat[positions.ravel()].reshape(positions.shape)
        return cast("Family", law.pick(at))

    def chosen(node: Node, event_ndim: int) -> Node:
        array = evaluate(node)
        event = array.shape[array.ndim - event_ndim :]
        full = np.broadcast_to(array, (*shape, *event))
        return constant(
            full[np.unravel_index(positions, shape)]
            if shape
            else np.broadcast_to(full, (*positions.shape, *event))
        )

    return law.map_arguments(chosen)
