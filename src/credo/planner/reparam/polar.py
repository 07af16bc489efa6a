"""Polar coordinates for two scales of which the data may know only the sum of squares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from credo.distributions import AR, HalfCauchy, LogNormal, Normal
from credo.graph import Expr, to_node, total, variable, variables
from credo.model import Factor, Unknown
from credo.planner.plan import Plan, Restore, Rewrite
from credo.planner.usage import uses


def in_polar_form(plan: Plan) -> Plan:
    """a, b = r (1, q) / hypot(1, q), for the scales of a noise and of an AR that is integrated out.

    Without autocorrelation nothing tells the two apart. Their logarithms then lie along a thin
    ridge with a right angle in it, which is straight in those of r and q.
    """
    for noise, series in _rival_scales(plan):
        r, q = (Expr(variable(each.name, ())) for each in (noise, series))
        values = {
            noise.node: to_node(r / np.hypot(1, q)),
            series.node: to_node(r * q / np.hypot(1, q)),
        }
        # These priors guide the search for a start. The factor takes them back.
        radius, ratio = (
            replace(noise, node=r.node),
            replace(series, node=q.node, prior=HalfCauchy(1)),
        )
        rest = np.log(r) - np.log1p(q**2) - Expr(radius.log_prior()) - Expr(ratio.log_prior())
        log_prior = total([noise.log_prior(), series.log_prior(), to_node(rest)])
        joint = plan.joint.adding(Factor(series.name, log_prior, (), role="prior")).given(values)
        description = f"{noise.name!r} and {series.name!r} written as a radius and a ratio."
        joint = replace(joint, unknowns=(radius, ratio, *joint.unknowns))
        restores = tuple(Restore(node, value) for node, value in values.items())
        return plan.then(Rewrite("polar", description, joint, restores))
    return plan


def _rival_scales(plan: Plan) -> Iterator[tuple[Unknown, Unknown]]:
    left = {unknown.name for unknown in plan.joint.unknowns}
    scales = {u.node: u for u in plan.joint.unknowns if u.name not in plan.keep and _is_scale(u)}
    for series in plan.original.unknowns:
        if type(series.prior) is AR and series.name not in left:
            for outcome in plan.original.outcomes:
                if type(outcome.dist) in (Normal, LogNormal) and series.node in uses(outcome):
                    a, b = (each.arguments["sigma"] for each in (outcome.dist, series.prior))
                    if a is not b and a in scales and b in scales:
                        yield scales[a], scales[b]


def _is_scale(unknown: Unknown) -> bool:
    """Whether it is one number, which may be any positive one."""
    if unknown.shape or unknown.support.discrete or variables(unknown.prior.nodes):
        return False
    lower, upper = unknown.support.plain_ends()
    return bool(lower == 0 and upper == np.inf)
