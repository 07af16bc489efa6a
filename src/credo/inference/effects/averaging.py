"""Weighted averages over rows, for every draw, without ever holding draws by rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from credo.graph import (
    Array,
    Axis,
    Expr,
    Node,
    constant,
    data,
    evaluate,
    evaluate_batch,
    map_rows,
    plain,
    to_node,
    variable,
    variables,
    walk,
)
from credo.graph.affine import offset_of, sparse_design
from credo.graph.node import is_known
from credo.graph.ops.indexing import scatter, take
from credo.graph.ops.views import reshape
from credo.inference.effects.population import Population

#: A block's widest array has about this many entries, so that the block stays in the cache.
_BLOCK_ENTRIES, _FEWEST_ROWS = 2**17, 256
#: With more entries than this to compute over all the draws, compiling pays.
_WORTH_COMPILING = 2 * 10**7
#: The most coefficients with which an affine quantity is averaged once, for all draws.
_MOST_COEFFICIENTS = 10**6


class Averager:
    """Averages so many `quantities` within the cells of a population."""

    def __init__(self, population: Population, quantities: int) -> None:
        self._cells, self._draws, self._quantities = population.cells, population.draws, quantities
        self._size, self._threads = population.fit.draw_count, population.fit.settings.threads
        #: The draws of the variables that stand for averages which were computed draw by draw.
        self.computed: dict[Node, Array] = {}

    def average(self, rows: Node) -> Node:
        """An expression of shape (cells, ...) that is free of the rows."""
        shape = (len(self._cells), *plain(rows.shape[1:]))
        if (affine := self._affine(rows)) is not None:
            return reshape(affine, shape)
        leaves = variables([rows])
        values = self._draws(leaves)
        widest = max(n.size for n in walk([rows], is_known) if rows.shape[0] in n.shape)
        compiled = widest * self._size * self._quantities > _WORTH_COMPILING
        compiled &= all(leaf.kind == "float" for leaf in leaves)
        step = max(_BLOCK_ENTRIES * rows.shape[0] // widest, _FEWEST_ROWS)
        total = np.zeros((self._size, *shape))
        for start in range(0, rows.shape[0], step):
            block = self._block(rows, slice(start, start + step))
            if compiled:
                total += self._by_kernel(block, leaves, values)
            else:
                total += evaluate_batch([block], values, self._size)[0]
        self.computed[leaf := variable("average", shape)] = total
        return leaf

    def _affine(self, rows: Node) -> Node | None:
        """The mean of a + B u is mean(a) + mean(B) u, which also keeps an exact law exact."""
        leaves, cells = variables([rows]), self._cells
        entries, width = math.prod(rows.shape[1:]), sum(leaf.size for leaf in leaves)
        if len(cells) * entries * width > _MOST_COEFFICIENTS:
            return None
        if not leaves:
            return constant(evaluate(self._block(rows, slice(None))))
        if (design := sparse_design(rows, leaves)) is None:
            return None
        row, entry = np.divmod(design.rows, entries)
        at = (cells.codes[row] * entries + entry) * width + design.columns
        sums = np.bincount(at, design.coef * cells.shares[row], len(cells) * entries * width)
        matrix = sums.reshape(-1, width)
        mean = constant(evaluate(self._block(offset_of(rows, leaves), slice(None))).ravel())
        for leaf in leaves:
            part, matrix = np.split(matrix, [leaf.size], axis=1)
            if part.any():
                mean += to_node(part @ Expr(reshape(leaf, (leaf.size,))))
        return mean

    def _block(self, rows: Node, span: slice) -> Node:
        """What some of the rows add to each cell's average."""
        cells = self._cells
        length = Axis(len(cells.codes[span]), "block of rows")

        def part(node: Node, axis: int) -> Node:
            if node.varies or axis:
                return take(node, constant(np.arange(len(cells.codes))[span]), axis)
            return data(
                node.attrs.get("name", "rows"), evaluate(node)[span], (length, *node.shape[1:])
            )

        values = Expr(map_rows(rows, part, length))
        shares = Expr(data("shares", cells.shares[span], (length,)))
        weighted = values * shares[(slice(None),) + (None,) * (rows.ndim - 1)]
        if cells.labels is None:
            return to_node(weighted.sum(axis=0)[None])
        return scatter(
            to_node(weighted), data("cells", cells.codes[span], (length,)), len(cells), -rows.ndim
        )

    def _by_kernel(self, block: Node, leaves: list[Node], values: Mapping[Node, Array]) -> Array:
        from credo.compiler import Kernel
        from credo.engines.threads import available_cores

        kernel = Kernel(leaves, constant(0.0), [block])
        found = np.empty((self._size, block.size))
        flat = [values[leaf].reshape(self._size, -1) for leaf in leaves]

        def run(draws: Array) -> None:
            workspace = kernel.workspace()
            for start in range(0, len(draws), 64):  # A copy of all the draws may be large.
                some = draws[start : start + 64]
                for at, x in zip(some, np.hstack([each[some] for each in flat]), strict=True):
                    workspace(x, found[at])

        threads = self._threads or available_cores()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, np.array_split(np.arange(self._size), threads)))
        return found.reshape(self._size, *plain(block.shape))
