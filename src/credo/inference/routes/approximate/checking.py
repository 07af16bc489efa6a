"""Check an approximation q: by weighting its draws, and by looking where they never go."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array, Node
from credo.inference.settings import Settings
from credo.planner import Coordinates, Plan
from credo.results.restore import restore
from credo.results.weighting.importance import WeightCheck, judge

if TYPE_CHECKING:
    from credo.engines.optimise.modes import Mode
    from credo.engines.search import Survey
    from credo.engines.variational.density import Density


#: How much wider than q the density may be along a line.
WIDEST = 1.1
#: The share of the mass that q may leave out.
_LEFT_OUT = 0.002
UNSETTLED = "the search for it did not converge"
_RIVAL = "the posterior has another mode, which it leaves out"


def check(
    plan: Plan,
    draw: Callable[[int, np.random.Generator], tuple[Array, Mapping[Node, Array]]],
    work: float,
    settings: Settings,
) -> WeightCheck:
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


def check_note(verdict: WeightCheck) -> str:
    return (
        f"Checked it by importance sampling, on {len(verdict.log_ratios):,} draws and all rows: "
        f"Pareto k is {verdict.k:.2f}."
    )


def _leaves_out(q: Gaussian, survey: Survey) -> bool:
    """Whether the search knows of mass that is far from q, or far wider or narrower than it."""
    from credo.engines.variational.modes import gaussian_at, is_remote

    shares = survey.shares()
    missed = sum(
        share
        for peak, share in shares.items()
        if len(shares) > 1 or not peak.endpoints
        if is_remote(q, peak.x)
        or abs(gaussian_at(peak).log_volume - q.log_volume) > 3 + len(peak.x) / 4
    )
    return missed > _LEFT_OUT or not survey.settled


def unseen_faults(
    coordinates: Coordinates,
    density: Density,
    q: Gaussian,
    rivals: Sequence[Mode],
    survey: Survey | None,
    verdict: WeightCheck,
    settings: Settings,
) -> list[str]:
    """What is wrong with q beyond the reach of its own draws."""
    from credo.engines.variational.modes import is_remote, rivals_above
    from credo.engines.variational.slabs import slab_widths
    from credo.engines.variational.slices import read_slices

    if any(is_remote(q, mode.x) for mode in rivals) or (survey and _leaves_out(q, survey)):
        return [_RIVAL]
    logs, rng = coordinates.logarithmic, settings.rng("outskirts")
    slices = read_slices(density, q, logs, rng)
    if rivals_above(density.objective, q, slices.peaks):
        return [_RIVAL]
    widest = np.maximum(slices.widths, slab_widths(density, q, verdict.log_mean, logs, rng))
    return [
        f"the posterior of {free.attrs['name']!r} has a long tail, which it leaves out"
        for free, widths in coordinates.split(widest).items()
        if (widths > WIDEST).any()
    ]
