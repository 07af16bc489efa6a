"""Integrate out group effects, one small block for each group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from credo.errors import ImproperPosteriorError, quoted_with_and
from credo.graph import Array, Node, constant, evaluate
from credo.graph.affine import linear_form
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import take
from credo.graph.ops.linalg import swap
from credo.graph.ops.linalg_solve import lower_triangle
from credo.graph.ops.reduction import all_over, sum_over
from credo.graph.ops.views import broadcast, expand, item, reshape, stack
from credo.numerics.norms import norm
from credo.planner.gaussian import algebra, maps
from credo.planner.gaussian.algebra import product
from credo.planner.gaussian.design import Columns, Grouping, Layout, as_matrix, remainder
from credo.planner.gaussian.qr import r_factor
from credo.planner.gaussian.rows import Reduced, SumOfSquares
from credo.planner.gaussian.terms import Term


@dataclass(frozen=True, eq=False)
class GroupEffect:
    """An unknown with a block in each group, its prior (None if flat), and the atoms made of it."""

    layout: Layout
    prior: Term | None
    atoms: tuple[Layout, ...]


def grouping_of(effects: Sequence[GroupEffect]) -> Grouping:
    return Grouping(tuple(layout for effect in effects for layout in effect.atoms))


@dataclass(frozen=True, eq=False)
class AffineRows:
    """`matrix @ x + rest` for each group, over the columns' values x."""

    matrix: Array
    rest: Node | None

    def at(self, x: Node) -> Node:
        value = algebra.applied(constant(self.matrix), x) if self.matrix.any() else constant(0.0)
        return value if self.rest is None else value + self.rest


@dataclass(frozen=True, eq=False)
class EffectsLaw:
    """Given x, a group's block is `prior(x) - gain @ surprise(x) + root @ standard normals`."""

    layouts: tuple[Layout, ...]
    prior: AffineRows
    surprise: AffineRows
    gain: Node
    root: Node

    @property
    def shape(self) -> tuple[int, int]:
        return self.layouts[0].count, self.root.shape[-1]

    def mean(self, x: Node) -> Node:
        surprise = broadcast(self.surprise.at(x), self.surprise.matrix.shape[:2])
        return self.prior.at(x) - algebra.applied(self.gain, surprise)

    def slopes(self, width: int) -> Node:
        """How the mean changes with the first columns."""
        change = product(self.gain, constant(self.surprise.matrix[..., :width]))
        return constant(self.prior.matrix[..., :width]) - change


def integrate_effects(
    effects: Sequence[GroupEffect], parts: Sequence[Reduced], columns: Columns
) -> tuple[EffectsLaw, list[SumOfSquares], Node]:
    """The effects given the columns, the rows that they leave, and the log of the other factors."""
    rows = [part.between for part in parts if part.between]
    count = effects[0].layout.count
    own = np.concatenate([each.own for each in rows], 1)
    shared = np.concatenate([each.shared for each in rows], 1)
    rest = _rests([(each.rest, each.own.shape[1]) for each in rows])
    scales = [(p.scale.of(p.between.which), p.between.own.shape[1]) for p in parts if p.between]
    scale = algebra.joined(
        [broadcast(expand(s, -1) if s else 1.0, (s.size if s else 1, n)) for s, n in scales], -1
    )
    layouts = tuple(effect.layout for effect in effects)
    if effects[0].prior is None:
        return _flat_effects(layouts, own, AffineRows(shared, rest), scale)

    prior = _prior_mean(effects, columns)
    if prior.matrix.any() or prior.rest is not None:
        direct = [np.vstack([np.eye(a.width, e.layout.width) for a in e.atoms]) for e in effects]
        through = product(
            constant(own), algebra.block_diagonal([constant(d[None]) for d in direct])
        )
        shared = shared + evaluate(product(through, constant(prior.matrix)))
        if prior.rest is not None:
            rest = algebra.added([algebra.applied(through, prior.rest), *([rest] if rest else [])])
    roots, valid = zip(*(_prior_root(effect) for effect in effects), strict=True)
    spread = algebra.block_diagonal(
        [
            product(algebra.joined([maps.block_matrix(a, e.layout) for a in e.atoms], -2), root)
            for e, root in zip(effects, roots, strict=True)
        ]
    )
    matrix, member = shared[:, None], None
    if (spread.varies or scale.varies) and spread.shape[0] == scale.shape[0] == 1 and not rest:
        own, matrix, member = _merge_alike(own, shared)
    gain, root, block, logs = _marginal(product(constant(own), spread), scale, matrix, rest)
    sizes = constant(np.ones(count) if member is None else np.bincount(member))
    prior_root = algebra.block_diagonal(roots)
    gain, root = (product(prior_root, node) for node in (gain, root))
    if member is not None:
        gain, root = (take(node, constant(member)) for node in (gain, root))
    log_factor = algebra.added(valid) - algebra.folded(sum_over(algebra.times(sizes, logs)))
    return EffectsLaw(layouts, prior, AffineRows(shared, rest), gain, root), [block], log_factor


