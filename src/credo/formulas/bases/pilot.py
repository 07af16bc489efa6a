"""A rough fit of a smooth function, by penalised least squares, that says how well a basis serves.

Bases are compared by their restricted likelihood, at the best scale of their priors.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

import numpy as np

from credo.formulas.bases.base import B, Basis
from credo.graph import Array

#: By the number of predictors: how many even bins each gets, and as many again at its quantiles.
_BINS = {1: 512, 2: 24, 3: 8}
#: The ratios that are tried, of the smoothest function's prior variance to its estimate's noise.
_RATIOS = np.logspace(-2, 14, 65)
#: In standard errors.
_CLEAR_RUNS = 4
_VARIANCE_BINS = 8


@dataclass(frozen=True)
class Smoothed(Generic[B]):
    basis: B
    log_evidence: float
    #: The largest of the levels' best scales for the basis's `trial_spreads`.
    scale: float
    #: In each cell.
    values: Array


class Cells:
    """Rows with nearly the same predictors, pooled so that a fit's cost is free of their number.

    Each level has a function of its own, which `multiplier` multiplies.
    """

    def __init__(
        self, x: Array, levels: Array, multiplier: Array, weights: Array, exact: bool = False
    ) -> None:
        """`exact` says that the weights are precisions, not only in proportion to them."""
        self._exact = exact
        self._multiplier, self._row_weights, self._row_levels = multiplier, weights, levels
        self._row_x, self._cell = x, _cells(x, levels)
        own = weights * multiplier**2
        self.weights = np.bincount(self._cell, own)
        self._used = self.weights > 0
        sums = np.column_stack([np.bincount(self._cell, own * column) for column in x.T])
        self.x = sums / np.where(self._used, self.weights, 1)[:, None]
        self.levels = np.zeros(len(self.x), int)
        self.levels[self._cell] = levels
        self._counts = np.bincount(levels, weights > 0)

    @classmethod
    def of_scores(
        cls, x: Array, levels: Array, multiplier: Array, values: Array, scores: Array, least: Array
    ) -> Cells:
        """For a test of a fitted function, from the log likelihood's derivatives in its `values`.

        A row's weight is its information, `least`, or its squared score if that is more. So neither
        outliers nor a long run of zeros can pass for a pattern, whatever the family is.
        """
        weights = np.maximum(scores**2, least)
        cells = cls(x, levels, multiplier, weights, True)
        cells.observe(values + scores / np.where(weights > 0, weights, 1))
        return cells

    def steadied(self, fit: Smoothed) -> Cells:
        """With less weight at those values of a fit where its residuals are larger than usual."""
        fitted, weights = self.on_rows(fit), self._row_weights
        squares = weights * (self._row_values - fitted) ** 2
        bins = np.digitize(
            fitted, np.linspace(fitted.min(), fitted.max(), _VARIANCE_BINS + 1)[1:-1]
        )
        local = np.bincount(bins, squares) / np.maximum(np.bincount(bins, weights > 0), 1)
        variances = np.maximum(local[bins], squares.sum() / self._counts.sum() or 1)
        cells = Cells(self._row_x, self._row_levels, self._multiplier, weights / variances, True)
        cells.observe(self._row_values)
        return cells

    def observe(self, values: Array) -> None:
        """Take the response that the fits are for."""
        self._row_values, weighted = values, self._row_weights * values
        self._sums = np.bincount(self._cell, weighted * self._multiplier)
        self._squares = np.bincount(self._row_levels, weighted * values)

    def on_rows(self, fit: Smoothed) -> Array:
        return np.asarray(fit.values[self._cell] * self._multiplier)

    def leaves_pattern(self, fit: Smoothed) -> bool:
        """Whether neighbouring cells have clearly alike residuals, by a test of runs of signs."""
        order = np.lexsort([*self.x.T, self.levels])
        signs = np.sign(self._sums - self.weights * fit.values)[order[self._used[order]]]
        signs -= signs.mean()
        return bool(signs[1:] @ signs[:-1] > _CLEAR_RUNS * signs.var() * np.sqrt(len(signs)))

    def fit(self, basis: B) -> Smoothed[B]:
        columns, values = basis.columns(self.x), np.zeros(len(self.x))
        evidence, scale = 0.0, 0.0
        for level in np.unique(self.levels[self._used]):
            own = self._used & (self.levels == level)
            found = max(self._fits(basis, columns[own], own, level), key=lambda each: each[0])
            evidence, scale, values[own] = evidence + found[0], max(scale, found[1]), found[2]
        return Smoothed(basis, evidence, scale, values)

    def _fits(
        self, basis: Basis, columns: Array, own: Array, level: int
    ) -> Iterator[tuple[float, float, Array]]:
        root = np.sqrt(self.weights[own])
        response, weighted = self._sums[own] / root, columns * root[:, None]
        flat = np.linalg.qr(weighted[:, : max(basis.free, 1)])[0]
        rest = weighted[:, basis.free :] - flat @ (flat.T @ weighted[:, basis.free :])
        explained = flat.T @ response
        gram, products = rest.T @ rest, response @ rest
        total = self._squares[level]
        left, freedom = total - explained @ explained, self._counts[level] - len(explained)
        for spreads in basis.trial_spreads():
            sizes, vectors = np.linalg.eigh(gram * np.outer(spreads, spreads))
            if freedom < 2 or not left > 1e-13 * total or not sizes[-1] > 1e-20 * root @ root:
                yield 0.0, 0.0, flat @ explained / root
                continue
            scores, ratios = (products * spreads) @ vectors, _RATIOS[:, None] / sizes[-1]
            growth = 1 + ratios * np.maximum(sizes, 0)
            residuals = np.maximum(left - (ratios * scores**2 / growth).sum(axis=1), 1e-13 * total)
            misfit = residuals - left if self._exact else freedom * np.log(residuals / left)
            evidences = -(misfit + np.log(growth).sum(axis=1)) / 2
            best = int(np.argmax(evidences))
            coefficients = spreads * (vectors @ (ratios[best] * scores / growth[best]))
            scale = np.sqrt(ratios[best, 0] * residuals[best] / freedom)
            yield evidences[best], scale, (flat @ explained + rest @ coefficients) / root


def _cells(x: Array, levels: Array) -> Array:
    """Each row's cell, numbered without gaps."""
    bins, codes = _BINS[x.shape[1]], levels
    if len(x) <= (2 * bins) ** x.shape[1]:
        return np.arange(len(x))
    for column in x.T:
        ordered = np.sort(column)
        edges = np.r_[ordered[:: len(x) // bins], np.linspace(ordered[0], ordered[-1], bins)]
        codes = codes * (len(edges) + 1) + np.searchsorted(np.sort(edges), column)
    return np.asarray((np.cumsum(np.bincount(codes) > 0) - 1)[codes])
