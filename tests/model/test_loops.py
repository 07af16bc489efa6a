"""Models that a Python loop has built, however long or deep they are."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import credo as cr
from credo.graph import walk
from credo.model.checks import declarations


def test_thousands_of_unknowns_are_fitted_and_more_are_refused():
    m = cr.Model()
    for at in range(2000):
        m.param(f"u{at}", cr.Normal(at, 1))
    assert cr.fit(m, seed=1)["u1999"].mean() == 1999
    with pytest.raises(cr.ModelError, match=r"2,000 calls of param[\s\S]*shape="):
        m.param("another", cr.Normal(0, 1))


def test_a_deep_product_has_a_logarithm_and_can_be_copied():
    m, slopes = cr.Model(), np.linspace(0, 1e-3, 3000)
    a = m.param("a", cr.Flat())
    rate = 2.0
    for slope in slopes:
        rate = rate * np.exp(a * slope)
    m.observe("y", cr.Poisson(rate), 3)
    expected = stats.poisson.logpmf(3, 2 * np.exp(0.5 * slopes.sum()))
    for model in (m, copy.deepcopy(m), pickle.loads(pickle.dumps(m))):
        assert model.log_density({"a": 0.5}) == pytest.approx(expected)


def test_a_declaration_does_not_walk_the_chain_before_it(monkeypatch):
    walked = []

    def counted(*args):
        walked.append(len(nodes := walk(*args)))
        return nodes

    monkeypatch.setattr(declarations, "walk", counted)
    m = cr.Model()
    level, x = m.param("a", cr.Normal(0, 1)), m.data("x", np.ones(200))
    for at in range(200):
        level = np.tanh(level + x[at])
        m.observe(f"y{at}", cr.Normal(level, 1), 0.0)
    assert 0 < max(walked) < 20


def test_what_one_declaration_may_use_is_still_refused_in_another():
    m = cr.Model()
    a = m.param("a", cr.Normal(0, 1))
    simulated = m.derive("twice", 2 * m.observe("z", cr.Normal(a, 1), shape=2))
    with pytest.raises(cr.ModelError, match="no values"):
        m.observe("y", cr.Normal(simulated, 1), [1, 2])
    bound = m.data("bound", [3, np.inf]) + 1
    m.observe("cut", cr.Truncated(cr.Normal(a, 1), upper=bound), [1, 2])
    with pytest.raises(cr.DataError, match="finite"):
        m.observe("y", cr.Normal(a * bound, 1), [1, 2])
    offset = a + np.array([0, -np.inf])
    m.observe("counts", cr.Poisson(np.exp(offset)), [1, 0])
    with pytest.raises(cr.DataError, match="finite"):
        m.observe("y", cr.Normal(offset, 1), [1, 2])
