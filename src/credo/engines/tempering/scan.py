"""The compiled scans of one ladder, whose rung at β has the density q^(1 - β) p^β.

Rung 0 is drawn from the reference q. Each other rung picks a component of q by its responsibility,
and takes a step of HMC in that component's metric. Then neighbours swap, even and odd in turn.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numpy.random import Generator

from credo.compiler.jit import call_kernel, entry, helper, normal, pointer_to, uniform
from credo.engines.tempering.reference import Packed
from credo.graph import Array

#: The columns of `Ladder.logs`, and of the statistics that each draw gets.
TARGET, REFERENCE = range(2)
STATISTICS = ("log_density", "acceptance", "steps", "round_trips")
#: The rows of `Ladder.scratch`.
_X, _GRADIENT, _Z, _MOMENTUM = range(4)
_TARGET_ACCEPT, _MOST_STEPS, _LONGEST_STEP = 0.75, 24, 1.2
#: This share of trajectories take far shorter steps, which let them in and out of narrow places.
_SHORT_SHARE = 0.15


class Target(NamedTuple):
    address: int
    table: Array
    #: The density is taken to be zero unless all of `walls @ x` are positive.
    walls: Array


class Ladder(NamedTuple):
    betas: Array
    #: For each rung: its point and gradient, its log densities, and whether its replica has been
    #: at rung 0 since it was last at the top.
    points: Array
    gradients: Array
    logs: Array
    rising: Array
    #: By rung, and by the first block's component.
    step_sizes: Array
    #: For each pair of neighbours, the sum of their probabilities of refusing a swap.
    rejections: Array
    scratch: Array
    #: The component chosen in each block, and room for each component's log density.
    chosen: Array
    terms: Array


@helper
def _log_target(target: Target, x: Array, gradient: Array) -> float:
    value = call_kernel(
        target.address, pointer_to(x), pointer_to(gradient), pointer_to(target.table)
    )
    return value if abs(value) < math.inf else -math.inf


@helper
def _is_inside(walls: Array, x: Array) -> bool:
    for wall in range(len(walls)):
        side = 0.0
        for i in range(len(x)):
            side += walls[wall, i] * x[i]
        if not side > 0:
            return False
    return True


@helper
def _whiten(q: Packed, block: int, k: int, x: Array, z: Array) -> float:
    """Fill in a block of z, and return the log of component k's weighted density."""
    first = q.first_coordinate[block]
    size, squares = q.first_coordinate[block + 1] - first, 0.0
    for i in range(size):
        total = 0.0
        for j in range(i + 1):
            total += q.inverses[k, i, j] * (x[q.order[first + j]] - q.means[k, j])
        z[first + i] = total
        squares += total * total
    degrees = q.degrees[block]
    return q.log_peaks[k] - 0.5 * (degrees + size) * math.log(1 + squares / degrees)


@helper
def _place(q: Packed, block: int, k: int, z: Array, x: Array) -> None:
    first = q.first_coordinate[block]
    for i in range(q.first_coordinate[block + 1] - first):
        total = q.means[k, i]
        for j in range(i + 1):
            total += q.factors[k, i, j] * z[first + j]
        x[q.order[first + i]] = total


@helper
def _log_mixture(q: Packed, block: int, x: Array, z: Array, terms: Array) -> float:
    """A block's log density. Its components' `terms` become their log responsibilities."""
    low, high, largest, total = q.first_component[block], q.first_component[block + 1], -1e300, 0.0
    for k in range(low, high):
        terms[k] = _whiten(q, block, k, x, z)
        largest = max(largest, terms[k])
    for k in range(low, high):
        total += math.exp(terms[k] - largest)
    total = largest + math.log(total)
    for k in range(low, high):
        terms[k] -= total
    return total


@helper
def _draw(q: Packed, block: int, z: Array, x: Array, rng: Generator) -> None:
    k, left = q.first_component[block], uniform(rng)
    while k < q.first_component[block + 1] - 1 and left > q.weights[k]:
        left, k = left - q.weights[k], k + 1
    squares = 0.0
    for _ in range(q.degrees[block]):
        squares += normal(rng) ** 2
    for i in range(q.first_coordinate[block], q.first_coordinate[block + 1]):
        z[i] = normal(rng) * math.sqrt(q.degrees[block] / squares)
    _place(q, block, k, z, x)


