"""One transition of multinomial NUTS (Hoffman and Gelman 2014; Betancourt 2017).

A step that changes the energy too much is split into equal parts, as in WALNUTS (Bou-Rabee,
Carpenter, Kleppe and Liu 2025), so that narrow regions are entered, not merely reported.

The tree is built leaf by leaf. Each leaf is written straight into a slot that no later leaf
overwrites while a U-turn check still needs it, so the checks copy nothing.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from credo.compiler.jit import helper
from credo.compiler.pointers import shifted
from credo.compiler.primitives import mask_loops
from credo.engines.nuts.dynamics import (
    MOMENTUM,
    MOMENTUM_SUM,
    POSITION_VECTORS,
    STATE_VECTORS,
    Pointer,
    Step,
    System,
    copy,
    dot,
    drift,
    evaluate,
    kick,
    make_step,
    vector,
)

DEEPEST = 15
CURRENT, _CANDIDATE, _LEFT, _RIGHT, SCRATCH, _RETURN, _EVEN_LEAVES = range(7)
_ODD_LEAVES = _EVEN_LEAVES + DEEPEST + 1
SLOTS = _ODD_LEAVES + DEEPEST + 1
_FINEST = 256  # The most parts into which a step is split.
_STRICTER = 0.25  # Where one step needs splitting the next will too, and their errors add up.
_DIVERGENCE = 1000.0  # An energy error beyond this is a divergence.
_TAKEN, _REJECTED, _DIVERGED = range(3)


class Rules(NamedTuple):
    #: The change of energy beyond which a step is split; infinite for plain NUTS.
    tolerance: float
    #: Whether the data restrict the support, so that leaving it is a rejection, not a failure.
    has_walls: bool
    stop: Pointer


class Report(NamedTuple):
    log_density: float
    energy: float
    acceptance: float
    steps: int
    depth: int
    diverged: bool


@helper
def slot(system: System, states: Pointer, which: int) -> Pointer:
    return shifted(states, which * STATE_VECTORS * (system.blocks << 3))


@helper
def _leaf(system: System, states: Pointer, n: int) -> Pointer:
    """Leaf n starts as many spans as it has trailing zeros, and ends as many as it has ones."""
    parity, run = n & 1, 0
    while run < DEEPEST and (n >> run) & 1 == parity:
        run += 1
    return slot(system, states, (_ODD_LEAVES if parity else _EVEN_LEAVES) + run)


@helper
def _least_progress(system: System, a0: Pointer, a1: Pointer, b0: Pointer, b1: Pointer) -> float:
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
def _closes_a_turn(system: System, states: Pointer, n: int, state: Pointer) -> bool:
    """Whether any subtree that ends at leaf n has turned."""
    half = 1
    while n & half:
        first = _leaf(system, states, n - 2 * half + 1)
        middle, after = _leaf(system, states, n - half), _leaf(system, states, n - half + 1)
        if not _least_progress(system, first, middle, after, state) > 0:
            return True
        half *= 2
    return False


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
                    return _REJECTED, log_density, new_energy, spent
            return _TAKEN, log_density, new_energy, spent
        if _at_wall(rules, log_density):
            return _REJECTED, log_density, new_energy, spent
        parts *= 2
    return _DIVERGED, 0.0, 0.0, spent


@helper
def _at_wall(rules: Rules, log_density: float) -> bool:
    return rules.has_walls and log_density == -math.inf


@helper
def transition(
    system: System,
    states: Pointer,
    log_density: float,
    step_size: float,
    spring: float,
    max_depth: int,
    rules: Rules,
    rng: Any,
) -> Report:
    """Move the state in slot CURRENT, whose log density is given."""
    blocks = system.blocks
    current, candidate = slot(system, states, CURRENT), slot(system, states, _CANDIDATE)
    near, far = slot(system, states, _RIGHT), slot(system, states, _LEFT)
    momentum = vector(system, current, MOMENTUM)
    for i in range(system.size):
        momentum[i] = rng.standard_normal()
    copy(vector(system, current, MOMENTUM_SUM), momentum, blocks)
    copy(near, current, STATE_VECTORS * blocks)
    copy(far, current, STATE_VECTORS * blocks)
    energy = start_energy = 0.5 * dot(momentum, momentum, blocks) - log_density
    near_energy = far_energy = start_energy
    step = make_step(step_size, spring)

    weight, accepted = 1.0, 0.0
    leaves = spent = depth = 0
    diverged = ended = False
    while depth < max_depth and not ended:
        if rng.random() < 0.5:  # Turn round. The near end carries the sum of all momenta.
            near, far, near_energy, far_energy = far, near, far_energy, near_energy
            step = Step(-step.half, spring, step.cos, -step.sin)
            copy(vector(system, near, MOMENTUM_SUM), vector(system, far, MOMENTUM_SUM), blocks)
        copy(vector(system, far, MOMENTUM_SUM), vector(system, far, MOMENTUM), blocks)
        state, new_weight = near, 0.0
        candidate_density = candidate_energy = 0.0
        for n in range(1 << depth):
            previous, state = state, _leaf(system, states, n)
            leaf_density, leaf_energy = _integrate(system, states, step, 1, previous, state)
            leaves += 1
            outcome, whole = _TAKEN, abs(leaf_energy - near_energy) <= rules.tolerance
            if _at_wall(rules, leaf_density) or rules.stop[0]:
                outcome = _REJECTED
            elif not whole:
                outcome, leaf_density, leaf_energy, extra = _split_step(
                    system, states, step, rules, previous, state, near_energy
                )
                spent += extra
            if outcome != _TAKEN or not leaf_energy - start_energy < _DIVERGENCE:
                diverged, ended = outcome != _REJECTED, True
                break
            change, near_energy = abs(leaf_energy - near_energy), leaf_energy
            leaf_weight = math.exp(min(start_energy - leaf_energy, 600.0))
            if rules.tolerance == math.inf:
                # A jump in the density costs the same at any step size, so it must count only once.
                accepted += math.exp(-change)
            elif whole:  # A split step was too long.
                accepted += min(leaf_weight, 1.0)
            new_weight += leaf_weight
            if n == 0 or rng.random() * new_weight < leaf_weight:
                copy(candidate, state, POSITION_VECTORS * blocks)
                candidate_density, candidate_energy = leaf_density, leaf_energy
            if _closes_a_turn(system, states, n, state):
                ended = True
                break
        if ended:  # A subtree that failed inside is dropped whole.
            break
        depth += 1
        if rng.random() * weight < new_weight:
            copy(current, candidate, POSITION_VECTORS * blocks)
            log_density, energy = candidate_density, candidate_energy
        weight += new_weight
        ended = not _least_progress(system, far, near, _leaf(system, states, 0), state) > 0
        if not ended:
            copy(near, state, STATE_VECTORS * blocks)
    return Report(log_density, energy, accepted / leaves, leaves + spent, depth, diverged)
