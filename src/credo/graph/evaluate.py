"""Evaluate a graph with arrays."""

from __future__ import annotations

import importlib
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from credo.errors import ModelError
from credo.graph.node import VARIABLE, Array, Node, walk


class NumPyBackend:
    """What operations call: NumPy's names, SciPy's under `special`, and `add_at`."""

    def __getattr__(self, name: str) -> Any:
        found = importlib.import_module("scipy.special") if name == "special" else getattr(np, name)
        setattr(self, name, found)
        return found

    def add_at(self, out: Array, index: tuple[Any, ...], values: Array) -> Array:
        """Add `values` to `out[index]`, counting repeated entries. `out` may be overwritten."""
        if not any(isinstance(part, np.ndarray) for part in index):
            out[index] += values
        else:
            np.add.at(out, index[-1] if out.ndim == 1 else index, np.asarray(values, float))
        return out


NUMPY = NumPyBackend()


class Evaluator:
    """The steps that give some roots from the nodes `given`, to be taken any number of times."""

    def __init__(self, roots: Sequence[Node], given: Container[Node]) -> None:
        self.roots = roots
        self._order = [node for node in walk(roots, given.__contains__) if node not in given]
        self._last_use = {arg: node for node in self._order for arg in node.args}
        for root in roots:
            self._last_use.pop(root, None)

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[Node, Array], backend: Any = NUMPY) -> list[Array]:
        known, last_use, asarray = dict(values), self._last_use, backend.asarray
        for node in self._order:
            if "value" in node.attrs:
                known[node] = node.attrs["value"]
            elif node.op is VARIABLE:
                raise ModelError(f"No value was given for {node.attrs['name']!r}.")
            else:
                arrays = [asarray(known[arg]) for arg in node.args]
                known[node] = node.op.evaluate(backend, *arrays, **node.attrs)
                for arg in node.args:
                    if last_use.get(arg) is node:
                        known.pop(arg, None)
        return [_as_kind(asarray(known[root]), root) for root in self.roots]


def evaluate_all(
    roots: Sequence[Node], values: Mapping[Node, Array] | None = None, backend: Any = NUMPY
) -> list[Array]:
    """The value of each root, given `values` for its variables (or for any other nodes)."""
    given = values or {}
    return Evaluator(roots, given)(given, backend)


def evaluate(root: Node, values: Mapping[Node, Array] | None = None) -> Array:
    if not values and "value" in root.attrs:
        return _as_kind(np.asarray(root.attrs["value"]), root)
    return evaluate_all([root], values)[0]


def _as_kind(array: Array, node: Node) -> Array:
    # Whole numbers may stay floats: they can be infinite, or too large for an int.
    wanted = {"bool": bool, "float": float}.get(node.kind)
    return array if wanted is None or array.dtype == wanted else array.astype(wanted)
