"""Write latent series and truncated effects in terms of standard noise.

That removes the funnel of a scale that may be near zero, but makes one where the data are strong.
So it is a second form to try, where the first mixes badly.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from credo.distributions import Flat, GaussianRandomWalk, Recurrent, Truncated
from credo.distributions.traits import traits_of
from credo.errors import quoted
from credo.graph import Expr, Node, evaluate, substitute, to_node, total, variable
from credo.graph.batching import for_each_event
from credo.graph.ops.loop import stand_in
from credo.graph.ops.reduction import sum_over
from credo.graph.scan import run
from credo.math import softplus
from credo.model import Factor
from credo.planner.plan import Plan, Restore, Rewrite

#: An unknown's value in terms of the noise, and terms that add up to the log Jacobian.
Form = tuple[Any, Any] | None


def as_innovations(plan: Plan) -> Plan | None:
    """The plan with each such unknown replaced by its noise. None if it has none."""
    joint, restores = plan.joint, []
    for at in range(len(joint.unknowns)):
        unknown = joint.unknowns[at]
        form, noise = _FORMS.get(type(unknown.prior)), variable(unknown.name, unknown.shape)
        found = form and unknown.name not in plan.keep and form(unknown.prior.symbolic, Expr(noise))
        if not found:
            continue
        value, log_jacobian = map(to_node, found)
        prior = Factor(unknown.name, total([unknown.log_prior(), log_jacobian]), (), role="prior")
        unknowns = list(joint.unknowns)
        unknowns[at] = replace(unknown, node=noise, prior=Flat())
        joint = replace(joint, unknowns=tuple(unknowns), factors=(*joint.factors, prior))
        joint = joint.given({unknown.node: value})
        restores.append(Restore(unknown.node, value))
    if not restores:
        return None
    names = quoted(step.node.attrs["name"] for step in restores)
    description = f"{names} written in terms of standard noise"
    return plan.then(Rewrite("innovations", description, joint, tuple(restores)))


def _walk(prior: Any, noise: Expr) -> Form:
    if not prior.sigma.node.varies:
        return None
    mu, sigma = prior.mu[..., None], prior.sigma[..., None]
    moves = np.concatenate([noise[..., :1], mu + sigma * noise[..., 1:]], axis=-1)
    return np.cumsum(moves, axis=-1), np.broadcast_to(np.log(sigma), noise[..., 1:].shape)


def _recurrence(prior: Any, noise: Expr) -> Form:
    step = prior.recurrence
    if (names := traits_of(step.emit).location_scale) is None:
        return None
    location, scale = (Expr(step.emit.arguments[name]) for name in names)
    shock = stand_in(step.value.shape)
    shocks = stand_in(noise.shape[noise.ndim - 1 - shock.ndim :])
    value = to_node(location + scale * Expr(shock))
    log_scale = to_node(np.broadcast_to(np.log(scale), shock.shape))
    following, inits = (
        substitute(step.following, {step.value: value}),
        step.slots[: len(step.carries)],
    )
    _, (values, log_scales) = run(
        step.carries, following, inits, {shock: shocks}, shocks.shape[0], [value, log_scale]
    )
    arrays: dict[Node, Node] = {
        shocks: noise.node,
        **dict(zip(step.slots, prior.given, strict=True)),
    }
    series, log_jacobian = for_each_event([values, sum_over(log_scales)], arrays)
    return series, log_jacobian


def _truncated(prior: Any, noise: Expr) -> Form:
    """location + scale * noise far from the bounds, and bent by a softplus to stay inside them."""
    names = traits_of(prior.dist).location_scale
    if names is None or not prior.dist.arguments[names[1]].varies:
        return None
    location, scale = (Expr(prior.dist.arguments[name]) for name in names)
    lower, upper = prior.support.lower, prior.support.upper
    bounds = [to_node(bound) for bound in (lower, upper) if bound is not None]
    if not bounds or any(b.varies or not np.isfinite(evaluate(b)).all() for b in bounds):
        return None
    if lower is None:
        below = (upper - location) / scale - noise
        return upper - scale * softplus(below), np.log(scale) - softplus(-below)
    above = noise + (location - lower) / scale
    height, log_jacobian = softplus(above), np.log(scale) - softplus(-above)
    if upper is not None:
        width = (upper - lower) / scale
        height = height - softplus(above - width)
        log_jacobian = log_jacobian - softplus(above - width) + np.log(-np.expm1(-width))
    return lower + scale * height, log_jacobian


_FORMS = {GaussianRandomWalk: _walk, Recurrent: _recurrence, Truncated: _truncated}
