"""The density of whitened coordinates z, compiled once for every model.

The stand-in and the prior make x Gaussian, with precision H = L L' and mean H⁻¹h. Then
x = L⁻ᵀ Π (L⁻¹h + z), where Π projects out the constraints. The log density of (θ, z) is the model's
own plus the log Jacobian, whatever H and h are. It is written as `remainder - |z|² / 2`.

Vectors are in the order of elimination, and x has a last entry of 1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from credo.compiler.jit import call_kernel, entry, helper, pointer_to, shifted
from credo.compiler.routines import Floats
from credo.compiler.routines.lapack import NO, TRANSPOSED, UPPER, fortran
from credo.compiler.routines.sparse import scalar, sparse_cholesky, sparse_product
from credo.graph import Array

#: The rows of `Memory.vectors`.
X, GRADIENT, SCRATCH, Z, KICK, NEW_Z, NEW_KICK, MOMENTUM = range(8)
#: The rows of a frame of `Memory.frames`. A basis of the constraints comes after them.
RECIPROCAL, MEAN, BASIS = range(3)
#: The parts of the assembled values, which `System.starts` locates.
PRECISION, SHIFT, CONSTRAINTS, LOADINGS, PRIOR = range(5)
#: As BLAS reads this letter beside a triangle.
_UNIT_DIAGONAL = UPPER


class System(NamedTuple):
    """What all chains share. A sparse matrix is an array of its rows over one of its columns."""

    #: Each value is a sum of terms `coef * parameters[left] * parameters[right]`.
    terms: Array
    coef: Array
    starts: Array
    #: The pattern of H, and where its values and its factor hold their diagonals.
    structure: Array
    diagonals: Array
    #: For each entry of `Memory.lower`: its position there, that in the factor, and its column.
    entries: Array
    #: The entries of L outside its dense last rows, in an order for each direction of solving.
    forward: Array
    backward: Array
    dense_rows: int
    #: Atoms are `loadings @ x`. Predictors are `design @ atoms + atoms[dense_columns] @ dense`.
    loadings: Array
    design: Array
    design_values: Array
    dense_columns: Array
    dense: Array
    prior: Array


class Memory(NamedTuple):
    """One chain's own. The first four have a side for the present θ and a side for a proposal."""

    hyper: Array
    values: Array
    #: L with a unit diagonal: `System.forward`, `System.backward`, and then the dense rows.
    lower: Array
    frames: Array
    #: The kernels of θ, which also writes the `parameters`, and of the rows.
    hyper_address: int
    hyper_table: Array
    row_address: int
    row_table: Array
    parameters: Array
    factor: Array
    vectors: Array
    #: These three have a row of values and a row of their gradient. θ follows the predictors.
    atoms: Array
    dense_atoms: Array
    predictors: Array


@scalar
def _add_product(out: Floats, matrix: Array, side: int, values: Floats, x: Floats) -> None:
    """out += matrix @ x, or with its transpose if `side` is 1."""
    into, source = pointer_to(matrix[side]), pointer_to(matrix[1 - side])
    for k in range(matrix.shape[1]):
        out[into[k]] += values[k] * x[source[k]]


@helper
def _fill(out: Floats, n: int, value: float) -> None:
    for i in range(n):
        out[i] = value


