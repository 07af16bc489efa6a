"""Questions about discrete, vector and sampled quantities, against SciPy or plain sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credo as cr


@pytest.fixture(scope="module")
def count():
    """An unknown number of trials, and its masses at 3 to 12."""
    m = cr.Model()
    n = m.param("n", cr.DiscreteUniform(3, 12))
    m.observe("y", cr.Binomial(n, 0.6), [3, 5, 4])
    values = np.arange(3, 13)
    masses = stats.binom.pmf([[3], [5], [4]], values, 0.6).prod(axis=0)
    post = cr.fit(m, seed=1)
    assert post.method == "exact"
    return post, values, masses / masses.sum()


def test_a_discrete_unknown_that_does_not_start_at_zero(count):
    post, values, masses = count
    n, oracle = post["n"], stats.rv_discrete(values=(values, masses))
    assert n.mode() == n.distribution.mode() == values[masses.argmax()]
    assert_allclose(n.cdf([2, 6, 6.5, 12]), oracle.cdf([2, 6, 6.5, 12]))
    assert_allclose(np.exp(n.distribution.log_sf(7)), oracle.sf(7))
    assert_allclose(n.distribution.entropy(), oracle.entropy())
    assert_allclose(n.expected_loss(6, lambda x, a: abs(x - a) ** 3), abs(values - 6) ** 3 @ masses)


def test_a_function_of_a_discrete_unknown(count):
    post, values, masses = count
    gap, gaps = post.derive(lambda v: (v["n"] - 7) ** 2 / 2), (values - 7) ** 2 / 2
    assert gap.exact
    assert_allclose(gap.var(), gaps**2 @ masses - (gaps @ masses) ** 2)
    assert_allclose(gap.cdf(0.5), masses[gaps <= 0.5].sum())


def test_the_covariance_of_a_dirichlet_beside_another_unknown():
    m = cr.Model()
    m.observe("k", cr.Poisson(m.param("rate", cr.Gamma(2, 1))), [3])
    m.observe("y", cr.Multinomial(9, m.param("p", cr.Dirichlet([1, 2, 3]))), [4, 0, 5])
    expected = np.zeros((4, 4))
    expected[0, 0], expected[1:, 1:] = 5 / 4, stats.dirichlet([5, 2, 8]).cov()
    assert_allclose(cr.fit(m, seed=1).cov("rate", "p"), expected, atol=1e-14)


def test_the_covariance_of_sampled_unknowns():
    cov = np.array([[4, -1.2, 0], [-1.2, 1, 0.1], [0, 0.1, 0.25]])
    m = cr.Model()
    m.param("x", cr.MvNormal(np.zeros(3), cov=cov))
    post = cr.fit(m, "nuts", rewrite=False, seed=1)
    assert_allclose(post.cov("x"), np.cov(post["x"].draws.reshape(-1, 3).T), rtol=1e-3)


def test_entries_by_mask_ellipsis_and_numpy_integer():
    a = np.arange(1.0, 7).reshape(2, 3)
    m = cr.Model()
    m.param("x", cr.Gamma(a, 1))
    x = cr.fit(m, seed=1)["x"]
    assert_allclose(x[..., np.int64(1)].mean(), a[:, 1])
    assert_allclose(x[:, np.array([True, False, True])].mean(), a[:, [0, 2]])
    assert_allclose([row.mean() for row in x], a)


def test_highest_density_regions_of_a_discrete_vector():
    m = cr.Model()
    m.param("k", cr.Poisson([0.5, 6.5]))
    low, high = cr.fit(m, seed=1)["k"].interval(0.8, kind="hdi")
    for rate, ends in zip([0.5, 6.5], zip(low, high, strict=True), strict=True):
        masses = stats.poisson.pmf(np.arange(40), rate)
        order = np.argsort(-masses)
        inside = order[: np.searchsorted(masses[order].cumsum(), 0.8) + 1]
        assert_array_equal(ends, [inside.min(), inside.max()])


def test_entries_of_a_vector_from_quadrature():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("x", cr.Laplace(0, 1), shape=2), 1), [0.5, -2.0])
    x = cr.fit(m, "quadrature", seed=1)["x"]
    grid = np.linspace(-12, 12, 48_001)
    weights = stats.laplace.pdf(grid) * stats.norm.pdf(-2, grid)
    assert x[1].exact
    assert_allclose(x[1].mean(), np.average(grid, weights=weights), rtol=1e-6)


def test_conjugate_predictions_of_a_trial_and_of_noise_with_a_known_mean():
    y = np.array([1.5, -0.3, 2.2, 0.9])
    m = cr.Model()
    m.observe("won", cr.Bernoulli(m.param("p", cr.Beta(2, 3))), [1, 1, 0, 1])
    m.observe("y", cr.Normal(1, tau=m.param("tau", cr.Gamma(3, 2)) / 4), y)
    found = cr.fit(m, seed=1).predict()
    a, b = 3 + 2, 2 + ((y - 1) ** 2).sum() / 8
    assert found["won"].exact and found["y"].exact
    assert_allclose(found["won"].mean(), 5 / 9)
    assert_allclose(found["y"].cdf(2.5), stats.t.cdf(2.5, 2 * a, 1, 2 * np.sqrt(b / a)))


def test_predicted_categories_by_group():
    m = cr.Model()
    group = m.index("group", ["a", "b", "b", "a", "b"])
    p = m.param("p", cr.Dirichlet([1, 1, 2]), dims="group")
    m.observe("y", cr.Categorical(p[group]), [0, 2, 2, 0, 1])
    found = cr.fit(m, seed=1).predict({"group": ["b", "a"]})["y"]
    assert found.exact
    assert_allclose(found.pdf([[0], [2]]), [[1 / 7, 3 / 6], [4 / 7, 2 / 6]])
