"""Follow the entries of an expression back to those that they come from."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from credo.distributions import Distribution
from credo.distributions.numerical.members import pick
from credo.distributions.numerical.tabulated import Stacked
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    constant,
    evaluate,
    plain,
    substitute,
    to_node,
    variable,
    walk,
)
from credo.graph.flat import flat_positions
from credo.graph.ops.elementwise import Elementwise
from credo.results.marginals.labelling import rearranges


def origin(node: Node) -> tuple[Node, Array]:
    """What `node` is a rearrangement of, and the flat position there of each of its entries."""
    source = node
    while rearranges(source):
        source = source.args[0]
    positions = flat_positions(source.shape)
    return source, np.asarray(evaluate(node, {source: positions})).astype(int)


def beneath_elementwise(node: Node) -> list[Node]:
    """The varying nodes that `node` is an entry-by-entry function of."""

    def stops(each: Node) -> bool:
        return not (each.varies and isinstance(each.op, Elementwise))

    return [each for each in walk([node], stops) if each.varies and stops(each)]


def entry_by_entry(
    node: Node, source: Node, law: Distribution, elementwise: Sequence[Node] | None
) -> Distribution | None:
    """Each entry of `node` as a function of one of `source`, through the nodes `elementwise`."""
    from credo.results.deduction.function import ScalarFunction
    from credo.results.deduction.transformed import transformed

    shape, leaf, parts = plain(node.shape), variable("entry", (), source.kind), []
    positions = flat_positions(source.shape)
    for at in np.ndindex(shape):
        if elementwise is None:
            whole = to_node(Expr(leaf).reshape(source.shape))
            entry, position = Expr(substitute([node], {source: whole})[0])[at].node, np.array(0)
        else:
            new = {source: leaf}
            for each in elementwise:
                args = [
                    new[arg] if arg.varies else constant(np.broadcast_to(evaluate(arg), shape)[at])
                    for arg in each.args
                ]
                new[each] = each.op(*args)
            entry, position = new[node], np.asarray(np.broadcast_to(positions, shape)[at])
        try:
            part = transformed(pick(law, source.shape, position), ScalarFunction(entry, leaf))
        except ModelError:  # The law has too many values to list, or lacks a CDF.
            return None
        if part is None:
            return None
        parts.append(part)
    return Stacked(tuple(parts), shape) if shape else parts[0]
