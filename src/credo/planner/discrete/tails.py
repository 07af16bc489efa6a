"""Where a sum over all the counts can stop: once the rest is provably below rounding.

If the likelihood is at most L in every state, the states above M add at most L P(N > M).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from credo.distributions.arguments import with_arguments
from credo.distributions.traits import traits_of
from credo.errors import ModelError
from credo.graph import Array, evaluate, total, variables
from credo.graph.ops.reduction import logsumexp
from credo.model import Joint, Outcome, Unknown
from credo.model.joint import Declaration
from credo.planner.discrete.states import CannotSum
from credo.planner.discrete.tables import FullConditional, terms_of
from credo.planner.plan import Plan
from credo.planner.usage import is_normalised

#: The log of the largest share of the posterior that may be left out.
LOG_NEGLIGIBLE = math.log(1e-30)


def last_state(found: FullConditional, low: float, using: Sequence[Declaration], plan: Plan) -> int:
    unknown = found.unknown
    if not math.isfinite(low) or found.coupling:
        raise CannotSum("it has infinitely many states")
    if variables([found.log_density]) != [unknown.node]:
        raise CannotSum("it has infinitely many states, and other unknowns decide which matter")
    ceiling, high = _log_ceiling(unknown, using, plan), int(low) + 63
    while True:
        (table,) = found.states(int(low), high).over([found.log_density])
        try:
            log_tail = np.asarray(unknown.prior.at().log_sf(high))
        except ModelError:
            raise CannotSum("it has infinitely many states, and its prior has no log_sf") from None
        if (log_tail + ceiling < evaluate(logsumexp(table, 0)) + LOG_NEGLIGIBLE).all():
            return high
        high = 2 * high - int(low) + 1


def _log_ceiling(unknown: Unknown, using: Sequence[Declaration], plan: Plan) -> Array:
    """A bound on the terms that use any one entry of the unknown."""
    bounds = [_log_peak(each) for each in using]
    if None not in bounds:
        return np.array(sum(filter(None, bounds)))
    # Rewrites keep every constant, so all the terms together are still a probability of the data.
    joint = plan.joint
    if _is_probability(plan.original) and len(joint.unknowns) == 1 and unknown.node.size == 1:
        others = [each for each in (*joint.outcomes, *joint.factors) if each not in using]
        return -evaluate(total(term for each in others for term in terms_of(each)))
    raise CannotSum("it has infinitely many states, and its likelihood has no known bound")


def _log_peak(declaration: Declaration) -> float | None:
    if not isinstance(declaration, Outcome):
        return None
    if declaration.dist.support.discrete:
        return 0.0
    rows = declaration.used()
    centre = traits_of(rows.dist).peak
    if not isinstance(centre, str) or rows.censored or rows.weight:
        return None
    peaked = with_arguments(rows.dist, **{centre: rows.node}).log_density(rows.node).node
    return None if peaked.varies else float(np.maximum(evaluate(peaked), 0).sum())


def _is_probability(joint: Joint) -> bool:
    discrete = all(outcome.dist.support.discrete for outcome in joint.outcomes)
    return discrete and not joint.factors and all(is_normalised(u.prior) for u in joint.unknowns)
