"""Rewrite a graph into the few forms that the loop writer knows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from credo.compiler.loops.ode import lower_ode
from credo.graph import Axis, Node, Shape, batch, gradient, is_affine, substitute, variables, walk
from credo.graph.node import VARIABLE, Op, is_known
from credo.graph.ops import views
from credo.graph.ops.echo import echoes_in
from credo.graph.ops.elementwise import add
from credo.graph.ops.linalg import MATMUL, swap
from credo.graph.ops.loop import LOOP
from credo.graph.ops.reduction import sum_over
from credo.graph.transform import rewrite

#: Axes up to this length are specialised, unless they are named.
SMALL = 12
_TINY = 4
#: Known arrays up to this size may be copied into the layout that suits their loops.
COPY_LIMIT = 2**22
#: What one loop over more rows stores has left the cache before the next reads it.
BEYOND_CACHE = 2**17


class Copy(Op):
    """Its argument, stored in C order under a given shape."""

    def shape(self, x: Node, shape: Shape) -> Shape:
        return shape


class MatrixVector(Op):
    """A routine that multiplies a matrix by a vector, from the right or from the left."""

    result = "float"

    def __init__(self, name: str, axis: int) -> None:
        super().__init__(name, internal=True)
        self.axis = axis

    def shape(self, matrix: Node, vector: Node) -> Shape:
        return (matrix.shape[self.axis],)

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        return self.name, node.args[0].shape


class MatrixMatrix(Op):
    """BLAS's product of two equal stacks. `flipped` says which are stored as their transposes."""

    result = "float"

    def shape(self, a: Node, b: Node, flipped: tuple[bool, bool]) -> Shape:
        return (*a.shape[:-2], a.shape[-1 if flipped[0] else -2], b.shape[-2 if flipped[1] else -1])

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        (*stack, m, n), flipped = node.shape, node.attrs["flipped"]
        inner = node.args[0].shape[-2 if flipped[0] else -1]
        return self.name, (math.prod(stack), m, inner, n, *map(int, flipped))


class LinearRecurrence(Op):
    """The states of s -> offset[t] + slope s, for a single number s."""

    result = "float"

    def shape(self, offsets: Node, slope: Node, init: Node, backward: bool) -> Shape:
        return offsets.shape

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        return self.name, (node.shape[0], int(node.attrs["backward"]))


LINEAR_RECURRENCE = LinearRecurrence("linear_recurrence", internal=True)
MULTIPLY_MATRICES = MatrixMatrix("multiply_matrices", internal=True)
COPY = Copy("copy", internal=True)
DOT_ROWS, ADD_ROWS = MatrixVector("dot_rows", 0), MatrixVector("add_rows", 1)


def lower(roots: Sequence[Node]) -> list[Node]:
    """Turn products and recurrences into loops or routines, on arrays in C order."""
    lowered = rewrite(
        rewrite(roots, _lower_recurrence), lambda n: _lower_product(n) or lower_ode(n)
    )
    return rewrite(lowered, _lower_layout)


def long_axes(roots: Sequence[Node]) -> set[int]:
    """The lengths of the named axes, which kernels read at run time however short they are.

    The order of a tiny square matrix is left out: its algebra is mostly the overhead of loops.
    """
    shapes = [node.shape for node in walk(roots, is_known)]
    orders = {s[-1] for s in shapes if len(s) > 1 and s[-2] == s[-1] <= _TINY}
    named = {int(n) for shape in shapes for n in shape if isinstance(n, Axis)}
    return named - orders


def squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def _lower_layout(node: Node) -> Node | None:
    if node.op is views.RESHAPE and squeezed(node.shape) != squeezed(node.args[0].shape):
        return COPY(node.args[0], shape=node.shape)
    if node.op is LOOP and (echoes := echoes_in(node.attrs["body"])):
        args, at = list(node.args), node.attrs["slots"].index(echoes[0].args[1])
        args[at] = _in_c_order(args[at])
        return LOOP(*args, **node.attrs)
    if node.op.call(node):
        return node.op(*map(_in_c_order, node.args), **node.attrs)
    return None


