"""Unknowns that nothing uses, and rows that repeat."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import credo as cr
from credo.graph import evaluate
from credo.planner import Plan, apply_rules


def test_a_model_without_data_is_drawn_from_its_prior():
    m = cr.Model()
    v, s = m.param("v", cr.Normal(0, 3)), m.param("s", cr.HalfNormal(2), shape=9)
    m.param("x", cr.Normal(0, s * np.exp(v / 2)))
    post = cr.fit(m, seed=1)
    assert post.method == "exact"
    assert_allclose(post["v"].cdf(-5), stats.norm.cdf(-5 / 3))
    assert_allclose(post["s"].mean(), np.full(9, stats.halfnorm.mean(scale=2)))
    z = post["x"].draws / post["s"].draws / np.exp(post["v"].draws[..., None] / 2)
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-4


def test_an_outcome_with_no_values_leaves_the_prior():
    m = cr.Model()
    m.observe("y", cr.Laplace(m.param("u", cr.Gamma(2, 4)), 1), [np.nan, np.nan])
    assert cr.fit(m)["u"].mean() == 0.5


def test_a_dropped_prior_still_rules_out_invalid_arguments():
    m = cr.Model()
    m.param("x", cr.Normal(0, m.param("s", cr.Normal(0, 1))))
    joint = apply_rules(Plan(m.joint)).joint
    values = [evaluate(joint.log_density(), joint.point({"s": s})) for s in (-1, 1)]
    assert_allclose(values, [-np.inf, stats.norm.logpdf(1)])


def test_improper_and_kept_unknowns_stay():
    m = cr.Model()
    m.param("flat", cr.HalfFlat()), m.param("kept", cr.Cauchy(0, 1))
    assert not apply_rules(Plan(m.joint, keep=frozenset({"kept"}))).rewrites


N = 600
FAMILIES = {
    "bernoulli": (lambda r: r.random(N) < 0.3, lambda a, b, t: cr.Bernoulli(logit_p=a - b), 6),
    "binomial": (
        lambda r: r.integers(3, size=N),
        lambda a, b, t: cr.Binomial(np.ceil(t) + 2, logit_p=a * b),
        6,
    ),
    "poisson": (lambda r: r.poisson(3, N), lambda a, b, t: cr.Poisson(t * (a + b)), 6),
    "gamma": (lambda r: r.gamma(0.3, size=N), lambda a, b, t: cr.Gamma(a, b), 12),
    "narrow gamma": (lambda r: r.normal(1e6, 1, N), lambda a, b, t: cr.Gamma(a, b / 1e6), 12),
    "inverse gamma": (lambda r: r.gamma(3, size=N), lambda a, b, t: cr.InverseGamma(a, b), 12),
    "beta": (lambda r: r.beta(2, 5, N), lambda a, b, t: cr.Beta(a, b), 12),
    "log normal": (lambda r: r.gamma(3, size=N), lambda a, b, t: cr.LogNormal(a * b, b), 12),
    "exponential": (lambda r: r.gamma(3, size=N), lambda a, b, t: cr.Exponential(a + b), 12),
    "half normal": (lambda r: r.gamma(3, size=N), lambda a, b, t: cr.HalfNormal(a + b), 12),
    "repeats": (lambda r: r.integers(4, size=N), lambda a, b, t: cr.NegativeBinomial(a, b), 24),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_merging_rows_keeps_the_density(family):
    rng, (draw, dist, rows) = np.random.default_rng(0), FAMILIES[family]
    m = cr.Model()
    a, b = m.param("a", cr.HalfCauchy(1), shape=3), m.param("b", cr.HalfCauchy(1))
    g, x = m.index("g", rng.integers(3, size=N)), m.data("x", rng.integers(2, size=N))
    y = np.where(np.arange(N) % 50, draw(rng), np.nan)
    m.observe("y", dist(a[g] + x * b, b, rng.gamma(2, size=N)), y)
    plan = apply_rules(Plan(m.joint))
    assert [rewrite.rule for rewrite in plan.rewrites] == ["merge_rows"]
    assert plan.joint.outcomes[0].shape == (rows,)
    for _ in range(3):
        values = {"a": rng.gamma(2, size=3), "b": rng.gamma(2)}
        merged = evaluate(plan.joint.log_density(), m.joint.point(values))
        assert_allclose(merged, m.log_density(values), rtol=1e-11)


@pytest.mark.parametrize("family", [*FAMILIES, "categories"])
def test_entries_merge_whatever_their_shape(family):
    rng, m, shape = np.random.default_rng(0), cr.Model(), (3, 4, N // 12)
    a, b = m.param("a", cr.HalfCauchy(1), shape=3), m.param("b", cr.HalfCauchy(1))
    x, t = rng.integers(2, size=shape[1:]), rng.gamma(2, size=shape)
    if family == "categories":
        y = rng.integers(2, size=shape)
        dist, rows = cr.Categorical(logit_p=a[:, None, None, None] * b * np.arange(2)), 6
    else:
        draw, build, rows = FAMILIES[family]
        y, dist = draw(rng)[: t.size].reshape(shape), build(a[:, None, None] + x * b, b, t)
    m.observe("y", dist, np.where(rng.random(shape) < 0.05, np.nan, y))
    plan = apply_rules(Plan(m.joint))
    assert [rewrite.rule for rewrite in plan.rewrites] == ["merge_rows"]
    assert plan.joint.outcomes[0].shape == (rows,)
    values = {"a": rng.gamma(2, size=3), "b": rng.gamma(2)}
    merged = evaluate(plan.joint.log_density(), m.joint.point(values))
    assert_allclose(merged, m.log_density(values), rtol=1e-11)


def test_censored_rows_merge_only_with_their_like():
    rng, m = np.random.default_rng(0), cr.Model()
    dist = cr.Weibull(m.param("k", cr.HalfCauchy(1)), 2)
    m.observe("y", dist, rng.integers(1, 4, N), censored=rng.integers(-1, 2, N))
    joint = apply_rules(Plan(m.joint)).joint
    assert joint.outcomes[0].shape == (9,)
    assert_allclose(evaluate(joint.log_density(), joint.point({"k": 2})), m.log_density({"k": 2}))


@pytest.mark.parametrize("per_row", ["predictor", "unknown"])
def test_rows_that_differ_are_left_alone(per_row):
    rng, m = np.random.default_rng(0), cr.Model()
    b = m.param("b", cr.Cauchy(0, 1), shape=N if per_row == "unknown" else ())
    x = 1 if per_row == "unknown" else 1e9 + rng.normal(size=N)
    m.observe("y", cr.Bernoulli(logit_p=b * x), rng.random(N) < 0.5)
    assert not apply_rules(Plan(m.joint)).rewrites


def test_a_prior_whose_integral_depends_on_its_parents_stays():
    m = cr.Model()
    m.param("cuts", cr.Ordered(cr.Normal(m.param("mu", cr.Cauchy(0, 1), shape=2), 1)))
    assert not apply_rules(Plan(m.joint)).rewrites


@pytest.mark.parametrize(
    ("scale", "method", "mean"),
    [
        (lambda a: abs(a) + 1, "exact", 0.0),
        (lambda a: np.where(a > 0, 1.0, 2.0), "exact", 0.0),
        (lambda a: np.where(a > 0, 1.0, -2.0), "quadrature", 1 / np.sqrt(np.pi)),
    ],
)
def test_an_unused_prior_cuts_its_parent_only_where_its_scale_is_invalid(scale, method, mean):
    m = cr.Model()
    a = m.param("a", cr.Normal(0, 1))
    m.param("u", cr.Normal(0, scale(a)))
    m.observe("y", cr.Normal(a, 1), 0.0)
    post = cr.fit(m, seed=1)
    assert post.method == method
    assert post["a"].mean() == pytest.approx(mean, abs=1e-7)
