"""`post.update`: the posterior after further rows, equal to one fit on all of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from credo.errors import quoted
from credo.graph import Array, evaluate, walk
from credo.graph.lengths import suggests_length
from credo.inference.fit import fit_joint
from credo.inference.fitted import Fit
from credo.inference.settings import Data
from credo.inference.weights import weight_cautions
from credo.model import Factor, Joint, checks
from credo.model.joint import graphs_of
from credo.model.redacted import needs_redacted
from credo.model.rows import append_rows, read_rows
from credo.planner.plan import Plan, Rewrite

CARRIED = "earlier_posterior"
_MOST_WIDENINGS = 6


def update(posterior: Fit, data: Data, censored: Mapping[str, ArrayLike]) -> Fit:
    checks.check_row_orders(censored, data)
    updated = _with_defaults_widened(_with_rows(posterior, data, censored))
    updated = updated.noting(cautions=_counts_left_behind(posterior, updated))
    if (fixed := posterior.hyperparameters) is not None:
        caution = (
            f"Empirical Bayes fixed {quoted(fixed)} from the earlier rows alone, and "
            "intervals leave out the uncertainty in those values. To estimate them from all the "
            "rows, call cr.empirical_bayes again."
        )
        updated = updated.given_hyperparameters(fixed).noting(cautions=[caution])
    return updated


def _with_defaults_widened(fit: Fit) -> Fit:
    """A regression's defaults were scaled to its first rows, and later ones may outgrow them."""
    for _ in range(_MOST_WIDENINGS):
        if fit.recipe is None or (wider := fit.recipe.widened(fit)) is None:
            return fit
        fit = fit_joint(wider[0], replace(fit.settings, init={}), wider[1])
    problem = (
        "The default priors were scaled to the first rows, and stay too narrow for the new ones. "
        "Call cr.regression on all the rows, or give your own priors."
    )
    return fit.noting([problem])


def _counts_left_behind(before: Fit, after: Fit) -> list[str]:
    """The length of a NumPy array leaves no trace in a model but the number itself."""
    pairs = zip(before.joint.outcomes, after.joint.outcomes, strict=False)
    counts = {int(old.shape[0]) for old, new in pairs if old.shape not in ((), new.shape)}
    nodes = () if before.recipe else walk(graphs_of(before.joint.in_density))
    return [
        f"The model holds the plain number {number:.6g}, which the update keeps. If it was "
        f"computed from the count of the {count} earlier rows, fit the model again."
        for number in {abs(node.literal) for node in nodes if node.literal}
        for count in counts
        if suggests_length(number, count)
    ]


def _with_rows(posterior: Fit, data: Data, censored: Mapping[str, ArrayLike]) -> Fit:
    recipe = posterior.recipe
    if recipe is not None:
        data, recipe = recipe.observations(data)
    appended = append_rows(read_rows(posterior.joint, data, "append"), censored)
    carried = None if appended.added is None else as_prior(posterior.plan)
    if carried is None or appended.added is None or _rows_are_sharper(posterior):
        settings = replace(posterior.settings, init=_warm_start(posterior, appended.joint))
        return fit_joint(appended.joint, settings, recipe)
    small = replace(carried, outcomes=(*carried.outcomes, *appended.added))
    fitted = fit_joint(small, posterior.settings)
    before = posterior.diagnostics
    step = Rewrite(
        CARRIED, f"The posterior from {before.rows_used} earlier rows served as the prior.", small
    )
    diagnostics = replace(
        fitted.diagnostics,
        cautions=tuple(
            dict.fromkeys(fitted.diagnostics.cautions + weight_cautions(appended.joint))
        ),
        rows_used=before.rows_used + sum(outcome.events_used for outcome in appended.added),
        rows_given=before.rows_given + sum(int(np.prod(o.batch_shape)) for o in appended.added),
    )
    plan = replace(fitted.plan, original=appended.joint, rewrites=(step, *fitted.plan.rewrites))
    result = replace(fitted.result, diagnostics=diagnostics)
    fit = Fit(plan, result, posterior.settings, recipe)
    return fit if recipe is None else recipe.checked(fit)


def _rows_are_sharper(posterior: Fit) -> bool:
    """Whether the earlier rows are at hand, and hold digits that their summary has lost."""
    rounded = any(rewrite.details.loses_digits() for rewrite in posterior.plan.rewrites)
    return rounded and not any(needs_redacted(o.node) for o in posterior.joint.outcomes)


def as_prior(plan: Plan) -> Joint | None:
    """A joint equal to the plan's original whose size is free of its rows, if there is one."""
    if plan.joint.unknowns:
        return None
    parts = []
    for rewrite in plan.rewrites:
        if rewrite.rule != CARRIED:
            if (part := rewrite.details.posterior()) is None:
                return None
            parts.append(part)
    evidence = Factor("earlier rows", plan.joint.log_density(), ())
    return Joint(
        tuple(unknown for part in reversed(parts) for unknown in part.unknowns),
        tuple(outcome for part in parts for outcome in part.outcomes),
        (evidence, *(factor for part in parts for factor in part.factors)),
        coords=plan.original.coords,
    )


def _warm_start(posterior: Fit, joint: Joint) -> dict[str, Array]:
    """An earlier draw, for the routes that need a start, unless the new rows rule it out."""
    conjugate = posterior.settings.vi.family == "conjugate"
    if posterior.method in ("exact", "quadrature") or conjugate or posterior.settings.keep:
        return {}
    values = posterior.values
    if any(unknown.node not in values for unknown in joint.unknowns):
        return {}
    point = {unknown.node: values[unknown.node][-1] for unknown in joint.unknowns}
    if not np.isfinite(evaluate(joint.log_density(), point)):
        return {}
    return {u.name: point[u.node] for u in joint.unknowns if not u.support.discrete}
