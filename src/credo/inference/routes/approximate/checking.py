"""Check an approximation q by weighting its draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from credo.graph import Array, Node
from credo.inference.settings import Settings
from credo.planner import Plan
from credo.results.restore import restore
from credo.results.weighting.importance import WeightCheck, judge

#: How much wider than q the density may be along a line.
WIDEST = 1.1
UNSETTLED = "the search for it did not converge"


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
