"""Carry expressions over to new rows or new groups, with fresh variables for what they own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from credo.distributions import Distribution
from credo.distributions.series.base import Series
from credo.errors import DataError, ModelError
from credo.graph import Array, Axis, Node, constant, data, evaluate, map_rows, variable, walk
from credo.graph.dependence import AxisOf, row_sources
from credo.graph.node import CONSTANT, DATA
from credo.graph.ops.indexing import POSITION, TAKE, position, take
from credo.graph.ops.views import concatenate, expand
from credo.graph.transform import rebuilt
from credo.model import rows
from credo.model.future import processes
from credo.model.joint import Input, Joint, Outcome, Unknown
from credo.model.redacted import is_redacted

_KEEPS_LABELS = ("reshape", "broadcast", "transpose", "slice", "take", "concatenate")


@dataclass(frozen=True, eq=False)
class Entries:
    """New entries along one axis: `length` rows, or the unseen labels of the dimension `dim`."""

    length: int
    dim: str | None = None
    #: The variable that stands for each unknown or outcome at these entries.
    fresh: dict[AxisOf, Node] = field(default_factory=dict)


class Mover:
    """`given` holds new values by leaf, and `coords` the labels, with unseen ones at the end."""

    def __init__(
        self,
        joint: Joint,
        given: Mapping[Node, Array],
        coords: Mapping[str, Sequence[Any]],
        forecasting: bool,
    ) -> None:
        self.joint, self.given, self.coords, self.forecasting = joint, given, coords, forecasting
        self.random: dict[Node, Any] = {
            each.node: each for each in (*joint.unknowns, *joint.outcomes)
        }
        self.groups = {
            dim: Entries(Axis(len(now) - len(joint.coords[dim]), f"new {dim}"), dim)
            for dim, now in coords.items()
            if len(now) > len(joint.coords[dim])
        }
        #: The fresh variables, each after those that its distribution uses.
        self.drawn: list[Unknown] = []
        self._inputs = {each.node: each for each in joint.inputs}
        self._leaves: dict[tuple[Node, str | None], Node] = {}
        self._indices: dict[Node, Input] = {}

    def sources(self, roots: Sequence[AxisOf]) -> list[AxisOf]:
        """What gives each entry its own value, through the priors of unknowns along that axis."""
        found: dict[AxisOf, None] = {}
        waiting = list(roots)
        while waiting:
            for node, axis in row_sources(*waiting.pop()):
                if (node, axis) not in found:
                    found[node, axis] = None
                    if node in self.random:
                        waiting += _arguments_along(self.random[node], axis)
        return list(found)

    def redrawn(self, declared: Unknown | Outcome, axis: int, entries: Entries) -> Node:
        """A fresh variable for an unknown or an outcome at the new entries."""
        if (declared.node, axis) not in entries.fresh:
            dist = self._distribution(declared, axis, entries)
            shape = (*declared.shape[:axis], entries.length, *declared.shape[axis + 1 :])
            node = variable(declared.name, shape, "int" if dist.support.discrete else "float")
            dims = (*declared.dims[:axis], None, *declared.dims[axis + 1 :])
            self.drawn.append(Unknown(declared.name, node, dims, dist))
            entries.fresh[declared.node, axis] = node
        return entries.fresh[declared.node, axis]

    def _distribution(self, declared: Unknown | Outcome, axis: int, entries: Entries) -> Any:
        dist, name = declared.distribution, declared.name
        if axis < declared.node.ndim - len(dist.event_shape):
            new = {
                root: self.carried(root, at, entries, name)
                for root, at in rows.arguments_along(declared, axis)
            }
            return dist.map_arguments(lambda node, _: new.get(node, node))
        if processes.is_time(declared, axis) and self.forecasting and entries.dim is None:
            return processes.continued(declared, int(entries.length))
        if processes.is_gaussian_process(declared):
            return processes.conditioned(
                declared,
                entries.length,
                lambda root, at, own: self.carried(root, at, entries, name, own),
            )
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
        if node in self.given and not axis:
            return self._leaf(node, entries, owner)
        if node in self.random:
            declared = self.random[node]
            # Beside a single row or group, an unknown of length 1 is shared, unless it says not.
            if self._may_be_shared(node, axis) and (node, axis) not in entries.fresh:
                return take(node, constant(np.zeros(entries.length, int)), axis)
            return self.redrawn(declared, axis, entries)
        if not axis and (process := processes.non_centred(node, self.random)):
            return expand(self.redrawn(process, 0, entries), -1)
        if node.op is CONSTANT and entries.dim and not np.ptp(1.0 * evaluate(node), axis).any():
            return take(node, constant(np.zeros(entries.length, int)), axis)
        if node.op is CONSTANT or node.op is DATA:
            rows.require_declared(owner, node, axis)
            each = f"for each of {self._describe(entries)}" if entries.dim else "for each row"
            raise DataError(
                f"{owner!r} needs one value of {node.attrs['name']!r} {each}, and the new data "
                "give none."
            )
        raise ModelError(
            f"Each entry of {owner!r} depends on those around it (through {node.op.name}), so it "
            f"cannot be predicted for {self._describe(entries)}.\n  Write a series with "
            "cr.Recurrent, a Gaussian process as cholesky(K) @ z, or the mixed values as an input."
        )

    def _may_be_shared(self, node: Node, axis: int) -> bool:
        declared = self.random.get(node)
        return isinstance(declared, Unknown) and node.shape[axis] == 1 and not declared.dims[axis]

    def _more_groups(self, table: Node, axis: int, entries: Entries, owner: str) -> Node:
        """The entries of a table for unseen labels, which must not just repeat a lone group's."""
        sources = [key for key in row_sources(table, axis) if key[0].varies]
        if sources and all(self._may_be_shared(*key) for key in sources):
            if len(sources) > 1:
                names = " or ".join(repr(node.attrs["name"]) for node, _ in sources)
                raise ModelError(
                    f"With one fitted group, {names} could be the effect to draw for "
                    f"{self._describe(entries)}.\n  Declare it with dims={entries.dim!r}."
                )
            self.redrawn(self.random[sources[0][0]], sources[0][1], entries)
        return self.carried(table, axis, entries, owner)

    def _describe(self, entries: Entries) -> str:
        if entries.dim is None:
            return "new rows"
        labels = list(self.coords[entries.dim][-entries.length :])
        return f"the new labels {str(labels[:10])[:-1]}{', ...' * (len(labels) > 10)}]"

    def _leaf(self, old: Node, entries: Entries, owner: str) -> Node:
        name = old.attrs["name"]
        array = rows.as_rows(name, self.given[old], old.shape)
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
            new = self._leaves[old, entries.dim] = data(
                name, array, (entries.length, *old.shape[1:])
            )
            if old in self._inputs and self._inputs[old].into in self.groups:
                self._indices[new] = self._inputs[old]
        return self._leaves[old, entries.dim]

    def _with_new_groups(self, root: Node, owner: str) -> Node:
        """Lengthen whatever is looked up by an index that has unseen labels."""
        if not self._indices:
            return root
        new: dict[Node, Node] = {}
        longer: dict[Node, Input] = {}
        for node in walk([root]):
            args = [new[arg] for arg in node.args]
            if node.op is POSITION and (index := self._index_beneath(args[0])):
                fitted, labels = (len(c[str(index.into)]) for c in (self.joint.coords, self.coords))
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

    def _index_beneath(self, node: Node) -> Input | None:
        """The index with unseen labels whose entries the node holds."""
        while node.op.name in _KEEPS_LABELS:
            node = node.args[-1 if node.op.name == "concatenate" else 0]
        return self._indices.get(node)


def _arguments_along(declared: Unknown | Outcome, axis: int) -> list[AxisOf]:
    dist: Distribution = declared.distribution
    if processes.is_gaussian_process(declared):
        return [(node, 0) for node in processes.mean_and_covariance(dist)]
    return rows.arguments_along(declared, axis)
