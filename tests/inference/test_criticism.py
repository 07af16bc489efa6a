"""Power-scaling, R² and quantile residuals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import credo as cr


def mean_of(y, prior):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("mu", prior), 1), y)
    return cr.fit(m, seed=1)


@pytest.mark.parametrize(
    ("prior", "y", "diagnosis"),
    [
        (cr.Normal(0, 10), [1.0] * 20, ""),
        (cr.Normal(0, 0.3), [2.0] * 20, "prior-data conflict"),
        (cr.Normal(0, 0.01), [0.0] * 20, "the prior outweighs the data"),
    ],
)
def test_sensitivity_agrees_with_arviz(prior, y, diagnosis):
    from arviz_stats import psense

    post = mean_of(y, prior)
    found, tree = post.sensitivity().loc["mu"], post.to_arviz(log_likelihood=True, log_prior=True)
    assert found["diagnosis"] == diagnosis
    for group in ("prior", "likelihood"):
        assert found[group] == pytest.approx(
            float(psense(tree, group=group)["mu"]), rel=0.02, abs=1e-4
        )


@pytest.mark.parametrize("formula", ["y ~ x + (1 | g)", "y ~ x + (1 + x | g)"])
def test_group_effects_raise_no_false_alarm(formula):
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(40), 10), rng.normal(size=400)
    y = rng.normal(size=40)[g] + (1 + rng.normal(size=40)[g]) * x + rng.normal(size=400)
    post = cr.fit(cr.regression(formula, pd.DataFrame({"y": y, "x": x, "g": g})), seed=1)
    found = post.sensitivity()
    assert {"Intercept", "x", "sigma", "1|g_sigma"} <= set(found.index) and len(found) < 8
    assert (found["diagnosis"] == "").all()


def test_r2_by_hand_with_a_large_offset():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    frame = pd.DataFrame({"x": x, "y": 1e7 + x + rng.normal(size=600)})
    post = cr.fit(cr.regression("y ~ x", frame), seed=1)
    explained = post["x"].draws ** 2 * x.var()
    assert_allclose(post.r2().draws, explained / (explained + post["sigma"].draws ** 2), rtol=1e-6)


def test_r2_of_weighted_binary_rows():
    x, w = np.array([-1.0, -1, 1, 1]), np.array([30, 5, 10, 40])
    m = cr.Model()
    p = m.derive("p", cr.math.expit(m.param("b", cr.Normal(0, 2)) * x))
    m.observe("y", cr.Bernoulli(p), [0, 1, 0, 1], weights=w)
    post = cr.fit(m, seed=1)
    p = np.repeat(post["p"].draws, w, axis=-1)
    assert_allclose(post.r2().draws, p.var(-1) / (p.var(-1) + (p * (1 - p)).mean(-1)))


@pytest.mark.parametrize("discrete", [False, True])
def test_r2_where_the_moments_have_no_formula(discrete):
    x, m = np.array([-1.0, 0, 0.5, 1, 2]), cr.Model()
    mu = np.exp(m.param("b", cr.Normal(0.5, 0.2)) * x)
    law = cr.Poisson(mu) if discrete else cr.Normal(mu, 1)
    m.observe("y", cr.Truncated(law, lower=1), [1, 2, 1, 3, 4])
    post = cr.fit(m, seed=1, draws=100)
    mu = np.exp(post["b"].draws[..., None] * x)
    mean, variance = stats.truncnorm.stats(1 - mu, np.inf, loc=mu)
    if discrete:
        mean = mu / -np.expm1(-mu)
        variance = mean * (1 + mu - mean)
    assert_allclose(post.r2().draws, mean.var(-1) / (mean.var(-1) + variance.mean(-1)), rtol=1e-3)


def test_unordered_levels_have_no_r2():
    m = cr.Model()
    m.observe("y", cr.Categorical(m.param("p", cr.Dirichlet([1, 1, 1]))), [0, 2, 1, 2])
    with pytest.raises(cr.ModelError, match="no R²"):
        cr.fit(m, seed=1).r2()


def test_residuals_of_known_distributions():
    m = cr.Model()
    m.observe("a", cr.Normal(1, 2), [3.0, np.nan, 81.0, -79.0])
    counts = np.random.default_rng(0).poisson(0.7, 2000)
    m.observe("b", cr.Poisson(0.7), counts)
    times = np.random.default_rng(1).exponential(1, 2000)
    m.observe("c", cr.Exponential(1), np.minimum(times, 1), censored=times > 1)
    post = cr.fit(m, draws=25, seed=1)
    assert_allclose(post.residuals(of="a"), [1, np.nan, 40, -40])
    levels = stats.norm.cdf(post.residuals(of="b"))
    assert (stats.poisson.ppf(levels, 0.7) == counts).all()
    for name in "bc":
        assert stats.kstest(post.residuals(of=name), "norm").pvalue > 1e-3
    with pytest.raises(cr.ModelError, match="of="):
        post.residuals()


def test_residuals_show_overdispersion():
    y = np.random.default_rng(0).negative_binomial(1, 0.2, 300)
    frame = pd.DataFrame({"y": y})
    spread = {
        family: cr.fit(cr.regression("y ~ 1", frame, family=family), seed=1).residuals().std()
        for family in ("poisson", "negative_binomial")
    }
    assert spread["poisson"] > 1.5 and abs(spread["negative_binomial"] - 1) < 4 / np.sqrt(600)
