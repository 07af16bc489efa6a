"""How a fit would give a row away even with its rows left out."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from credo.distributions.arguments import array_arguments
from credo.distributions.series.base import Series
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    constant,
    dependents,
    evaluate,
    evaluate_batch,
    gradient,
    plain,
    row_sources,
    to_node,
    variable,
    variables,
    walk,
)
from credo.graph.flat import unflatten
from credo.graph.forward import push_forward
from credo.graph.partitioned import is_partitioned, partitioned_leaves
from credo.model import Joint, Outcome
from credo.model.joint import graphs_of
from credo.model.rows import per_row_arguments
from credo.model.withheld import Rows, is_withheld

#: The most entries of unknowns, and those times the rows, whose combinations are examined.
_MOST_COMBINED, _MOST_SLOPES = 300, 2 * 10**7
_SPLINE_SETTINGS = ("knots", "lower_bound", "upper_bound")


def check_disclosure(joint: Joint, draws: Mapping[str, Array], recipe: Any, exact: bool) -> None:
    """Refuse if the file would hold a row's value. Warn if it would only hint at one.

    A closed form that one row informs is that row in other units. Draws are a blur of it, and are
    the very result that was to be saved.
    """
    rows = Rows.of(joint)
    if any(map(is_withheld, rows.leaves)):  # It was examined when it was first saved.
        return
    held = next(chain(_knots(recipe), _numbers_in_the_model(joint, rows)), "")
    hinted = next(_unknowns_of_one_row(joint, draws), "")
    accept = "post.save(path, data=False, disclose=True)"
    if held or (hinted and exact):
        raise ModelError(
            f"With data=False the file would still give a row away: {held or hinted}.\n"
            f"  Change the model so that it pools several rows, or accept that with {accept}."
        )
    if hinted:
        warnings.warn(
            f"The file holds no row, but says much about one: {hinted}. "
            f"To accept that quietly, use {accept}.",
            stacklevel=4,
        )


def _unknowns_of_one_row(joint: Joint, draws: Mapping[str, Array]) -> Iterator[str]:
    outcomes = [outcome for outcome in joint.outcomes if outcome.events_used]
    own = {
        node
        for outcome in outcomes
        for root in per_row_arguments(outcome)
        for node, _ in row_sources(root)
        if node.size >= outcome.events_used
    }
    for unknown in joint.unknowns:
        if unknown.node in own and unknown.name in draws:
            yield f"{unknown.name!r} has a value for each row"
    if not partitioned_leaves(graphs_of(outcomes)):
        yield from _informed_by_one_row(joint, outcomes, draws)


def _knots(recipe: Any) -> Iterator[str]:
    states = {} if recipe is None else json.loads(recipe.to_dict()["memory"])["state"]
    for term, state in states.items():
        if "knots" in state and not all(f"{key}=" in term for key in _SPLINE_SETTINGS):
            yield (
                f"the knots of {term} are values from the rows, unless the formula gives all of "
                "knots=, lower_bound= and upper_bound="
            )


def _numbers_in_the_model(joint: Joint, rows: Rows) -> Iterator[str]:
    """Extremes of the rows, and numbers that share too many digits with a row for chance."""
    values = np.concatenate(
        [[], *(evaluate(leaf).ravel() for leaf in rows.leaves if not is_partitioned(leaf))]
    )
    for each in joint.declarations:
        for node in dependents(each.nodes, rows.leaves):
            if node.op.name == "max" and not node.varies and rows.are_reduced_by(node):
                yield f"{each.name!r} uses the largest or smallest value of the rows"
        for node in walk(each.nodes):
            number = node.literal
            if number is not None and float(f"{number:.6g}") != number and number in values:
                yield f"{each.name!r} holds a plain number that is the value of a row"


def _informed_by_one_row(
    joint: Joint, outcomes: list[Outcome], draws: Mapping[str, Array]
) -> Iterator[str]:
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
            yield f"a single row informs {joint.entry_name(unknown, int(np.argmax(marked)))!r}"


def _pools_rows(outcome: Outcome) -> bool:
    """Whether its events are whole series or vectors, not rows."""
    return isinstance(outcome.dist, Series) or bool(outcome.shape and not outcome.batch_shape)


def _signatures(outcome: Outcome, rng: np.random.Generator) -> Any:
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
