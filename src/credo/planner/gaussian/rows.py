"""A term's rows after QR: an R factor for each group, and what the groups cannot explain."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.distributions import Normal
from credo.graph import Array, Expr, Node, constant
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import scatter, take
from credo.graph.ops.reduction import all_over, sum_over
from credo.graph.ops.views import broadcast, reshape, stack
from credo.model import Factor, Outcome
from credo.planner.gaussian import algebra
from credo.planner.gaussian.design import Columns, Grouping, as_matrix, remainder
from credo.planner.gaussian.qr import r_factor, reduce_groups, reduce_rows
from credo.planner.gaussian.terms import RowScale, Term
from credo.planner.reduced import ReducedFactor, ReducedOutcome
from credo.planner.tuning import QR_CHUNK_ENTRIES

_PARTS = ("rows", "groups")
_NONE = np.zeros(0)  # Rows that have been reduced are not kept.


@dataclass(frozen=True, eq=False)
class SumOfSquares:
    """The factor exp(-|mix @ (matrix @ x + rest) / scale|² / 2) over the columns' values x.

    `matrix` is (classes, members, rows, columns). A class has one scale, and one `mix` of rows.
    """

    matrix: Array
    rest: Node | None = None
    scale: Node | None = None
    mix: Node | None = None

    def weighted(self, residual: Node) -> Node:
        """The sum of squares of a residual shaped (classes, members, rows)."""
        if self.mix is not None:
            mix = reshape(self.mix, (self.mix.shape[0], 1, *self.mix.shape[1:]))
            residual = algebra.applied(mix, residual)
        if self.scale is None:
            return algebra.squares(residual)
        if self.scale.size == 1:
            return algebra.squares(residual) / algebra.squared(reshape(self.scale, ()))
        if residual.size == self.scale.size:
            return sum_over(ew.square(algebra.flat(residual)) / algebra.squared(self.scale))
        return sum_over(algebra.squares(residual, (-2, -1)) / algebra.squared(self.scale))

    def residual(self, values: Node, start: int = 0) -> Node:
        """The rows at `values` of the columns from `start` on."""
        result = algebra.applied(constant(self.matrix[..., start:]), values)
        return result if self.rest is None else result + self.rest


@dataclass(frozen=True, eq=False)
class GroupRows:
    """For each group, `own @ block + shared @ x + rest` is noise with the scale of `which`."""

    own: Array
    shared: Array
    rest: Node | None
    which: Array


@dataclass(frozen=True, eq=False)
class Reduced:
    """Rows whose sum of squares is that of some terms. `counts` is of their rows, by scale."""

    scale: RowScale
    counts: Array
    log_constant: Node
    within: SumOfSquares
    between: GroupRows | None = None

    def log_normaliser(self) -> Node:
        """The log of the density, but for the sum of squares."""
        used = np.flatnonzero(self.counts)
        scale = self.scale.of(used)
        if scale is None:
            return self.log_constant
        if scale.size == 1:
            return self.log_constant - float(self.counts.sum()) * ew.log(reshape(scale, ()))
        return self.log_constant - sum_over(constant(self.counts[used]) * ew.log(scale))

    def valid(self) -> Node:
        scale = self.scale.of(np.flatnonzero(self.counts))
        return constant(True) if scale is None else all_over(ew.greater(scale, 0.0))

    def unscaled(self) -> Reduced:
        """The same rows where their one unknown scale is 1."""
        scale = replace(self.scale, base=None)
        return replace(self, scale=scale, within=replace(self.within, scale=None))

    @property
    def finite(self) -> bool:
        parts = [self.between.own, self.between.shared] if self.between else []
        return all(np.isfinite(part).all() for part in [self.within.matrix, *parts])

    def declarations(
        self, name: str, columns: Columns, grouping: Grouping
    ) -> tuple[list[Outcome], Factor]:
        """Pseudo-observations of zero, and a factor that makes up the terms' density."""
        x, within = columns.vector(), self.within
        parts = [(within.residual(x), within.scale)]
        if rows := self.between:
            mean = algebra.applied(constant(rows.own), grouping.vector())
            parts += [(mean + algebra.applied(constant(rows.shared), x), self.scale.of(rows.which))]
        outcomes, surplus = list[Outcome](), []
        for (mean, scale), part in zip(parts, _PARTS, strict=False):
            sigma = constant(1.0)
            if scale is not None and scale.size == 1:
                sigma = reshape(scale, ())
            elif scale is not None:
                column = reshape(scale, (scale.size, *[1] * (mean.ndim - 1)))
                sigma = algebra.flat(broadcast(column, mean.shape))
            dist = Normal(Expr(algebra.flat(mean)), Expr(sigma))
            label = f"{name}, by {part} (reduced)"
            zeros = constant(np.zeros(mean.size))
            outcomes.append(ReducedOutcome(label, zeros, (None,), dist, stands_for=name))
            surplus.append(mean.size / sigma.size * sum_over(ew.log(sigma)))
            surplus.append(constant(0.5 * mean.size * math.log(math.tau)))
        return outcomes, ReducedFactor(
            f"{name} (reduced)", algebra.added([self.log_normaliser(), *surplus]), ()
        )


