"""Rebuild a graph: with other leaves, or over a batch of values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from credo.errors import ModelError
from credo.graph.evaluate import evaluate_all
from credo.graph.node import Array, Axis, Node, constant, is_known, variable, walk
from credo.graph.ops.views import broadcast

_CHUNK_ENTRIES = 2**21  # Bounds the intermediate arrays of a batched evaluation.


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

    def resize(value: Any) -> Any:
        if isinstance(value, Axis):
            if value.name in ambiguous:
                raise ModelError(f"The new length of the axis {value.name} cannot be told.")
            return lengths.get(value.name, value)
        return tuple(map(resize, value)) if isinstance(value, tuple) else value

    new = dict(replacements)
    order = walk(roots, replacements.__contains__)
    # What derives a length (a slice of the rows) goes before what only mentions it (their count).
    derivers = {node: None for node in order if _derives_a_length(node)}
    if derivers:
        order = walk([*derivers, *roots], replacements.__contains__)
    for node in order:
        if node in new or "name" in node.attrs or "value" in node.attrs:
            continue
        args = [new.get(arg, arg) for arg in node.args]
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
    derives = node.op.name in ("slice", "concatenate", "nonzero") or node.attrs.get("shape") == (
        -1,
    )
    return derives and any(isinstance(n, Axis) for n in node.shape)


def batch(roots: Sequence[Node], batched: Mapping[Node, Node], size: int) -> list[Node]:
    """The roots for `size` values of some nodes at once, along a new leading axis."""
    new = dict(batched)
    for node in walk(roots, batched.__contains__):
        if node not in new and any(arg in new for arg in node.args):
            new[node] = node.op.batch(node, [new.get(arg, arg) for arg in node.args], size)
    return [new[root] if root in new else broadcast(root, (size, *root.shape)) for root in roots]


def known_frontier(roots: Sequence[Node]) -> list[Node]:
    """The largest parts of the graph that depend on no variable."""
    return [node for node in walk(roots, is_known) if not node.varies]


def fold_known(roots: Sequence[Node]) -> list[Node]:
    """Replace whatever depends on no variable by its value, so that it is computed once."""
    # An index keeps its check, which every gather requires.
    frontier = [n.args[0] if n.op.name == "position" else n for n in known_frontier(roots)]
    known = [node for node in frontier if node.args]
    return substitute(roots, dict(zip(known, map(constant, evaluate_all(known)), strict=True)))


def evaluate_batch(roots: Sequence[Node], values: Mapping[Node, Array], size: int) -> list[Array]:
    """Evaluate the roots `size` times; each of `values` has that many along its first axis."""
    if all(root in values for root in roots):
        return [values[root] for root in roots]
    fixed = is_known if all(node.varies for node in values) else lambda _: False
    nodes = walk(roots, lambda node: fixed(node) or node in values)
    used = [node for node in nodes if node in values]
    widest = max((node.size for node in nodes if not fixed(node)), default=1)
    # A recurrence takes its Python steps again for every chunk, so it gets larger ones.
    entries = _CHUNK_ENTRIES * (8 if any(node.op.name == "loop" for node in nodes) else 1)
    step = max(1, entries // max(widest, 1))
    known = [node for node in nodes if node.args and fixed(node) and node not in values]
    shared = dict(zip(known, evaluate_all(known), strict=True)) if step < size else {}

    def chunk(start: int) -> list[Array]:
        n = min(step, size - start)
        leaves = {node: variable("batch", (n, *node.shape), node.kind) for node in used}
        given = {leaf: values[node][start : start + n] for node, leaf in leaves.items()}
        return evaluate_all(batch(roots, leaves, n), shared | given)

    first = chunk(0)
    if step >= size:
        return first
    results = [np.empty((size, *part.shape[1:]), part.dtype) for part in first]
    for start in range(0, size, step):
        for result, part in zip(results, chunk(start) if start else first, strict=True):
            result[start : start + step] = part
    return results
