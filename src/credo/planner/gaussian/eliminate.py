"""Integrate out a system: reduce its rows, then remove its effects, coefficients and scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.errors import ImproperPosteriorError, quoted_with_and
from credo.graph import Array, Node, constant, evaluate, gradient
from credo.graph.affine import dense_design
from credo.graph.ops import elementwise as ew
from credo.graph.ops.views import concatenate, zeros
from credo.model import Joint, Outcome
from credo.numerics.norms import ROUNDING, norm
from credo.planner.domains import finiteness
from credo.planner.gaussian import algebra
from credo.planner.gaussian.coefficients import (
    Coefficients,
    integrate_coefficients,
    pooled,
    undetermined,
)
from credo.planner.gaussian.conditional import Conditional, Laws
from credo.planner.gaussian.describe import describe
from credo.planner.gaussian.effects import GroupEffect, grouping_of, integrate_effects
from credo.planner.gaussian.rows import Reduced, SumOfSquares, merged, reduce_term
from credo.planner.gaussian.system import System
from credo.planner.gaussian.terms import is_gaussian
from credo.planner.gaussian.variance import CommonScale, common_scale
from credo.planner.plan import Declined, Plan, Rewrite
from credo.planner.reduced import integrated_out

RULE = "linear_gaussian"


def eliminate(plan: Plan, system: System, reasons: Sequence[str]) -> Rewrite | Declined:
    joint, terms, effects = plan.joint, system.all_terms, system.effects
    columns, grouping = system.columns, grouping_of(effects)
    first = len(system.coefficients) + len(system.mapped)
    with np.errstate(all="ignore"):
        reduced = {term: reduce_term(term, columns, grouping) for term in system.terms}
    for term, part in reduced.items():
        if not part.finite:
            return Declined(RULE, f"the mean of {term.source.name!r} is not finite")
    observed = merged([part for t, part in reduced.items() if isinstance(t.source, Outcome)])
    parts = observed + [part for t, part in reduced.items() if not isinstance(t.source, Outcome)]
    common, scaled = _common_scale(plan, system), parts
    if common:
        parts, effects = [part.unscaled() for part in parts], tuple(map(_unscaled, effects))

    between: list[SumOfSquares] = []
    blocks = [part.within for part in parts]
    logs, solved = [part.log_normaliser() for part in parts], None
    if effects:
        rows = parts if effects[0].prior else merged(parts)
        blocks = [part.within for part in rows]
        solved, between, log_factor = integrate_effects(effects, rows, columns)
        blocks, logs = blocks + between, [*logs, log_factor]
    blocks = pooled(blocks)
    coefficients = _coefficients(system, blocks, columns.vector(first))
    logs.append(coefficients.log_factor)

    scale, removed = None, set(system.removed)
    if common:
        removed_per_scale = sum(node.size for node in removed) / common.unknown.node.size
        if common.unknown.shape:
            counts, misfit = _by_group(common, system, scaled, between)
        else:
            counts, misfit = np.array(sum(t.count for t in terms)), evaluate(coefficients.misfit)
            size = norm(np.concatenate([block.matrix[..., -1].ravel() for block in blocks]))
            misfit = misfit * (np.sqrt(misfit) > ROUNDING * size)
        scale, log_mass = common.integrate(counts - removed_per_scale, misfit)
        log_integral = algebra.added(logs) + log_mass
        removed.add(common.unknown.node)
    else:
        log_integral = algebra.added(logs) - 0.5 * coefficients.misfit
        for part in parts:
            log_integral = ew.guard(log_integral, part.valid())
        log_integral = ew.guard(log_integral, finiteness(system.kept_atoms, joint))

    priors = Joint(
        tuple(u for u in joint.unknowns if u.node in removed),
        factors=common.factors if common else (),
        coords=joint.coords,
    )
    shared = tuple(u.node for u in system.coefficients)
    details = Conditional(
        columns, shared, first, coefficients, solved, scale,
        priors, tuple(observed), grouping, log_integral,
    )  # fmt: skip
    laws = Laws(details)
    outcomes = [term.source for term in terms if isinstance(term.source, Outcome)]
    left = integrated_out(joint, [*priors.in_density, *outcomes], log_integral)
    description = describe(system, details, laws, reasons)
    rule = "normal_inverse_gamma" if common else RULE
    return Rewrite(rule, description, left, tuple(details.restores()), laws, details)


def _common_scale(plan: Plan, system: System) -> CommonScale | None:
    """One conjugate scale for everything, or one for each of some independent groups."""
    if system.kept_atoms or system.has_unknown_maps:
        return None
    common = common_scale(plan.joint, system.all_terms, plan.keep)
    if common is None or not common.unknown.shape:
        return common
    grouping = grouping_of(system.effects)
    if system.coefficients or grouping.count != common.unknown.node.size:
        return None
    for term in system.terms:
        if not grouping.touches(term) or (term.scale.which != grouping.groups(term)).any():
            return None
    for effect in system.effects:
        if prior := effect.prior:
            which = np.broadcast_to(prior.scale.which, prior.rows)[effect.layout.order]
            if (which != np.arange(grouping.count)[:, None]).any():
                return None
    return common


def _by_group(
    common: CommonScale, system: System, parts: list[Reduced], between: list[SumOfSquares]
) -> tuple[Array, Array]:
    """Each group's number of rows, its prior's included, and its sum of squares."""
    counts = np.sum([part.counts for part in parts], axis=0)
    counts += sum(effect.layout.width for effect in system.effects if effect.prior)
    node, one = common.unknown.node, constant(np.ones(1))
    blocks = [part.within for part in parts]
    blocks += [replace(b, scale=(b.scale or one) * ew.power(node, common.power)) for b in between]
    # The sum is that of misfit / scale² over the groups, so its gradient at 1 tells them apart.
    (slopes,) = gradient(algebra.added(b.weighted(b.residual(one)) for b in blocks), [node])
    return counts, evaluate(slopes, {node: np.ones(node.shape)}) / (-2 * common.power)


def _unscaled(effect: GroupEffect) -> GroupEffect:
    prior = effect.prior
    return replace(effect, prior=prior and replace(prior, scale=replace(prior.scale, base=None)))


def _coefficients(system: System, blocks: list[SumOfSquares], kept: Node) -> Coefficients:
    unknowns = system.coefficients
    sizes = [u.node.size for u in unknowns]
    size, rows = sum(sizes), sum(term.count for term in system.terms)
    scaled, spread = _mapped_matrix(system), None
    if scaled is not None and not scaled.varies:  # A known map joins the coefficients' columns.
        spread, scaled = np.vstack([np.eye(size), evaluate(scaled)]), None
        blocks = [
            replace(b, matrix=np.concatenate([mine @ spread, others], -1))
            for b in blocks
            for mine, others in [np.split(b.matrix, [len(spread)], -1)]
        ]
    if not all(map(is_gaussian, unknowns)):
        free = np.split(undetermined(blocks, size), np.cumsum(sizes)[:-1])
        names = [
            u.name for u, at in zip(unknowns, free, strict=True) if at.any() and not is_gaussian(u)
        ]
        if names:
            raise ImproperPosteriorError(
                f"The posterior is improper: the prior of {quoted_with_and(names)} is flat, along "
                "a direction that the data do not determine (there are too few rows, or predictors "
                "are collinear).\n  Use a proper prior, such as a wide Normal, or drop a term."
            )
    rescaled = {term.value for term in system.terms if term.scale_variables}
    rescaled.update(system.mapped.values() if scaled else ())
    steady = np.repeat(np.array([u.node not in rescaled for u in unknowns], bool), sizes)
    found = integrate_coefficients(blocks, steady, scaled, kept, rows)
    if spread is None:
        return found
    mean = algebra.applied(constant(spread), found.mean)
    return replace(found, mean=mean, basis=spread @ found.basis)


def _mapped_matrix(system: System) -> Node | None:
    """The mapped atoms, one below the other, as a matrix times all the coefficients."""
    leaves = [unknown.node for unknown in system.coefficients]
    rows = [
        concatenate(
            [dense_design(atom, [u]) if u is node else zeros((atom.size, u.size)) for u in leaves],
            1,
        )
        for atom, node in system.mapped.items()
    ]
    return concatenate(rows) if rows else None
