"""Linear Gaussian series against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal, stats

import credo as cr

N, START = 12, cr.Normal(1, 2)
DRIFTS, SCALES = np.linspace(-1, 1, N), np.linspace(0.5, 2, N)


def recursion(lags, shift=0.0, sd=1.0):
    """The mean and covariance when the first values are START and the rest follow these lags."""
    p = len(lags)
    matrix = linalg.toeplitz(np.r_[1, -np.array(lags), np.zeros(N - p - 1)], np.eye(N)[0])
    matrix[:p] = np.eye(N)[:p]
    later, inverse = np.arange(N) >= p, np.linalg.inv(matrix)
    return inverse @ np.where(later, shift, 1), (inverse * np.where(later, sd, 2) ** 2) @ inverse.T


def arma(ar, ma, sd, n=N):
    """From the weights of the infinite moving average."""
    psi = signal.lfilter(np.r_[1, ma], np.r_[1, -np.array(ar)], np.eye(1, 600)[0])
    return sd**2 * linalg.toeplitz([psi[: 600 - lag] @ psi[lag:] for lag in range(n)])


def integrated(cov):
    total = np.tri(N)
    return np.ones(N), total @ linalg.block_diag(4, cov) @ total.T


def waves():
    angles, t = 2 * np.pi / 4 * np.arange(N), np.arange(N)
    basis = np.array([np.cos(angles), np.sin(angles), np.cos(2 * angles)])
    return basis.sum(0), basis.T @ basis * (4 + 0.09 * (1 + np.minimum.outer(t, t)))


SERIES = {
    "walk": (
        cr.GaussianRandomWalk(DRIFTS, SCALES[1:], init_dist=START, steps=N - 1),
        recursion([1], DRIFTS, SCALES),
    ),
    "second order": (
        cr.GaussianRandomWalk(0.1, 0.5, 2, init_dist=START, steps=N - 2),
        recursion([2, -1], 0.1, 0.5),
    ),
    "seasons": (cr.Seasonal(5, 0.3, init_dist=START, steps=N), recursion([-1] * 4, 0, 0.3)),
    "waves": (cr.Seasonal(4, 0.3, harmonics=2, init_dist=START, steps=N), waves()),
    "AR": (
        cr.AR([0.5, -0.3, 0.2], 0.7, mu=DRIFTS, steps=N),
        (DRIFTS, arma([0.5, -0.3, 0.2], [], 0.7)),
    ),
    "explosive AR": (cr.AR(1.1, 0.7, init_dist=START, steps=N), recursion([1.1], 0, 0.7)),
    "seasonal ARMA": (
        cr.ARIMA(0.6, [0.4], 0, -0.5, 0.3, period=3, sigma=0.7, mu=2, steps=N),
        (np.full(N, 2.0), arma([0.6, 0, -0.5, 0.3], [0.4, 0, 0.3, 0.12], 0.7)),
    ),
    "ARI": (cr.ARIMA(0.6, d=1, init_dist=START, steps=N), integrated(arma([0.6], [], 1, N - 1))),
    "ARIMA": (
        cr.ARIMA(0.6, -0.4, 1, init_dist=START, steps=N),
        integrated(arma([0.6], [-0.4], 1, N - 1)),
    ),
}
each_series = pytest.mark.parametrize("name", SERIES)
X = np.random.default_rng(1).normal(size=N)


@each_series
def test_density_moments_and_draws(name):
    dist, (mean, cov) = SERIES[name]
    x = dist.sample(4000, seed=1)
    assert_allclose(dist.log_density(x[:2]), stats.multivariate_normal(mean, cov).logpdf(x[:2]))
    assert_allclose([dist.mean(), dist.var()], [mean, np.diag(cov)], atol=1e-10)
    z = np.linalg.solve(np.linalg.cholesky(cov), (x - mean).T)
    assert_allclose(z @ z.T / 4000, np.eye(N), atol=4 * np.sqrt(2 / 4000))


@each_series
def test_each_series_of_a_panel_has_its_own_gaps(name):
    dist, (mean, cov) = SERIES[name]
    seen = np.array([np.arange(N) % 5 != 0, np.arange(N) != 7, np.arange(N) % 5 != 0])
    x = np.where(seen, X * [[1], [2], [3]], np.nan)
    laws = [stats.multivariate_normal(mean[at], cov[np.ix_(at, at)]) for at in seen]
    expected = [law.logpdf(row[at]) for law, row, at in zip(laws, x, seen, strict=True)]
    assert_allclose(dist.log_density(x), expected)


@pytest.mark.parametrize("gap", [None, 7])
@each_series
def test_a_continuation_is_the_conditional_law(name, gap):
    dist, (mean, cov) = SERIES[name]
    timed = {key: getattr(dist, key) for key in dist.varying_in_time}
    shorter = cr.distributions.arguments.with_arguments(
        dist, **{key: cr.constant(x[:-3]).node for key, x in timed.items()}
    )
    past = np.where(np.arange(N - 3) == gap, np.nan, X[:-3])
    ahead = shorter.continued(past, 3, **{key: x[-3:] for key, x in timed.items()})
    at = np.flatnonzero(~np.isnan(past))
    gain = np.linalg.solve(cov[np.ix_(at, at)], cov[at, -3:]).T
    centre, spread = mean[-3:] + gain @ (X - mean)[at], cov[-3:, -3:] - gain @ cov[at, -3:]
    assert_allclose([ahead.mean(), ahead.var()], [centre, np.diag(spread)], atol=1e-9)
    law = stats.multivariate_normal(centre, spread)
    assert_allclose(ahead.log_density(X[-3:]), law.logpdf(X[-3:]))


@each_series
def test_a_latent_series_is_integrated_out_with_a_regressor(name):
    (dist, (mean, cov)), m, seen = SERIES[name], cr.Model(), np.arange(N) != 4
    signal = m.param("x", dist) + m.param("b", cr.Normal(0.5, 3)) * SCALES
    m.observe("y", cr.Normal(signal, 0.5), np.where(seen, X, np.nan))
    post = cr.fit(m, seed=1)
    assert post.method == "exact"
    spread = (cov + 9 * np.outer(SCALES, SCALES) + 0.25 * np.eye(N))[np.ix_(seen, seen)]
    miss, gain = (X - mean - 0.5 * SCALES)[seen], np.linalg.solve(spread, cov[seen]).T
    assert_allclose(post.log_evidence().value, stats.multivariate_normal(cov=spread).logpdf(miss))
    centre, within = mean + gain @ miss, cov - gain @ cov[seen]
    assert_allclose([post["x"].mean(), post["x"].var()], [centre, np.diag(within)], atol=1e-9)
    z = np.linalg.solve(np.linalg.cholesky(within), (post["x"].draws.reshape(-1, N) - centre).T)
    assert_allclose(z @ z.T / 4000, np.eye(N), atol=4 * np.sqrt(2 / 4000))


@pytest.mark.parametrize("name", ["waves", "seasonal ARMA", "ARIMA"])
def test_the_parts_of_a_series_add_up_to_its_law(name):
    dist, (mean, cov) = SERIES[name]
    m = cr.Model()
    x = m.param("x", dist)
    m.observe("count", cr.Poisson(np.exp(x[0])), 1)
    [split] = cr.planner.apply_rules(cr.planner.Plan(m.joint)).rewrites[:1]
    rng = np.random.default_rng(1)
    parts = {
        u.node: cr.results.restore.simulate(u.prior, u.node, {}, 4000, rng)
        for u in split.joint.unknowns
    }
    [values] = cr.graph.evaluate_batch([split.restores[0].source], parts, 4000)
    z = np.linalg.solve(np.linalg.cholesky(cov), (values - mean).T)
    assert_allclose(z @ z.T / 4000, np.eye(N), atol=4 * np.sqrt(2 / 4000))


TRANSITION = np.array([[1, 1, 0], [0, 0.8, 0.1], [0.2, 0, -0.5]])
LOADINGS = np.array([[1, 0], [0.5, 0], [-1, 0.7]])
FIRST = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 1]])
#: How the noise is written at a scale s, and its covariance at 1.
NOISES = {
    "sds": (lambda s: s * np.array([1, 2, 3]), np.diag([1, 4, 9])),
    "a state without noise": (lambda s: np.stack([0.0, s, 2 * s]), np.diag([0, 1, 4])),
    "covariance": (lambda s: s**2 * FIRST, FIRST),
    "singular covariance": (lambda s: s**2 * (LOADINGS @ LOADINGS.T), LOADINGS @ LOADINGS.T),
    "MvNormal": (lambda s: cr.MvNormal(0, cov=s**2 * FIRST), FIRST),
}


@pytest.mark.parametrize("name", NOISES)
def test_a_state_space_model_on_both_routes(name):
    noise, unit = NOISES[name]
    inverse = np.linalg.inv(np.eye(15) - np.kron(np.eye(5, k=-1), TRANSITION))
    mean = inverse[:, :3] @ [1, 0, -1]
    cov = inverse @ linalg.block_diag(FIRST, *[0.25 * unit] * 4) @ inverse.T
    design = np.kron(np.eye(5), [1, 0, 2])
    gain = np.linalg.solve(design @ cov @ design.T + np.eye(5), design @ cov).T
    expected = (mean + gain @ (X[:5] - design @ mean)).reshape(5, 3)

    m = cr.Model()
    scale = m.param("s", cr.Uniform(0.5 - 1e-9, 0.5 + 1e-9))
    prior = cr.StateSpace(TRANSITION, noise(scale), cr.MvNormal([1, 0, -1], FIRST))
    m.observe("y", cr.Normal(m.param("x", prior, shape=(5, 3)) @ [1, 0, 2], 1), X[:5])
    post = cr.fit(m, seed=1)
    assert post.rewrites == ["kalman_filter"]
    assert_allclose(post["x"].mean(), expected, atol=1e-6)
    sampled = cr.fit(m, rewrite=False, seed=1)["x"]
    assert (abs(sampled.mean() - expected) < 4 * sampled.mcse()).all()


def test_arguments_run_along_time_unless_they_fit_the_series():
    m = cr.Model()
    slope = m.param("slope", cr.GaussianRandomWalk(), shape=12)
    assert m.param("level", cr.GaussianRandomWalk(slope, 1), shape=12).shape == (12,)
    m.param("many", cr.GaussianRandomWalk(DRIFTS, 1), shape=(12, 12))
    assert_allclose(m.joint["many"].prior.mean(), np.outer(DRIFTS, np.arange(12)))
    with pytest.raises(cr.ModelError, match=r"(?s)mu .* shape \(5,\).* or 12, or 11"):
        m.param("odd", cr.GaussianRandomWalk(np.ones(5), 1), shape=12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cr.AR([0.5, 0.6]), "rho of AR must be stationary"),
        (lambda: cr.ARIMA(seasonal_ar=1.0, period=4), "seasonal_ar of ARIMA must be stationary"),
        (lambda: cr.ARIMA(seasonal_d=1), "needs period="),
        (lambda: cr.GaussianRandomWalk(0, [1, -1, 1]), r"sigma\[1\] = -1"),
        (lambda: cr.Seasonal(52.18), "without harmonics="),
        (lambda: cr.StateSpace(np.eye(2), np.eye(3)), "2 by 2 covariance"),
        (lambda: cr.StateSpace(np.eye(2), [[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: cr.ARIMA(d=1, steps=5).sample(), "start is flat"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(cr.ModelError, match=message):
        make()
