"""A scalar function of a vector that something outside the graph computes, with its gradient."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from credo.errors import ModelError
from credo.graph.node import OPS, Array, Kind, Node, Op, Shape, constant, walk
from credo.graph.ops.views import expand


class Function(Protocol):
    #: A rough cost of one point, in units of `Kernel.work`.
    work: int

    def __call__(self, points: Array) -> Array:
        """For each row of `points`, the value and then the gradient."""


class Elsewhere(Op):
    """The value, or the gradient, at vectors along the last axis."""

    def shape(self, x: Node, function: Function) -> Shape:
        return x.shape[:-1] if self is VALUE else x.shape

    def kind(self, *args: Node) -> Kind:
        return "float"

    def evaluate(self, xp: Any, x: Array, function: Function) -> Array:
        found = function(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]))
        return found[:, 0].reshape(x.shape[:-1]) if self is VALUE else found[:, 1:].reshape(x.shape)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        if self is not VALUE:
            raise ModelError("A likelihood that is summed on workers has only a first derivative.")
        return expand(adjoint, -1) * SLOPE(*node.args, **node.attrs)


VALUE, SLOPE = Elsewhere("elsewhere"), Elsewhere("slope elsewhere")
del OPS[VALUE.name], OPS[SLOPE.name]  # They hold a function, so no file or worker may name them.


def elsewhere(x: Node | None, function: Function) -> Node:
    return VALUE(x or constant(np.zeros(0)), function=function)


def functions_elsewhere(roots: Iterable[Node]) -> list[Function]:
    return [node.attrs["function"] for node in walk(roots) if node.op is VALUE]
