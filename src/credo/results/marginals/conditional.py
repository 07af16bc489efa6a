"""A density or CDF as the average of a conditional one over draws (Rao-Blackwellisation).

Unlike a kernel estimate it is unbiased, and it reaches into tails that no draw fell in.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from credo.distributions import Distribution
from credo.distributions.arguments import components
from credo.graph import Array, Node, Shape, plain, variables, walk
from credo.graph.transform import fold_known
from credo.model.joint import take_events

_BLOCK_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class RaoBlackwell:
    """The `law` of each entry of a quantity given some variables, and `size` draws of those."""

    law: Distribution
    shape: Shape
    draws: Mapping[Node, Array]
    size: int

    def entries(self, positions: Array) -> RaoBlackwell:
        """That of the entries at some flat positions."""
        law = law_of_entries(self.law, self.shape, positions)
        return replace(self, law=law, shape=positions.shape)

    @np.errstate(all="ignore")
    def average(self, method: Literal["pdf", "cdf"], x: Array) -> Array | None:
        """None for a CDF with no formula, which would take an integral for each draw."""
        if method == "cdf" and not _has_cdf(self.law):
            return None
        law, shape = self.law.map_graph(fold_known), np.broadcast_shapes(x.shape, plain(self.shape))
        given = variables(law.nodes)
        size = self.size if given else 1
        widest = max([1, math.prod(shape), *(n.size for n in walk(law.nodes) if n.varies)])
        step, total = max(1, _BLOCK_ENTRIES // widest), np.zeros(shape)
        for start in range(0, size, step):
            count = min(step, size - start)
            block = {node: self.draws[node][start : start + count] for node in given}
            terms = getattr(law.over(block, count, shape), method)(x)
            total += np.broadcast_to(terms, (count, *shape)).sum(axis=0)
        return total / size


def law_of_entries(law: Distribution, shape: Shape, positions: Array) -> Distribution:
    """The law of the entries at some flat positions, as a graph that computes no others."""
    return law.map_arguments(functools.partial(take_events, shape=shape, positions=positions))


def _has_cdf(law: Distribution) -> bool:
    own = law.provides("log_cdf") or law.provides("log_sf")
    return own and all(map(_has_cdf, components(law)))
