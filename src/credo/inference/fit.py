"""`fit`: plan, take a route, and check the answer."""

from __future__ import annotations

import importlib
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from credo.engines.starts import check_start
from credo.errors import InferenceWarning, ModelError
from credo.inference.posterior import Posterior
from credo.inference.settings import Settings, Stopwatch, entropy_of
from credo.model import Joint, Model
from credo.planner import Declined, Plan, apply_rules
from credo.planner.effects import remove_funnels
from credo.planner.propriety import check_propriety
from credo.results.result import Result

_METHODS = ("auto", "exact", "quadrature", "nuts", "vi", "laplace")


def fit(
    model: Model,
    method: Any = "auto",
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Any = None,
    init: Mapping[str, Any] | None = None,
    threads: int | None = None,
    rewrite: bool = True,
    progress: bool | None = None,
) -> Posterior:
    """The posterior of `model`, by the cheapest route that is right.

    `method` is "auto", "exact", "quadrature", "nuts", "vi", "laplace", or an options object such
    as `NUTS(target_accept=0.9)`. "auto" never approximates. `init` gives starting values by name,
    and `rewrite=False` runs the model exactly as written. A seed gives the same draws for any
    number of `threads`.
    """
    joint = joint_of(model)
    point = joint.point(init or {})
    check_start(joint, point)
    starts = {node.attrs["name"]: value for node, value in point.items()}
    settings = Settings(method, draws, chains, entropy_of(seed), starts, threads, rewrite, progress)
    return warn_if_unreliable(fit_joint(joint, settings, model.recipe))


def joint_of(model: Any) -> Joint:
    if not isinstance(model, Model):
        raise ModelError(f"Expected a cr.Model, not {type(model).__name__}.")
    return model.joint


def warn_if_unreliable(posterior: Posterior) -> Posterior:
    """Call this from a public verb, so that the warning points at the user's line."""
    if not posterior.diagnostics.ok:
        warnings.warn(str(posterior.diagnostics), InferenceWarning, stacklevel=3)
    return posterior


def fit_joint(joint: Joint, settings: Settings, recipe: Any = None) -> Posterior:
    if settings.route not in _METHODS:
        raise ModelError(f"method must be one of {', '.join(_METHODS)}, not {settings.method!r}.")
    clock = Stopwatch()
    with clock("plan"):
        cautions = check_propriety(joint)
        plan = _plan(joint, settings)
    with clock("solve"):
        plan, result = _solve(plan, settings)
    observed = [outcome for outcome in joint.outcomes if outcome.observed]
    diagnostics = replace(
        result.diagnostics,
        # A closed form that exists is proper, whatever the checks could not prove.
        cautions=result.diagnostics.cautions + (() if result.method == "exact" else cautions),
        rows_used=sum(outcome.events_used for outcome in observed),
        rows_given=sum(math.prod(outcome.batch_shape) for outcome in observed),
        seconds={"plan": clock.seconds["plan"], **(result.diagnostics.seconds or clock.seconds)},
    )
    return Posterior(plan, replace(result, diagnostics=diagnostics), settings, recipe)


def _plan(joint: Joint, settings: Settings) -> Plan:
    """Rewrite for the method. A forced engine gets something to run on."""
    plan = Plan(joint, settings.route)
    if not settings.rewrite or getattr(settings.method, "as_written", False):
        return plan
    plan = apply_rules(plan)
    if settings.route in ("auto", "exact"):
        return plan
    while plan.rewrites and not plan.joint.unknowns:
        if all(unknown.support.discrete for unknown in joint.unknowns):
            raise ModelError(
                f"Every unknown is discrete and was summed out, which leaves {settings.route!r} "
                "nothing to do. Use method='auto'."
            )
        plan = replace(plan, rewrites=plan.rewrites[:-1], declined=())
    return plan


def _route(name: str) -> Any:
    return importlib.import_module(f"credo.inference.routes.{name}")


def _solve(plan: Plan, settings: Settings) -> tuple[Plan, Result]:
    route, unknowns = settings.route, plan.joint.unknowns
    if route == "exact" or (route == "auto" and not unknowns):
        return plan, _route("exact").solve(plan, settings)
    if not unknowns:
        raise ModelError(f"The model has no unknowns, so there is nothing for {route!r} to do.")
    as_written = not settings.rewrite or getattr(settings.method, "as_written", False)
    discrete = [unknown.name for unknown in unknowns if unknown.support.discrete]
    if discrete and not getattr(settings.method, "takes_discrete", False):
        reasons = "".join(f"\n  {each.rule}: {each.reason}" for each in plan.declined)
        raise ModelError(
            f"{', '.join(map(repr, discrete))} is discrete, so it must be summed out, but "
            + ("the model is to run as written." if as_written else f"that failed.{reasons}")
        )
    if route == "auto":
        route, reason = "nuts", _route("quadrature").declines(plan)
        if reason is None:
            result = _route("quadrature").solve(plan, settings)
            if result.diagnostics.ok:
                return plan, result
            reason = result.diagnostics.problems[0].split(". ")[0]
        plan = replace(plan, declined=(*plan.declined, Declined("quadrature", reason)))
    if route in ("nuts", "vi") and not as_written:
        plan = remove_funnels(plan)
    return plan, _route(route).solve(plan, settings)
