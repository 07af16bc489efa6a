"""Integrate out the coefficients that all rows share: the first columns of some blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.graph import Array, Node, constant, evaluate
from credo.graph.ops import elementwise as ew
from credo.graph.ops import linalg_solve as la
from credo.graph.ops.linalg import matmul, swap
from credo.graph.ops.reduction import all_over, sum_over
from credo.graph.ops.views import broadcast, concatenate, expand, reshape
from credo.numerics.norms import ROUNDING, norm, null_space
from credo.planner.gaussian import algebra
from credo.planner.gaussian.algebra import applied, folded, product, times
from credo.planner.gaussian.qr import r_factor
from credo.planner.gaussian.rows import SumOfSquares
from credo.planner.tuning import GRAM_TABLE_ENTRIES

#: Relative to its diagonal entry, a smaller squared pivot has lost nearly all its digits.
_SMALLEST_PIVOT = 1e-13


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Given what is kept, the first columns' values are `mean + basis @ root @ standard normals`.

    A `root` with one axis is a diagonal matrix. The integral is exp(log_factor - misfit / 2).
    """

    mean: Node
    basis: Array
    root: Node
    log_factor: Node
    misfit: Node

    def noise(self, normals: Node) -> Node:
        scaled = self.root * normals if self.root.ndim == 1 else applied(self.root, normals)
        return applied(constant(self.basis), scaled)

    def loadings(self, slopes: Node) -> Node:
        """The loadings on the standard normals of something with these slopes in the basis."""
        return slopes * self.root if self.root.ndim == 1 else product(slopes, self.root)

    def variances(self, slopes: Node) -> Node:
        if self.root.ndim == 1:
            return applied(ew.square(slopes), ew.square(self.root))
        return algebra.squares(self.loadings(slopes), -1)


def pooled(blocks: Sequence[SumOfSquares]) -> list[SumOfSquares]:
    """Multiply in whatever weights are known, and give rows of the same scale one R factor."""
    alike: dict[Node | None, list[Array]] = {}
    others = []
    for block in blocks:
        matrix, scale, mix = block.matrix, block.scale, block.mix
        if block.rest is None and mix is not None and not mix.varies:
            matrix, mix = evaluate(mix)[:, None] @ matrix, None
        if block.rest is None and scale is not None and not scale.varies:
            matrix, scale = matrix / evaluate(scale)[:, None, None, None], None
        if block.rest is None and mix is None and (scale is None or scale.size == 1):
            alike.setdefault(scale, []).append(matrix.reshape(-1, matrix.shape[-1]))
        else:
            others.append(SumOfSquares(matrix, block.rest, scale, mix))
    for scale, parts in alike.items():
        rows = np.concatenate(parts)
        rows = rows[rows.any(axis=1)]
        if len(rows):  # A few rows are left as they are: a QR would mix an offset into them.
            rows = r_factor(rows) if len(rows) > 3 * rows.shape[1] else rows
            others.append(SumOfSquares(rows[None, :, None], None, scale))
    return others


def undetermined(blocks: Sequence[SumOfSquares], size: int) -> Array:
    """Which of the first `size` columns take part in a direction that no row constrains."""
    parts = [r_factor(b.matrix[..., :size].reshape(-1, size)) for b in blocks]
    stacked = np.concatenate([np.zeros((size, size)), *parts])
    lengths = norm(stacked)
    parts = [part / np.where(lengths > 0, lengths, 1.0) for part in parts if part.any()]
    # However vague a prior is, it constrains: so each block counts alike.
    stacked = np.concatenate([np.zeros((size, size)), *(p / np.abs(p).max() for p in parts)])
    return (np.abs(null_space(stacked)) > 1e-7).any(axis=1)


def integrate_coefficients(
    blocks: Sequence[SumOfSquares], steady: Array, scaled: Node | None, kept: Node, rows: float
) -> Coefficients:
    """The columns multiply the coefficients, then `scaled` times them, then `kept`.

    `steady` marks the coefficients whose prior has no unknown scale and that `scaled` ignores.
    """
    size = len(steady)
    if not size:
        misfit = algebra.added(block.weighted(block.residual(kept)) for block in blocks)
        empty = constant(np.zeros(0))
        return Coefficients(empty, np.zeros((0, 0)), empty, constant(0.0), misfit)
    simple = all(b.rest is b.mix is None and len(b.matrix) == 1 for b in blocks)
    diagonal = simple and scaled is None and len(blocks) <= 2
    change, log_jacobian, typical = _orthogonalise(blocks, steady | diagonal, rows)
    moved = [replace(block, matrix=block.matrix @ change) for block in blocks]
    if diagonal:
        found = _diagonalised(moved, size, kept, typical)
    else:
        found = _factorised(moved, size, scaled, kept)
    width = found.mean.size
    mean = applied(constant(change[:width]), folded(concatenate([found.mean, kept])))
    log_factor = found.log_factor + (log_jacobian + 0.5 * size * math.log(math.tau))
    basis = change[:width, :width] @ found.basis
    return Coefficients(folded(mean), basis, folded(found.root), log_factor, found.misfit)


