"""Plan for the method that was asked for, and take the cheapest route that the plan allows."""

from __future__ import annotations

import importlib
from dataclasses import replace
from typing import Any

import numpy as np

from credo.engines.resources import current_resources
from credo.errors import ImproperPosteriorError, ModelError, quoted
from credo.graph.ops.remote import remote_functions
from credo.inference.running.memory import require_room
from credo.inference.settings import Settings
from credo.model import Joint
from credo.planner import Declined, Plan, apply_rules
from credo.planner.hazards import is_long_cox_model
from credo.planner.propriety import check_propriety, has_proper_priors
from credo.planner.propriety.noise import check_noise
from credo.planner.reparam import remove_funnels
from credo.results.restore import pooled
from credo.results.result import Result


def checked_plan(joint: Joint, settings: Settings) -> tuple[Plan, tuple[str, ...]]:
    """A plan, and cautions if the posterior could not be proved proper."""
    try:
        plan = make_plan(joint, settings)
    except ImproperPosteriorError:
        check_propriety(joint)  # It can often name the very entries at fault.
        raise
    # A rule that integrates out an improper prior has shown that the integral is finite.
    if not plan.joint.unknowns:
        return plan, ()
    settled = has_proper_priors(plan.joint) and not joint.factor_terms("prior")
    return plan, (() if settled else check_propriety(joint)) + check_noise(joint)


def make_plan(joint: Joint, settings: Settings, sparse: bool = True) -> Plan:
    """Rewrite for the method. A forced engine gets something to run on."""
    plan = Plan(joint, settings.route, sparse=sparse)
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
    names = [repr(f.name) for f in plan.joint.factors if remote_functions([f.node])]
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


def _is_sparse(plan: Plan) -> bool:
    return any(rewrite.details.is_sparse for rewrite in plan.rewrites)


def solve(plan: Plan, settings: Settings) -> tuple[Plan, Result]:
    """The plan as the route took it, and its result.

    Normal equations lose digits if the scales lie far apart, which only the draws can show.
    """
    taken, result = _solve(plan, settings)
    if not _is_sparse(plan) or not plan.joint.unknowns or _is_accurate(taken, result):
        return taken, result
    taken, result = _solve(make_plan(plan.original, settings, sparse=False), settings)
    declined = Declined("linear_gaussian", "a sparse factorisation lost too many digits")
    return replace(taken, declined=(*taken.declined, declined)), result


def _is_accurate(plan: Plan, result: Result) -> bool:
    """At the draw whose positive unknowns lie farthest apart."""
    names = {unknown.name for unknown in plan.joint.unknowns} & result.draws.keys()
    draws = {
        u.node: pooled(result.draws[u.name]) for u in plan.original.unknowns if u.name in names
    }
    logs = [np.log(x).reshape(len(x), -1) for x in draws.values() if x.size and (x > 0).all()]
    at = np.ptp(np.hstack(logs), axis=1).argmax() if logs else 0
    point = {node: rows[at] for node, rows in draws.items()}
    return all(rewrite.details.is_accurate_at(point) for rewrite in plan.rewrites)


def _solve(plan: Plan, settings: Settings) -> tuple[Plan, Result]:
    route, unknowns = settings.route, [u for u in plan.joint.unknowns if u.node.size]
    if route == "exact" or (route == "auto" and not unknowns):
        return plan, _route("exact").solve(plan, settings)
    if not unknowns:
        raise ModelError(f"The model has no unknowns, so there is nothing for {route!r} to do.")
    as_written = settings.as_written
    discrete = [unknown.name for unknown in unknowns if unknown.support.discrete]
    if discrete and settings.vi.family != "conjugate":
        raise ModelError(
            f"{quoted(discrete)} is discrete, so it must be summed out, but "
            + ("the model is to run as written." if as_written else f"that failed.{plan.reasons}")
        )
    _require_reachable_rows(plan, settings)
    weighable = route == "auto" and (_is_sparse(plan) or is_long_cox_model(plan))
    if weighable and _route("importance").applies(plan):
        result = _route("importance").solve(plan, settings)
        if result.log_integral or not _is_accurate(plan, result):  # No other route would do.
            return plan, result
        declined = Declined("importance sampling", result.diagnostics.problems[0])
        plan = replace(plan, declined=(*plan.declined, declined))
    if route == "auto":
        route, reason = "nuts", _route("quadrature").declines(plan)
        if reason is None:
            require_room(plan, settings, "quadrature")
            result = _route("quadrature").solve(plan, settings)
            if result.diagnostics.ok:
                return plan, result
            reason = result.diagnostics.problems[0].split(". ")[0]
        plan = replace(plan, declined=(*plan.declined, Declined("quadrature", reason)))
    route = "nuts" if route == "tempering" else route  # They share their search and their checks.
    if route != "nuts":  # That depends on the sampler.
        require_room(plan, settings, route)
    if route in ("nuts", "vi") and not as_written:
        plan = remove_funnels(plan)
    return plan, _route(route).solve(plan, settings)
