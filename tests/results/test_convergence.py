import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from credo.results.chains.convergence import convergence
from credo.results.chains.sorting import sorted_columns


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (3, 101), (2, 9)])
def test_diagnostics_equal_arviz(chains, length):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((7, chains, length))
    series = np.array(
        [
            lfilter([1], [1, -r], e)
            for r, e in zip([0, 0.9, -0.6, 0.99, 0, 0, 0.5], noise, strict=True)
        ]
    )
    series[4, 0] += 2  # One chain elsewhere.
    series[5, 0] *= 4  # One chain wider, which only the folded R-hat sees.
    series[6] = np.round(series[6])  # Ties.

    found = convergence(np.moveaxis(series, 0, -1))

    assert_allclose(found.rhat, array_stats.rhat(series), rtol=1e-9)
    assert_allclose(found.ess_bulk, array_stats.ess(series, method="bulk"), rtol=1e-9)
    assert_allclose(found.ess_mean, array_stats.ess(series, method="mean"), rtol=1e-9)
    assert_allclose(
        found.ess_tail, array_stats.ess(series, method="tail", prob=(0.05, 0.95)), rtol=1e-9
    )


@pytest.mark.parametrize("width", [1, 40])
def test_columns_are_sorted_whatever_their_tails_and_ties(width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 6, width))
    x[:, 1], x[:, 2], x[:, 3] = np.exp(30 * x[:, 1]), x[:, 2].round(), 1.0
    x[7, 4], x[9, 5] = np.inf, np.nan
    for columns in (x.reshape(500, -1), x[:, :, 0], x.reshape(500, -1)[:, 1:-1]):
        block, orders = sorted_columns(columns, 1, columns.shape[1])
        found = np.take_along_axis(block, orders, axis=1)
        np.testing.assert_array_equal(found, np.sort(columns[:, 1:].T))
