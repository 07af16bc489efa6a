"""How an expression depends on its leaves: at all, or row by row."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from credo.graph.node import VARIABLE, Node, is_known, walk
from credo.graph.ops.indexing import take


def variables(roots: Iterable[Node]) -> list[Node]:
    """The variables that the roots depend on."""
    return [node for node in walk(roots, is_known) if node.op is VARIABLE]


def dependents(roots: Sequence[Node], leaves: Collection[Node]) -> list[Node]:
    """The nodes under `roots` that depend on any of `leaves`, arguments first."""
    found: dict[Node, None] = {}
    reached = found.keys()
    for node in walk(roots, leaves.__contains__):
        if node in leaves or not reached.isdisjoint(node.args):
            found[node] = None
    return list(found)


Stop = Callable[[Node], bool]
AxisOf = tuple[Node, int]


def _along(root: Node, axis: int, stop: Stop | None) -> dict[AxisOf, Sequence[int | None] | None]:
    """Follow an axis down the graph. Each (node, axis) maps to its sources, arguments first."""
    order = walk([root], stop)
    reached: dict[Node, set[int]] = {root: {axis}}
    found = {}
    for node in reversed(order):
        for at in sorted(reached.get(node, ())):
            ends = not node.args or (stop is not None and stop(node))
            sources = found[node, at] = None if ends else node.op.sources(node, at)
            for arg, source in zip(node.args, sources or (), strict=False):
                if source is not None:
                    reached.setdefault(arg, set()).add(source)
    return dict(reversed(found.items()))


def row_sources(root: Node, axis: int = 0, stop: Stop | None = None) -> list[AxisOf]:
    """Where the entries along `axis` come from: the (node, axis) whose entry i feeds entry i.

    These are leaves, nodes that `stop` marks, and operations that mix entries (a running sum).
    Whatever else the root uses is the same for every i.
    """
    return [key for key, sources in _along(root, axis, stop).items() if sources is None]


def map_rows(
    root: Node,
    change: Callable[[Node, int], Node],
    length: int,
    axis: int = 0,
    stop: Stop | None = None,
) -> Node:
    """Rebuild `root` with `length` entries along `axis`, from `change` of each of its row sources.

    What is the same for every row, such as the mean of a column, keeps its value.
    """
    new: dict[AxisOf, Node] = {}
    for (node, at), sources in _along(root, axis, stop).items():
        if sources is None:
            new[node, at] = change(node, at)
        else:
            args = [a if s is None else new[a, s] for a, s in zip(node.args, sources, strict=True)]
            new[node, at] = node.op(*args, **node.op.resized(node, at, length))
    return new[root, axis]


def take_rows(root: Node, rows: Node, axis: int = 0) -> Node:
    """`root[rows]`, computed only for those rows wherever the graph allows it."""
    return map_rows(root, lambda node, at: take(node, rows, at), rows.shape[0], axis)
