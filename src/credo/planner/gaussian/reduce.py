"""Put a few pseudo-observations in the place of the rows of a Gaussian outcome."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from credo.graph import Node
from credo.graph.affine import ONE
from credo.planner.domains import ranges_of
from credo.planner.gaussian.design import (
    Columns,
    Grouping,
    Layout,
    candidate_axes,
    worth_columns,
)
from credo.planner.gaussian.rows import reduce_term
from credo.planner.gaussian.terms import (
    Term,
    is_gaussian,
    obstacle,
    read_term,
)
from credo.planner.plan import Declined, Plan, Rewrite
from credo.planner.reduced import ReducedOutcome
from credo.planner.tuning import FEWEST_ROWS_TO_REDUCE

RULE = "gaussian_rows"


def reduce_outcomes(plan: Plan) -> Iterator[Rewrite | Declined]:
    joint = plan.joint
    for outcome in joint.outcomes:
        if not is_gaussian(outcome) or isinstance(outcome, ReducedOutcome):
            continue
        if outcome.events_used < FEWEST_ROWS_TO_REDUCE or not any(
            n.varies for n in outcome.dist.nodes
        ):
            continue
        name = repr(outcome.name)
        if why := obstacle(outcome):
            yield Declined(RULE, f"{name} is {why}")
            continue
        term = read_term(outcome, ranges_of(joint))
        layout = lay_out(term, term.rows)
        if isinstance(layout, str):
            yield Declined(RULE, f"{layout} of {name} has no shorter form than its rows")
            continue
        with np.errstate(all="ignore"):
            reduced = reduce_term(term, *layout)
        if not reduced.finite:
            continue
        pseudo, factor = reduced.declarations(outcome.name, *layout)
        if 2 * (rows := sum(each.node.size for each in pseudo)) <= term.rows:
            text = f"reduced the {term.rows} rows of {name} to {rows} by QR."
            yield Rewrite(RULE, text, joint.without([outcome]).adding(*pseudo, factor))


def lay_out(term: Term, rows: int) -> tuple[Columns, Grouping] | str:
    """A place for each atom, or the part of the term that has none, if it is to save `rows`."""
    base = term.scale.base
    if term.unknown_chol or (base is not None and 4 * base.size > rows):
        return "the scale"
    grouping, shared = Grouping(), list[Node]()
    for atom in sorted((atom for atom in term.atoms if atom.varies), key=lambda atom: -atom.size):
        wider = (Grouping((*grouping.layouts, Layout(atom, axis))) for axis in candidate_axes(atom))
        fitting = (each for each in wider if 2 * atom.size <= rows and each.fits([term]))
        if found := next(fitting, None):
            grouping = found
        elif worth_columns(atom, [term]):
            shared.append(atom)
        else:
            return "the mean"
    columns = Columns((*shared, ONE))
    return (columns, grouping) if 2 * columns.width <= rows else "the mean"
