"""Integrate out linear Gaussian series that are seen through Gaussian noise."""

from __future__ import annotations

from collections.abc import Iterator

from credo.distributions.series.base import Series
from credo.planner.plan import Declined, Plan, Rewrite


def kalman_filter(plan: Plan) -> Iterator[Rewrite | Declined]:
    """All the series go together, with their starts and any regressors. It loads only for them."""
    if any(isinstance(u.prior, Series) and u.node.kind == "float" for u in plan.joint.unknowns):
        from credo.planner.latent.series import integrate_series

        yield from integrate_series(plan)