@helper
def _copy(target: Array, source: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@helper
def _accept(ladder: Ladder, rung: int, log_target: float, log_reference: float) -> None:
    _copy(ladder.points[rung], ladder.scratch[_X])
    _copy(ladder.gradients[rung], ladder.scratch[_GRADIENT])
    ladder.logs[rung, TARGET], ladder.logs[rung, REFERENCE] = log_target, log_reference


@helper
def _kick(q: Packed, ladder: Ladder, beta: float, time: float) -> float:
    """Push by the target and by the chosen components. Returns the kinetic energy."""
    z, momentum, kinetic = ladder.scratch[_Z], ladder.scratch[_MOMENTUM], 0.0
    for block in range(len(q.degrees)):
        first, k = q.first_coordinate[block], ladder.chosen[block]
        size, squares = q.first_coordinate[block + 1] - first, 0.0
        for i in range(size):
            squares += z[first + i] ** 2
            push = time * beta * ladder.scratch[_GRADIENT, q.order[first + i]]
            for j in range(i + 1):
                momentum[first + j] += push * q.factors[k, i, j]
        pull = time * (1 - beta) * (q.degrees[block] + size) / (q.degrees[block] + squares)
        for i in range(first, first + size):
            momentum[i] -= pull * z[i]
            kinetic += 0.5 * momentum[i] ** 2
    return kinetic


@helper
def _hmc(
    target: Target, q: Packed, ladder: Ladder, rung: int, gain: float, rng: Generator
) -> tuple[float, int]:
    """Move a point, given a component for each block. Returns the acceptance and the gradients."""
    x, gradient = ladder.scratch[_X], ladder.scratch[_GRADIENT]
    z, momentum, beta = ladder.scratch[_Z], ladder.scratch[_MOMENTUM], ladder.betas[rung]
    _copy(x, ladder.points[rung])
    _copy(gradient, ladder.gradients[rung])
    before = beta * ladder.logs[rung, TARGET] + (1 - beta) * ladder.logs[rung, REFERENCE]
    for block in range(len(q.degrees)):
        _log_mixture(q, block, x, z, ladder.terms)
        k, left = q.first_component[block], uniform(rng)
        while k < q.first_component[block + 1] - 1 and left > math.exp(ladder.terms[k]):
            left, k = left - math.exp(ladder.terms[k]), k + 1
        ladder.chosen[block] = k
        before += ladder.terms[k]
        _whiten(q, block, k, x, z)
    for i in range(len(x)):
        momentum[i] = normal(rng)
        before -= 0.5 * momentum[i] ** 2
    nominal, short = ladder.step_sizes[rung, ladder.chosen[0]], uniform(rng) < _SHORT_SHARE
    length = int(min((1 + 1.4 * uniform(rng)) / nominal + 0.7, _MOST_STEPS))
    step = nominal * (math.exp(-4 * uniform(rng)) if short else 0.8 + 0.4 * uniform(rng))
    log_target, kinetic, spent = ladder.logs[rung, TARGET], 0.0, 0
    while spent < length and log_target > -math.inf:
        _kick(q, ladder, beta, step / 2 if spent == 0 else step)
        for i in range(len(x)):
            z[i] += step * momentum[i]
        for block in range(len(q.degrees)):
            _place(q, block, ladder.chosen[block], z, x)
        log_target, spent = _log_target(target, x, gradient), spent + 1
    kinetic, log_reference, after = _kick(q, ladder, beta, step / 2), 0.0, 0.0
    for block in range(len(q.degrees)):
        log_reference += _log_mixture(q, block, x, z, ladder.terms)
        after += ladder.terms[ladder.chosen[block]]
    after += beta * log_target + (1 - beta) * log_reference - kinetic
    valid = after > -math.inf and _is_inside(target.walls, x)
    acceptance = math.exp(min(after - before, 0.0)) if valid else 0.0
    if uniform(rng) < acceptance:
        _accept(ladder, rung, log_target, log_reference)
    if not short:
        adapted = nominal * math.exp(gain * (acceptance - _TARGET_ACCEPT))
        ladder.step_sizes[rung, ladder.chosen[0]] = min(adapted, _LONGEST_STEP)
    return acceptance, spent


@helper
def _jump(target: Target, q: Packed, ladder: Ladder, rung: int, block: int, rng: Generator) -> None:
    """Propose one block afresh from the reference, such as a spike in place of a slab."""
    x, z = ladder.scratch[_X], ladder.scratch[_Z]
    _copy(x, ladder.points[rung])
    change = -_log_mixture(q, block, x, z, ladder.terms)
    _draw(q, block, z, x, rng)
    change += _log_mixture(q, block, x, z, ladder.terms)
    log_target = _log_target(target, x, ladder.scratch[_GRADIENT])
    log_ratio = ladder.betas[rung] * (log_target - ladder.logs[rung, TARGET] - change)
    if uniform(rng) < math.exp(log_ratio) and _is_inside(target.walls, x):
        _accept(ladder, rung, log_target, ladder.logs[rung, REFERENCE] + change)


@helper
def _evaluate(target: Target, q: Packed, ladder: Ladder, rung: int) -> None:
    x, log_reference = ladder.points[rung], 0.0
    for block in range(len(q.degrees)):
        log_reference += _log_mixture(q, block, x, ladder.scratch[_Z], ladder.terms)
    log_target = _log_target(target, x, ladder.gradients[rung])
    ladder.logs[rung, TARGET] = log_target if _is_inside(target.walls, x) else -math.inf
    ladder.logs[rung, REFERENCE] = log_reference


@helper
def _exchange(rows: Array, at: int) -> None:
    for i in range(rows.shape[1]):
        rows[at, i], rows[at + 1, i] = rows[at + 1, i], rows[at, i]


@helper
def _swap(ladder: Ladder, parity: int, rng: Generator) -> None:
    logs, pairs = ladder.logs, len(ladder.betas) - 1
    for low in range(pairs):
        gain = logs[low, TARGET] - logs[low, REFERENCE]
        gain -= logs[low + 1, TARGET] - logs[low + 1, REFERENCE]
        gain *= ladder.betas[low + 1] - ladder.betas[low]
        acceptance = math.exp(min(gain, 0.0)) if gain > -math.inf else 0.0
        ladder.rejections[low] += 1 - acceptance
        if (low % 2 == parity or pairs == 1) and uniform(rng) < acceptance:
            _exchange(ladder.points, low)
            _exchange(ladder.gradients, low)
            _exchange(logs, low)
            ladder.rising[low], ladder.rising[low + 1] = ladder.rising[low + 1], ladder.rising[low]


@entry
def run(
    target: Target,
    q: Packed,
    ladder: Ladder,
    thin: int,
    gain: float,
    draws: Array,
    log_ratios: Array,
    statistics: Array,
    stop: Array,
    rng: Generator,
) -> int:
    """Fill the top rung's `draws` and `statistics`, and each rung's log p - log q.

    Step sizes adapt with this `gain`. Returns the gradients taken.
    """
    rungs, blocks, total = len(ladder.betas), len(q.degrees), 0
    for rung in range(rungs):
        _evaluate(target, q, ladder, rung)
    for scan in range(len(draws) * thin):
        if stop[0]:
            break
        for block in range(blocks):
            _draw(q, block, ladder.scratch[_Z], ladder.points[0], rng)
        _evaluate(target, q, ladder, 0)
        ladder.rising[0], acceptance, spent = 1, 0.0, 1
        for rung in range(1, rungs):
            acceptance, steps = _hmc(target, q, ladder, rung, gain, rng)
            spent += steps
            for block in range(blocks if blocks > 1 else 0):
                _jump(target, q, ladder, rung, block, rng)
                spent += 1
        at = scan // thin
        for rung in range(rungs):
            log_ratios[at, rung] = ladder.logs[rung, TARGET] - ladder.logs[rung, REFERENCE]
        _swap(ladder, scan % 2, rng)
        _copy(draws[at], ladder.points[rungs - 1])
        statistics[at, 0], statistics[at, 1] = ladder.logs[rungs - 1, TARGET], acceptance
        statistics[at, 2] += spent
        statistics[at, 3] += ladder.rising[rungs - 1]
        ladder.rising[rungs - 1] = 0
        total += spent
    return total
