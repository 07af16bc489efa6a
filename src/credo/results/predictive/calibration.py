"""Whether predicted probabilities come true as often as they should."""

from __future__ import annotations

import numpy as np

from credo.graph import Array

_MOST_BINS, _TRIALS_PER_BIN = 10, 15


def calibration_curve(
    predicted: Array, trials: Array, observed: Array, replicates: Array, prob: float
) -> dict[str, Array]:
    """Shares of successes in bins of the `predicted` probability, with the replicates' interval."""
    bins = equal_bins(predicted, int(np.clip(trials.sum() // _TRIALS_PER_BIN, 2, _MOST_BINS)))
    sizes = np.bincount(bins, trials)

    def shares(successes: Array) -> Array:
        return np.bincount(bins, successes) / np.maximum(sizes, 1)

    low, high = np.quantile([*map(shares, replicates)], [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    columns = {"predicted": shares(predicted * trials), "observed": shares(observed)}
    return columns | {"lower": low, "upper": high, "trials": sizes.astype(int)}


def equal_bins(x: Array, count: int) -> Array:
    """Each value's bin, among up to `count` with about equally many. Ties stay together."""
    if len(distinct := np.unique(x)) <= count:
        return np.searchsorted(distinct, x)
    edges = np.quantile(x, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
