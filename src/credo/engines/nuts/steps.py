"""The steps of a trajectory, and the states that it passes through.

A step that changes the energy too much is split into equal parts, as in WALNUTS (Bou-Rabee,
Carpenter, Kleppe and Liu 2025), so that narrow regions are entered, not merely reported.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from credo.compiler.jit import helper, normal, shifted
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
_FINEST = 256  # The most parts into which a step is split.
_STRICTER = 0.25  # Where one step needs splitting the next will too, and their errors add up.
_DIVERGENCE = 1000.0  # An energy error beyond this is a divergence.


class Rules(NamedTuple):
    #: The change of energy beyond which a step is split; infinite for plain NUTS.
    tolerance: float
    #: Whether the data restrict the support, so that leaving it is a rejection, not a failure.
    has_walls: bool
    stop: Pointer


class Report(NamedTuple):
    """What a transition did."""

    log_density: float
    energy: float
    acceptance: float
    steps: int
    #: More than `steps` if some were split.
    gradients: int
    depth: int
    diverged: bool


@helper
def slot(system: System, states: Pointer, which: int) -> Pointer:
    return shifted(states, which * STATE_VECTORS * (system.blocks << 3))


@helper
def draw_momentum(system: System, state: Pointer, rng: Any) -> float:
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
    rules: Rules,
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
    if _at_wall(rules, log_density) or rules.stop[0]:
        outcome = REJECTED
    elif not abs(energy - old_energy) <= rules.tolerance:
        outcome, log_density, energy, extra = _split_step(
            system, states, step, rules, old, new, old_energy
        )
    if outcome == TAKEN and not energy - start_energy < _DIVERGENCE:
        outcome = DIVERGED
    # Where steps are not split the density may jump. That costs the same at any step size, so it
    # must count only once.
    error = abs(energy - old_energy) if rules.tolerance == math.inf else energy - start_energy
    acceptance = math.exp(-max(error, 0.0)) if outcome == TAKEN and not extra else 0.0
    return outcome, log_density, energy, acceptance, 1 + extra


@helper
def _integrate(
    system: System, states: Pointer, step: Step, parts: int, old: Pointer, new: Pointer
) -> tuple[float, float]:
    """Take `step` in equal parts, backwards if negative. Returns the log density and energy."""
    if parts != 1:
        step = make_step(2 * step.half / parts, step.spring)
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
def _split_step(
    system: System,
    states: Pointer,
    step: Step,
    rules: Rules,
    old: Pointer,
    new: Pointer,
    energy: float,
) -> tuple[int, float, float, int]:
    """Retake a step in the fewest parts that keep the energy.

    Returns the outcome, the log density and energy, and the gradients spent.
    """
    parts, spent = 2, 0
    while parts <= _FINEST and not rules.stop[0]:
        log_density, new_energy = _integrate(system, states, step, parts, old, new)
        spent += parts
        if abs(new_energy - energy) <= _STRICTER * rules.tolerance:
            # The way back must choose the same number of parts, or the move is not reversible.
            back = slot(system, states, _RETURN)
            while parts > 1:
                parts //= 2
                back_density, back_energy = _integrate(system, states, step, -parts, new, back)
                spent += parts
                allowed = rules.tolerance * (_STRICTER if parts > 1 else 1.0)
                if abs(back_energy - new_energy) <= allowed or _at_wall(rules, back_density):
                    return REJECTED, log_density, new_energy, spent
            return TAKEN, log_density, new_energy, spent
        if _at_wall(rules, log_density):
            return REJECTED, log_density, new_energy, spent
        parts *= 2
    return DIVERGED, 0.0, 0.0, spent


@helper
def _at_wall(rules: Rules, log_density: float) -> bool:
    return rules.has_walls and log_density == -math.inf
