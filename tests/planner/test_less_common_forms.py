"""Other ways to write what the rules take, against plain sums and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr
from credo.graph import evaluate


@pytest.mark.parametrize(("family", "oracle"), [(cr.Normal, stats.norm), (cr.Cauchy, stats.cauchy)])
def test_an_unbounded_count_that_is_measured_with_noise(family, oracle):
    y, k = np.array([30.2, 30.9]), np.arange(400)
    m = cr.Model()
    m.observe("y", family(m.param("k", cr.Poisson(4)), 0.2), y)
    logs = stats.poisson.logpmf(k, 4) + oracle.logpdf(y[:, None], k, 0.2).sum(axis=0)
    post = cr.fit(m, seed=1)
    assert post.method == "exact"
    assert_allclose(post["k"].mean(), special.softmax(logs) @ k)
    assert_allclose(float(post.log_evidence()), special.logsumexp(logs))


def test_a_non_centred_process_that_is_seen_through_a_matrix():
    rng, x = np.random.default_rng(1), np.linspace(0, 5, 40)
    blur, y = rng.normal(size=(30, 40)) / 6, rng.normal(size=30)

    def kernel(length):
        return np.exp(-abs(x[:, None] - x) / length)

    m = cr.Model()
    chol = cr.math.cholesky(kernel(m.param("length", cr.Gamma(2, 1))))
    m.observe("y", cr.Normal(blur @ (chol @ m.param("z", cr.Normal(0, 1), shape=40)), 0.7), y)
    post = cr.fit(m, draws=10, seed=1)
    assert post.rewrites == ["gaussian_process"]
    cov = blur @ kernel(1.3) @ blur.T + 0.49 * np.eye(30)
    expected = stats.gamma.logpdf(1.3, 2) + stats.multivariate_normal.logpdf(y, cov=cov)
    assert_allclose(evaluate(post.plan.joint.log_density(), {m["length"].node: 1.3}), expected)


@pytest.mark.parametrize(
    "prior",
    [
        lambda t, shape: cr.MvNormal(np.zeros(2), tau=t * np.linalg.inv(shape)),
        lambda t, shape: cr.MvNormal(np.zeros(2), cov=shape / t),
    ],
    ids=["precision", "quotient"],
)
def test_a_normal_gamma_prior_written_with_the_precision(prior):
    rng, shape = np.random.default_rng(1), np.array([[2.0, 0.6], [0.6, 1.0]])
    x, y = rng.normal(size=(7, 2)), rng.normal(size=7)
    m = cr.Model()
    t = m.param("t", cr.Gamma(3, 2))
    m.observe("y", cr.Normal(x @ m.param("b", prior(t, shape)), tau=t), y)
    post = cr.fit(m, seed=1)
    spread = np.eye(7) + x @ shape @ x.T
    oracle = stats.gamma(3 + 3.5, scale=1 / (2 + y @ np.linalg.solve(spread, y) / 2))
    assert post.method == "exact"
    assert_allclose(post["t"].quantile([0.1, 0.8]), oracle.ppf([0.1, 0.8]))
    evidence = stats.multivariate_t.logpdf(y, shape=spread * 2 / 3, df=6)
    assert_allclose(float(post.log_evidence()), evidence)


def test_a_table_of_counts_with_a_hole():
    y = np.array([[1, 0, 1], [1, np.nan, 1], [0, 1, 1], [1, 1, 1]] * 30)
    m = cr.Model()
    m.observe("y", cr.Bernoulli(logit_p=m.param("a", cr.Normal(0, 1))), y)
    a = np.linspace(-2, 5, 7001)
    logs = stats.norm.logpdf(a) + 270 * special.log_expit(a) + 60 * special.log_expit(-a)
    post = cr.fit(m, seed=1)
    assert post.rewrites == ["merge_rows"]
    assert_allclose(post["a"].mean(), special.softmax(logs) @ a)
