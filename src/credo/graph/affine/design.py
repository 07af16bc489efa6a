"""The sparse matrix B of an expression a + B u, in time and memory linear in its stored entries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from credo.graph.affine.form import Forms, Piece
from credo.graph.affine.parts import dense_design, is_affine, linear_group
from credo.graph.evaluate import evaluate
from credo.graph.flat import flat_positions
from credo.graph.node import Array, Node, constant, variable
from credo.graph.ops.elementwise import Elementwise
from credo.graph.ops.indexing import SCATTER, scatter, take
from credo.graph.ops.linalg import MATMUL, matmul
from credo.graph.ops.views import concatenate, expand, reshape, zeros

_UNIT = constant(np.ones(1))


@dataclass(frozen=True, eq=False)
class SparseDesign:
    """A matrix with `coef[k] * parameters[which[k]]` at `(rows[k], columns[k])`.

    The pattern is known. `parameters` is a vector, as short as the expression allows: `tau * z[g]`
    has just `tau`. From `sparse_design`, no position repeats, and they are in row-major order.
    """

    shape: tuple[int, int]
    rows: Array
    columns: Array
    coef: Array
    which: Array
    parameters: Node = _UNIT

    @property
    def values(self) -> Node:
        """The stored entries. It is a constant unless they depend on a variable."""
        if self.parameters is _UNIT:
            return constant(self.coef)
        return constant(self.coef) * take(self.parameters, constant(self.which))


def sparse_design(root: Node, leaves: Sequence[Node]) -> SparseDesign | None:
    """B, or None if `root` is not affine in the variables `leaves`. `offset_of` gives a.

    Its rows are the root's entries and its columns the leaves', each flattened in C order.
    """
    if not is_affine(root, set(leaves)):
        return None
    *starts, width = accumulate((leaf.size for leaf in leaves), initial=0)
    # The B of each atom so far, or None if it is free of the leaves.
    designs: dict[Node, SparseDesign | None] = {}
    for leaf, start in zip(leaves, starts, strict=True):
        at = np.arange(leaf.size)
        designs[leaf] = _matrix((leaf.size, width), at, start + at, np.ones(1))
    forms = Forms()

    def design_of(node: Node) -> SparseDesign:
        parts = [
            _product(_of_piece(piece, node.size), inner)
            for piece in forms.flat(node)
            if (inner := designs[piece.atom])
        ]
        return _sum(parts, (node.size, width))

    # A stack in place of recursion, since a product built in a loop may be thousands deep.
    waiting = [piece.atom for piece in forms.flat(root)]
    while waiting:
        if (atom := waiting[-1]) in designs:
            waiting.pop()
        elif not atom.varies:
            designs[atom] = None
        elif unread := [
            p.atom for a in atom.args if a.varies for p in forms.of(a) if p.atom not in designs
        ]:
            waiting += unread
        else:
            args = (arg for arg in atom.args if arg.varies)
            active = {arg for arg in args if any(designs[p.atom] for p in forms.of(arg))}
            parts = [_product(slope, design_of(arg)) for arg, slope in _slopes(atom, active)]
            designs[atom] = _sum(parts, (atom.size, width)) if parts else None
    return design_of(root)


def _slopes(node: Node, active: set[Node]) -> Iterator[tuple[Node, SparseDesign]]:
    """The Jacobian of one linear operation in each of its `active` arguments."""
    group = linear_group(node, active) or ()
    for at in (at for at in group if node.args[at] in active):
        arg, rows = node.args[at], flat_positions(node.shape)
        shape, columns = (node.size, arg.size), flat_positions(arg.shape)
        if isinstance(node.op, Elementwise):
            slope = node.op(*(float(k == at) if k in group else a for k, a in enumerate(node.args)))
            yield arg, _matrix(shape, rows, columns, slope)
        elif node.op is MATMUL:  # Lay the products out along (row, inner, column).
            own, others = (-3, -1) if at else (-1, -3)
            other = expand(node.args[1 - at], others)
            yield arg, _matrix(shape, rows[..., None, :], np.expand_dims(columns, own), other)
        elif node.op is SCATTER and not node.args[1].varies:
            targets = np.take(rows, evaluate(node.args[1]), node.attrs["axis"])
            yield arg, _matrix(shape, targets, columns, np.ones(1))
        else:  # Running sums and solves fill their matrix in any case.
            slot = variable("argument", arg.shape)
            args = [zeros(a.shape) if k in group else a for k, a in enumerate(node.args)]
            dense = dense_design(node.op(*args[:at], slot, *args[at + 1 :], **node.attrs), [slot])
            yield arg, _matrix(shape, rows.reshape(-1, 1), columns.ravel(), dense)


def _matrix(
    shape: tuple[int, int], rows: Array, columns: Array, values: Node | Array
) -> SparseDesign:
    """From arrays that broadcast together. Known zeros are not stored."""
    node = values if isinstance(values, Node) else constant(values)
    parameters = reshape(node, (node.size,)) if node.varies else _UNIT
    entries = (
        (1.0, flat_positions(node.shape)) if node.varies else (evaluate(node).astype(float), 0)
    )
    arrays = np.broadcast_arrays(rows, columns, *entries)
    stored = arrays[2] != 0
    rows, columns, coef, which = (array[stored] for array in arrays)
    return SparseDesign((int(shape[0]), int(shape[1])), rows, columns, coef, which, parameters)


def _of_piece(piece: Piece, size: int) -> SparseDesign:
    rows = np.arange(size)[:, None]
    return _matrix((size, piece.atom.size), rows, piece.index.T, piece.factor * piece.coef.T)


def _product(left: SparseDesign, right: SparseDesign) -> SparseDesign:
    """`left @ right`, with a stored entry for each term. `right` must be in order of rows."""
    lengths = np.bincount(right.rows, minlength=right.shape[0])
    counts = lengths[left.columns]
    (height, inner), width = left.shape, right.shape[1]
    if counts.sum() > inner * (height + width) + height * width:
        return _dense_product(left, right)
    i = np.repeat(np.arange(len(counts)), counts)
    j = np.arange(len(i)) + (lengths.cumsum()[left.columns] - counts.cumsum())[i]
    if left.parameters is _UNIT:
        which, parameters = right.which[j], right.parameters
    elif right.parameters is _UNIT:
        which, parameters = left.which[i], left.parameters
    else:
        count = right.parameters.size
        pairs, which = np.unique(left.which[i] * count + right.which[j], return_inverse=True)
        first, second = map(constant, np.divmod(pairs, count))
        parameters = take(left.parameters, first) * take(right.parameters, second)
    shape, coef = (left.shape[0], right.shape[1]), left.coef[i] * right.coef[j]
    return SparseDesign(shape, left.rows[i], right.columns[j], coef, which, parameters)


def _dense_product(left: SparseDesign, right: SparseDesign) -> SparseDesign:
    """Where the terms would outnumber the entries of the three matrices."""
    matrices, patterns = [], []
    for each in (left, right):
        cells, size = each.rows * each.shape[1] + each.columns, each.shape[0] * each.shape[1]
        matrices.append(reshape(scatter(each.values, constant(cells), size), each.shape))
        patterns.append(np.bincount(cells, minlength=size).reshape(each.shape).astype(float))
    rows, columns = np.nonzero(patterns[0] @ patterns[1])
    shape = left.shape[0], right.shape[1]
    values = take(reshape(matmul(*matrices), (-1,)), constant(rows * shape[1] + columns))
    return _matrix(shape, rows, columns, values)


def _sum(parts: list[SparseDesign], shape: tuple[int, int]) -> SparseDesign:
    """Their sum in row-major order, with one stored entry for each position."""
    parts = [part for part in parts if part.rows.size]
    if not parts:
        nothing = np.zeros(0, int)
        return _matrix(shape, nothing, nothing, nothing)
    vectors = list(dict.fromkeys(part.parameters for part in parts))
    starts = dict(zip(vectors, accumulate((v.size for v in vectors), initial=0), strict=False))
    cells = np.concatenate([part.rows * shape[1] + part.columns for part in parts])
    order = np.argsort(cells, kind="stable")  # It merges the sorted runs that the parts mostly are.
    cells, coef = cells[order], np.concatenate([part.coef for part in parts])[order]
    which = np.concatenate([part.which + starts[part.parameters] for part in parts])[order]
    first = np.diff(cells, prepend=-1) > 0
    position, parameters = first.cumsum() - 1, concatenate(vectors)
    rows, columns = np.divmod(cells[first], shape[1])
    summed = np.bincount(position, coef)
    total = SparseDesign(parts[0].shape, rows, columns, summed, which[first], parameters)
    # Where terms with different parameters meet, their sum is a new parameter.
    mixed = np.unique(position[which != total.which[position]])
    if not mixed.size:
        return total
    terms = np.isin(position, mixed)
    values = constant(coef[terms]) * take(parameters, constant(which[terms]))
    sums = scatter(values, constant(np.searchsorted(mixed, position[terms])), len(mixed))
    total.coef[mixed], total.which[mixed] = 1.0, parameters.size + np.arange(len(mixed))
    return replace(total, parameters=concatenate([parameters, sums]))
