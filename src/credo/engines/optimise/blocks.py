"""Split a density's latent coordinates into blocks that are independent given the others."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from credo.graph import Array, BatchEvaluator, Node, gradient, total, variable
from credo.graph.flat import unflatten
from credo.graph.ops import elementwise as ew
from credo.graph.summation import summands

#: A chain of dependence with more links than this is taken to join everything.
_LONGEST_CHAIN = 8
_MOST_HESSIAN_ENTRIES = 10**6


class _Summands:
    """Each entry of each term of a log density, at rows of points."""

    def __init__(self, free: Sequence[Node], terms: Sequence[Node]) -> None:
        terms = [part for term in terms for part in summands(term)]
        self.size, self._free = sum(term.size for term in terms), free
        self._weights = [variable("weight", term.shape) for term in terms]
        weighted = total(map(ew.times, self._weights, terms))
        self._values = BatchEvaluator(terms, free)
        self._gradients = BatchEvaluator(gradient(weighted, free), [*free, *self._weights])

    def values(self, points: Array) -> Array:
        return _side_by_side(self._values(unflatten(points, self._free), len(points)))

    def gradients(self, points: Array, weights: Array) -> Array:
        """Of the entries' weighted sum."""
        given = unflatten(points, self._free) | unflatten(weights, self._weights)
        return _side_by_side(self._gradients(given, len(points)))


def _side_by_side(arrays: list[Array]) -> Array:
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


class LatentBlocks:
    """The latent coordinates as a (block, coordinate) array `z`.

    Smaller blocks are padded with standard normal coordinates, which integrate to 1.
    """

    def __init__(
        self, free: Sequence[Node], terms: Sequence[Node], latent: Array, x: Array
    ) -> None:
        self._terms = _Summands(free, terms)
        #: The number of entries in the density, which measures its cost, and of coordinates.
        self.entries, self.size = self._terms.size, len(x)
        coordinates, entries = _components(self._terms, latent, x)
        names, owner, sizes = np.unique(coordinates, return_inverse=True, return_counts=True)
        if len(sizes) * sizes.max() ** 2 > max(len(owner) ** 2, _MOST_HESSIAN_ENTRIES):
            names, owner, sizes = names[-1:], 0 * owner, sizes.sum(keepdims=True)
        #: The block of each entry. Those that involve no latent coordinate come after the last.
        self._block_of = np.where(entries < 0, len(names), np.searchsorted(names, entries))
        self._real = np.arange(sizes.max()) < sizes[:, None]
        self._positions = np.flatnonzero(latent)[np.argsort(owner, kind="stable")]
        self.count, self.width = self._real.shape

    def place(self, x: Array, z: Array) -> Array:
        """Whole points: `x`, with the latent coordinates of each `z`."""
        points = np.tile(x, (*z.shape[:-2], 1))
        points[..., self._positions] = z[..., self._real]
        return points

    def take(self, vectors: Array, padding: Array | float = 0.0) -> Array:
        """The latent entries of whole vectors, laid out as `z`."""
        z = np.zeros(vectors.shape[:-1] + self._real.shape) + padding
        z[..., self._real] = vectors[..., self._positions]
        return z

    def log_densities(self, x: Array, z: Array) -> Array:
        """For each `z`: each block's share of the log density, and last what belongs to none."""
        rows = self._terms.values(self.place(x, z))
        sums = np.array([np.bincount(self._block_of, row, self.count + 1) for row in rows])
        sums[:, :-1] -= 0.5 * ((z**2 + math.log(math.tau)) * ~self._real).sum(axis=-1)
        return np.where(sums < np.inf, sums, -np.inf)

    def gradients(self, x: Array, z: Array, weights: Array) -> Array:
        """For each `z`, the whole gradient of a weighted sum of its `log_densities`."""
        return self._terms.gradients(self.place(x, z), weights[:, self._block_of])


def _components(terms: _Summands, latent: Array, x: Array) -> tuple[Array, Array]:
    """Label each latent coordinate and each entry by the last coordinate that it is tied to.

    All components find their labels together, one bit at a time. An entry tied to none gets -1.
    """
    x = x + 1e-3 * np.random.default_rng(0).normal(size=len(x)) * latent
    before = terms.values(x[None])

    def entries_using(marked: Array) -> Array:
        # NaN passes through arithmetic whatever the values, and a comparison may notice the move.
        after = terms.values(np.array([np.where(marked, to, x) for to in (np.nan, 1 - x)]))
        return ~np.isclose(after, before, rtol=1e-9, atol=1e-12).all(axis=0)

    def tied_to(marked: Array) -> tuple[Array, Array] | None:
        for _ in range(_LONGEST_CHAIN):
            entries = entries_using(marked)
            used = terms.gradients(x[None], np.where(entries, np.nan, 0.0)[None])[0] != 0
            if not (used & latent & ~marked).any():
                return marked, entries
            marked = marked | (used & latent)
        return None

    involved, candidates = entries_using(latent), latent
    coordinates, entries = np.zeros(len(x), int), np.zeros(terms.size, int)
    for bit in 2 ** np.arange(len(x).bit_length())[::-1]:
        has_bit = np.arange(len(x)) & bit > 0
        if (tied := tied_to(candidates & has_bit)) is None:
            return 0 * coordinates[latent], involved - 1
        coordinates, entries = coordinates + bit * tied[0], entries + bit * tied[1]
        candidates = candidates & (has_bit | ~tied[0])
    return coordinates[latent], np.where(involved, entries, -1)
