"""An outcome with missing values that feeds another."""

import numpy as np
import pytest
from calibration import assert_calibrated
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import credo as cr

X = np.array([0.3, np.nan, -1.2, 2.0, np.nan, 0.7])
Y = np.array([1.0, 5.0, -2.0, 3.5, -3.0, 1.2])


def known_slope(x=X, y=Y):
    """x ~ N(m, 1) and y ~ N(2 x, 0.5), so a row without x has y ~ N(2 m, 4.25 ** 0.5)."""
    m = cr.Model()
    centre = m.param("centre", cr.Normal(0, 3))
    x = m.observe("x", cr.Normal(centre, 1), x)
    mu = m.derive("mu", 2 * x)
    m.observe("y", cr.Normal(mu, 0.5), y)
    return m


def by_hand(x, y):
    """The mean and variance of the centre, and those of each missing value."""
    gone = np.isnan(x)
    variance = 1 / (1 / 9 + (~gone).sum() + 4 * gone.sum() / 4.25)
    mean = variance * (np.nansum(x) + 2 * y[gone].sum() / 4.25)
    return mean, variance, (mean + 8 * y[gone]) / 17, 1 / 17 + variance / 17**2


def assert_matches(post, x, y):
    mean, variance, means, spread = by_hand(x, y)
    assert post.method == "exact"
    assert_allclose([post["centre"].mean(), post["centre"].var()], [mean, variance])
    assert list(post["x_missing"].labels[0]) == np.flatnonzero(np.isnan(x)).tolist()
    assert_allclose(post["x_missing"].mean(), means)
    assert_allclose(post["x_missing"].var(), spread)


def test_missing_values_learn_from_the_outcome_that_they_feed():
    post = cr.fit(known_slope(), seed=1)
    assert_matches(post, X, Y)
    assert_allclose(post["mu"].mean()[[0, 1]], [0.6, 2 * by_hand(X, Y)[2][0]], atol=0.03)


def test_the_density_has_the_missing_values_as_unknowns():
    x = np.array([0.3, 1.5, -1.2, 2.0, -0.5, 0.7])
    expected = stats.norm.logpdf(0.2, 0, 3) + stats.norm.logpdf(x, 0.2).sum()
    expected += stats.norm.logpdf(Y, 2 * x, 0.5).sum()
    assert_allclose(known_slope().log_density({"centre": 0.2, "x_missing": [1.5, -0.5]}), expected)


def test_values_that_nothing_reads_are_integrated_out():
    m = cr.Model()
    m.observe("x", cr.Normal(m.param("centre", cr.Normal(0, 3)), 1), X)
    assert list(cr.fit(m)) == ["centre"]


@pytest.mark.parametrize("first", [1, 3])
def test_an_update_imputes_the_new_rows_too(first, tmp_path):
    cr.fit(known_slope(X[:first], Y[:first]), seed=1).save(tmp_path / "fit")
    post = cr.load(tmp_path / "fit").update({"x": X[first:], "y": Y[first:]})
    assert_matches(post, X, Y)


def test_predictions_use_what_is_known_of_each_row():
    post = cr.fit(known_slope(), seed=1)
    mean, variance, means, _ = by_hand(X, Y)
    assert_allclose(post.predict()["x"].mean()[[1, 4]], means, atol=0.02)
    new = post.predict({"x": [1.5, np.nan]})
    assert_allclose(new["mu"].mean(), [3, 2 * mean], atol=0.15)
    assert_allclose(new["y"].std(), [0.5, np.sqrt(4.25 + 4 * variance)], rtol=0.05)
    prior = cr.prior_predictive(known_slope(), seed=1)
    assert_allclose(prior["y"].std(), np.sqrt(40.25), rtol=0.05)


def test_a_missing_category_is_summed_out():
    treated = np.array([1, 0, np.nan, 1, np.nan, 0, np.nan])
    y = np.array([2.2, 0.1, 1.9, 1.7, 0.4, -0.3, 1.0])
    m = cr.Model()
    x = m.observe("x", cr.Bernoulli(0.3), treated)
    m.observe("y", cr.Normal(2 * x, 1), y)
    odds = np.log(0.3 / 0.7) + 2 * y[np.isnan(treated)] - 2
    assert_allclose(cr.fit(m, seed=1)["x_missing"].mean(), expit(odds))


def test_whole_vectors_and_entries_of_tables_are_imputed():
    m = cr.Model(coords={"day": ["a", "b"]})
    pairs = m.observe("p", cr.MvNormal([0, 1], cov=np.eye(2)), [[1, 2], [np.nan] * 2, [0, 0]])
    table = m.observe("t", cr.Normal(0, 1), [[1, np.nan], [np.nan, 2]], dims="day")
    m.observe("y", cr.Normal(pairs[:, 0], 1), [0, 4, 0])
    m.observe("z", cr.Normal(table, 1), [[0, 2], [6, 0]])
    post = cr.fit(m, seed=1)
    assert_allclose(post["p_missing"].mean(), [[2, 1]], atol=0.06)
    assert_allclose(post["t_missing"]["b, 0"].mean(), 3, atol=0.06)


def chain():
    m = cr.Model()
    w = m.observe("w", cr.Normal(m.param("centre", cr.Normal(0, 1)), 1), X[::-1])
    x = m.observe("x", cr.Normal(w, 1), np.roll(X, 1) * [1, 1, 1, 1, np.nan, 1])
    m.observe("y", cr.Normal(x - w / 2, 0.5), Y)
    return m


def test_a_chain_of_missing_values_is_calibrated():
    assert_calibrated(chain(), "exact")


def test_a_prediction_does_not_ignore_what_a_given_value_says_of_a_missing_one():
    with pytest.raises(cr.DataError, match="Row 1 lacks 'w' but has 'x'"):
        cr.fit(chain(), seed=1).predict({"w": [0, np.nan], "x": [1, 1]})


def test_asking_which_values_are_missing_is_refused():
    m = cr.Model()
    x = m.observe("x", cr.Normal(0, 1), X)
    with pytest.raises(cr.ModelError, match="which rows are missing"):
        m.derive("gone", np.isnan(x))
