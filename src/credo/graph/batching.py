"""A graph for many values of some of its nodes at once, along a new leading axis."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from credo.graph.evaluate import NUMPY, GraphEvaluator, as_kind, evaluate_all, released_after
from credo.graph.node import Array, Node, broadcast_shapes, is_known, variable, walk
from credo.graph.ops.views import broadcast
from credo.graph.transform import substitute

_CHUNK_ENTRIES = 2**21  # Bounds the intermediate arrays of a batched evaluation.


def batch(roots: Sequence[Node], batched: Mapping[Node, Node], size: int) -> list[Node]:
    """The roots for `size` values of some nodes at once, along a new leading axis."""
    new = dict(batched)
    for node in walk(roots, batched.__contains__):
        if node not in new and not new.keys().isdisjoint(node.args):
            new[node] = node.op.batch(node, [*map(new.get, node.args, node.args)], size)
    return [new[root] if root in new else broadcast(root, (size, *root.shape)) for root in roots]


def for_each_event(roots: Sequence[Node], arrays: Mapping[Node, Node]) -> list[Node]:
    """Graphs of one event, for arrays of events in the place of some nodes.

    The arrays' extra leading axes are broadcast together, and lead every result.
    """
    shape = broadcast_shapes(*(a.shape[: a.ndim - slot.ndim] for slot, a in arrays.items()))
    many = {s: broadcast(a, (*shape, *s.shape)) for s, a in arrays.items() if a.ndim > s.ndim}
    shared = {slot: array for slot, array in arrays.items() if slot not in many}
    for length in reversed(shape):
        wider = {slot: variable("batch", (length, *slot.shape), slot.kind) for slot in many}
        roots, many = batch(roots, wider, length), {wider[s]: a for s, a in many.items()}
    return substitute(roots, shared | many)


class BatchEvaluator:
    """The steps that give some roots for a batch of values of `leaves`, of any size.

    Whatever does not depend on the leaves is computed once, or taken from `known`.
    """

    def __init__(
        self,
        roots: Sequence[Node],
        leaves: Collection[Node],
        known: Mapping[Node, Array] | None = None,
    ) -> None:
        self.roots, batched = roots, set(leaves)
        only_variables = all(leaf.varies for leaf in batched)
        nodes = walk(roots, lambda n: n in batched or (only_variables and is_known(n)))
        self._leaves = [node for node in nodes if node in batched]
        self._order = []
        for node in nodes:
            if node not in batched and not batched.isdisjoint(node.args):
                batched.add(node)
                self._order.append(node)
        used = dict.fromkeys([*(arg for node in self._order for arg in node.args), *roots])
        shared = [node for node in used if node not in batched]
        self._shared = dict(zip(shared, evaluate_all(shared, known), strict=True))
        self._released = released_after(self._order, roots)
        self._by_graph: dict[tuple[Node, int], tuple[list[Node], GraphEvaluator]] = {}

        widest = max([node.size for node in (*self._leaves, *self._order)], default=1)
        # A recurrence takes its Python steps again for every chunk, so it gets larger ones.
        entries = _CHUNK_ENTRIES * (8 if any(n.op.name == "loop" for n in self._order) else 1)
        self._step = max(1, entries // max(widest, 1))

    def __call__(self, values: Mapping[Node, Array], size: int) -> list[Array]:
        """Each of `values`, and each result, has `size` members along its first axis."""
        step = self._step
        first = self._chunk(values, 0, min(step, size))
        if step >= size:
            return first
        results = [np.empty((size, *part.shape[1:]), part.dtype) for part in first]
        for start in range(0, size, step):
            parts = self._chunk(values, start, min(step, size - start)) if start else first
            for result, part in zip(results, parts, strict=True):
                result[start : start + step] = part
        return results

    @np.errstate(all="ignore")
    def _chunk(self, values: Mapping[Node, Array], start: int, size: int) -> list[Array]:
        known = {leaf: np.asarray(values[leaf][start : start + size]) for leaf in self._leaves}
        known |= self._shared
        for node in self._order:
            arrays = [*map(known.__getitem__, node.args)]
            value = node.op.evaluate_batch(node, NUMPY, arrays, size)
            known[node] = self._through_graph(node, arrays, size) if value is None else value
            for spent in self._released.get(node, ()):
                del known[spent]
        return [
            np.broadcast_to(known[root], (size, *root.shape))
            if root in self._shared
            else as_kind(known[root], root)
            for root in self.roots
        ]

    def _through_graph(self, node: Node, arrays: Sequence[Array], size: int) -> Array:
        if (node, size) not in self._by_graph:
            args = [
                arg if arg in self._shared else variable("batch", (size, *arg.shape), arg.kind)
                for arg in node.args
            ]
            batched = node.op.batch(node, args, size)
            self._by_graph[node, size] = args, GraphEvaluator([batched], args)
        args, evaluator = self._by_graph[node, size]
        return evaluator(dict(zip(args, arrays, strict=True)))[0]


def evaluate_batch(roots: Sequence[Node], values: Mapping[Node, Array], size: int) -> list[Array]:
    """Evaluate the roots `size` times; each of `values` has that many along its first axis."""
    if all(root in values for root in roots):
        return [values[root] for root in roots]
    return BatchEvaluator(roots, values)(values, size)
