"""Lay atoms out as the columns of a matrix: shared by all rows, or in one small block per group."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from credo.graph import Array, Node
from credo.graph.affine import ONE, LinearForm, Piece
from credo.graph.flat import flat_positions
from credo.graph.ops.views import broadcast, concatenate, move_axis, reshape
from credo.planner.gaussian import algebra
from credo.planner.gaussian.terms import Term
from credo.planner.tuning import BLOCK_LIMIT, COLUMN_LIMIT

_ZERO = np.zeros(1)


@dataclass(frozen=True, eq=False)
class Columns:
    """Atoms side by side, each flattened. The last is `ONE`."""

    atoms: tuple[Node, ...]

    @functools.cached_property
    def starts(self) -> dict[Node, int]:
        ends = np.cumsum([atom.size for atom in self.atoms]).tolist()
        return {atom: end - atom.size for atom, end in zip(self.atoms, ends, strict=True)}

    @property
    def width(self) -> int:
        return self.starts[ONE] + 1

    def vector(self, skip: int = 0) -> Node:
        """The values that the columns multiply, but for the first `skip` atoms."""
        return algebra.folded(concatenate([algebra.flat(atom) for atom in self.atoms[skip:]]))

    def of(self, form: LinearForm, rows: slice = slice(None)) -> list[Array]:
        """The columns of a form over some of its rows."""
        columns = [_ZERO] * self.width
        for piece in form:
            if piece.atom in self.starts:
                part = piece.map(lambda a: a if a.shape[1] == 1 else a[:, rows])
                _accumulate(columns, self.starts[piece.atom], piece.atom.size, part)
        return columns


def _accumulate(columns: list[Array], start: int, size: int, piece: Piece) -> None:
    """Add a piece to the `size` columns from `start`."""
    coef = piece.coef if piece.factor == 1 else piece.factor * piece.coef
    found: Iterable[tuple[int, Array]]
    if piece.same_entries_in_each_row:
        found = zip(piece.index[:, 0].tolist(), coef, strict=True)
    else:
        rows = np.arange(piece.index.shape[1])
        dense = np.zeros((size, len(rows)))
        for index, values in zip(piece.index, coef, strict=True):
            dense[index, rows] += values
        found = enumerate(dense)
    for at, values in found:
        before = columns[start + at]
        columns[start + at] = np.asarray(values, float) if before is _ZERO else before + values


def as_matrix(columns: Sequence[Array], rows: int) -> Array:
    matrix = np.empty((rows, len(columns)))
    for at, column in enumerate(columns):
        matrix[:, at] = column
    return matrix


@dataclass(frozen=True, eq=False)
class Layout:
    """How the entries of an atom fall into groups: along one axis, or (None) one in each."""

    atom: Node
    axis: int | None

    @property
    def count(self) -> int:
        return self.atom.size if self.axis is None else int(self.atom.shape[self.axis])

    @property
    def width(self) -> int:
        return self.atom.size // self.count

    def blocks(self, node: Node) -> Node:
        """Something of the atom's shape, as (groups, width)."""
        moved = node if self.axis is None else move_axis(node, self.axis, 0)
        return reshape(moved, (node.size // self.width, self.width))

    def unblocked(self, blocks: Node) -> Node:
        shape = self.atom.shape
        if self.axis is None:
            return reshape(blocks, shape)
        moved = (shape[self.axis], *shape[: self.axis], *shape[self.axis + 1 :])
        return move_axis(reshape(blocks, moved), 0, self.axis)

    @functools.cached_property
    def order(self) -> Array:
        """The flat position of each (group, place in its block)."""
        entries = flat_positions(self.atom.shape)
        moved = entries if self.axis is None else np.moveaxis(entries, self.axis, 0)
        return moved.reshape(self.count, self.width)

    def locate(self, index: Array) -> tuple[Array, Array]:
        """The group of each flat position, and its place in the block."""
        if self.width == 1:
            return index, np.zeros((len(index), 1), int)
        return np.divmod(np.argsort(self.order, axis=None)[index], self.width)


@dataclass(frozen=True, eq=False)
class Grouping:
    """Atoms with the same groups, whose blocks side by side are the columns of a group."""

    layouts: tuple[Layout, ...] = ()

    @property
    def count(self) -> int:
        return self.layouts[0].count

    @property
    def width(self) -> int:
        return sum(layout.width for layout in self.layouts)

    def __contains__(self, atom: Node) -> bool:
        return any(layout.atom is atom for layout in self.layouts)

    def touches(self, term: Term) -> bool:
        return any(atom in self for atom in term.atoms)

    def vector(self) -> Node:
        return concatenate([layout.blocks(layout.atom) for layout in self.layouts], -1)

    def groups(self, term: Term) -> Array | None:
        """The group of each row; None unless each has one, which also settles its scale."""
        found = [
            (layout.locate(piece.index)[0], piece.coef)
            for layout in self.layouts
            for piece in term.form
            if piece.atom is layout.atom
        ]
        if term.unknown_chol is not None or all(group.shape[1] == 1 for group, _ in found):
            return None
        groups = np.broadcast_to(found[0][0][0], term.rows)
        if not all((group == groups).all() for group, _ in found):
            used = [np.where(coef != 0, group, -1) for group, coef in found]
            groups = functools.reduce(np.maximum, [group.max(axis=0, initial=0) for group in used])
            if not all(((group == groups) | (group < 0)).all() for group in used):
                return None
        which = term.scale.which
        return (
            groups
            if len(which) == 1 or (self.scales(term, groups)[groups] == which).all()
            else None
        )

    def scales(self, term: Term, groups: Array) -> Array:
        """The class of scale of each group, or one for all."""
        which = term.scale.which
        if len(which) == 1:
            return which
        classes = np.full(self.count, which[0])
        classes[groups] = which
        return classes

    def of(self, form: LinearForm) -> list[Array]:
        """For each place in the block, its coefficient in each row."""
        columns, start = [_ZERO] * self.width, 0
        for layout in self.layouts:
            for piece in form:
                if piece.atom is layout.atom:
                    placed = Piece(
                        piece.atom, layout.locate(piece.index)[1], piece.coef, piece.factor
                    )
                    _accumulate(columns, start, layout.width, placed)
            start += layout.width
        return columns

    def fits(self, terms: Iterable[Term]) -> bool:
        return (
            self.width <= BLOCK_LIMIT
            and all(layout.count == self.count > 1 for layout in self.layouts)
            and all(self.groups(term) is not None for term in terms if self.touches(term))
        )


def candidate_axes(atom: Node) -> list[int | None]:
    """The ways to group an atom's entries, narrowest blocks first."""
    if atom.ndim < 2:
        return [0] if atom.ndim else []
    return [None, *sorted({0, atom.ndim - 1}, key=lambda axis: -atom.shape[axis])]


def remainder(form: LinearForm, rows: int, columns: Columns, grouping: Grouping) -> Node | None:
    """The part of a form that has no columns, computed row by row."""
    left = [p for p in form if p.atom not in columns.starts and p.atom not in grouping]
    return broadcast(algebra.added(p.expression() for p in left), (rows,)) if left else None


def worth_columns(atom: Node, terms: Iterable[Term]) -> bool:
    """Whether an atom that stays unknown is cheaper as columns than computed row by row."""
    uses = [(piece, term.rows) for term in terms for piece in term.form if piece.atom is atom]
    rows = max((rows for _, rows in uses), default=0)
    if all(piece.same_entries_in_each_row for piece, _ in uses):
        return atom.size <= min(max(rows, BLOCK_LIMIT), COLUMN_LIMIT)
    return 2 * atom.size <= rows and spreads_out(atom.size, rows, wide=False)


def spreads_out(size: int, rows: int, wide: bool) -> bool:
    """Whether indexed entries may each have a dense column. Only if `wide`, more than a few."""
    if size <= 64:
        return size * rows <= 2**27
    return wide and size <= COLUMN_LIMIT and size * rows <= 2**24
