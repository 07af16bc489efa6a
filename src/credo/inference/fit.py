"""Fit a joint: plan, take a route, and check the answer."""

from __future__ import annotations

import functools
import importlib
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from credo.distributions.series.base import Series
from credo.engines.resources import Resources
from credo.engines.starts import check_start
from credo.errors import InferenceWarning, ModelError, quoted
from credo.inference.fitted import HEED_KEEP, Fit, FormulaRecipe
from credo.inference.routes.choice import checked_plan, solve
from credo.inference.running.memory import has_room
from credo.inference.settings import Method, Seed, Settings, Stopwatch, entropy_of, require_count
from credo.inference.solver_check import solves_of, with_checked_solver
from credo.inference.weights import weight_cautions
from credo.model import Joint, Model, Outcome
from credo.model.joint import Declaration
from credo.planner import Plan
from credo.planner.magnitudes import RESCALE, blaming_extreme_numbers, extreme_numbers

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import ArrayLike

#: The share of memory that a formula's checks may fill with draws that `keep` leaves out.
_SPARE = 0.05

F = TypeVar("F", bound=Fit)


def settings_for(
    joint: Joint,
    method: Method,
    *,
    draws: int = 1000,
    seed: Seed = None,
    init: Mapping[str, ArrayLike] | None = None,
    keep: str | Sequence[str] | None = None,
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
    if keep is not None:
        keep = tuple(some_of((*joint.unknowns, *joint.derived), keep, "keep must list some of"))
    seed = entropy_of(seed)
    return Settings(method, draws // thin, seed=seed, init=starts, keep=keep, thin=thin, **others)


def some_of(declarations: Sequence[Declaration], given: object, rule: str) -> list[str]:
    """The names that a user gave, in the model's order. `rule` begins the error."""
    names = [each.name for each in declarations]
    wanted = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    if not wanted or not all(isinstance(name, str) and name in names for name in wanted):
        raise ModelError(f"{rule} {quoted(names)}, not {given!r}.")
    return [name for name in names if name in wanted]


def joint_of(model: object) -> Joint:
    if not isinstance(model, Model):
        raise ModelError(f"Expected a cr.Model, not {type(model).__name__}.")
    return model.joint


def warn_if_unreliable(posterior: F, decorators: int = 0) -> F:
    """Call this from a public verb, so that the warning points at the user's line."""
    if not posterior.result.diagnostics.ok:
        warnings.warn(str(posterior.diagnostics), InferenceWarning, stacklevel=3 + decorators)
    return posterior


def fit_joint(
    joint: Joint,
    settings: Settings,
    recipe: FormulaRecipe | None = None,
    executor: Executor | None = None,
) -> Fit:
    once = functools.partial(_fit_once, recipe=recipe, executor=executor)
    if not (extra := _borrowed_for_checks(joint, settings, recipe)):
        return with_checked_solver(joint, settings, once)
    fit = with_checked_solver(joint, replace(settings, keep=(*(settings.keep or ()), *extra)), once)
    dropped = extra if fit.method in HEED_KEEP else ()
    draws = {name: x for name, x in fit.result.draws.items() if name not in dropped}
    return Fit(fit.plan, replace(fit.result, draws=draws), settings, fit.recipe)


def _borrowed_for_checks(
    joint: Joint, settings: Settings, recipe: FormulaRecipe | None
) -> list[str]:
    """The unknowns that `keep` leaves out, if a check needs them. They are dropped after it."""
    extra = [each for each in joint.unknowns if settings.keep and each.name not in settings.keep]
    size = 8.0 * settings.chains * settings.draws * sum(each.node.size for each in extra)
    by_recipe = extra and recipe is not None and recipe.checks_fit and has_room(size / _SPARE)
    return [each.name for each in extra] if by_recipe or (extra and solves_of(joint)) else []


def _fit_once(
    joint: Joint, settings: Settings, recipe: FormulaRecipe | None, executor: Executor | None
) -> Fit:
    if settings.device != "cpu":
        importlib.import_module("credo.engines.jax_graph").find_device(settings.device)
        if executor is not None:
            raise ModelError("The chains share one device, so they cannot go to an executor too.")
    clock = Stopwatch()
    with clock("plan"):
        reading = in_memory(joint, not settings.as_written)
    local = replace(reading.joint, derived=reading.original.derived) if reading.rewrites else joint
    with blaming_extreme_numbers(local):
        with clock("plan"):
            plan, cautions = checked_plan(local, settings)
        with (
            clock("solve"),
            Resources(settings.threads, settings.device, settings.chains, executor),
        ):
            plan, result = solve(plan, settings)
    problems = result.diagnostics.problems
    if problems and (extreme := extreme_numbers(local)):
        problems = (f"The likely cause is that {extreme}. {RESCALE}", *problems)
    used = {outcome.name: outcome.events_used for outcome in joint.outcomes}
    if reading.rewrites:
        used |= reading.rewrites[0].details.events_used()
        plan = replace(plan, original=reading.original, rewrites=reading.rewrites + plan.rewrites)
    diagnostics = replace(
        result.diagnostics,
        problems=problems,
        cautions=result.diagnostics.cautions + cautions + weight_cautions(joint),
        rows_used=sum(used[outcome.name] * _steps(outcome) for outcome in joint.observed),
        rows_given=sum(
            math.prod(outcome.batch_shape) * _steps(outcome) for outcome in joint.observed
        ),
        seconds={"plan": clock.seconds["plan"], **(result.diagnostics.seconds or clock.seconds)},
    )
    fit = Fit(plan, replace(result, diagnostics=diagnostics), settings, recipe)
    return fit if recipe is None else recipe.checked(fit)


def _steps(outcome: Outcome) -> int:
    """A series is one event, but each of its values is a row."""
    return int(outcome.dist.event_shape[0]) if isinstance(outcome.dist, Series) else 1


def in_memory(joint: Joint, rewrite: bool = True) -> Plan:
    """A plan whose joint holds no Dask data. It has a rewrite only if `joint` holds some."""
    if all(each.node.in_memory for each in (*joint.inputs, *joint.outcomes)):
        return Plan(joint)
    from credo.inference.partitions import local_plan

    return local_plan(joint, rewrite)
