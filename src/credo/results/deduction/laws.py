"""Choose, for an expression, a way to its exact law."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from credo.distributions import Bernoulli, Distribution
from credo.distributions.numerical.members import pick
from credo.distributions.numerical.tabulated import Numerical
from credo.graph import (
    Array,
    Node,
    constant,
    evaluate,
    plain,
    variables,
    walk,
)
from credo.graph.node import is_known
from credo.graph.ops.elementwise import Elementwise
from credo.numerics import Curve, Grid, Surface
from credo.planner import Coordinates, Plan
from credo.planner.details import GaussianDetails
from credo.results.deduction import mixing
from credo.results.deduction.entries import beneath_elementwise, entry_by_entry, origin
from credo.results.marginals.analytic import entrywise
from credo.results.marginals.conditional import law_of_entries
from credo.results.result import Result

if TYPE_CHECKING:
    from credo.engines.quadrature import FreeDensity

_ORDERINGS = ("greater", "greater_equal")
#: Each entry of a transformed law takes a few milliseconds, and each node one walk of the graph.
_MOST_ENTRIES, _MOST_NODES = 32, 200


class LawFinder:
    """Finds exact laws, or gives None. `laws` finds those of some variables."""

    def __init__(
        self,
        laws: Mapping[Node, Callable[[], Distribution | None]],
        plan: Plan | None = None,
        table: Curve | Surface | None = None,
    ) -> None:
        self._given, self.plan, self._table = laws, plan, table
        self._found: dict[Node, Distribution | None] = {}

    @classmethod
    def of(cls, plan: Plan, result: Result) -> Self:
        unknowns = plan.original.unknowns
        laws = {u.node: functools.partial(result.laws.get, u.name) for u in unknowns}
        table = result.details if isinstance(result.details, Curve | Surface) else None
        return cls(laws, plan, table)

    @np.errstate(all="ignore")
    def law(self, node: Node) -> Distribution | None:
        """The law of `node`, or at least that of each of its entries."""
        if not node.varies or not node.size:
            return None
        return self._direct(node) or self._comparison(node) or self._function_of_one(node)

    @np.errstate(all="ignore")
    def part_law(self, node: Node, positions: Array) -> Distribution | None:
        """The law of a few entries of a mixture so large that the whole is worth avoiding."""
        if node.size < 1000 or 10 * positions.size > node.size or self._stated(node):
            return None
        law = next(self._conditionals(node), None)
        if law is None or law.event_shape or not (given := variables(law.nodes)):
            return None
        lattice = self.lattice(given)
        if lattice is None:
            return None
        return mixing.blend(law_of_entries(law, node.shape, positions), positions.shape, lattice)

    def is_gaussian_over_grid(self, node: Node) -> bool:
        """Whether it is an unknown that is Gaussian given the one scalar of a quadrature."""
        rewrites = self.plan.rewrites if self.plan and isinstance(self._table, Curve) else ()
        return any(
            rewrite.gaussian and any(step.node is node for step in rewrite.restores)
            for rewrite in rewrites
        )

    # Variables, entries of them, and whatever a rewrite knows

    def _direct(self, node: Node) -> Distribution | None:
        if node not in self._found:
            self._found[node] = None
            self._found[node] = self._stated(node) or self._rearranged(node) or self._mixed(node)
        return self._found[node]

    def _entries(self, node: Node) -> Distribution | None:
        law = self._direct(node)
        return law and entrywise(law)

    def _stated(self, node: Node) -> Distribution | None:
        law = self._given[node]() if node in self._given else None
        return law if law is None or isinstance(law, Numerical) else law.at()

    def _rearranged(self, node: Node) -> Distribution | None:
        source, positions = origin(node)
        law = None if source is node else self._entries(source)
        return law and pick(law, source.shape, positions)

    def _conditionals(self, node: Node) -> Iterator[Distribution]:
        """Laws of `node`, each given whichever variables its arguments use."""
        if self.plan is not None:
            names = {u.node: u.name for u in self.plan.original.unknowns}
            gaussian = self.gaussian_for(whole := self.plan.in_parts(node))
            for rewrite in reversed(self.plan.rewrites):
                if node in names and names[node] in rewrite.laws:
                    yield rewrite.laws[names[node]]
                elif gaussian and gaussian is rewrite.details and (law := gaussian.law_of(whole)):
                    yield law

    def gaussian_for(self, node: Node) -> GaussianDetails | None:
        """The details of the rewrite, if any, that knows the law of affine functions like this."""
        rewrites = self.plan.rewrites if self.plan and node.kind != "bool" else ()
        return next(filter(None, (rewrite.gaussian_for(node) for rewrite in rewrites)), None)

    def _mixed(self, node: Node) -> Distribution | None:
        for law in self._conditionals(node):
            if not (given := variables(law.nodes)):
                return law.at()
            entries = entrywise(law.symbolic if law.event_shape else law)
            if entries is not None and (lattice := self.lattice(given)) is not None:
                return mixing.blend(entries, node.shape, lattice)
        return None

    @functools.cached_property
    def _density(self) -> FreeDensity:
        from credo.engines.quadrature import FreeDensity

        assert self.plan is not None
        return FreeDensity(Coordinates(self.plan.joint))

    def _is_tabulated(self, given: Sequence[Node]) -> bool:
        if self._table is None or self.plan is None:
            return False
        return {u.node for u in self.plan.joint.unknowns}.issuperset(given)

    def lattice(self, given: Sequence[Node]) -> mixing.Lattice | None:
        """Weighted points that stand for the posterior of the `given` variables."""
        if not given:
            return mixing.Lattice({}, Grid(np.ones(1)))
        if len(given) == 1 and not given[0].shape and (law := self._direct(given[0])):
            return mixing.of_law(given[0], law)
        return self._whole_lattice if self._is_tabulated(given) else None

    @functools.cached_property
    def _whole_lattice(self) -> mixing.Lattice | None:
        if isinstance(self._table, Curve):
            return mixing.along_curve(self._table, lambda u: self._density.values(u[:, None]))
        return None if self._table is None else mixing.of_surface(self._table, self._density)

    # Functions and events

    def _comparison(self, node: Node) -> Distribution | None:
        if node.op.name not in _ORDERINGS:
            return None
        left, right = node.args
        if left.varies and right.varies:
            left, right = left - right, constant(0.0)
        side, bound = (left, right) if left.varies else (right, left)
        law = self._entries(side)
        if law is not None and not law.support.discrete:
            at = np.broadcast_to(evaluate(bound), plain(node.shape))
            if side is left and law.provides("log_sf"):
                return Bernoulli(np.exp(law.log_sf(at)))
            return Bernoulli(np.clip(1 - law.cdf(at) if side is left else law.cdf(at), 0, 1))
        chance = None if node.shape else self._chance_of_two(left - right)
        return None if chance is None or np.isnan(chance) else Bernoulli(np.clip(chance, 0, 1))

    def _chance_of_two(self, gap: Node) -> float | None:
        from credo.results.deduction import events

        sources = beneath_elementwise(gap)
        if len(sources) == 2 and self.independent(sources):
            laws = {node: law for node in sources if (law := self._entries(node))}
            return events.between_independent(gap, laws) if len(laws) == 2 else None
        if len(sources) < 2 or not isinstance(self._table, Surface):
            return None
        known = self._is_tabulated(variables([gap]))
        return events.on_surface(gap, self._table, self._density) if known else None

    @functools.cached_property
    def loose(self) -> dict[Node, Distribution]:
        """The variables that are drawn without regard to any other, and from what."""
        steps = [] if self.plan is None else self.plan.restores
        laws = {step.node: step.source for step in steps if isinstance(step.source, Distribution)}
        return {node: law for node, law in laws.items() if not variables(law.nodes)}

    def independent(self, nodes: Sequence[Node]) -> bool:
        """Whether the nodes are entries of independent events, no two of them of the same one."""
        seen: set[tuple[Node, int]] = set()
        for source, positions in map(origin, nodes):
            if source in self.loose:
                width = math.prod(self.loose[source].event_shape)
            elif isinstance(self._table, Curve) and self._is_tabulated([source]):
                width = source.size
            else:
                return False
            own = {(source, event) for event in (positions.ravel() // width).tolist()}
            if own & seen:
                return False
            seen |= own
        return True

    def _function_of_one(self, node: Node) -> Distribution | None:
        reached = walk([node], is_known)
        order, known = [n for n in reached if n.varies], [n for n in reached if not n.varies]
        if node.size > _MOST_ENTRIES or len(order) > _MOST_NODES:
            return None
        for source in reversed(order[:-1]):
            above = [each for each in walk([node], {source, *known}.__contains__) if each.varies]
            above.remove(source)
            aligned = all(isinstance(each.op, Elementwise) for each in above)
            if any(not each.args for each in above) or not (aligned or source.size == 1):
                continue
            if (law := self._entries(source)) is not None:
                return entry_by_entry(node, source, law, above if aligned else None)
        return None
