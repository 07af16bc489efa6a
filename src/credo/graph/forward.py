"""Forward-mode derivatives, by reversing twice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from credo.graph.differentiate import pull_back
from credo.graph.node import Node, variable
from credo.graph.ops.views import zeros
from credo.graph.transform import substitute


def push_forward(
    roots: Sequence[Node], moves: Mapping[Node, Node], masked: bool = False
) -> list[Node]:
    """The first-order change of each root, as each leaf among `moves` moves by its value there.

    If `masked`, a move of zero cancels a derivative that is infinite or NaN.
    """
    changes = []
    for root in roots:
        seed = variable("adjoint", root.shape)
        adjoints: dict[Node, Node] = {}
        for adjoint, move in zip(pull_back({root: seed}, list(moves)), moves.values(), strict=True):
            adjoints[adjoint] = adjoints[adjoint] + move if adjoint in adjoints else move
        changes += substitute(pull_back(adjoints, [seed], masked), {seed: zeros(root.shape)})
    return changes
