"""Answers from draws at extreme scales, with heavy tails, and with no entries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr


@pytest.fixture(scope="module")
def two():
    m = cr.Model()
    m.param("a", cr.Normal(1, 1))
    m.param("b", cr.Normal(0, 1))
    return cr.fit(m, seed=1)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("unit", [1e300, 1e-300, 1e307])
def test_the_unit_changes_no_answer(two, unit, exact):
    def answers(c):
        x = two.derive(lambda v: c * np.arcsinh(v["a"] if exact else v["a"] + np.tanh(v["b"])))
        assert x.exact == exact
        sizes = [x.mean(), x.std(), x.mode(), *x.interval(), *x.interval(kind="hdi"), x.mcse()]
        return [*np.divide(sizes, c), x.pdf(c) * c]

    assert_allclose(answers(unit), answers(1.0), rtol=1e-5)


def test_a_prediction_lacks_the_moments_that_its_family_lacks():
    m = cr.Model()
    a, s = m.param("a", cr.Normal(0, 1)), m.param("s", cr.HalfNormal(1))
    m.observe("y", cr.StudentT(m.data("nu", [1, 2, 9]), mu=a, sigma=s), [1, 2, 3])
    y = cr.fit(m, "nuts", seed=1).predict()["y"]
    assert not y.exact
    assert list(np.isfinite(y.mean())) == [False, True, True]
    assert list(np.isfinite(y.std())) == [False, False, True]
    assert y[1].var() == np.inf
    assert np.isfinite(y[0].interval()).all()


def test_a_table_says_when_draws_suggest_that_there_are_no_moments(two):
    assert "heavy a tail" in str(two.derive(lambda v: v["a"] / v["b"]))
    assert "heavy a tail" not in str(two.derive(lambda v: v["a"] * v["b"]))


def test_a_quantity_with_no_entries(two):
    empty = two.derive(lambda v: np.tanh(v["a"] * v["b"]) * np.ones(0))
    for answer in (empty.mean(), empty.std(), empty.mode(), empty.cdf(0), *empty.interval()):
        assert answer.shape == (0,)


def test_a_constant_has_no_spread(two):
    assert two.derive(lambda v: np.sqrt(2.5) + 0 * v["a"] * v["b"]).std() == 0


def test_one_huge_value_does_not_make_other_data_the_same():
    def fitted(y):
        m = cr.Model()
        m.observe("y", cr.Normal(m.param("a", cr.Normal(0, 1)), 1), y)
        return cr.fit(m)

    with pytest.raises(cr.DataError, match="2 differ"):
        cr.compare({"a": fitted([1e8, 1, 2]), "b": fitted([1e8, 5, 9])})


def test_a_search_that_extreme_numbers_defeat_blames_them():
    m = cr.Model()
    m.observe("y", cr.Exponential(m.param("rate", cr.Gamma(2, 1e300))), [1e300, 2e300])
    with pytest.raises(cr.CredoError, match="Change the units"):
        cr.mle(m)
