"""The log likelihood of each observation of the model as it was written, under each draw."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.graph import Array, Node, evaluate_batch, plain
from credo.model import Outcome

BLOCK_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class Draws:
    """`size` joint draws, by node."""

    values: Mapping[Node, Array]
    size: int

    def of(self, nodes: Sequence[Node]) -> list[Array]:
        return evaluate_batch(nodes, self.values, self.size)

    def thinned(self, most: int) -> Draws:
        step = -(-self.size // most)
        return Draws({node: x[::step] for node, x in self.values.items()}, -(-self.size // step))

    def log_likelihoods(self, outcome: Outcome, events: Array) -> Iterator[tuple[Array, Array]]:
        """A block at a time: positions among `events`, and the terms of one copy of each."""
        for at, node in in_blocks(replace(outcome.select(events), weight=None), self.size):
            yield at, self.of([node])[0]

    def total(self, outcome: Outcome, events: Array, powers: Array) -> Array:
        """For each draw, the sum of those events' log likelihoods times their `powers`."""
        parts = (terms @ powers[at] for at, terms in self.log_likelihoods(outcome, events))
        return sum(parts, np.zeros(self.size))


def parts_of(outcome: Outcome, size: int) -> Iterator[tuple[Array, Outcome]]:
    """Flat positions and the outcome at them, few enough at a time to hold `size` draws of."""
    events, step = outcome.used_events, max(1, BLOCK_ENTRIES // size)
    for start in range(0, len(events), step):
        yield (block := events[start : start + step]), outcome.select(block)


def in_blocks(outcome: Outcome, size: int) -> Iterator[tuple[Array, Node]]:
    """Likewise, flat positions and their log likelihoods."""
    for block, part in parts_of(outcome, size):
        for own, terms in part.pieces():
            yield (block if own is None else block[own]), terms


def log_likelihood(outcome: Outcome, values: Mapping[Node, Array], size: int) -> Array:
    """Shaped (`size`, *the outcome's events), from as many `values`. A missing event has NaN."""
    terms = np.full((size, math.prod(outcome.batch_shape)), np.nan)
    for events, node in in_blocks(outcome, size):
        terms[:, events] = evaluate_batch([node], values, size)[0]
    return terms.reshape(size, *plain(outcome.batch_shape))