def _in_c_order(x: Node) -> Node:
    stored = not x.varies or x.op in (VARIABLE, COPY) or x.op.call(x)
    return x if stored else COPY(x, shape=x.shape)


def _lower_recurrence(node: Node) -> Node | None:
    """A number that decays at a fixed rate, as in GARCH and smoothing, can skip ahead."""
    if node.op is not LOOP or node.args[0].size != 1 or node.shape[0] < 2:
        return None
    body, slots, moving = node.attrs["body"], node.attrs["slots"], 1 + node.attrs["rows"]
    if not is_affine(body, slots[:1]):
        return None
    [slope] = gradient(body, slots[:1])
    if not set(variables([slope])) <= set(slots[moving:]):
        return None
    fixed = dict(zip(slots[moving:], node.args[moving:], strict=True))
    slope, offset = substitute([slope, body], fixed | {slots[0]: views.zeros(body.shape)})
    rows = dict(zip(slots[1:moving], node.args[1:moving], strict=True))
    [offsets] = batch([offset], rows, node.shape[0])
    return LINEAR_RECURRENCE(offsets, slope, node.args[0], backward=node.attrs["backward"])


def _lower_product(node: Node) -> Node | None:
    if node.op is not MATMUL:
        return None
    a, b = node.args
    if a.shape[-1] == 1:
        return a * b
    if _is_large(*node.shape[-2:], a.shape[-1]):
        return _matrix_times_matrix(a, b, node.shape[:-2])
    if node.ndim == 2 and a.shape[0] > 1 and b.shape[1] == 1 and a.shape[1] > 1:
        product = _matrix_times_vector(a, views.reshape(b, b.shape[:1]))
    elif node.ndim == 2 and b.shape[1] > 1 and a.shape[0] == 1 and b.shape[0] > 1:
        product = _matrix_times_vector(swap(b), views.reshape(a, a.shape[1:]))
    else:
        product = None
    if product is not None:
        return views.reshape(product, node.shape)
    return sum_over(views.expand(a, -1) * views.expand(b, -3), -2)


def _is_large(*lengths: int) -> bool:
    """Whether a product of matrices has enough work in every direction to be worth a call."""
    return min(lengths) > 3 and math.prod(lengths) > SMALL**3


def _matrix_times_matrix(a: Node, b: Node, stack: Shape) -> Node:
    flipped = tuple(x.op is views.TRANSPOSE and swap(x) is x.args[0] for x in (a, b))
    stored = [swap(x) if flip else x for x, flip in zip((a, b), flipped, strict=True)]
    return MULTIPLY_MATRICES(
        *(views.broadcast(x, (*stack, *x.shape[-2:])) for x in stored), flipped=flipped
    )


def _matrix_times_vector(matrix: Node, vector: Node) -> Node | None:
    """The product for a known matrix or a large one. Others are left to the general loops."""
    if matrix.varies and min(matrix.shape) <= 2 * SMALL:
        return None
    rows, columns = matrix.shape
    flipped = matrix.op is views.TRANSPOSE
    if matrix.size <= COPY_LIMIT and not matrix.varies:
        # A few columns are unrolled, so that the product joins the loop over the rows.
        few = [at for at, n in enumerate(matrix.shape) if n <= SMALL and not isinstance(n, Axis)]
        if few and (len(few) == 1 or rows != columns):
            if few == [1] or (len(few) == 2 and columns < rows):
                terms = [
                    views.item(matrix, 1, k) * views.item(vector, 0, k) for k in range(columns)
                ]
                return functools.reduce(add, terms)
            return views.stack([sum_over(views.item(matrix, 0, k) * vector) for k in range(rows)])
        if rows != columns:
            flipped = rows > columns  # The longer axis goes last, where it is contiguous.
    return ADD_ROWS(swap(matrix), vector) if flipped else DOT_ROWS(matrix, vector)
