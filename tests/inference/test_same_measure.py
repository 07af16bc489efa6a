"""Fits are compared only on the same rows, and never a probability against a density."""

import numpy as np
import pytest
from scipy import stats

import credo as cr

COUNTS = np.array([0.0, 2, 1, 0, 3, 1])
SHARES = np.array([[0.2, 0.3, 0.5], [0.1, 0.6, 0.3]])
GAMMA, HURDLE = cr.Gamma(2, 1), cr.HurdleGamma(0.6, 2, 1)


def fitted(dist, y, **options):
    m = cr.Model()
    m.observe("y", dist, y, **options)
    return cr.fit(m)


def compare(a, b):
    return cr.compare({"a": a, "b": b})


both_verbs = pytest.mark.parametrize("verb", [compare, cr.bayes_factor])


@both_verbs
@pytest.mark.parametrize(
    ("first", "second", "y"),
    [
        (cr.Poisson(1), cr.Normal(1, 1), COUNTS),
        (cr.Truncated(cr.Poisson(1), upper=9), cr.Exponential(1), COUNTS),
        (HURDLE, cr.Exponential(1), COUNTS),
        (HURDLE, cr.HurdlePoisson(0.6, 2), COUNTS),
        (cr.Truncated(HURDLE, upper=9), cr.Normal(1, 1), COUNTS),
        (cr.Mixture([0.5, 0.5], [HURDLE, cr.HurdleLogNormal(0.5, 0, 1)]), cr.Normal(1, 1), COUNTS),
        (cr.Dirichlet(np.ones(3)), cr.MvNormal(np.zeros(3), np.eye(3)), SHARES),
    ],
    ids=["counts", "truncated", "hurdle", "two hurdles", "cut hurdle", "mixed hurdles", "simplex"],
)
def test_likelihoods_in_different_units_are_refused(verb, first, second, y):
    with pytest.raises(cr.ModelError, match=r"different units: .* gives y\["):
        verb(fitted(first, y), fitted(second, y))


def test_a_series_is_scored_as_its_steps_are():
    series = cr.Recurrent(lambda last: cr.HurdleGamma(0.6, 1 + last, 1), lambda _, y: y, 0.0)
    assert np.isfinite(cr.bayes_factor(fitted(series, COUNTS), fitted(HURDLE, COUNTS)).value)
    with pytest.raises(cr.ModelError, match=r"y\[0\] = 0 a probability \(Recurrent\)"):
        cr.bayes_factor(fitted(series, COUNTS), fitted(cr.Normal(1, 1), COUNTS))


def test_an_improper_likelihood_is_not_ranked_against_a_proper_one():
    walk = cr.GaussianRandomWalk(0, 1, init_dist=cr.Flat())
    with pytest.raises(cr.ModelError, match="an improper density"):
        cr.bayes_factor(fitted(walk, COUNTS), fitted(cr.Normal(1, 1), COUNTS))


def test_the_units_are_judged_value_by_value():
    positive = COUNTS + 0.5
    found = cr.bayes_factor(fitted(HURDLE, positive), fitted(GAMMA, positive))
    assert found.value == pytest.approx(0.6**6)

    options = {"censored": np.ones(6, int)}  # Every row has a probability, in both.
    a, b = (fitted(dist, COUNTS, **options) for dist in (cr.Poisson(1), cr.Normal(1, 1)))
    right = (stats.poisson.logsf(COUNTS, 1) - stats.norm.logsf(COUNTS, 1)).sum()
    assert cr.bayes_factor(a, b).log.value == pytest.approx(right)
    assert compare(a, b)["elpd_diff"].min() == pytest.approx(-abs(right))


@both_verbs
def test_other_censoring_and_other_gaps_are_other_data(verb):
    y = COUNTS + 1
    with pytest.raises(cr.DataError, match="not the same ones"):
        verb(fitted(GAMMA, y), fitted(GAMMA, y, censored=y > 3))
    a, b = ([1, np.nan, 1, 0], [1, 1, np.nan, 0])
    with pytest.raises(cr.DataError, match="missing different rows"):
        verb(fitted(cr.Bernoulli([0.5, 0.9, 0.1, 0.5]), a), fitted(cr.Bernoulli(0.5), b))


def test_a_bayes_factor_takes_the_same_rows_in_another_order():
    y = np.array([1, np.nan, 2, 3, 4])
    assert cr.bayes_factor(fitted(GAMMA, y), fitted(GAMMA, y[::-1])).value == pytest.approx(1)
