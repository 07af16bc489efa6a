"""Frequency weights equal repeated rows, and an interval has its probability, on every route."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import credo as cr

RNG = np.random.default_rng(3)
N = 240
X, G = RNG.normal(size=N).round(1), np.arange(N) % 30
W = RNG.integers(0, 4, N)
Y = (1 + X + RNG.normal(size=30)[G] + RNG.normal(size=N)).round(1)
K = RNG.poisson(np.exp(0.5 + 0.3 * X))


def rate(m, x, g):
    return cr.Poisson(m.param("b", cr.Gamma(2, 1)) * np.exp(0.3 * x))


def line(m, x, g):
    return cr.Normal(m.param("a", cr.Normal(0, 3)) + m.param("b", cr.Normal(0, 3)) * x, 1.3)


def noisy_line(m, x, g):
    mean = m.param("a", cr.Normal(0, 3)) + m.param("b", cr.Normal(0, 3)) * x
    return cr.Normal(mean, m.param("sigma", cr.HalfNormal(2)))


def groups(m, x, g):
    u = m.param("u", cr.Normal(0, m.param("b", cr.HalfNormal(2))), shape=30)
    return cr.Normal(u[g] + x, m.param("sigma", cr.HalfNormal(2)))


def loglinear(m, x, g):
    return cr.Poisson(np.exp(0.5 + m.param("b", cr.Normal(0, 1)) * x))


def model(likelihood, y, rows=slice(None), weights=None):
    m = cr.Model(coords={"g": range(30)})
    dist = likelihood(m, m.data("x", X[rows]), m.index("g", G[rows]))
    m.observe("y", dist, y[rows], weights=None if weights is None else weights[rows])
    return m


REPEATED = np.repeat(np.arange(N), W)
CASES = [
    (rate, K, "exact"),
    (line, Y, "exact"),
    (noisy_line, Y, "quadrature"),
    (groups, Y, "quadrature"),
    (loglinear, K, "quadrature"),
]


@pytest.mark.parametrize(("likelihood", "y", "route"), CASES)
def test_weights_equal_repeated_rows(likelihood, y, route):
    weighted, repeated = (
        cr.fit(model(likelihood, y, weights=W)),
        cr.fit(model(likelihood, y, REPEATED)),
    )
    assert weighted.method == repeated.method == route
    assert not weighted.diagnostics.cautions
    for summary in ("mean", "std"):
        assert_allclose(getattr(weighted["b"], summary)(), getattr(repeated["b"], summary)(), 1e-5)
    assert_allclose(weighted.log_evidence().value, repeated.log_evidence().value, atol=1e-4)
    mine, theirs = weighted.loo(), repeated.loo()
    assert_allclose([mine.elpd, mine.se], [theirs.elpd, theirs.se], 1e-5)


@pytest.mark.parametrize(("likelihood", "y"), [(rate, K), (noisy_line, Y)])
def test_weighted_rows_can_be_saved_and_added_to(likelihood, y, tmp_path):
    cr.fit(model(likelihood, y, slice(100), W)).save(tmp_path / "fit")
    first, later = cr.load(tmp_path / "fit"), {"x": X[100:], "g": G[100:], "y": y[100:]}
    with pytest.raises(cr.DataError, match="'y weights'"):
        first.update(later)
    whole = cr.fit(model(likelihood, y, REPEATED))
    assert_allclose(first.update(later | {"y weights": W[100:]})["b"].std(), whole["b"].std(), 1e-5)
    assert first.predict({"x": [0.0], "g": [1]})["y"].shape == (1,)


@pytest.mark.parametrize(("likelihood", "y"), [(rate, K), (noisy_line, Y), (loglinear, K)])
def test_weights_in_dask(likelihood, y):
    x, values, weights = (da.from_array(each, 100) for each in (X, y, W / 2))
    m = cr.Model()
    m.observe("y", likelihood(m, m.data("x", x), None), values, weights=weights)
    method = "laplace" if likelihood is loglinear else "auto"
    post, local = cr.fit(m, method), cr.fit(model(likelihood, y, weights=W / 2), method)
    assert_allclose(post["b"].std(), local["b"].std(), 1e-4)
    assert all("design-based" in each.diagnostics.cautions[-1] for each in (post, local))


def test_coordinate_ascent_counts_weights():
    method = cr.VI(family="conjugate")
    weighted = cr.fit(model(line, Y, weights=W), method, seed=1)
    repeated = cr.fit(model(line, Y, REPEATED), method, seed=1)
    assert_allclose(weighted["b"].std(), repeated["b"].std(), 1e-6)


def test_a_light_row_is_left_out_whole():
    y, weights = np.array([3, 1, 4, 2, 5]), np.array([0.5, 1, 2, 0.3, 1.5])
    m = cr.Model()
    m.observe("y", cr.Poisson(m.param("rate", cr.Gamma(8, 3))), y, weights=weights)
    share = np.minimum(weights, 1)
    a, b = 8 + weights @ y - share * y, 3 + weights.sum() - share
    found = cr.fit(m, draws=20_000, seed=1).loo()
    assert_allclose(found.pointwise, stats.nbinom.logpmf(y, a, b / (b + 1)), atol=0.01)


def test_weights_decide_whether_flat_priors_are_proper():
    def two_values(weights):
        m = cr.Model()
        dist = cr.Normal(m.param("mu", cr.Flat()), m.param("sigma", cr.HalfFlat()))
        m.observe("y", dist, [1.0, 2.0], weights=weights)
        return m

    assert_allclose(cr.fit(two_values([10, 10]))["mu"].mean(), 1.5)
    with pytest.raises(cr.ImproperPosteriorError):
        cr.fit(two_values([1, 1]))


def test_an_interval_has_its_probability():
    low, high = np.array([0.0, 1, 2, 0.5, 3, 1, 1]), np.array([1, 2.5, np.nan, 0, 0, np.inf, 1.5])
    flags = np.array([2, 2, 0, -1, 1, 2, 2])
    m = cr.Model()
    rate = m.param("rate", cr.Gamma(2, 1))
    m.observe("t", cr.Exponential(rate), low, censored=flags, upper=high)

    def joint(r):
        law = stats.expon(scale=1 / r)
        between = (law.cdf(high) - law.cdf(low))[flags == 2].prod()
        return stats.gamma.pdf(r, 2) * between * law.pdf(2) * law.cdf(0.5) * law.sf(3)

    evidence = integrate.quad(joint, 0, 20, epsabs=0)[0]
    post = cr.fit(m)
    assert_allclose(post.log_evidence().value, np.log(evidence), atol=1e-6)
    assert np.isfinite(m.gradient({"rate": 0.7})["rate"])
    more = post.update({"t": [1.0], "t upper": [2.0]}, censored={"t": [2]})
    added = integrate.quad(lambda r: joint(r) * (np.exp(-r) - np.exp(-2 * r)), 0, 20, epsabs=0)[0]
    assert_allclose(more.log_evidence().value, np.log(added), atol=1e-6)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"weights": [1, -1]}, "0 or more: row 1"),
        ({"weights": [1, np.nan]}, "row 1"),
        ({"weights": [1, 2, 3]}, "shape"),
        ({"censored": [0, 2]}, "`upper`.*row 1"),
        ({"censored": [2, 0], "upper": [0.5, 3]}, "`upper`.*row 0"),
        ({"upper": [2, 3]}, "needs `censored`"),
    ],
)
def test_mistakes_are_named(how, message):
    m = cr.Model()
    with pytest.raises(cr.CredoError, match=message):
        m.observe("y", cr.Normal(m.param("mu", cr.Normal(0, 1)), 1), [1.0, 2.0], **how)
