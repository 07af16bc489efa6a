"""Maxima where the density is not smooth: on a bound that the data set, or at the kink of an abs.

Both are a maximum over a multiplier l: |z| is the most of l z for l in [-1, 1], and a bound
z <= 0 costs the most of l z for l >= 0. Charging l for straying from its last value makes each
smooth, and updating that value converges to the exact corner (the method of multipliers).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from credo.engines.optimise import GraphObjective, Objective
from credo.graph import Array, Node, evaluate, evaluate_all, gradient, total, variable
from credo.graph.flat import unflatten
from credo.graph.ops import elementwise as ew
from credo.graph.ops.views import BROADCAST
from credo.graph.transform import known_frontier, rewrite
from credo.inference.estimates.modes.boundaries import BoundedOptimum, settle
from credo.inference.estimates.modes.problem import Problem


@dataclass(frozen=True, eq=False)
class _Corner:
    z: Node
    is_bound: bool
    #: Variables: the last multiplier, and the price of straying from it.
    last: Node
    softness: Node

    @property
    def multiplier(self) -> Node:
        free = self.last + self.z / self.softness
        return ew.maximum(free, 0.0) if self.is_bound else ew.minimum(ew.maximum(free, -1.0), 1.0)

    @property
    def smooth(self) -> Node:
        best = ew.stop_gradient(self.multiplier)
        return ew.times(best, self.z) - 0.5 * self.softness * ew.square(best - self.last)


@dataclass(frozen=True, eq=False)
class CornerOptimum:
    found: BoundedOptimum
    objective: Objective
    #: The coordinates that a bound holds, and those that a kink does.
    bounded: Array
    kinked: Array
    #: The coordinates that lie on a plateau between two corners.
    level: Array
    #: Numbers in those bounds and kinks, which an estimate within rounding of one is equal to.
    landmarks: Array


class Corners:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.found = problem, list[_Corner]()
        terms = rewrite(problem.terms, self._smooth_kink)
        self.terms = [part for term in terms for part in self._lift_bounds(term)]

    def _add(self, z: Node, is_bound: bool) -> Node:
        self.found.append(_Corner(z, is_bound, variable("last", z.shape), variable("softness")))
        return self.found[-1].smooth

    def _smooth_kink(self, node: Node) -> Node | None:
        return self._add(node.args[0], False) if node.op is ew.absolute else None

    def _lift_bounds(self, term: Node) -> list[Node]:
        """The term without the closed inequalities that guard it, and what breaking them costs."""
        conditions, costs = [], []
        while term.op is ew.guard:
            term, condition = term.args
            conditions.append(condition)
        while conditions:
            condition = conditions.pop()
            if condition.op in (ew.logical_and, BROADCAST):
                conditions += condition.args
            elif condition.op is ew.logical_or and _never(condition.args[1]):
                conditions.append(condition.args[0])
            elif condition.op is ew.greater_equal and condition.varies:
                costs.append(-self._add(condition.args[1] - condition.args[0], True))
            else:
                term = ew.guard(term, condition)
        return [term, *costs]

    @np.errstate(all="ignore")
    def settle(self, start: Array, stalled: Array) -> CornerOptimum | None:
        """The maximum near where a plain search from `start` stalled, if the multipliers settle."""
        problem, found, size = self.problem, self.found, len(start)
        extras = [c.last for c in found] + [c.softness for c in found]
        whole = GraphObjective([*problem.free, *extras], total(self.terms))
        lasts = [np.zeros(c.z.size) for c in found]

        def flat(x: Array, softness: Array) -> Array:
            return np.concatenate([x, *lasts, softness])

        def objective(x: Array) -> tuple[float, Array]:
            value, grad = whole(flat(x, softness))
            return value, grad[:size]

        zs = [c.z for c in found]
        sizes = [
            evaluate_all(zs, unflatten(flat(x, np.ones(len(zs))), whole.inputs))
            for x in (stalled, start)
        ]
        widths = np.array([_typical(*pair) for pair in zip(*sizes, strict=True)])
        softness = np.where([c.is_bound for c in found], (0.01 * widths) ** 2, 0.01 * widths)
        x, before = stalled, np.inf
        for _ in range(40):
            best = settle(problem, objective, x)
            x = best.x
            values = unflatten(flat(x, softness), whole.inputs)
            new = [each.ravel() for each in evaluate_all([c.multiplier for c in found], values)]
            moves = [np.abs(a - b).max(initial=0) for a, b in zip(new, lasts, strict=True)]
            lasts, error = new, (moves * softness / widths).max()
            if error < 1e-14 or (before / 2 < error < 1e-9):
                break
            if error > before / 4:
                softness = np.maximum(
                    softness / 5, 1e-9 * widths ** [1 + c.is_bound for c in found]
                )
            before = error
        if not error < 1e-9:
            return None
        bounded, kinked = (self._holding(values, lasts, kind) for kind in (True, False))
        level = np.zeros(size, bool) if best.optimum.converged else _level(objective, best)
        if best.optimum.converged or level.any():  # The curvature that remains, with those held.
            rest = settle(problem, objective, x, bounded | kinked | level)
            best = replace(rest, pinned=rest.pinned | best.pinned)
        numbers = [np.ravel(evaluate(n)) for n in known_frontier(zs) if n.kind != "bool"]
        return CornerOptimum(
            best, objective, bounded, kinked, level, np.concatenate([[0.0], *numbers])
        )

    def _holding(self, values: dict[Node, Array], multipliers: list[Array], bounds: bool) -> Array:
        """The coordinates on which the active bounds, or the active kinks, depend."""
        rng, terms = np.random.default_rng(0), []
        for corner, multiplier in zip(self.found, multipliers, strict=True):
            if corner.is_bound == bounds:
                active = multiplier > 0 if bounds else np.abs(multiplier) < 1
                weights = active * rng.uniform(1, 2, len(active))
                terms.append(ew.times(weights.reshape(corner.z.shape), corner.z))
        grads = evaluate_all(gradient(total(terms), self.problem.free), values)
        return np.concatenate([grad.ravel() for grad in grads]) != 0


def _level(objective: Objective, best: BoundedOptimum) -> Array:
    """Where the top is flat but has ends, as around the median of an even number of values."""
    level = np.zeros(len(best.x), bool)
    for at in np.flatnonzero(best.movable)[:100]:
        unit = (np.arange(len(level)) == at) * (1 + abs(best.x[at]))
        grads = [objective(best.x + step * unit)[1] @ unit for step in (-1e-6, 1e-6)]
        ends = [objective(best.x + step * unit)[0] for step in (-1e6, 1e6)]
        level[at] = np.abs(grads).min() < 1e-12 and max(ends) < best.value - 1
    return level


def _never(condition: Node) -> bool:
    return not condition.varies and not evaluate(condition).any()


def _typical(stalled: Array, start: Array) -> float:
    """How large z tends to be. A single one is zero where the search stalled."""
    near, far = (np.abs(z[np.isfinite(z)]) for z in (stalled, start))
    sizes = [float(z.mean()) if z.size else 0.0 for z in (near, far)]
    return (sizes[0] if sizes[0] > 1e-4 * sizes[1] else sizes[1]) or 1.0
