"""Small models whose answers hide: in a spike, among many peaks, or within rounding of a bound."""

import math

import numpy as np
import pytest
from scipy import special, stats

import credo as cr
from credo.compiler.build import build

Y = np.array([0.5, 1.2, 2.2, 0.3])


def model(prior, likelihood, y):
    m = cr.Model()
    m.observe("y", likelihood(m.param("u", prior)), y)
    return m


@pytest.mark.parametrize("location", [lambda u: 3 * u + 1, np.exp])
def test_spikes_of_a_mixture_are_found_where_no_number_points(location):
    def likelihood(u):
        return cr.Mixture([0.5, 0.5], [cr.Normal(location(u), 0.001), cr.Normal(0, 5)])

    x = np.linspace(-8, 8, 200_001)
    rows = stats.norm.pdf(Y, location(x[:, None]), 0.001) + stats.norm.pdf(Y, 0, 5)
    weights = stats.norm.pdf(x) * rows.prod(axis=1)
    m = model(cr.Normal(0, 1), likelihood, Y)
    post = cr.fit(m, seed=1)
    assert post.method == "quadrature"
    assert post["u"].mean() == pytest.approx(np.average(x, weights=weights), rel=1e-6)
    assert cr.map_estimate(m)["u"] == pytest.approx(x[weights.argmax()], abs=1e-4)


@pytest.mark.parametrize("estimate", [cr.map_estimate, cr.mle])
@pytest.mark.parametrize("amplitude", [False, True])
def test_the_highest_of_many_maxima_is_found(estimate, amplitude):
    times, m = np.random.default_rng(0).uniform(0, 5, 30), cr.Model()
    wave = np.sin(m.param("rate", cr.Uniform(0, 50)) * times)
    size = m.param("size", cr.Flat()) if amplitude else 1
    m.observe("y", cr.Normal(size * wave, 0.1), np.sin(3 * times))
    assert estimate(m)["rate"] == pytest.approx(3)


@pytest.mark.parametrize(
    "link", [lambda z: 1 / (1 + np.exp(-z)), lambda z: np.exp(z) / (np.exp(z) + 1)]
)
def test_separation_is_seen_through_a_logistic_written_by_hand(link):
    m = model(cr.Flat(), lambda u: cr.Bernoulli(link(u * np.array([-2, -1, 1, 2]))), [0, 0, 1, 1])
    with pytest.raises(cr.ImproperPosteriorError, match="separation"):
        cr.fit(m)
    with pytest.raises(cr.NoOptimumError, match="separation"):
        cr.mle(m)


@pytest.mark.parametrize("method", ["exact", "quadrature"])
@pytest.mark.parametrize("beta", [0.5, 1, 1.5, 2, 2.5, 6])
def test_moments_of_the_odds_are_infinite_where_the_tail_says_so(method, beta):
    post = cr.fit(model(cr.Beta(2, beta), lambda p: cr.Binomial(5, p), 5), method, seed=1)
    odds, truth = post.derive(lambda v: v["u"] / (1 - v["u"])), stats.betaprime(7, beta)
    assert odds.exact
    assert odds.mean() == pytest.approx(truth.mean(), rel=1e-6)
    assert odds.var() == pytest.approx(truth.var(), rel=1e-6)
    logit = post.derive(lambda v: cr.math.logit(v["u"]))
    assert logit.mean() == pytest.approx(special.digamma(7) - special.digamma(beta), rel=1e-6)


def test_a_loss_may_be_undefined_for_some_actions_but_must_take_two_arguments():
    p = cr.fit(model(cr.Beta(2, 3), lambda p: cr.Binomial(12, p), 9))["u"]
    best = p.estimate(lambda t, a: -t * math.log(a) - (1 - t) * math.log(1 - a))
    assert best == pytest.approx(11 / 17)
    with pytest.raises(cr.ModelError, match="two numbers"):
        p.estimate(lambda t: t)


def test_covariances_of_coefficients_and_their_variance_are_exact():
    x, m = np.column_stack([np.ones(4), np.arange(4)]), cr.Model()
    v = m.param("v", cr.InverseGamma(5, 2))
    m.observe("y", cr.Normal(x @ m.param("b", cr.Normal(0, v**0.5), shape=2), v**0.5), Y)
    spread = np.linalg.inv(np.eye(2) + x.T @ x)
    variance = stats.invgamma(7, scale=2 + (Y @ Y - Y @ x @ spread @ x.T @ Y) / 2)
    expected = np.diag([variance.var(), 0, 0])
    expected[1:, 1:] = variance.mean() * spread
    np.testing.assert_allclose(cr.fit(m).cov(), expected, rtol=1e-9)


