"""`load`: read a saved fit, and plan its model again."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from credo.distributions import Distribution
from credo.errors import CredoError
from credo.graph import plain
from credo.inference.fit import fit_joint, warn_if_unreliable
from credo.inference.fitted import HEED_KEEP
from credo.inference.posterior import Posterior
from credo.inference.routes import exact
from credo.inference.routes.choice import make_plan
from credo.inference.saving.contents import Contents
from credo.inference.saving.table import StoredTable, revived_table
from credo.inference.saving.without_rows import marginals_without_rows
from credo.inference.settings import NUTS, SAMPLERS, VI, Settings
from credo.inference.update import CARRIED
from credo.planner import Plan, Rewrite, apply_rules
from credo.planner.reparam import remove_funnels
from credo.results.approximation import Approximation
from credo.results.files import PathLike
from credo.results.result import Result
from credo.results.storage import Reader, built, expect, opened

_OPTIONS: dict[str, type[NUTS | VI]] = {"nuts": NUTS, "vi": VI}


@dataclass(frozen=True, eq=False)
class _LoadedPlan(Plan):
    """Explains the fit as it was made, whatever today's rules would do."""

    explanation: tuple[str, ...] = ()

    def explain(self) -> list[str]:
        return list(self.explanation)


def load(path: PathLike) -> Posterior:
    """A posterior from a file that `post.save` wrote. No code in the file, or named by it, runs."""
    with opened(path) as (document, arrays):
        reader = Reader(document["nodes"], arrays)
        fit = reader.fields(Contents, document)
        stored = expect(document["laws"], dict).items()
        laws = {name: None if x is None else reader.read(x, Distribution) for name, x in stored}
        method = fit.method if fit.options is None else built(_OPTIONS[fit.method], fit.options)
        settings = built(Settings, {"method": method, **fit.settings})
        _check_draws(fit, settings)
        recipe = None
        if fit.recipe is not None:  # Formulas lie above this package, and load only if needed.
            recipe = importlib.import_module("credo.formulas").Recipe.from_dict(fit.recipe)
            if "table" in document:
                recipe = recipe.with_rows(
                    revived_table(reader.read(document["table"], StoredTable))
                )
        plan, result = _resume(fit, settings, laws)
        posterior = Posterior(plan, result, settings, recipe, fit.hyperparameters)
        if not fit.has_rows:
            posterior.marginals = marginals_without_rows(posterior, fit.draws, laws)
    return warn_if_unreliable(posterior)


def _check_draws(fit: Contents, settings: Settings) -> None:
    joint, lead = fit.model, (settings.chains, settings.draws)
    shapes = {each.name: plain(each.shape) for each in (*joint.unknowns, *joint.derived)}
    absent = [unknown.name for unknown in joint.unknowns if unknown.name not in fit.draws]
    if settings.keep and fit.route in HEED_KEEP:
        absent = [name for name in settings.keep if name not in fit.draws]
    if (
        (absent and (fit.draws or fit.route != "exact" or not fit.has_rows))
        or any(draws.shape != (*lead, *shapes[name]) for name, draws in fit.draws.items())
        or any(column.shape != lead for column in fit.statistics.values())
    ):
        raise ValueError("its draws do not fit its model")


def _resume(
    fit: Contents, settings: Settings, laws: Mapping[str, Distribution | None]
) -> tuple[Plan, Result]:
    """Plan again, and find again the laws that are cheap to. Failing that, the draws answer."""
    joint, route = fit.model, fit.route
    unknowns = [unknown.name for unknown in joint.unknowns]
    result = Result(
        route,
        fit.notes,
        fit.diagnostics,
        {name: draws for name, draws in fit.draws.items() if settings.keep or name in unknowns},
        {name: law for name, law in laws.items() if name in unknowns and law is not None},
        fit.independent,
        fit.statistics,
        fit.log_integral,
        fit.approximation,
    )
    if unknowns and not result.draws:
        again = fit_joint(joint, settings)
        plan, result = again.plan, replace(again.result, diagnostics=result.diagnostics)
        result = replace(result, notes=fit.notes) if again.method == route else again.result
    else:
        plan = Plan(joint, settings.route)
        with contextlib.suppress(CredoError):
            plan, result = _solved_again(fit, settings, result)
    if isinstance(result.details, Approximation):
        if not _was_rewritten(fit):  # Whatever today's rules would do, q is over every unknown.
            plan = Plan(joint, settings.route)
        elif not plan.rewrites:  # The factor is not over the model's own coordinates.
            result = replace(result, details=replace(result.details, cholesky=None))
    return _LoadedPlan(**vars(plan), explanation=tuple(fit.explanation)), result


def _was_rewritten(fit: Contents) -> bool:
    return not all(step.startswith("Declined ") for step in fit.explanation)


def _solved_again(fit: Contents, settings: Settings, result: Result) -> tuple[Plan, Result]:
    joint, route, small = fit.model, fit.route, fit.condensed
    if small is not None:
        step = Rewrite(CARRIED, "Sufficient statistics stood in for the rows.", small)
        plan = Plan(joint, "exact", rewrites=(step, *apply_rules(Plan(small, "exact")).rewrites))
    elif fit.has_rows:
        plan = make_plan(joint, settings)
    else:
        return Plan(joint, settings.route), result
    # Today's rules may have a closed form for what was tabulated.
    if route == "exact" or (route == "quadrature" and not plan.joint.unknowns):
        return plan, replace(result, laws={**result.laws, **exact.solve(plan, settings).laws})
    if route == "quadrature":
        from credo.inference.routes import quadrature

        found = quadrature.solve(plan, settings)
        if found.diagnostics.ok or not result.diagnostics.ok:
            draws = {**found.draws, **result.draws}
            return plan, replace(
                found, notes=result.notes, diagnostics=result.diagnostics, draws=draws
            )
    elif route in (*SAMPLERS, "vi") and not settings.as_written:
        plan = remove_funnels(plan)
    return plan, result
