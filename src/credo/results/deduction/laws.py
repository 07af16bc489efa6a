"""Choose, for an expression, a way to its exact law."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from credo.distributions import Bernoulli, Distribution
from credo.distributions.numerical.members import pick
from credo.engines.quadrature import FreeDensity
from credo.graph import (
    Array,
    Expr,
    Node,
    constant,
    evaluate,
    evaluate_batch,
    plain,
    take_rows,
    to_node,
    variables,
    walk,
)
from credo.graph.node import is_known
from credo.graph.ops.elementwise import Elementwise
from credo.graph.ops.views import broadcast, reshape
from credo.numerics import Curve, Grid, Surface
from credo.planner import Coordinates, Plan
from credo.planner.gaussian.variance import StudentScale
from credo.results.deduction import events, mixing
from credo.results.deduction.entries import beneath_elementwise, entry_by_entry, origin
from credo.results.marginals.analytic import entrywise
from credo.results.result import Result

_ORDERINGS = ("greater", "greater_equal")
#: Each entry of a transformed law takes a few milliseconds, and each node one walk of the graph.
_MOST_ENTRIES, _MOST_NODES = 32, 200


class Deduction:
    """Finds exact laws and covariances, or gives None. `laws` finds those of some variables."""

    def __init__(
        self,
        laws: Mapping[Node, Callable[[], Distribution | None]],
        plan: Plan | None = None,
        table: Curve | Surface | None = None,
    ) -> None:
        self._given, self._plan, self._table = laws, plan, table
        self._found: dict[Node, Distribution | None] = {}

    @classmethod
    def of(cls, plan: Plan, result: Result) -> Deduction:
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

        def chosen(argument: Node, event_ndim: int) -> Node:
            event = argument.shape[argument.ndim - event_ndim :]
            full = broadcast(argument, (*node.shape, *event))
            flat = full if node.ndim == 1 else reshape(full, (node.size, *event))
            return reshape(take_rows(flat, constant(positions.ravel())), (*positions.shape, *event))

        lattice = self._lattice(given)
        if lattice is None:
            return None
        return mixing.blend(law.map_arguments(chosen), positions.shape, lattice)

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
        return law and (law.at() if getattr(law, "closed_form", True) else law)

    def _rearranged(self, node: Node) -> Distribution | None:
        source, positions = origin(node)
        law = None if source is node else self._entries(source)
        return law and pick(law, source.shape, positions)

    def _conditionals(self, node: Node) -> Iterator[Distribution]:
        """Laws of `node`, each given whichever variables its arguments use."""
        if self._plan is not None:
            names = {u.node: u.name for u in self._plan.original.unknowns}
            for rewrite in reversed(self._plan.rewrites):
                if node in names and names[node] in rewrite.laws:
                    yield rewrite.laws[names[node]]
                elif law := self._ask(rewrite, "law_of", node):
                    yield law

    def _ask(self, rewrite: Any, method: str, node: Node) -> Any:
        """What a rewrite's details say of an expression in the variables that it removed."""
        removed = {step.node for step in rewrite.restores}
        used = set(variables([node]))
        if node.kind == "bool" or not used & removed or not hasattr(rewrite.details, method):
            return None
        # What an earlier rewrite removed may depend on these, so it is not a given.
        if not used <= removed | {u.node for u in rewrite.joint.unknowns}:
            return None
        return getattr(rewrite.details, method)(node)

    def _mixed(self, node: Node) -> Distribution | None:
        for law in self._conditionals(node):
            if not (given := variables(law.nodes)):
                return law.at()
            entries = entrywise(law.symbolic if law.event_shape else law)
            if entries is not None and (lattice := self._lattice(given)) is not None:
                return mixing.blend(entries, node.shape, lattice)
        return None

    @functools.cached_property
    def _density(self) -> FreeDensity:
        assert self._plan is not None
        return FreeDensity(Coordinates(self._plan.joint))

    def _is_tabulated(self, given: Sequence[Node]) -> bool:
        if self._table is None or self._plan is None:
            return False
        return {u.node for u in self._plan.joint.unknowns}.issuperset(given)

    def _lattice(self, given: Sequence[Node]) -> mixing.Lattice | None:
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
        sources = beneath_elementwise(gap)
        if len(sources) == 2 and self._independent(sources):
            laws = {node: law for node in sources if (law := self._entries(node))}
            return events.between_independent(gap, laws) if len(laws) == 2 else None
        if (
            len(sources) > 1
            and isinstance(self._table, Surface)
            and self._is_tabulated(variables([gap]))
        ):
            return events.on_surface(gap, self._table, self._density)
        return None

    @functools.cached_property
    def _loose(self) -> dict[Node, Distribution]:
        """The variables that are drawn without regard to any other, and from what."""
        steps = [] if self._plan is None else self._plan.restores
        laws = {step.node: step.source for step in steps if isinstance(step.source, Distribution)}
        return {node: law for node, law in laws.items() if not variables(law.nodes)}

    def _independent(self, nodes: Sequence[Node]) -> bool:
        """Whether the nodes are entries of independent events, no two of them of the same one."""
        seen: set[tuple[Node, int]] = set()
        for source, positions in map(origin, nodes):
            if source in self._loose:
                width = math.prod(self._loose[source].event_shape)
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

    # Covariances

    @np.errstate(all="ignore")
    def covariance(self, nodes: Sequence[Node]) -> Array | None:
        """The covariances between the distinct entries of the nodes. The diagonal is not used."""
        if sum(node.size for node in nodes) == 1:
            return np.zeros((1, 1))
        if not any(node.args for node in nodes) and self._independent(nodes):
            return self._block_diagonal(nodes)
        if 0 < sum(of_scale := [self._is_of_common_scale(node) for node in nodes]) < len(nodes):
            return self._apart_from_scale(nodes, of_scale)
        flat = to_node(np.concatenate([Expr(node).ravel() for node in nodes]))
        for rewrite in [] if self._plan is None else self._plan.rewrites:
            if (within := self._ask(rewrite, "covariance_of", flat)) is not None:
                return self._total_covariance(self._ask(rewrite, "mean_of", flat), within)
        tests = any(each.kind == "bool" for each in walk([flat], is_known) if each.varies)
        return None if tests else self._total_covariance(flat, constant(0.0))

    def _is_of_common_scale(self, node: Node) -> bool:
        """Whether it depends only on the scale of a normal-inverse-gamma system."""
        rewrites = [] if self._plan is None else self._plan.rewrites
        scales = [getattr(rewrite.details, "scale", None) for rewrite in rewrites]
        return any(
            isinstance(scale, StudentScale) and list(variables([node])) == [scale.unknown]
            for scale in scales
        )

    def _apart_from_scale(self, nodes: Sequence[Node], of_scale: list[bool]) -> Array | None:
        """The scale moves no coefficient's mean, so it is uncorrelated with each of them."""
        own, others = (list(compress(nodes, np.equal(of_scale, side))) for side in (True, False))
        assert self._plan is not None
        if not all(
            any(self._ask(rewrite, "mean_of", node) for rewrite in self._plan.rewrites)
            for node in others
        ):
            return None
        marks = np.repeat(of_scale, [node.size for node in nodes])
        matrix = np.zeros((len(marks),) * 2)
        for group, at in ((own, marks), (others, ~marks)):
            if (block := self.covariance(group)) is None:
                return None
            matrix[np.ix_(at, at)] = block
        return matrix

    def _total_covariance(self, mean: Node, within: Node) -> Array | None:
        """The mean of the conditional covariance, plus the covariance of the conditional mean."""
        lattice = self._lattice(variables([mean, within]))
        if lattice is None or lattice.size * max(within.size, mean.size) > 5 * 10**7:
            return None
        lattice = lattice.without_faint_points(1e-40)
        means, withins = evaluate_batch([mean, within], lattice.values, lattice.size)
        weights = lattice.grid.weights
        centred = means - means[np.argmax(weights)]
        centred = centred - weights @ centred
        if lattice.grid.tails and centred.size * mean.size <= 5 * 10**7:
            products = centred.T[:, None] * centred.T + np.moveaxis(withins, 0, -1)
            return lattice.grid.average(products)
        return (centred.T * weights) @ centred + np.tensordot(weights, withins, 1)

    def _block_diagonal(self, nodes: Sequence[Node]) -> Array | None:
        start, matrix = 0, np.zeros((sum(node.size for node in nodes),) * 2)
        for node in nodes:
            law = self._loose.get(node)
            if law is None and node.size > 1:
                return None
            if law is not None and law.event_shape:
                if len(law.event_shape) > 1 or not hasattr(law, "covariance"):
                    return None
                width = int(law.event_shape[0])
                blocks = np.broadcast_to(law.at().covariance(), (*plain(node.shape), width))
                at = start + np.arange(node.size).reshape(-1, width)
                matrix[at[:, :, None], at[:, None, :]] = blocks.reshape(-1, width, width)
            start += node.size
        return matrix
