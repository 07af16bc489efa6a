"""Sum out discrete unknowns, one at a time, the cheapest first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from credo.distributions import Categorical, Distribution
from credo.distributions.supports import Interval
from credo.graph import Node, constant, evaluate, variable
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import scatter, take
from credo.graph.ops.reduction import log_softmax, logsumexp
from credo.graph.ops.views import broadcast, pad_batched, reshape
from credo.model import Joint, Unknown
from credo.planner.discrete.laws import finite_law, mixed_laws
from credo.planner.discrete.remainder import summed_out
from credo.planner.discrete.states import CannotSum, States, scalar_states, state_count
from credo.planner.discrete.tables import full_conditional
from credo.planner.discrete.tails import LOG_NEGLIGIBLE, last_state
from credo.planner.domains import support_range
from credo.planner.plan import Declined, Plan, Restore, Rewrite
from credo.planner.usage import discrete_unknowns, users, uses


def sum_discrete(plan: Plan) -> Iterator[Rewrite | Declined]:
    """p(rest) is the sum over z of p(z, rest), and p(z | rest) is each term's share of it."""
    joint = plan.joint
    scalar_events = [u for u in discrete_unknowns(joint) if isinstance(u.support, Interval)]
    candidates = [u for u in scalar_events if u.name not in plan.keep]
    for unknown in sorted(candidates, key=lambda each: _priority(each, scalar_events, joint)):
        try:
            yield _summed(unknown, plan)
        except CannotSum as reason:
            yield Declined(
                "sum_discrete",
                f"{unknown.name!r} cannot be summed out: {reason}. Give it fewer states (as with "
                "cr.DiscreteUniform, or cr.Truncated and an upper bound), or make it continuous.",
            )


def _priority(unknown: Unknown, discrete: Sequence[Unknown], joint: Joint) -> tuple[int, float]:
    """Rows go before what they share. Then the smallest table, as in variable elimination."""
    tied = set().union({unknown.node}, uses(unknown))
    for each in users(joint, unknown):
        tied |= {each.node, *uses(each)}
    table = sum(math.log(state_count(each, joint)) for each in discrete if each.node in tied)
    return -unknown.node.size, table


def _summed(unknown: Unknown, plan: Plan) -> Rewrite:
    joint, node = plan.joint, unknown.node
    using = users(joint, unknown)
    found = full_conditional(unknown, using)
    lowest, highest = support_range(unknown, joint)
    endless = not math.isfinite(highest - lowest)
    high = last_state(found, lowest, using, plan) if endless else int(highest)
    low = int(lowest)
    states = replace(found.states(low, high), context=scalar_states(joint))
    (table,) = states.over([found.log_density])
    summed, weights = logsumexp(table, 0), ew.exp(log_softmax(table, 0))
    if not table.varies:
        summed, weights = constant(evaluate(summed)), constant(evaluate(weights))
    rest = summed_out(joint, unknown, using, summed, low)
    if found.coupling:
        law, restores = _from_joint_states(unknown, states, weights, low, high)
    else:
        law = finite_law(unknown, weights, low)
        restores = (Restore(node, law),)
    whole = weights.size == len(states.values)
    mixed = mixed_laws(plan, states, reshape(weights, (weights.size,))) if whole else {}
    return Rewrite(
        "sum_discrete",
        _describe(unknown, states, whole, endless),
        rest,
        restores,
        {unknown.name: law, **mixed},
    )


def _from_joint_states(
    unknown: Unknown, states: States, weights: Node, low: int, high: int
) -> tuple[Distribution, tuple[Restore, ...]]:
    """Each entry's marginal, and a joint draw: a state's number, and then its entries."""
    size, count = unknown.node.size, high - low + 1
    cells = (states.values.reshape(-1, size) - low) * size + np.arange(size)
    spread = broadcast(pad_batched(weights, 1), cells.shape)
    marginals = reshape(scatter(spread, constant(cells), count * size), (count, *unknown.shape))
    chosen = variable(f"state of {unknown.name}", (), "int")
    entries = take(constant(states.values), chosen)
    restores = Restore(chosen, Categorical(weights)), Restore(unknown.node, entries)
    return finite_law(unknown, marginals, low), restores


def _describe(unknown: Unknown, states: States, whole: bool, endless: bool) -> str:
    each = "" if whole else f"Each of the {unknown.node.size} entries of "
    text = f"{each}{unknown.name!r} was summed out over its {len(states.values)} states"
    if endless:
        text += (
            f" up to {states.values.max()}. The rest hold less than "
            f"{math.exp(LOG_NEGLIGIBLE):.0e} of the posterior"
        )
    return f"{text}."
