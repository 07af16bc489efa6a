"""The first step of a plan: put something that fits in memory in the place of the rows."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.errors import DataError
from credo.graph import Array, Node, constant, evaluate_all, map_rows, row_sources, substitute, walk
from credo.graph.ops.reduction import MAX, SUM
from credo.inference.partitions.pieces import (
    Long,
    Reading,
    leaves_of,
    on_partition,
    require_row_by_row,
)
from credo.inference.partitions.remote import remote_sum
from credo.inference.partitions.summaries import Summariser, Summary
from credo.inference.partitions.table import DaskTable, is_partitioned, partitioned_leaves
from credo.model import Factor, Joint, Outcome, checks
from credo.model.joint import graphs_of
from credo.planner.conjugacy.updates import SummarisedOutcome
from credo.planner.details import Details
from credo.planner.gaussian.partitions import stand_in
from credo.planner.plan import Plan, Rewrite

RULE = "reduce_partitions"
#: Distinct rows are collected only if they are at most this share of the table.
_LARGEST_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class _Counted(Details):
    events: Mapping[str, int]

    def events_used(self) -> Mapping[str, int]:
        return self.events


def local_plan(joint: Joint, rewrite: bool) -> Plan:
    """One pass over each table checks its rows, and reduces those that have a shorter form."""
    plan = Plan(_with_column_totals(joint))
    joint = plan.joint
    long = [d for d in joint.in_density if partitioned_leaves(d.nodes)]
    tables: dict[Hashable, list[Long]] = {}
    for each in long:
        require_row_by_row(each)
        assert isinstance(each, Long)
        if not each.shape[0]:
            raise DataError(f"The Dask data of {each.name!r} have no rows.")
        tables.setdefault(_table_of(each.nodes), []).append(each)
    small = replace(joint, inputs=tuple(x for x in joint.inputs if x.node.in_memory)).without(long)
    declared, lines, events = {each.name: each for each in joint.declarations}, [], {}
    for declarations in tables.values():
        table = DaskTable(partitioned_leaves(graphs_of(declarations)))
        summariser = Summariser(Reading(table.leaves, declarations, declared), joint, rewrite)
        summaries = summariser.unpacked(table.reduce(summariser.summarise, summariser.combine))
        for each, summary in zip(declarations, summaries, strict=True):
            how, found = _in_memory(each, summary, table)
            small = small.adding(*found)
            lines.append(f"The {table.rows:,} rows of {each.name!r} {how}.")
            events[each.name] = summary.events
    return plan.then(Rewrite(RULE, "\n".join(lines), small, details=_Counted(events)))


def _table_of(roots: Sequence[Node]) -> Hashable:
    """Equal for graphs that can share a pass. Unrelated frames may have as many rows by chance."""
    columns = [leaf.attrs["value"] for leaf in partitioned_leaves(roots)]
    return frozenset((column.shape[0], column.origin) for column in columns)


def _in_memory(whole: Long, summary: Summary, table: DaskTable) -> tuple[str, list[Long]]:
    name, distinct = whole.name, summary.distinct
    if not summary.events:
        return "are all missing", []
    if summary.reduced:
        outcomes, gaps = zip(*(stand_in(name, each) for each in summary.reduced), strict=True)
        rows = sum(each.node.size for each in outcomes)
        gap = Factor(name, constant(sum(gaps)), ())
        return f"became {rows:,}, by a QR of each partition", [*outcomes, gap]
    if distinct and len(distinct.counts) <= _LARGEST_SHARE * summary.events:
        outcome = on_partition(whole, leaves_of(table.leaves, distinct.columns))
        how = f"became {len(distinct.counts):,}, by counting identical rows in each partition"
        weight = constant(distinct.counts * outcome.counts)
        return how, [replace(outcome, dims=(None, *whole.dims[1:]), weight=weight)]
    term = remote_sum(table, Reading(table.leaves, [whole], {}))
    if summary.update and isinstance(whole, Outcome):
        summed = SummarisedOutcome(name, term, (), update=summary.update, family=whole.dist.family)
        return "gave their sufficient statistics, partition by partition", [summed]
    role = whole.role if isinstance(whole, Factor) else "likelihood"
    return "stay on the workers, which sum their terms", [Factor(name, term, (), role)]


def _with_column_totals(joint: Joint) -> Joint:
    """With the values of sums and maxima over the rows, such as the mean of a predictor."""
    while totals := list(_innermost_totals(joint)):
        totals = [node for node in totals if _table_of([node]) == _table_of(totals[:1])]
        table = DaskTable(partitioned_leaves(totals))
        found = table.reduce(
            functools.partial(_totals_of, totals, table.leaves),
            functools.partial(_total_of_totals, [node.op is SUM for node in totals]),
        )
        values = dict(zip(totals, map(constant, found), strict=True))
        joint = joint.map_graph(functools.partial(substitute, replacements=values))
    return joint


def _innermost_totals(joint: Joint) -> Iterator[Node]:
    waiting: set[Node] = set()
    for node in walk(graphs_of(joint.declarations)):
        if not waiting.isdisjoint(node.args):
            waiting.add(node)
        elif node.op in (SUM, MAX) and not node.varies and -node.args[0].ndim in node.attrs["axes"]:
            sources = row_sources(node.args[0])
            if sources and all(is_partitioned(leaf) and not axis for leaf, axis in sources):
                waiting.add(node)
                yield node


def _totals_of(
    totals: Sequence[Node], leaves: Sequence[Node], arrays: Sequence[Array]
) -> list[Array]:
    new, rows = leaves_of(leaves, arrays), len(arrays[0])
    for leaf, array in zip(leaves, arrays, strict=True):
        checks.check_finite(leaf.attrs["name"], array, allow_infinite=True)
    cut = [map_rows(node.args[0], lambda leaf, _: new[leaf], rows) for node in totals]
    return evaluate_all([node.op(x, **node.attrs) for node, x in zip(totals, cut, strict=True)])


def _total_of_totals(sums: Sequence[bool], parts: Sequence[Sequence[Array]]) -> list[Array]:
    columns = zip(sums, zip(*parts, strict=True), strict=True)
    return [(np.sum if is_sum else np.max)(column, axis=0) for is_sum, column in columns]
