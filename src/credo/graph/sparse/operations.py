"""Operations on sparse matrices. Graphs and kernels both compute them by the compiler's routines.

Each takes vectors along its last axis. Leading axes are a batch, which an argument may lack.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Op, Shape, constant, plain
from credo.graph.ops.indexing import take
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import batch_all, broadcast, expand, reshape
from credo.graph.sparse.pattern import Pattern, as_indices, run

#: A scattered multiply-add, in units of `Kernel.work`.
SCATTERED = 20


class SparseOp(Op):
    """It takes `arrays` arguments, and then the `indices` that describe their structure.

    Only the planner makes these, so no file holds one, though a plan may be pickled.
    """

    result = "float"

    def __init__(self, name: str, arrays: int, indices: int = 1) -> None:
        super().__init__(name, internal=True)
        self.arrays, self.indices = arrays, tuple(range(arrays, arrays + indices))

    def layout(self, *shapes: Shape, **attrs: object) -> tuple[Shape, tuple[int, ...]]:
        """The shape of the result, and the routine's sizes."""
        raise NotImplementedError

    def shape(self, *args: Node, **attrs: object) -> Shape:
        return self.layout(*(arg.shape for arg in args), **attrs)[0]

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        return self.name, self.layout(*(arg.shape for arg in node.args), **node.attrs)[1]

    def evaluate(self, xp: Backend, *values: Array, **attrs: object) -> Array:
        shape, sizes = self.layout(*(value.shape for value in values), **attrs)

        def compute(*arrays: Array) -> Array:
            out = np.empty(plain(shape))
            kinds = [np.int32 if at in self.indices else float for at in range(len(arrays))]
            run(self.name, out, *map(np.ascontiguousarray, arrays, kinds), *sizes)
            return out

        return xp.on_host(compute, plain(shape), *values)

    def _fits(self, node: Node, batched: Sequence[bool]) -> bool:
        """Whether the routine takes a batch as it is: of all arrays, or of one matrix's vectors."""
        arrays = batched[: self.arrays]
        return all(arrays) or (
            bool(self.linear_in) and node.args[0].ndim == 1 and not any(arrays[:-1])
        )

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        if not self._fits(node, [new is not old for new, old in zip(args, node.args, strict=True)]):
            args = [*batch_all(node, args, size)[: self.arrays], *args[self.arrays :]]
        return self(*args, **node.attrs)

    def evaluate_batch(
        self, node: Node, xp: Backend, values: Sequence[Array], size: int
    ) -> Array | None:
        batched = [value.ndim > arg.ndim for value, arg in zip(values, node.args, strict=True)]
        return self.evaluate(xp, *values, **node.attrs) if self._fits(node, batched) else None

    def work(self, node: Node) -> int:
        raise NotImplementedError


class Product(SparseOp):
    """`out[into[k]] += coef[k] * u[left[k]] * v[right[k]]`."""

    linear_in = ((0,), (1,))

    def layout(self, u: Shape, v: Shape, coef: Shape, *_: Shape, size: int) -> tuple[Shape, Shape]:  # type: ignore[override]
        lead = max(u[:-1], v[:-1], key=len)
        steps = (each[-1] if each[:-1] else 0 for each in (u, v))
        return (*lead, size), (math.prod(lead), coef[0], size, *steps)

    def _fits(self, node: Node, batched: Sequence[bool]) -> bool:
        return node.ndim == 1

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        if node.ndim > 1:
            shape = (size, *node.shape[:-1])
            u, v = (
                reshape(new, (size, *[1] * (node.ndim - old.ndim), *old.shape))
                for old, new in zip(node.args[:2], batch_all(node, args, size), strict=False)
            )
            args = [*(broadcast(x, (*shape, x.shape[-1])) for x in (u, v)), *args[2:]]
        return self(*args, **node.attrs)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        own, other = node.args[position], node.args[1 - position]
        coef, into, *reads = node.args[2:]
        found = self(
            adjoint, other, coef, reads[position], into, reads[1 - position], size=own.shape[-1]
        )
        return _summed_like(found, own)

    def work(self, node: Node) -> int:
        return SCATTERED * math.prod(self.call(node)[1][:2])


def product(
    u: Node, v: Node, coef: Array, into: Array, left: Array, right: Array, size: int
) -> Node:
    """A vector of length `size`, whose entry `into[k]` has `coef[k] * u[left[k]] * v[right[k]]`."""
    indices = (constant(as_indices(each)) for each in (into, left, right))
    return PRODUCT(u, v, constant(np.asarray(coef, float)), *indices, size=int(size))


