"""Where a sparse symmetric matrix and its Cholesky factor have entries. It is analysed once."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

import numpy as np

from credo.graph.node import Array, Node, constant
from credo.graph.sparse.ordering import TooDense, fill_reducing_order

#: What BLAS takes for one multiply-add, where a loop that scatters takes 1.
_DENSE_COST = 1 / 10
#: The most entries of a factor, which is 1 GB.
_MOST_ENTRIES = 2**27


def run(name: str, *arguments: Array | int) -> None:
    """Call one of the compiler's routines, which loads LLVM."""
    from credo.compiler import routines

    routines.run(name, *arguments)


def as_indices(array: Array) -> Array:
    return np.ascontiguousarray(array, np.int32)


class Pattern:
    """A matrix of order `n` whose k-th stored value is at `(rows[k], columns[k])` and its mirror.

    No position may repeat, in either triangle. It raises `TooDense`.
    The rows `final` are eliminated last, in their order, and the factor is dense among them.
    """

    def __init__(self, n: int, rows: Array, columns: Array, final: Sequence[int] = ()) -> None:
        self.n, self.rows, self.columns = int(n), as_indices(rows), as_indices(columns)
        self._identity = os.urandom(16).hex()
        off = self.rows != self.columns
        edges = self.rows[off], self.columns[off]
        order = fill_reducing_order(self.n, *edges)
        place = _ranks(np.append(order[~np.isin(order, final)], as_indices(np.array(final))))
        parent, counts = _tree(self.n, *_lower_rows(self.n, place, *edges))
        moved, tail = _postorder_with_dense_tail(parent, counts, len(final))
        #: Where each row comes in the order of elimination.
        self.place = as_indices(moved[place])
        order = np.argsort(moved)
        parent, counts = as_indices(np.append(moved, n)[parent[order]]), counts[order]

        begins = np.zeros(self.n, np.int32)
        run("mark_supernodes", begins, parent, counts, self.n - tail)
        begins[self.n - tail :][:1] = 1
        self._first, self._owner = (
            np.append(np.flatnonzero(begins), n),
            as_indices(begins.cumsum() - 1),
        )
        last, self._widths = self._first[1:] - 1, np.diff(self._first)
        self._heights = self._widths + counts[last]
        self._row_starts, self._panels = (
            _starts(self._heights),
            _starts(self._heights * self._widths),
        )
        #: The length of a factor.
        self.size = int(self._panels[-1])
        if self.size > _MOST_ENTRIES:
            raise TooDense
        self._edges, self._parents = edges, np.append(self._owner, 0)[parent[last]]
        width, below = self._widths.astype(float), counts[last].astype(float)
        dense = width**3 / 6 + width * below * (width + below) / 2
        #: The predicted time of one factorisation, in scattered multiply-adds of about 0.5 ns.
        self.cost = float(
            np.sum(_DENSE_COST * dense + below**2 / 2 + 40) + self.size + 2 * len(rows)
        )

    def __repr__(self) -> str:
        """Graphs and kernels are looked up by it, so no other pattern may ever have the same."""
        return f"Pattern({self.n}, {self._identity})"

    @functools.cached_property
    def _rows(self) -> Array:
        """Those of each panel, one after another."""
        rows, free = np.empty(self._row_starts[-1], np.int32), as_indices(self._row_starts)
        lower = _lower_rows(self.n, self.place, *self._edges)
        run(
            "rows_of_supernodes", rows, free, self._owner, as_indices(self._parents), *lower, self.n
        )
        return rows

    @functools.cached_property
    def _holders(self) -> Array:
        return np.repeat(np.arange(len(self._heights)), self._heights)

    def positions(self, rows: Array, columns: Array) -> Array:
        """Where a factor or a selected inverse holds these entries of the matrix, or -1."""
        i, j = self.place[rows], self.place[columns]
        i, j = np.maximum(i, j), np.minimum(i, j)
        s = self._owner[j].astype(np.int64)
        keys, wanted = self._holders * self.n + self._rows, s * self.n + i
        at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        found = self._panels[s] + (j - self._first[s]) * self._heights[s] + at - self._row_starts[s]
        return np.where(keys[at] == wanted, found, -1)

    @functools.cached_property
    def own_positions(self) -> Array:
        return self.positions(self.rows, self.columns)

    @functools.cached_property
    def factor_entries(self) -> tuple[Array, Array, Array]:
        """The position, row and column of each entry of L, in the order of elimination."""
        s = np.repeat(np.arange(len(self._heights)), np.diff(self._panels))
        at = np.arange(self.size)
        column, row = np.divmod(at - self._panels[s], self._heights[s])
        lower = row >= column
        return (
            at[lower],
            self._rows[self._row_starts[s] + row][lower],
            (self._first[s] + column)[lower],
        )

    @functools.cached_property
    def structure(self) -> Node:
        """All that the routines of `compiler/routines/sparse.py` read, in the order named there."""
        holders, targets, count = self._holders, self._owner[self._rows], len(self._heights)
        # Each run of a panel's rows that lies in one later supernode is an update to that one.
        runs = np.flatnonzero(np.diff(holders * count + targets, prepend=-1, append=-1))
        later = targets[runs[:-1]] != holders[runs[:-1]]
        first, last = runs[:-1][later], runs[1:][later]
        source, target = holders[first], targets[first]
        updates = np.column_stack([source, *(np.stack([first, last]) - self._row_starts[source])])
        workspace = ((self._row_starts[source + 1] - first) * (last - first)).max(initial=0)
        tallest = (self._heights - self._widths).max(initial=0)
        sizes = [self.n, count, len(self.rows), self.size, workspace, tallest]
        parts = [
            self._first, self._row_starts, self._panels, self._rows,
            _starts(np.bincount(target, minlength=count)),
            updates[np.argsort(target, kind="stable")].ravel(),
            self._owner, self.own_positions, self.place,
        ]  # fmt: skip
        begins = len(sizes) + len(parts) + _starts(np.array([len(each) for each in parts]))
        return constant(np.concatenate([sizes, begins[:-1], *parts], dtype=np.int32))


