"""Refuse a fit whose draws would not fit in memory, before any work is done on it."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path

from credo.errors import ModelError
from credo.inference.settings import Settings
from credo.planner import Plan

#: While draws are mapped and checked, each is held about this many times.
_COPIES = 3
#: What the sampler records of each draw.
_STATISTICS = 8


@functools.cache
def total_memory() -> float:
    """The bytes that this machine, or this container, has. Infinite if that cannot be told."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def require_room(plan: Plan, settings: Settings, route: str) -> None:
    stored = plan.joint.unknowns if route == "quadrature" else plan.original.unknowns
    sizes = {each.name: each.node.size for each in stored}
    if route == "nuts" and settings.keep is not None:
        sizes = {name: plan.original[name].node.size for name in settings.keep}
    draws = settings.chains * settings.draws
    size = 8.0 * draws * (sum(sizes.values()) + _STATISTICS * (route == "nuts"))
    copies = 1 if route == "exact" else _COPIES
    if copies * size <= total_memory():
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
