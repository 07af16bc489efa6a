"""Evaluate a likelihood once for each distinct row, not once for each row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from credo.distributions import Bernoulli, Beta, Binomial, Distribution, Normal, Poisson
from credo.distributions.arguments import array_arguments
from credo.distributions.conjugacy import log_choose
from credo.distributions.sufficient import STAND_INS
from credo.graph import Node, constant, evaluate, evaluate_all, take_rows
from credo.graph.ops import elementwise as ew
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.special import lgamma
from credo.graph.ops.views import broadcast
from credo.model import Factor, Outcome
from credo.planner.plan import Plan, Rewrite
from credo.planner.repeats import Repeats, entries_where, repeated_rows
from credo.planner.tuning import FEWEST_ROWS_TO_MERGE
from credo.planner.usage import discrete_unknowns, flat_rows, uses

#: The rows that replace an outcome's, and the constant by which its log likelihood exceeds theirs.
Merged = tuple[Outcome, Node | None]


def merge_rows(plan: Plan) -> Iterator[Rewrite]:
    """Rows with the same distribution count through their sufficient statistics, or as repeats."""
    joint = plan.joint
    if discrete_unknowns(joint):
        return
    for outcome in joint.outcomes:
        if (
            math.prod(outcome.batch_shape) < FEWEST_ROWS_TO_MERGE
            or outcome.weight is not None
            or type(outcome.dist) is Normal  # One QR does more for it.
            or not uses(outcome)
        ):
            continue
        rows = _entry_by_entry(outcome)
        sufficient = _SUFFICIENT.get(type(rows.dist)) if rows.censored is None else None
        merged = sufficient(rows) if sufficient else None
        how = "by their sufficient statistics" if merged else "by counting identical rows"
        if merged := merged or _identical(rows):
            fewer, gap = merged
            factors = () if gap is None else (Factor(outcome.name, gap, ()),)
            yield Rewrite(
                "merge_rows",
                f"The {rows.shape[0]} rows of {outcome.name!r} became {fewer.shape[0]}, {how}.",
                joint.replacing({outcome: fewer}).adding(*factors),
            )
    # Summing out a label for each row leaves a factor, as in latent classes and topics.
    for factor in joint.factors:
        node = factor.node
        if node.ndim != 1 or node.size < FEWEST_ROWS_TO_MERGE or not node.in_memory:
            continue
        if node.varies and (repeats := repeated_rows(node.size, [(node, 0)])):
            counted = constant(repeats.counts) * take_rows(node, constant(repeats.first))
            yield Rewrite(
                "merge_rows",
                f"The {node.size} terms of {factor.name!r} became {counted.size}, by counting "
                "identical ones.",
                joint.replacing({factor: replace(factor, node=counted)}),
            )


def _entry_by_entry(outcome: Outcome) -> Outcome:
    """Its events along one axis, with arguments that show which of them repeat."""
    rows, shape = flat_rows(outcome), outcome.batch_shape
    if len(shape) == 1:
        return rows
    present = np.ones(shape, bool) if outcome.present is None else outcome.present
    dist = outcome.dist.map_arguments(lambda node, event: entries_where(present, node, event))
    return replace(rows, dist=dist)


def _first_of(node: Node, rows: Outcome, repeats: Repeats) -> Node:
    return take_rows(broadcast(node, rows.shape), constant(repeats.first))


def _identical(rows: Outcome) -> Merged | None:
    flags = [(node, 0) for node in rows.row_facts.values()]
    values = (rows.node, len(rows.dist.event_shape))
    repeats = repeated_rows(rows.shape[0], [*array_arguments(rows.dist), values, *flags])
    if repeats is None:
        return None
    return replace(rows.select(repeats.first), weight=constant(repeats.counts)), None


def _successes(rows: Outcome) -> Merged | None:
    """Trials that share a probability are one binomial."""
    p, trials = rows.dist.arguments["p"], rows.dist.arguments.get("n", constant(1))
    if trials.varies or not (repeats := repeated_rows(rows.shape[0], [(p, 0)])):
        return None
    n, k = (constant(repeats.sum(array)) for array in evaluate_all([trials, rows.node]))
    gap = -sum_over(log_choose(n, k))
    if type(rows.dist) is Binomial:
        gap = gap + sum_over(log_choose(trials, rows.node))
    return Outcome(rows.name, k, (None,), Binomial(n, _first_of(p, rows, repeats))), gap


def _events(rows: Outcome) -> Merged | None:
    """Counts that share a rate are one count, over their total exposure."""
    rate, exposure = rows.dist.arguments["mu"], constant(1.0)
    if rate.op is ew.multiply:
        known, other = sorted(rate.args, key=lambda node: node.varies)
        if not known.varies and (evaluate(known) > 0).all():
            rate, exposure = other, known
    if not (repeats := repeated_rows(rows.shape[0], [(rate, 0)])):
        return None
    t, k = (constant(repeats.sum(array)) for array in evaluate_all([exposure, rows.node]))

    def constants(counts: Node, exposures: Node) -> Node:
        return sum_over(counts * ew.log(exposures) - lgamma(counts + 1))

    merged = Outcome(rows.name, k, (None,), Poisson(t * _first_of(rate, rows, repeats)))
    return merged, constants(rows.node, exposure) - constants(k, t)


def _two_stand_ins(rows: Outcome) -> Merged | None:
    """Two values with a group's sufficient statistics have its likelihood, up to their weight."""
    repeats = repeated_rows(rows.shape[0], array_arguments(rows.dist))
    if not repeats or 4 * len(repeats.first) > rows.shape[0]:
        return None
    statistics, solve = STAND_INS[type(rows.dist)]
    values = 1.0 * evaluate(rows.node)
    # The other families have a scale. In units of each group's mean, no large sums cancel.
    unit = np.ones(len(repeats.first)) if type(rows.dist) is Beta else repeats.mean(values)
    with np.errstate(all="ignore"):
        means = [repeats.mean(t) for t in statistics(values / unit[repeats.group])]
        pair = np.stack(solve(*means))
        matched = [t.mean(axis=0) for t in statistics(pair)]
    # Values at the edge of the support, or of floating point, have no accurate stand-ins.
    if not np.isfinite(matched).all() or not np.allclose(matched, means, 1e-12, 1e-15):
        return None
    merged = rows.select(np.tile(repeats.first, 2))
    weight = constant(np.tile(repeats.counts / 2, 2))
    return replace(merged, node=constant((pair * unit).ravel()), weight=weight), None


_SUFFICIENT: dict[type[Distribution], Callable[[Outcome], Merged | None]] = {
    Bernoulli: _successes,
    Binomial: _successes,
    Poisson: _events,
    **dict.fromkeys(STAND_INS, _two_stand_ins),
}
