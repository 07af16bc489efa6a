"""A stretch of one chain, with what adapts from draw to draw: its pace and its early scales."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from credo.compiler.jit import call_kernel, entry, helper, pointer_to, uniform
from credo.engines.nuts.dynamics import (
    GRADIENT_X,
    Pointer,
    System,
    X,
    Z,
    make_step,
    vector,
    whiten_gradient,
)
from credo.engines.nuts.glide import glide
from credo.engines.nuts.steps import CURRENT, SCRATCH, Report, Rules, slot
from credo.engines.nuts.tree import grow_tree
from credo.graph import Array

#: The columns of the statistics that each draw gets.
STATISTICS = ("log_density", "energy", "acceptance", "steps", "depth", "diverged", "step_size")
#: A chain's pace is the step size of each integrator, and the mean duration of a glide.
LEAPFROG, ROTATION, DURATION = range(3)
#: A quarter turn takes a standard normal to an independent draw. More would turn back.
QUARTER_TURN = math.pi / 2
#: A glide lasts this share of a tree's mean duration.
GLIDE_SHARE = 0.45
_LONGEST_LEAP = 1.7  # With jitter, still inside the leapfrog's limit of stability, which is 2.
_RECENT = 12  # Draws from which a travelling chain takes its scales.


class Stage(NamedTuple):
    """How a chain is to move."""

    #: One transition in `cycle` grows a tree, and the others glide.
    cycle: int
    tree_integrator: int
    glide_integrator: int
    target_accept: float
    #: Each transition takes between this share of the pace's step size and 1.15 times it.
    shortest_step: float
    max_depth: int
    thin: int
    tolerance: float
    has_walls: bool
    adapt: bool
    #: Whether the chain is still on its way, so that it has no centre and needs new scales.
    travelling: bool


@helper
def _scaled(step_size: float, factor: float, integrator: int) -> float:
    return min(step_size * factor, QUARTER_TURN if integrator == ROTATION else _LONGEST_LEAP)


@helper
def _between(low: float, high: float, rng: Any) -> float:
    return low + (high - low) * uniform(rng)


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
            reach = math.sqrt(spread / n) + 1 / abs(gradients[last, i])
            system.scale[i] = min(scale, 10 * system.scale[i], 3 * reach)
        system.centre[i], z[i] = x[i], 0.0


@helper
def _record(row: Pointer, report: Report, step_size: float) -> None:
    """Gradients and divergences add up over the transitions that are thinned away."""
    row[0], row[1], row[2] = report.log_density, report.energy, report.acceptance
    row[3] += report.gradients
    row[4], row[6] = report.depth, step_size
    row[5] += report.diverged


@entry
def run(
    address: int,
    table: Array,
    vectors: Array,
    matrix: Array,
    rank: int,
    memory: Array,
    pace: Array,
    stage: Stage,
    draws: Array,
    gradients: Array,
    statistics: Array,
    control: Array,
    done: Array,
    rng: Any,
) -> int:
    """Fill `draws`, `statistics` and (unless it is empty) `gradients`. Returns the gradients taken.

    `vectors` holds the centre, scale, stretch and widths. The chain starts from the x and z in
    `memory`. `done` counts its transitions.
    """
    size, blocks = draws.shape[1], vectors.shape[1] // 8
    system = System(
        address, pointer_to(table), size, blocks, pointer_to(vectors[0]), pointer_to(vectors[1]),
        pointer_to(matrix), pointer_to(vectors[2]), pointer_to(vectors[3]), rank,
    )  # fmt: skip
    states, stop = pointer_to(memory), pointer_to(control)
    state, scratch = slot(system, states, CURRENT), slot(system, states, SCRATCH)
    x, gradient = vector(system, state, X), vector(system, state, GRADIENT_X)
    log_density = call_kernel(address, x, gradient, system.table)
    whiten_gradient(system, state, scratch)

    rules = Rules(stage.tolerance, stage.has_walls, stop)
    searching, trend = stage.adapt, 0.0
    leaps = turns = 0  # Transitions that adapted each step size.
    log_leapfrog = log_rotation = 0.0
    spent, t = 1, 0
    while t < len(draws) * stage.thin and not stop[0]:
        is_tree = (t if stage.adapt else done[0]) % stage.cycle == 0
        integrator = stage.tree_integrator if is_tree else stage.glide_integrator
        step_size = pace[integrator] * _between(stage.shortest_step, 1.15, rng)
        step = make_step(step_size, 1.0 if integrator == ROTATION else 0.0)
        if is_tree:
            depth = 1 if searching else stage.max_depth
            report = grow_tree(system, states, log_density, step, depth, rules, rng)
        else:
            duration = max(pace[DURATION], QUARTER_TURN) * _between(0.7, 1.3, rng)
            length = int(min(duration / step_size + 0.5, (1 << stage.max_depth) - 1))
            report = glide(system, states, log_density, step, max(length, 1), rules, rng)
        log_density = report.log_density
        spent += report.gradients
        miss = report.acceptance - stage.target_accept
        if searching:  # Double or halve until the acceptance of one step crosses the target.
            changed = _scaled(pace[integrator], 2.0 if miss > 0 else 0.5, integrator)
            searching = miss * trend >= 0 and spent < 200 and changed != pace[integrator]
            trend = miss
            if searching or miss < 0:
                pace[integrator] = changed
            continue

        at = t // stage.thin
        for i in range(size):
            draws[at, i] = x[i]
        if len(gradients):
            for i in range(size):
                gradients[at, i] = gradient[i]
        _record(pointer_to(statistics[at]), report, step_size)
        if stage.travelling:
            _rescale(system, state, draws, gradients, at)
            whiten_gradient(system, state, scratch)
            factor = math.exp(miss * (3.0 if miss > 0 else 1.5))
            pace[integrator] = _scaled(pace[integrator], factor, integrator)
        elif stage.adapt:  # Robbins-Monro, averaged with more weight on the later steps.
            count = 1 + (turns if integrator == ROTATION else leaps)
            factor = math.exp(miss * 2.0 / math.sqrt(count + 4))
            pace[integrator] = _scaled(pace[integrator], factor, integrator)
            if integrator == ROTATION:
                turns, log_rotation = count, log_rotation + count * math.log(pace[ROTATION])
            else:
                leaps, log_leapfrog = count, log_leapfrog + count * math.log(pace[LEAPFROG])
            if is_tree:
                trees = 1 + t // stage.cycle
                pace[DURATION] += (GLIDE_SHARE * report.steps * step_size - pace[DURATION]) / trees
        t += 1
        done[0] += 1
    if leaps:
        pace[LEAPFROG] = math.exp(2 * log_leapfrog / (leaps * (leaps + 1)))
    if turns:
        pace[ROTATION] = math.exp(2 * log_rotation / (turns * (turns + 1)))
    return spent


@entry
def evaluate_each(address: int, table: Array, points: Array, gradients: Array) -> None:
    """The gradient at each row of `points`."""
    for at in range(len(points)):
        call_kernel(address, pointer_to(points[at]), pointer_to(gradients[at]), pointer_to(table))
