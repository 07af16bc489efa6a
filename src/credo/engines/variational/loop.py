"""The compiled loop over draws."""

from __future__ import annotations

import numpy as np

from credo.compiler.jit import call_kernel, entry, pointer_to, shifted
from credo.graph import Array


@entry
def evaluate_draws(
    address: int,
    table: Array,
    points: Array,
    batches: Array,
    orders: Array,
    ends: Array,
    x: Array,
    values: Array,
    grads: Array,
    stop: Array,
) -> None:
    """Call a kernel at each point, on the minibatch that `batches` numbers.

    `orders` holds, between `ends`, a permutation of the rows of each subsampled term. A minibatch
    is the next stretch of each, round and round. The kernel reads it from `x`, after the point.
    """
    size, terms = points.shape[1], len(ends) - 1
    length = (len(x) - size) // max(terms, 1)
    for draw in range(len(points)):
        if stop[0]:
            return
        for i in range(size):
            x[i] = points[draw, i]
        for term in range(terms):
            rows = ends[term + 1] - ends[term]
            at = batches[draw] * length % rows
            for i in range(length):
                x[size + term * length + i] = np.float64(orders[ends[term] + at])
                at = at + 1 if at + 1 < rows else 0
        out = shifted(pointer_to(grads), draw * grads.shape[1])
        values[draw] = call_kernel(address, pointer_to(x), out, pointer_to(table))
