"""Reverse-mode differentiation, from graph to graph."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from credo.graph.dependence import dependents
from credo.graph.node import Node, constant
from credo.graph.ops.elementwise import Elementwise, add
from credo.graph.ops.views import PLACE, broadcast, zeros


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The derivative of the sum of `output` with respect to each input."""
    return pull_back({output: broadcast(constant(1.0), output.shape)}, inputs)


def pull_back(seeds: Mapping[Node, Node], inputs: Sequence[Node]) -> list[Node]:
    """The adjoints of `inputs`, given those of some outputs."""
    wanted = set(inputs)
    order = dependents(list(seeds), wanted)
    active = set(order)
    parts: dict[Node, list[Node]] = defaultdict(list)
    for output, seed in seeds.items():
        parts[output].append(seed)
    # Below a `where`, the branch not taken has adjoint 0 and may have derivative NaN.
    masked: set[Node] = set()
    for node in reversed(order):
        if node in wanted or node.kind == "bool" or node not in parts:
            continue
        adjoint = _total(parts.pop(node))
        below_mask = node in masked
        for position, arg in enumerate(node.args):
            if arg not in active:
                continue
            if isinstance(node.op, Elementwise):
                part = node.op.pullback(node, adjoint, position, below_mask)
            else:
                part = node.op.pullback(node, adjoint, position)
            if part is not None:
                parts[arg].append(part)
                if below_mask or node.op.masks:
                    masked.add(arg)
    return [_total(parts[node]) if node in parts else zeros(node.shape) for node in inputs]


def _total(parts: list[Node]) -> Node:
    """Add adjoints. Those of slices along one axis share one array of zeros."""
    placed: dict[int, list[Node]] = defaultdict(list)
    terms: list[Node] = []
    for part in parts:
        (placed[part.attrs["axis"]] if part.op is PLACE else terms).append(part)
    for axis, group in placed.items():
        spans = tuple(span for part in group for span in part.attrs["spans"])
        pieces = [arg for part in group for arg in part.args]
        terms.append(PLACE(*pieces, axis=axis, spans=spans, length=group[0].attrs["length"]))
    return functools.reduce(add, terms)
