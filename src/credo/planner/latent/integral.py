"""Integrate a latent block out of a model with Gaussian outcomes."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions import Normal
from credo.errors import quoted_with_and
from credo.graph import (
    Array,
    Expr,
    Node,
    evaluate_all,
    substitute,
    total,
    variable,
    variables,
    walk,
)
from credo.graph.affine import Forms, Piece, linear_form
from credo.graph.flat import flatten_nodes
from credo.graph.node import is_known
from credo.graph.ops import elementwise as ew
from credo.graph.sparse import SparsePositive, TooDense
from credo.graph.sparse.operations import SCATTERED, SparseOp
from credo.graph.sparse.quadratic import sum_of_squares
from credo.graph.transform import folded
from credo.model import Joint, Outcome
from credo.planner.coordinates import Coordinates
from credo.planner.details import Coefficients
from credo.planner.domains import ranges_of, validity
from credo.planner.gaussian.entries import integrate_entries
from credo.planner.latent.block import LatentBlock, find_block
from credo.planner.latent.conditional import SparseConditional
from credo.planner.latent.field import gaussian_field
from credo.planner.plan import Declined, Plan, Restore, Rewrite
from credo.planner.reduced import integrated_out
from credo.planner.tuning import (
    FEWEST_EFFECTS,
    FEWEST_ROWS_TO_REDUCE,
    GRADIENTS_PER_FACTORISATION,
    MOST_FACTORISED,
    MOST_HYPERPARAMETERS,
)
from credo.planner.usage import discrete_unknowns

RULE = "linear_gaussian"


@dataclass(frozen=True, eq=False)
class SparseIntegral:
    """A plan's block, and what decides whether integrating it out pays."""

    plan: Plan
    block: LatentBlock

    @functools.cached_property
    def _pieces(self) -> list[tuple[Piece, int]]:
        """Those of the outcomes' means, each with its number of rows."""
        residuals, forms = [each.residual for each in self.block.likelihoods], Forms()
        return [(p, x.size) for x in residuals for p in linear_form(x, forms) if p.atom.varies]

    @functools.cached_property
    def effects(self) -> set[str]:
        """The names of the long unknowns of which each row sees only a few entries."""
        seen = set(variables(p.atom for p, _ in self._pieces if not p.same_entries_in_each_row))
        long = (u for u in self.block.latents if u.node.size >= FEWEST_EFFECTS)
        return {unknown.name for unknown in long if unknown.node in seen}

    @functools.cached_property
    def scalars_left(self) -> int:
        return Coordinates(replace(self.block.joint, unknowns=self.block.hyperparameters)).size

    @functools.cached_property
    def is_mixed_model(self) -> bool:
        """Whether the rest is a few scales, correlations and coefficients, seen by no other rows.

        Any other unknown in a mean, such as a frequency or a loading, may well make several modes.
        """
        block, leaves = self.block, set(self.block.leaves)
        if self.scalars_left > MOST_HYPERPARAMETERS or block.joint.factor_terms("likelihood"):
            return False
        if any(o.events_used and o not in block.outcomes for o in block.joint.outcomes):
            return False
        ranges = ranges_of(block.joint)
        for atom in (piece.atom for piece, _ in self._pieces if piece.atom.args):
            below = walk([atom], lambda node: is_known(node) or node.op is ew.exp)
            if atom.size > 4 * sum(node.size for node in leaves.intersection(below)):
                return False
            others = (node for node in below if node in ranges and node not in leaves)
            supports = ((ranges[node], block.joint.unknown_of[node].support) for node in others)
            if any(own.low == -np.inf and support.event_ndim < 2 for own, support in supports):
                return False
        return True

    @property
    def is_weighted(self) -> bool:
        """Whether importance sampling will take what is left, in some hundreds of evaluations."""
        return self.plan.method == "auto" and self.scalars_left > 1 and self.is_mixed_model

    @property
    def _coefficients(self) -> tuple[Node, ...]:
        """What importance sampling can draw along with the scales, so that the effects may wait."""
        block, declared = self.block, self.plan.original.unknown_of
        found = [u.node for u in block.latents if u.node in declared and u.name not in self.effects]
        few = sum(node.size for node in found) <= min(MOST_FACTORISED, block.size / 2)
        return tuple(found) if few and self.is_weighted and not block.constraints else ()

    def improves_on(self, removed: Collection[Node]) -> bool:
        """Whether to go ahead, if dense algebra can integrate out these unknowns."""
        left = [self.plan.joint.unknown_of[n] for n in self.block.values if n not in removed]
        if not left:
            return False
        if self.plan.method in ("exact", "quadrature") or not self.scalars_left:
            return True
        if self.is_weighted:  # With one basis for most of them, a sampler has little left to do.
            return bool(self.effects) or 2 * sum(u.node.size for u in left) > self.block.size
        return any(unknown.name in self.effects for unknown in left)

    def by_entries(self) -> Rewrite | None:
        """A sampler takes many gradients, so beside a single set of effects it keeps the rest."""
        joint, needs_all = self.plan.joint, self.plan.method in ("exact", "quadrature")
        if needs_all or self.is_weighted or self.scalars_left <= 2 or len(self.effects) != 1:
            return None
        return integrate_entries(joint[next(iter(self.effects))], joint)

    def rewrite(self) -> Rewrite | Declined:
        block = self.block
        names = quoted_with_and([unknown.name for unknown in block.latents])
        few = self._coefficients
        final = np.flatnonzero(
            np.repeat([x in few for x in block.leaves], [x.size for x in block.leaves])
        )
        try:
            field = gaussian_field(
                block.quadratics, block.leaves, block.constraints, final.tolist()
            )
        except TooDense:
            return Declined(RULE, f"the precision of {names} together is too large to factorise")
        if not self._pays(field.precision):
            return Declined(RULE, f"factorising the precision of {names} costs more than it saves")
        trial = _some_point(block.joint.without(block.latents))
        if not field.is_accurate_at(trial):
            return Declined(RULE, f"the precision of {names} together is close to singular")

        # The joint density at the conditional mean keeps every constant and condition, and its
        # residuals lose none of the digits that a difference of two quadratic forms would.
        at_mean = field.split(field.mean)
        near = trial | dict(zip(at_mean, evaluate_all([*at_mean.values()], trial), strict=True))
        by_rows = {o: total([term for _, term in o.pieces()]) for o in block.outcomes}
        likelihood = total([_without_rows(o, near) or term for o, term in by_rows.items()])
        shortfall = likelihood - total([*by_rows.values()])
        height, shortfall = substitute([self._log_prior() + likelihood, shortfall], at_mean)
        log_integral = height + field.log_volume()

        noise, drawn = (variable(name, field.shift.shape) for name in ("noise", "latents"))
        first = None
        if few:
            mean, lower = map(folded, field.marginal(final))
            sources = {drawn: field.draw_given(final, flatten_nodes(few), noise)}
            first = Coefficients(few, mean, lower, sources)
        details = SparseConditional(field, block.values, shortfall, self.is_mixed_model, first)
        values = substitute(list(block.values.values()), field.split(drawn))
        restores = Restore(noise, Normal(0.0, 1.0)), Restore(drawn, field.draw(noise))
        pattern = field.precision.pattern
        text = f"integrated out {names} exactly, by a sparse Cholesky factor of order {pattern.n}"
        if given := [node.attrs["name"] for node in variables([log_integral])]:
            text += f", given {quoted_with_and(given)}"
        rule = "gaussian_entries" if len(pattern.rows) == pattern.n else RULE
        smaller = integrated_out(block.joint, block.latents + block.outcomes, folded(log_integral))
        steps = *restores, *map(Restore, block.values, values)
        return Rewrite(rule, f"{text}.", smaller, steps, details=details)

    def _log_prior(self) -> Node:
        block, joint = self.block, self.plan.joint
        log_prior = total([u.prior.log_density_inside(Expr(u.node)) for u in block.latents])
        moved = (
            joint.unknown_of[node] for node, value in block.values.items() if value is not node
        )
        for valid in substitute(
            [validity(unknown.prior, joint) for unknown in moved], block.values
        ):
            log_prior = ew.guard(log_prior, valid)
        return log_prior

    def _pays(self, precision: SparsePositive) -> bool:
        """Compare with a gradient in all the unknowns. Only a sampler has the choice."""
        values, pattern = precision.values, precision.pattern
        if self.plan.method in ("exact", "quadrature") or self.plan.keep or not values.varies:
            return True
        steps = (node for node in walk([values], is_known) if node.varies)
        cost = sum(n.op.work(n) for n in steps if isinstance(n.op, SparseOp)) / SCATTERED
        cost += pattern.cost + pattern.size
        gradient = sum(len(p.index) * rows for p, rows in self._pieces) / 2 + 10 * self.block.size
        few = self.scalars_left <= 1 or self.is_weighted
        return cost <= GRADIENTS_PER_FACTORISATION[few] * gradient


