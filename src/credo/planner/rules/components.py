"""Write a Gaussian prior whose precision is dense in terms of parts whose precisions are sparse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from credo.distributions.abilities import structure_of
from credo.graph.ops.elementwise import guard
from credo.model import Factor, Unknown
from credo.planner.details import Substitution
from credo.planner.domains import validity
from credo.planner.plan import Plan, Restore, Rewrite
from credo.planner.wording import listed


def split_into_parts(plan: Plan) -> Iterator[Rewrite]:
    """If x = f(parts) has the law of x, the parts can be the unknowns in its place."""
    joint = plan.joint
    for at, unknown in enumerate(joint.unknowns):
        if unknown.name in plan.keep or not (
            found := structure_of(unknown.prior).parts(unknown.node)
        ):
            continue
        parts = [
            Unknown(f"{node.attrs['name']} of {unknown.name}", node, (None,) * node.ndim, prior)
            for node, prior in found.priors.items()
        ]
        wider = replace(joint, unknowns=(*joint.unknowns[:at], *parts, *joint.unknowns[at:]))
        if (valid := validity(unknown.prior, joint)).varies:
            wider = wider.adding(Factor(unknown.name, guard(0.0, valid), (), "prior"))
        yield Rewrite(
            "split_into_parts",
            f"{unknown.name!r} was written in terms of {listed(parts)}.",
            wider.given({unknown.node: found.value}),
            (Restore(unknown.node, found.value),),
            details=Substitution(),
        )
