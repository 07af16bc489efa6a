"""The operations of a network. Graphs and kernels both compute them by the compiler's routines.

Arrays lie along a last axis. Leading axes are a batch, and vectors may have more of their own.
"""

from __future__ import annotations

import math

import numpy as np

from credo.graph.evaluate import evaluate
from credo.graph.kalman.schedule import Sizes
from credo.graph.node import Node, Shape
from credo.graph.ops.indexing import take
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import expand, sliced
from credo.graph.sparse.operations import SparseOp

#: The shape of a result, and the sizes that its routine takes.
Layout = tuple[Shape, Shape]
#: A multiply-add along a short row, and one through an index, in units of `Kernel.work`.
_ALONG_A_ROW, _SCATTERED = 10, 40


class _OnLinks(SparseOp):
    """Its indices describe the network."""

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        raise NotImplementedError("The Kalman filter has only the gradient of its likelihood.")

    def work(self, node: Node) -> int:
        return _ALONG_A_ROW * math.prod(self.call(node)[1]) * node.attrs["sizes"].work


def _counts(coef: Shape, vectors: Shape) -> tuple[int, int]:
    """How many networks there are, and how many vectors for each."""
    return math.prod(coef[:-1]), math.prod(vectors[len(coef) - 1 : -1])


class Propagate(_OnLinks):
    """Of (coef, shocks): x with x = shocks + A x, or with A transposed."""

    linear_in = ((1,),)

    def layout(self, *shapes: Shape, transposed: bool) -> Layout:  # type: ignore[override]
        coef, shocks = shapes[:2]
        return shocks, (*_counts(coef, shocks), shocks[-1], int(transposed))

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node:
        coef, _, firsts, parents = node.args
        back = self(coef, adjoint, firsts, parents, transposed=not node.attrs["transposed"])
        if position:
            return back
        children = np.repeat(np.arange(node.shape[-1]), np.diff(evaluate(firsts)))
        later, earlier = (node, back) if node.attrs["transposed"] else (back, node)
        products = take(later, children, -1) * take(earlier, parents, -1)
        return sum_over(products, tuple(range(coef.ndim - 1, node.ndim - 1)))

    def work(self, node: Node) -> int:
        return _SCATTERED * math.prod(node.shape[:-1]) * (node.args[0].shape[-1] + node.shape[-1])


class Forward(_OnLinks):
    """Of (coef, offsets, variances): the filter's tape."""

    def layout(self, coef: Shape, *_: Shape, sizes: Sizes) -> Layout:  # type: ignore[override]
        return (*coef[:-1], sizes.tape), (math.prod(coef[:-1]),)


class Backward(_OnLinks):
    """Of (coef, tape): the gradient of the log likelihood in each of `Forward`'s, then scratch."""

    def layout(self, coef: Shape, *_: Shape, sizes: Sizes) -> Layout:  # type: ignore[override]
        return (*coef[:-1], sizes.adjoint), (math.prod(coef[:-1]),)


class LogLikelihood(_OnLinks):
    """Of `Forward`'s arguments and its tape. That only saves work, so it gets no adjoint."""

    def layout(self, coef: Shape, *_: Shape, sizes: Sizes) -> Layout:  # type: ignore[override]
        return coef[:-1], (math.prod(coef[:-1]),)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        if position > 2:
            return None
        gradients = BACKWARD(node.args[0], *node.args[3:], **node.attrs)
        begin = sum(arg.shape[-1] for arg in node.args[:position])
        span = slice(begin, begin + node.args[position].shape[-1])
        return expand(adjoint, -1) * sliced(gradients, -1, span)

    def work(self, node: Node) -> int:
        return 0


class Smoother(_OnLinks):
    """Of (coef, tape, shocks): M'Σ⁻¹M shocks, then scratch.

    M takes shocks to the observed nodes, and Σ is their covariance given the diffuse ones.
    """

    linear_in = ((2,),)

    def layout(self, *shapes: Shape, sizes: Sizes) -> Layout:  # type: ignore[override]
        coef, _, shocks, _ = shapes
        return (*shocks[:-1], sizes.nodes + sizes.width), _counts(coef, shocks)

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        if position != 2:
            return super().pullback(node, adjoint, position)
        coef, tape, _, structure = node.args
        own = slice(node.attrs["sizes"].nodes)
        return sliced(self(coef, tape, sliced(adjoint, -1, own), structure, **node.attrs), -1, own)

    def work(self, node: Node) -> int:
        sizes = node.attrs["sizes"]
        return 2 * _SCATTERED * math.prod(self.call(node)[1]) * (sizes.links + sizes.nodes)


class SmootherTo(_OnLinks):
    """Of (coef, tape, the last state's precision, shocks and that state): as `Smoother`.

    The last state is one more observation.
    """

    linear_in = ((3,),)

    def layout(self, *shapes: Shape, sizes: Sizes) -> Layout:  # type: ignore[override]
        coef, *_, given, _ = shapes
        return (*given[:-1], sizes.nodes + 2 * sizes.width), _counts(coef, given)


RECURSION = Propagate("run_recursion", 2, indices=2)
FORWARD, BACKWARD = Forward("kalman_filter", 3), Backward("kalman_adjoint", 2)
LOG_LIKELIHOOD, SMOOTH = LogLikelihood("kalman_log_likelihood", 4), Smoother("kalman_smooth", 3)
SMOOTH_TO = SmootherTo("kalman_smooth_to", 4)
