"""The answers of a marginal that only draws can give."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from credo.graph import Array
from credo.graph.flat import flat_positions
from credo.numerics.norms import power_of_two
from credo.results.marginals import smoothing
from credo.results.marginals.regions import Pieces, likeliest_values

#: A variance needs a tail index under a half. The margin is for noise in its estimate.
_HEAVY_INDEX, _FEWEST_FOR_A_TAIL = 0.6, 1000
_BLOCK_ENTRIES = 2**20


class Empirical:
    """Entrywise answers from `rows`, one draw in each. It has the methods of `Analytic`."""

    def __init__(self, rows: Array) -> None:
        self.rows: Array = np.asarray(rows, float)
        self.shape = rows.shape[1:]

    @functools.cached_property
    def discrete(self) -> bool:
        # The first draw settles it for most continuous quantities.
        return all(
            np.all((x == np.floor(x)) & (abs(x) < 2**52)) for x in (self.rows[:1], self.rows)
        )

    def entry(self, at: tuple[int, ...]) -> Empirical:
        return Empirical(np.moveaxis(self.rows, 0, -1)[at])

    def _blocks(self) -> list[Empirical]:
        """Runs of entries along their first axis, so that working copies stay small."""
        count = min(self.rows.size // _BLOCK_ENTRIES, self.shape[0]) if self.shape else 1
        if count < 2:
            return [self]
        return [Empirical(part) for part in np.array_split(self.rows, count, axis=1)]

    def mean(self) -> Array:
        mean = self.rows.mean(axis=0)
        return mean if np.isfinite(mean).all() else (self.rows / len(self.rows)).sum(axis=0)

    def var(self) -> Array:
        return self.std() ** 2

    def std(self) -> Array:
        if len(self.rows) == 1:
            return np.full(self.shape, np.nan)
        found = [block._std() for block in self._blocks()]
        return np.concatenate(found) if self.shape else found[0]

    def _std(self) -> Array:
        # The unit keeps squares in range, and the shift leaves a constant no spread at all.
        unit = power_of_two(np.maximum(self.rows.max(axis=0), -self.rows.min(axis=0)))
        scaled = self.rows / unit
        scaled -= scaled[0].copy()
        return scaled.std(axis=0, ddof=1) * unit

    def has_heavy_tail(self) -> Array:
        """Whether the farthest draws thin out too slowly for a variance, by Hill's estimate."""
        columns = self._sorted_columns()
        count = int(3 * math.sqrt(len(self.rows)))
        if len(self.rows) < _FEWEST_FOR_A_TAIL:
            return np.zeros(self.shape, bool)
        distances = abs(columns - columns[:, len(self.rows) // 2, None])
        logs = np.log(np.partition(distances, -count - 1, axis=1)[:, -count - 1 :])
        index = logs[:, 1:].mean(axis=1) - logs[:, 0]
        return (np.isfinite(index) & (index > _HEAVY_INDEX)).reshape(self.shape)

    def quantile(self, q: Array) -> Array:
        """The least value that reaches q if the draws are whole, and otherwise interpolated."""
        found = [block._quantile(q, self.discrete) for block in self._blocks()]
        return np.concatenate(found, q.ndim) if self.shape else found[0]

    def _quantile(self, q: Array, discrete: bool) -> Array:
        columns, count = self._sorted_columns(), len(self.rows)
        if discrete:
            found = columns[:, np.maximum(np.ceil(q * count - 1e-9) - 1, 0).astype(int)]
        else:
            place = q * (count - 1)
            low, high = (columns[:, side(place).astype(int)] for side in (np.floor, np.ceil))
            found = np.where(low == high, low, (1 - place % 1) * low + place % 1 * high)
        found = np.where(np.isnan(columns[:, -1]), np.nan, np.moveaxis(found, 0, -1))
        return found.reshape(q.shape + self.shape)

    def cdf(self, x: Array) -> Array:
        share = self._at(x, lambda draws, x: np.searchsorted(draws, x, "right") / len(draws))
        return np.where(np.isnan(x), np.nan, share)

    def pdf(self, x: Array) -> Array:
        return self._at(x, _share_equal if self.discrete else smoothing.density)

    def _at(self, x: Array, answer: Callable[[Array, Array], Array]) -> Array:
        """`answer(sorted draws, points)` for each entry, with `x` broadcast against the entries."""
        shape = np.broadcast_shapes(x.shape, self.shape)
        entries = np.broadcast_to(flat_positions(self.shape), shape)
        order = np.argsort(entries, axis=None, kind="stable")
        columns, out = self._sorted_columns(), np.empty(order.size)
        points = np.broadcast_to(x, shape).ravel()
        for column, own in zip(
            columns, order.reshape(len(columns), order.size // max(len(columns), 1)), strict=True
        ):
            out[own] = answer(column, points[own])
        return out.reshape(shape)

    def _sorted_columns(self) -> Array:
        columns = np.array(self.rows.reshape(len(self.rows), math.prod(self.shape)).T, order="C")
        columns.sort()
        return columns

    def mode(self) -> tuple[Array, Array]:
        """The mode, and whether it is on a boundary."""
        discrete = self.discrete
        found = np.reshape(
            [smoothing.mode(column, discrete) for column in self._sorted_columns()], (-1, 2)
        )
        return found[:, 0].reshape(self.shape), found[:, 1].reshape(self.shape) > 0

    def highest_density(self, prob: float) -> tuple[Array, Array] | Pieces:
        """The ends of each entry's shortest interval, or a scalar's several pieces."""
        if self.discrete and not self.shape:
            values, masses = self.points()
            pieces = likeliest_values(values, masses, prob)
            # Gaps between values that were each seen a few times are noise.
            if len(pieces) == 1 or len(values) ** 2 < len(self.rows) / 4:
                return pieces
        columns = self._sorted_columns()
        if not self.shape and len(pieces := smoothing.separate_pieces(columns[0], prob)) > 1:
            return pieces
        length = columns.shape[1]
        span = max(math.ceil(prob * length) - 1, 0)
        first = np.argmin(columns[:, span:] - columns[:, : length - span], axis=1)
        each = np.arange(len(columns))
        low, high = columns[each, first], columns[each, first + span]
        return low.reshape(self.shape), high.reshape(self.shape)

    def points(self) -> tuple[Array, Array]:
        """Values of a scalar, and weights that sum to 1."""
        values, counts = np.unique(self.rows, return_counts=True)
        return values, counts / len(self.rows)

    def expect(self, function: Callable[[Array], Array], kink: float) -> float:
        return float(function(self.rows).mean())


def _share_equal(draws: Array, x: Array) -> Array:
    return (np.searchsorted(draws, x, "right") - np.searchsorted(draws, x, "left")) / len(draws)