def _marginal(
    loading: Node, scale: Node, matrix: Array, rest: Node | None
) -> tuple[Node, Node, SumOfSquares, Node]:
    """For rows `loading @ e + matrix @ x + rest = scale * noise`, with e standard normal:
    e's gain and root, the rows without e, and half the log determinant of e's precision.
    """
    classes, rows, width = loading.shape
    rest = rest and expand(broadcast(rest, (classes, rows)), 1)
    column = expand(scale, -1)
    if rows == width == 1:  # The usual random intercept, in a form that survives a zero loading.
        variance = algebra.folded(algebra.folded(ew.square(column)) + ew.square(loading))
        total = algebra.folded(ew.sqrt(variance))
        logs = 0.5 * ew.log(algebra.flat(variance)) - algebra.folded(ew.log(algebra.flat(scale)))
        return (
            loading / variance,
            column / total,
            SumOfSquares(matrix, rest, algebra.flat(total)),
            logs,
        )
    if rows == width == 2:
        return _marginal_of_pairs(loading / column, column, matrix, rest)
    white = loading / column
    chol = algebra.cholesky(algebra.identity(width) + product(swap(white), white))
    inverse = algebra.inverse(chol)
    gain = product(swap(inverse), product(inverse, swap(white / column)))
    # Residuals at the best e, squared and added, lose nothing to cancellation.
    mix = algebra.joined([(algebra.identity(rows) - product(loading, gain)) / column, gain], -2)
    return gain, swap(inverse), SumOfSquares(matrix, rest, None, mix), algebra.log_det(chol)


def _marginal_of_pairs(
    white: Node, column: Node, matrix: Array, rest: Node | None
) -> tuple[Node, Node, SumOfSquares, Node]:
    """The same for an intercept and a slope, with no factorisation.

    For a 2 x 2 matrix W with adjugate A, det(I + W'W) = 1 + |W|² + det(W)², and that times
    r'(I + WW')⁻¹r is |r|² + |A r|². Both are sums of squares, in which nothing cancels.
    """
    a, b, c, d = (item(reshape(white, (white.shape[0], 4)), 1, at) for at in range(4))

    def matrices(*entries: Node) -> Node:
        return reshape(stack([broadcast(each, a.shape) for each in entries], -1), white.shape)

    det, first = a * d - b * c, 1 + a * a + c * c
    total = algebra.folded(first + b * b + d * d + det * det)
    adjugate, row = matrices(d, -b, -c, a), swap(column)
    mix = algebra.joined([algebra.identity(2) / row, adjugate / row], -2)
    gain = (swap(white) + reshape(det, (det.size, 1, 1)) * adjugate) / row
    last = ew.sqrt(first / total)
    root = matrices(1 / ew.sqrt(first), -(a * b + c * d) / first * last, constant(0.0), last)
    block = SumOfSquares(matrix, rest, algebra.folded(ew.sqrt(total)), mix)
    return gain / reshape(total, (det.size, 1, 1)), root, block, 0.5 * ew.log(total)


