"""Conjugate pairs, against Bayes' rule with SciPy's densities."""

import numpy as np
import pytest
from checks import log_evidence
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr
from credo.graph import evaluate, total
from credo.planner import Plan, apply_rules

K = np.array([0, 7, 2, 4])
N = np.array([3, 9, 12, 4])
X = np.array([0.4, 2.5, 1.1, 0.7])
T = np.array([0.5, 3.0, 1.25, 2.0])

CHANCE_PRIORS = {
    "beta": (cr.Beta(2.5, 4), stats.beta(2.5, 4)),
    "uniform": (cr.Uniform(0, 1), stats.uniform()),
}
GAMMA_PRIORS = {
    "gamma": (cr.Gamma(2.5, 4), stats.gamma(2.5, scale=1 / 4)),
    "exponential": (cr.Exponential(3), stats.expon(scale=1 / 3)),
    "chi-squared": (cr.ChiSquared(5), stats.chi2(5)),
}
INVERSE_PRIORS = {"inverse-gamma": (cr.InverseGamma(2.5, 4), stats.invgamma(2.5, scale=4))}

# Priors, data, the likelihood in Credo, and in SciPy.
PAIRS = {
    "bernoulli": (CHANCE_PRIORS, K > 1, cr.Bernoulli, stats.bernoulli),
    "complement": (
        CHANCE_PRIORS,
        K > 1,
        lambda p: cr.Bernoulli(1 - p),
        lambda p: stats.bernoulli(1 - p),
    ),
    "binomial": (CHANCE_PRIORS, K, lambda p: cr.Binomial(N, p), lambda p: stats.binom(N, p)),
    "geometric": (CHANCE_PRIORS, N, cr.Geometric, stats.geom),
    "negative-binomial": (
        CHANCE_PRIORS,
        K,
        lambda p: cr.NegativeBinomial(n=T, p=p),
        lambda p: stats.nbinom(T, p),
    ),
    "negative-binomial-2": (
        CHANCE_PRIORS,
        K,
        lambda p: cr.NegativeBinomial(n=2, p=p),
        lambda p: stats.nbinom(2, p),
    ),
    "poisson": (
        GAMMA_PRIORS,
        K,
        lambda r: cr.Poisson(T * r / 2),
        lambda r: stats.poisson(T * r / 2),
    ),
    "exponential": (
        GAMMA_PRIORS,
        X,
        lambda r: cr.Exponential(r * T),
        lambda r: stats.expon(scale=1 / (r * T)),
    ),
    "gamma-rate": (
        GAMMA_PRIORS,
        X,
        lambda r: cr.Gamma(T, 3 * r),
        lambda r: stats.gamma(T, scale=1 / (3 * r)),
    ),
    "inverse-gamma-scale": (
        GAMMA_PRIORS,
        X,
        lambda r: cr.InverseGamma(T, r),
        lambda r: stats.invgamma(T, scale=r),
    ),
    "pareto": (GAMMA_PRIORS, X, lambda r: cr.Pareto(r, 0.3), lambda r: stats.pareto(r, scale=0.3)),
    "precision": (
        GAMMA_PRIORS,
        X,
        lambda r: cr.Normal(T, tau=2 * r),
        lambda r: stats.norm(T, (2 * r) ** -0.5),
    ),
    "half-normal": (
        GAMMA_PRIORS,
        X,
        lambda r: cr.HalfNormal(1 / np.sqrt(r)),
        lambda r: stats.halfnorm(scale=r**-0.5),
    ),
    "variance": (
        INVERSE_PRIORS,
        X,
        lambda v: cr.Normal(1, T * np.sqrt(v)),
        lambda v: stats.norm(1, T * v**0.5),
    ),
    "log-normal": (
        INVERSE_PRIORS,
        X,
        lambda v: cr.LogNormal(T, v**0.5),
        lambda v: stats.lognorm(v**0.5, scale=np.exp(T)),
    ),
    "laplace": (
        INVERSE_PRIORS,
        X,
        lambda v: cr.Laplace(1, 2 * v),
        lambda v: stats.laplace(1, 2 * v),
    ),
    "exponential-mean": (
        INVERSE_PRIORS,
        X,
        lambda v: cr.Exponential(scale=v),
        lambda v: stats.expon(scale=v),
    ),
}
GROUP = np.array([2, 0, 2, 0])
LAYOUTS = {
    "scalar": ((), lambda u: u),
    "vector": ((4,), lambda u: u),
    "groups": ((3,), lambda u: u[GROUP]),
    "entry": ((3,), lambda u: u[1]),
    "where": ((2,), lambda u: np.where(GROUP > 0, u[0], u[1])),
}