def _orthogonalise(
    blocks: Sequence[SumOfSquares], chosen: Array, rows: float
) -> tuple[Array, float, float]:
    """A change of columns that makes the chosen ones orthonormal and takes them out of the rest.

    It is exact at a guess of the unknown scales, and removes offsets and collinearity at any.
    Returns its matrix, its log determinant and the guess.
    """
    width = blocks[0].matrix.shape[-1]
    parts = [block.matrix.reshape(-1, width) for block in blocks]
    varies = [any(node and node.varies for node in (b.scale, b.mix)) for b in blocks]
    # Columns that few blocks touch go first, so that the others' zeros stay exactly zero.
    first = np.flatnonzero(chosen)
    touched = np.sum([part.any(axis=0) for part in parts], axis=0)
    first = first[np.argsort(touched[first], kind="stable")]
    order, size = np.concatenate([first, np.delete(np.arange(width), first)]), len(first)
    change = np.eye(width)
    if not size:
        return change, 0.0, 1.0
    weighed = [part for part, v in zip(parts, varies, strict=True) if v]
    known = [part for part, v in zip(parts, varies, strict=True) if not v]
    typical = _balance(weighed, known, first)
    for again in (False, True)[: 1 + bool(weighed and known and rows > 2 * size)]:
        if again:  # The residuals suggest a scale, but neither side may drown in the other.
            scatter = norm(np.concatenate(weighed) @ change[:, -1]) / math.sqrt(rows)
            typical = float(np.clip(scatter, 1e-6 * typical, 1e6 * typical))
        r = r_factor(np.concatenate([*(part / typical for part in weighed), *known])[:, order])
        right = np.hstack([np.eye(size), -r[:size, size:]])
        change[np.ix_(first, order)] = np.linalg.solve(r[:size, :size], right)
    return change, -float(np.log(np.abs(np.diagonal(r)[:size])).sum()), typical


def _balance(weighed: Sequence[Array], known: Sequence[Array], columns: Array) -> float:
    """The scale at which rows of unknown scale say as much about the columns as the others do."""
    if not (weighed and known):
        return 1.0
    a, b = (norm(np.concatenate(side)[:, columns]) for side in (weighed, known))
    both = (a > 0) & (b > 0)
    return float(np.exp((np.log(a[both]) - np.log(b[both])).mean())) if both.any() else 1.0


def _diagonalised(
    blocks: Sequence[SumOfSquares], size: int, kept: Node, typical: float
) -> Coefficients:
    """With at most two scales, one basis makes the coefficients independent at all of them."""
    units = [1.0 if block.scale is None else typical for block in blocks]
    parts = [block.matrix[0, :, 0] / unit for block, unit in zip(blocks, units, strict=True)]
    q, r = np.linalg.qr(np.concatenate([part[:, :size] for part in parts]))
    halves = np.split(q, [len(parts[0])])[: len(parts)]
    turn = _cosine_sine_basis(*halves) if len(parts) == 2 else np.eye(size)
    lengths, targets, variances, misfit = [], [], [], constant(0.0)
    for block, unit, part, half in zip(blocks, units, parts, halves, strict=True):
        directions = half @ turn
        length = np.linalg.norm(directions, axis=0)
        length[length < size * ROUNDING] = 0.0
        directions /= np.where(length > 0, length, np.inf)
        target = directions.T @ part[:, size:]
        variance = ew.square(reshape(block.scale, ()) / unit) if block.scale else constant(1.0)
        if len(part) > np.count_nonzero(length):
            left = r_factor(part[:, size:] - directions @ target)
            misfit += folded(algebra.squares(applied(constant(left), kept))) / variance
        lengths.append(length)
        targets.append(folded(applied(constant(-target), kept)))
        variances.append(variance)
    if len(blocks) == 1:  # All coefficients have its variance.
        mean, root = targets[0], broadcast(ew.sqrt(variances[0]), (size,))
        log_factor = 0.5 * size * ew.log(variances[0])
    else:
        (c, s), (y, z), (u, v) = lengths, targets, variances
        total = times(constant(c * c), v) + times(constant(s * s), u)
        c, s = constant(c), constant(s)
        misfit += sum_over(folded(ew.square(s * y - c * z)) / total)
        mean, variance = (times(folded(c * y), v) + times(folded(s * z), u)) / total, u / total * v
        root, log_factor = ew.sqrt(variance), 0.5 * sum_over(ew.log(variance))
    log_factor -= float(np.log(np.abs(np.diagonal(r))).sum())
    basis = np.linalg.solve(r, turn)
    return Coefficients(applied(constant(basis), mean), basis, root, log_factor, misfit)


