"""A joint's log density as a vectorised function of its free scalars."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from credo.distributions.supports import Interval, Vectors
from credo.errors import ModelError
from credo.graph import Array, BatchEvaluator, Node, evaluate, substitute, to_node, walk
from credo.graph.concavity import is_concave
from credo.graph.node import is_known
from credo.graph.sparse.operations import SCATTERED, SparseOp
from credo.graph.transform import known_values
from credo.numerics import Scale
from credo.planner import Coordinates
from credo.planner.ruggedness import is_log_of_a_sum

if TYPE_CHECKING:
    from credo.engines.variational.density import Runner
    from credo.planner.coordinates import Unknown

#: Entries that NumPy computes before a density of unknown need is compiled.
_WORTH_COMPILING = 10**9
#: The most evaluations that fitting a polynomial to a pair takes. Without one, a surface takes
#: some 100,000, which cost NumPy as much as compiling does if each has this many entries.
EVALUATIONS_OF_A_PATCH, _WORK_OF_A_COMPILED_SURFACE = 5000, 500
#: Few enough that the intermediate arrays stay in the cache.
_ENTRIES_AT_ONCE, _POINTS_AT_ONCE = 2**16, 4096
#: What a step of the graph should compute on average, to repay calling it.
_ENTRIES_PER_STEP = 30_000
#: What the quadrature itself spends on a point, in entries.
_BOOKKEEPING = 100
#: A graph with more operations was built in a loop, and their number sets its cost.
_LONG_GRAPH = 300


class TooCostly(Exception):
    """The density has been evaluated as often as its budget allows."""


@dataclass(frozen=True)
class Direction:
    """One free scalar: of which unknown, and how it maps to a value."""

    unknown: Unknown
    #: The flat position of the entry, among the unknown's free coordinates.
    entry: int
    #: None if the entry's value depends on the other free scalar too.
    own_scale: Scale | None

    @property
    def scale(self) -> Scale:
        return self.own_scale or Scale()

    @property
    def sign(self) -> int:
        """A `Scale` increases. The coordinate of a value that has only an upper bound does not."""
        return -1 if self.scale.lower == -math.inf and self.scale.logarithmic else 1


def work_of(roots: Sequence[Node]) -> int:
    """Entries computed in one evaluation: a rough cost that does not depend on the clock."""
    nodes = _varying(roots)
    # NumPy runs a recurrence step by step, which costs far more than its arithmetic.
    steps = sum(n.attrs["length"] * work_of([n.attrs["body"]]) for n in nodes if "body" in n.attrs)
    sparse = sum(n.op.work(n) for n in nodes if isinstance(n.op, SparseOp)) // SCATTERED
    return (
        sum(node.size for node in nodes)
        + sparse
        + 4 * steps
        + 10 * max(len(nodes) - _LONG_GRAPH, 0)
    )


def _varying(roots: Sequence[Node]) -> list[Node]:
    return [node for node in walk(roots, is_known) if node.varies]


class FreeDensity:
    """Call it with a flat array for each direction. `budget` limits the entries computed."""

    def __init__(self, coordinates: Coordinates, beside: Node | None = None) -> None:
        #: A vector that shares the density's work, and its value at every point so far.
        self.beside, self.recorded = (
            substitute([beside] if beside else [], coordinates.values),
            list[Array](),
        )
        self.coordinates, self.budget, self.evaluations = coordinates, math.inf, 0
        #: The entries to compute with NumPy first. A caller that will need more can lower it.
        self.compile_after = _WORTH_COMPILING
        pairs = zip(coordinates.joint.unknowns, coordinates.free, strict=True)
        self.directions = [
            Direction(unknown, entry, _scale_of(unknown, entry))
            for unknown, free in pairs
            for entry in range(free.size)
        ]
        self._signs = np.array([direction.sign for direction in self.directions])

    @functools.cached_property
    def node(self) -> Node:
        node = self.coordinates.log_density()
        if len(_varying([node])) > _LONG_GRAPH:
            from credo.graph.rolling import rolled

            return rolled(node)
        return node

    @functools.cached_property
    def steps(self) -> list[Node]:
        """The parts that depend on an unknown."""
        return _varying([self.node])

    @functools.cached_property
    def known(self) -> dict[Node, Array]:
        """The values of the parts that depend on no unknown."""
        return known_values([self.node])

    @functools.cached_property
    def work(self) -> int:
        return work_of([self.node])

    @functools.cached_property
    def concave(self) -> bool:
        return is_concave(self.node, self.known)

    @functools.cached_property
    def mixes(self) -> bool:
        """Whether it holds a sum of densities, where a narrow term can hide under a broad one."""
        return any(map(is_log_of_a_sum, self.steps))

    def cost(self, evaluations: int) -> int:
        return evaluations * (self.work + _BOOKKEEPING)

    def oriented(self, points: Array) -> Array:
        """Rows of this density's coordinates as the joint's own, or the reverse."""
        return points * self._signs

    def values(self, points: Array) -> dict[Node, Array]:
        """The unknowns at each row of `points`."""
        return self.coordinates.constrain(self.oriented(points))

    def __call__(self, *columns: Array) -> Array:
        points = self.oriented(np.column_stack(columns))
        self.evaluations += len(points)
        if self.cost(self.evaluations) > self.budget:
            raise TooCostly
        if self._repays_compiling() and self._compiled:
            logs, *others = self._compiled(points)[: 1 + len(self.beside)]
        else:
            step = self._points_at_once
            parts = (points[start : start + step] for start in range(0, len(points) or 1, step))
            split = self.coordinates.split
            found = (self._batched(split(part), len(part)) for part in parts)
            logs, *others = map(np.concatenate, zip(*found, strict=True))
        self.recorded += others
        return np.fmax(logs, -np.inf)  # As for the sampler, NaN is a place without mass.

    def _repays_compiling(self) -> bool:
        surface = len(self.directions) == 2 and self.evaluations > EVALUATIONS_OF_A_PATCH
        if surface and self.work > _WORK_OF_A_COMPILED_SURFACE * (
            1 + len(self.steps) / _LONG_GRAPH
        ):
            return True
        return self.work > 2000 and self.evaluations * self.work > self.compile_after

    @functools.cached_property
    def _points_at_once(self) -> int:
        widest = max([1, *(node.size for node in self.steps)])
        # Each step has an overhead, which only the few widest may be long enough to hide.
        total = sum(node.size for node in self.steps)
        repaying = min(_ENTRIES_PER_STEP * len(self.steps) // max(total, 1), 2**21 // widest)
        return min(max(_ENTRIES_AT_ONCE // widest, repaying, 1), _POINTS_AT_ONCE)

    @functools.cached_property
    def _batched(self) -> BatchEvaluator:
        return BatchEvaluator([self.node, *self.beside], self.coordinates.free, self.known)

    @functools.cached_property
    def _compiled(self) -> Runner | None:
        from credo.compiler import Kernel
        from credo.engines.threads import Crew
        from credo.engines.variational.density import Runner

        try:
            return Runner(Kernel(self.coordinates.free, self.node, self.beside), Crew(1))
        except ModelError:  # NumPy evaluates some graphs that the compiler refuses.
            return None


def _scale_of(unknown: Unknown, entry: int) -> Scale | None:
    support = unknown.support
    support = support.entries if type(support) is Vectors else support
    if type(support) is not Interval:
        return None
    lower, upper = map(to_node, support.ends())
    if lower.varies or upper.varies:
        return None
    ends = (np.broadcast_to(evaluate(end), unknown.shape).flat[entry] for end in (lower, upper))
    return Scale(*map(float, ends))
