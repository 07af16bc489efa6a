"""Sum the rows on either side of a change point by running sums, in O(rows + states)."""

from __future__ import annotations

import numpy as np

from credo.graph import (
    Array,
    Node,
    constant,
    dependents,
    evaluate,
    evaluate_batch,
    substitute,
    variables,
)
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import take
from credo.graph.ops.reduction import SUM, cumsum
from credo.graph.ops.views import broadcast, concatenate
from credo.planner.discrete.owners import owners
from credo.planner.tuning import FEWEST_ROWS_TO_REDUCE


def by_running_sums(node: Node, state: Node, values: Array) -> Node | None:
    """A sum over rows that sees the state only through one comparison with known times.

    `values` are the consecutive whole numbers that `state` takes.
    """
    if node.op is not SUM or (term := node.args[0]).ndim != 1 or term.size < FEWEST_ROWS_TO_REDUCE:
        return None
    masks = [each for each in dependents([term], {state}) if _is_split(each, term, state)]
    if len(masks) != 1 or not np.array_equal(owners(term, masks[0]), np.arange(term.size)):  # type: ignore[arg-type]
        return None
    (mask,) = masks
    true_before = mask.args[0].varies  # As in cut > times.
    before, after = (
        substitute([term], {mask: broadcast(flag, mask.shape)})[0]
        for flag in (true_before, not true_before)
    )
    cut, known = mask.args if true_before else mask.args[::-1]
    times, (cuts,) = evaluate(known), evaluate_batch([cut], {state: values}, len(values))
    if state in variables([before, after]) or np.isnan(times).any() or np.isnan(cuts).any():
        return None
    order = np.argsort(times, kind="stable")
    ties_are_before = true_before == (mask.op is ew.greater_equal)
    earlier = np.searchsorted(times[order], cuts, "right" if ties_are_before else "left")

    def sum_of_first(rows: Node, order: Array, counts: Array) -> Node:
        sums = concatenate([constant(np.zeros(1)), cumsum(take(rows, constant(order)), 0)])
        return take(sums, take(constant(counts), state - int(values[0])))

    # Each side has its own running sum: a difference would turn an impossible row into NaN.
    return sum_of_first(before, order, earlier) + sum_of_first(
        after, order[::-1], len(order) - earlier
    )


def _is_split(node: Node, term: Node, state: Node) -> bool:
    if node.op not in (ew.greater, ew.greater_equal) or node.shape != term.shape:
        return False
    times, cut = sorted(node.args, key=lambda arg: arg.varies)
    return not times.varies and not cut.shape and variables([cut]) == [state]