@helper
def dot(a: Floats, b: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@helper
def _project(x: Floats, basis: Floats, count: int, n: int) -> None:
    for k in range(count):
        u = shifted(basis, k * n)
        along = dot(u, x, n)
        for i in range(n):
            x[i] -= along * u[i]


@helper
def _solve_forward(system: System, lower: Floats, reciprocal: Floats, x: Floats, n: int) -> None:
    _add_product(x, system.forward, 0, lower, x)
    t = system.dense_rows
    if t:
        rows, tail = shifted(lower, 2 * system.forward.shape[1]), shifted(x, n - t)
        fortran("dgemv", (TRANSPOSED, n - t, t, -1.0, rows, n, x, 1, 1.0, tail, 1))
        fortran("dtrsv", (UPPER, TRANSPOSED, _UNIT_DIAGONAL, t, shifted(rows, n - t), n, tail, 1))
    for i in range(n):
        x[i] *= reciprocal[i]


@helper
def _solve_backward(system: System, lower: Floats, reciprocal: Floats, x: Floats, n: int) -> None:
    for i in range(n):
        x[i] *= reciprocal[i]
    t = system.dense_rows
    if t:
        rows, tail = shifted(lower, 2 * system.forward.shape[1]), shifted(x, n - t)
        fortran("dtrsv", (UPPER, NO, _UNIT_DIAGONAL, t, shifted(rows, n - t), n, tail, 1))
        fortran("dgemv", (NO, n - t, t, -1.0, rows, n, tail, 1, 1.0, x, 1))
    _add_product(x, system.backward, 1, shifted(lower, system.forward.shape[1]), x)


@helper
def assemble(system: System, memory: Memory, side: int) -> float:
    """Compute all the values at one side's θ, and return the density of θ alone."""
    theta, parameters = pointer_to(memory.hyper[side]), pointer_to(memory.parameters)
    value = call_kernel(
        memory.hyper_address, theta, shifted(parameters, 1), pointer_to(memory.hyper_table)
    )
    terms, values = system.terms, memory.values[side]
    sparse_product(
        pointer_to(values), parameters, parameters, pointer_to(system.coef), pointer_to(terms[0]),
        pointer_to(terms[1]), pointer_to(terms[2]), 1, terms.shape[1], len(values), 0, 0,
    )  # fmt: skip
    return value


@scalar
def _lay_out(system: System, factor: Floats, lower: Floats, reciprocal: Floats, n: int) -> float:
    """Copy the factor into the form that solves fastest. Returns the log of its determinant."""
    diagonal, total, product = pointer_to(system.diagonals[1]), 0.0, 1.0
    for i in range(n):
        reciprocal[i] = 1 / factor[diagonal[i]]
        product *= factor[diagonal[i]]
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    entries, negated = system.entries, 2 * system.forward.shape[1]
    into, at, column = pointer_to(entries[0]), pointer_to(entries[1]), pointer_to(entries[2])
    for k in range(negated):
        lower[k] = -factor[at[k]] * reciprocal[column[k]]
    for k in range(negated, entries.shape[1]):
        lower[into[k]] = factor[at[k]] * reciprocal[column[k]]
    return total + math.log(product)


@helper
def factorise(system: System, memory: Memory, side: int) -> float:
    """Whiten at one side's θ. Returns the terms of the log density that are free of z."""
    value = assemble(system, memory, side)
    if not abs(value) < math.inf:
        return -math.inf
    frame, values = memory.frames[side], pointer_to(memory.values[side])
    n, factor, lower = frame.shape[1], pointer_to(memory.factor), pointer_to(memory.lower[side])
    # Any H that depends on θ alone is valid, so one that is not positive definite is made so.
    for attempt in range(6):
        sparse_cholesky(factor, values, pointer_to(system.structure), 1)
        if factor[0] > 0:
            break
        for at in system.diagonals[0]:
            values[at] = abs(values[at]) * (1 + 1e-8 * 100.0**attempt)
    reciprocal, basis = pointer_to(frame[RECIPROCAL]), shifted(pointer_to(frame), BASIS * n)
    value -= _lay_out(system, factor, lower, reciprocal, n)
    for k in range(len(frame) - MEAN):  # The shift and the constraints lie side by side.
        given, row = shifted(values, system.starts[SHIFT] + k * n), pointer_to(frame[MEAN + k])
        for i in range(n):
            row[i] = given[i]
        _solve_forward(system, lower, reciprocal, row, n)
        if k:
            _project(row, basis, k - 1, n)
            length = math.sqrt(dot(row, row, n))
            value -= math.log(length)
            for i in range(n):
                row[i] /= length
    return value


@helper
def log_density(system: System, memory: Memory, side: int) -> float:
    """The terms that depend on the vector X. Their gradient goes to the vector GRADIENT."""
    x, gradient = pointer_to(memory.vectors[X]), pointer_to(memory.vectors[GRADIENT])
    values, n = pointer_to(memory.values[side]), memory.frames.shape[2]
    loadings, design = shifted(values, system.starts[LOADINGS]), pointer_to(system.design_values)
    atoms, back = pointer_to(memory.atoms[0]), pointer_to(memory.atoms[1])
    eta, slope = pointer_to(memory.predictors[0]), pointer_to(memory.predictors[1])
    few, columns = pointer_to(memory.dense_atoms), system.dense_columns
    (count, rows), dense = system.dense.shape, pointer_to(system.dense)

    _fill(atoms, memory.atoms.size, 0.0)
    _add_product(atoms, system.loadings, 0, loadings, x)
    for k in range(count):
        few[k] = atoms[columns[k]]
    if count:
        fortran("dgemv", (NO, rows, count, 1.0, dense, rows, few, 1, 0.0, eta, 1))
    else:
        _fill(eta, rows, 0.0)
    _add_product(eta, system.design, 0, design, atoms)
    for k in range(memory.hyper.shape[1]):
        eta[rows + k] = memory.hyper[side, k]
    value = call_kernel(memory.row_address, eta, slope, pointer_to(memory.row_table))

    _fill(gradient, n + 1, 0.0)
    _add_product(gradient, system.prior, 0, shifted(values, system.starts[PRIOR]), x)
    value += 0.5 * dot(gradient, x, n + 1)
    if count:
        fortran("dgemv", (TRANSPOSED, rows, count, 1.0, dense, rows, slope, 1, 0.0, few, 1))
    for k in range(count):
        back[columns[k]] = few[k]
    _add_product(back, system.design, 1, design, slope)
    _add_product(gradient, system.loadings, 1, loadings, back)
    return value


@helper
def colour(system: System, memory: Memory, side: int, z: Floats) -> None:
    """Put the x of `z` in the vector X."""
    frame, x = memory.frames[side], pointer_to(memory.vectors[X])
    n, mean = frame.shape[1], pointer_to(frame[MEAN])
    for i in range(n):
        x[i] = mean[i] + z[i]
    _project(x, shifted(pointer_to(frame), BASIS * n), len(frame) - BASIS, n)
    _solve_backward(system, pointer_to(memory.lower[side]), pointer_to(frame[RECIPROCAL]), x, n)


@helper
def remainder(system: System, memory: Memory, side: int, z: Floats, kick: Floats) -> float:
    """The remainder at `z`, less what `factorise` returned. Its gradient goes to `kick`."""
    colour(system, memory, side, z)
    value = log_density(system, memory, side)
    frame, gradient = memory.frames[side], pointer_to(memory.vectors[GRADIENT])
    n, count = frame.shape[1], len(frame) - BASIS
    _solve_forward(
        system, pointer_to(memory.lower[side]), pointer_to(frame[RECIPROCAL]), gradient, n
    )
    for i in range(n):
        kick[i] = gradient[i] + z[i]
    # Along the constraints z moves nothing, and is a standard normal of its own.
    basis, squares = shifted(pointer_to(frame), BASIS * n), dot(z, z, n)
    _project(kick, basis, count, n)
    for k in range(count):
        squares -= dot(shifted(basis, k * n), z, n) ** 2
    return value + 0.5 * squares


@entry
def evaluate_each(system: System, memory: Memory, points: Array, out: Array, whiten: bool) -> None:
    """The log density at each row (θ, x) of `points`.

    If `whiten`, each x is first replaced by the stand-in's mean, and the log Jacobian is added.
    """
    d, n = memory.hyper.shape[1], memory.frames.shape[2]
    x, origin = memory.vectors[X], pointer_to(memory.vectors[SCRATCH])
    _fill(origin, n, 0.0)
    for at in range(len(points)):
        for k in range(d):
            memory.hyper[1, k] = points[at, k]
        if whiten:
            value = factorise(system, memory, 1)
            colour(system, memory, 1, origin)
        else:
            value = assemble(system, memory, 1)
        for i in range(n):
            x[i] = points[at, d + i] = x[i] if whiten else points[at, d + i]
        value += log_density(system, memory, 1)
        out[at] = value if abs(value) < math.inf else -math.inf
