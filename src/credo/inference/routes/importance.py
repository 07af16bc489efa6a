"""Weight independent draws of the few hyperparameters that a mixed model leaves.

A Cox model with many rows is nearly Gaussian too, and its gradients are dear.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from credo.engines.importance import ImportanceSampler, NoProposal, least_effective_size
from credo.engines.importance.proposal import distinct_draws
from credo.engines.optimise.rises import rises_around
from credo.engines.quadrature import FreeDensity
from credo.engines.starts import prior_guess
from credo.engines.threads import one_blas_thread
from credo.graph import Array, evaluate_batch
from credo.graph.flat import flatten_nodes, unflatten
from credo.inference.running.memory import require_room
from credo.inference.settings import Settings
from credo.numerics.newton import Maxima, maximise
from credo.planner import Coordinates, Plan
from credo.planner.details import Coefficients
from credo.planner.hazards import is_long_cox_model
from credo.planner.ruggedness import allows_narrow_modes, shaped_by_power_tails
from credo.planner.wording import listed
from credo.results.chains.convergence import convergence
from credo.results.chains.verdict import LEAST_ESS, ROUGH_ESS
from credo.results.diagnostics import Diagnostics
from credo.results.restore import by_chain, pooled, restore
from credo.results.result import Estimate, Result
from credo.results.weighting.pareto import k_limit, pareto_smooth

#: About the work of planning a fit, in entries. More draws are worth that, and more searches
#: several times that, since a missed mode is worse than a noisy mean.
_OVERHEAD, _SEARCHES = 1e7, 3
#: The least and the greatest share of the draws that are to be effective.
_LEAST_SHARE, _GREATEST_SHARE = 0.14, 0.5
#: Resampling loses some, and what is left must still pass.
_FEWEST_EFFECTIVE = 1.4 * LEAST_ESS
#: Past this many evaluations for each effective draw, NUTS is quicker.
_PATIENCE, _MOST_ROUNDS = 12, 12
#: Weights up to this many times their mean have no tail to speak of, whatever its fitted shape.
_EVEN = 5.0
#: With `keep`, so many numbers are drawn at a time.
_PIECE_ENTRIES = 2**22
#: Frugal walks both ways cost as much as so many searches, and others one for each coordinate.
_WALKS = 3
#: How far searches start from the priors' centres, in their widths.
_USUAL, _LOW, _HIGH = -1.5, -3.5, 0.5


def applies(plan: Plan) -> bool:
    mixed = any(rewrite.details.is_mixed_model for rewrite in plan.rewrites)
    return (mixed or is_long_cox_model(plan)) and Coordinates(plan.joint).size > 1


def solve(plan: Plan, settings: Settings) -> Result:
    """If the weights cannot be trusted, the result has no integral, and only the best point."""
    if settings.keep:
        require_room(plan, settings, "nuts", copies=1)
    first = None if settings.keep else plan.leading
    law = flatten_nodes([first.mean, first.lower]) if first else None
    density, rng = FreeDensity(Coordinates(plan.joint), law), settings.rng("importance")
    size, spare = settings.chains * settings.draws, _OVERHEAD / density.cost(1)
    wanted = max(np.clip(spare, _LEAST_SHARE * size, _GREATEST_SHARE * size), _FEWEST_EFFECTIVE)
    heights = _Heights(density)
    if is_long_cox_model(plan):
        density.compile_after = 0
        wanted = max(wanted, _GREATEST_SHARE * size)
    try:
        if allows_narrow_modes(plan.original, density.node):
            raise NoProposal("the way that the model is written allows narrow modes")
        with one_blas_thread():
            sampler = _start(plan, settings, heights, max(_SEARCHES * spare, wanted / 3), rng)
            k = _fill(sampler, wanted)
        chosen, repeats = distinct_draws(sampler.weights, size, rng)
        values = density.values(sampler.points[chosen])
        draws = {
            u.name: by_chain(np.repeat(values[u.node], repeats, axis=0), settings.chains)
            for u in plan.joint.unknowns
        }
        if name := shaped_by_power_tails(plan.joint, draws):
            raise NoProposal(f"the heavy-tailed prior of {name!r} may give it another mode")
    except NoProposal as failure:
        values = density.values(heights.best[None]) if heights.top > -np.inf else {}
        best = {node.attrs["name"]: rows[None] for node, rows in values.items()}
        return Result("importance", (), Diagnostics(problems=(str(failure),)), best)

    ess = least_effective_size(sampler.points[chosen], repeats)
    diagnostics = _diagnostics(draws, ess, k, ROUGH_ESS if settings.rough else LEAST_ESS)
    if settings.keep:
        draws |= _kept_draws(plan, settings, draws)
    if first:  # The draws were the last points to be evaluated.
        laws = np.concatenate(density.recorded)[-len(sampler.points) :][chosen]
        draws |= _coefficient_draws(first, laws, repeats, settings)
    note = (
        f"Drew {listed(plan.joint.unknowns)} by adaptive importance sampling, in "
        f"{density.evaluations:,} evaluations, and resampled {len(chosen):,} distinct draws."
    )
    return Result(
        "importance",
        (note,),
        diagnostics,
        draws,
        independent=False,
        statistics={"diverged": np.zeros((settings.chains, settings.draws))},  # As ArviZ expects.
        log_integral=Estimate(*sampler.log_integral(), "importance sampling"),
    )


def _diagnostics(
    draws: Mapping[str, Array], ess: float, k: float | None, least_ess: int
) -> Diagnostics:
    columns = np.concatenate([x.reshape(*x.shape[:2], -1) for x in draws.values()], axis=2)
    rhat = float(np.fmax.reduce(convergence(columns).rhat))
    few = f"Too few effective draws ({ess:.0f}; {least_ess} are needed). Ask for more draws."
    problems = (few,) if ess < least_ess else ()
    return Diagnostics(problems, max_rhat=None if np.isnan(rhat) else rhat, min_ess=ess, pareto_k=k)


def _coefficient_draws(
    first: Coefficients, laws: Array, repeats: Array, settings: Settings
) -> dict[str, Array]:
    """From a row of the mean and the factor at each distinct draw of the scales."""
    means, lowers = unflatten(laws, [first.mean, first.lower]).values()
    means, roots = (np.repeat(each, repeats, axis=0) for each in (means, np.linalg.inv(lowers)))
    noise = settings.rng("coefficients").standard_normal(means.shape)
    found = unflatten(means + np.einsum("si,sij->sj", noise, roots), first.unknowns)
    return {node.attrs["name"]: by_chain(rows, settings.chains) for node, rows in found.items()}


def _kept_draws(plan: Plan, settings: Settings, draws: Mapping[str, Array]) -> dict[str, Array]:
    """What `keep` names, drawn now and piece by piece, so that the rest is never held."""
    stored, rng = [plan.original[name] for name in settings.keep or ()], settings.rng("restore")
    size = settings.chains * settings.draws
    step = max(_PIECE_ENTRIES // sum(unknown.node.size for unknown in plan.original.unknowns), 1)
    found = {each.name: np.empty((size, *each.shape), each.node.kind) for each in stored}
    for start in range(0, size, step):
        count = min(step, size - start)
        piece = {u.node: pooled(draws[u.name])[start : start + count] for u in plan.joint.unknowns}
        values = restore(plan, piece, count, rng, settings.threads)
        parts = evaluate_batch([each.node for each in stored], values, count)
        for array, part in zip(found.values(), parts, strict=True):
            array[start : start + count] = part
    return {name: by_chain(array, settings.chains) for name, array in found.items()}


class _Heights:
    """The log density at rows of points. It remembers the highest."""

    def __init__(self, density: FreeDensity) -> None:
        self.density, self.best, self.top = density, np.zeros(0), -np.inf

    def __call__(self, points: Array) -> Array:
        heights = self.density(*points.T)
        if heights.max() > self.top:
            self.best, self.top = points[heights.argmax()], heights.max()
        return heights


def _start(
    plan: Plan, settings: Settings, at: _Heights, spare: float, rng: np.random.Generator
) -> ImportanceSampler:
    """Search for the mode from as many starts as `spare` evaluations allow."""
    density = at.density
    init = plan.original.point(settings.init)
    centre, width = prior_guess(density.coordinates, init)
    # Other modes come of variance that one scale may take from another, so each starts low once.
    is_scale = np.array([direction.scale.logarithmic for direction in density.directions])
    each_low = (_HIGH * is_scale + (_LOW - _HIGH) * np.eye(len(centre)))[is_scale]
    shifts = np.vstack([_USUAL * is_scale, each_low, rng.uniform(_LOW, _HIGH, len(centre))])
    affordable = int(spare / (4 * (len(centre) + 1) * (len(centre) + 2)))
    starts, frugal = (
        centre + width * shifts[: max(affordable, 1)],
        affordable < 2 and density.compile_after > 0,
    )
    reach = np.where(width > 0, width, 1.0)
    maxima = maximise(at, density.oriented(starts), reach, frugal)
    if not (maxima.value > -np.inf).any():  # The mean of a vague prior can be absurdly large.
        maxima = maximise(
            at, np.where(is_scale, 0.0, density.oriented(centre))[None], reach, frugal
        )
    maxima = _with_rivals(at, maxima, is_scale, reach, frugal)
    # On a large table, only a scale that vanishes can hand its variance to another.
    ways = -np.eye(len(centre))
    ways = ways[is_scale] if affordable < _WALKS else np.vstack([ways, -ways])
    return ImportanceSampler(at, maxima, ways, affordable < max(_WALKS, len(centre) / 2), rng)


def _with_rivals(
    at: _Heights, maxima: Maxima, is_scale: Array, reach: Array, frugal: bool
) -> Maxima:
    """Climb too from wherever the density rises again, along the scales from the best maximum."""
    if not (is_scale.any() and maxima.value.max() > -np.inf):
        return maxima
    top = maxima.x[maxima.value.argmax()]

    def placed(scales: Array) -> Array:
        points = np.tile(top, (len(scales), 1))
        points[:, is_scale] = scales
        return points

    if not len(rises := rises_around(lambda scales: at(placed(scales)), top[is_scale])):
        return maxima
    rivals = maximise(at, placed(rises), reach, frugal)
    return Maxima(*map(np.concatenate, zip(maxima, rivals, strict=True)))


def _fill(sampler: ImportanceSampler, wanted: float) -> float | None:
    """Draw until the weights pass. Returns their Pareto k, or None if they are too even for one."""
    count = wanted / 2
    for _ in range(_MOST_ROUNDS):
        sampler.extend(int(count))
        drawn, effective = len(sampler.points), sampler.effective_size
        if not effective >= 1:
            break
        if effective >= wanted:
            if drawn * sampler.weights.max() < _EVEN:
                return None
            if (k := float(pareto_smooth(sampler.log_ratios)[1])) < k_limit(drawn):
                return k
        if drawn > _PATIENCE * wanted:
            break
        missing = 1.05 * drawn * (wanted / effective - 1)
        count = np.clip(missing, wanted / (20 if missing > 0 else 2), drawn * 2)
    raise NoProposal("its weights stayed too uneven")
