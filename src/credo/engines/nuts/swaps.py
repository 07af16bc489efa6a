"""Metropolis moves that swap two coefficients of a wide regression, each with its local scales.

Under a shrinkage prior, predictors compete for a few large coefficients. To hand one on, HMC must
take a scale down to the spike while another rises to the slab, which it seldom does. A swap leaves
an exchangeable prior as it was, and its likelihood ratio costs one pass over the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from credo.compiler import Kernel
from credo.compiler.jit import call_kernel, entry, mask_loops, pointer_to, uniform
from credo.compiler.kernel import Workspace
from credo.errors import quoted
from credo.graph import Array, constant
from credo.planner import Coordinates
from credo.planner.reparam.exchangeable import Exchangeable

#: What a swap costs beside its likelihood, in units of `Kernel.work`: fixed, and for each row.
_SWAP_WORK, _ROW_WORK = 1500, 12
#: A coefficient is offered so many places in a row, since choosing one is as dear as an offer.
_OFFERS = 8
#: For each offer of a place at random, about so many go to those that warm-up found in use.
_FAVOUR = 2


class State(NamedTuple):
    #: The coefficients keep their order here, and change only their signs.
    b: Array
    product: Array
    #: The predictor that each coefficient is with, and the coefficient that each predictor has.
    places: Array
    holders: Array


class Proposal(NamedTuple):
    #: The cumulative weights by which a coefficient is chosen.
    edges: Array
    #: The list from which its new place is drawn, and how often each place is in that.
    targets: Array
    counts: Array
    may_flip: bool


@entry
def swap(
    address: int,
    table: Array,
    inputs: Array,
    columns: Array,
    state: State,
    proposal: Proposal,
    attempts: int,
    rng: Generator,
) -> float:
    """Returns the gain in log likelihood. That kernel's `inputs` start with the product."""
    (b, product, places, holders), (edges, targets, counts, may_flip) = state, proposal
    trial, arguments = pointer_to(inputs), pointer_to(table)
    start = current = call_kernel(address, trial, trial, arguments)
    for _ in range(attempts):
        one, high, level = 0, len(b) - 1, uniform(rng) * edges[-1]
        while one < high:
            middle = (one + high) >> 1
            one, high = (middle + 1, high) if edges[middle] <= level else (one, middle)
        for _ in range(_OFFERS):
            here, there = places[one], targets[int(uniform(rng) * len(targets))]
            other, x, y = holders[there], pointer_to(columns[here]), pointer_to(columns[there])
            overlap = 0.0
            for row in range(len(product)):
                overlap += x[row] * y[row]
            sign = -1.0 if may_flip and overlap < 0 else 1.0
            to_x, to_y = sign * b[other] - b[one], sign * b[one] - b[other]
            for row in range(len(product)):
                trial[row] = product[row] + to_x * x[row] + to_y * y[row]
            proposed = call_kernel(address, trial, trial, arguments)
            ratio = math.exp(proposed - current) * counts[here] / counts[there]
            if one != other and uniform(rng) < ratio:
                current, b[one], b[other] = proposed, sign * b[one], sign * b[other]
                places[one], places[other], holders[there], holders[here] = there, here, one, other
                for row in range(len(product)):
                    product[row] = trial[row]
    return mask_loops(current - start)


class Swaps:
    """`plain` maps rows of the sampler's coordinates to plain ones, and keeps the local ones."""

    def __init__(
        self, found: Exchangeable, coordinates: Coordinates, plain: Callable[[Array], Array]
    ) -> None:
        self._found, self._plain = found, plain
        at = {leaf: x.ravel() for leaf, x in coordinates.split(np.arange(coordinates.size)).items()}
        self._at = np.array([at[leaf] for leaf in found.leaves])
        self._is_signed = np.array([[leaf is found.signed] for leaf in found.leaves])
        self._likelihood = Kernel([*found.products, *coordinates.free], found.log_likelihood, [])
        self._coefficients = Kernel(coordinates.free, constant(0.0), [found.coefficients])
        self._work = self._likelihood.work + _SWAP_WORK + _ROW_WORK * found.columns.shape[1]
        self._chances = np.full(len(found.units), 1 / len(found.units))
        self._targets = np.arange(len(found.units))

    def describe(self) -> str:
        names = quoted(leaf.attrs["name"] for leaf in self._found.leaves)
        return f"Between transitions, Metropolis moves swap entries of {names} between predictors."

    def adapt(self, points: Array) -> None:
        """Propose more often the places that hold large coefficients in these draws."""
        space, size = self._coefficients.workspace(), len(self._chances)
        shares = np.square([self._read(x, space) for x in self._plain(points)])
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(shares / shares.sum(axis=1, keepdims=True)).mean(axis=0)
        self._chances = (self._chances + shares) / 2
        self._targets = np.arange(size).repeat(1 + (_FAVOUR * size * self._chances).astype(int))

    def mover(self, density: Workspace, rng: Generator) -> Callable[[Array, float], Array]:
        """For one chain, a function that spends so much work on swaps from a point."""
        found, size = self._found, len(self._chances)
        likelihood, coefficients = self._likelihood.workspace(), self._coefficients.workspace()

        def move(x: Array, work: float) -> Array:
            [plain], gradient = self._plain(x[None]), np.empty_like(x)
            before = self._read(plain, coefficients)
            # The chance of being chosen travels with a coefficient, so it cancels in the ratio.
            edges = np.cumsum(np.square(before))
            if not 0 < edges[-1] < math.inf:
                return x
            b, product = before.copy(), before @ found.columns
            state = State(b, product, np.arange(size), np.arange(size))
            proposal = Proposal(
                edges, self._targets, np.bincount(self._targets), found.signed is not None
            )
            gain = swap(
                likelihood.address, likelihood.table, np.concatenate([product, plain]),
                found.columns, state, proposal, int(work / self._work / _OFFERS) + 1, rng,
            )  # fmt: skip
            moved, own = x.copy(), x[self._at]
            moved[self._at] = np.where(self._is_signed & (b != before), -own, own)[:, state.holders]
            # Delayed acceptance keeps it exact even where the symmetry fails.
            after = self._read(self._plain(moved[None])[0], coefficients)
            excess = density(moved, gradient) - density(x, gradient) - gain
            as_assumed = np.allclose(after, b[state.holders], 1e-9, 0)
            return moved if as_assumed and excess > -rng.exponential() else x

        return move

    def _read(self, plain: Array, space: Workspace) -> Array:
        space(plain, b := np.empty(len(self._chances)))
        return b / self._found.units
