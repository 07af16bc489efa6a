"""The steps of a trajectory, and the states that it passes through.

A step that changes the energy too much is refined into micro steps, as in WALNUTS (Bou-Rabee,
Carpenter, Kleppe and Liu 2025), so that a narrow region is entered where NUTS would diverge.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numpy.random import Generator

from credo.compiler.jit import helper, normal, shifted
from credo.engines.nuts.constants import MAX_ENERGY_ERROR, MAX_MICRO_STEPS, MICRO_TOLERANCE_SHARE
from credo.engines.nuts.dynamics import (
    MOMENTUM,
    STATE_VECTORS,
    Pointer,
    Step,
    System,
    dot,
    drift,
    evaluate,
    kick,
    make_step,
    vector,
)

#: The slots of a chain's memory, each of which holds a state. A transition may use any from FREE.
CURRENT, SCRATCH, _RETURN, FREE = range(4)
TAKEN, REJECTED, DIVERGED = range(3)


class StepControl(NamedTuple):
    #: The change of energy beyond which a step is refined; infinite for plain NUTS.
    tolerance: float
    #: Whether the data restrict the support, so that leaving it is a rejection, not a divergence.
    has_boundaries: bool
    #: Becomes nonzero when the user interrupts.
    stop: Pointer


class Transition(NamedTuple):
    log_density: float
    energy: float
    acceptance: float
    steps: int
    #: More than `steps` if some were refined.
    gradients: int
    depth: int
    diverged: bool


@helper
def slot(system: System, states: Pointer, which: int) -> Pointer:
    return shifted(states, which * STATE_VECTORS * (system.blocks << 3))


@helper
def draw_momentum(system: System, state: Pointer, rng: Generator) -> float:
    """Give a state a fresh momentum. Returns its kinetic energy."""
    momentum = vector(system, state, MOMENTUM)
    for i in range(system.size):
        momentum[i] = normal(rng)
    return 0.5 * dot(momentum, momentum, system.blocks)


@helper
def take_step(
    system: System,
    states: Pointer,
    step: Step,
    control: StepControl,
    old: Pointer,
    new: Pointer,
    old_energy: float,
    start_energy: float,
) -> tuple[int, float, float, float, int]:
    """Fill in the state `new`, one step on from `old`.

    Returns the outcome, the log density and energy, the acceptance by which the step size is
    judged, and the gradients spent.
    """
    log_density, energy = _integrate(system, states, step, 1, old, new)
    outcome, extra = TAKEN, 0
    if _outside_support(control, log_density) or control.stop[0]:
        outcome = REJECTED
    elif not abs(energy - old_energy) <= control.tolerance:
        outcome, log_density, energy, extra = _refine_step(
            system, states, step, control, old, new, old_energy
        )
    if outcome == TAKEN and not energy - start_energy < MAX_ENERGY_ERROR:
        outcome = DIVERGED
    # Without refinement the density may be discontinuous. A jump's energy error is the same at any
    # step size, so it counts against its own step and not against all later ones.
    error = abs(energy - old_energy) if control.tolerance == math.inf else energy - start_energy
    acceptance = math.exp(-max(error, 0.0)) if outcome == TAKEN and not extra else 0.0
    return outcome, log_density, energy, acceptance, 1 + extra


@helper
def _integrate(
    system: System, states: Pointer, step: Step, parts: int, old: Pointer, new: Pointer
) -> tuple[float, float]:
    """Take `parts` micro steps, backwards if negative. Returns the log density and energy."""
    if parts != 1:
        step = make_step(2 * step.half / parts, step.split)
    source, log_density, kinetic = old, 0.0, 0.0
    for _ in range(abs(parts)):
        drift(system, step, source, new)
        log_density = evaluate(system, new, slot(system, states, SCRATCH))
        kinetic = kick(system, step, old, new)
        source = new
        if not abs(log_density) < math.inf:
            return log_density, math.inf
    return log_density, kinetic - log_density


@helper
def _refine_step(
    system: System,
    states: Pointer,
    step: Step,
    control: StepControl,
    old: Pointer,
    new: Pointer,
    energy: float,
) -> tuple[int, float, float, int]:
    """Retake a step in the fewest micro steps that conserve the energy.

    Returns the outcome, the log density and energy, and the gradients spent.
    """
    parts, spent = 2, 0
    while parts <= MAX_MICRO_STEPS and not control.stop[0]:
        log_density, new_energy = _integrate(system, states, step, parts, old, new)
        spent += parts
        if abs(new_energy - energy) <= MICRO_TOLERANCE_SHARE * control.tolerance:
            # The way back must choose the same number of parts, or the move is not reversible.
            back = slot(system, states, _RETURN)
            while parts > 1:
                parts //= 2
                back_density, back_energy = _integrate(system, states, step, -parts, new, back)
                spent += parts
                allowed = control.tolerance * (MICRO_TOLERANCE_SHARE if parts > 1 else 1.0)
                if abs(back_energy - new_energy) <= allowed or _outside_support(
                    control, back_density
                ):
                    return REJECTED, log_density, new_energy, spent
            return TAKEN, log_density, new_energy, spent
        if _outside_support(control, log_density):
            return REJECTED, log_density, new_energy, spent
        parts *= 2
    return DIVERGED, 0.0, 0.0, spent


@helper
def _outside_support(control: StepControl, log_density: float) -> bool:
    return control.has_boundaries and log_density == -math.inf
