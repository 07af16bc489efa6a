"""A stretch of one chain, with what adapts from draw to draw: the step size and early scales."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from credo.compiler.jit import entry, helper
from credo.compiler.pointers import call_kernel, pointer_to
from credo.engines.nuts.dynamics import (
    GRADIENT_X,
    Pointer,
    System,
    X,
    Z,
    vector,
    whiten_gradient,
)
from credo.engines.nuts.tree import CURRENT, SCRATCH, Rules, slot, transition
from credo.graph import Array

#: The columns of the statistics that each draw gets.
STATISTICS = ("log_density", "energy", "acceptance", "steps", "depth", "diverged", "step_size")
#: A quarter turn takes a standard normal to an independent draw. More would turn back.
QUARTER_TURN = math.pi / 2
_LONGEST_LEAP = 1.7  # With jitter, still inside the leapfrog's limit of stability, which is 2.
_JITTER = 0.15
_RECENT = 12  # Draws from which a travelling chain takes its scales.


class Stage(NamedTuple):
    #: The step sizes of the two integrators.
    rotation: float
    leapfrog: float
    #: The share of transitions by leapfrog. A stage that adapts has 0 or 1.
    leapfrog_share: float
    #: The share that take one rotation only, where that reaches an independent draw.
    single_share: float
    target_accept: float
    max_depth: int
    thin: int
    tolerance: float
    has_walls: bool
    #: Whether to search for a step size first, and whether to go on adapting it.
    search: bool
    adapt: bool
    #: Whether the chain is still on its way, so that it has no centre and needs new scales.
    travelling: bool


@helper
def _rescale(system: System, state: Pointer, draws: Array, gradients: Array, last: int) -> None:
    """Take the Fisher scales of the latest draws, and put the origin at the current one."""
    first = max(0, last + 1 - _RECENT)
    x, z = vector(system, state, X), vector(system, state, Z)
    for i in range(system.size):
        sum_x = sum_g = squares_x = squares_g = 0.0
        for t in range(first, last):
            dx, dg = draws[t, i] - draws[last, i], gradients[t, i] - gradients[last, i]
            sum_x, sum_g = sum_x + dx, sum_g + dg
            squares_x, squares_g = squares_x + dx * dx, squares_g + dg * dg
        n = last + 1 - first
        spread = squares_x - sum_x * sum_x / n
        scale = math.sqrt(math.sqrt(spread / (squares_g - sum_g * sum_g / n)))
        # Where the gradient hardly changes, or the chain cannot move, feel the way gradually.
        if n >= 3 and scale > 0:
            system.scale[i] = min(scale, 10 * system.scale[i])
        system.centre[i], z[i] = x[i], 0.0


@entry
def run(
    address: int,
    table: Array,
    vectors: Array,
    matrix: Array,
    rank: int,
    memory: Array,
    stage: Stage,
    draws: Array,
    gradients: Array,
    statistics: Array,
    control: Array,
    done: Array,
    rng: Any,
) -> tuple[float, int]:
    """Fill `draws`, `statistics` and (unless it is empty) `gradients`.

    `vectors` holds the centre, scale and stretch. The chain starts from the x and z in `memory`.
    Returns the step size to go on with, and the number of gradients taken.
    """
    size, blocks = draws.shape[1], vectors.shape[1] // 8
    system = System(
        address, pointer_to(table), size, blocks, pointer_to(vectors[0]), pointer_to(vectors[1]),
        pointer_to(matrix), pointer_to(vectors[2]), rank,
    )  # fmt: skip
    states, stop = pointer_to(memory), pointer_to(control)
    state, scratch = slot(system, states, CURRENT), slot(system, states, SCRATCH)
    x, gradient = vector(system, state, X), vector(system, state, GRADIENT_X)
    log_density = call_kernel(address, x, gradient, system.table)
    whiten_gradient(system, state, scratch)

    rules = Rules(stage.tolerance, stage.has_walls, stop)
    longest = _LONGEST_LEAP if stage.leapfrog_share == 1 else QUARTER_TURN
    step_size = stage.leapfrog if stage.leapfrog_share == 1 else stage.rotation
    searching, trend = stage.search, 0.0
    log_sum = weights = 0.0
    spent, t = 1, 0
    while t < len(draws) * stage.thin and not stop[0]:
        choice = rng.random()
        leaps, single = choice < stage.leapfrog_share, choice >= 1 - stage.single_share
        used = stage.leapfrog if leaps and stage.leapfrog_share < 1 else step_size
        used *= 1 + _JITTER * (2 * rng.random() - 1)
        depth = 1 if searching or single else stage.max_depth
        report = transition(system, states, log_density, used, 1.0 - leaps, depth, rules, rng)
        log_density = report.log_density
        spent += report.steps
        miss = report.acceptance - stage.target_accept
        if searching:  # Double or halve until the acceptance of one step crosses the target.
            searching = miss * trend >= 0 and spent < 200 and (miss < 0 or step_size < longest)
            trend = miss
            if searching or miss < 0:
                step_size = min(step_size * (2.0 if miss > 0 else 0.5), longest)
            continue

        at = t // stage.thin
        t += 1
        done[0] += 1
        for i in range(size):
            draws[at, i] = x[i]
        if len(gradients):
            for i in range(size):
                gradients[at, i] = gradient[i]
        row = statistics[at]
        row[0], row[1], row[2], row[4], row[6] = (
            log_density,
            report.energy,
            report.acceptance,
            report.depth,
            used,
        )
        row[3] += report.steps
        row[5] += report.diverged
        if stage.travelling:
            _rescale(system, state, draws, gradients, at)
            whiten_gradient(system, state, scratch)
            step_size = min(step_size * math.exp(miss * (3.0 if miss > 0 else 1.5)), longest)
        elif stage.adapt:  # Robbins-Monro, averaged with more weight on the later steps.
            step_size = min(step_size * math.exp(miss * 2.0 / math.sqrt(t + 4)), longest)
            log_sum, weights = log_sum + t * math.log(step_size), weights + t
    return (math.exp(log_sum / weights) if weights else step_size), spent


@entry
def evaluate_each(address: int, table: Array, points: Array, gradients: Array) -> None:
    """The gradient at each row of `points`."""
    for at in range(len(points)):
        call_kernel(address, pointer_to(points[at]), pointer_to(gradients[at]), pointer_to(table))
