"""One transition of static HMC: a fixed number of steps, and a Metropolis test of the last state.

NUTS draws from about halfway along its trajectory, and static HMC from the end. So once NUTS has
measured the integration time, static HMC goes as far for half the gradients.
"""

from __future__ import annotations

import math

from numpy.random import Generator

from credo.compiler.jit import helper, uniform
from credo.engines.nuts.dynamics import POSITION_VECTORS, Pointer, Step, System, copy
from credo.engines.nuts.steps import (
    CURRENT,
    DIVERGED,
    FREE,
    TAKEN,
    StepControl,
    Transition,
    draw_momentum,
    slot,
    take_step,
)


@helper
def static_transition(
    system: System,
    states: Pointer,
    log_density: float,
    step: Step,
    length: int,
    control: StepControl,
    rng: Generator,
) -> Transition:
    """Move the state in slot CURRENT, whose log density is given."""
    state = current = slot(system, states, CURRENT)
    energy = start_energy = draw_momentum(system, current, rng) - log_density
    outcome, reached, accepted = TAKEN, log_density, 0.0
    steps = spent = depth = 0
    while steps < length and outcome == TAKEN:
        previous, state = state, slot(system, states, FREE + (steps & 1))
        outcome, reached, energy, acceptance, cost = take_step(
            system, states, step, control, previous, state, energy, start_energy
        )
        steps, spent, accepted = steps + 1, spent + cost, accepted + acceptance
        depth += steps >> depth  # That of the smallest tree with as many steps.
    if outcome == TAKEN and uniform(rng) < math.exp(start_energy - energy):
        copy(current, state, POSITION_VECTORS * system.blocks)
    else:
        reached, energy = log_density, start_energy
    return Transition(reached, energy, accepted / steps, steps, spent, depth, outcome == DIVERGED)
