"""`kernel_source`: the code that a model is compiled to."""

from __future__ import annotations

from credo.compiler.templates import template_for
from credo.inference.fit import joint_of
from credo.model import Model
from credo.planner import Coordinates, Plan, apply_rules


def kernel_source(model: Model, *, rewrite: bool = False) -> str:
    """The Python source of the model's log density and gradient, in unconstrained coordinates.

    With `rewrite`, it is that of what is left once everything possible is integrated out.
    """
    plan = Plan(joint_of(model))
    coordinates = Coordinates((apply_rules(plan) if rewrite else plan).joint)
    return template_for(coordinates.free, coordinates.log_density(), None)[0].program.source
