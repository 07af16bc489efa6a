"""The linear-Gaussian rules. Their machinery loads only for a model that might need it."""

from __future__ import annotations

from collections.abc import Iterator

from credo.distributions import Flat, MvNormal, Normal
from credo.graph import Node
from credo.planner.discrete.ties import is_tied
from credo.planner.gaussian.entries import integrate_entries
from credo.planner.plan import Declined, Plan, Rewrite
from credo.planner.usage import discrete_unknowns


def _has_gaussian_outcome(plan: Plan) -> bool:
    return any(isinstance(outcome.dist, Normal | MvNormal) for outcome in plan.joint.outcomes)


def gaussian_process(plan: Plan) -> Iterator[Rewrite]:
    """A long latent vector with an unknown covariance, seen through Gaussian noise."""
    # Given its covariance, as in empirical Bayes, `linear_gaussian` answers more questions exactly.
    if _has_gaussian_outcome(plan) and plan.method != "exact":
        from credo.planner.gaussian.process import integrate_process, observer_of

        joint = plan.joint
        for unknown in joint.unknowns:
            if unknown.name not in plan.keep and (outcome := observer_of(unknown, joint)):
                yield integrate_process(unknown, outcome, joint)


def linear_gaussian(plan: Plan) -> Iterator[Rewrite | Declined]:
    """Normal or flat unknowns that enter only Gaussian means, and linearly, integrate out."""
    expected = _has_gaussian_outcome(plan)
    if expected or any(isinstance(u.prior, Normal | MvNormal | Flat) for u in plan.joint.unknowns):
        from credo.planner.gaussian.eliminate import RULE, eliminate
        from credo.planner.gaussian.selection import Selection

        selection = Selection(plan)
        reasons = [reason for reason in selection.reasons.values() if reason]
        yield from _by_entries(plan, [n for each in selection.systems for n in each.removed])
        for system in selection.systems:
            yield eliminate(plan, system, reasons)
        if expected or plan.method == "exact":
            yield from (Declined(RULE, reason) for reason in reasons)


def _by_entries(plan: Plan, removed: list[Node]) -> Iterator[Rewrite]:
    """Effects that the reduced rows cannot remove, if they outnumber all that those can."""
    if discrete_unknowns(plan.joint):
        return
    least = sum(node.size for node in removed)
    for unknown in sorted(plan.joint.unknowns, key=lambda each: -each.node.size):
        wanted = unknown.node.size > least and unknown.name not in plan.keep
        if wanted and (rewrite := integrate_entries(unknown, plan)):
            yield rewrite


def gaussian_rows_first(plan: Plan) -> Iterator[Rewrite | Declined]:
    """A sum over joint states, as in variable selection, would visit every row in each of them."""
    if any(is_tied(unknown, plan.joint) for unknown in discrete_unknowns(plan.joint)):
        yield from gaussian_rows(plan)


def gaussian_rows(plan: Plan) -> Iterator[Rewrite | Declined]:
    """With R from the QR of [X y], |y - X b|² = |R (-b, 1)|², whatever the priors are."""
    if _has_gaussian_outcome(plan):
        from credo.planner.gaussian.reduce import reduce_outcomes

        yield from reduce_outcomes(plan)