def _cosine_sine_basis(top: Array, bottom: Array) -> Array:
    """A rotation that makes the columns of both halves of an orthonormal matrix orthogonal."""
    _, cosines, turn = np.linalg.svd(r_factor(top))
    large = np.count_nonzero(cosines > math.sqrt(0.5))
    if large > 1:  # Cosines near 1 cannot be told apart, but their sines can.
        turn[:large] = np.linalg.svd(r_factor(bottom @ turn[:large].T))[2] @ turn[:large]
    return turn.T


def _factorised(
    blocks: Sequence[SumOfSquares], size: int, scaled: Node | None, kept: Node
) -> Coefficients:
    """Factorise the precision at each value of the scales."""
    width = size + (scaled.shape[0] if scaled else 0)
    grams, gradients = zip(*(_products(block, width, kept) for block in blocks), strict=True)
    gram, gradient = folded(algebra.added(grams)), algebra.added(gradients)
    spread = concatenate([algebra.identity(size), scaled]) if scaled else None
    if spread:
        gram, gradient = matmul(swap(spread), matmul(gram, spread)), matmul(gradient, spread)
    chol = algebra.cholesky(gram)
    root = algebra.inverse(chol) if size == 1 else swap(algebra.inverse(chol))
    mean = -(gradient / algebra.flat(gram) if size == 1 else la.solve_positive(gram, gradient))
    if spread:
        mean, root = matmul(spread, mean), matmul(spread, root)
    values = concatenate([mean, kept])
    # Residuals at the mean, rather than a difference of two large quadratic forms.
    misfit = algebra.added(block.weighted(block.residual(values)) for block in blocks)
    log_factor = -algebra.log_det(chol)
    if size > 1:
        sound = ew.greater(ew.square(la.diagonal(chol)), _SMALLEST_PIVOT * la.diagonal(gram))
        log_factor = ew.guard(log_factor, all_over(sound))
    return Coefficients(mean, np.eye(width), root, log_factor, misfit)


def _products(block: SumOfSquares, width: int, kept: Node) -> tuple[Node, Node]:
    """A'A and A'b, where the block's weighted rows are A @ (its first `width` columns) + b."""
    matrix, mix = block.matrix, block.mix
    classes, _, rows, columns = matrix.shape
    scale = constant(np.ones(1)) if block.scale is None else block.scale
    if block.rest is None and classes * rows * rows * width * columns <= GRAM_TABLE_ENTRIES:
        table = np.einsum("cmai,cmbj->ijcab", matrix[..., :width], matrix).reshape(
            width, columns, -1
        )
        weights = folded(1 / algebra.squared(scale))
        if mix is not None:
            weights = algebra.flat(
                times(reshape(weights, (scale.size, 1, 1)), product(swap(mix), mix))
            )
        gram, cross = table[:, :width], table[:, width:]
        if kept.varies:
            return applied(constant(gram), weights), applied(
                applied(constant(cross), weights), kept
            )
        return applied(constant(gram), weights), applied(constant(evaluate(kept) @ cross), weights)
    design, offset = constant(matrix[..., :width]), expand(block.residual(kept, width), -1)

    def weighted(node: Node) -> Node:
        node = node if mix is None else product(expand(mix, 1), node)
        node = node / reshape(scale, (scale.size, 1, 1, 1))
        return reshape(node, (node.size // node.shape[-1], node.shape[-1]))

    design, offset = folded(weighted(design)), weighted(offset)
    return matmul(swap(design), design), matmul(algebra.flat(offset), design)