def _starts(lengths: Array) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _ranks(order: Array) -> Array:
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return ranks


def _lower_rows(n: int, place: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    """The reordered lower triangle in CSR form."""
    i, j = place[rows], place[columns]
    i, j = np.maximum(i, j), np.minimum(i, j)
    return as_indices(_starts(np.bincount(i, minlength=n))), j[np.argsort(i)]


def _tree(n: int, starts: Array, columns: Array) -> tuple[Array, Array]:
    parent, counts, seen = np.zeros((3, n), np.int32)
    run("elimination_tree", parent, counts, seen, starts, columns, n, _MOST_ENTRIES)
    if counts.sum() > _MOST_ENTRIES:
        raise TooDense
    return parent, counts


def _postorder_with_dense_tail(parent: Array, counts: Array, final: int) -> tuple[Array, int]:
    """A new place for each column, and how many at the end are cheaper as one dense block.

    The `final` ones stay where they are.
    """
    n = len(parent)
    place, free = np.empty(n, np.int32), np.empty(n + 1, np.int32)
    longest = as_indices(np.append(counts, 0))
    run("postorder", place, longest, free, parent, n)
    # A column with one child and no rows but the child's joins it, and adds nothing to scatter.
    joins = np.zeros(n + 1, bool)
    joins[parent[counts == np.append(counts, -2)[parent] + 1]] = True
    costs = np.square(counts, dtype=float) / 2 * (_DENSE_COST + ~joins[:n])
    longest[n - final : n], place[n - final :] = n, np.arange(n, n + final)
    heavy = np.lexsort((place, longest[:n]))[::-1]  # Ancestors come before their descendants.
    sizes = np.arange(n + 1.0)
    tail = int(
        np.argmin(_DENSE_COST * sizes**3 / 6 + sizes**2 - np.append(0, costs[heavy].cumsum()))
    )
    key, tail = place.astype(np.int64), max(tail, final)
    key[heavy[:tail]] += 2 * n
    return _ranks(np.argsort(key)), tail
