"""Prove that an expression is smooth and concave, from the way that it is composed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from credo.graph.affine.parts import linear_group
from credo.graph.evaluate import evaluate
from credo.graph.node import Array, Node, is_known, walk

_CONVEX, _CONCAVE = 1, -1
#: Each adds or moves the entries of its arguments, with no change of sign.
_ADDITIVE = ("add", "sum", "broadcast", "reshape", "transpose", "slice", "take", "concatenate")


def is_concave(root: Node, known: Mapping[Node, Array]) -> bool:
    """In all of its variables jointly. False says only that no proof was found."""
    bends: dict[Node, set[int]] = {}  # Empty for what is affine.
    for node in walk([root], is_known):
        if node.varies:
            bends[node] = _bends(node, [bends.get(arg, set()) for arg in node.args], known)
            if len(bends[node]) > 1:
                return False
    return _CONVEX not in bends.get(root, ())


def _bends(node: Node, inner: list[set[int]], known: Mapping[Node, Array]) -> set[int]:
    name, used = node.op.name, {at for at, arg in enumerate(node.args) if arg.varies}
    together = set().union(*inner)
    if not used or (name == "guard" and used == {0}):
        return together
    if linear_group(node, [node.args[at] for at in used]) is not None:
        if not together or name in _ADDITIVE:
            return together
        if name in ("negative", "subtract"):
            return {-bend for bend in inner[-1]}.union(*inner[:-1])
        if name in ("multiply", "times", "divide"):
            factor = evaluate(node.args[1 - min(used)], known)
            signs = [sign for sign in (1, -1) if np.any(sign * factor > 0)]
            return {sign * bend for sign in signs for bend in together}
    elif name in ("exp", "softplus"):
        return {_CONVEX} | together
    elif name == "square" and not together:
        return {_CONVEX}
    return {_CONVEX, _CONCAVE}