def test_overflow_is_no_proof_that_a_tail_decays():
    def likelihood(u):
        odds = np.exp(u * np.array([-2, -1, 1, 2]))
        return cr.Bernoulli(odds / (2 + odds))

    (caution,) = cr.fit(model(cr.Flat(), likelihood, [0, 0, 1, 1])).diagnostics.cautions
    assert "could not be proved proper" in caution


@pytest.mark.parametrize("noise", [0, 1e-11])
def test_a_perfect_fit_is_refused_under_proper_priors_too(noise):
    x, m = 0.37 * np.arange(1, 9), cr.Model()
    line = m.param("a", cr.Normal(0, 5)) + m.param("b", cr.Normal(0, 5)) * x
    m.observe(
        "y", cr.Normal(line, m.param("s", cr.HalfNormal(1))), 2 * x + 0.1 + noise * np.sin(9 * x)
    )
    if noise:
        assert 0.3 * noise < cr.fit(m, seed=1)["s"].median() < 3 * noise
    else:
        with pytest.raises(cr.ImproperPosteriorError, match=r"'s' goes to 0.*exactly"):
            cr.fit(m, seed=1)


def test_a_surface_against_a_bound_is_compiled_and_agrees_with_a_grid():
    rng, m = np.random.default_rng(0), cr.Model()
    y = rng.poisson(np.exp(-0.02 * (x := rng.normal(size=300))))
    a, b = m.param("a", cr.Normal(0, 1)), m.param("b", cr.Uniform(0, 3))
    m.observe("y", cr.Poisson(np.exp(a + b * x)), y)
    a, b = np.linspace(-0.6, 0.6, 200)[:, None], (np.arange(4000) + 0.5) / 5000
    logs = a * y.sum() + b * (x @ y) - np.exp(a) * np.exp(np.outer(b, x)).sum(axis=1) - a**2 / 2
    before = build.cache_info()
    post = cr.fit(m, seed=1)
    assert (post.method, build.cache_info() != before) == ("quadrature", True)
    assert post["b"].mean() == pytest.approx(special.softmax(logs).sum(axis=0) @ b, rel=1e-4)


def test_a_surface_that_is_compiled_agrees_with_a_grid(monkeypatch):
    monkeypatch.setattr("credo.engines.quadrature.density._WORTH_COMPILING", 10**6)
    rng, m = np.random.default_rng(0), cr.Model()
    y = rng.poisson(np.exp(0.5 * (x := rng.normal(size=800))))
    rate = np.exp(m.param("a", cr.Normal(0, 1)) + m.param("b", cr.Normal(0, 1)) * x)
    m.observe("y", cr.Poisson(rate), y)
    a, b = np.linspace(-0.4, 0.4, 200)[:, None], np.linspace(0.1, 0.9, 200)
    logs = a * y.sum() + b * (x @ y) - np.exp(a) * np.exp(np.outer(b, x)).sum(axis=1)
    weights = special.softmax(logs - (a**2 + b**2) / 2).sum(axis=0)
    post = cr.fit(m, seed=1)
    assert post.method == "quadrature"
    assert post["b"].mean() == pytest.approx(weights @ b, rel=1e-6)


def test_a_surface_that_outruns_its_budget_is_sampled(monkeypatch):
    monkeypatch.setattr("credo.inference.routes.quadrature._LEAST_BUDGET", 0)
    (x, y), m = np.random.default_rng(0).normal(size=(2, 40)), cr.Model()
    line = m.param("a", cr.Normal(0, 3)) + m.param("b", cr.Normal(0, 3)) * x
    m.observe("y", cr.Laplace(line, 1), y)
    assert "so many kinks" in cr.fit(m, seed=1).explain()
    monkeypatch.setattr("credo.inference.routes.quadrature._MOST_KINKS", 40)
    post = cr.fit(m, seed=1)
    assert post.method == "nuts" and "too rough for quadrature" in post.explain()
