"""The linear-Gaussian rules. Their machinery loads only for a model that might need it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from credo.distributions import Flat, MvNormal, Normal
from credo.distributions.abilities import has_gaussian_form
from credo.distributions.series.base import Series
from credo.graph import Node
from credo.planner.discrete.ties import is_tied
from credo.planner.plan import Declined, Plan, Rewrite
from credo.planner.tuning import MOST_DENSE_EFFECTS
from credo.planner.usage import discrete_unknowns, uses

if TYPE_CHECKING:
    from credo.planner.latent.integral import SparseIntegral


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


def kalman_filter(plan: Plan) -> Iterator[Rewrite | Declined]:
    """All the series go together, with their starts and any regressors. It loads only for them."""
    if any(isinstance(u.prior, Series) and u.node.kind == "float" for u in plan.joint.unknowns):
        from credo.planner.latent.series import integrate_series

        yield from integrate_series(plan)


def linear_gaussian(plan: Plan) -> Iterator[Rewrite | Declined]:
    """Gaussian or flat unknowns that enter only Gaussian means, and linearly, integrate out.

    Dense algebra on rows reduced by QR takes coefficients and one grouping, with closed forms. A
    sparse factorisation takes any structure.
    """
    expected = _has_gaussian_outcome(plan)
    if not expected and not _has_candidate(plan):
        return
    from credo.planner.gaussian.eliminate import RULE, eliminate
    from credo.planner.gaussian.selection import Selection
    from credo.planner.gaussian.variance import may_be_conjugate
    from credo.planner.latent.integral import sparse_integral

    sparse = sparse_integral(plan)
    select = functools.cache(lambda: Selection(plan))
    if sparse and _is_one_small_grouping(sparse):
        dense = {node.attrs["name"] for system in select().systems for node in system.removed}
        sparse = None if sparse.effects <= dense else sparse
    scales = sparse.block.hyperparameters if sparse else ()
    conjugate = len(scales) == 1 and may_be_conjugate(scales[0])
    if sparse and not conjugate and sparse.is_weighted and sparse.effects:
        yield sparse.rewrite()  # Dense algebra would leave the coefficients to a sampler.
        sparse = None
    selection = select()
    removed = [node for system in selection.systems for node in system.removed]
    if sparse and sparse.improves_on(removed):
        yield sparse.by_entries() or sparse.rewrite()
    reasons = [reason for reason in selection.reasons.values() if reason]
    for system in selection.systems:
        yield eliminate(plan, system, reasons)
    if expected or plan.method == "exact":
        yield from (Declined(RULE, reason) for reason in reasons)


def _has_candidate(plan: Plan) -> bool:
    """Whether some unknown might go, or need a reason. This spares a GLM the imports and search."""
    joint, staying = plan.joint, set[Node]()
    if plan.method != "exact":
        staying = staying.union(
            *(uses(o) for o in joint.outcomes if o.events_used and not has_gaussian_form(o.dist))
        )
    priors = (unknown.prior for unknown in joint.unknowns if unknown.node not in staying)
    return any(has_gaussian_form(each) or type(each) is Flat for each in priors)


def _is_one_small_grouping(sparse: SparseIntegral) -> bool:
    """Then dense algebra leaves a density so cheap that it gives more effective draws a second."""
    simple = len(sparse.effects) == 1 and sparse.scalars_left == 2
    return simple and sparse.is_weighted and sparse.block.size <= MOST_DENSE_EFFECTS


def gaussian_rows_first(plan: Plan) -> Iterator[Rewrite | Declined]:
    """A sum over joint states, as in variable selection, would visit every row in each of them."""
    if any(is_tied(unknown, plan.joint) for unknown in discrete_unknowns(plan.joint)):
        yield from gaussian_rows(plan)


def gaussian_rows(plan: Plan) -> Iterator[Rewrite | Declined]:
    """With R from the QR of [X y], |y - X b|² = |R (-b, 1)|², whatever the priors are."""
    if _has_gaussian_outcome(plan):
        from credo.planner.gaussian.reduce import reduce_outcomes

        yield from reduce_outcomes(plan)
