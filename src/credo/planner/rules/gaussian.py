"""Integrate out Gaussian unknowns, and reduce the rows of the Gaussian outcomes that are left."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from credo.graph import Node
from credo.planner.gaussian.design import (
    Columns,
    Grouping,
    Layout,
    candidate_axes,
    worth_columns,
)
from credo.planner.gaussian.eliminate import RULE, eliminate
from credo.planner.gaussian.linear import ONE
from credo.planner.gaussian.rows import REDUCED, reduce_term
from credo.planner.gaussian.selection import Selection
from credo.planner.gaussian.terms import (
    Term,
    is_gaussian,
    obstacle,
    positive_variables,
    read_term,
)
from credo.planner.plan import Declined, Plan, Rewrite
from credo.planner.rules import rule

#: Fewer rows than this cost less to evaluate than to reduce.
_FEWEST_ROWS = 32


@rule("gaussian")
def linear_gaussian(plan: Plan) -> Iterator[Rewrite | Declined]:
    """Normal or flat unknowns that enter only Gaussian means, and linearly, integrate out."""
    selection = Selection(plan)
    reasons = [reason for reason in selection.reasons.values() if reason]
    for system in selection.systems:
        yield eliminate(plan, system, reasons)
    if any(map(is_gaussian, plan.joint.outcomes)) or plan.method == "exact":
        yield from (Declined(RULE, reason) for reason in reasons)


@rule("reduce")
def gaussian_rows(plan: Plan) -> Iterator[Rewrite | Declined]:
    """With R from the QR of [X y], |y - X b|² = |R (-b, 1)|², whatever the priors are."""
    joint = plan.joint
    for outcome in joint.outcomes:
        if not is_gaussian(outcome) or outcome.name.endswith(REDUCED):
            continue
        if outcome.events_used < _FEWEST_ROWS or not any(n.varies for n in outcome.dist.nodes):
            continue
        name = repr(outcome.name)
        if why := obstacle(outcome):
            yield Declined("gaussian_rows", f"{name} is {why}")
            continue
        term = read_term(outcome, positive_variables(joint))
        layout = _columns(term)
        if isinstance(layout, str):
            yield Declined("gaussian_rows", f"{layout} of {name} has no shorter form than its rows")
            continue
        with np.errstate(all="ignore"):
            reduced = reduce_term(term, *layout)
        if not reduced.finite:
            continue
        pseudo, factor = reduced.declarations(outcome.name, *layout)
        if 2 * (rows := sum(each.node.size for each in pseudo)) <= term.rows:
            outcomes = (*(each for each in joint.outcomes if each is not outcome), *pseudo)
            smaller = replace(joint, outcomes=outcomes, factors=(*joint.factors, factor))
            text = f"reduced the {term.rows} rows of {name} to {rows} by QR."
            yield Rewrite("gaussian_rows", text, smaller)


def _columns(term: Term) -> tuple[Columns, Grouping] | str:
    """A place for each atom, or the part of the term that has none."""
    base = term.scale.base
    if term.unknown_chol or (base is not None and 4 * base.size > term.rows):
        return "the scale"
    grouping, shared = Grouping(), list[Node]()
    for atom in sorted((atom for atom in term.atoms if atom.varies), key=lambda atom: -atom.size):
        wider = (Grouping((*grouping.layouts, Layout(atom, axis))) for axis in candidate_axes(atom))
        fitting = (each for each in wider if 2 * atom.size <= term.rows and each.fits([term]))
        if found := next(fitting, None):
            grouping = found
        elif worth_columns(atom, [term]):
            shared.append(atom)
        else:
            return "the mean"
    return Columns((*shared, ONE)), grouping