def log_pdf(frozen, x):
    return frozen.logpmf(x) if hasattr(frozen.dist, "pmf") else frozen.logpdf(x)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pair", PAIRS)
def test_prior_times_likelihood_is_evidence_times_posterior(pair, layout):
    priors, y, likelihood, reference = PAIRS[pair]
    shape, spread = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    for prior, reference_prior in priors.values():
        m = cr.Model()
        m.observe("y", likelihood(spread(m.param("u", prior, shape=shape))), y)
        post = cr.fit(m)
        assert (post.method, post.rewrites) == ("exact", ["conjugate_prior"])
        for u in rng.uniform(0.05, 0.95, (3, *shape)):
            joint = reference_prior.logpdf(u).sum() + log_pdf(reference(spread(u)), y).sum()
            ours = post["u"].distribution.log_density(u).sum() + log_evidence(post)
            assert_allclose(ours, joint, rtol=1e-11)


@pytest.mark.parametrize("grouped", [False, True])
def test_dirichlet_with_categorical_and_multinomial(grouped):
    a, labels = np.array([0.5, 2, 3]), np.array([2, 0, 2, 1])
    tallies = np.array([[1, 0, 2], [4, 4, 1], [0, 12, 0], [2, 1, 1]])
    m = cr.Model()
    p = m.param("p", cr.Dirichlet(a), shape=(3, 3) if grouped else 3)
    m.observe("label", cr.Categorical(p[GROUP] if grouped else p), labels)
    m.observe("tally", cr.Multinomial(N, p[GROUP] if grouped else p), tallies)
    post = cr.fit(m)
    assert post.rewrites == ["conjugate_prior"]
    value = np.random.default_rng(1).dirichlet(a, 3 if grouped else ())
    rows = value[GROUP] if grouped else np.tile(value, (4, 1))
    joint = sum(stats.dirichlet.logpdf(each, a) for each in np.atleast_2d(value))
    joint += np.log(rows[range(4), labels]).sum() + stats.multinomial.logpmf(tallies, N, rows).sum()
    assert_allclose(post["p"].distribution.log_density(value).sum() + log_evidence(post), joint)


def test_the_evidence_tells_trials_from_their_total():
    fits = []
    for dist, y in ((lambda p: cr.Binomial(12, p), 9), (cr.Bernoulli, np.arange(12) < 9)):
        m = cr.Model()
        m.observe("y", dist(m.param("p", cr.Beta(2, 3))), y)
        fits.append(cr.fit(m))
    assert_allclose([log_evidence(post) for post in fits], [-2.90142159408, -8.29504914044])
    for post in fits:
        law = post["p"].distribution
        assert (law.family, law.alpha, law.beta) == ("Beta", 11, 6)
        assert_allclose([post["p"].mean(), post["p"].mode()], [11 / 17, 2 / 3])
        assert "weight 0.2941 on the prior" in post.explain()
        assert "worth 5 observations" in post.explain()


def test_a_precision_prior_is_worth_twice_its_shape():
    m = cr.Model()
    m.observe("y", cr.Normal(0, tau=m.param("tau", cr.Gamma(3, 2))), X)
    assert "worth 6 observations" in cr.fit(m).explain()


def test_missing_rows_several_outcomes_and_censoring():
    m = cr.Model()
    r = m.param("r", cr.Gamma(2, 1))
    m.observe("count", cr.Poisson(r * T), [1, np.nan, 3, 0])
    m.observe("wait", cr.Exponential(r), X, censored=[0, 1, 0, 1])
    post = cr.fit(m)
    law = post["r"].distribution
    assert_allclose([law.alpha, law.beta], [2 + 4 + 2, 1 + 3.75 + X.sum()])
    assert_allclose(law.log_density(0.7) + log_evidence(post), m.log_density({"r": 0.7}))


