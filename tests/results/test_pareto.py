import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose

from credo.results.weighting.pareto import harmonic_mean, k_limit, pareto_smooth


@pytest.mark.parametrize(("draws", "efficiency"), [(40, 1.0), (200, 1.0), (4000, 1.0), (999, 0.4)])
def test_weights_and_k_equal_arviz(draws, efficiency):
    rng = np.random.default_rng(draws)
    ratios = rng.standard_t(6, (draws, 8)) * np.geomspace(0.01, 6, 8) + 1e3
    weights, k = zip(*map(pareto_smooth, ratios.T), strict=True)
    their_weights, their_k = array_stats.psislw(-ratios, axis=0)
    assert_allclose(k, their_k, atol=1e-9)
    assert_allclose(weights, their_weights, atol=1e-9)

    means, k = harmonic_mean(-ratios, efficiency)
    their_weights, their_k = array_stats.psislw(-ratios, r_eff=efficiency, axis=0)
    assert_allclose(k, their_k, atol=1e-9)
    assert_allclose(means, np.logaddexp.reduce(their_weights - ratios.T, axis=1), atol=1e-9)


@pytest.mark.parametrize("shape", [0.2, 0.5, 0.9])
def test_k_is_the_shape_of_a_pareto_tail(shape):
    _, k = pareto_smooth(np.random.default_rng(0).exponential(shape, 100_000))
    assert abs(k - shape) < 4 * (1 + shape) / np.sqrt(948)


def test_degenerate_ratios():
    ratios = np.random.default_rng(0).normal(size=(1000, 6))
    ratios[:, 1], ratios[0, 2], ratios[0, 3], ratios[:9, 4] = 7.0, np.nan, 1e4, -np.inf
    ratios[0, 5] = np.inf
    weights, k = map(np.array, zip(*map(pareto_smooth, ratios.T), strict=True))
    assert k[1] == -np.inf and (k[[2, 3, 5]] > 0.7).all() and k[4] < 0.7
    assert_allclose(np.exp(weights[[0, 1, 3, 4]]).sum(axis=1), 1)


def test_few_draws_are_never_trusted():
    assert pareto_smooth(np.arange(20.0))[1] == np.inf
    assert (k_limit(100), k_limit(4000)) == (0.5, 0.7)
