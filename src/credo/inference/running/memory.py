"""Refuse a fit whose draws would not fit in memory, before any work is done on it."""

from __future__ import annotations

import functools
import math

from credo.errors import ModelError
from credo.inference.settings import Settings
from credo.planner import Plan

#: While draws are mapped and checked, each is held about this many times.
_COPIES = 3
#: What the sampler records of each draw.
_STATISTICS = 8
#: Bytes. The process already holds about this much, and asking takes longer than a small fit.
_SURELY_FITS = 5e7


@functools.cache
def total_memory() -> float:
    """The bytes of this machine, or of the tightest cgroup or job. Infinite if unknown."""
    import proclimits

    budget = proclimits.get_memory_budget()
    return min(
        proclimits.get_machine_memory_bytes() or math.inf, budget.limit if budget else math.inf
    )


def has_room(size: float) -> bool:
    return size <= _SURELY_FITS or size <= total_memory()


def require_room(plan: Plan, settings: Settings, route: str, copies: float = _COPIES) -> None:
    stored = plan.joint.unknowns if route == "quadrature" else plan.original.unknowns
    sizes = {each.name: each.node.size for each in stored}
    if route == "nuts" and settings.keep is not None:
        sizes = {name: plan.original[name].node.size for name in settings.keep}
    draws = settings.chains * settings.draws
    size = 8.0 * draws * (sum(sizes.values()) + _STATISTICS * (route == "nuts"))
    copies = 1 if route == "exact" else copies
    if has_room(copies * size):
        return
    largest = max(sizes, key=sizes.__getitem__)
    keep = "keep only some variables (keep=[names]), " if route == "nuts" else ""
    checking = f", and {copies} times that to check them" if copies > 1 else ""
    raise ModelError(
        f"Storing {draws:,} draws of {sum(sizes.values()):,} numbers ({sizes[largest]:,} of them "
        f"{largest!r}) takes {size / 1e9:,.1f} GB{checking}, "
        f"but there are {total_memory() / 1e9:,.1f} GB of memory.\n"
        f"  To store less, {keep}thin the draws (thin=10), or ask for fewer draws or chains."
    )