def _summed_like(adjoint: Node, arg: Node) -> Node:
    return (
        sum_over(adjoint, tuple(range(arg.ndim - 1, adjoint.ndim - 1)))
        if adjoint.ndim > arg.ndim
        else adjoint
    )


class _OnFactor(SparseOp):
    """Its last argument is the pattern's structure. The others have the same leading axes."""

    #: How many factorisations it is worth.
    effort = 0.0

    def of(self, pattern: Pattern, *args: Node, **attrs: object) -> Node:
        return self(*args, pattern.structure, pattern=pattern, **attrs)

    def layout(self, first: Shape, *_: Shape, pattern: Pattern) -> tuple[Shape, Shape]:  # type: ignore[override]
        return (*first[:-1], pattern.size), (math.prod(first[:-1]),)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        raise NotImplementedError("A sparse factorisation has only a first derivative.")

    def work(self, node: Node) -> int:
        pattern = node.attrs["pattern"]
        return int(
            SCATTERED
            * math.prod(self.call(node)[1][:2])
            * (self.effort * pattern.cost + pattern.size)
        )


def _at_entries(pattern: Pattern, symmetric: Node) -> Node:
    """The adjoint of the stored values, from that of the whole matrix in a factor's layout."""
    twice = constant(1.0 + (pattern.rows != pattern.columns))
    return twice * take(symmetric, constant(pattern.own_positions), -1)


class Factorise(_OnFactor):
    effort = 1.0

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        pattern = node.attrs["pattern"]
        return _at_entries(pattern, ADJOINT.of(pattern, node, adjoint))


class Sweep(_OnFactor):
    effort = 2.0


class LogDeterminant(_OnFactor):
    """Of (values, factor). The factor only saves work, so the adjoint goes to the values."""

    def layout(self, first: Shape, *_: Shape, pattern: Pattern) -> tuple[Shape, Shape]:  # type: ignore[override]
        return first[:-1], (math.prod(first[:-1]),)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        pattern = node.attrs["pattern"]
        inverse = INVERSE.of(pattern, node.args[1])
        return None if position else expand(adjoint, -1) * _at_entries(pattern, inverse)


class _OnVectors(_OnFactor):
    """Its vectors have the factor's leading axes, and then any of their own."""

    def layout(self, *shapes: Shape, pattern: Pattern, **steps: bool) -> tuple[Shape, Shape]:  # type: ignore[override]
        *_, factor, vectors, _ = shapes
        each = math.prod(vectors[len(factor) - 1 : -1])
        return vectors, (math.prod(factor[:-1]), each, *map(int, steps.values()))


class SparseSolve(_OnVectors):
    """Of (values, factor, vectors)."""

    linear_in = ((2,),)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        pattern = node.attrs["pattern"]
        solved = self.of(pattern, *node.args[:2], adjoint)
        if position:
            return solved if position == 2 else None
        rows, columns, at = pattern.rows, pattern.columns, np.arange(len(pattern.rows))
        coef, both = np.where(rows == columns, -0.5, -1.0), np.append(rows, columns)
        outer = product(
            solved, node, np.tile(coef, 2), np.tile(at, 2), both, np.roll(both, len(at)), len(at)
        )
        return _summed_like(outer, node.args[0])


class SolveTriangular(_OnVectors):
    """Of (factor, vectors): L⁻¹P if `forward`, or its transpose if `backward`."""

    linear_in = ((1,),)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        pattern, factor, forward = node.attrs["pattern"], node.args[0], node.attrs["forward"]
        solved = self.of(pattern, factor, adjoint, forward=not forward, backward=forward)
        if position:
            return solved
        at, rows, columns = pattern.factor_entries
        pair = (solved, node) if forward else (node, solved)
        rows = np.argsort(pattern.place)[rows]
        return _summed_like(
            product(*pair, -np.ones(len(at)), at, rows, columns, pattern.size), factor
        )


PRODUCT = Product("sparse_product", 3, indices=3)
CHOLESKY, LOG_DET = Factorise("sparse_cholesky", 1), LogDeterminant("sparse_log_det", 2)
INVERSE, ADJOINT = Sweep("sparse_inverse", 1), Sweep("sparse_adjoint", 2)
SOLVE, SOLVE_TRIANGULAR = (
    SparseSolve("sparse_solve_positive", 3),
    SolveTriangular("sparse_solve", 2),
)
