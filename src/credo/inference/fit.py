"""`fit`: plan, take a route, and check the answer."""

from __future__ import annotations

import importlib
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from credo.distributions.series.base import Series
from credo.engines.resources import Resources, current_resources
from credo.engines.starts import check_start
from credo.errors import ImproperPosteriorError, InferenceWarning, ModelError
from credo.graph.ops.elsewhere import functions_elsewhere
from credo.graph.partitioned import is_partitioned
from credo.inference.executing import executor_of
from credo.inference.memory import require_room
from credo.inference.posterior import Posterior
from credo.inference.settings import Settings, Stopwatch, entropy_of, require_count
from credo.model import Joint, Model, Outcome
from credo.planner import Declined, Plan, apply_rules
from credo.planner.effects import remove_funnels
from credo.planner.propriety import check_propriety, has_proper_priors
from credo.planner.propriety.noise import check_noise
from credo.results.result import Result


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
    settings = settings_for(
        joint, method, draws=draws, chains=chains, seed=seed, init=init, threads=threads,
        rewrite=rewrite, progress=progress, keep=keep, thin=thin, device=device,
    )  # fmt: skip
    return warn_if_unreliable(fit_joint(joint, settings, model.recipe, executor_of(executor)))


def settings_for(
    joint: Joint,
    method: Any,
    *,
    draws: int = 1000,
    seed: Any = None,
    init: Mapping[str, Any] | None = None,
    keep: Any = None,
    thin: int = 1,
    **others: Any,
) -> Settings:
    """The arguments of `fit`, checked against the model."""
    point = joint.point(init or {})
    check_start(joint, point)
    starts = {node.attrs["name"]: value for node, value in point.items()}
    require_count("draws", draws)
    require_count("thin", thin)
    if thin > draws:
        raise ModelError(f"thin={thin} would store none of the {draws} draws. Raise draws.")
    others |= {"seed": entropy_of(seed), "init": starts, "keep": _kept_names(joint, keep)}
    return Settings(method, draws // thin, thin=thin, **others)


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
    if settings.device != "cpu":
        importlib.import_module("credo.engines.jax_graph").find_device(settings.device)
        if executor is not None:
            raise ModelError("The chains share one device, so they cannot go to an executor too.")
    clock = Stopwatch()
    with clock("plan"):
        reading = in_memory(joint, not settings.as_written)
        local = (
            replace(reading.joint, derived=reading.original.derived) if reading.rewrites else joint
        )
        plan, cautions = _checked_plan(local, settings)
    with clock("solve"), Resources(settings.threads, settings.device, settings.chains, executor):
        plan, result = _solve(plan, settings)
    used = {outcome.name: outcome.events_used for outcome in joint.outcomes}
    if reading.rewrites:
        used |= reading.rewrites[0].details
        plan = replace(plan, original=reading.original, rewrites=reading.rewrites + plan.rewrites)
    observed = [outcome for outcome in joint.outcomes if outcome.observed]
    diagnostics = replace(
        result.diagnostics,
        cautions=result.diagnostics.cautions + cautions,
        rows_used=sum(used[outcome.name] * _steps(outcome) for outcome in observed),
        rows_given=sum(math.prod(outcome.batch_shape) * _steps(outcome) for outcome in observed),
        seconds={"plan": clock.seconds["plan"], **(result.diagnostics.seconds or clock.seconds)},
    )
    return Posterior(plan, replace(result, diagnostics=diagnostics), settings, recipe)


def _steps(outcome: Outcome) -> int:
    """A series is one event, but each of its values is a row."""
    return int(outcome.dist.event_shape[0]) if isinstance(outcome.dist, Series) else 1


def in_memory(joint: Joint, rewrite: bool = True) -> Plan:
    """A plan whose joint holds no Dask data. It has a rewrite only if `joint` holds some."""
    if not any(is_partitioned(each.node) for each in (*joint.inputs, *joint.outcomes)):
        return Plan(joint)
    from credo.inference.partitions import local_plan

    return local_plan(joint, rewrite)


def _checked_plan(joint: Joint, settings: Settings) -> tuple[Plan, tuple[str, ...]]:
    """A plan, and cautions if the posterior could not be proved proper."""
    try:
        plan = make_plan(joint, settings)
    except ImproperPosteriorError:
        check_propriety(joint)  # It can often name the very entries at fault.
        raise
    # A rule that integrates out an improper prior has shown that the integral is finite.
    return plan, () if has_proper_priors(plan.joint) else check_propriety(joint)


def make_plan(joint: Joint, settings: Settings) -> Plan:
    """Rewrite for the method. A forced engine gets something to run on."""
    plan = Plan(joint, settings.route)
    if settings.as_written:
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


def _require_reachable_rows(plan: Plan, settings: Settings) -> None:
    """Rows that stay on Dask's workers cost a pass for each gradient, which must be asked for."""
    names = [repr(f.name) for f in plan.joint.factors if functions_elsewhere([f.node])]
    if names and (settings.device != "cpu" or current_resources().executor):
        raise ModelError(
            f"The rows of {names[0]} stay in Dask, so leave out device= and executor=."
        )
    if names and settings.route == "auto":
        raise ModelError(
            f"The rows of {', '.join(names)} have no shorter form, so sampling would gather the "
            "whole table from Dask, or pass over it for each of thousands of gradients.\n"
            "  Use method='laplace' or 'vi', or cr.map_estimate, which sum gradients on the "
            "workers; call .compute() on the data if they fit in memory; or insist on "
            "method='nuts'."
        )


def _solve(plan: Plan, settings: Settings) -> tuple[Plan, Result]:
    route, unknowns = settings.route, [u for u in plan.joint.unknowns if u.node.size]
    if route == "exact" or (route == "auto" and not unknowns):
        return plan, _route("exact").solve(plan, settings)
    if not unknowns:
        raise ModelError(f"The model has no unknowns, so there is nothing for {route!r} to do.")
    as_written = settings.as_written
    discrete = [unknown.name for unknown in unknowns if unknown.support.discrete]
    if discrete and not getattr(settings.method, "takes_discrete", False):
        reasons = "".join(f"\n  {each.rule}: {each.reason}" for each in plan.declined)
        raise ModelError(
            f"{', '.join(map(repr, discrete))} is discrete, so it must be summed out, but "
            + ("the model is to run as written." if as_written else f"that failed.{reasons}")
        )
    _require_reachable_rows(plan, settings)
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
    # Quadrature sees for itself where the mass is.
    cautions = () if route == "quadrature" else check_noise(plan.original)
    result = _route(route).solve(plan, settings)
    return plan, replace(
        result,
        diagnostics=replace(result.diagnostics, cautions=result.diagnostics.cautions + cautions),
    )
