"""The Kalman filter against dense Gaussian algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import credo as cr
from credo.graph import evaluate
from credo.planner import Plan, apply_rules

Y, WHEN = np.array([1.2, np.nan, 0.4, 2.5, 3.1, 2.2]), np.array([0, 1, 1, 1, 3, 4])
SLOPES, NOISE = np.array([1, 1, -2, 0.5, 1, 3.0]), np.linspace(0.5, 1.5, 6)


def noisy_walk(sigma=None, offset=0.0, family=cr.Normal):
    m = cr.Model()
    sigma = m.param("sigma", cr.Exponential(1)) if sigma is None else sigma
    x = m.param("x", cr.GaussianRandomWalk(0.2, sigma, init_dist=cr.Normal(1 + offset, 2)), shape=6)
    m.observe("y", family(0.3 + SLOPES * x[WHEN], NOISE), Y + SLOPES * offset)
    return m


def dense(sigma):
    """The log evidence, and the walk's posterior mean and covariance."""
    t, seen = np.arange(6), ~np.isnan(Y)
    mean, cov = 1 + 0.2 * t, 4 + sigma**2 * np.minimum.outer(t, t)
    design = (SLOPES[:, None] * np.eye(6)[WHEN])[seen]
    spread, miss = (
        design @ cov @ design.T + np.diag(NOISE[seen] ** 2),
        Y[seen] - 0.3 - design @ mean,
    )
    gain = np.linalg.solve(spread, design @ cov).T
    log_evidence = stats.multivariate_normal(cov=spread).logpdf(miss)
    return log_evidence, mean + gain @ miss, cov - gain @ design @ cov


@pytest.mark.parametrize("offset", [0.0, 1.7e9])
def test_known_scales_give_the_exact_posterior(offset):
    post = cr.fit(noisy_walk(0.7, offset), seed=1)
    assert (post.method, post.rewrites) == ("exact", ["kalman_filter"])
    log_evidence, mean, cov = dense(0.7)
    tolerance = 1e-12 + 1e-14 * offset
    assert_allclose(evaluate(post.plan.joint.log_density()), log_evidence, atol=tolerance)
    assert_allclose(post["x"].mean() - offset, mean, atol=tolerance)
    assert_allclose(post["x"].var(), np.diag(cov))
    whitened = np.linalg.solve(
        np.linalg.cholesky(cov), (post["x"].draws - offset - mean).reshape(-1, 6).T
    )
    assert_allclose(whitened @ whitened.T / 4000, np.eye(6), atol=4 * np.sqrt(2 / 4000))


def test_an_unknown_scale_is_left_to_quadrature():
    post = cr.fit(noisy_walk(), seed=1)
    assert (post.method, post.rewrites) == ("quadrature", ["kalman_filter"])
    mass, moment = (
        integrate.quad(lambda s, k=k: s**k * np.exp(dense(s)[0] - s + 10), 0, 40)[0] for k in (0, 1)
    )
    assert_allclose(post["sigma"].mean(), moment / mass, rtol=1e-6)


def test_other_noise_is_declined():
    plan = apply_rules(Plan(noisy_walk(0.7, family=cr.Laplace).joint))
    assert not plan.rewrites
    assert "'y' is not a Normal outcome" in " ".join(plan.explain())
