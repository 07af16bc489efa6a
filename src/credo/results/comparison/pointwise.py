"""The log likelihood of each observation of the model as it was written, under each draw."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from credo.graph import Array, Node, evaluate_batch, plain
from credo.model import Outcome

_BLOCK_ENTRIES = 2**20


def used_events(outcome: Outcome) -> Array:
    """The flat positions of the events that were observed."""
    if outcome.present is not None:
        return np.flatnonzero(outcome.present)
    return np.arange(math.prod(outcome.batch_shape))


def in_blocks(outcome: Outcome, size: int) -> Iterator[tuple[Array, Node]]:
    """Flat positions of events and their terms, few enough at a time to hold `size` draws of."""
    events, step = used_events(outcome), max(1, _BLOCK_ENTRIES // size)
    for start in range(0, len(events), step):
        block = events[start : start + step]
        for own, terms in outcome.select(block).pieces():
            yield (block if own is None else block[own]), terms


def log_likelihood(outcome: Outcome, values: Mapping[Node, Array], size: int) -> Array:
    """Shaped (`size`, *the outcome's events), from as many `values`. A missing event has NaN."""
    terms = np.full((size, math.prod(outcome.batch_shape)), np.nan)
    for events, node in in_blocks(outcome, size):
        terms[:, events] = evaluate_batch([node], values, size)[0]
    return terms.reshape(size, *plain(outcome.batch_shape))