def sparse_integral(plan: Plan) -> SparseIntegral | None:
    """A sum over discrete unknowns would have to repeat the factorisation for every state."""
    block = plan.sparse and not discrete_unknowns(plan.joint) and find_block(plan)
    return SparseIntegral(plan, block) if block and block.likelihoods else None


def _some_point(joint: Joint) -> dict[Node, Array]:
    """Values in the supports, with no correlation at zero."""
    coordinates = Coordinates(joint)
    free = {node: np.full(node.shape, 0.1) for node in coordinates.free}
    values = coordinates.values
    return dict(zip(values, evaluate_all([*values.values()], free), strict=True))


def _without_rows(outcome: Outcome, near: Mapping[Node, Array]) -> Node | None:
    """The log likelihood of Normal rows with one scale is that of as many at their mean square."""
    used = outcome.used()
    if type(used.dist) is not Normal or used.weight is not None:
        return None
    (mu, sigma), rows = used.dist.nodes, used.node.size
    if sigma.size > 1 or not sigma.varies or rows < FEWEST_ROWS_TO_REDUCE:
        return None
    residual = used.node - mu
    if sum(atom.size for atom in {piece.atom for piece in linear_form(residual)}) > rows:
        return None
    typical = ew.sqrt(sum_of_squares(residual, near) / rows)
    return rows * total([Normal(0.0, Expr(sigma)).log_density_inside(Expr(typical))])
