"""The evidence of a plan that has integrated out every unknown."""

from __future__ import annotations

from credo.graph import evaluate
from credo.planner import Plan
from credo.results.result import Estimate


def closed_form_evidence(plan: Plan) -> Estimate:
    return Estimate(float(evaluate(plan.joint.log_density())), 0.0, "closed form")
