"""The density of each observation given all the others, without refitting.

Given any unknowns φ, 1 / p(y_i | the others) is the posterior mean of 1 / p(y_i | the others, φ).
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from credo.distributions import Normal, StudentT
from credo.distributions.arguments import with_arguments
from credo.engines.threads import Crew
from credo.graph import (
    Array,
    Expr,
    Node,
    constant,
    evaluate,
    evaluate_batch,
    take_rows,
    to_node,
    variable,
    variables,
)
from credo.graph.ops.indexing import take
from credo.graph.ops.views import broadcast, reshape
from credo.model import Outcome, Unknown
from credo.planner import Plan
from credo.planner.conjugacy.updates import NotConjugate, conjugate_update
from credo.results.comparison.few_points import interpolating_rule
from credo.results.comparison.pointwise import Draws, in_blocks
from credo.results.deduction import Deduction
from credo.results.deduction.mixing import Lattice
from credo.results.predictive.pairs import fitted_pairs, gaussian_predictive
from credo.results.weighting.pareto import harmonic_mean, log_sum_exp

_MOST_ENTRIES = 2**22
_DEGREES, _FEWEST_TO_THIN = (7, 10), 100
#: A row whose own noise explains less of its prediction than this has lost its digits.
_LEAST_SLACK = 1e-9
#: The grid was laid for the posterior, and without a row little mass may move to its edges.
_FAINT, _MOST_ON_FAINT = 1e-11, 1e-4
#: Some seconds' work. Beyond it, as in large crossed designs, each row's own effect is cheaper.
_MOST_WORK = 2e11
_MOST_IMPRECISE = 0.05


def by_importance(
    outcome: Outcome, values: Mapping[Node, Array], size: int, efficiency: float, crew: Crew
) -> tuple[Array, Array]:
    """For each used event: the log density by Pareto-smoothed weights, and their k."""
    found = np.empty((2, int(np.prod(outcome.batch_shape))))

    def weigh(events: Array, node: Node) -> None:
        found[:, events] = harmonic_mean(evaluate_batch([node], values, size)[0], efficiency)

    crew.run([functools.partial(weigh, *block) for block in in_blocks(outcome, size)])
    return found[0, outcome.used_events], found[1, outcome.used_events]


@np.errstate(all="ignore")
def exactly(outcome: Outcome, plan: Plan, deduction: Deduction | None) -> Array | None:
    """For each used event: the log density in closed form, or over the grid of a `deduction`."""
    outcome = outcome.used() if outcome.batch_shape else outcome.select(outcome.used_events)
    terms = _gaussian(outcome, plan) or _conjugate(outcome, plan) or _as_written(outcome)
    if terms is None:
        return None
    terms = broadcast(terms, outcome.batch_shape)
    if not terms.varies:
        found = evaluate(terms).ravel()
        return found if np.isfinite(found).all() else None
    lattice = None if deduction is None else deduction.lattice(variables([terms]))
    if lattice is None:
        return None
    lattice, terms = lattice.without_faint_points(0.0), reshape(terms, (terms.size,))
    if lattice.size * terms.size <= _MOST_ENTRIES:
        return _over_grid(terms, lattice)
    found = _over_few_points(terms, lattice)
    if len(rest := np.flatnonzero(np.isnan(found))):
        affordable = lattice.size * len(rest) <= _MOST_ENTRIES
        others = _over_grid(take_rows(terms, constant(rest)), lattice) if affordable else None
        if others is None:
            return None
        found[rest] = others
    return found


@np.errstate(all="ignore")
def without_gaussians(outcome: Outcome, at: Array, plan: Plan, draws: Draws) -> Array | None:
    """For some of the used events: densities and k, by weights on only what the plan kept."""
    from credo.compiler.cost import work

    terms = _gaussian(outcome.used(), plan) if outcome.batch_shape else None
    if terms is None or not all(node in draws.values for node in variables([terms])):
        return None
    terms = reshape(terms, (terms.size,))
    blocks = np.array_split(at, -(-len(at) * draws.size // _MOST_ENTRIES))
    if work([terms]) * draws.size * len(blocks) > _MOST_WORK:
        return None
    found = []
    for block in blocks:
        [logs] = draws.of([take(terms, constant(block))])
        # A draw with next to no noise loses its digits, but is much like its neighbours.
        precise = np.isfinite(logs).all(axis=1)
        if precise.mean() < 1 - _MOST_IMPRECISE:
            return None
        found.append(harmonic_mean(logs[precise], 1.0))
    return np.hstack(found)


def _over_few_points(terms: Node, lattice: Lattice) -> Array:
    """Among many rows, one barely changes across the posterior. NaN where two rules disagree."""
    values = {node: lattice.values[node] for node in variables([terms])}
    points = np.hstack([x.reshape(lattice.size, -1) for x in values.values()], dtype=float)
    if points.shape[1] > 2 or lattice.size < _FEWEST_TO_THIN:
        return np.full(terms.size, np.nan)
    found, weights = [], lattice.grid.weights / lattice.grid.weights.sum()
    for degree in _DEGREES:
        try:
            at, shares = interpolating_rule(points, weights, degree)
        except ValueError:  # The points have too few distinct values.
            return np.full(terms.size, np.nan)
        logs = evaluate_batch([terms], {node: x[at] for node, x in values.items()}, len(at))[0]
        found.append(logs[0] - np.log(shares @ np.exp(logs[0] - logs)))
    return np.where(abs(found[0] - found[1]) < 1e-8, found[1], np.nan)


def _over_grid(terms: Node, lattice: Lattice) -> Array | None:
    weights = lattice.grid.weights
    logs = evaluate_batch([terms], lattice.values, lattice.size)[0]
    shares = np.log(weights)[:, None] - logs
    total = log_sum_exp(shares)
    on_faint = np.exp(shares[weights < _FAINT] - total).sum(axis=0)
    return -total if np.isfinite(total).all() and (on_faint < _MOST_ON_FAINT).all() else None


def _as_written(outcome: Outcome) -> Node | None:
    return outcome.pieces()[0][1] if outcome.censored is None else None


def _gaussian(outcome: Outcome, plan: Plan) -> Node | None:
    """With leverage h, leaving a row out divides its residual and its noise variance by 1 - h."""
    if type(outcome.dist) is not Normal or outcome.censored is not None:
        return None
    mean, noise = outcome.dist.nodes
    if (found := gaussian_predictive(plan, broadcast(mean, outcome.shape), noise)) is None:
        return None
    law: Any = found[0].symbolic
    sigma = Expr(found[1])
    slack = 2 - (law.sigma / sigma) ** 2
    slack = np.where(slack > _LEAST_SLACK, slack, np.nan)
    residual, spread = (Expr(outcome.node) - law.mu) / slack, sigma / np.sqrt(slack)
    if type(law) is StudentT:
        left = (law.nu - (residual / spread) ** 2) / (law.nu - 1)
        spread = spread * np.sqrt(np.where(left > _LEAST_SLACK, left, np.nan))
        law = with_arguments(StudentT(1, mu=0, sigma=1), nu=to_node(law.nu - 1))
    else:
        law = Normal(0, 1)
    return to_node(law.log_density(residual / spread) - np.log(spread))


def _conjugate(outcome: Outcome, plan: Plan) -> Node | None:
    """Take each row's gains out of the posterior's arguments, and ask what evidence they add."""
    for pair in fitted_pairs(plan, outcome.dist):
        argument, monomial = outcome.dist.arguments[pair.name], pair.monomial
        event = argument.shape[argument.ndim - len(pair.law.event_shape) :]
        # With an unknown of its own, each row's update stays apart from the others'.
        own = variable(pair.name, (*outcome.batch_shape, *event))
        value = 1 - Expr(own) if monomial.complement else Expr(own)
        value = value if event else Expr(monomial.scale) * value**monomial.power
        alone = replace(outcome, dist=with_arguments(outcome.dist, **{pair.name: value.node}))
        try:
            update = conjugate_update(alone, Unknown(pair.name, own, (), pair.law), plan.original)
        except NotConjugate:
            continue
        if update.form == pair.form:
            without = tuple(a - gain for a, gain in zip(pair.arguments, update.gains, strict=True))
            return update.base + pair.form.log_ratio(without, update.gains)
    return None
