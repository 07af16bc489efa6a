"""Which axes in a joint's graphs run over the same things, however they were rearranged."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from credo.distributions.arguments import array_arguments
from credo.graph import Level, Node, evaluate, walk
from credo.graph.dependence import AxisOf
from credo.graph.ops.indexing import TAKE
from credo.graph.ops.linalg import MATMUL
from credo.model import Joint
from credo.model.joint import Random, graphs_of
from credo.model.rows.sources import arguments_along


class LinkedAxes:
    """Equivalence classes of axes, each named by one of its members.

    Two axes are in one class if entries of one feed entries of the other: through arithmetic,
    transposes, reshapes, slices, joins, selections, products or a distribution's arguments.
    """

    def __init__(self, joint: Joint) -> None:
        self._parent: dict[AxisOf, AxisOf] = {}
        #: The indexing that can repeat entries, as in u[g]. It leaves the table's axis apart.
        self.lookups: list[Node] = []
        for node in walk(graphs_of(joint.declarations)):
            if node.args:
                self._follow_operation(node)
        for declared in joint.random.values():
            self._follow_distribution(declared)

    def of(self, node: Node, axes: Iterable[int] | None = None) -> set[AxisOf]:
        """The classes of the node's axes, or of some. An axis of one entry has none."""
        chosen = range(node.ndim) if axes is None else [axis % node.ndim for axis in axes]
        return {self._find((node, axis)) for axis in chosen if node.shape[axis] != 1}

    def of_table(self, lookup: Node) -> set[AxisOf]:
        return self.of(lookup.args[0], [lookup.attrs["axis"]])

    def _find(self, axis: AxisOf) -> AxisOf:
        while (parent := self._parent.get(axis, axis)) != axis:
            self._parent[axis] = grandparent = self._parent.get(parent, parent)
            axis = grandparent
        return axis

    def _join(self, *axes: AxisOf) -> None:
        roots = [self._find((node, axis)) for node, axis in axes if node.shape[axis] != 1]
        self._parent |= dict.fromkeys(roots, roots[0]) if roots else {}

    def _follow_operation(self, node: Node) -> None:
        left = {(arg, axis) for arg in node.args for axis in range(arg.ndim)}
        mixed = []
        for axis in range(node.ndim):
            if (sources := node.op.sources(node, axis)) is None:
                mixed.append((node, axis))
                continue
            pairs = zip(node.args, sources, strict=True)
            feeding = [(arg, at) for arg, at in pairs if at is not None]
            self._join((node, axis), *feeding)
            left.difference_update(feeding)
        if node.op is MATMUL:
            a, b = node.args
            self._join((a, a.ndim - 1), (b, b.ndim - 2))
        elif node.op is TAKE and _is_selection(index := node.args[1]):
            self._join(*left, *((index, axis) for axis in range(index.ndim)))
        elif node.op is TAKE:
            self.lookups.append(node)
        elif mixed:
            self._join(*mixed, *left)

    def _follow_distribution(self, declared: Random) -> None:
        node, dist = declared.node, declared.distribution
        for axis in range(node.ndim):
            self._join((node, axis), *arguments_along(declared, axis))
        if dist.event_shape:
            parts = [(node, len(dist.event_shape)), *array_arguments(dist)]
            self._join(*((x, at) for x, event in parts for at in range(x.ndim - event, x.ndim)))


def _is_selection(index: Node) -> bool:
    """Whether it is written in the model, and takes no entry twice."""
    return index.level is Level.CONSTANT and np.unique(evaluate(index)).size == index.size
