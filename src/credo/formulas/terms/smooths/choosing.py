"""Choose the bases of a linear predictor's smooths, by backfitting their pilot fits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from credo.formulas.bases import Cells, Smoothed
from credo.formulas.terms.base import Scope
from credo.graph import Array


def backfit(
    smooths: Sequence[tuple[Cells, Callable[[], Smoothed]]],
    values: Array,
    weights: Array,
    scope: Scope,
) -> tuple[list[Smoothed], Array]:
    """Each smooth's choice for what the other terms leave of `values`, and what all leave."""
    fixed = np.ones((len(values), 1)) if scope.fixed is None else scope.fixed.matrix
    sizes = np.sqrt(weights @ fixed**2)
    fixed = fixed / np.where(sizes > 0, sizes, 1)
    inverse = np.linalg.pinv(fixed.T * weights @ fixed, hermitian=True)
    residuals, parts = values, [np.zeros(len(values))] * len(smooths)
    fits: list[Smoothed] = []
    for _ in range(1 if len(smooths) == fixed.shape[1] == 1 and not scope.groups else 2):
        residuals, fits = residuals - fixed @ (inverse @ (weights * residuals @ fixed)), []
        for at, (cells, choose) in enumerate(smooths):
            cells.observe(residuals := residuals + parts[at])
            fits.append(choose())
            parts[at] = cells.on_rows(fits[-1])
            residuals = residuals - parts[at]
        for codes in scope.groups:
            sums, totals = np.bincount(codes, weights * residuals), np.bincount(codes, weights)
            # One more row's weight keeps small groups from taking up all the noise.
            residuals = residuals - (sums / (totals + (weights.mean() or 1)))[codes]
    return fits, residuals


def log_residuals(scope: Scope) -> tuple[Array, Array] | None:
    """A rough value of the log dispersion in each observed row of a mean, and its weight."""
    values, weights = scope.scale.working()
    residuals = scope.residuals[0] if scope.residuals else backfit([], values, weights, scope)[1]
    sizes, weights = abs(residuals[scope.scale.observed]), weights[scope.scale.observed]
    # The floor keeps rows that happen to lie on the fit from dominating.
    floor = np.quantile(sizes, 0.1)
    return (np.log(sizes + floor), weights) if floor > 0 else None
