"""A Normal outcome whose scale is a Gaussian field."""

import numpy as np
from scipy import stats

import credo as cr


def test_stochastic_volatility_is_whitened_and_agrees_with_weighted_prior_draws():
    y = np.array([0.1, -0.3, 0.2, 1.9, -2.8, 2.2, -0.9, 0.4])
    m = cr.Model()
    sigma = m.param("sigma", cr.HalfNormal(1))
    h = m.param("h", cr.AR([0.7], sigma=sigma), shape=len(y))
    m.observe("y", cr.Normal(0, np.exp(h / 2)), y)
    post = cr.fit(m, seed=1)

    rng, lags = np.random.default_rng(0), abs(np.arange(8)[:, None] - np.arange(8))
    scales = abs(rng.normal(size=(200_000, 1)))
    paths = scales * rng.multivariate_normal(np.zeros(8), 0.7**lags / (1 - 0.7**2), len(scales))
    weights = stats.norm.pdf(y, 0, np.exp(paths / 2)).prod(axis=1)
    weights /= weights.sum()

    assert "whitened" in post.explain() and post.diagnostics.ok
    for name, draws in (("sigma", scales), ("h", paths)):
        mean = weights @ draws
        error = np.hypot(post[name].mcse(), np.sqrt(weights**2 @ (draws - mean) ** 2))
        assert np.all(abs(post[name].mean() - mean) < 4 * error)
