"""Leave-one-out against refits, whose evidence ratios are the same quantity, and against ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import stats

import credo as cr
from credo.results.comparison.pointwise import log_likelihood

X = np.array([-1.0, 0, 0.5, 1, 2, 3])
Y = np.array([-0.8, 0.4, 0.1, 1.9, 1.5, 4.0])
COUNTS = np.array([1.0, 0, 2, 5, 3, 1])
GROUP = np.array([0, 0, 1, 1, 1, 2])


def through_the_origin(m):
    return cr.Normal(m.param("b", cr.Normal(0, 2)) * X, 1 + X**2)


def unknown_variance(m):
    s = np.sqrt(m.param("v", cr.InverseGamma(2, 3)))
    return cr.Normal(m.param("a", cr.Normal(0, s)) + m.param("b", cr.Normal(0, 2 * s)) * X, s)


def hierarchy(m):
    u = m.param(
        "u", cr.Normal(m.param("mu", cr.Normal(0, 3)), m.param("tau", cr.HalfNormal(2))), shape=3
    )
    return cr.Normal(u[GROUP], 0.7)


def rates(m):
    return cr.Poisson((2 + X) * m.param("r", cr.Gamma(2, 1), shape=3)[GROUP])


def pooled_rates(m):
    return cr.Poisson(m.param("r", cr.Gamma(2, m.param("b", cr.Gamma(3, 2))), shape=6))


def two_kinds(m):
    kind = m.param("kind", cr.Bernoulli(0.3), shape=6)
    return cr.Normal(kind * m.param("b", cr.StudentT(5)), 1)


MODELS = {
    "kinds": (two_kinds, Y, "quadrature"),
    "origin": (through_the_origin, Y, "exact"),
    "student": (unknown_variance, Y, "exact"),
    "variance": (lambda m: cr.Normal(X, m.param("t", cr.Gamma(2, 1)) ** -0.5), Y, "exact"),
    "rates": (rates, COUNTS, "exact"),
    "trials": (lambda m: cr.Binomial(7, 1 - m.param("p", cr.Beta(2, 3))), COUNTS, "exact"),
    "labels": (
        lambda m: cr.Categorical(m.param("p", cr.Dirichlet(np.arange(1.0, 7)))),
        COUNTS,
        "exact",
    ),
    "nothing": (lambda m: cr.Poisson(2.0), COUNTS, "exact"),
    "hierarchy": (hierarchy, Y, "quadrature"),
    "pooled": (pooled_rates, COUNTS, "quadrature"),
    "robust": (
        lambda m: cr.StudentT(4, mu=m.param("b", cr.Normal(0, 1)) * X, sigma=1),
        Y,
        "quadrature",
    ),
}


def fit(likelihood, y, method="auto", censored=None):
    m = cr.Model()
    m.observe("y", likelihood(m), y, censored=censored)
    return cr.fit(m, method, seed=1)


def by_refits(likelihood, y, censored=None):
    def evidence(values):
        return fit(likelihood, values, censored=censored).log_evidence().value

    rows = np.arange(len(y))
    return evidence(y) - np.array([evidence(np.where(rows == at, np.nan, y)) for at in rows])


@pytest.mark.parametrize("name", MODELS)
def test_exact_answers_equal_refits(name):
    likelihood, y, route = MODELS[name]
    post = fit(likelihood, y)
    found, expected = post.loo(), by_refits(likelihood, y)
    assert (post.method, found.method) == (route, "exact")
    assert_allclose(found.pointwise, expected, rtol=1e-9 if route == "exact" else 1e-6)
    assert found.elpd == pytest.approx(expected.sum())
    assert not found.pareto_k.any()


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_censored_and_missing_rows(method):
    def waits(m):
        return cr.Exponential(m.param("r", cr.Gamma(20, 20)))

    y, flags = np.array([0.5, np.nan, 1.0, 0.2, 1.5]), [0, 0, 1, 0, 1]
    post, expected = fit(waits, y, method, flags), by_refits(waits, y, flags)
    found = post.loo()
    assert np.isnan(found.pointwise[1])
    terms = log_likelihood(post.joint["y"], post.values, 4000)[:, found.used]
    ratios = np.exp(-terms).T.reshape(4, 4, 1000)
    error = array_stats.mcse(ratios, method="mean") / ratios.mean(axis=(1, 2))
    bound = 1e-12 if method == "auto" else 4 * error
    assert np.all(abs(found.pointwise - expected)[found.used] < bound)
    assert found.elpd == pytest.approx(np.nansum(found.pointwise))


def test_agreement_with_arviz():
    rng = np.random.default_rng(1)
    x, m = rng.normal(size=600), cr.Model()
    y = x + rng.standard_t(4, 600)
    b, s = m.param("b", cr.Normal(0, 1)), m.param("s", cr.HalfNormal(1))
    m.observe("y", cr.Normal(b * x, s), y)
    post = cr.fit(m, "nuts", rewrite=False, seed=1)
    b, s = post["b"].draws, post["s"].draws
    terms = stats.norm.logpdf(y[:, None, None], b * x[:, None, None], s)
    efficiency = array_stats.ess(np.stack([b, s]), method="mean").mean() / 4000
    expected, k, _ = array_stats.loo(terms, r_eff=efficiency)
    found = post.loo()
    assert_allclose(found.pointwise, expected, rtol=1e-6)
    assert_allclose(found.pareto_k, k, atol=0.01)
    assert found.se == pytest.approx(np.sqrt(600) * expected.std())


def test_an_approximation_and_an_update():
    exact = fit(through_the_origin, Y).loo().pointwise
    assert_allclose(fit(through_the_origin, Y, "laplace").loo().pointwise, exact, rtol=0.02)
    m = cr.Model()
    x = m.data("x", X[:4])
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 2)) * x, 1 + x**2), Y[:4])
    assert_allclose(cr.fit(m).update({"x": X[4:], "y": Y[4:]}).loo().pointwise, exact)


def test_what_weighting_cannot_do_is_said():
    with pytest.warns(cr.InferenceWarning, match="range of 'y'"):
        fit(lambda m: cr.Uniform(0, m.param("t", cr.Exponential(0.01))), [310, 740, 95]).loo()
    with pytest.raises(cr.ModelError, match="one event"):
        fit(lambda m: cr.GaussianRandomWalk(m.param("d", cr.Normal(0, 1))), Y).loo()
    m = cr.Model()
    m.factor("custom", -(m.param("b", cr.Normal(0, 1)) ** 2))
    with pytest.raises(cr.ModelError, match="'custom'"):
        cr.fit(m).loo()


def test_compare():
    fits = {"origin": fit(through_the_origin, Y), "student": fit(unknown_variance, Y)}
    gap = by_refits(through_the_origin, Y) - by_refits(unknown_variance, Y)
    table = cr.compare(fits)
    assert list(table.index) == ["student", "origin"]
    assert_allclose(table["elpd_diff"], [0, gap.sum()])
    assert_allclose(table["dse"], [0, np.sqrt(6) * gap.std()])
    with pytest.raises(cr.DataError, match=r"'origin' used 6 .* 'fewer' used 5"):
        cr.compare(fits | {"fewer": fit(unknown_variance, np.r_[np.nan, Y[1:]])})
    with pytest.raises(cr.DataError, match="same order"):
        cr.compare(fits | {"reversed": fit(unknown_variance, Y[::-1])})


def test_empirical_bayes_does_not_win_a_comparison_unremarked():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("mean", cr.Normal(0, 5)), 1), Y)
    fits = {"full": cr.fit(m), "tuned": cr.empirical_bayes(m, ["mean"])}
    with pytest.warns(cr.InferenceWarning, match="flatters"):
        assert cr.compare(fits)["reliable"].to_dict() == {"tuned": False, "full": True}


def test_many_rows_on_a_grid_are_exact_and_agree_with_refitting():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=2999), 40.0)  # The last row moves the posterior.
    y = np.append(rng.random(2999) < 1 / (1 + np.exp(-0.3 * x[:-1])), False)

    def fitted(rows):
        m = cr.Model()
        line = m.param("a", cr.Normal(0, 2)) + m.param("b", cr.Normal(0, 2)) * m.data("x", x[rows])
        m.observe("y", cr.Bernoulli(logit_p=line), y[rows])
        return cr.fit(m, seed=1)

    post = fitted(slice(None))
    found = post.loo()
    assert (post.method, found.method) == ("quadrature", "exact")
    for row in (0, 2999):
        without = fitted(np.arange(3000) != row).log_evidence().value
        assert found.pointwise[row] == pytest.approx(post.log_evidence().value - without, abs=1e-5)


def test_after_keep_it_names_what_was_left_out():
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 1)), m.param("b", cr.HalfNormal(1))
    m.observe("y", cr.StudentT(4, a, b), [0.1, 0.5, -0.7])
    post = cr.fit(m, "nuts", seed=1, keep="a")
    with pytest.raises(cr.ModelError, match=r"Leave-one-out needs .* keep=.* left out 'b'"):
        post.loo()
    assert post.update({"y": [0.2]}).diagnostics.rows_used == 4
