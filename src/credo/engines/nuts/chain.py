"""The compiled loop of one chain, with what adapts at every draw: step sizes and initial scales."""

from __future__ import annotations

import math
from typing import NamedTuple

from numpy.random import Generator

from credo.compiler.jit import call_kernel, entry, helper, pointer_to, uniform
from credo.engines.nuts.constants import (
    MAX_LEAPFROG_STEP,
    QUARTER_PERIOD,
    RECENT_DRAWS,
    STATIC_SHARE,
    STEP_JITTER,
    TIME_JITTER,
)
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
from credo.engines.nuts.static_hmc import static_transition
from credo.engines.nuts.steps import CURRENT, SCRATCH, StepControl, Transition, slot
from credo.engines.nuts.tree import nuts_transition
from credo.graph import Array

#: The columns of the statistics that each draw gets.
STATISTICS = ("log_density", "energy", "acceptance", "steps", "depth", "diverged", "step_size")
#: The entries of `step_params`: each integrator's step size, and static HMC's integration time.
LEAPFROG, SPLIT, INTEGRATION_TIME = range(3)


class Stage(NamedTuple):
    """The settings of one call of `run`."""

    #: One transition in `cycle` is NUTS, and the others are static HMC.
    cycle: int
    nuts_integrator: int
    static_integrator: int
    target_accept: float
    #: The least multiple of the step size that jitter may choose.
    shortest_step: float
    max_depth: int
    thin: int
    #: These two are as in `StepControl`.
    tolerance: float
    has_boundaries: bool
    adapt: bool
    #: Whether this is the initial phase of warm-up, in which a chain adapts its own scales.
    initial: bool


@helper
def _scaled(step_size: float, factor: float, integrator: int) -> float:
    return min(step_size * factor, QUARTER_PERIOD if integrator == SPLIT else MAX_LEAPFROG_STEP)


@helper
def _between(low: float, high: float, rng: Generator) -> float:
    return low + (high - low) * uniform(rng)


@helper
def _rescale(system: System, state: Pointer, draws: Array, gradients: Array, last: int) -> None:
    """Fit a diagonal metric to the latest draws, and put the origin at the current one."""
    first = max(0, last + 1 - RECENT_DRAWS)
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
        # A gradient that hardly changes implies a huge scale, so a scale may only grow gradually.
        if n >= 3 and scale > 0:
            reach = math.sqrt(spread / n) + 1 / abs(gradients[last, i])
            system.scale[i] = min(scale, 10 * system.scale[i], 3 * reach)
        system.centre[i], z[i] = x[i], 0.0


@helper
def _record(row: Pointer, made: Transition, step_size: float) -> None:
    """Gradients and divergences add up over the transitions that are thinned away."""
    row[0], row[1], row[2] = made.log_density, made.energy, made.acceptance
    row[3] += made.gradients
    row[4], row[6] = made.depth, step_size
    row[5] += made.diverged


@entry
def run(
    address: int,
    table: Array,
    vectors: Array,
    matrix: Array,
    rank: int,
    memory: Array,
    step_params: Array,
    stage: Stage,
    draws: Array,
    gradients: Array,
    statistics: Array,
    interrupt: Array,
    done: Array,
    rng: Generator,
) -> int:
    """Fill `draws`, `statistics` and (unless it is empty) `gradients`. Returns the gradients taken.

    `vectors` holds the centre, scale, corrections and widths. The chain starts from the x and z in
    `memory`. `done` counts its transitions.
    """
    size, blocks = draws.shape[1], vectors.shape[1] // 8
    system = System(
        address, pointer_to(table), size, blocks, pointer_to(vectors[0]), pointer_to(vectors[1]),
        pointer_to(matrix), pointer_to(vectors[2]), pointer_to(vectors[3]), rank,
    )  # fmt: skip
    states, stop = pointer_to(memory), pointer_to(interrupt)
    state, scratch = slot(system, states, CURRENT), slot(system, states, SCRATCH)
    x, gradient = vector(system, state, X), vector(system, state, GRADIENT_X)
    log_density = call_kernel(address, x, gradient, system.table)
    whiten_gradient(system, state, scratch)

    control = StepControl(stage.tolerance, stage.has_boundaries, stop)
    searching, last_miss = stage.adapt, 0.0
    leapfrogs = splits = 0  # Transitions that adapted each step size.
    log_leapfrog = log_split = 0.0
    spent, t = 1, 0
    while t < len(draws) * stage.thin and not stop[0]:
        is_nuts = (t if stage.adapt else done[0]) % stage.cycle == 0
        integrator = stage.nuts_integrator if is_nuts else stage.static_integrator
        nominal = step_params[integrator]
        step_size = nominal * _between(stage.shortest_step, 1 + STEP_JITTER, rng)
        step = make_step(step_size, 1.0 if integrator == SPLIT else 0.0)
        if is_nuts:
            depth = 1 if searching else stage.max_depth
            made = nuts_transition(system, states, log_density, step, depth, control, rng)
        else:
            time = max(step_params[INTEGRATION_TIME], QUARTER_PERIOD)
            time *= _between(1 - TIME_JITTER, 1 + TIME_JITTER, rng)
            length = max(int(min(time / step_size + 0.5, (1 << stage.max_depth) - 1)), 1)
            made = static_transition(system, states, log_density, step, length, control, rng)
        log_density = made.log_density
        spent += made.gradients
        miss = made.acceptance - stage.target_accept
        if searching:  # Double or halve until the acceptance of one step crosses the target.
            changed = _scaled(nominal, 2.0 if miss > 0 else 0.5, integrator)
            searching = miss * last_miss >= 0 and spent < 200 and changed != nominal
            last_miss = miss
            if searching or miss < 0:
                step_params[integrator] = changed
            continue

        at = t // stage.thin
        for i in range(size):
            draws[at, i] = x[i]
        if len(gradients):
            for i in range(size):
                gradients[at, i] = gradient[i]
        _record(pointer_to(statistics[at]), made, step_size)
        if stage.initial:  # The scales keep changing, so the step size's gain does not decay.
            _rescale(system, state, draws, gradients, at)
            whiten_gradient(system, state, scratch)
            factor = math.exp(miss * (3.0 if miss > 0 else 1.5))
            step_params[integrator] = _scaled(nominal, factor, integrator)
        elif stage.adapt:  # Robbins-Monro, averaged with more weight on the later iterates.
            count = 1 + (splits if integrator == SPLIT else leapfrogs)
            adapted = _scaled(nominal, math.exp(miss * 2.0 / math.sqrt(count + 4)), integrator)
            step_params[integrator] = adapted
            if integrator == SPLIT:
                splits, log_split = count, log_split + count * math.log(adapted)
            else:
                leapfrogs, log_leapfrog = count, log_leapfrog + count * math.log(adapted)
            if is_nuts:  # A running mean over the trees.
                gap = STATIC_SHARE * made.steps * step_size - step_params[INTEGRATION_TIME]
                step_params[INTEGRATION_TIME] += gap / (1 + t // stage.cycle)
        t += 1
        done[0] += 1
    if leapfrogs:
        step_params[LEAPFROG] = math.exp(2 * log_leapfrog / (leapfrogs * (leapfrogs + 1)))
    if splits:
        step_params[SPLIT] = math.exp(2 * log_split / (splits * (splits + 1)))
    return spent


@entry
def evaluate_each(address: int, table: Array, points: Array, gradients: Array) -> None:
    """The gradient at each row of `points`."""
    for at in range(len(points)):
        call_kernel(address, pointer_to(points[at]), pointer_to(gradients[at]), pointer_to(table))