def reduce_term(term: Term, columns: Columns, grouping: Grouping) -> Reduced:
    scale, n = term.scale, term.rows
    weights = 1 / scale.known if term.weight is None else np.sqrt(term.weight) / scale.known
    classes = 1 if scale.base is None else scale.base.size
    if len(scale.which) == 1:
        counts = np.bincount(scale.which, [term.count], classes)
    else:
        counts = np.bincount(scale.which, term.weight, classes).astype(float)
    rest = remainder(term.form, n, columns, grouping)
    rest = rest and rest * constant(weights if len(weights) > 1 else weights[0])
    between, left = None, None
    if grouping.touches(term):
        between, left, rest = _by_group(term, columns, grouping, weights, rest)

    def chunks() -> Iterator[tuple[Sequence[Array], Array, int]]:
        step = max(QR_CHUNK_ENTRIES // columns.width, 8 * columns.width)
        for start in range(0, n, step):
            rows = slice(start, start + step)
            part = columns.of(term.form, rows) if left is None else [_cut(c, rows) for c in left]
            yield part, _cut(weights, rows), min(step, n - start)

    if rest is None and len(scale.which) == 1 and term.unknown_chol is None:
        within = SumOfSquares(reduce_rows(chunks())[None, :, None], None, scale.of(scale.which))
    else:
        within = _by_scale(term, left or columns.of(term.form), weights, rest)
    return Reduced(
        replace(scale, known=_NONE, which=_NONE), counts, term.log_constant(), within, between
    )


def _cut(column: Array, rows: slice) -> Array:
    return column if len(column) == 1 else column[rows]


def _by_group(
    term: Term, columns: Columns, grouping: Grouping, weights: Array, rest: Node | None
) -> tuple[GroupRows, list[Array], Node | None]:
    groups, width, count = grouping.groups(term), grouping.width, grouping.count
    assert groups is not None
    both = grouping.of(term.form) + columns.of(term.form)
    r, q, left = reduce_groups(groups, count, both, weights, width)
    used = [at for at in range(width) if r[:, at, at].any()] or [0]
    shares = []
    for at in used if rest is not None else ():
        assert rest is not None
        shares.append(scatter(constant(q[at]) * rest, constant(groups), count))
        rest = rest - constant(q[at]) * take(shares[-1], constant(groups))
    r, which = r[:, used], grouping.scales(term, groups)
    rows = GroupRows(r[..., :width], r[..., width:], stack(shares, -1) if shares else None, which)
    return rows, left, rest


def _by_scale(
    term: Term, columns: Sequence[Array], weights: Array, rest: Node | None
) -> SumOfSquares:
    """Rows that cannot all share one R factor."""
    scale, n, width, chol = term.scale, term.rows, len(columns), term.unknown_chol
    if rest is None and chol is None:
        classes, labels = np.unique(scale.which, return_inverse=True)
        if len(classes) * width < n:
            r = reduce_groups(labels, len(classes), columns, weights, width)[0]
            return SumOfSquares(r[:, :, None], None, scale.of(classes))
    matrix, mix = as_matrix(columns, n) * weights[:, None], None
    if chol is None:
        shape = (1, n, 1) if len(scale.which) == 1 else (n, 1, 1)
    else:
        size = int(chol.shape[-1])
        shared = chol.size == size * size
        shape = (1, n // size, size) if shared else (n // size, 1, size)
        each = chol if shared else broadcast(chol, (*term.value.shape, size))
        mix = algebra.inverse(reshape(each, (shape[0], size, size)))
    matrix = matrix.reshape(*shape, width)
    if chol is not None and shape[0] == 1 and rest is None:
        matrix = r_factor(matrix.reshape(1, -1, shape[2] * width)).reshape(1, -1, shape[2], width)
    return SumOfSquares(matrix, rest and reshape(rest, shape), scale.of(scale.which), mix)


def merged(parts: Sequence[Reduced]) -> list[Reduced]:
    """Combine reductions that have the same single scale, such as those of chunks of rows."""
    alike: dict[object, list[Reduced]] = {}
    for part in parts:
        simple = len(part.counts) == 1 and part.within.rest is None and part.within.mix is None
        alike.setdefault(part.scale.node if simple else part, []).append(part)
    return [group[0] if len(group) == 1 else _merge(group) for group in alike.values()]


def _merge(parts: list[Reduced]) -> Reduced:
    stacked = [part.within.matrix[0, :, 0] for part in parts]
    groups = [part.between for part in parts if part.between]
    between = groups[0] if groups else None
    if len(groups) > 1:
        width = groups[0].own.shape[-1]
        r = r_factor(np.concatenate([np.concatenate([g.own, g.shared], -1) for g in groups], 1))
        between = replace(groups[0], own=r[:, :width, :width], shared=r[:, :width, width:])
        stacked.append(r[:, width:, width:].reshape(-1, stacked[0].shape[-1]))
    within = replace(parts[0].within, matrix=r_factor(np.concatenate(stacked))[None, :, None])
    log_constant = algebra.folded(algebra.added(part.log_constant for part in parts))
    counts = np.sum([part.counts for part in parts], axis=0)
    return Reduced(parts[0].scale, counts, log_constant, within, between)
