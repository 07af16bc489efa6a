"""Reduce a Gaussian outcome one partition at a time, to a small one with the same likelihood."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions import Normal
from credo.graph import Array, Expr, Node, Ranges, constant, evaluate, walk
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import take
from credo.graph.ops.linalg import matmul
from credo.graph.ops.views import item, reshape
from credo.model import Outcome
from credo.planner.gaussian import algebra
from credo.planner.gaussian.design import Columns, Grouping
from credo.planner.gaussian.reduce import lay_out
from credo.planner.gaussian.rows import Reduced, merged, reduce_term
from credo.planner.gaussian.terms import is_gaussian, obstacle, read_term


@dataclass(frozen=True, eq=False)
class ReducedPartitions:
    """Reductions of some partitions, all with the same columns and the same unknown scale."""

    columns: Columns
    grouping: Grouping
    parts: Sequence[Reduced]
    #: For each part, the classes of scale that its `within` has rows for.
    classes: Sequence[Array]

    @property
    def key(self) -> object:
        layouts = tuple((each.atom, each.axis) for each in self.grouping.layouts)
        return self.columns.atoms, layouts, self.parts[0].scale.node


def reduce_partition(
    outcome: Outcome, ranges: Ranges, common: Collection[Node], all_rows: int
) -> list[ReducedPartitions] | None:
    """None if the rows have no shorter form in terms of the nodes that are `common` to all."""
    if not is_gaussian(outcome) or obstacle(outcome):
        return None
    term = read_term(outcome, ranges)
    atoms = walk(filter(None, [*term.atoms, term.scale.base]))
    if not all(n.args or n in common or n.literal is not None for n in atoms):
        return None
    if isinstance(layout := lay_out(term, all_rows), str):
        return None
    with np.errstate(all="ignore"):
        reduced = reduce_term(term, *layout)
    if not reduced.finite:
        return None
    which, within = term.scale.which, reduced.within.matrix
    classes = which if len(within) == len(which) else np.unique(which)
    return [ReducedPartitions(*layout, [reduced], [classes])]


def combined(found: Sequence[ReducedPartitions]) -> list[ReducedPartitions]:
    alike: dict[object, list[ReducedPartitions]] = {}
    for each in found:
        alike.setdefault(each.key, []).append(each)
    result = []
    for group in alike.values():
        parts = [part for each in group for part in each.parts]
        classes = [rows for each in group for rows in each.classes]
        if len(parts[0].counts) == 1:
            parts, classes = merged(parts), classes[:1]
        result.append(replace(group[0], parts=parts, classes=classes))
    return result


def stand_in(name: str, found: ReducedPartitions) -> tuple[Outcome, float]:
    """A few weighted rows, and the constant by which the true log likelihood exceeds theirs."""
    columns, grouping, scale = found.columns, found.grouping, found.parts[0].scale
    blocks = [
        block
        for part, classes in zip(found.parts, found.classes, strict=True)
        for block in _blocks(part, classes, grouping)
    ]
    shared, own, groups, which = (np.concatenate(column) for column in zip(*blocks, strict=True))
    counts = np.sum([part.counts for part in found.parts], axis=0)
    # Each row counts for several, so that every scale is divided by as often as it was.
    weight = (counts / np.bincount(which, minlength=len(counts)).clip(1))[which]
    shared, own = (matrix / np.sqrt(weight)[:, None] for matrix in (shared, own))
    terms = [
        matmul(constant(-shared[:, start : start + atom.size]), algebra.flat(atom))
        for atom, start in list(columns.starts.items())[:-1]
    ]
    places = [(each, at) for each in grouping.layouts for at in range(each.width)]
    for (layout, at), column in zip(places, own.T, strict=True):
        effects = item(layout.blocks(layout.atom), 1, at)
        terms.append(constant(-column) * take(effects, constant(groups)))
    sigma = constant(1.0)
    if scale.base is not None:
        base = algebra.flat(scale.base)
        base = reshape(base, ()) if base.size == 1 else take(base, constant(which))
        sigma = ew.power(base, scale.power)
    dist = Normal(Expr(functools.reduce(ew.add, terms, constant(0.0))), Expr(sigma))
    outcome = Outcome(name, constant(shared[:, -1]), (None,), dist, weight=constant(weight))
    known = sum(float(evaluate(part.log_constant)) for part in found.parts)
    return outcome, known + 0.5 * counts.sum() * math.log(math.tau)


def _blocks(part: Reduced, classes: Array, grouping: Grouping) -> list[tuple[Array, ...]]:
    """Its rows as (shared columns, a group's own columns, group, class of scale)."""
    within = part.within.matrix
    rows = within.reshape(-1, within.shape[-1])
    which = np.repeat(classes, len(rows) // len(classes))
    if (between := part.between) is None:
        return [(rows, np.zeros((len(rows), 0)), np.zeros(len(rows), int), which)]
    count, depth = between.own.shape[:2]
    of_group = np.broadcast_to(between.which, count)
    # Rows that no group owns are filed under one with their scale.
    hosts = np.zeros(len(part.counts), int)
    seen = np.flatnonzero(between.own.any(axis=(1, 2)))
    hosts[of_group[seen]] = seen
    groups = np.repeat(np.arange(count), depth)
    shared, own = (x.reshape(count * depth, -1) for x in (between.shared, between.own))
    used = shared.any(axis=1) | own.any(axis=1)
    return [
        (rows, np.zeros((len(rows), grouping.width)), hosts[which], which),
        (shared[used], own[used], groups[used], of_group[groups[used]]),
    ]
