"""Widen the default prior of a series' first values until it covers the observations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from credo.distributions import Normal
from credo.distributions.arguments import with_arguments
from credo.distributions.series.linear import LinearSeries
from credo.distributions.traits import traits_of
from credo.graph import (
    Array,
    Node,
    evaluate,
    evaluate_all,
    plain,
    to_expression,
    to_node,
    variables,
)
from credo.model.joint import Declaration, Outcome, Unknown, graphs_of

#: One standard deviation of the start must move the outcome by so many times its largest value.
_MARGIN = 10


def widened_starts(declared: Iterable[Declaration], outcome: Outcome) -> Iterator[Declaration]:
    """Replacements for the walks whose default start is too narrow for `outcome`.

    A flat start would need no scale, but it has no prior predictive and no evidence.
    """
    unknowns = [each for each in declared if isinstance(each, Unknown)]
    candidates: list[Unknown | Outcome] = [*unknowns, outcome]
    walks = [each for each in candidates if _has_default_start(each)]
    if not walks or not all(node.in_memory for node in outcome.nodes):
        return
    values = 1.0 * evaluate(outcome.node)
    with np.errstate(all="ignore"):
        values = np.log(values) if traits_of(outcome.dist).log_location_scale else values
    needed = _MARGIN * np.max(abs(values), where=np.isfinite(values), initial=0)
    for each in walks:
        walk = each.distribution
        assert isinstance(walk, LinearSeries)
        width = first = float(walk.arguments["init_dist"].sigma)
        reach = width if each is outcome else _reach(unknowns, each, outcome, width)
        while 0 < reach < needed:
            wider = 10 * width if each is outcome else _reach(unknowns, each, outcome, 10 * width)
            if not wider > 2 * reach:  # It levels off, as a probability does.
                break
            width, reach = 10 * width, wider
        if width > first:
            yield each.with_distribution(with_arguments(walk, init_dist=Normal(0, width)))


def _has_default_start(declared: Declaration) -> bool:
    dist = declared.distribution
    return isinstance(dist, LinearSeries) and dist.has_default_start


def _reach(unknowns: list[Unknown], walk: Declaration, outcome: Outcome, level: float) -> float:
    """How far a typical row's arguments move as the whole walk goes from 0 to `level`."""
    with np.errstate(all="ignore"):
        before, after = (
            evaluate_all(outcome.dist.nodes, _point(unknowns, walk, outcome, at))
            for at in (0.0, level)
        )
        changes = [abs(1.0 * new - old) for old, new in zip(before, after, strict=True)]
        return max((float(np.median(c[c > 0])) for c in changes if np.any(c > 0)), default=0.0)


def _point(
    unknowns: list[Unknown], walk: Declaration, outcome: Outcome, level: float
) -> dict[Node, Array]:
    """The other unknowns are of order 1, unless their prior's location follows the walk."""
    leaves = variables(graphs_of([*unknowns, outcome]))
    point = {leaf: np.zeros(plain(leaf.shape), leaf.kind) for leaf in leaves}
    for unknown in unknowns:
        shape, names = plain(unknown.shape), traits_of(unknown.prior).location_scale
        if unknown is walk or unknown.support.discrete:
            value = np.asarray(level if unknown is walk else 0)
        elif names and (location := unknown.prior.arguments[names[0]]).varies:
            value = evaluate(location, point)
        elif isinstance(unknown.prior, LinearSeries) and "mu" in unknown.prior.timed:
            value = evaluate(unknown.prior.arguments["mu"], point)[..., -1:] + 1  # Such as a slope.
        else:
            ones = to_expression(np.ones(plain(unknown.support.free_shape(unknown.shape))))
            value = evaluate(to_node(unknown.support.constrain(ones)[0]), point)
        point[unknown.node] = np.broadcast_to(value, shape)
    return point
