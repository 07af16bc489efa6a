import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import credo as cr
from credo.inference.frequentist import estimators


def column(table, estimator, name="mse"):
    return table[table.estimator == estimator][name].to_numpy()


@pytest.mark.parametrize("form", ["rows", "observed rows", "one count", "several counts"])
def test_the_minimax_estimator(form):
    m = cr.Model()
    p = m.param("p", cr.minimax_prior(100))
    if form == "rows":
        m.observe("y", cr.Bernoulli(p), shape=100)
    elif form == "observed rows":
        m.observe("y", cr.Bernoulli(p), np.r_[np.ones(100), np.nan])
    elif form == "one count":
        m.observe("y", cr.Binomial(100, p), 40)
    else:
        m.observe("y", cr.Binomial([50, 20, 30], p), shape=3)
    edge = 0.208299
    grid = np.array([0, 0.1, 0.5 - edge - 1e-6, 0.5 - edge + 1e-6, 0.5, 0.5 + edge - 1e-6, 1])
    table = cr.risk(m, {"p": grid})
    assert list(table) == ["parameter", "truth", "estimator", "bias", "variance", "mse", "error"]
    assert_allclose(column(table, "mean"), 100 / (4 * 110**2), rtol=1e-10)
    assert_allclose(column(table, "mean", "bias"), (5 - 10 * grid) / 110, atol=1e-12)
    assert_allclose(column(table, "mle"), grid * (1 - grid) / 100, rtol=1e-9)
    assert ((column(table, "mean") < column(table, "mle")) == (abs(grid - 0.5) < edge)).all()
    assert not table.error.any()


def test_median_and_modes():
    m = cr.Model()
    m.observe("y", cr.Binomial(8, m.param("p", cr.Beta(2, 3))), shape=())
    table, k = cr.risk(m, {"p": 0.3}, ("median", "mode", "map")), np.arange(9)
    estimates = [stats.beta.median(2 + k, 11 - k), (1 + k) / 11, (1 + k) / 11]
    assert_allclose(table.mse, (np.array(estimates) - 0.3) ** 2 @ stats.binom.pmf(k, 8, 0.3), 1e-9)


def test_a_categorical_outcome():
    m = cr.Model()
    m.observe("y", cr.Categorical(m.param("p", cr.Dirichlet(np.ones(3)))), shape=4)
    p = np.array([0.2, 0.3, 0.5])
    table = cr.risk(m, {"p": p}, "mean")
    assert list(table.parameter) == ["p[0]", "p[1]", "p[2]"]
    assert_allclose(table.variance, 4 * p * (1 - p) / 49, rtol=1e-10)


def test_rows_that_differ_without_a_closed_form():
    x, m = np.array([1.0, 1.0, -2.0]), cr.Model()
    m.observe("y", cr.Bernoulli(logit_p=m.param("b", cr.Normal(0, 1)) * x), shape=3)
    table, grid, mse = cr.risk(m, {"b": 0.7}), np.linspace(-9, 9, 2001), 0
    for y in itertools.product([-1, 1], repeat=3):
        density = stats.norm.pdf(grid) * stats.logistic.cdf(np.outer(grid, x * y)).prod(axis=1)
        mse += stats.logistic.cdf(0.7 * x * y).prod() * (grid @ density / density.sum() - 0.7) ** 2
    assert_allclose(column(table, "mean"), mse, rtol=1e-6)
    assert np.isnan(column(table, "mle"))  # Some data sets are separated.


def test_simulated_risk_is_within_its_error():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Normal(0, 1)), 2), shape=4)
    grid = np.array([0.0, 3.0])
    table = cr.risk(m, {"m": grid}, seed=1)
    for kind, mse in (("mean", 0.25 + grid**2 / 4), ("mle", 1)):
        assert (abs(column(table, kind) - mse) < 4 * column(table, kind, "error")).all()
    assert (table.error < 0.03 * table.mse).all()
    assert table.equals(cr.risk(m, {"m": grid}, seed=1))


def test_conjugate_data_sets_are_fitted_all_at_once(monkeypatch):
    fits, fit_joint = [], estimators.fit_joint
    monkeypatch.setattr(estimators, "fit_joint", lambda *a: fits.append(a) or fit_joint(*a))
    m = cr.Model()
    m.observe("y", cr.Poisson(m.param("rate", cr.Gamma(2, 1))), shape=5)
    row = cr.risk(m, {"rate": 3}, "mean", seed=1).iloc[0]
    assert abs(row.mse - (15 + 1) / 36) < 4 * row.error
    assert len(fits) < 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"truth": {"q": 0.5}}, "'q' is not one of"),
        ({"truth": {"p": [0.5, 1.5]}}, "impossible for 'y'"),
        ({"truth": {"p": [[0.5]]}}, "shape"),
        ({"truth": {"p": 0.5}, "estimators": ["best"]}, "estimators must be"),
    ],
)
def test_bad_arguments(arguments, message):
    m = cr.Model()
    m.observe("y", cr.Bernoulli(m.param("p", cr.Beta(1, 1))), shape=5)
    with pytest.raises(cr.CredoError, match=message):
        cr.risk(m, **arguments)


def test_the_top_of_a_uniform_takes_all_data_sets_at_once(monkeypatch):
    """With a 1 / t prior the posterior is Pareto(n, max y), so each estimate is a multiple."""
    from credo.inference.frequentist import estimators

    alone, estimate = [], estimators._estimate
    monkeypatch.setattr(estimators, "_estimate", lambda *x: alone.append(x) or estimate(*x))
    m, n = cr.Model(), 5
    top = m.param("t", cr.HalfFlat())
    m.factor("scale", -np.log(top), role="prior")
    m.observe("y", cr.Uniform(0, top), shape=n)
    table = cr.risk(m, {"t": [3.0]}, ("mean", "median", "map"), seed=1).set_index("estimator")
    assert len(alone) <= 12
    means = 3 + table["bias"]
    assert means["mean"] == pytest.approx(means["map"] * n / (n - 1), 1e-6)
    assert means["median"] == pytest.approx(means["map"] * 2 ** (1 / n), 1e-6)
    assert abs(table["mse"]["map"] - 18 / ((n + 1) * (n + 2))) < 4 * table["error"]["map"]
