"""Marginals after a sum: the unknown's own, and those of what was removed given it."""

from __future__ import annotations

import numpy as np

from credo import distributions as d
from credo.distributions import Distribution
from credo.distributions.families.finite import ShiftedCategorical
from credo.distributions.numerical.tabulated import Blend
from credo.graph import Expr, Node, constant, evaluate, variables
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import take
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import broadcast, item, move_axis, pad_batched, reshape
from credo.model import Unknown
from credo.planner.discrete.states import CannotSum, States
from credo.planner.domains import support_range
from credo.planner.plan import Plan


def finite_law(unknown: Unknown, probabilities: Node, low: int) -> Distribution:
    """The distribution whose states, from `low` up, lie along the first axis of `probabilities`."""
    p = move_axis(probabilities / sum_over(probabilities, 0), 0, -1)
    is_binary = type(unknown.prior) is d.Bernoulli
    p = item(p, -1, 1) if is_binary else p
    p = p if p.varies else constant(evaluate(p))
    return d.Bernoulli(p) if is_binary else ShiftedCategorical(p, low) if low else d.Categorical(p)


def mixed_laws(plan: Plan, states: States, weights: Node) -> dict[str, Distribution]:
    """The plan's laws that depend on the unknown, averaged over its states."""
    laws: dict[str, Distribution] = {}
    for name, law in plan.laws.items():
        if states.unknown in variables(law.nodes) and not law.event_shape:
            try:
                mixed = _mixed(plan.original[name], law, plan, states, weights)
            except CannotSum:
                continue  # It is answered from its exact draws.
            laws |= {} if mixed is None else {name: mixed}
    return laws


def _mixed(
    unknown: Unknown, law: Distribution, plan: Plan, states: States, weights: Node
) -> Distribution | None:
    if law.support.discrete:
        low, high = support_range(unknown, plan.original)
        if not high - low < 1e6:
            return None
        values = pad_batched(constant(np.arange(int(low), int(high) + 1)), unknown.node.ndim)
        if isinstance(law, d.Categorical | ShiftedCategorical):
            masses = move_axis(law.arguments["p"], -1, 0)
        else:
            masses = ew.exp(law.log_density(Expr(values)).node)
        (masses,) = states.over([masses])
        average = sum_over(ew.times(pad_batched(weights, masses.ndim - 1), masses), 0)
        return finite_law(unknown, average, int(low))
    others = set(variables([weights, *law.nodes])) - {states.unknown}
    if any(node.kind == "float" for node in others):
        return None
    # A blend of blends is one blend, over every pair of states.
    inner, component = (
        (law.arguments["weights"], law.arguments["component"])
        if isinstance(law, Blend)
        else (constant(np.ones(1)), law.map_arguments(lambda x, _: reshape(x, (*x.shape, 1))))
    )
    shape = (*unknown.shape, inner.shape[0])
    nodes = component.nodes
    inner, *arguments = states.over([inner, *(broadcast(node, shape) for node in nodes)])
    paired = reshape(ew.times(pad_batched(weights, 1), inner), (inner.size,))
    flat = [reshape(move_axis(x, 0, -2), (*unknown.shape, paired.size)) for x in arguments]
    if not others:  # Impossible states may have invalid arguments.
        likely = constant(np.flatnonzero(evaluate(paired) > 0))
        paired, *flat = (constant(evaluate(take(x, likely, -1))) for x in (paired, *flat))
    new = dict(zip(nodes, flat, strict=True))
    return Blend(paired, component.map_arguments(lambda node, _: new[node]))
