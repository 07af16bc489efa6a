"""Weight independent draws of the few hyperparameters that a mixed model leaves."""

from __future__ import annotations

import numpy as np

from credo.engines.importance import ImportanceSampler, NoProposal
from credo.engines.importance.proposal import resample
from credo.engines.quadrature import FreeDensity
from credo.engines.starts import prior_guess
from credo.engines.threads import one_blas_thread
from credo.graph import Array
from credo.inference.settings import Settings
from credo.numerics.newton import maximise
from credo.planner import Coordinates, Plan
from credo.planner.latent.conditional import SparseConditional
from credo.planner.wording import listed
from credo.results.chains.convergence import convergence
from credo.results.chains.verdict import LEAST_ESS
from credo.results.diagnostics import Diagnostics
from credo.results.restore import by_chain
from credo.results.result import Estimate, Result
from credo.results.weighting.pareto import k_limit, pareto_smooth

#: The work of planning a fit, in entries. Up to as much again goes on more searches and draws.
_OVERHEAD = 3e7
#: The least and the greatest share of the draws that are to be effective.
_LEAST_SHARE, _GREATEST_SHARE = 0.14, 0.5
#: Past this many evaluations for each effective draw, NUTS is quicker.
_PATIENCE, _MOST_ROUNDS = 12, 12
#: Weights up to this many times their mean have no tail to speak of, whatever its fitted shape.
_EVEN = 5.0
#: How far the searches start from the priors' centres, in their widths.
_STARTS = (-1.0, 0.5, -3.0)


def applies(plan: Plan, settings: Settings) -> bool:
    details = [rewrite.details for rewrite in plan.rewrites]
    mixed = any(isinstance(each, SparseConditional) and each.is_mixed_model for each in details)
    few_draws = settings.chains * settings.draws < LEAST_ESS
    return mixed and Coordinates(plan.joint).size > 1 and not (settings.keep or few_draws)


def solve(plan: Plan, settings: Settings) -> Result:
    """The result has a problem, and no draws, if the weights cannot be trusted."""
    density, rng = FreeDensity(Coordinates(plan.joint)), settings.rng("importance")
    size, spare = settings.chains * settings.draws, _OVERHEAD / density.cost(1)
    wanted = max(np.clip(spare, _LEAST_SHARE * size, _GREATEST_SHARE * size), 1.4 * LEAST_ESS)
    try:
        with one_blas_thread():
            sampler = _start(plan, settings, density, spare, rng)
            k = _fill(sampler, wanted)
    except NoProposal as failure:
        return Result("importance", diagnostics=Diagnostics(problems=(str(failure),)))

    # Repeats stay together, so that they show in any estimate of the effective sample size.
    order = rng.permutation(len(sampler.log_ratios))
    chosen, repeats = np.unique(resample(sampler.weights[order], size, rng), return_counts=True)
    points = sampler.points[order[chosen]]
    values = density.values(points)
    draws = {
        u.name: by_chain(np.repeat(values[u.node], repeats, axis=0), settings.chains)
        for u in plan.joint.unknowns
    }
    rhat = convergence(by_chain(np.repeat(points, repeats, axis=0), settings.chains)).rhat
    ess = 1 / (
        1 / sampler.effective_size + np.sum((repeats / size - sampler.weights[order[chosen]]) ** 2)
    )
    note = (
        f"Drew {listed(plan.joint.unknowns)} by adaptive importance sampling, in "
        f"{density.evaluations:,} evaluations, and resampled {len(chosen):,} distinct draws."
    )
    return Result(
        "importance",
        (note,),
        Diagnostics(max_rhat=float(rhat.max()), min_ess=float(ess), pareto_k=k),
        draws,
        independent=False,
        log_integral=Estimate(*sampler.log_integral(), "importance sampling"),
    )


def _start(
    plan: Plan, settings: Settings, density: FreeDensity, spare: float, rng: np.random.Generator
) -> ImportanceSampler:
    def at(points: Array) -> Array:
        return density(*points.T)

    init = plan.original.point(settings.init)
    centre, width = prior_guess(density.coordinates, init)
    frugal = spare < 10 * len(centre) ** 2
    starts = centre + np.outer(_STARTS[: 1 if frugal else None], np.minimum(width, 1.0))
    if not frugal:  # Variance that one scale takes from another makes modes off that diagonal.
        starts = np.vstack([starts, centre + width * rng.uniform(-3, 0.5, (2, len(centre)))])
    reach = np.where(width > 0, width, 1.0)
    return ImportanceSampler(at, maximise(at, density.oriented(starts), reach, frugal), rng)


def _fill(sampler: ImportanceSampler, wanted: float) -> float | None:
    """Draw until the weights pass. Returns their Pareto k, or None if they are too even for one."""
    count = wanted / 2
    for _ in range(_MOST_ROUNDS):
        sampler.extend(int(count))
        drawn, effective = len(sampler.log_ratios), sampler.effective_size
        if not effective >= 1 or drawn > _PATIENCE * wanted:
            break
        if effective >= wanted:
            if drawn * sampler.weights.max() < _EVEN:
                return None
            if (k := float(pareto_smooth(sampler.log_ratios)[1])) < k_limit(drawn):
                return k
        missing = 1.05 * drawn * (wanted / effective - 1)
        count = np.clip(missing, wanted / (20 if missing > 0 else 2), drawn * 2)
    raise NoProposal("its weights stayed too uneven")
