"""The compiled loop of one chain: Metropolis in θ given z, and then split HMC in z given θ."""

from __future__ import annotations

import math
from typing import NamedTuple

from numpy.random import Generator

from credo.compiler.jit import entry, helper, normal, pointer_to, shifted, uniform
from credo.compiler.routines import Floats
from credo.engines.nuts.constants import MAX_ENERGY_ERROR, QUARTER_PERIOD, STEP_JITTER
from credo.engines.whitening.density import (
    KICK,
    MOMENTUM,
    NEW_KICK,
    NEW_Z,
    SCRATCH,
    Memory,
    System,
    X,
    Z,
    dot,
    factorise,
    remainder,
)
from credo.engines.whitening.proposal import Proposal, place, propose
from credo.engines.whitening.transport import Transport, carry, observe
from credo.graph import Array

#: The entries of `step_params`: the step size of z, and the angle by which θ turns.
STEP_SIZE, ANGLE = range(2)
#: The columns of the statistics that each draw gets.
STATISTICS = ("log_density", "energy", "acceptance", "steps", "diverged", "step_size")
#: θ is drawn afresh while that is accepted this often. Otherwise it moves less far.
_HYPER_ACCEPT = 0.3
_MOST_STEPS = 64
_HYPER_TURN, _LATENT_TURN = range(2)
#: These shares of the trajectories take steps half and an eighth as long, to leave a steep tail.
_HALVED, _CAREFUL = 0.25, 0.02


class Stage(NamedTuple):
    target_accept: float
    #: The number of proposals of θ in a transition.
    moves: int
    thin: int
    adapt: bool
    #: Whether a transition moves only θ, or only z.
    by_turns: bool
    #: The nodes and weights of Lobatto's rules with 1, 2, ... intervals.
    rules: Array


@helper
def _trajectory(
    system: System, memory: Memory, side: int, rule: Array, time: float, panels: int, rng: Generator
) -> tuple[float, float, float]:
    """From Z to NEW_Z. Returns the remainder there, and |z|² + |p|² at the start and the end.

    In each panel, the kicks have the nodes and weights of a `rule` of quadrature.
    """
    vectors, n = memory.vectors, memory.frames.shape[2]
    z, kick, p = (
        pointer_to(vectors[NEW_Z]),
        pointer_to(vectors[NEW_KICK]),
        pointer_to(vectors[MOMENTUM]),
    )
    for i in range(n):
        p[i] = normal(rng)
    _copy(z, pointer_to(vectors[Z]), n)
    _copy(kick, pointer_to(vectors[KICK]), n)
    before, value = dot(z, z, n) + dot(p, p, n), 0.0
    width, order, total = time / panels, rule.shape[1] - 1, 0.0
    for k in range(order + 1):
        total += rule[1, k] * math.cos(width * (rule[0, k] - 0.5))
    # With this, the kicks are exact for a small change of a Gaussian's mean.
    scale = 2 * math.sin(0.5 * width) / total
    half = scale * rule[1, 0]
    for at in range(panels * order):
        k = at % order
        size, turn = scale * rule[1, k], width * (rule[0, k + 1] - rule[0, k])
        size, cos, sin = size + half * (at > 0 and k == 0), math.cos(turn), math.sin(turn)
        for i in range(n):
            kicked = p[i] + size * kick[i]
            z[i], p[i] = cos * z[i] + sin * kicked, cos * kicked - sin * z[i]
        value = remainder(system, memory, side, z, kick)
        if not abs(value) < math.inf:
            return -math.inf, before, before
    for i in range(n):
        p[i] += half * kick[i]
    return value, before, dot(z, z, n) + dot(p, p, n)


@helper
def _copy(target: Floats, source: Floats, n: int) -> None:
    for i in range(n):
        target[i] = source[i]


@helper
def _keep(vectors: Array, n: int) -> None:
    """Accept the latest evaluation. SCRATCH holds the x of the present state."""
    _copy(pointer_to(vectors[Z]), pointer_to(vectors[NEW_Z]), n)
    _copy(pointer_to(vectors[KICK]), pointer_to(vectors[NEW_KICK]), n)
    _copy(pointer_to(vectors[SCRATCH]), pointer_to(vectors[X]), n)


class State(NamedTuple):
    """Beside its `Memory`. θ as the proposal sees it has a side for a proposal too."""

    y: Array
    u: Array
    step_params: Array
    #: Its first entry counts transitions. It is so long that two chains share no cache line.
    done: Array


