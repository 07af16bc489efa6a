"""Sums of weighted squares of affine expressions, and their normal equations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from credo.graph.affine import (
    Forms,
    LinearForm,
    SparseDesign,
    linear_form,
    offset_of,
    sparse_design,
)
from credo.graph.dependence import variables
from credo.graph.evaluate import evaluate
from credo.graph.flat import flatten_nodes
from credo.graph.node import Array, Node, constant
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import broadcast, concatenate, reshape
from credo.graph.sparse.matrix import SparsePositive
from credo.graph.sparse.operations import product
from credo.graph.sparse.ordering import TooDense
from credo.graph.sparse.pattern import Pattern, as_indices
from credo.graph.transform import folded

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array

_UNIT = constant(np.ones(1))
#: The most products that assembling a matrix may take. Listing them takes about 1 GB.
_MOST_TERMS = 2**24
_WORTH_BLAS = 16


@dataclass(frozen=True, eq=False)
class Quadratic:
    """`sum(weight * residual**2)`, or with a `matrix`, `weight * residual @ matrix @ residual`."""

    residual: Node
    #: It broadcasts to the residual. Beside a matrix it is one number, of either sign.
    weight: Node
    #: Known and symmetric, for the flattened residual.
    matrix: csr_array | None = None


class NormalEquations(NamedTuple):
    """The sum is x'Hx - 2 b'x and a part that is free of x, for the flattened leaves x."""

    precision: SparsePositive
    shift: Node


class _Terms(NamedTuple):
    """A symmetric matrix with `coef * weights[which]` added at `(rows, columns)` and its mirror."""

    rows: Array
    columns: Array
    coef: Array
    which: Array


def normal_equations(
    quadratics: Sequence[Quadratic], leaves: Sequence[Node], final: Sequence[int] = ()
) -> NormalEquations:
    """Residuals must be affine in the `leaves`, and weights free of them. It raises `TooDense`.

    Each residual is A a, for a known A and atoms a = Λ (x, 1). The rows meet only in A'WA, which is
    formed now for each distinct weight, so an evaluation costs nothing for each row.
    `final` is as for a `Pattern`.
    """
    rows, columns, values, shift = _assembled(quadratics, leaves)
    return NormalEquations(SparsePositive(Pattern(shift.size, rows, columns, final), values), shift)


def _assembled(
    quadratics: Sequence[Quadratic], leaves: Sequence[Node]
) -> tuple[Array, Array, Node, Node]:
    """The rows, columns and values of H's lower triangle, and b."""
    gram, atoms, weights = _gram_of_atoms(quadratics)
    terms, pairs, paired = _congruence(gram, loadings_of(atoms, leaves))
    n = sum(leaf.size for leaf in leaves)
    del gram

    def summed(chosen: Array, into: Array, size: int) -> Node:
        coef, which = terms.coef[chosen], terms.which[chosen]
        return folded(product(pairs, weights, coef, into, paired[chosen], which, size))

    inner, border = terms.rows < n, (terms.rows == n) & (terms.columns < n)
    cells, into = distinct(terms.rows[inner] * np.int64(n) + terms.columns[inner], n * n)
    values, shift = summed(inner, into, len(cells)), -summed(border, terms.columns[border], n)
    return as_indices(cells // n), as_indices(cells % n), values, shift


def _gram_of_atoms(quadratics: Sequence[Quadratic]) -> tuple[_Terms, list[Node], Node]:
    """The sum of each A'WA, the atoms that make its columns, and the vector of weights."""
    shared = Forms()
    forms = [linear_form(each.residual, shared) for each in quadratics]
    atoms = list(dict.fromkeys(piece.atom for form in forms for piece in form))
    *firsts, width = accumulate((atom.size for atom in atoms), initial=0)
    starts = dict(zip(atoms, firsts, strict=True))
    weights: dict[Node, int] = {}
    grams = []
    for each, form in zip(quadratics, forms, strict=True):
        known, vector, which = _split(each.weight, each.residual)
        first = weights.setdefault(vector, sum(node.size for node in weights))
        gram = _gram(
            known_design(form, each.residual.size, starts, width), each.matrix, known, which
        )
        grams.append(gram._replace(which=gram.which + int(first)))
    return _Terms(*map(np.concatenate, zip(*grams, strict=True))), atoms, concatenate(list(weights))


def sum_of_squares(residual: Node, near: Mapping[Node, Array]) -> Node:
    """|residual|² by its expansion around these values of the variables, with no pass over rows.

    It loses digits to the extent that the residual is larger there than where it is evaluated.
    """
    form = linear_form(residual)
    atoms = list(dict.fromkeys(piece.atom for piece in form))
    *firsts, width = accumulate((atom.size for atom in atoms), initial=0)
    design = known_design(form, residual.size, dict(zip(atoms, firsts, strict=True)), width)
    flat = flatten_nodes(atoms)
    centre = evaluate(flat, near)
    rows, step = design @ centre, flat - constant(centre)
    gram = _gram(design, None, np.ones(1), np.zeros(1, int))
    coef = gram.coef * (1 + (gram.rows != gram.columns))
    curved = product(step, _UNIT, coef, gram.columns, gram.rows, gram.which, width)
    return float(rows @ rows) + sum_over(step * (curved + constant(2 * (design.T @ rows))))


def distinct(keys: Array, bound: int) -> tuple[Array, Array]:
    """`np.unique` with its inverse, for keys below `bound`. It sorts only if that is large."""
    if bound > 8 * len(keys):
        return np.unique(keys, return_inverse=True)
    used = np.zeros(bound, bool)
    used[keys] = True
    return np.flatnonzero(used), (used.cumsum() - 1)[keys]


def pairs_of(first: Array, second: Array, starts: Array) -> tuple[Array, Array, Array]:
    """For each k, every stored entry of row `first[k]` with every one of row `second[k]`.

    `starts` is where each row begins. Returns the k and the two entries of each pair.
    """
    lengths = np.diff(starts)
    counts = lengths[first] * lengths[second]
    if counts.sum() > _MOST_TERMS:
        raise TooDense
    k = np.repeat(np.arange(len(counts)), counts)
    i, j = starts[first][k], starts[second][k]
    if lengths.max(initial=0) > 1:
        steps = np.divmod(np.arange(len(k)) - (counts.cumsum() - counts)[k], lengths[second][k])
        i, j = i + steps[0], j + steps[1]
    return k, i, j


def _split(weight: Node, residual: Node) -> tuple[Array, Node, Array]:
    """Each row's weight as `known * vector[which]`. The arrays may have one entry for all."""
    rows = broadcast(weight, residual.shape) if weight.size > 1 else reshape(weight, (1,))
    if not weight.varies:
        return np.asarray(evaluate(rows), float).ravel(), _UNIT, np.zeros(1, int)
    form = linear_form(rows)
    if len(form) == 1 and len((only := form[0]).index) == 1:
        return only.factor * only.coef[0], reshape(only.atom, (only.atom.size,)), only.index[0]
    return np.ones(1), reshape(rows, (rows.size,)), np.arange(rows.size)


def known_design(form: LinearForm, rows: int, starts: dict[Node, int], width: int) -> csr_array:
    from scipy.sparse import csr_array

    shape = rows, sum(len(piece.index) for piece in form)
    index = np.int32 if max(rows * shape[1], width) < 2**31 else np.int64
    columns, values, at = np.empty(shape, index), np.empty(shape), 0
    for piece in form:
        span = slice(at, at := at + len(piece.index))
        columns[:, span] = starts[piece.atom] + piece.index.T
        values[:, span] = piece.factor * piece.coef.T
    firsts = np.arange(rows + 1, dtype=index) * at
    design = csr_array((values.ravel(), columns.ravel(), firsts), (rows, width))
    design.eliminate_zeros()
    return design


def _gram(design: csr_array, matrix: csr_array | None, known: Array, which: Array) -> _Terms:
    """The lower triangle of A'WA, with the terms that share a position and a weight merged."""
    from scipy.sparse import csr_array

    (rows, width), lengths = design.shape, np.diff(design.indptr)
    if len(which) > 1 and np.square(lengths, dtype=float).sum() > 64 * _MOST_TERMS:
        raise TooDense
    values = design.data * (known if len(known) == 1 else np.repeat(known, lengths))
    keys, columns = which[0] * width + np.arange(width), design.indices
    if len(which) > 1:  # Each weight gets its own copy of the columns that its rows use.
        bound = (int(which.max()) + 1) * width
        keys, columns = distinct(np.repeat(which, lengths) * width + columns, bound)
    weighted = csr_array((values, columns, design.indptr), (rows, len(keys)))
    found = _cross_product(design, weighted if matrix is None else matrix @ weighted)
    classes, columns = map(as_indices, np.divmod(keys, width))
    lower = found.row >= columns[found.col]
    at = found.col[lower]
    return _Terms(as_indices(found.row[lower]), columns[at], found.data[lower], classes[at])


def _cross_product(a: csr_array, b: csr_array) -> coo_array:
    """A'B. Columns that most rows use, such as a basis's, go to BLAS if they are many."""
    from scipy.sparse import block_array, coo_array

    dense = [np.bincount(x.indices, minlength=x.shape[1]) > x.shape[0] / 4 for x in (a, b)]
    if min(each.sum() for each in dense) < _WORTH_BLAS:
        return (a.T.tocsr() @ b).tocoo()
    (a, full_a), (b, full_b) = (
        (x[:, ~own], (x if own.all() else x[:, own]).toarray())
        for x, own in zip((a, b), dense, strict=True)
    )
    blocks = [[a.T @ b, a.T @ full_b], [(b.T @ full_a).T, full_a.T @ full_b]]
    found = block_array([[coo_array(each) for each in row] for row in blocks], format="coo")
    rows, columns = (np.argsort(own, kind="stable") for own in dense)
    return coo_array((found.data, (rows[found.row], columns[found.col])), found.shape)


def loadings_of(atoms: Sequence[Node], leaves: Sequence[Node]) -> SparseDesign:
    """Λ. Its last column is the part of each atom that is free of the leaves."""
    *firsts, n = accumulate((leaf.size for leaf in leaves), initial=0)
    starts, parts, row = dict(zip(leaves, firsts, strict=True)), [], 0
    vectors = {_UNIT: 0}

    def add(rows: Array, columns: Array, coef: Array, which: Array, vector: Node) -> None:
        first = vectors.setdefault(vector, sum(node.size for node in vectors))
        parts.append(np.broadcast_arrays(row + rows, columns, coef, first + which))

    for atom in atoms:
        own, at = [node for node in variables([atom]) if node in starts], np.arange(atom.size)
        if own:
            design = sparse_design(atom, own)
            assert design is not None
            columns = np.concatenate([starts[leaf] + np.arange(leaf.size) for leaf in own])
            add(design.rows, columns[design.columns], design.coef, design.which, design.parameters)
        offset = reshape(offset_of(atom, own), (atom.size,))
        if offset.varies:
            add(at, np.array(n), np.ones(1), at, offset)
        elif (values := evaluate(offset)).any():
            add(at, np.array(n), values, np.array(0), _UNIT)
        row += atom.size
    rows, columns, coef, which = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    rows, columns, coef, which = (each[order] for each in (rows, columns, coef, which))
    return SparseDesign((row, n + 1), rows, columns, coef, which, concatenate(list(vectors)))


def _congruence(gram: _Terms, loadings: SparseDesign) -> tuple[_Terms, Node, Array]:
    """The lower triangle of Λ'GΛ. Each term is also multiplied by one of a vector of pairs."""
    starts = np.searchsorted(loadings.rows, np.arange(loadings.shape[0] + 1))
    k, i, j = map(as_indices, pairs_of(gram.rows, gram.columns, starts))
    rows, columns = (as_indices(loadings.columns[each]) for each in (i, j))
    # An entry of G off its diagonal stands for its mirror too, and one on it meets each pair twice.
    coef = (1.0 + (rows == columns)) / (1.0 + (gram.rows == gram.columns)[k])
    coef *= gram.coef[k] * loadings.coef[i] * loadings.coef[j]
    vector = loadings.parameters
    keys, paired = distinct(loadings.which[i] * vector.size + loadings.which[j], vector.size**2)
    at = np.arange(len(keys))
    pairs = product(vector, vector, np.ones(len(at)), at, *np.divmod(keys, vector.size), len(at))
    terms = _Terms(np.maximum(rows, columns), np.minimum(rows, columns), coef, gram.which[k])
    return terms, folded(pairs), as_indices(paired)
