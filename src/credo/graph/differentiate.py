"""Differentiation, from graph to graph."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from credo.graph.dependence import dependents
from credo.graph.node import Node, constant, variable
from credo.graph.ops.elementwise import add
from credo.graph.ops.views import PLACE, broadcast, zeros
from credo.graph.transform import substitute


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The derivative of the sum of `output` with respect to each input."""
    return pull_back({output: broadcast(constant(1.0), output.shape)}, inputs)


def pull_back(
    seeds: Mapping[Node, Node], inputs: Sequence[Node], masked: bool = False
) -> list[Node]:
    """The adjoints of `inputs`, given those of some outputs.

    If `masked`, zeros in the seeds cancel derivatives that are infinite or NaN.
    """
    wanted = set(inputs)
    order = dependents(list(seeds), wanted)
    active = set(order)
    parts: dict[Node, list[Node]] = defaultdict(list)
    for output, seed in seeds.items():
        parts[output].append(seed)
    # Below a `where`, the branch not taken has adjoint 0 and may have derivative NaN.
    below_mask = set(seeds if masked else ())
    for node in reversed(order):
        if node in wanted or node.kind == "bool" or node not in parts or node not in active:
            continue
        adjoint = _total(parts.pop(node))
        positions = [at for at, arg in enumerate(node.args) if arg in active]
        found = node.op.pullbacks(node, adjoint, positions, node in below_mask)
        for position, part in zip(positions, found, strict=True):
            if part is not None:
                parts[node.args[position]].append(part)
                if node in below_mask or node.op.masks:
                    below_mask.add(node.args[position])
    return [_total(parts[node]) if node in parts else zeros(node.shape) for node in inputs]


def push_forward(
    roots: Sequence[Node], moves: Mapping[Node, Node], masked: bool = False
) -> list[Node]:
    """The first-order change of each root, as each leaf among `moves` moves by its value there.

    It reverses twice. If `masked`, a move of zero cancels a derivative that is infinite or NaN.
    """
    changes = []
    for root in roots:
        seed = variable("adjoint", root.shape)
        adjoints: dict[Node, Node] = {}
        for adjoint, move in zip(pull_back({root: seed}, list(moves)), moves.values(), strict=True):
            adjoints[adjoint] = adjoints[adjoint] + move if adjoint in adjoints else move
        changes += substitute(pull_back(adjoints, [seed], masked), {seed: zeros(root.shape)})
    return changes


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
