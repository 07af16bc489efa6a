"""Carry expressions over to new rows or new groups, with fresh variables for what they own."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from credo.columns import listed
from credo.distributions import Distribution
from credo.distributions.series.base import Series
from credo.errors import DataError, ModelError
from credo.graph import Axis, Node, constant, data, evaluate, map_rows, walk
from credo.graph.dependence import AxisOf, row_sources
from credo.graph.node import CONSTANT
from credo.graph.ops.indexing import POSITION, TAKE, position, take
from credo.graph.ops.views import concatenate, expand, replaced
from credo.graph.transform import rebuilt
from credo.model.imputation import filled
from credo.model.joint import Input, Random, Unknown, variable_for
from credo.model.redacted import is_redacted
from credo.model.rows import processes
from credo.model.rows.cells import as_cell, cell
from credo.model.rows.reading import Rows
from credo.model.rows.sources import distribution_along, refuse_source

_KEEPS_LABELS = ("reshape", "broadcast", "transpose", "slice", "take", "concatenate")


@dataclass(frozen=True, eq=False)
class Entries:
    """New entries along one axis: `length` rows, or the unseen labels of the dimension `dim`."""

    length: int
    dim: str | None = None
    #: The variable that stands for each unknown or outcome at these entries.
    fresh: dict[AxisOf, Node] = field(default_factory=dict)


class Carrier:
    def __init__(self, rows: Rows, forecasting: bool) -> None:
        self.rows, self.random, self.forecasting = rows, dict(rows.joint.random), forecasting
        self.groups = {
            dim: Entries(Axis(len(labels), f"new {dim}"), dim)
            for dim, labels in rows.new_groups.items()
        }
        #: The fresh variables, each after those that its distribution uses.
        self.drawn: list[Unknown] = []
        self._leaves: dict[tuple[Node, str | None], Node] = {}
        #: The new leaves of the indices that have unseen labels.
        self._indices: dict[Node, Input] = {}

    def redrawn(self, declared: Random, axis: int, entries: Entries) -> Node:
        """A fresh variable for an unknown or an outcome at the new entries."""
        if (declared.node, axis) not in entries.fresh:
            dist = self._distribution(declared, axis, entries)
            shape = replaced(declared.shape, axis, (entries.length,))
            node = variable_for(declared.name, shape, dist)
            dims = (*declared.dims[:axis], None, *declared.dims[axis + 1 :])
            self.drawn.append(Unknown(declared.name, node, dims, dist))
            entries.fresh[declared.node, axis] = node
        return entries.fresh[declared.node, axis]

    def _distribution(self, declared: Random, axis: int, entries: Entries) -> Distribution:
        dist, name = declared.distribution, declared.name
        carry = functools.partial(self.carried, entries=entries, owner=name)
        if axis < len(declared.batch_shape):
            return distribution_along(declared, axis, carry)
        later = self.forecasting if entries.dim is None else entries.dim in self.rows.new_times
        if processes.is_time(declared, axis) and later:
            return processes.continued(declared, int(entries.length), carry)
        if processes.is_gaussian_process(declared):
            return processes.conditioned(declared, entries.length, carry)
        raise ModelError(
            f"The entries of {name!r} are drawn together, from a {dist.family}, so it has no "
            f"distribution for {self._describe(entries)}."
            + "\n  To forecast it, pass steps=."
            * isinstance(dist, Series)
        )

    def carried(
        self,
        root: Node,
        axis: int,
        entries: Entries,
        owner: str,
        own: Mapping[Node, Node] | None = None,
    ) -> Node:
        """`root` at the new entries. `own` settles some of its sources beforehand."""

        def source(node: Node, at: int) -> Node:
            return own[node] if own and node in own else self._source(node, at, entries, owner)

        def is_process(node: Node) -> bool:
            return processes.non_centred(node, self.random) is not None

        moved = map_rows(root, source, entries.length, axis, is_process)
        return self._with_new_groups(moved, owner)

    def _source(self, node: Node, axis: int, entries: Entries, owner: str) -> Node:
        if node in self.rows.values and not axis:
            leaf = self._leaf(node, entries, owner)
            if node in self.random and np.isnan(1.0 * evaluate(leaf)).any():
                return filled(leaf, self.redrawn(self.random[node], 0, entries))
            return leaf
        if self._is_shared(node, axis, entries):
            return take(node, constant(np.zeros(entries.length, int)), axis)
        if node in self.random:
            return self.redrawn(self.random[node], axis, entries)
        if not axis and (process := processes.non_centred(node, self.random)):
            return expand(self.redrawn(process, 0, entries), -1)
        if not node.args:
            each = f"each of {self._describe(entries)}" if entries.dim else "each row"
            raise refuse_source(owner, node, axis, each)
        raise ModelError(
            f"Each entry of {owner!r} depends on those around it (through {node.op.name}), so it "
            f"cannot be predicted for {self._describe(entries)}.\n  Write a series with "
            "cr.Recurrent, a Gaussian process as cholesky(K) @ z, or the mixed values as an input."
        )

    def _is_shared(self, node: Node, axis: int, entries: Entries) -> bool:
        """Beside a single row or group, an unknown of length 1 is shared, unless it says not."""
        if node.op is CONSTANT:
            return entries.dim is not None and not np.ptp(1.0 * evaluate(node), axis).any()
        declared = self.random.get(node)
        lone = isinstance(declared, Unknown) and node.shape[axis] == 1 and not declared.dims[axis]
        return lone and (node, axis) not in entries.fresh

    def _more_groups(self, table: Node, axis: int, entries: Entries, owner: str) -> Node:
        """The entries of a table for unseen labels, which must not just repeat a lone group's."""
        sources = [key for key in row_sources(table, axis) if key[0].varies]
        if sources and all(self._is_shared(*key, entries) for key in sources):
            if len(sources) > 1:
                names = " or ".join(repr(node.attrs["name"]) for node, _ in sources)
                raise ModelError(
                    f"With one fitted group, {names} could be the effect to draw for "
                    f"{self._describe(entries)}.\n  Declare it with dims={entries.dim!r}."
                )
            self.redrawn(self.random[sources[0][0]], sources[0][1], entries)
        return self.carried(table, axis, entries, owner)

    def _describe(self, entries: Entries) -> str:
        dim = entries.dim
        return f"the new labels [{listed(self.rows.new_groups[dim])}]" if dim else "new rows"

    def _leaf(self, old: Node, entries: Entries, owner: str) -> Node:
        name = old.attrs["name"]
        array = self.rows.of(old)
        if entries.dim is not None and len(array) == old.shape[0] + entries.length:
            if not (is_redacted(old) or np.array_equal(array[: old.shape[0]], evaluate(old))):
                raise DataError(f"{name!r} must keep its values for the groups that were fitted.")
            array = array[old.shape[0] :]
        if len(array) != entries.length:
            each = self._describe(entries) if entries.dim else f"the new rows of {owner!r}"
            raise DataError(
                f"{name!r} has {len(array)} new values, but needs {int(entries.length)}: one for "
                f"each of {each}."
            )
        if (old, entries.dim) not in self._leaves:
            new = data(name, array, (entries.length, *old.shape[1:]))
            self._leaves[old, entries.dim] = new
            if isinstance(index := self.rows.joint[name], Input) and index.into in self.groups:
                self._indices[new] = index
        return self._leaves[old, entries.dim]

    def _with_new_groups(self, root: Node, owner: str) -> Node:
        """Lengthen whatever is looked up by an index that has unseen labels."""
        if not self._indices:
            return root
        new: dict[Node, Node] = {}
        longer: dict[Node, Input] = {}
        cells = {node: found for node in walk([root]) if (found := as_cell(node))}
        cells = {
            n: found for n, found in cells.items() if not self._indices.keys().isdisjoint(found)
        }
        for node in walk([root], cells.__contains__):
            if node in cells:
                new[node] = self._longer_cell(*cells[node], owner)
                continue
            args = [new[arg] for arg in node.args]
            if node.op is POSITION and (index := self._index_beneath(args[0])):
                fitted, labels = (
                    len(c[str(index.into)]) for c in (self.rows.joint.coords, self.rows.coords)
                )
                if node.attrs["length"] == fitted:
                    new[node] = position(args[0], labels, index.name)
                    longer[new[node]] = index
                    continue
            if node.op is TAKE and args[1] in longer:
                table, axis = args[0], node.attrs["axis"] + args[0].ndim
                more = self._more_groups(table, axis, self.groups[str(longer[args[1]].into)], owner)
                new[node] = take(concatenate([table, more], axis), args[1], axis)
                continue
            if tangled := [longer[arg].name for arg in args if arg in longer]:
                raise ModelError(
                    f"{tangled[0]!r} has new labels, so {owner!r} must use it as the only index "
                    "array, as in u[g] or (u[g] * columns).sum(axis=1)."
                )
            new[node] = rebuilt(node, args)
        return new[root]

    def _longer_cell(self, table: Node, row: Node, column: Node, owner: str) -> Node:
        """`table[row, column]`, with new rows first, which then get new columns like the others."""
        down, across = (self._indices.get(index) for index in (row, column))
        parts = [table]
        if down:
            parts.append(self._more_groups(table, 0, self.groups[str(down.into)], owner))
            # Under another name, its further entries have a random stream of their own.
            self.random |= {
                u.node: replace(u, name=f"new {u.name}")
                for u in self.drawn
                if u.node not in self.random
            }
        if across:
            entries = self.groups[str(across.into)]
            parts = [concatenate([x, self._more_groups(x, 1, entries, owner)], 1) for x in parts]
        return cell(concatenate(parts), row, column)

    def _index_beneath(self, node: Node) -> Input | None:
        """The index with unseen labels whose entries the node holds."""
        while node.op.name in _KEEPS_LABELS:
            node = node.args[-1 if node.op.name == "concatenate" else 0]
        return self._indices.get(node)
