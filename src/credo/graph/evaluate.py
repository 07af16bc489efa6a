"""Evaluate a graph with arrays."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

import numpy as np

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import VARIABLE, Array, Node, walk
from credo.graph.special_arrays import Special

#: Whole numbers may stay floats: they can be infinite, or too large for an int.
_DTYPES = {"bool": np.dtype(bool), "float": np.dtype(float)}
NUMPY = Backend(np, Special())


def released_after(order: Sequence[Node], kept: Sequence[Node]) -> dict[Node, list[Node]]:
    """By step, the arrays that no later one reads. Dropping them bounds the memory in use."""
    last_use = {arg: node for node in order for arg in node.args}
    for node in kept:
        last_use.pop(node, None)
    released: dict[Node, list[Node]] = {}
    for arg, node in last_use.items():
        released.setdefault(node, []).append(arg)
    return released


class GraphEvaluator:
    """The steps that give some roots from the nodes `given`, to be taken any number of times."""

    def __init__(self, roots: Sequence[Node], given: Container[Node]) -> None:
        nodes = walk(roots, given.__contains__)
        self.roots, self._given = roots, [node for node in nodes if node in given]
        self._order = [node for node in nodes if node not in given]
        self._released = released_after(self._order, roots)

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[Node, Array], backend: Backend = NUMPY) -> list[Array]:
        released, asarray = self._released, backend.asarray
        known = {node: values[node] for node in self._given}
        for node in self._order:
            if "value" in node.attrs:
                known[node] = node.attrs["value"]
            elif node.op is VARIABLE:
                raise ModelError(f"No value was given for {node.attrs['name']!r}.")
            else:
                arrays = map(asarray, map(known.__getitem__, node.args))
                known[node] = node.op.evaluate(backend, *arrays, **node.attrs)
                for spent in released.get(node, ()):
                    del known[spent]
        return [as_kind(asarray(known[root]), root) for root in self.roots]


def evaluate_all(
    roots: Sequence[Node], values: Mapping[Node, Array] | None = None, backend: Backend = NUMPY
) -> list[Array]:
    """The value of each root, given `values` for its variables (or for any other nodes)."""
    if not values and backend is NUMPY and all("value" in root.attrs for root in roots):
        return [*map(evaluate, roots)]
    given = values or {}
    return GraphEvaluator(roots, given)(given, backend)


def evaluate(root: Node, values: Mapping[Node, Array] | None = None) -> Array:
    if not values and "value" in root.attrs:
        return as_kind(np.asarray(root.attrs["value"]), root)
    return evaluate_all([root], values)[0]


def as_kind(array: Array, node: Node) -> Array:
    wanted = _DTYPES.get(node.kind)
    return array if wanted is None or array.dtype == wanted else array.astype(wanted)
