"""Hamiltonian dynamics in whitened coordinates z, where x = centre + A z and the mass is 1.

A state is six consecutive vectors. Each is padded with zeros to `blocks` SIMD blocks of 8 entries.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from credo.compiler.jit import call_kernel, helper, mask_loops, shifted

# The position comes first, so that a draw can be copied without its momenta.
Z, GRADIENT_Z, X, GRADIENT_X, MOMENTUM, MOMENTUM_SUM = range(6)
POSITION_VECTORS, STATE_VECTORS = 4, 6
DENSE = -1


class Pointer(Protocol):
    """An address in compiled code."""

    def __getitem__(self, at: int, /) -> float: ...
    def __setitem__(self, at: int, value: float, /) -> None: ...


class System(NamedTuple):
    """A density and a metric.

    A = diag(scale) (I + sum of corrections_k u_k u_k') diag(widths), with the `rank` vectors u in
    `matrix`. If `rank` is DENSE, `matrix` holds A' and then A instead.
    """

    address: int
    table: Pointer
    size: int
    blocks: int
    centre: Pointer
    scale: Pointer
    matrix: Pointer
    corrections: Pointer
    widths: Pointer
    rank: int


class Step(NamedTuple):
    """A half kick by gradient + split z, a linear flow of (z, p), and another half kick.

    `split` is 0 for the leapfrog. It is 1 for split HMC (Shahbaba, Lan, Johnson and Neal 2014),
    whose flow solves a standard normal exactly, so only the departure from one causes error.
    """

    half: float
    split: float
    cos: float
    sin: float


@helper
def make_step(size: float, split: float) -> Step:
    if split:
        return Step(0.5 * size, split, math.cos(size), math.sin(size))
    return Step(0.5 * size, split, 1.0, size)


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
def _apply_low_rank(system: System, v: Pointer, scratch: Pointer) -> float:
    """Apply the low-rank part of the metric in place. Four directions share each load of `v`."""
    width, c = system.blocks << 3, system.corrections
    for k in range(0, system.rank, 4):
        u = vector(system, system.matrix, k)
        s0 = s1 = s2 = s3 = 0.0
        for i in range(width):
            s0 += u[i] * v[i]
            s1 += u[width + i] * v[i]
            s2 += u[2 * width + i] * v[i]
            s3 += u[3 * width + i] * v[i]
        scratch[k], scratch[k + 1] = c[k] * s0, c[k + 1] * s1
        scratch[k + 2], scratch[k + 3] = c[k + 2] * s2, c[k + 3] * s3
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
        _apply_low_rank(system, gz, scratch)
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
        _apply_low_rank(system, x, scratch)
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
        kicked = p[i] + step.half * (g[i] + step.split * z)
        new[i] = step.cos * z + step.sin * kicked
        new_p[i] = step.cos * kicked - step.split * step.sin * z
    return mask_loops(0.0)


@helper
def kick(system: System, step: Step, old: Pointer, new: Pointer) -> float:
    """The second half kick. Returns the kinetic energy."""
    g, p = vector(system, new, GRADIENT_Z), vector(system, new, MOMENTUM)
    old_sum, new_sum = vector(system, old, MOMENTUM_SUM), vector(system, new, MOMENTUM_SUM)
    squares = 0.0
    for i in range(system.blocks << 3):
        kicked = p[i] + step.half * (g[i] + step.split * new[i])
        p[i] = kicked
        new_sum[i] = old_sum[i] + kicked
        squares += kicked * kicked
    return mask_loops(0.5 * squares)
