"""The mean of each row's quantity over that row's Gaussian effects, as a graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from credo.distributions import MvNormal, Normal
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    batch,
    constant,
    dependents,
    evaluate_batch,
    is_affine,
    substitute,
    take_rows,
    to_node,
    variable,
    variables,
)
from credo.graph.affine import linear_parts, offset_of
from credo.graph.flat import unflatten
from credo.graph.ops.views import broadcast
from credo.inference.fitted import Fit
from credo.model import Unknown

#: Rules are compared on this many rows, and draws.
_TRIAL_ROWS, _TRIAL_DRAWS = 12, 500
#: A rule will do if the next changes no answer by more than this share, in one or more dimensions.
_TOLERANCE, _ROUGH_TOLERANCE = 1e-6, 2e-4
_MOST_POINTS = 4096


def integrated(root: Node, effects: Sequence[Unknown], fit: Fit) -> tuple[Node, str]:
    """`root` averaged over the `effects`, and a caution if no rule reached the tolerance."""
    root, normals = _standardised(root, effects)
    root, normals = _through_one_predictor(root, normals)
    dimensions = sum(each.size for each in normals)
    rows = np.unique(np.linspace(0, root.shape[0] - 1, _TRIAL_ROWS).astype(int))
    trial = take_rows(root, constant(rows))
    values = _trial_draws([each for each in variables([trial]) if each not in normals], fit)

    def answers(rule: tuple[Array, Array]) -> Array:
        return evaluate_batch([_summed(trial, normals, *rule)], values, _TRIAL_DRAWS)[0]

    rules = _rules(dimensions)
    found = answers(rule := next(rules))
    for finer in rules:
        better = answers(finer)
        with np.errstate(all="ignore"):
            change = np.nanmax(
                abs(better - found) / (abs(better) + np.median(abs(better)) + 1e-300)
            )
        if change <= (_TOLERANCE if dimensions == 1 else _ROUGH_TOLERANCE):
            return _summed(root, normals, *rule), ""
        rule, found = finer, better
    caution = f"The average over groups has a numerical error of up to about {change:.1g} of it."
    return _summed(root, normals, *rule), caution


def _trial_draws(leaves: Sequence[Node], fit: Fit) -> dict[Node, Array]:
    """Some draws, among them those in which each scalar is largest: one is the widest spread."""
    values = fit.all_draws("groups='average'")
    if strangers := [leaf.attrs["name"] for leaf in leaves if leaf not in values]:
        raise ModelError(
            f"groups='average' cannot be combined with {strangers[0]!r}, which is drawn afresh "
            "for each new row."
        )
    largest = [int(np.argmax(values[leaf])) for leaf in leaves if not leaf.shape]
    spread = np.linspace(0, fit.draw_count - 1, _TRIAL_DRAWS).astype(int)
    chosen = np.concatenate([np.array(largest, int), spread])[:_TRIAL_DRAWS]
    return {leaf: values[leaf][chosen] for leaf in leaves}


def _standardised(root: Node, effects: Sequence[Unknown]) -> tuple[Node, list[Node]]:
    """In terms of standard normals. Rows can share them, since each row is averaged alone."""
    normals = []
    for effect in reversed(effects):
        if effect.node not in variables([root]):
            continue
        given = {name: Expr(node) for name, node in effect.prior.arguments.items()}
        z = variable(effect.name, effect.shape[1:])
        if type(effect.prior) is Normal:
            value = given["mu"] + given["sigma"] * Expr(z)
        elif type(effect.prior) is MvNormal:
            value = given["mu"] + (given["chol"] * Expr(z)[..., None, :]).sum(axis=-1)
        else:
            raise ModelError(
                f"groups='average' takes Normal or MvNormal effects, but {effect.name!r} is "
                f"{effect.prior.family}.\n  Use post.predict with a group that the fit did not see."
            )
        [root] = substitute([root], {effect.node: broadcast(to_node(value), effect.shape)})
        normals.append(z)
    return root, normals


def _through_one_predictor(root: Node, normals: list[Node]) -> tuple[Node, list[Node]]:
    """Effects that only add to one linear predictor sum to a single Gaussian."""
    size, leaves = sum(each.size for each in normals), set(normals)
    for node in reversed(dependents([root], leaves) if size > 1 else []):
        if node.shape != root.shape[:1] or not is_affine(node, leaves):
            continue
        if leaves.isdisjoint(dependents([root], leaves | {node})):
            linear = linear_parts([node], normals)[0][node]
            units = {leaf: constant(x) for leaf, x in unflatten(np.eye(size), normals).items()}
            variance = (Expr(batch([linear], units, size)[0]) ** 2).sum(axis=0)
            z = variable("effects", ())
            # The floor keeps the derivative finite in a row that has no effects.
            predictor = offset_of(node, normals) + to_node(np.sqrt(variance + 1e-300)) * z
            return substitute([root], {node: predictor})[0], [z]
    return root, normals


def _summed(root: Node, normals: Sequence[Node], points: Array, weights: Array) -> Node:
    at = {leaf: constant(part) for leaf, part in unflatten(points, normals).items()}
    [values] = batch([root], at, len(points))
    return to_node((Expr(values) * weights.reshape(-1, *[1] * root.ndim)).sum(axis=0))


def _rules(dimensions: int) -> Iterator[tuple[Array, Array]]:
    """Ever finer points and weights for a standard normal: Gauss–Hermite's, or else Sobol's."""
    if dimensions > 4:
        from scipy.stats import qmc

        for power in range(8, int(math.log2(_MOST_POINTS))):
            half = qmc.MultivariateNormalQMC(np.zeros(dimensions), seed=0).random(2**power)
            yield np.vstack([half, -half]), np.full(2 * len(half), 0.5 / len(half))
        return
    for order in (4, 6, 8, 12, 18, 28, 42, 64, 96, 144):
        if order**dimensions > _MOST_POINTS:
            return
        x, w = np.polynomial.hermite_e.hermegauss(order)
        weights = functools.reduce(np.multiply.outer, [w / w.sum()] * dimensions)
        yield np.stack(np.meshgrid(*[x] * dimensions), -1).reshape(-1, dimensions), weights.ravel()
