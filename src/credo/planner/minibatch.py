"""An unbiased estimate of a log density from a few of its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from credo.graph import Axis, Node, data, map_rows, row_sources, total, variable
from credo.graph.node import is_known
from credo.graph.ops.indexing import take
from credo.planner.coordinates import Coordinates


@dataclass(frozen=True, eq=False)
class Minibatch:
    """`log_density` takes, for each subsampled term, `size` of its `rows` by their `indices`."""

    log_density: Node
    indices: tuple[Node, ...]
    rows: tuple[int, ...]
    size: int


def plan_minibatch(coordinates: Coordinates, size: int) -> Minibatch | str | None:
    """The estimate; or why the rows cannot be subsampled; or None if they fit in one batch."""
    joint = coordinates.joint
    for outcome in joint.outcomes:
        if not outcome.batch_shape and outcome.node.size > size:
            return (
                f"{outcome.name!r} is a single draw from {outcome.dist.family}, so its rows are "
                "not conditionally independent"
            )
    names = [o.name for o in joint.outcomes for _ in o.pieces()]
    names += [f.name for f in joint.factors if f.role == "likelihood"]
    terms = coordinates.prior_terms() + coordinates.jacobian_terms
    indices, rows, whole = [], [], []
    for name, term in zip(names, coordinates.likelihood_terms(), strict=True):
        if not (term.varies and term.ndim and term.shape[0] > size):
            terms.append(term)
            whole += [name] if term.varies and not term.ndim else []
            continue
        if mixing := [node for node, _ in row_sources(term, 0, is_known) if _mixes(node)]:
            return (
                f"the rows of {name!r} are not conditionally independent: each is computed from "
                f"others, through {mixing[0].op.name}"
            )
        index = variable("rows", (Axis(size, "minibatch"),), "int")
        weight = data("weight", np.array(term.shape[0] / size))
        terms.append(weight * _some_rows(term, index))
        indices.append(index)
        rows.append(int(term.shape[0]))
    if indices:
        return Minibatch(total(terms), tuple(indices), tuple(rows), size)
    if whole:
        return f"{whole[0]!r} is one term, not a sum over conditionally independent rows"
    return None


def _mixes(source: Node) -> bool:
    return source.varies and bool(source.args)


def _some_rows(term: Node, index: Node) -> Node:
    # What is known is computed once for all rows, and only then subsampled.
    return map_rows(term, lambda node, at: take(node, index, at), index.shape[0], 0, is_known)
