"""Split an expression in fresh Gaussian variables into a mean and loadings on standard noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from credo.graph import (
    Node,
    is_affine,
    substitute,
    variables,
)
from credo.graph.affine import dense_design, offset_of
from credo.graph.ops.linalg import swap
from credo.model import Unknown
from credo.planner.reparam import from_standard_normal

#: The most loadings to hold: as numbers, and as a graph to evaluate over a quadrature grid.
_MOST_KNOWN, _MOST_VARYING = 2**22, 2**16


@dataclass(frozen=True, eq=False)
class Split:
    mean: Node
    #: One row for each standard normal, and one column for each entry. None if there is none.
    loadings: Node | None


class FreshGaussians:
    """Each Gaussian variable among `drawn`, as an affine function of standard normals."""

    def __init__(self, drawn: Sequence[Unknown]) -> None:
        self._drawn = {unknown.node: unknown for unknown in drawn}
        self._values: dict[Node, Node] = {}
        self._standard: set[Node] = set()
        for unknown in drawn:
            if found := from_standard_normal(unknown.prior, unknown.shape):
                self._values[unknown.node] = substitute([found.value], self._values)[0]
                self._standard.add(found.noise)

    def split(self, node: Node) -> Split | None:
        """None if the node is not affine in them, or the loadings are too many."""
        (node,) = substitute([node], self._values)
        used = variables([node])
        standard = [each for each in used if each in self._standard]
        if not standard:
            return Split(node, None)
        # Given a variable that was drawn from one of them, they would not be standard.
        others = [self._drawn[each].prior for each in used if each in self._drawn]
        if any(each in self._drawn for prior in others for each in variables(prior.nodes)):
            return None
        count = sum(z.size for z in standard)
        if count * max(count, node.size) > _MOST_KNOWN or not is_affine(node, standard):
            return None
        loadings = swap(dense_design(node, standard))
        if loadings.varies and loadings.size > _MOST_VARYING:
            return None
        return Split(offset_of(node, standard), loadings)
