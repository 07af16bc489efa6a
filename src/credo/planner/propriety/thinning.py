"""A small joint whose being proper shows that a large one is.

More rows only multiply a proper posterior by a likelihood. The reverse does not hold: if the small
joint is improper, that shows nothing.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from credo.distributions import Flat
from credo.graph import Array, constant, variable, variables
from credo.graph.affine import linear_parts, sparse_design
from credo.graph.ops.indexing import scatter
from credo.graph.ops.views import broadcast
from credo.model import Joint, Unknown
from credo.planner.propriety.design import read_structure
from credo.planner.propriety.locations import flat_unknowns
from credo.planner.tuning import THINNED_GROUPS


def thinned(joint: Joint, suspects: list[str]) -> Joint | None:
    """None if the joint is small already."""
    small = joint
    if (widest := max(flat_unknowns(joint), key=lambda u: u.node.size, default=None)) is not None:
        small = _few_groups(joint, widest) or joint
    rows = 300 + 10 * sum(small[name].node.size for name in suspects)
    if any(outcome.events_used > 4 * rows for outcome in small.outcomes):
        fewer = (o.select(_spread(o.events_used, rows)) for o in small.outcomes)
        small = replace(small, outcomes=tuple(fewer))
    return None if small is joint else small


def _spread(length: int, count: int) -> Array:
    if length <= count:
        return np.arange(length)
    # Multiples of the golden ratio fall in step with no pattern in the rows.
    return np.unique((np.arange(count) * 0.6180339887 % 1 * length).astype(int))


def _few_groups(joint: Joint, unknown: Unknown) -> Joint | None:
    """Only some groups and their rows, if `unknown` has one flat effect for each of many.

    Each of the other effects integrates to a constant over one row that pins it down.
    """
    leaf, size = unknown.node, unknown.node.size
    if leaf.ndim != 1 or size < 2 * THINNED_GROUPS or type(unknown.prior) is not Flat:
        return None
    predictors, others = read_structure(joint)
    users = [p for p in predictors if leaf in variables([p.node])]
    if len(users) != 1 or leaf in variables(others):
        return None
    linear, consumed = linear_parts([users[0].node], [leaf], known=True)
    if any(node in linear for node in consumed):
        return None
    outcome = users[0].outcome
    design = sparse_design(broadcast(linear[users[0].node], outcome.shape), [leaf])
    if design is None or not np.diff(design.rows).all() or not np.isfinite(design.coef).all():
        return None
    used = design.coef != 0
    group = np.full(design.shape[0], -1)
    group[design.rows[used]] = design.columns[used]
    pinning = (users[0].recession == 0) & (group >= 0)
    if not np.bincount(group[pinning], minlength=size).all():
        return None
    # The largest groups say the most about everything else.
    kept = np.argsort(-np.bincount(group[pinning]), kind="stable")[:THINNED_GROUPS]
    few = replace(unknown, node=variable(unknown.name, (THINNED_GROUPS,)), dims=(None,))
    chosen = outcome.select(np.flatnonzero(np.isin(group, kept) | (group < 0)))
    smaller = joint.replacing({unknown: few, outcome: chosen})
    return smaller.given({leaf: scatter(few.node, constant(kept), leaf.shape[0])})
