"""One transition of multinomial NUTS (Hoffman and Gelman 2014; Betancourt 2017).

The tree is built leaf by leaf. Each leaf is written straight into a slot that no later leaf
overwrites while a U-turn check still needs it, so the checks copy nothing.
"""

from __future__ import annotations

import math

from numpy.random import Generator

from credo.compiler.jit import helper, mask_loops, uniform
from credo.engines.nuts.dynamics import (
    MOMENTUM,
    MOMENTUM_SUM,
    POSITION_VECTORS,
    STATE_VECTORS,
    Pointer,
    Step,
    System,
    copy,
    vector,
)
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

MAX_DEPTH = 15
_CANDIDATE, _LEFT, _RIGHT, _EVEN_LEAVES = range(FREE, FREE + 4)
_ODD_LEAVES = _EVEN_LEAVES + MAX_DEPTH + 1
SLOTS = _ODD_LEAVES + MAX_DEPTH + 1


@helper
def _leaf(system: System, states: Pointer, n: int) -> Pointer:
    """Leaf n starts as many spans as it has trailing zeros, and ends as many as it has ones."""
    parity, run = n & 1, 0
    while run < MAX_DEPTH and (n >> run) & 1 == parity:
        run += 1
    return slot(system, states, (_ODD_LEAVES if parity else _EVEN_LEAVES) + run)


@helper
def _no_u_turn_margin(system: System, a0: Pointer, a1: Pointer, b0: Pointer, b1: Pointer) -> float:
    """Positive unless joining the spans a0..a1 and b0..b1 makes a U-turn.

    The whole is checked, and each span with the nearest state of the other.
    """
    at, sum_at = MOMENTUM * (system.blocks << 3), MOMENTUM_SUM * (system.blocks << 3)
    whole0 = whole1 = early0 = early1 = late0 = late1 = 0.0
    for i in range(system.blocks << 3):
        pa0, pa1, pb0, pb1 = a0[at + i], a1[at + i], b0[at + i], b1[at + i]
        sum_a = a1[sum_at + i] - a0[sum_at + i] + pa0
        sum_b = b1[sum_at + i] - a1[sum_at + i]
        whole0 += pa0 * (sum_a + sum_b)
        whole1 += pb1 * (sum_a + sum_b)
        early0 += pa0 * (sum_a + pb0)
        early1 += pb0 * (sum_a + pb0)
        late0 += pa1 * (sum_b + pa1)
        late1 += pb1 * (sum_b + pa1)
    return mask_loops(min(whole0, whole1, early0, early1, late0, late1))


@helper
def _subtree_turned(system: System, states: Pointer, n: int, state: Pointer) -> bool:
    """Whether any subtree that ends at leaf n has turned."""
    half = 1
    while n & half:
        first = _leaf(system, states, n - 2 * half + 1)
        middle, after = _leaf(system, states, n - half), _leaf(system, states, n - half + 1)
        if not _no_u_turn_margin(system, first, middle, after, state) > 0:
            return True
        half *= 2
    return False


@helper
def nuts_transition(
    system: System,
    states: Pointer,
    log_density: float,
    step: Step,
    max_depth: int,
    control: StepControl,
    rng: Generator,
) -> Transition:
    """Move the state in slot CURRENT, whose log density is given."""
    blocks = system.blocks
    current, candidate = slot(system, states, CURRENT), slot(system, states, _CANDIDATE)
    near, far = slot(system, states, _RIGHT), slot(system, states, _LEFT)
    energy = start_energy = draw_momentum(system, current, rng) - log_density
    copy(vector(system, current, MOMENTUM_SUM), vector(system, current, MOMENTUM), blocks)
    copy(near, current, STATE_VECTORS * blocks)
    copy(far, current, STATE_VECTORS * blocks)
    near_energy = far_energy = start_energy

    weight, accepted = 1.0, 0.0
    leaves = spent = depth = 0
    diverged = ended = False
    while depth < max_depth and not ended:
        if uniform(rng) < 0.5:  # Extend the other way. The near end carries the sum of all momenta.
            near, far, near_energy, far_energy = far, near, far_energy, near_energy
            step = Step(-step.half, step.split, step.cos, -step.sin)
            copy(vector(system, near, MOMENTUM_SUM), vector(system, far, MOMENTUM_SUM), blocks)
        copy(vector(system, far, MOMENTUM_SUM), vector(system, far, MOMENTUM), blocks)
        state, new_weight = near, 0.0
        candidate_density = candidate_energy = 0.0
        for n in range(1 << depth):
            previous, state = state, _leaf(system, states, n)
            outcome, leaf_density, near_energy, acceptance, cost = take_step(
                system, states, step, control, previous, state, near_energy, start_energy
            )
            leaves, spent, accepted = leaves + 1, spent + cost, accepted + acceptance
            if outcome != TAKEN:
                diverged, ended = outcome == DIVERGED, True
                break
            leaf_weight = math.exp(min(start_energy - near_energy, 600.0))
            new_weight += leaf_weight
            if n == 0 or uniform(rng) * new_weight < leaf_weight:
                copy(candidate, state, POSITION_VECTORS * blocks)
                candidate_density, candidate_energy = leaf_density, near_energy
            if _subtree_turned(system, states, n, state):
                ended = True
                break
        if ended:  # A subtree that failed inside is dropped whole.
            break
        depth += 1
        if uniform(rng) * weight < new_weight:
            copy(current, candidate, POSITION_VECTORS * blocks)
            log_density, energy = candidate_density, candidate_energy
        weight += new_weight
        ended = not _no_u_turn_margin(system, far, near, _leaf(system, states, 0), state) > 0
        if not ended:
            copy(near, state, STATE_VECTORS * blocks)
    return Transition(log_density, energy, accepted / leaves, leaves, spent, depth, diverged)
