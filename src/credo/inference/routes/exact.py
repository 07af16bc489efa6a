"""The route of a plan that has integrated out every unknown."""

from __future__ import annotations

from credo.errors import ModelError, quoted
from credo.graph import evaluate
from credo.inference.settings import Settings
from credo.planner import Plan
from credo.results.result import Estimate, Result


def solve(plan: Plan, settings: Settings) -> Result:
    if left := [unknown.name for unknown in plan.joint.unknowns]:
        raise ModelError(f"There is no closed form for {quoted(left)}.{plan.reasons}")
    return Result("exact", ("Nothing was left to sample: the posterior is exact.",), laws=plan.laws)


def closed_form_evidence(plan: Plan) -> Estimate:
    return Estimate(float(evaluate(plan.joint.log_density())), 0.0, "closed form")
