"""Hamiltonian dynamics in whitened coordinates z, where x = centre + A z and the mass is 1.

A state is a block of six vectors, each padded with zeros to `width` entries, a multiple of 8.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from credo.compiler.jit import call_kernel, helper, mask_loops, shifted

Pointer = Any
# The position comes first, so that a draw can be copied without its momenta.
Z, GRADIENT_Z, X, GRADIENT_X, MOMENTUM, MOMENTUM_SUM = range(6)
POSITION_VECTORS, STATE_VECTORS = 4, 6
DENSE = -1


class System(NamedTuple):
    """A density and a metric.

    A = diag(scale) (I + sum of stretch_k u_k u_k') diag(widths), with the `rank` vectors u in
    `matrix`. If `rank` is DENSE, `matrix` holds A' and then A instead.
    """

    address: int
    table: Pointer
    size: int
    blocks: int
    centre: Pointer
    scale: Pointer
    matrix: Pointer
    stretch: Pointer
    widths: Pointer
    rank: int


class Step(NamedTuple):
    """A step: a half kick by gradient + spring z, a linear flow of (z, p), and another half kick.

    With no spring this is the leapfrog. With a spring of 1 the flow is a rotation, which solves a
    standard normal exactly, so only the density's departure from it causes error.
    """

    half: float
    spring: float
    cos: float
    sin: float


@helper
def make_step(size: float, spring: float) -> Step:
    if spring:
        return Step(0.5 * size, spring, math.cos(size), math.sin(size))
    return Step(0.5 * size, spring, 1.0, size)


@helper
def vector(system: System, state: Pointer, which: int) -> Pointer:
    return shifted(state, which * (system.blocks << 3))


@helper
def copy(target: Pointer, source: Pointer, blocks: int) -> float:
    for i in range(blocks << 3):
        target[i] = source[i]
    return mask_loops(0.0)


@helper
def dot(a: Pointer, b: Pointer, blocks: int) -> float:
    total = 0.0
    for i in range(blocks << 3):
        total += a[i] * b[i]
    return mask_loops(total)


@helper
def _add_rows(out: Pointer, matrix: Pointer, weights: Pointer, rows: int, blocks: int) -> float:
    """out += weights @ matrix, four rows at a time. The rows are padded to a multiple of 4."""
    width = blocks << 3
    for row in range(0, rows, 4):
        w0, w1, w2, w3 = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        m = shifted(matrix, row * width)
        for i in range(width):
            out[i] += w0 * m[i] + w1 * m[width + i] + w2 * m[2 * width + i] + w3 * m[3 * width + i]
    return mask_loops(0.0)


@helper
def _stretch(system: System, v: Pointer, scratch: Pointer) -> float:
    """Apply the low-rank part of the metric in place. Four directions share each load of `v`."""
    width, stretch = system.blocks << 3, system.stretch
    for k in range(0, system.rank, 4):
        u = vector(system, system.matrix, k)
        s0 = s1 = s2 = s3 = 0.0
        for i in range(width):
            s0 += u[i] * v[i]
            s1 += u[width + i] * v[i]
            s2 += u[2 * width + i] * v[i]
            s3 += u[3 * width + i] * v[i]
        scratch[k], scratch[k + 1] = stretch[k] * s0, stretch[k + 1] * s1
        scratch[k + 2], scratch[k + 3] = stretch[k + 2] * s2, stretch[k + 3] * s3
    return mask_loops(_add_rows(v, system.matrix, scratch, system.rank, system.blocks))


@helper
def whiten_gradient(system: System, state: Pointer, scratch: Pointer) -> float:
    gz, gx = vector(system, state, GRADIENT_Z), vector(system, state, GRADIENT_X)
    scale, width = system.scale, system.blocks << 3
    if system.rank == DENSE:
        for i in range(width):
            gz[i] = 0.0
        _add_rows(gz, vector(system, system.matrix, width), gx, system.size, system.blocks)
    else:
        for i in range(width):
            gz[i] = scale[i] * gx[i]
        _stretch(system, gz, scratch)
        for i in range(width):
            gz[i] *= system.widths[i]
    return mask_loops(0.0)


@helper
def evaluate(system: System, state: Pointer, scratch: Pointer) -> float:
    """Fill in a state's x and gradients from its z, and return its log density."""
    z, x = vector(system, state, Z), vector(system, state, X)
    centre, scale, width = system.centre, system.scale, system.blocks << 3
    if system.rank == DENSE:
        copy(x, centre, system.blocks)
        _add_rows(x, system.matrix, z, system.size, system.blocks)
    else:
        for i in range(width):
            x[i] = system.widths[i] * z[i]
        _stretch(system, x, scratch)
        for i in range(width):
            x[i] = centre[i] + scale[i] * x[i]
    log_density = call_kernel(system.address, x, vector(system, state, GRADIENT_X), system.table)
    whiten_gradient(system, state, scratch)
    return mask_loops(log_density)


@helper
def drift(system: System, step: Step, old: Pointer, new: Pointer) -> float:
    """The first half kick and the flow."""
    width = system.blocks << 3
    g, p = vector(system, old, GRADIENT_Z), vector(system, old, MOMENTUM)
    new_p = vector(system, new, MOMENTUM)
    for i in range(width):
        z = old[i]
        kicked = p[i] + step.half * (g[i] + step.spring * z)
        new[i] = step.cos * z + step.sin * kicked
        new_p[i] = step.cos * kicked - step.spring * step.sin * z
    return mask_loops(0.0)


@helper
def kick(system: System, step: Step, old: Pointer, new: Pointer) -> float:
    """The second half kick. Returns the kinetic energy."""
    g, p = vector(system, new, GRADIENT_Z), vector(system, new, MOMENTUM)
    old_sum, new_sum = vector(system, old, MOMENTUM_SUM), vector(system, new, MOMENTUM_SUM)
    squares = 0.0
    for i in range(system.blocks << 3):
        kicked = p[i] + step.half * (g[i] + step.spring * new[i])
        p[i] = kicked
        new_sum[i] = old_sum[i] + kicked
        squares += kicked * kicked
    return mask_loops(0.5 * squares)
