"""The table of NumPy's functions that expressions take, and what its entries share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from credo.graph.node import Node, NodeLike, constant
from credo.graph.ops import views

#: An argument of a NumPy function, in which expressions have become nodes.
Nested: TypeAlias = NodeLike | Sequence["Nested"]
F = TypeVar("F", bound=Callable[..., object])
FUNCTIONS: dict[object, Callable[..., Any]] = {}


def implements(*functions: object) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def as_node(value: Nested) -> Node:
    if isinstance(value, list | tuple) and value:
        return views.stack([as_node(part) for part in value])
    return value if isinstance(value, Node) else constant(np.asanyarray(value))


def flat(x: Node) -> Node:
    return x if x.ndim == 1 else views.reshape(x, (-1,))


def counter(x: Node, axis: int) -> Node:
    """0, 1, ... along one axis of `x`."""
    trailing = -1 - views.from_end(axis, x.ndim)
    return constant(np.arange(x.shape[axis]).reshape(-1, *[1] * trailing))
