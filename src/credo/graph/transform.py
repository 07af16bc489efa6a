"""Rebuild a graph with other nodes in the place of some."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from credo.errors import ModelError
from credo.graph.evaluate import evaluate, evaluate_all
from credo.graph.node import Array, Axis, Node, constant, is_known, walk


def rebuilt(node: Node, args: Sequence[Node]) -> Node:
    """The node's operation on other arguments."""
    return node if tuple(args) == node.args else node.op(*args, **node.attrs)


def rewrite(roots: Sequence[Node], change: Callable[[Node], Node | None]) -> list[Node]:
    """Rebuild what varies, arguments first, taking `change(node)` where it gives one."""
    new: dict[Node, Node] = {}
    for node in walk(roots, is_known):
        if node.varies:
            current = rebuilt(node, [new.get(arg, arg) for arg in node.args])
            new[node] = change(current) or current
    return [new.get(root, root) for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Put other nodes in place of some. A named axis that gets another length has it everywhere."""
    lengths = {
        was.name: now
        for old, new in replacements.items()
        if old.shape and old.shape is not new.shape and old.ndim == new.ndim
        for was, now in zip(old.shape, new.shape, strict=True)
        if isinstance(was, Axis) and was != now
    }

    ambiguous: set[str] = set()

    def resize(value: object) -> object:
        if isinstance(value, Axis):
            if value.name in ambiguous:
                raise ModelError(f"The new length of the axis {value.name} cannot be told.")
            return lengths.get(value.name, value)
        return tuple(map(resize, value)) if isinstance(value, tuple) else value

    new = dict(replacements)
    order = walk(roots, replacements.__contains__)
    # What derives a length (a slice of the rows) goes before what only mentions it (their count).
    derivers = {node: None for node in order if node.attrs and _derives_a_length(node)}
    if derivers:
        order = walk([*derivers, *roots], replacements.__contains__)
    for node in order:
        if node in new or "name" in node.attrs or "value" in node.attrs:
            continue
        args = [*map(new.get, node.args, node.args)]
        if lengths:
            new[node] = node.op(*args, **{k: resize(v) for k, v in node.attrs.items()})
        else:
            new[node] = rebuilt(node, args)
        if node in derivers:
            for was, now in zip(node.shape, new[node].shape, strict=True):
                if isinstance(was, Axis) and was != now != lengths.setdefault(was.name, now):
                    ambiguous.add(was.name)
    return [new.get(root, root) for root in roots]


def _derives_a_length(node: Node) -> bool:
    flattens = node.attrs.get("shape") == (-1,)
    derives = flattens or node.op.name in ("slice", "concatenate", "nonzero", "convolve")
    return derives and any(isinstance(n, Axis) for n in node.shape)


def known_frontier(roots: Sequence[Node]) -> list[Node]:
    """The largest parts of the graph that depend on no variable."""
    return [node for node in walk(roots, is_known) if not node.varies]


def known_values(roots: Sequence[Node]) -> dict[Node, Array]:
    nodes = known_frontier(roots)
    return dict(zip(nodes, evaluate_all(nodes), strict=True))


def folded(node: Node) -> Node:
    """The node, computed now if it can be."""
    return node if node.varies or not node.args else constant(evaluate(node))


def fold_known(roots: Sequence[Node]) -> list[Node]:
    """Replace whatever depends on no variable by its value, so that it is computed once."""
    # An index keeps its check, which every gather requires.
    frontier = [n.args[0] if n.op.name == "position" else n for n in known_frontier(roots)]
    known = [node for node in frontier if node.args]
    return substitute(roots, dict(zip(known, map(constant, evaluate_all(known)), strict=True)))
