"""The order in which the filter takes the nodes of a network, and where it holds each."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from credo.graph.node import Array
from credo.graph.sparse.pattern import as_indices, run

#: Rows are padded to a multiple of this, so that the vector stores of two never overlap.
_LANES = 8


class Sizes(NamedTuple):
    """The head of a structure, in the order in which `compiler/routines/kalman.py` reads it."""

    nodes: int
    links: int
    steps: int
    slots: int
    diffuse: int
    observed: int
    width: int
    #: Where each part of the tape begins.
    q: int
    variances: int
    rows: int
    copies: int
    scratch: int
    #: The lengths of the filter's result and of its adjoint's.
    tape: int
    adjoint: int

    @property
    def work(self) -> int:
        """The multiply-adds of one pass of the filter."""
        rows = self.links + 2 * self.steps + self.observed * self.slots
        return rows * self.width + self.observed * (self.diffuse + 1) ** 2


def scheduled(
    firsts: Array, parents: Array, varies: Array, diffuse: Array, observed: Array, ends: Array
) -> tuple[Sizes, Array, Array]:
    """The structure for the routines. A node comes just before the first observation that needs it.

    `diffuse` and `observed` are positions of nodes. No node has a link to an observed one.
    The `ends` are held to the last. The third result is the column of each in a row of the state.
    """
    nodes = len(firsts) - 1
    children = np.repeat(np.arange(nodes), np.diff(firsts))
    held = ~np.isin(parents, diffuse)
    needs = np.full(nodes, nodes, np.int32)
    needs[ends] = len(observed)
    needs[_in_time(observed, children[held], parents[held], nodes)] = np.arange(len(observed))
    run("first_needs", needs, firsts, parents, nodes)
    needs[diffuse] = nodes
    order = np.argsort(needs, kind="stable")[: np.sum(needs < nodes)]

    step_of = np.full(nodes, -1)
    step_of[order] = np.arange(len(order))
    last_uses = np.full(nodes, -1, np.int32)
    np.maximum.at(last_uses, parents, as_indices(step_of[children]))
    last_uses[ends] = len(order)
    slots, busy_until = np.full((2, len(order) + 1), -1, np.int32)
    run("assign_slots", slots, busy_until, last_uses[order], len(order))
    m, k, n = int(slots.max()) + 1, len(diffuse), len(observed)
    source_of = slots[step_of]
    source_of[diffuse] = m + np.arange(k)
    copied = varies & held & (step_of[children] >= 0)
    copies = np.where(copied, copied.cumsum() - 1, -1)

    width = -(-(m + k + 1) // _LANES) * _LANES
    lengths = (k + 1) * n, n, n * width, int(copied.sum()) * width, (m + 1) * width
    tape = accumulate(lengths, initial=1 + (k + 1) ** 2)
    adjoint = len(parents) + 2 * nodes + (m + 1) * width + (k + 1) * n
    sizes = Sizes._make([nodes, len(parents), len(order), m, k, n, width, *tape, adjoint])
    parts = firsts, order, slots, source_of[parents], copies, diffuse
    begins = accumulate(map(len, parts[:-1]), initial=len(sizes) + len(parts))
    return sizes, np.concatenate([sizes, list(begins), *parts]), source_of[ends]


def _in_time(observed: Array, children: Array, parents: Array, nodes: int) -> Array:
    """The observations of one independent series after another, each by how far along it lies."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    firsts, parents = (
        as_indices(np.searchsorted(children, np.arange(nodes + 1))),
        as_indices(parents),
    )
    links = csr_array((np.ones(len(parents)), parents, firsts), (nodes, nodes))
    series = connected_components(links, directed=False)[1]
    depths, latest = np.zeros((2, nodes), np.int32)
    run("recursion_depths", depths, firsts, parents, nodes)
    np.maximum.at(latest, children, parents)
    return observed[np.lexsort((latest[observed], depths[observed], series[observed]))]
