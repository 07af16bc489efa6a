"""Integrate series out by a Kalman filter, where a sparse factorisation cannot serve as well.

A precision matrix does not exist for states without noise, is dense for moving averages, and loses
its digits as a scale nears zero. The filter holds covariances, so it has none of these faults, but
its cost grows as the square of the number of values that it must hold at once.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from credo.distributions import Distribution, Flat, LogNormal, Normal
from credo.distributions.abilities import structure_of
from credo.distributions.arguments import with_arguments
from credo.distributions.gaussian_form import GaussianForm
from credo.distributions.series.base import Series
from credo.distributions.series.linear import LinearSeries
from credo.errors import ImproperPosteriorError, quoted_with_and
from credo.graph import (
    Node,
    constant,
    substitute,
    total,
    variable,
)
from credo.graph.flat import flatten_nodes, unflatten_node
from credo.graph.kalman import Filter, Observations, Recursion
from credo.graph.ops import elementwise as ew
from credo.graph.ops.special import LOG_ROOT_TAU
from credo.graph.ops.views import broadcast, zeros
from credo.graph.sparse import Quadratic, TooDense
from credo.graph.transform import folded
from credo.model import Joint, Outcome, Unknown
from credo.planner.coordinates import Coordinates
from credo.planner.domains import ranges_of, validity
from credo.planner.latent.block import form_as_declared, gaussian_unknowns
from credo.planner.latent.smoothed import Smoothed, by_sparse_factor
from credo.planner.plan import Declined, Plan, Restore, Rewrite
from credo.planner.reduced import integrated_out
from credo.planner.tuning import MOST_FILTERED_WORK, MOST_HYPERPARAMETERS
from credo.planner.usage import discrete_unknowns, users, uses
from credo.planner.wording import listed

RULE = "kalman_filter"
#: Paths of so many values take about a second to draw.
_LONG_PATHS = 5000


def integrate_series(plan: Plan) -> Iterator[Rewrite | Declined]:
    joint = plan.joint
    rows = sum(outcome.events_used for outcome in joint.outcomes)
    recursions = functools.cache(functools.partial(_recursions, rows=rows))

    def form(source: Unknown | Outcome) -> GaussianForm | None:
        if isinstance(source, Outcome):
            return form_as_declared(source) if type(source.dist) in (Normal, LogNormal) else None
        return _as_form(source.prior, own) if (own := recursions(source)) else None

    free = gaussian_unknowns(joint, plan.keep, form)
    latents, outcomes = _joined_to_series(joint, free)
    if not outcomes:
        for unknown in (u for u in joint.unknowns if isinstance(u.prior, Series)):
            others = [each for each in users(joint, unknown) if isinstance(each, Outcome)]
            if recursions(unknown) and others:
                reason = f"{listed(others)} is not a Normal outcome with a mean linear in"
                yield Declined(RULE, f"{reason} {unknown.name!r}")
        return
    names = quoted_with_and([unknown.name for unknown in latents])
    observed, constants = zip(*map(_observations, outcomes), strict=True)
    try:
        found = Filter([each for u in latents for each in recursions(u) or ()], observed)
    except TooDense:
        yield Declined(RULE, f"{names} have too many values in play at once")
        return
    if loose := found.unidentified():
        raise ImproperPosteriorError(
            "The posterior is improper: the flat priors of "
            f"{quoted_with_and([node.attrs['name'] for node in loose])} can move in a direction "
            "that no observation sees.\n  Drop an intercept that a level repeats, or give a start "
            "a proper init_dist."
        )
    wide = found.sizes.work > MOST_FILTERED_WORK * found.sizes.nodes
    has_forms = all(form_as_declared(unknown) for unknown in latents)
    if wide and has_forms and (rewrite := by_sparse_factor(plan)):
        yield rewrite
        return

    valid = ew.isfinite(likelihood := found.log_likelihood)
    for unknown in latents:
        valid = ew.logical_and(valid, _validity(unknown, latents, joint))
    log_integral = ew.guard(likelihood, valid) + total(constants)
    paths = {unknown.node: found.paths[unknown.node] for unknown in latents}
    restores, last = _restores(found, {unknown: recursions(unknown) or [] for unknown in latents})
    smaller = integrated_out(joint, [*latents, *outcomes], folded(log_integral))
    yield Rewrite(
        RULE,
        f"integrated out {names} exactly, by a Kalman filter (states: {found.sizes.slots}; starts "
        f"and coefficients: {found.sizes.diffuse}). A simulation smoother draws their paths.",
        smaller,
        tuple(restores),
        details=Smoothed(plan, paths, found.noise, _has_only_scales(smaller), last),
    )


def _restores(
    found: Filter, latents: Mapping[Unknown, list[Recursion]]
) -> tuple[list[Restore], dict[Node, tuple[Node, Node]]]:
    """Long paths are drawn given their ends, so that a forecast need draw only those."""
    ends = {u.node: end for u, own in latents.items() if (end := _end_of(u, own)) and end.size}
    is_long = ends and found.sizes.nodes >= _LONG_PATHS
    staged = found.from_ends(list(ends.values())) if is_long else None
    steps, last = [Restore(found.noise, Normal(0.0, 1.0))], {}
    if staged:
        last = {x: (end, x if end is x else variable("end", end.shape)) for x, end in ends.items()}
        steps.insert(0, Restore(staged.noise, Normal(0.0, 1.0)))
        steps += [Restore(drawn, staged.ends[end]) for end, drawn in last.values()]
    rest = [u.node for u in latents if all(step.node is not u.node for step in steps)]
    paths = {node: (staged or found).paths[node] for node in rest}
    drawn = variable("paths", (flat := flatten_nodes(paths.values())).shape)
    parts = unflatten_node(drawn, list(paths))
    return [*steps, Restore(drawn, flat), *(Restore(*pair) for pair in parts.items())], last


def _end_of(unknown: Unknown, recursions: list[Recursion]) -> Node | None:
    """A coefficient is its own end."""
    if isinstance(unknown.prior, LinearSeries):
        return unknown.prior.end_of([each.node for each in recursions])
    return unknown.node if np.all(recursions[-1].starts) else None


def _recursions(unknown: Unknown, rows: int) -> list[Recursion] | None:
    """Coefficients count as starts. Effects, whose prior is no wider than the data, need not."""
    prior, node = unknown.prior, unknown.node
    if type(prior) is Flat:
        return [Recursion(node, constant(0.0), constant(1.0), starts=True, flat=True)]
    if type(prior) is not Normal:
        return structure_of(prior).recursions(node)
    mu, sigma = prior.nodes
    return [Recursion(node, mu, sigma, starts=not sigma.varies and 2 * node.size <= max(rows, 2))]


def _as_form(prior: Distribution, recursions: list[Recursion]) -> GaussianForm:
    """Enough of one for the search, which asks only what enters where."""
    owners = prior, prior.arguments.get("init_dist")
    means = [each.arguments["mu"] for each in owners if each and "mu" in each.arguments]
    quadratics = tuple(Quadratic(each.node - each.mean, each.sd) for each in recursions)
    return GaussianForm(quadratics, tuple(means))


def _joined_to_series(
    joint: Joint, free: dict[Node, Unknown]
) -> tuple[list[Unknown], list[Outcome]]:
    """The Gaussian unknowns that share a term with a series, at any remove, and their outcomes."""
    outcomes = [outcome for outcome in joint.outcomes if outcome.events_used]
    terms = [free.keys() & uses(outcome) for outcome in outcomes]
    terms += [free.keys() & {node, *uses(unknown)} for node, unknown in free.items()]
    joined = {node for node, unknown in free.items() if isinstance(unknown.prior, Series)}
    while more := {node for term in terms if term & joined for node in term} - joined:
        joined |= more
    latents = [unknown for node, unknown in free.items() if node in joined]
    return latents, [outcome for outcome in outcomes if joined & uses(outcome)]


def _observations(outcome: Outcome) -> tuple[Observations, Node]:
    """Its residuals, and what weights or logarithms add to their Gaussian log density."""
    used, form = outcome.used(), form_as_declared(outcome)
    assert form is not None
    [(residual, weight)] = [(each.residual, each.weight) for each in form.quadratics]
    centre = ew.log(used.node) if type(used.dist) is LogNormal else used.node
    peak = replace(used, dist=with_arguments(used.dist, mu=centre)).pieces()
    sd = 1 / ew.sqrt(weight)
    heights = broadcast(ew.log(sd) + LOG_ROOT_TAU, residual.shape)
    return Observations(residual, sd), total([heights, *(terms for _, terms in peak)])


def _validity(unknown: Unknown, latents: list[Unknown], joint: Joint) -> Node:
    """A mean that another latent enters is valid wherever it is finite, as it is at zero."""
    return substitute([validity(unknown.prior, joint)], {u.node: zeros(u.shape) for u in latents})[
        0
    ]


def _has_only_scales(joint: Joint) -> bool:
    """Whether what is left is a few positive or bounded numbers, which nothing else observes."""
    if len(joint.factor_terms("likelihood")) > 1 or joint.outcomes or discrete_unknowns(joint):
        return False
    ranges = ranges_of(joint)
    bounded = all(ranges[u.node].low > -np.inf or u.support.event_ndim for u in joint.unknowns)
    return bounded and Coordinates(joint).size <= MOST_HYPERPARAMETERS
