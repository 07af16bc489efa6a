"""A scalar function of a vector that Dask's workers compute, with its gradient."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Op, Shape, constant, walk
from credo.graph.ops.views import expand


class RemoteFunction(Protocol):
    #: A rough cost of one point, in units of `Kernel.work`.
    work: int

    def __call__(self, points: Array) -> Array:
        """For each row of `points`, the value and then the gradient."""


class Remote(Op):
    """The value, or the gradient, at vectors along the last axis."""

    result = "float"

    def shape(self, x: Node, function: RemoteFunction) -> Shape:
        return x.shape[:-1] if self is VALUE else x.shape

    def evaluate(self, xp: Backend, x: Array, function: RemoteFunction) -> Array:
        found = function(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]))
        return found[:, 0].reshape(x.shape[:-1]) if self is VALUE else found[:, 1:].reshape(x.shape)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        if self is not VALUE:
            raise ModelError("A likelihood that is summed on workers has only a first derivative.")
        return expand(adjoint, -1) * GRADIENT(*node.args, **node.attrs)


# They hold a function, which no file can.
VALUE, GRADIENT = Remote("remote", internal=True), Remote("remote gradient", internal=True)


def remote(x: Node | None, function: RemoteFunction) -> Node:
    return VALUE(x or constant(np.zeros(0)), function=function)


def remote_functions(roots: Iterable[Node]) -> list[RemoteFunction]:
    return [node.attrs["function"] for node in walk(roots) if node.op is VALUE]
