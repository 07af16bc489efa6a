"""The order that sorts an array, and the places of values in a sorted one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Op, Shape, plain
from credo.graph.ops.views import batch_all


class Argsort(Op):
    """Along the last axis. Ties keep their order, and NaN goes last."""

    result = "int"

    def accepts(self, x: Node) -> bool:
        return x.ndim > 0

    def evaluate(self, xp: Backend, x: Array) -> Array:
        return xp.argsort(x, axis=-1, stable=True)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        return (axis,) if axis < node.ndim - 1 else None

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        return "argsort", (math.prod(node.shape[:-1]), node.shape[-1])


class Searchsorted(Op):
    """For a stack of tables. The values have the stack's axes, and then any of their own."""

    result = "int"

    def shape(self, table: Node, x: Node, right: bool) -> Shape:
        if not table.ndim or x.shape[: table.ndim - 1] != table.shape[:-1]:
            raise ModelError(f"Shape {plain(x.shape)} does not fit tables {plain(table.shape)}.")
        return x.shape

    def evaluate(self, xp: Backend, table: Array, x: Array, right: bool) -> Array:
        if table.ndim == 1:
            return xp.searchsorted(table, x, side="right" if right else "left")
        rows = x.reshape(*table.shape[:-1], math.prod(x.shape[table.ndim - 1 :]))
        return xp.each(lambda a, v: self.evaluate(xp, a, v, right), table, rows).reshape(x.shape)

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        shared = args[0] is node.args[0] and args[0].ndim == 1
        return self(*(args if shared else batch_all(node, args, size)), **node.attrs)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...]:
        return axis if axis < node.args[0].ndim - 1 else None, axis

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        *stack, n = node.args[0].shape
        values = math.prod(node.shape[len(stack) :])
        return "searchsorted", (math.prod(stack), n, values, int(node.attrs["right"]))


ARGSORT, SEARCHSORTED = Argsort("argsort"), Searchsorted("searchsorted")
