"""Split an expression a + B u into graphs of its offset a and its linear part B u.

Neither is found by subtracting the other, so B stays exact beside a large offset.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence

import numpy as np

from credo.graph.batching import batch
from credo.graph.dependence import dependents
from credo.graph.evaluate import evaluate
from credo.graph.flat import unflatten
from credo.graph.node import Node, constant, is_known, walk
from credo.graph.ops.linalg import swap
from credo.graph.ops.views import reshape, zeros


def linear_group(node: Node, active: Container[Node]) -> Sequence[int] | None:
    """Positions of arguments that the node is jointly linear in, the `active` ones among them."""
    if node.op.linear_in == "all":
        return range(len(node.args))
    used = {at for at, arg in enumerate(node.args) if arg in active}
    return next((group for group in node.op.linear_in if used.issubset(group)), None)


def is_affine(root: Node, leaves: Collection[Node]) -> bool:
    """Whether `root` is a + B u in all of `leaves` jointly, with a and B free of them."""
    order = dependents([root], leaves)
    active = set(order)
    return all(node in leaves or linear_group(node, active) is not None for node in order)


def is_linear(root: Node, leaf: Node) -> bool:
    """Whether `root` is B u for the variable u, with nothing added."""
    return linearity([root]).get(root, {}).get(leaf, True)


def linearity(roots: Sequence[Node]) -> dict[Node, dict[Node, bool]]:
    """For each node that varies under `roots`, whether it `is_linear` in each of its variables."""
    found: dict[Node, dict[Node, bool]] = {}
    for node in (node for node in walk(roots, is_known) if node.varies):
        found[node] = {} if node.args else {node: True}
        for leaf in dict.fromkeys(leaf for arg in node.args for leaf in found.get(arg, ())):
            group = linear_group(node, {arg for arg in node.args if leaf in found.get(arg, ())})
            linear = (found.get(node.args[at], {}).get(leaf) for at in group or ())
            found[node][leaf] = bool(group) and all(linear)
    return found


def offset_of(root: Node, leaves: Collection[Node]) -> Node:
    """The a of an affine `root`. It is free of any variable that only B uses."""
    offsets: dict[Node, Node | None] = dict.fromkeys(leaves)  # None is zero.
    for node in dependents([root], leaves):
        if node not in offsets:
            args = [offsets.get(arg, arg) for arg in node.args]
            vanishes = not any(args[at] for at in linear_group(node, offsets) or ())
            filled = (new or zeros(old.shape) for new, old in zip(args, node.args, strict=True))
            offsets[node] = None if vanishes else node.op(*filled, **node.attrs)
    return offsets.get(root, root) or zeros(root.shape)


def linear_parts(
    roots: Sequence[Node], leaves: Collection[Node], known: bool = False
) -> tuple[dict[Node, Node], list[Node]]:
    """B u for each node under `roots` that is a + B u, and the arguments of the non-linear nodes.

    Those nodes count as part of a. If `known`, so does each whose B depends on a variable.
    """
    linear = {leaf: leaf for leaf in leaves}
    order = dependents(roots, set(leaves))
    active, non_linear = set(order), list[Node]()
    for node in (node for node in order if node not in linear):
        group = linear_group(node, active) or ()
        coefficients = (arg for at, arg in enumerate(node.args) if at not in group)
        if not group or (known and any(arg.varies for arg in coefficients)):
            non_linear += node.args
        elif any(arg in linear for arg in node.args):
            args = [
                (linear.get(arg) or zeros(arg.shape)) if at in group else arg
                for at, arg in enumerate(node.args)
            ]
            linear[node] = node.op(*args, **node.attrs)
    return linear, non_linear


def dense_design(root: Node, leaves: Sequence[Node]) -> Node:
    """The B of an affine `root` in full, with a column for each entry of `leaves`.

    Matrix products stay products in it, so it suits a B with few columns or few zeros.
    """
    size = sum(leaf.size for leaf in leaves)
    linear = linear_parts([root], leaves)[0].get(root) or zeros(root.shape)
    units = {leaf: constant(part) for leaf, part in unflatten(np.eye(size), leaves).items()}
    matrix = swap(reshape(batch([linear], units, size)[0], (size, root.size)))
    return matrix if matrix.varies else constant(evaluate(matrix))
