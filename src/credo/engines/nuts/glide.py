"""One transition of plain Hamiltonian Monte Carlo: a set number of steps, taken or left whole.

A tree's draw lies on average half its length from the start, and a glide's at the very end. So
once trees have shown how far to go, glides get as far for half the gradients.
"""

from __future__ import annotations

import math
from typing import Any

from credo.compiler.jit import helper, uniform
from credo.engines.nuts.dynamics import POSITION_VECTORS, Pointer, Step, System, copy
from credo.engines.nuts.steps import (
    CURRENT,
    DIVERGED,
    FREE,
    TAKEN,
    Report,
    Rules,
    draw_momentum,
    slot,
    take_step,
)


@helper
def glide(
    system: System,
    states: Pointer,
    log_density: float,
    step: Step,
    length: int,
    rules: Rules,
    rng: Any,
) -> Report:
    """Move the state in slot CURRENT, whose log density is given."""
    state = current = slot(system, states, CURRENT)
    energy = start_energy = draw_momentum(system, current, rng) - log_density
    outcome, reached, accepted = TAKEN, log_density, 0.0
    steps = spent = depth = 0
    while steps < length and outcome == TAKEN:
        previous, state = state, slot(system, states, FREE + (steps & 1))
        outcome, reached, energy, acceptance, cost = take_step(
            system, states, step, rules, previous, state, energy, start_energy
        )
        steps, spent, accepted = steps + 1, spent + cost, accepted + acceptance
        depth += steps >> depth  # That of the least tree with as many steps.
    if outcome == TAKEN and uniform(rng) < math.exp(start_energy - energy):
        copy(current, state, POSITION_VECTORS * system.blocks)
    else:
        reached, energy = log_density, start_energy
    return Report(reached, energy, accepted / steps, steps, spent, depth, outcome == DIVERGED)