def test_a_known_mask_shares_rows_between_two_rates():
    m = cr.Model()
    a, b = m.param("a", cr.Gamma(2, 1)), m.param("b", cr.Gamma(3, 1))
    m.observe("y", cr.Poisson(T * np.stack([a, b])[GROUP // 2]), K)
    post = cr.fit(m)
    assert_allclose([post["a"].mean(), post["b"].mean()], [13 / 6, 5 / 2.75])
    ours = post["a"].distribution.log_density(1) + post["b"].distribution.log_density(2)
    assert_allclose(ours + log_evidence(post), m.log_density({"a": 1, "b": 2}))


def test_improper_priors_give_proper_posteriors_or_an_error():
    def model(y, exposure, power=0):
        m = cr.Model()
        r = m.param("r", cr.HalfFlat())
        if power:
            m.factor("scale", power * np.log(r), role="prior")
        m.observe("y", cr.Poisson(exposure * r), y)
        return m

    assert_allclose(cr.fit(model(K, T))["r"].mean(), 14 / T.sum())
    assert_allclose(cr.fit(model(K, T, -0.5))["r"].mean(), 13.5 / T.sum())
    for improper in (model(0 * K, T, -1), model(0 * K, 0 * T)):
        with pytest.raises(cr.ImproperPosteriorError, match="'r'"):
            cr.fit(improper)


def test_a_posterior_serves_as_a_prior():
    def fitted(prior, y):
        m = cr.Model()
        m.observe("y", cr.Poisson(m.param("r", prior)), y)
        return cr.fit(m)["r"].distribution

    law = fitted(fitted(cr.Gamma(2, 1), K[:2]), K[2:])
    assert (law.alpha, law.beta) == (15, 5)


def grouped_model(kind, rng, groups, rows):
    g, m = rng.integers(groups, size=rows), cr.Model()
    a, b = m.param("a", cr.LogNormal(0, 1)), m.param("b", cr.HalfNormal(3))
    values = {"a": rng.gamma(2), "b": rng.gamma(2), "u": rng.uniform(0.1, 0.9, groups)}
    if kind == "beta":
        n = rng.integers(1, 4, rows)
        u = m.param("u", cr.Beta(a, b), shape=groups)
        m.observe("y", cr.Binomial(n, u[g]), rng.binomial(n, 0.3))
    elif kind == "gamma":
        u = m.param("u", cr.Gamma(a, b), shape=groups)
        m.observe("y", cr.Poisson(u[g]), rng.poisson(1, rows))
    else:
        u = m.param("u", cr.Gamma(a, a), shape=groups)
        m.observe("y", cr.Poisson(np.exp(b * rng.normal(size=rows)) * u[g]), rng.poisson(1, rows))
    return m, values


@pytest.mark.parametrize("kind", ["beta", "gamma", "frailty"])
@pytest.mark.parametrize("groups", [1, 7, 400])
def test_groups_are_integrated_out_under_unknown_hyperparameters(kind, groups):
    m, values = grouped_model(kind, np.random.default_rng(groups), groups, 2 * groups)
    plan = apply_rules(Plan(m.joint))
    assert [unknown.name for unknown in plan.joint.unknowns] == ["a", "b"]
    point = m.joint.point(values)
    removed = total([plan.laws["u"].log_density(m["u"]).node])
    ours = evaluate(plan.joint.log_density() + removed, point)
    assert_allclose(ours, m.log_density(values), rtol=1e-11)


def test_the_group_evidence_tends_to_the_binomial():
    m = cr.Model()
    size = m.param("size", cr.HalfFlat())
    m.observe("y", cr.Binomial(N, m.param("p", cr.Beta(0.3 * size, 0.7 * size), shape=4)), K)
    joint = apply_rules(Plan(m.joint)).joint
    value = evaluate(joint.log_density(), joint.point({"size": 1e16}))
    assert_allclose(value, stats.binom.logpmf(K, N, 0.3).sum(), rtol=1e-12)


NEAR_MISSES = {
    "a sum": (cr.Gamma(2, 1), lambda m, u: m.observe("y", cr.Poisson(u + 1), K)),
    "a square": (cr.Gamma(2, 1), lambda m, u: m.observe("y", cr.Poisson(u**2), K)),
    "a product": (cr.Gamma(2, 1), lambda m, u: m.observe("y", cr.Poisson(u * u), K)),
    "a deviation": (cr.Gamma(2, 1), lambda m, u: m.observe("y", cr.Normal(0, u), X)),
    "a variance": (cr.Gamma(2, 1), lambda m, u: m.observe("y", cr.Normal(0, u**0.5), X)),
    "a shape": (cr.Gamma(2, 1), lambda m, u: m.observe("y", cr.Gamma(u, u), X)),
    "a multiple": (cr.Beta(2, 1), lambda m, u: m.observe("y", cr.Binomial(N, u / 2), K)),
    "a rate": (cr.Beta(2, 1), lambda m, u: m.observe("y", cr.Poisson(u), K)),
    "censoring": (cr.Gamma(2, 1), lambda m, u: m.observe("y", cr.Exponential(u), X, censored=-1)),
    "a factor": (
        cr.Gamma(2, 1),
        lambda m, u: (m.observe("y", cr.Poisson(u), K), m.factor("f", -(u**2))),
    ),
}


@pytest.mark.parametrize("miss", NEAR_MISSES)
def test_near_misses_are_declined_with_a_reason(miss):
    prior, declare = NEAR_MISSES[miss]
    m = cr.Model()
    declare(m, m.param("u", prior))
    plan = apply_rules(Plan(m.joint))
    assert not plan.rewrites
    assert any(d.rule == "conjugate_prior" and "'u' stays" in d.reason for d in plan.declined)


def test_a_million_groups_are_one_call():
    y = np.arange(10**6) % 7
    m = cr.Model()
    m.observe("y", cr.Binomial(6, m.param("p", cr.Beta(1, 2), shape=len(y))), y)
    post = cr.fit(m)
    assert_allclose(post["p"].mean(), (1 + y) / 9)
    ways = np.log(special.comb(6, y)) + special.betaln(1 + y, 8 - y) - special.betaln(1, 2)
    assert_allclose(log_evidence(post), ways.sum(), rtol=1e-11)


@pytest.mark.parametrize("bad", [0.5, -1, 2])
def test_long_data_are_checked_to_the_last_row(bad):
    y = np.zeros(100_000)
    y[-1] = bad
    m = cr.Model()
    with pytest.raises(cr.DataError, match="row 99999"):
        m.observe("y", cr.Bernoulli(0.5), y)


@pytest.mark.parametrize("grouped", [False, True])
def test_wishart_with_a_multivariate_normal(grouped):
    scale, y, mean = np.array([[2, 0.5], [0.5, 1]]), np.column_stack([X, T]), np.array([1, 2])
    m = cr.Model()
    tau = m.param("tau", cr.Wishart(3.5, scale), shape=(3, 2, 2) if grouped else None)
    m.observe("y", cr.MvNormal(mean, tau=tau[GROUP] if grouped else tau), y)
    post, prior = cr.fit(m), stats.wishart(3.5, scale)
    assert (post.method, post.rewrites) == ("exact", ["conjugate_prior"])
    value = prior.rvs(3 if grouped else 1, random_state=1)
    joint = sum(map(prior.logpdf, value.reshape(-1, 2, 2)))
    for row, precision in zip(y, value[GROUP] if grouped else [value] * 4, strict=True):
        joint += stats.multivariate_normal.logpdf(row, mean, np.linalg.inv(precision))
    assert_allclose(post["tau"].distribution.log_density(value).sum() + log_evidence(post), joint)


def test_the_evidence_keeps_its_digits_for_huge_counts():
    m = cr.Model()
    m.observe("y", cr.Binomial(10**13, m.param("p", cr.Beta(1, 1))), 3 * 10**12)
    m.observe("z", cr.Poisson(m.param("r", cr.Exponential(1e-13))), 10**13)
    assert_allclose(log_evidence(cr.fit(m)), -2 * np.log(1e13) - 1, rtol=1e-10)
