"""Widen the default priors that were scaled to a regression's first rows, if later rows need it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from credo.distributions import Distribution, HalfNormal, HalfStudentT, Normal, Ordered
from credo.distributions.arguments import with_arguments
from credo.formulas.priors.scales import rounded
from credo.graph import constant
from credo.inference.fitted import Fit
from credo.model import Unknown

#: In scales of its prior, how far out is too far. A weak prior holds its estimate within one.
_FAR_SCALES = 3
Scaled = Normal | HalfNormal | HalfStudentT


def widened(fit: Fit, defaults: Collection[str]) -> dict[str, Unknown]:
    """All by one factor, or none, since the noise can hide that one of them is too narrow."""
    found = {u: _scaled(u.prior) for u in fit.joint.unknowns if u.name in defaults}
    scaled = {unknown: prior for unknown, prior in found.items() if prior is not None}
    distances = [
        np.max(abs(fit[unknown.name].mean() - getattr(prior, "mu", 0)) / prior.sigma)
        for unknown, prior in scaled.items()
        if unknown.name in fit
    ]
    if not (furthest := max(filter(np.isfinite, distances), default=0)) > _FAR_SCALES:
        return {}
    wider = {}
    for unknown, prior in scaled.items():
        new: Distribution = with_arguments(
            prior, sigma=constant(rounded(2 * furthest * prior.sigma))
        )
        if isinstance(unknown.prior, Ordered):
            new = with_arguments(unknown.prior, dist=new)
        wider[unknown.name] = replace(unknown, prior=new)
    return wider


def _scaled(prior: Distribution) -> Scaled | None:
    inner = prior.dist if isinstance(prior, Ordered) else prior
    known = isinstance(inner, Scaled) and not any(node.varies for node in inner.nodes)
    return inner if known and isinstance(inner, Scaled) else None
