"""Deduce the exact laws of expressions from what a fit knows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from credo.distributions import Distribution
from credo.graph import Array, Node
from credo.planner import Plan
from credo.results.result import Result


class Deduction:
    """Finds exact laws and covariances, or gives None. `laws` finds those of the variables."""

    def __init__(self, laws: Mapping[Node, Callable[[], Distribution | None]]) -> None:
        self._laws = laws

    @classmethod
    def of(cls, plan: Plan, result: Result) -> Deduction:
        unknowns = plan.original.unknowns
        return cls({u.node: functools.partial(result.laws.get, u.name) for u in unknowns})

    def law(self, node: Node) -> Distribution | None:
        return self._laws[node]() if node in self._laws else None

    def covariance(self, nodes: Sequence[Node]) -> Array | None:
        return None
