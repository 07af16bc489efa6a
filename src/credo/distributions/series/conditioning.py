"""A linear Gaussian series given some of its values: their density, and the law of the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from credo.errors import DataError
from credo.graph import Array, Node, plain, substitute, variable
from credo.graph.batching import for_each_event
from credo.graph.flat import unflatten_node
from credo.graph.kalman import Filter, Network, Observations, Recursion, entries
from credo.graph.node import broadcast_shapes
from credo.graph.ops.indexing import take
from credo.graph.ops.views import broadcast, concatenate, reshape


class Recursive(Protocol):
    @property
    def family(self) -> str: ...

    def as_recursions(self, x: Node) -> list[Recursion]:
        """Those of any hidden variables, and last that of x."""


class Drawn(NamedTuple):
    """An affine function of standard normals."""

    value: Node
    noise: Node


class Conditioned:
    """One series, whose entries are those of `values` where `seen`."""

    def __init__(self, series: Recursive, values: Node, seen: Array) -> None:
        shape, whole = values.shape, variable("series", values.shape)
        *hidden, own = series.as_recursions(whole)
        self._family, self._values, self._has_hidden = series.family, values, bool(hidden)
        self._known, self._unseen = np.flatnonzero(seen), np.flatnonzero(~seen)
        gaps = variable("gaps", (len(self._unseen),))
        filled = self._filled(gaps)
        [mean] = substitute([own.mean], {whole: filled})
        starts = np.broadcast_to(own.starts, plain(shape)).ravel()
        centre, sd = (entries(each, shape, self._unseen) for each in (mean, own.sd))
        self._recursions = [*hidden, Recursion(gaps, centre, sd, starts[self._unseen], own.flat)]
        scored = self._known[~(starts & own.flat)[self._known]]
        self._observed = Observations(*(entries(x, shape, scored) for x in (mean - filled, own.sd)))

    def _filled(self, gaps: Node) -> Node:
        joined = concatenate([entries(self._values, self._values.shape, self._known), gaps])
        order = np.argsort(np.concatenate([self._known, self._unseen]))
        return reshape(take(joined, order), self._values.shape)

    def _filter(self) -> Filter:
        found = Filter(self._recursions, [self._observed])
        if found.unidentified():
            raise DataError(
                f"This {self._family} has a flat start, and too few values to fix it: a season "
                "may never be seen.\n  Give it a Normal init_dist."
            )
        return found

    def log_density(self) -> Node:
        """Of the values seen, but for the starts if their prior is not Normal."""
        return self._filter().log_likelihood

    def drawn(self) -> Drawn:
        """The whole series. It takes no filter if what was seen settles all that came before."""
        gaps, count = self._recursions[-1].node, len(self._known)
        if count and (self._has_hidden or self._known[-1] >= count):
            found = self._filter()
            return Drawn(self._filled(found.paths[gaps]), found.noise)
        path, noise = from_noise(self._recursions)
        return Drawn(self._filled(path), noise)


def from_noise(recursions: list[Recursion]) -> Drawn:
    """A draw of the last of them."""
    network = Network(recursions)
    noise = variable("noise", (network.size,))
    values = network.propagate(network.offsets + network.sd * noise)
    return Drawn(unflatten_node(values, network.leaves)[recursions[-1].node], noise)


def by_pattern(seen: Array, event_ndim: int) -> tuple[Array, Array]:
    """The distinct patterns of gaps among an array of series, and which of them each has."""
    batch, event = seen.shape[: seen.ndim - event_ndim], seen.shape[seen.ndim - event_ndim :]
    if seen.all():
        return np.ones((1, *event), bool), np.zeros(batch, int)
    patterns, which = np.unique(seen.reshape(-1, *event), axis=0, return_inverse=True)
    return patterns, which.reshape(batch)


def for_each_series(
    build: Callable[[Array], Node], arrays: Mapping[Node, Node], seen: Array, event_ndim: int
) -> Node:
    """`for_each_event`, for a graph that depends on the pattern of a series' gaps."""
    patterns, which = by_pattern(seen, event_ndim)
    if len(patterns) == 1:
        return for_each_event([build(patterns[0])], arrays)[0]
    batch = broadcast_shapes(which.shape, *(a.shape[: a.ndim - s.ndim] for s, a in arrays.items()))
    which, count = np.broadcast_to(which, plain(batch)).ravel(), math.prod(batch)
    flat = {
        slot: reshape(broadcast(array, (*batch, *slot.shape)), (count, *slot.shape))
        for slot, array in arrays.items()
    }
    parts = []
    for at, pattern in enumerate(patterns):
        members = {slot: take(array, np.flatnonzero(which == at)) for slot, array in flat.items()}
        parts += for_each_event([build(pattern)], members)
    places = np.argsort(np.argsort(which, kind="stable"))
    return reshape(take(concatenate(parts), places), (*batch, *parts[0].shape[1:]))
