"""What the frozen stand-in misses of how the latents follow the hyperparameters.

Binary outcomes, for one, say less about larger effects. So a move of θ also shifts and stretches
each z, in proportion to the move. The opposite move undoes that, so Metropolis's test needs only
the Jacobian. If the map were perfect, it would carry the gradient along with z. Warm-up regresses
what it fails to carry on the moves, which costs no further evaluation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credo.compiler.jit import helper, pointer_to
from credo.compiler.routines import Floats
from credo.graph import Array

#: Beyond about so many standard deviations from its centre, θ carries z no further.
_REACH = 4.0
_SHIFT, _STRETCH = range(2)


class Transport(NamedTuple):
    #: How far the proposal's u may be from zero and still carry z.
    reach: Array
    #: For the shift and the log stretch, a row of slopes for each hyperparameter.
    slopes: Array
    #: The latest move, and the regression's sums of products so far.
    move: Array
    gram: Array
    sums: Array

    @classmethod
    def none(cls, hyper: int, size: int) -> Transport:
        move, slopes = np.zeros(hyper), np.zeros((2, hyper, size))
        return cls(move + 1, slopes, move, np.zeros((hyper, hyper)), slopes.copy())


def improve(transports: Sequence[Transport], spread: Array) -> None:
    """Pool what the chains have observed, and start afresh. `spread` is that of u."""
    gram = np.sum([each.gram for each in transports], axis=0)
    ridge = np.diag(spread**2)  # As much as one typical move.
    change = np.linalg.solve(gram + ridge, np.sum([each.sums for each in transports], axis=0))
    for each in transports:
        each.slopes[...] += change
        each.gram[...] = each.sums[...] = 0
        each.reach[:] = _REACH * spread


@helper
def carry(
    transport: Transport, old: Array, new: Array, z: Floats, moved: Floats, stretch: Floats
) -> float:
    """Fill `moved` and `stretch` for a move of u from `old` to `new`. Returns the log Jacobian."""
    n = transport.slopes.shape[2]
    for i in range(n):
        moved[i] = stretch[i] = 0.0
    for k in range(len(old)):
        a, b, reach = old[k], new[k], transport.reach[k]
        move = b / math.sqrt(1 + (b / reach) ** 2) - a / math.sqrt(1 + (a / reach) ** 2)
        transport.move[k] = move
        shifts = pointer_to(transport.slopes[_SHIFT, k])
        stretches = pointer_to(transport.slopes[_STRETCH, k])
        for i in range(n):
            moved[i] += 0.5 * move * shifts[i]
            stretch[i] += move * stretches[i]
    for i in range(n):
        stretch[i] += math.sqrt(1 + stretch[i] * stretch[i])  # Cheaper than exp, and as reversible.
        moved[i] += stretch[i] * (z[i] + moved[i])
    total = 0.0
    for start in range(0, n, 128):
        product = 1.0
        for i in range(start, min(start + 128, n)):
            product *= stretch[i]
        total += math.log(product)
    return total


@helper
def observe(
    transport: Transport, z: Floats, kick: Floats, moved: Floats, new_kick: Floats, miss: Floats
) -> None:
    """Add the latest move to the regression. `miss` holds its stretches, and is overwritten."""
    n, move, squares = transport.slopes.shape[2], transport.move, 0.0
    for i in range(n):
        miss[i] = miss[i] * (new_kick[i] - moved[i]) - (kick[i] - z[i])
        squares += miss[i] * miss[i]
    if not squares < math.inf:
        return
    weight = 1 / (1 + 4 * squares / n)  # So that a wild move counts for little.
    for k in range(len(move)):
        for j in range(len(move)):
            transport.gram[k, j] += weight * move[k] * move[j]
        shifts, stretches = (
            pointer_to(transport.sums[_SHIFT, k]),
            pointer_to(transport.sums[_STRETCH, k]),
        )
        share = weight * move[k]
        for i in range(n):
            shifts[i] += share * miss[i]
            stretches[i] += 0.25 * share * miss[i] * (z[i] + moved[i])
