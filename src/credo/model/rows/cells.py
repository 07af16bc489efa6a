"""A table that is looked up by two indices, such as a series for each group."""

from __future__ import annotations

from credo.graph import Node, walk
from credo.graph.ops.indexing import POSITION, TAKE, position, take
from credo.graph.ops.reduction import count
from credo.graph.ops.views import RESHAPE, reshape


def cell(table: Node, row: Node, column: Node) -> Node:
    """`table[row, column]`, written so that it follows both axes when they grow."""
    height, width = table.shape
    flat = position(row, height) * count((width,)) + position(column, width)
    return take(reshape(table, (-1,)), flat)


def as_cell(node: Node) -> tuple[Node, Node, Node] | None:
    """The table and the two indices, if the node is a `cell` or a subscript of that form."""
    if node.op is not TAKE or node.args[0].op is not RESHAPE or node.args[0].ndim != 1:
        return None
    table, flat = node.args[0].args[0], node.args[1].args[0]
    indices = [x for x in walk([flat], lambda x: x.op is POSITION) if x.op is POSITION]
    if table.ndim != 2 or len(indices) != 2:
        return None
    widths = count(table.shape[1:]), int(table.shape[1])
    for row, column in indices, indices[::-1]:
        if any(flat is row * width + column for width in widths):
            return table, row.args[0], column.args[0]
    return None