@entry
def run(
    system: System,
    memory: Memory,
    state: State,
    proposal: Proposal,
    transport: Transport,
    stage: Stage,
    draws: Array,
    statistics: Array,
    stop: Array,
    rng: Generator,
) -> int:
    """Fill `draws` with rows (θ, x), and `statistics`. Returns the evaluations of the rows.

    The chain starts from the vector Z and from the first side of `state.y`.
    """
    vectors, d, n = memory.vectors, memory.hyper.shape[1], memory.frames.shape[2]
    z, new_z = pointer_to(vectors[Z]), pointer_to(vectors[NEW_Z])
    kick, new_kick = pointer_to(vectors[KICK]), pointer_to(vectors[NEW_KICK])
    stretch, params, side, spent = pointer_to(vectors[MOMENTUM]), state.step_params, 0, 1
    weight = place(proposal, state.y[0], state.u[0], memory.hyper[0])
    fixed = factorise(system, memory, 0)
    _copy(new_z, z, n)
    value = remainder(system, memory, 0, new_z, new_kick)
    _keep(vectors, n)
    before, accept, step = dot(z, z, n) + n, 1.0, params[STEP_SIZE]
    for t in range(len(draws) * stage.thin):
        if stop[0]:
            break
        gain, turn = 1 / math.sqrt(t + 4), state.done[0] % 2 if stage.by_turns else -1
        moves, length, error = stage.moves * (turn != _LATENT_TURN), 0, 0.0
        for _ in range(moves):
            other, chance = 1 - side, 0.0
            propose(state.y[side], state.y[other], params[ANGLE], rng)
            new_weight = place(proposal, state.y[other], state.u[other], memory.hyper[other])
            if abs(new_weight) < math.inf:
                new_fixed = factorise(system, memory, other)
                ratio = carry(transport, state.u[side], state.u[other], z, new_z, stretch)
                new_value = remainder(system, memory, other, new_z, new_kick)
                ratio += new_weight + new_fixed + new_value - 0.5 * dot(new_z, new_z, n)
                ratio -= weight + fixed + value - 0.5 * dot(z, z, n)
                if abs(new_fixed + new_value) < math.inf:
                    chance = 1.0 if not ratio < 0 else math.exp(ratio)
                    if stage.adapt:
                        observe(transport, z, kick, new_z, new_kick, stretch)
                    if uniform(rng) < chance:
                        side, weight, fixed, value = other, new_weight, new_fixed, new_value
                        _keep(vectors, n)
            if stage.adapt:
                angle = params[ANGLE] * math.exp(2 * gain * (chance - _HYPER_ACCEPT))
                params[ANGLE] = min(angle, math.pi)

        if turn != _HYPER_TURN:
            kind = uniform(rng)
            short = kind < _HALVED
            step = params[STEP_SIZE] * (0.125 if kind < _CAREFUL else 0.5 if short else 1.0)
            # A quarter period makes z fresh. The steps are rounded at random, and mostly up.
            length = int(min(max(QUARTER_PERIOD / step + 0.5 + 0.5 * uniform(rng), 1), _MOST_STEPS))
            step = min(step, QUARTER_PERIOD / length) * (1 + STEP_JITTER * (2 * uniform(rng) - 1))
            panels = -(-length // len(stage.rules))
            order = -(-length // panels)
            rule, time, length = (
                stage.rules[order - 1, :, : order + 1],
                step * length,
                panels * order,
            )
            new_value, before, after = _trajectory(system, memory, side, rule, time, panels, rng)
            error = 0.5 * (after - before) - new_value + value
            accept = math.exp(-max(error, 0.0)) if abs(new_value + after) < math.inf else 0.0
            if uniform(rng) < accept:
                value, before = new_value, after
                _keep(vectors, n)
            if stage.adapt and not short:
                adapted = params[STEP_SIZE] * math.exp(gain * (accept - stage.target_accept))
                params[STEP_SIZE] = min(adapted, QUARTER_PERIOD)

        point, row = pointer_to(draws[t // stage.thin]), statistics[t // stage.thin]
        _copy(point, pointer_to(memory.hyper[side]), d)
        _copy(shifted(point, d), pointer_to(vectors[SCRATCH]), n)
        row[0], row[1] = fixed + value - 0.5 * dot(z, z, n), 0.5 * before - fixed - value
        row[2], row[5] = accept, step
        row[3] += length + moves
        row[4] += not error < MAX_ENERGY_ERROR
        spent += length + moves
        state.done[0] += 1
    _copy(pointer_to(state.y[0]), pointer_to(state.y[side]), d)
    return spent
