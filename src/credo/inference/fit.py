"""`fit`: plan, take a route, and check the answer."""

from __future__ import annotations

import importlib
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from credo.errors import InferenceWarning, ModelError
from credo.inference.posterior import Posterior
from credo.inference.settings import Settings, Stopwatch, entropy_of
from credo.model import Joint, Model
from credo.planner import Plan, apply_rules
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
    starts = {node.attrs["name"]: value for node, value in joint.point(init or {}).items()}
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
        plan = _plan(joint, settings)
    with clock("solve"):
        result = _solve(plan, settings)
    observed = [outcome for outcome in joint.outcomes if outcome.observed]
    diagnostics = replace(
        result.diagnostics,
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
    if settings.route not in ("auto", "exact"):
        while plan.rewrites and not plan.joint.unknowns:
            plan = replace(plan, rewrites=plan.rewrites[:-1], declined=())
    return plan


def _route(name: str) -> Any:
    return importlib.import_module(f"credo.inference.routes.{name}")


def _solve(plan: Plan, settings: Settings) -> Result:
    route = settings.route
    if route == "auto":
        route = "nuts" if plan.joint.unknowns else "exact"
    elif route != "exact" and not plan.joint.unknowns:
        raise ModelError(f"The model has no unknowns, so there is nothing for {route!r} to do.")
    return _route(route).solve(plan, settings)