def _merge_alike(own: Array, shared: Array) -> tuple[Array, Array, Array | None]:
    """Groups with the same design have the same covariance, so one QR can replace their rows."""
    count, rows, width = shared.shape
    fraction, exponent = np.frexp(own.reshape(count, -1))
    key = np.ascontiguousarray(np.ldexp(fraction.round(13), exponent) + 0.0)
    packed = key.view(np.dtype((np.void, key.strides[0]))) if key.shape[1] > 1 else key
    _, first, member = np.unique(packed.ravel(), return_index=True, return_inverse=True)
    size = rows * width
    if len(first) * size > count:
        return own, shared[:, None], None
    matrix = np.zeros((len(first), size, size))
    ordered = shared.reshape(count, size)[np.argsort(member, kind="stable")]
    for out, part in zip(matrix, np.split(ordered, np.bincount(member).cumsum()[:-1]), strict=True):
        out[: len(part)] = part if len(part) <= size else r_factor(part)
    return own[first], matrix.reshape(len(first), size, rows, width), member


def _rests(parts: Sequence[tuple[Node | None, int]]) -> Node | None:
    if all(rest is None for rest, _ in parts):
        return None
    return algebra.joined([rest or constant(np.zeros((1, width))) for rest, width in parts], -1)


def _prior_mean(effects: Sequence[GroupEffect], columns: Columns) -> AffineRows:
    matrices, rests = [], []
    for effect in effects:
        prior, layout = effect.prior, effect.layout
        assert prior is not None
        form = linear_form(broadcast(prior.mean, prior.value.shape))
        each = columns.of(form)
        if all(len(column) == 1 for column in each):
            matrices.append(constant(as_matrix(each, layout.width)[None]))
        else:
            matrices.append(constant(as_matrix(each, prior.rows)[layout.order]))
        rest = remainder(form, prior.rows, columns, Grouping())
        rests.append((rest and layout.blocks(reshape(rest, prior.value.shape)), layout.width))
    return AffineRows(evaluate(algebra.joined(matrices, -2)), _rests(rests))


def _prior_root(effect: GroupEffect) -> tuple[Node, Node]:
    """A square root of each block's prior covariance, and zero or -inf for its validity."""
    prior, layout = effect.prior, effect.layout
    assert prior is not None

    def blocked(values: Array) -> Array:
        full = values[layout.order] if len(values) > 1 else values[None]
        return full[:1] if (full == full[0]).all() else full

    scale, valid = constant(blocked(prior.scale.known)), prior.validity()
    which = blocked(prior.scale.which)
    if unknown := prior.scale.of(which.ravel()):
        scale = algebra.times(scale, reshape(unknown, which.shape if unknown.size > 1 else (1, 1)))
        above = ew.greater_equal if prior.scale.positive else ew.greater
        valid = ew.guard(valid, all_over(above(unknown, 0.0)))
    root = lower_triangle(prior.chol) if prior.chol else algebra.identity(layout.width)
    return algebra.times(expand(scale, -1), root), valid


def _flat_effects(
    layouts: tuple[Layout, ...], own: Array, surprise: AffineRows, scale: Node
) -> tuple[EffectsLaw, list[SumOfSquares], Node]:
    """Under a flat prior, a group's rows fix its effects and say nothing else."""
    count, rows, width = own.shape
    pivots = np.abs(np.einsum("gii->gi", own)) if rows == width else np.zeros((count, 1))
    weak = (pivots <= 1e-13 * norm(own)).any(axis=1)
    if weak.any():
        names = quoted_with_and(layout.atom.attrs["name"] for layout in layouts)
        raise ImproperPosteriorError(
            f"The posterior is improper: the prior of {names} is flat, and the data of group "
            f"{weak.argmax()} ({weak.sum()} of {count} groups) do not determine it.\n"
            "  Give it a proper prior, or leave out such groups."
        )
    gain = constant(1 / own if width == 1 else np.linalg.inv(own))
    log_scales = count / scale.shape[0] * sum_over(ew.log(scale))
    log_factor = log_scales + (0.5 * count * width * math.log(math.tau) - np.log(pivots).sum())
    prior = AffineRows(np.zeros((1, width, surprise.matrix.shape[-1])), None)
    return EffectsLaw(layouts, prior, surprise, gain, gain * expand(scale, -2)), [], log_factor
