"""What the approximate routes share: finding a peak, and checking q on the way to a result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions import Distribution, LogNormal, Normal
from credo.engines.starts import find_starts
from credo.engines.threads import Crew, available_cores, one_blas_thread
from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array, Node
from credo.inference.progress import Progress
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan
from credo.results.approximation import Approximation
from credo.results.diagnostics import Diagnostics
from credo.results.restore import by_chain, restore
from credo.results.result import Result
from credo.results.weighting.importance import Verdict, judge

if TYPE_CHECKING:
    from credo.engines.optimise import Objective
    from credo.engines.variational.density import Density

#: Starts near the priors' centre, and across their width if the density costs little `Kernel.work`.
_NEAR_STARTS, _WIDE_STARTS, _CHEAP_WORK = 4, 4, 5e4
#: How much wider than q the density may be along a line.
_WIDEST = 1.1
UNSETTLED = "the search for it did not converge"
_RIVAL = "the posterior has another mode, which it leaves out"


@contextlib.contextmanager
def crew_for(settings: Settings) -> Iterator[Crew]:
    with Progress(settings.progress) as progress, one_blas_thread():
        threads = settings.threads or available_cores()
        with Crew(threads, lambda: progress.show("Approximating", 0, None)) as crew:
            yield crew


def starts_for(plan: Plan, coordinates: Coordinates, density: Density, settings: Settings) -> Array:
    """Scattered starts, and the first one's mirror image, since modes often differ by a sign."""
    init = plan.original.point(settings.init)

    # After the first four, every fourth start ranges over the priors.
    count = _NEAR_STARTS + 4 * _WIDE_STARTS * (density.kernel.work < _CHEAP_WORK)

    def scatter(objective: Objective) -> Array:
        rng = settings.rng("starts")
        return find_starts(coordinates, lambda x: objective(x)[0], count, rng, init)

    sketch = density.sketch()
    starts = scatter(sketch or density.objective)
    if sketch and not np.isfinite(density.objective(starts[0])[0]):  # Another row rules it out.
        starts = scatter(density.objective)
    return np.vstack([starts[:_NEAR_STARTS], -starts[0], starts[_NEAR_STARTS + 3 :: 4]])


def logarithmic(coordinates: Coordinates) -> Array:
    """Which free coordinates are transformed, so that they should move in short steps."""
    pairs = zip(coordinates.values.values(), coordinates.free, strict=True)
    return np.concatenate([np.full(free.size, value is not free) for value, free in pairs])


def check(
    plan: Plan,
    draw: Callable[[int, np.random.Generator], tuple[Array, Mapping[Node, Array]]],
    work: float,
    settings: Settings,
) -> Verdict:
    """Judge q on the declared unknowns. `draw` gives log ratios, and the plan's unknowns."""
    rng = settings.rng("check")

    def propose(count: int) -> tuple[Array, dict[str, Array]]:
        log_ratios, kept = draw(count, rng)
        with np.errstate(all="ignore"):
            values = restore(plan, kept, count, rng) if np.isfinite(log_ratios).all() else {}
        # The spread of a rare discrete state rests on a few draws, and would raise false alarms.
        declared = [u for u in plan.original.unknowns if not u.support.discrete]
        return log_ratios, {
            u.name: values.get(u.node, np.zeros((count, *u.shape))) for u in declared
        }

    return judge(propose, work)


def problems(faults: Sequence[str], family: str) -> tuple[str, ...]:
    richer = "cr.VI(family='full_rank') or " if family in ("mean_field", "conjugate") else ""
    advice = f"Use {richer}method='auto'."
    return tuple(f"The approximation is unreliable: {fault}. {advice}" for fault in faults)


def check_note(verdict: Verdict) -> str:
    return (
        f"Checked it by importance sampling, on {len(verdict.log_ratios):,} draws and all rows: "
        f"Pareto k is {verdict.k:.2f}."
    )


