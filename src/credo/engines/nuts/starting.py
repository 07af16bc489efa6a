"""Start the chains in the bulk of each mode that matters, so that the checks will see them all.

A sampler that starts far below the bulk turns the drop into momentum, and flings the coordinates
that the density barely constrains. L-BFGS gets there in a few dozen gradients.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from credo.engines.nuts.chains import Chains
from credo.engines.optimise.compiled import kernel_lbfgs
from credo.engines.optimise.modes import Endpoint, ModeSearch, in_bulk, laplace_mode
from credo.graph import Array
from credo.numerics.lbfgs import Stopping

_STARTS, _GRADIENTS = 16, 300  # Trial starts, and the gradients that a chain may spend on them.
_MOST_MODES = 6
_NEGLIGIBLE = 12.0  # A mode with less than exp(-12) of the mass would never be visited.


def start_chains(chains: Chains, scatter: Callable[[int], Array]) -> tuple[int, int]:
    """Search from points that `scatter` gives, and share the chains among the modes.

    Returns how many runs were made, and how many led only to a negligible mode.
    """
    count = len(chains)
    search = ModeSearch(
        lambda starts: _optimise(chains, starts, effort**2 * _GRADIENTS),
        functools.partial(laplace_mode, chains.gradients_at),
        early=True,
        most=_MOST_MODES,
    )
    for effort in (1, 2):
        search.explore(points := scatter(count * math.ceil(effort * _STARTS / count)))
        if _runs_down_a_funnel(chains, search.endpoints):
            starts = points[:count]  # A neck is no mode, and a chain that began there would stay.
            chains.begin_at(starts, 1 / np.sqrt(np.maximum(np.abs(chains.gradients_at(starts)), 1)))
            return len(search.endpoints), 0
        groups = [in_bulk(mode) for mode in search.weighty(_NEGLIGIBLE)]
        passed_over = len(search.endpoints) - sum(map(len, groups))
        if 2 * passed_over <= len(search.endpoints):  # Otherwise the best may not be among them.
            break
    in_turn = itertools.cycle([itertools.cycle(group) for group in groups])
    chosen = [next(next(in_turn)) for _ in range(count)]
    chains.begin_at(np.array([end.x for end in chosen]), np.array([end.scale for end in chosen]))
    return len(search.endpoints), passed_over


def _runs_down_a_funnel(chains: Chains, ends: Sequence[Endpoint]) -> bool:
    """Whether the runs ended far apart, and the highest can go on rising as no bulk would allow."""
    size, best = chains.kernel.size, max(ends, key=lambda end: end.log_density)
    if best.log_density - np.median([end.log_density for end in ends]) < size:
        return False
    [further], spent = kernel_lbfgs(
        chains.spaces[0], best.x[None].copy(), Stopping(0.1, 400), 0, chains.crew.stop
    )
    chains.gradient_evaluations += spent
    steep = np.abs(further.gradient).max() > math.sqrt(size)
    return bool(steep and further.log_density - best.log_density > size)


def to_the_bulk(size: int) -> Stopping:
    """It lies about size / 2 below the mode. Further on there may be a funnel's neck."""
    return Stopping(math.sqrt(size / 2), 400, size + 2.0)


def _optimise(chains: Chains, starts: Sequence[Array], budget: int) -> list[Endpoint]:
    """Each chain takes its share of the starts, and has `budget` gradients for them."""
    points, stopping = np.array(starts), to_the_bulk(chains.kernel.size)

    def run(at: int) -> tuple[list[Endpoint], int]:
        share = points[at :: len(chains)].copy()
        return kernel_lbfgs(chains.spaces[at], share, stopping, budget, chains.crew.stop)

    found = chains.share_out(run, budget)
    chains.gradient_evaluations += sum(spent for _, spent in found)
    return [end for ends, _ in found for end in ends]
