"""`empirical_bayes`: choose hyperparameters by their marginal likelihood, then fit the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from credo.errors import quoted
from credo.graph import constant
from credo.inference.estimates.marginal import MarginalSearch
from credo.inference.estimates.modes import find_mode
from credo.inference.estimates.point import marginal_likelihood
from credo.inference.fit import fit_joint, joint_of, some_of, warn_if_unreliable
from credo.inference.posterior import Posterior
from credo.inference.settings import Method, Seed, Settings, entropy_of
from credo.inference.solver_check import checked_estimate
from credo.model import Derived, Joint, Model
from credo.planner.unweighted import without_priors
from credo.results.point_estimate import PointEstimate

#: Stands in for a scale of exactly zero, at which a density cannot be written.
_ALMOST_ZERO = 1e-100
_BIASED = "left an error that could not be made small. Use cr.fit."


def empirical_bayes(
    model: Model,
    names: str | Sequence[str],
    method: Method = "auto",
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    init: Mapping[str, ArrayLike] | None = None,
    threads: int | None = None,
) -> Posterior:
    """The posterior, with the unknowns `names` fixed where their marginal likelihood is highest.

    Their priors are ignored, but for their supports, and `init` starts their search. All other
    unknowns are integrated out: exactly where there is a closed form, and otherwise by quadrature
    or sampling. The remaining options are those of `fit`.
    """
    joint = joint_of(model)
    settings = Settings(method, draws, chains, entropy_of(seed), threads=threads)
    chosen = some_of(joint.unknowns, names, "The hyperparameters must be some of the unknowns")
    estimate = checked_estimate(joint, lambda each: _estimate(each, chosen, init or {}, settings))
    problems = [note for note in estimate.notes if note.endswith(_BIASED)]
    given = fit_joint(_given(joint, estimate), settings, model.recipe)
    fixed = f"{quoted(estimate)} fixed by empirical Bayes"
    cautions = [f"With {fixed}, intervals leave out the uncertainty in those values."]
    if estimate.on_boundary:
        cautions.append(
            f"The estimate of {quoted(estimate.on_boundary)} is on a boundary, so "
            "intervals may collapse. cr.fit averages over it instead."
        )
    given = given.given_hyperparameters(estimate).noting(problems, cautions)
    return warn_if_unreliable(Posterior.of(given))


def _estimate(
    joint: Joint, names: list[str], init: Mapping[str, ArrayLike], settings: Settings
) -> PointEstimate:
    left, notes = marginal_likelihood(joint, names).joint, []
    if latent := [u.name for u in left.unknowns if u.name not in names]:
        search = MarginalSearch(left, latent, joint.point(init))
        if not search.run(settings):
            notes.append(
                f"The estimate of {quoted(names)} may be biased: integrating out {quoted(latent)} "
                + _BIASED
            )
        estimate = search.estimate("Maximum marginal likelihood")
    else:
        estimate = find_mode(left, "Maximum marginal likelihood, exact", joint.point(init))
    if flat := [u.name for u in joint.unknowns if u.name not in names and not u.prior.proper]:
        notes += [f"The prior on {flat} is improper, so the log density has an arbitrary constant."]
    return replace(estimate, notes=(*estimate.notes, *notes))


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
