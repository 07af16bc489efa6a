"""`fit`: plan, take a route, and check the answer."""

from __future__ import annotations

import importlib
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from credo.distributions.series.base import Series
from credo.engines.resources import Resources
from credo.engines.starts import check_start
from credo.errors import InferenceWarning, ModelError
from credo.inference.memory import require_room
from credo.inference.posterior import Posterior
from credo.inference.settings import Settings, Stopwatch, entropy_of, executor_of, require_count
from credo.model import Joint, Model, Outcome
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
    keep: str | Sequence[str] | None = None,
    thin: int = 1,
    executor: Any = None,
    device: str = "cpu",
) -> Posterior:
    """The posterior of `model`, by the cheapest route that is right.

    `method` is "auto", "exact", "quadrature", "nuts", "vi", "laplace", or an options object such
    as `NUTS(target_accept=0.9)`. "auto" never approximates. `init` gives starting values by name,
    and `rewrite=False` runs the model exactly as written. A seed gives the same draws for any
    number of `threads`, and on any `executor` that the chains are sent to.

    To save memory, `keep` names the only quantities to store, and `thin` stores one of each so
    many `draws`. `device="gpu"` evaluates the gradients with JAX.
    """
    joint = joint_of(model)
    point = joint.point(init or {})
    check_start(joint, point)
    starts = {node.attrs["name"]: value for node, value in point.items()}
    require_count("draws", draws)
    require_count("thin", thin)
    if thin > draws:
        raise ModelError(f"thin={thin} would store none of the {draws} draws. Raise draws.")
    settings = Settings(
        method, draws // thin, chains, entropy_of(seed), starts, threads, rewrite, progress,
        _kept_names(joint, keep), thin, device,
    )  # fmt: skip
    return warn_if_unreliable(fit_joint(joint, settings, model.recipe, executor_of(executor)))


def _kept_names(joint: Joint, keep: Any) -> tuple[str, ...] | None:
    if keep is None:
        return None
    names = [each.name for each in (*joint.unknowns, *joint.derived)]
    wanted = list(keep) if isinstance(keep, list | tuple | set | frozenset) else [keep]
    if not wanted or not all(isinstance(name, str) and name in names for name in wanted):
        raise ModelError(f"keep must list some of {', '.join(map(repr, names))}, not {keep!r}.")
    return tuple(name for name in names if name in wanted)


def joint_of(model: Any) -> Joint:
    if not isinstance(model, Model):
        raise ModelError(f"Expected a cr.Model, not {type(model).__name__}.")
    return model.joint


def warn_if_unreliable(posterior: Posterior) -> Posterior:
    """Call this from a public verb, so that the warning points at the user's line."""
    if not posterior.diagnostics.ok:
        warnings.warn(str(posterior.diagnostics), InferenceWarning, stacklevel=3)
    return posterior


def fit_joint(
    joint: Joint, settings: Settings, recipe: Any = None, executor: Any = None
) -> Posterior:
    if settings.route not in _METHODS:
        raise ModelError(f"method must be one of {', '.join(_METHODS)}, not {settings.method!r}.")
    if settings.device != "cpu":
        importlib.import_module("credo.engines.jax_graph").find_device(settings.device)
        if executor is not None:
            raise ModelError("The chains share one device, so they cannot go to an executor too.")
    clock = Stopwatch()
    with clock("plan"):
        cautions = check_propriety(joint)
        plan = _plan(joint, settings)
    with clock("solve"), Resources(settings.threads, settings.device, settings.chains, executor):
        plan, result = _solve(plan, settings)
    observed = [outcome for outcome in joint.outcomes if outcome.observed]
    diagnostics = replace(
        result.diagnostics,
        # A closed form that exists is proper, whatever the checks could not prove.
        cautions=result.diagnostics.cautions + (() if result.method == "exact" else cautions),
        rows_used=sum(outcome.events_used * _steps(outcome) for outcome in observed),
        rows_given=sum(math.prod(outcome.batch_shape) * _steps(outcome) for outcome in observed),
        seconds={"plan": clock.seconds["plan"], **(result.diagnostics.seconds or clock.seconds)},
    )
    return Posterior(plan, replace(result, diagnostics=diagnostics), settings, recipe)


def _steps(outcome: Outcome) -> int:
    """A series is one event, but each of its values is a row."""
    return int(outcome.dist.event_shape[0]) if isinstance(outcome.dist, Series) else 1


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
            require_room(plan, settings, "quadrature")
            result = _route("quadrature").solve(plan, settings)
            if result.diagnostics.ok:
                return plan, result
            reason = result.diagnostics.problems[0].split(". ")[0]
        plan = replace(plan, declined=(*plan.declined, Declined("quadrature", reason)))
    require_room(plan, settings, route)
    if route in ("nuts", "vi") and not as_written:
        plan = remove_funnels(plan)
    return plan, _route(route).solve(plan, settings)
