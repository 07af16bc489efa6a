"""What one pass keeps of each partition: QR factors, sufficient statistics and distinct rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credo.distributions import conjugacy
from credo.graph import Array, Node, constant, evaluate_all, total, walk
from credo.graph.shipping import pack, unpack
from credo.inference.partitions.pieces import Long, Reading
from credo.model import Joint, Outcome
from credo.model.joint import graphs_of
from credo.planner.conjugacy.updates import ConjugateUpdate, NotConjugate, conjugate_update
from credo.planner.domains import ranges_of
from credo.planner.gaussian.partitions import ReducedPartitions, combined, reduce_partition
from credo.planner.repeats import repeated_rows
from credo.planner.usage import uses

#: The most entries of distinct rows that are worth collecting.
_MOST_ENTRIES = 2**21
#: A partition this short may have no repeats, though the table has many.
_SHORT = 2000


@dataclass(frozen=True, eq=False)
class Distinct:
    """Each distinct row of the table's leaves once, and how often it occurs."""

    columns: Sequence[Array]
    counts: Array


@dataclass(frozen=True, eq=False)
class Summary:
    """Of one declaration over some partitions. A form that any of them lacks is None."""

    events: int
    reduced: Sequence[ReducedPartitions] | None = None
    update: ConjugateUpdate | None = None
    distinct: Distinct | None = None


@dataclass(frozen=True, eq=False)
class Summariser:
    """Summaries travel packed, so that they mean the same nodes wherever they are read."""

    reading: Reading
    joint: Joint
    rewrite: bool

    @property
    def _shared(self) -> list[Any]:
        outcomes = [each for each in self.reading.declarations if isinstance(each, Outcome)]
        leaves = [n for n in walk(graphs_of(outcomes)) if not n.args]
        families = [each.dist.arguments.get("definition") for each in outcomes]
        forms = [x for x in vars(conjugacy).values() if isinstance(x, conjugacy.Form)]
        return [*leaves, *filter(None, families), *forms]

    def unpacked(self, packed: bytes) -> list[Summary]:
        return unpack(packed, self._shared)

    def summarise(self, arrays: Sequence[Array]) -> bytes:
        pieces = self.reading.pieces(arrays)
        for piece in pieces:
            self.reading.check(piece)
        pairs = zip(self.reading.declarations, pieces, strict=True)
        return pack([self._summary(*pair, arrays) for pair in pairs], self._shared)

    def combine(self, packed: Sequence[bytes]) -> bytes:
        found = zip(*map(self.unpacked, packed), strict=True)
        return pack([_combined(each) for each in found], self._shared)

    def _summary(self, whole: Long, piece: Long, arrays: Sequence[Array]) -> Summary:
        if not isinstance(piece, Outcome):
            return Summary(1)
        events = piece.events_used
        if not events or not self.rewrite:
            return Summary(events)
        common = {node for node in self._shared if isinstance(node, Node)}
        if reduced := reduce_partition(piece, ranges_of(self.joint), common, whole.node.size):
            return Summary(events, reduced)
        distinct = None
        if len(piece.batch_shape) == 1:
            used = set(walk(whole.nodes))
            kept = slice(None) if piece.present is None else piece.present
            columns = [
                array[kept] if leaf in used else np.zeros((events, *leaf.shape[1:]), array.dtype)
                for leaf, array in zip(self.reading.leaves, arrays, strict=True)
            ]
            distinct = _distinct(Distinct(columns, np.ones(events)), events < _SHORT)
        return Summary(events, None, self._update(piece), distinct)

    def _update(self, piece: Outcome) -> ConjugateUpdate | None:
        unknowns = [u for u in self.joint.unknowns if u.node in uses(piece)]
        if len(unknowns) == 1 and conjugacy.has_form(unknowns[0].prior):
            with contextlib.suppress(NotConjugate):
                update = conjugate_update(piece, unknowns[0], self.joint)
                if update.rest is None and not update.base.varies:
                    return _added([replace(update, base=total([update.base]))])
        return None


def _combined(parts: Sequence[Summary]) -> Summary:
    parts = [part for part in parts if part.events]

    def of_all(form: str, combine: Callable[[list[Any]], Any]) -> Any:
        found = [getattr(part, form) for part in parts]
        return combine(found) if found and all(found) else None

    return Summary(
        sum(part.events for part in parts),
        of_all("reduced", lambda found: combined([one for each in found for one in each])),
        of_all("update", _added),
        of_all("distinct", _stacked),
    )


def _added(updates: Sequence[ConjugateUpdate]) -> ConjugateUpdate:
    columns = zip(*((each.base, each.rows, *each.gains) for each in updates), strict=True)
    sums = evaluate_all([functools.reduce(Node.__add__, column) for column in columns])
    base, rows, *gains = (constant(np.array(each)) for each in sums)
    return ConjugateUpdate(updates[0].form, tuple(gains), base, rows)


def _stacked(parts: Sequence[Distinct]) -> Distinct | None:
    columns = [np.concatenate(each) for each in zip(*(p.columns for p in parts), strict=True)]
    return _distinct(Distinct(columns, np.concatenate([part.counts for part in parts])), True)


def _distinct(rows: Distinct, even_without_repeats: bool) -> Distinct | None:
    parts = [(constant(column), column.ndim - 1) for column in rows.columns]
    if repeats := repeated_rows(len(rows.counts), parts):
        rows = Distinct([each[repeats.first] for each in rows.columns], repeats.sum(rows.counts))
    elif not even_without_repeats:
        return None
    return rows if sum(each.size for each in rows.columns) <= _MOST_ENTRIES else None
