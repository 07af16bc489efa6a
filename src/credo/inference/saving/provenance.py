"""Which arrays a fit that is saved without its rows may keep.

Nothing is kept without a reason. An array stays if prediction for new rows reads it, or if it has
one value for each coefficient; and in neither case if it runs along the rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from credo.distributions.series.base import Series
from credo.graph import Level, Node, evaluate, map_rows, row_sources, variable, walk
from credo.graph.dependence import AxisOf
from credo.graph.node import CONSTANT, DATA
from credo.graph.ops.linalg import MATMUL
from credo.graph.ops.reduction import MAX, Reduction
from credo.inference.saving.axes import LinkedAxes
from credo.model import Joint, Outcome, Unknown
from credo.model.joint import Random, graphs_of
from credo.model.redacted import is_redacted
from credo.model.rows.prediction import is_frozen
from credo.model.rows.sources import arguments_along


def holds_values(node: Node) -> bool:
    """Whether it is an input, an outcome or a plain array, as opposed to a plain number."""
    return "value" in node.attrs and node.literal is None


def is_uniform(node: Node) -> bool:
    """Whether it is one plain number, repeated."""
    return node.level is Level.CONSTANT and np.unique(evaluate(node)).size == 1 < node.size


class Provenance:
    def __init__(self, joint: Joint) -> None:
        self.joint, self.axes = joint, LinkedAxes(joint)
        of, observed = self.axes.of, joint.observed
        #: The axes that run over observations, and over the groups that they look up.
        self.rows = {axis for o in observed for axis in of(o.node, _row_axes(o))}
        lookups = [node for node in self.axes.lookups if not node.args[1].varies]
        self.groups = {axis for node in lookups for axis in self.axes.of_table(node)} - self.rows
        coefficients = {axis for u in joint.unknowns for axis in of(u.node)}
        coefficients -= self.rows | self.groups

        leaves = set(filter(holds_values, walk(graphs_of(joint.declarations))))
        # In a likelihood with no rows to follow, anything may be an observation.
        single = [o for o in observed if math.prod(o.batch_shape) == 1]
        opaque = set(walk([*joint.factor_terms("likelihood"), *graphs_of(single)]))
        needed = set(walk(self._read_by_prediction(single), _is_fixed_summary))
        kept = {x for x in leaves - opaque if of(x) <= coefficients or is_uniform(x)}
        kept |= leaves & needed
        kept -= {
            node for outcome in observed for node in (outcome.node, *outcome.row_facts.values())
        }
        #: The leaves whose values the file may hold, and the others.
        self.kept = {x for x in kept if not (of(x) & self.rows or is_redacted(x))}
        self.redacted = leaves - self.kept
        self._public = coefficients.union(*map(of, self.kept))

    def pools(self, node: Node) -> bool:
        """Whether it reduces over several entries that are left out, and runs along none."""
        if isinstance(node.op, Reduction):
            reduced = self.axes.of(node.args[0], node.attrs["axes"])
        else:
            reduced = self.axes.of(node.args[0], [-1]) if node.op is MATMUL else set()
        return not reduced <= self._public and self.axes.of(node) <= self._public

    def is_summary(self, root: Node) -> bool:
        """Whether it uses what is left out only through sums, so that its draws show no row."""
        reached = walk([root], lambda node: node.op is not MAX and self.pools(node))
        return self.redacted.isdisjoint(reached)

    def has_private_prior(self, unknown: Unknown) -> bool:
        return not all(map(self.is_summary, unknown.prior.nodes))

    def _read_by_prediction(self, single: Sequence[Outcome]) -> Iterator[Node]:
        """The graphs that every new row, or every new group, shares with the fitted ones."""
        for outcome in self.joint.outcomes:
            if outcome not in single:
                yield from _shared_by_entries(outcome, 0) if outcome.shape else outcome.dist.nodes
        for unknown in self.joint.unknowns:
            for axis in range(unknown.node.ndim):
                if self.axes.of(unknown.node, [axis]) & (self.rows | self.groups):
                    yield from _shared_by_entries(unknown, axis)
        for derived in self.joint.derived:
            if derived.shape and any(node.op is DATA for node, _ in row_sources(derived.node)):
                yield from _shared([(derived.node, 0)], [])


def _row_axes(outcome: Outcome) -> list[int]:
    """Its first axis, a series' time, and any axis of events that outnumbers the first."""
    shape, batch = outcome.shape, len(outcome.batch_shape)
    axes = [axis for axis in range(batch) if not axis or shape[axis] >= shape[0]]
    return [*axes, batch] if isinstance(outcome.dist, Series) or (shape and not batch) else axes


def _shared_by_entries(declared: Random, axis: int) -> list[Node]:
    if axis >= len(declared.batch_shape):
        return []
    return _shared(arguments_along(declared, axis), declared.distribution.nodes)


def _shared(along: Sequence[AxisOf], others: Sequence[Node]) -> list[Node]:
    """The graphs with blanks for each entry's own values. None if no request could fill those."""
    sources = [node for root, axis in along for node, _ in row_sources(root, axis)]
    if any(x.args or (x.op is CONSTANT and not is_uniform(x)) for x in sources):
        return []
    blanked = {
        root: map_rows(root, lambda x, _: variable("new", x.shape, x.kind), root.shape[at], at)
        for root, at in along
    }
    return [*blanked.values(), *(node for node in others if node not in blanked)]


def _is_fixed_summary(node: Node) -> bool:
    """Whether its value serves any prediction, so that what it summarises is not needed."""
    reduces = node.op is MATMUL or isinstance(node.op, Reduction)
    return is_frozen(node) or (reduces and node.level is Level.CONSTANT)
