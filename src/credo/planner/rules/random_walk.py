"""Integrate out a Gaussian random walk that is seen through Gaussian noise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from credo.distributions import Flat, GaussianRandomWalk, Normal
from credo.graph import Expr, Node, variable
from credo.graph.ops.views import move_axis
from credo.graph.scan import scan
from credo.model import Unknown
from credo.planner.discrete.remainder import summed_out
from credo.planner.discrete.tables import full_conditional
from credo.planner.gaussian.entries import is_quadratic_in, parabolas
from credo.planner.plan import Declined, Plan, Restore, Rewrite
from credo.planner.usage import users
from credo.planner.wording import listed


def kalman_filter(plan: Plan) -> Iterator[Rewrite | Declined]:
    """If each term is quadratic in the level at one time, every filtered level is Normal."""
    for unknown in plan.joint.unknowns:
        if type(unknown.prior) is not GaussianRandomWalk or unknown.name in plan.keep:
            continue
        using, name = users(plan.joint, unknown), repr(unknown.name)
        if type(unknown.prior.init_dist) is not Normal:
            yield Declined("kalman_filter", f"the first value of {name} is not Normal")
        elif others := [each for each in using if not is_quadratic_in(each, unknown.node)]:
            reason = f"{listed(others)} is not a Normal outcome with a mean linear in {name}"
            yield Declined("kalman_filter", reason)
        elif (found := full_conditional(replace(unknown, prior=Flat()), using)).coupling:
            reason = f"one term of {listed(found.coupling)} uses {name} at several times"
            yield Declined("kalman_filter", reason)
        else:
            log_integral, means, variances = _filter(unknown, found.log_density)
            law, restores = _smooth(unknown, means, variances)
            yield Rewrite(
                "kalman_filter",
                f"The {unknown.node.size} values of {name} were integrated out by a Kalman filter. "
                "Its paths are drawn by backward sampling.",
                summed_out(plan.joint, unknown, using, log_integral, 0),
                restores,
                {unknown.name: law},
            )


def _time_first(node: Node) -> Any:
    return Expr(move_axis(node, -1, 0))


def _filter(unknown: Unknown, terms: Node) -> tuple[Node, Any, Any]:
    """The log integral, and the mean and variance of each level given the data up to its time."""
    level, walk = unknown.node, unknown.prior.symbolic
    assert isinstance(walk, GaussianRandomWalk)
    maximum, precision, peak = parabolas(terms, level)

    def step(carry: Any, seen: Any) -> Any:
        (mean, variance), (peak, precision) = carry, seen
        shrunk = 1 / (1 + precision * variance)
        gain, miss = precision * variance * shrunk, peak - mean
        term = 0.5 * (np.log(shrunk) - precision * shrunk * miss**2)
        mean, variance = mean + gain * miss, variance * shrunk
        return (mean + walk.mu, variance + walk.sigma**2), (term, mean, variance)

    first: Any = walk.init_dist.symbolic
    seen = _time_first(peak.node), _time_first(precision.node)
    _, (steps, means, variances) = scan(step, (first.mu, first.sigma**2), seen)
    total = first._where_valid(walk._where_valid((steps + _time_first(maximum.node)).sum(axis=0)))
    return total, means, variances


def _smooth(unknown: Unknown, means: Any, variances: Any) -> tuple[Normal, tuple[Restore, ...]]:
    """Each level's marginal and a joint draw, going back from the last level."""
    walk: Any = unknown.prior.symbolic
    is_last = np.arange(len(means)).reshape(-1, *[1] * (means.ndim - 1)) == len(means) - 1
    weights = np.where(is_last, 0.0, variances / (variances + walk.sigma**2))
    rest = np.where(is_last, variances, weights * walk.sigma**2)
    offsets = means - weights * (means + walk.mu)

    def backwards(added: Any, factors: Any) -> Any:
        rows = added[::-1], factors[::-1]
        _, path = scan(lambda later, row: (row[0] + row[1] * later,) * 2, 0.0, rows)
        return np.moveaxis(path[::-1], 0, -1)

    noise = variable(f"noise of {unknown.name}", unknown.shape)
    path = backwards(offsets + np.sqrt(rest) * _time_first(noise), weights)
    law = Normal(backwards(offsets, weights), np.sqrt(backwards(rest, weights**2)))
    return law, (Restore(noise, Normal(0, 1)), Restore(unknown.node, path.node))
