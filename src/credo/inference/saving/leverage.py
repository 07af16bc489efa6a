"""Find the unknowns that a single row informs, and whose posterior so says much about that row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from credo.distributions.arguments import array_arguments
from credo.distributions.series.base import Series
from credo.graph import (
    Array,
    Expr,
    Node,
    constant,
    evaluate,
    evaluate_batch,
    gradient,
    plain,
    row_sources,
    to_node,
    variable,
    variables,
)
from credo.graph.differentiate import push_forward
from credo.graph.flat import unflatten
from credo.model import Joint, Outcome
from credo.model.joint import graphs_of
from credo.model.rows.sources import per_row_arguments

#: The most entries of unknowns, and those times the rows, whose combinations are examined.
_MOST_COMBINED, _MOST_SLOPES = 300, 2 * 10**7


def informed_by_one_row(joint: Joint, draws: Mapping[str, Array]) -> Iterator[tuple[str, str]]:
    """The name of each such unknown among `draws`, with a sentence about it."""
    outcomes = [outcome for outcome in joint.outcomes if outcome.events_used]
    if all(node.in_memory for node in graphs_of(outcomes)):
        yield from _with_lone_slopes(joint, outcomes, draws)
    own = {
        node
        for outcome in outcomes
        for root in per_row_arguments(outcome)
        for node, _ in row_sources(root)
        if node.size >= outcome.events_used
    }
    for unknown in joint.unknowns:
        if unknown.node in own and unknown.name in draws:
            yield unknown.name, f"{unknown.name!r} has a value for each row"


def _with_lone_slopes(
    joint: Joint, outcomes: list[Outcome], draws: Mapping[str, Array]
) -> Iterator[tuple[str, str]]:
    """Entries of unknowns, or combinations of them, that move the distribution of one row alone."""
    pooled = [outcome for outcome in outcomes if _pools_rows(outcome)]
    shared = variables([*joint.factor_terms("likelihood"), *graphs_of(pooled)])
    unknowns = [
        u
        for u in joint.unknowns
        if u.name in draws and u.node.size and not u.support.discrete and u.node not in shared
    ]
    rng = np.random.default_rng(0)
    parts = [_signatures(outcome.used(), rng) for outcome in outcomes if outcome not in pooled]
    if not parts or not unknowns:
        return
    signatures, leaves = to_node(np.concatenate(parts)), [u.node for u in unknowns]
    point = _some_point(joint, draws)
    alone = _lone_entries(signatures, leaves, point, rng)
    if not alone.any():
        alone = _lone_combinations(signatures, leaves, point)
    for unknown, marked in zip(unknowns, unflatten(alone, leaves).values(), strict=True):
        if marked.any():
            entry = joint.entry_name(unknown, int(np.argmax(marked)))
            yield unknown.name, f"a single row informs {entry!r}"


def _pools_rows(outcome: Outcome) -> bool:
    """Whether its events are whole series or vectors, not rows."""
    return isinstance(outcome.dist, Series) or bool(outcome.shape and not outcome.batch_shape)


def _signatures(outcome: Outcome, rng: np.random.Generator) -> Expr:
    """For each event, a random sum of its arguments, which moves whenever one of them does."""
    batch = plain(outcome.batch_shape)
    sums = Expr(constant(np.zeros(batch)))
    for node, event_ndim in array_arguments(outcome.dist):
        if node.varies:
            event = plain(node.shape[node.ndim - event_ndim :])
            weighted = Expr(node) * rng.uniform(1, 2, (*batch, *event))
            sums = sums + weighted.reshape((*batch, -1)).sum(axis=-1)
    return sums.ravel()


def _some_point(joint: Joint, draws: Mapping[str, Array]) -> dict[Node, Array]:
    """A draw; or for an unknown whose draws were not kept, the middle of its support."""
    point: dict[Node, Array] = {}
    for u in joint.unknowns:
        if u.name in draws:
            point[u.node] = np.asarray(draws[u.name][0, 0])
        elif u.support.discrete:
            point[u.node] = np.zeros(plain(u.shape), int)
        else:
            free = Expr(constant(np.full(plain(u.support.free_shape(u.shape)), 0.1)))
            point[u.node] = evaluate(to_node(u.support.constrain(free)[0]), point)
    return point


def _slopes(roots: list[Node], point: Mapping[Node, Array], varied: Mapping[Node, Array]) -> Array:
    """The roots side by side, with a row for each of the `varied` values."""
    count = len(next(iter(varied.values())))
    held = {node: np.broadcast_to(x, (count, *x.shape)) for node, x in point.items()}
    found = evaluate_batch(roots, {**held, **varied}, count)
    return np.nan_to_num(np.hstack([each.reshape(count, -1) for each in found]))


@np.errstate(all="ignore")
def _lone_entries(
    signatures: Node, leaves: list[Node], point: Mapping[Node, Array], rng: np.random.Generator
) -> Array:
    """Averaged by an entry's slopes, two random columns have no covariance only over one row."""
    weights, (v, w) = variable("weights", signatures.shape), rng.uniform(1, 2, (2, signatures.size))
    roots = gradient(to_node(Expr(weights) @ Expr(signatures)), leaves)
    whole, *sums = _slopes(roots, point, {weights: np.array([np.ones_like(v), v, w, v * w])})
    mean_v, mean_w, mean_product = sums / whole
    return abs(mean_product - mean_v * mean_w) < 1e-13


@np.errstate(all="ignore")
def _lone_combinations(signatures: Node, leaves: list[Node], point: Mapping[Node, Array]) -> Array:
    """The entries that take part in a row with a leverage of 1, as a lone reference level has."""
    size = sum(leaf.size for leaf in leaves)
    if size > min(_MOST_COMBINED, _MOST_SLOPES / signatures.size):
        return np.zeros(size, bool)
    moves = {leaf: variable("move", leaf.shape) for leaf in leaves}
    varied = unflatten(np.eye(size), moves.values())
    slopes = _slopes(push_forward([signatures], moves), point, varied).T
    for axis in (0, 1):  # Which slopes are zero matters, not their units.
        slopes = np.nan_to_num(slopes / abs(slopes).max(axis=axis, keepdims=True))
    left, values, right = np.linalg.svd(slopes, full_matrices=False)
    rank = values > 1e-12 * values.max()
    lone = (left[:, rank] ** 2).sum(axis=1) > 1 - 1e-9
    return abs(left[lone][:, rank] / values[rank] @ right[rank]).max(axis=0, initial=0) > 1e-6
