"""`empirical_bayes`: choose hyperparameters by their marginal likelihood, then fit the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from credo.errors import ModelError, quoted
from credo.graph import constant
from credo.inference.estimates.modes import find_mode
from credo.inference.estimates.point import marginal_likelihood
from credo.inference.fit import fit_joint, joint_of, warn_if_unreliable
from credo.inference.posterior import Posterior
from credo.inference.settings import Method, Seed, Settings, entropy_of
from credo.model import Derived, Joint, Model
from credo.planner.standardise import standard_forms, standardise, without_funnel
from credo.planner.unweighted import without_priors
from credo.results.point_estimate import PointEstimate

#: Stands in for a scale of exactly zero, at which a density cannot be written.
_ALMOST_ZERO = 1e-100


def empirical_bayes(
    model: Model,
    names: str | Sequence[str],
    method: Method = "auto",
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    init: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> Posterior:
    """The posterior, with the unknowns `names` fixed where their marginal likelihood is highest.

    Their priors are ignored, but for their supports, and `init` starts their search. All other
    unknowns are integrated out: exactly where there is a closed form, and otherwise by Laplace's
    approximation. The remaining options are those of `fit`.
    """
    joint = joint_of(model)
    settings = Settings(method, draws, chains, entropy_of(seed), threads=threads)
    estimate = _estimate(joint, _checked(joint, names), init or {})
    given = Posterior.of(fit_joint(_given(joint, estimate), settings, model.recipe))
    fixed = f"{quoted(estimate)} fixed by empirical Bayes"
    cautions = [f"With {fixed}, intervals leave out the uncertainty in those values."]
    if estimate.on_boundary:
        cautions.append(
            f"The estimate of {quoted(estimate.on_boundary)} is on a boundary, so "
            "intervals may collapse. cr.fit averages over it instead."
        )
    return warn_if_unreliable(given.given_hyperparameters(estimate, cautions))


def _checked(joint: Joint, names: Any) -> list[str]:
    known = [unknown.name for unknown in joint.unknowns]
    chosen = list(names) if isinstance(names, list | tuple | set) else [names]
    if not chosen or any(not isinstance(name, str) or name not in known for name in chosen):
        raise ModelError(
            f"The hyperparameters must be some of the unknowns ({quoted(known)}), not {names!r}."
        )
    return [name for name in known if name in chosen]


def _estimate(joint: Joint, names: list[str], init: Mapping[str, Any]) -> PointEstimate:
    left = marginal_likelihood(joint, names).joint
    latent = [u.name for u in left.unknowns if u.name not in names]
    method = "Maximum marginal likelihood, exact"
    if latent:
        if discrete := [u.name for u in left.unknowns if u.support.discrete]:
            raise ModelError(
                f"{latent} have no closed form, and Laplace's approximation cannot handle the "
                f"discrete {discrete}.\n  Use cr.fit."
            )
        # The approximation is the same for location + scale * z, which also has a limit at 0.
        left = standardise(standard_forms(left, without_funnel)[0])
        method = f"Maximum marginal likelihood, by Laplace's approximation over {latent}"
    estimate = find_mode(left, method, joint.point(init), latent)
    if flat := [u.name for u in joint.unknowns if u.name not in names and not u.prior.proper]:
        note = f"The prior on {flat} is improper, so the log density has an arbitrary constant."
        estimate = replace(estimate, notes=(*estimate.notes, note))
    return estimate


def _given(joint: Joint, estimate: PointEstimate) -> Joint:
    """The joint with the hyperparameters as constants, which it still reports."""
    values, reported = {}, []
    for name, value in estimate.items():
        unknown = joint[name]
        vanished = name in estimate.on_boundary and not unknown.support.event_ndim
        values[unknown.node] = constant(
            np.where(value == 0, _ALMOST_ZERO, value) if vanished else value
        )
        reported.append(Derived(name, constant(value), unknown.dims))
    given = without_priors(joint, list(estimate)).given(values)
    return replace(given, derived=(*given.derived, *reported))
