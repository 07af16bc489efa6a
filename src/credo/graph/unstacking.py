"""Work entry by entry on short vectors that were stacked from scalars.

Each stack ends a loop of the kernel, and loops are most of the time that compiling takes. Without
them, a step that is written on a short array compiles as if it were written on a tuple.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from credo.graph.dependence import dependents
from credo.graph.node import Axis, Node
from credo.graph.ops import views
from credo.graph.ops.elementwise import Elementwise
from credo.graph.transform import rebuilt

_SHORT = 8


def unstacked(roots: Sequence[Node], leaves: Collection[Node]) -> list[Node]:
    """Equal roots. Only what depends on `leaves` is changed."""
    new: dict[Node, Node] = {}
    for old in dependents(roots, leaves):
        node = new[old] = rebuilt(old, [new.get(arg, arg) for arg in old.args])
        if node.ndim != 1 or not any(map(_is_stack, node.args)):
            continue
        if node.op is views.SLICE and node.size == 1:
            stack = node.args[0]
            new[old] = stack.args[views.positions(node.attrs["span"], stack.size)[0]]
        elif isinstance(node.op, Elementwise) and not isinstance(node.shape[0], Axis):
            entries = [[_entry(arg, at) for arg in node.args] for at in range(node.size)]
            new[old] = views.stack([node.op(*each) for each in entries])
    return [new.get(root, root) for root in roots]


def _is_stack(x: Node) -> bool:
    return (
        x.op is views.CONCATENATE
        and x.shape == (len(x.args),)
        and x.size <= _SHORT
        and all(map(views.is_single, x.args))
    )


def _entry(x: Node, at: int) -> Node:
    if x.size == 1 or _is_stack(x):
        return views.reshape(x if x.size == 1 else x.args[at], ())
    return views.item(x, 0, at)
