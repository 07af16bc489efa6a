"""Split a log density into sums over many rows, and the rest."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from credo.graph import (
    Axis,
    Node,
    dependents,
    map_rows,
    row_sources,
    substitute,
    total,
    variable,
    walk,
)
from credo.graph.dependence import AxisOf
from credo.graph.node import DATA, Level, is_known
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import TAKE
from credo.graph.ops.reduction import SUM, all_over
from credo.graph.ops.views import replaced
from credo.graph.summation import addends
from credo.planner.tuning import (
    CHUNK_ENTRIES,
    FEWEST_CHUNK_ROWS,
    FEWEST_ENTRIES_TO_CHUNK,
    ROWS_PER_SHARED_ENTRY,
)


@dataclass(frozen=True, eq=False)
class LongSum:
    """The sum of `factor * term` over `terms`, or -inf if any entry of `faults` is true."""

    rows: int
    terms: tuple[tuple[Node, Node], ...]
    faults: tuple[Node, ...]

    @property
    def sources(self) -> list[AxisOf]:
        """The known nodes that its rows are computed from."""
        parts = [*(term for _, term in self.terms), *self.faults]
        return list(dict.fromkeys(source for part in parts for source in row_sources(part)))

    @property
    def width(self) -> int:
        """The entries of data in one row."""
        return max(sum(node.size for node, _ in self.sources) // self.rows, 1)

    @functools.cached_property
    def shared(self) -> dict[Node, Node]:
        """What is computed once for all chunks, each with the variable that stands for it in them.

        These are the effects that rows look up, and the unknowns that they use in other ways.
        """
        value, leaves = self._over(FEWEST_CHUNK_ROWS)
        by_row = set(dependents([value], set(leaves)))
        effects = {n.args[0] for n in by_row if n.op is TAKE and n.args[0].kind == "float"} - by_row
        effects &= set(walk(term for _, term in self.terms))  # Those are not as long as a chunk.
        reached = walk([value], lambda node: is_known(node) or node in effects)
        found = [node for node in reached if node.varies and (node in effects or not node.args)]
        return {node: variable("shared", node.shape) for node in found}

    def over(self, rows: int) -> tuple[Node, list[Node]]:
        """The sum over so many rows, and for each source a data leaf that awaits their values."""
        value, leaves = self._over(rows)
        return substitute([value], self.shared)[0], leaves

    def _over(self, rows: int) -> tuple[Node, list[Node]]:
        length = Axis(rows, "chunk")
        leaves = {
            (node, at): Node(
                DATA,
                (),
                {"name": "rows"},
                replaced(node.shape, at, (length,)),
                node.kind,
                Level.DATA,
            )
            for node, at in self.sources
        }

        def cut(node: Node) -> Node:
            return map_rows(node, lambda source, at: leaves[source, at], length)

        value = total(factor * cut(term) for factor, term in self.terms)
        for fault in self.faults:
            value = ew.guard(value, all_over(ew.logical_not(cut(fault))))
        return value, list(leaves.values())

    def chunk_rows(self, entries: int = CHUNK_ENTRIES) -> int:
        """How many rows a chunk should have. It depends on the model alone."""
        value, leaves = self.over(FEWEST_CHUNK_ROWS)
        by_row = set(dependents([value], set(leaves)))
        shared = [node for node in walk([value], is_known) if node.varies and node not in by_row]
        repeated = sum(node.size for node in shared)
        rows = max(entries // (self.width + 2), FEWEST_CHUNK_ROWS, ROWS_PER_SHARED_ENTRY * repeated)
        return -(-rows // 64) * 64


def split_by_rows(log_density: Node) -> tuple[Node, list[LongSum]] | None:
    """The rest, and the sums that are worth taking chunk by chunk; None if there are none."""
    if max(node.size for node in walk([log_density])) < FEWEST_ENTRIES_TO_CHUNK // 8:
        return None
    conditions: list[Node] = []
    if log_density.op is ew.guard:
        log_density, condition = log_density.args
        joined = walk([condition], lambda node: node.op is not ew.logical_and)
        conditions = [node for node in joined if node.op is not ew.logical_and]
    parts = list(addends(log_density))
    terms: dict[int, list[tuple[Node, Node]]] = defaultdict(list)
    for factor, node in parts:
        if term := _summed_rows(node):
            terms[int(term.shape[0])].append((factor, term))
    faults = {c: _summed_rows(c.args[0]) for c in conditions if _is_zero_test(c)}
    sums = [
        LongSum(rows, tuple(own), tuple(f for f in faults.values() if f and f.shape[0] == rows))
        for rows, own in terms.items()
    ]
    sums = [
        s
        for s in sums
        if s.rows * s.width >= FEWEST_ENTRIES_TO_CHUNK and s.rows >= 4 * s.chunk_rows()
    ]
    if not sums:
        return None
    taken = {term for each in sums for _, term in each.terms}
    rest = total(factor * node for factor, node in parts if _summed_rows(node) not in taken)
    for condition in conditions:
        if not any(faults.get(condition) in each.faults for each in sums):
            rest = ew.guard(rest, condition)
    return rest, sums


def _is_zero_test(condition: Node) -> bool:
    if condition.op is not ew.equal or condition.args[1].literal != 0:
        return False
    return condition.args[0].op is SUM and condition.args[0].args[0].kind == "bool"


def _summed_rows(node: Node) -> Node | None:
    """What a scalar is the sum of, if each row of that needs only its own row of some data."""
    if node.op is not SUM or node.args[0].shape[0] < 4 * FEWEST_CHUNK_ROWS:
        return None
    sources: Sequence[AxisOf] = row_sources(node.args[0])
    return node.args[0] if sources and not any(each.varies for each, _ in sources) else None
