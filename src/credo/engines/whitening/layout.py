"""Lay a model's matrices out for `density`: the terms of each, and the order of elimination."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from credo.engines.whitening.density import System
from credo.graph import Array, evaluate
from credo.graph.sparse import Pattern
from credo.graph.sparse.pattern import as_indices
from credo.graph.sparse.quadratic import distinct, pairs_of

#: What an entry costs in a dense product, where one in a sparse product costs 1.
DENSE_COST = 0.15


class Entries(NamedTuple):
    """A matrix with `coef * parameters[left] * parameters[right] * stand_in[source]` added at each
    `(rows, columns)`. The first of the parameters and of the stand-in's values is 1.
    """

    rows: Array
    columns: Array
    coef: Array
    left: Array
    right: Array
    source: Array

    @classmethod
    def of(
        cls,
        rows: Array,
        columns: Array,
        coef: Array | float,
        left: Array | int = 0,
        source: Array | int = 0,
    ) -> Entries:
        return cls(*np.broadcast_arrays(rows, columns, coef, left, np.int64(0), source))

    def where(self, chosen: Array) -> Entries:
        return Entries(*(each[chosen] for each in self))

    def plus(self, *others: Entries) -> Entries:
        return Entries(*map(np.concatenate, zip(self, *others, strict=True)))

    def transposed(self) -> Entries:
        return self._replace(rows=self.columns, columns=self.rows)

    def times(self, other: Entries, inner: int) -> Entries:
        """The matrix product. Together they must have at most two parameters in each term."""
        other = other.where(np.argsort(other.rows, kind="stable"))
        # Row `inner` is a single entry, so that each of ours pairs with one whole row of theirs.
        starts = np.append(np.searchsorted(other.rows, np.arange(inner + 1)), len(other.rows) + 1)
        k, j, _ = pairs_of(self.columns, np.full(len(self.rows), inner), starts)
        left, theirs = self.left[k], other.left[j]
        return Entries(
            self.rows[k], other.columns[j], self.coef[k] * other.coef[j],
            np.maximum(left, theirs), np.minimum(left, theirs), self.source[k],
        )  # fmt: skip

    def between(self, outer: Entries, inner: int) -> Entries:
        """outer' self outer."""
        return self.times(outer, inner).transposed().times(outer, inner)


class Layout:
    """The matrices have a last row or column for the entry of x that is 1.

    The stand-in's log density is -x' `precision` x / 2, and the prior's is -x' `prior` x / 2.
    """

    def __init__(self, n: int, precision: Entries, constraints: Entries, count: int) -> None:
        self.n, self.constraint_count, self._constraints = n, count, constraints
        inner = precision.columns < n
        self._shift = precision.where(inner & (precision.rows == n))
        lower = precision.where(
            inner & (precision.rows < n) & (precision.rows >= precision.columns)
        )
        self._lower = lower.plus(Entries.of(np.arange(n), np.arange(n), 0.0))
        cells, self._cell = distinct(self._lower.rows * n + self._lower.columns, n * n)
        self.pattern = Pattern(n, *np.divmod(cells, n))
        #: Where each entry of x comes in the order of elimination.
        self.place = np.append(self.pattern.place, n)

    @property
    def cost(self) -> float:
        """Of whitening at one θ, in the units of `Pattern.cost`."""
        solves = (1 + self.constraint_count) * (
            self.pattern.size + self.n * self.constraint_count / 4
        )
        return self.pattern.cost + 2 * len(self._cell) + solves

    def system(
        self, loadings: Entries, prior: Entries, design: csr_array
    ) -> tuple[System, Array, Array]:
        """Also returns each term's coefficient apart from the stand-in, and its source there."""
        n, place, pattern, constraints = self.n, self.place, self.pattern, self._constraints
        sections = [
            (self._lower, self._cell, 1, len(pattern.rows)),
            (self._shift, place[self._shift.columns], -1, n),
            (
                constraints,
                constraints.rows * n + place[constraints.columns],
                1,
                self.constraint_count * n,
            ),
            (loadings, np.arange(len(loadings.rows)), 1, len(loadings.rows)),
            (prior, np.arange(len(prior.rows)), -1, len(prior.rows)),
        ]
        starts = np.cumsum([0, *(size for *_, size in sections)])
        into = np.concatenate(
            [start + each[1] for start, each in zip(starts, sections, strict=False)]
        )
        terms = Entries.plus(
            *(each._replace(coef=sign * each.coef) for each, _, sign, _ in sections)
        )
        order, own = np.argsort(place[:n]), np.empty(n, int)
        own[place[:n]] = self._cell[-n:]
        system = System(
            _indices(into, terms.left, terms.right), np.zeros(len(into)), starts,
            as_indices(evaluate(pattern.structure)), _indices(own, pattern.positions(order, order)),
            *_solves(pattern), _indices(loadings.rows, place[loadings.columns]), *_products(design),
            _indices(place[prior.rows], place[prior.columns]),
        )  # fmt: skip
        return system, terms.coef, terms.source


def _solves(pattern: Pattern) -> tuple[Array, Array, Array, int]:
    """The fields of `System` from `entries` to `dense_rows`."""
    at, rows, columns = pattern.factor_entries
    n, below = pattern.n, rows > columns
    at, rows, columns = at[below], rows[below], columns[below]
    savings = (np.bincount(rows, minlength=n)[::-1] - DENSE_COST * n).cumsum()
    # Calling BLAS costs as much as some hundred entries.
    dense_rows = int(np.argmax(np.append(200, savings)))
    dense = rows >= n - dense_rows
    # In these orders, neighbouring entries seldom add to the same place, and so need not wait.
    forward = np.flatnonzero(~dense)
    backward = forward[np.argsort(-rows[forward], kind="stable")]
    listed = np.concatenate([forward, backward, np.flatnonzero(dense)])
    into = 2 * len(forward) + (rows[listed] - n + dense_rows) * n + columns[listed]
    orders = (_indices(rows[each], columns[each]) for each in (forward, backward))
    return _indices(into, at[listed], columns[listed]), next(orders), next(orders), dense_rows


def _products(design: csr_array) -> tuple[Array, Array, Array, Array]:
    """The fields of `System` from `design` to `dense`."""
    entries, (height, width) = design.tocoo(), design.shape
    dense = np.bincount(entries.col, minlength=width) > DENSE_COST * height
    sparse = np.flatnonzero(~dense[entries.col])
    # Take them from eight places in turn, so that neighbours share neither a row nor a group.
    turns = np.arange(-(-len(sparse) // 8) * 8).reshape(8, -1).T.ravel()
    sparse = sparse[turns[turns < len(sparse)]]
    columns = np.flatnonzero(dense)
    block = np.ascontiguousarray(design[:, columns].toarray().T)
    return _indices(entries.row[sparse], entries.col[sparse]), entries.data[sparse], columns, block


def _indices(*rows: Array) -> Array:
    return np.array(rows, np.int32)
