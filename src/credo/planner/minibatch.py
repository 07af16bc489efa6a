"""A log density as a sum over conditionally independent rows, to be taken a few at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.graph import Axis, Expr, Node, data, map_rows, row_sources, to_node, total, variable
from credo.graph.ops.indexing import Position, take
from credo.planner.coordinates import Coordinates


@dataclass(frozen=True, eq=False)
class RowSum:
    """The sum of every entry of `terms`, whose first axes are rows, and of the `rest`."""

    terms: tuple[Node, ...]
    rest: tuple[Node, ...]

    @property
    def rows(self) -> list[int]:
        return [int(term.shape[0]) for term in self.terms]

    def minibatch(self, size: int) -> tuple[list[Node], Node]:
        """For each term, a variable that picks `size` of its rows; and the unbiased estimate."""
        indices = [variable("rows", (Axis(size, "minibatch"),), "int") for _ in self.terms]
        scaled = [
            data("weight", np.array(term.shape[0] / size)) * _some_rows(term, index)
            for term, index in zip(self.terms, indices, strict=True)
        ]
        return indices, total([*self.rest, *scaled])

    def tile(self, size: int) -> tuple[Node, Node]:
        """A variable that is a row, and the sum of the terms over `size` rows from there on."""
        start = variable("start", (), "int")
        rows, parts = Expr(start + data("offsets", np.arange(size), (Axis(size, "tile"),))), []
        for term in self.terms:
            last = Expr(data("last", np.array(term.shape[0] - 1)))
            inside = (rows <= last)[(..., *[None] * (term.ndim - 1))]
            some = Expr(_some_rows(term, to_node(np.minimum(rows, last))))
            parts.append(to_node(np.where(inside, some, 0.0)))
        return start, total(parts)


def split_rows(coordinates: Coordinates, size: int) -> RowSum | str | None:
    """The terms of over `size` rows; or why their rows are dependent; or None if it has none."""
    joint = coordinates.joint
    for outcome in joint.outcomes:
        if not outcome.batch_shape and outcome.node.size > size:
            return (
                f"{outcome.name!r} is a single draw from {outcome.dist.family}, so its rows are "
                "not conditionally independent"
            )
    names = [o.name for o in joint.outcomes for _ in o.pieces()]
    names += [f.name for f in joint.factors if f.role == "likelihood"]
    rest = coordinates.prior_terms() + coordinates.jacobian_terms
    terms, whole = [], []
    for name, term in zip(names, coordinates.likelihood_terms(), strict=True):
        if not (term.varies and term.ndim and term.shape[0] > size):
            rest.append(term)
            whole += [name] if term.varies and not term.ndim else []
        elif mixing := [x for x, _ in row_sources(term, 0, _is_ready) if x.varies and x.args]:
            return (
                f"the rows of {name!r} are not conditionally independent: each is computed from "
                f"others, through {mixing[0].op.name}"
            )
        else:
            terms.append(term)
    if terms:
        return RowSum(tuple(terms), tuple(rest))
    if whole:
        return f"{whole[0]!r} is one term, not a sum over conditionally independent rows"
    return None


def _is_ready(node: Node) -> bool:
    """What is known is computed once for all rows. An index is checked after it is subsampled."""
    return not node.varies and not isinstance(node.op, Position)


def _some_rows(term: Node, index: Node) -> Node:
    return map_rows(term, lambda node, at: take(node, index, at), index.shape[0], 0, _is_ready)