def gaussian_result(
    plan: Plan,
    coordinates: Coordinates,
    density: Density,
    settings: Settings,
    *,
    q: Gaussian,
    family: str,
    notes: Sequence[str],
    rivals: Sequence[Array],
    faults: Sequence[str] = (),
    trace: Array | None = None,
) -> Result:
    def draw(count: int, rng: np.random.Generator) -> tuple[Array, dict[Node, Array]]:
        z = rng.standard_normal((count, density.size))
        points = q.place(z)
        return density.values(points) - q.log_density(z), coordinates.constrain(points)

    verdict = check(plan, draw, density.kernel.work, settings)
    faults = [*faults, *verdict.faults] or _unseen_faults(
        coordinates, density, q, rivals, verdict, settings
    )
    z = settings.rng("draws").standard_normal((settings.chains * settings.draws, density.size))
    values = coordinates.constrain(q.place(z))
    names = [unknown.name for unknown in plan.joint.unknowns]
    means, scales = (
        dict(zip(names, coordinates.split(flat).values(), strict=True))
        for flat in (q.mean, q.scale)
    )
    factors = _marginals(coordinates, means, scales)
    trace = np.array([verdict.elbo.value]) if trace is None else trace
    declared = {unknown.node for unknown in plan.original.unknowns}
    unchanged = {u.name for u in plan.joint.unknowns if u.node in declared}
    return Result(
        settings.route,
        (*notes, check_note(verdict)),
        Diagnostics(
            problems=problems(faults, family),
            pareto_k=verdict.k,
            gradient_evaluations=density.gradient_evaluations,
        ),
        draws=_draws(plan, values, settings),
        laws={name: law for name, law in factors.items() if name in unchanged},
        log_integral=None if faults else verdict.log_integral,
        details=Approximation(
            family, means, scales, factors, q.entropy, verdict.elbo, trace, q.factor
        ),
    )


def _unseen_faults(
    coordinates: Coordinates,
    density: Density,
    q: Gaussian,
    rivals: Sequence[Array],
    verdict: Verdict,
    settings: Settings,
) -> list[str]:
    """What is wrong with q beyond the reach of its own draws."""
    from credo.engines.variational.modes import climbs_to_rival, is_remote
    from credo.engines.variational.outskirts import survey
    from credo.engines.variational.slabs import slab_widths

    if any(is_remote(q, x) for x in rivals):
        return [_RIVAL]
    logs, rng = logarithmic(coordinates), settings.rng("outskirts")
    outskirts = survey(density, q, logs, rng)
    if any(climbs_to_rival(density.objective, q, hill) for hill in outskirts.hills):
        return [_RIVAL]
    widest = np.maximum(outskirts.widths, slab_widths(density, q, verdict.log_mean, logs, rng))
    return [
        f"the posterior of {free.attrs['name']!r} has a long tail, which it leaves out"
        for free, widths in coordinates.split(widest).items()
        if (widths > _WIDEST).any()
    ]


def _draws(plan: Plan, values: Mapping[Node, Array], settings: Settings) -> dict[str, Array]:
    count = settings.chains * settings.draws
    restored = restore(plan, values, count, settings.rng("restore"))
    return {u.name: by_chain(restored[u.node], settings.chains) for u in plan.original.unknowns}


def _marginals(
    coordinates: Coordinates, means: Mapping[str, Array], scales: Mapping[str, Array]
) -> dict[str, Distribution]:
    laws: dict[str, Distribution] = {}
    for unknown, free in zip(coordinates.joint.unknowns, coordinates.free, strict=True):
        name, value = unknown.name, coordinates.values[unknown.node]
        plain = value is free
        valid = np.isfinite(means[name] + scales[name]).all() and (scales[name] > 0).all()
        if valid and (plain or (value.op.name == "exp" and value.args[0] is free)):
            laws[name] = (Normal if plain else LogNormal)(means[name], scales[name])
    return laws
