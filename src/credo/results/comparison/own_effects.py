"""Integrate out the Normal effect of a row or a small group, given each draw of all else.

No draw of such an effect says what it would be without its rows, so weights on it fail.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions import Normal
from credo.distributions.abilities import has_gaussian_form, structure_of
from credo.graph import (
    Array,
    BatchEvaluator,
    Expr,
    Node,
    constant,
    gradient,
    map_rows,
    substitute,
    take_rows,
    total,
    variable,
    variables,
)
from credo.graph.affine import is_affine, sparse_design
from credo.graph.differentiate import push_forward
from credo.graph.ops.indexing import scatter, take
from credo.graph.ops.views import broadcast, reshape
from credo.graph.sparse import TooDense, normal_equations
from credo.model import Joint, Outcome, Unknown
from credo.model.rows.sources import distribution_along, per_row_arguments
from credo.planner.latent.block import predictors_of
from credo.planner.usage import users
from credo.results.comparison.pointwise import BLOCK_ENTRIES, Draws
from credo.results.weighting.pareto import log_sum_exp

#: A trapezoid rule whose nodes spread out to 11 standard deviations, for skewed integrands.
_STEP = 0.6
_GRID = _STEP * np.arange(-8, 9)
_NODES, _LOG_WEIGHTS = 2 * np.sinh(_GRID / 2), np.log(_STEP * np.cosh(_GRID / 2))
#: How far the rule on every other node may differ. The full rule's error is about the square.
_TOLERANCE = 0.05
_MOST_NEWTON_STEPS = 20


@dataclass(frozen=True, eq=False)
class OwnEffects:
    """An array of Normal effects, of which each row of an outcome uses one at most."""

    unknown: Unknown
    outcome: Outcome
    #: The nodes of the outcome's arguments that are affine in the effects.
    predictors: list[Node]
    #: For each row, the flat position of its effect, or -1.
    owners: Array
    #: The mean and sd of each effect, given the others.
    conditional: Sequence[Node]

    def log_integrals(self, sets: list[tuple[Array, Array]], draws: Draws) -> Array:
        """For each draw and each set of (rows, powers) that share an effect: the log of the prior
        mean of the product of their likelihoods to those powers. NaN where the rule is too coarse.
        """
        found = np.zeros((draws.size, len(sets)))
        sets = [(rows[powers != 0], powers[powers != 0]) for rows, powers in sets]
        sizes = np.array([len(rows) for rows, _ in sets])
        blocks = sizes.cumsum() * draws.size * 8 // BLOCK_ENTRIES
        for block in np.unique(blocks[sizes > 0]):
            chosen = np.flatnonzero((blocks == block) & (sizes > 0))
            found[:, chosen] = self._log_integrals([sets[at] for at in chosen], draws)
        return found

    @property
    def _moves_a_normal_mean(self) -> bool:
        dist = self.outcome.dist
        is_plain = type(dist) is Normal and self.outcome.censored is None
        only_the_mean = self.predictors == [dist.nodes[0]]
        return is_plain and only_the_mean and self.unknown.node not in variables(dist.nodes[1:])

    def _log_integrals(self, sets: list[tuple[Array, Array]], draws: Draws) -> Array:
        rows, powers = map(np.concatenate, zip(*sets, strict=True))
        sizes = [len(each) for each, _ in sets]
        starts, which = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sets)), sizes)
        effects, at = self.unknown.node, constant(self.owners[rows[starts]])
        own = [reshape(broadcast(x, effects.shape), (-1,)) for x in (effects, *self.conditional)]
        drawn, mu, sigma = draws.of([take_rows(x, at) for x in own])
        moves = push_forward(self.predictors, {effects: broadcast(constant(1.0), effects.shape)})
        at_rows = draws.of([take_rows(x, constant(rows)) for x in (*self.predictors, *moves)])
        if self._moves_a_normal_mean and len(rows) == len(sets) and (powers == 1).all():
            # In closed form, which holds however little noise there is.
            part, (mean, slope) = self.outcome.select(rows), at_rows
            y, noise = draws.of([broadcast(x, part.shape) for x in (part.node, part.dist.nodes[1])])
            spread = np.hypot(noise, slope * sigma)
            return _log_normal(y, mean + slope * (mu - drawn), spread)
        moved = {x: variable("predictor", (len(rows),)) for x in self.predictors}
        pieces = self._at_rows(rows, moved).pieces()
        nodes = [node for _, node in pieces]
        terms = BatchEvaluator(nodes, variables(nodes))
        order = np.argsort(np.hstack([np.arange(len(rows)) if e is None else e for e, _ in pieces]))

        def log_integrand(effect: Array) -> Array:
            shift, values = (effect - drawn)[:, which], dict(draws.values)
            for leaf, value, slope in zip(
                moved.values(), at_rows, at_rows[len(moved) :], strict=False
            ):
                values[leaf] = value + slope * shift
            by_row = np.hstack(terms(values, draws.size))[:, order] * powers
            prior = _log_normal(effect, mu, sigma)
            return np.nan_to_num(
                prior + np.add.reduceat(by_row, starts, 1), nan=-np.inf, neginf=-np.inf
            )

        return _integrate(log_integrand, drawn, sigma)

    def _at_rows(self, rows: Array, moved: dict[Node, Node]) -> Outcome:
        """Those rows of the outcome, with other nodes for their predictors."""

        def source(node: Node, axis: int) -> Node:
            return moved[node] if node in moved else take(node, constant(rows), axis)

        change = functools.partial(
            map_rows, change=source, length=len(rows), stop=moved.__contains__
        )
        dist = distribution_along(self.outcome, 0, lambda root, _: change(root))
        return replace(self.outcome.select(rows), dist=dist, weight=None)


def _log_normal(x: Array, mu: Array, sigma: Array) -> Array:
    return -0.5 * ((x - mu) / sigma) ** 2 - np.log(sigma * math.sqrt(math.tau))


def own_effects(joint: Joint, outcome: Outcome) -> Iterator[OwnEffects]:
    """Those of an outcome of the joint, the finest grouping first."""
    if len(outcome.batch_shape) != 1:
        return
    for unknown in sorted(joint.unknowns, key=lambda each: -each.node.size):
        if unknown.node.size < 2 or not has_gaussian_form(unknown.prior):
            continue
        if [each.name for each in users(joint, unknown)] != [outcome.name]:
            continue
        predictors = predictors_of(outcome.dist.nodes, [unknown.node])
        if not _enter_row_by_row(outcome, predictors, unknown.node):
            continue
        designs = [d for x in predictors if (d := sparse_design(x, [unknown.node])) is not None]
        rows, columns = np.hstack([(each.rows, each.columns) for each in designs])
        owners = np.full(int(outcome.batch_shape[0]), -1)
        owners[rows] = columns
        if (owners[rows] == columns).all() and (conditional := _given_the_others(unknown)):
            yield OwnEffects(unknown, outcome, predictors, owners, conditional)


def _given_the_others(unknown: Unknown) -> Sequence[Node]:
    """The mean and sd of each entry under its prior, if that is Normal: in a series, say."""
    x = unknown.node
    if type(unknown.prior) is Normal:
        return unknown.prior.nodes
    form = structure_of(unknown.prior).gaussian_form(x)
    if form is None or form.constraints is not None:
        return ()
    if not all(is_affine(each.residual, {x}) for each in form.quadratics):
        return ()
    try:
        matrix = normal_equations(form.quadratics, [x]).precision
    except TooDense:
        return ()
    diagonal = np.flatnonzero(matrix.pattern.rows == matrix.pattern.columns)
    rows, values = constant(matrix.pattern.rows[diagonal]), take(matrix.values, constant(diagonal))
    precision = Expr(reshape(scatter(values, rows, x.size), x.shape))
    [slope] = gradient(total([unknown.prior.symbolic.log_density(Expr(x)).node]), [x])
    return (Expr(x) + Expr(slope) / precision).node, (precision**-0.5).node


def _enter_row_by_row(outcome: Outcome, predictors: list[Node], effects: Node) -> bool:
    if any(each.shape != outcome.batch_shape for each in predictors):
        return False
    marked = {x: variable("predictor", x.shape) for x in predictors}
    rest = outcome.dist.map_graph(lambda nodes: substitute(nodes, marked))
    one = {x: variable("one row", (1,)) for x in marked.values()}

    def source(node: Node, axis: int) -> Node:
        return one.get(node) or take(node, constant(np.zeros(1, int)), axis)

    by_row = per_row_arguments(replace(outcome, dist=rest))
    left = [map_rows(x, source, 1) if x in by_row else x for x in rest.nodes]
    return one.keys().isdisjoint(variables(left))


@np.errstate(all="ignore")
def _integrate(log_integrand: Callable[[Array], Array], centre: Array, scale: Array) -> Array:
    """Newton steps by differences a whole `scale` wide, which suits skewed integrands too."""
    for _ in range(_MOST_NEWTON_STEPS):
        below, middle, above = (log_integrand(centre + side * scale) for side in (-1, 0, 1))
        curvature = np.nan_to_num(2 * middle - below - above, nan=np.inf, posinf=np.inf)
        step = np.clip(np.nan_to_num((above - below) / 2 / np.maximum(curvature, 0.25)), -4, 4)
        # Far too wide a difference says only that it is too wide.
        centre = centre + np.where(curvature < 25, step, 0) * scale
        scale = scale / np.clip(curvature, 0.25, 100) ** 0.4
        if np.mean((abs(step) > 0.3) | (abs(np.log(curvature)) > 0.7)) < 0.002:
            break
    terms = (
        np.stack([log_integrand(centre + x * scale) for x in _NODES]) + _LOG_WEIGHTS[:, None, None]
    )
    fine, coarse = log_sum_exp(terms), log_sum_exp(terms[::2]) + math.log(2)
    error = (abs(fine - coarse) + np.exp(terms[[0, -1]] - fine).sum(axis=0)).mean(axis=0)
    return np.where(error < _TOLERANCE, fine + np.log(scale), np.nan)
