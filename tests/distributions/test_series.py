"""Series against plain loops and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import credo as cr
from credo.graph import Expr, variable

Y = np.array([0.3, -1.2, 0.8, 2.0, -0.4])
MOVES = np.array([[0.9, 0.1, 0.0], [0.2, 0.5, 0.3], [0.4, 0.0, 0.6]])


def arma(phi, theta=0.4, sigma=0.7, **options):
    def mean(carry):
        return phi * carry[0] + theta * carry[1]

    return cr.Recurrent(
        lambda c: cr.Normal(mean(c), sigma), lambda c, y: (y, y - mean(c)), (0.0, 0.0), **options
    )


def arma_by_hand(phi, series):
    mean = total = 0.0
    for y in series:
        total += stats.norm.logpdf(y, mean, 0.7)
        mean = phi * y + 0.4 * (y - mean)
    return total, mean


def test_a_recurrent_density_equals_a_plain_loop():
    m = cr.Model()
    m.observe("y", arma(m.param("phi", cr.Flat())), Y)
    assert_allclose(m.log_density({"phi": 0.5}), arma_by_hand(0.5, Y)[0])
    both = arma(0.5).log_density(np.stack([Y, 2 * Y]))
    assert_allclose(both, [arma_by_hand(0.5, y)[0] for y in (Y, 2 * Y)])


def test_simulated_arma_has_its_stationary_moments():
    y = arma(0.5, steps=25).sample(20_000, seed=1)
    variance, lagged = 0.49 * (1 + 2 * 0.2 + 0.16) / 0.75, 0.49 * 1.2 * 0.9 / 0.75
    assert_allclose(np.cov(y[:, -2:].T)[0], [variance, lagged], atol=4 * variance * 0.01)


def test_forecasts_start_from_each_draws_last_carry():
    phi, values = variable("phi"), np.tile([0.5, -0.3], 5000)
    future = arma(Expr(phi)).continued(Y, 3).over({phi: values}, 10_000, (3,))
    draws = future.draw(np.random.default_rng(1), (10_000,))
    for at, value in enumerate(values[:2]):
        expected = arma_by_hand(value, Y)[1] * value ** np.arange(3)
        assert_allclose(draws[at::2].mean(axis=0), expected, atol=4 / np.sqrt(5000))
    assert_allclose(
        future.log_density(draws)[1],
        arma_by_hand(-0.3, [*Y, *draws[1]])[0] - arma_by_hand(-0.3, Y)[0],
    )


def test_counts_with_a_vector_carry_and_a_covariate():
    counts, x = np.array([[1, 0], [3, 2], [0, 4]]), np.array([0.1, 0.5, -0.2])
    series = cr.Recurrent(
        lambda c: cr.Poisson(c[0] * np.exp(cr.constant(x)[c[1]])),
        lambda c, y: (0.5 * c[0] + 0.3 * y, c[1] + 1),
        (np.ones(2), 0),
        steps=3,
    )
    rates = np.array([[1, 1], [0.8, 0.5], [1.3, 0.85]]) * np.exp(x)[:, None]
    assert_allclose(series.log_density(counts), stats.poisson.logpmf(counts, rates).sum())
    assert series.sample(7, seed=1).shape == (7, 3, 2)
    with pytest.raises(cr.DataError, match=r"'y'.*y\[1, 0\] = -3"):
        cr.Model().observe("y", series, counts * [[1], [-1], [1]])


def test_a_random_walk_is_a_multivariate_normal():
    walk = cr.GaussianRandomWalk(0.2, 1.5, init_dist=cr.Normal(1, 2), steps=4)
    t = np.arange(5)
    normal = stats.multivariate_normal(1 + 0.2 * t, 4 + 2.25 * np.minimum.outer(t, t))
    assert_allclose(walk.log_density(Y), normal.logpdf(Y))
    assert_allclose([walk.mean(), walk.var()], [normal.mean, np.diag(normal.cov)])
    assert stats.kstest(walk.sample(2000, seed=1)[:, 4], stats.norm(1.8, 13**0.5).cdf).pvalue > 1e-3
    ahead = walk.continued(Y[:3], 2).log_density(Y[3:])
    assert_allclose(ahead, stats.norm.logpdf(np.diff(Y[2:]), 0.2, 1.5).sum())


def test_a_markov_chains_paths_are_as_frequent_as_its_density_says():
    chain = cr.MarkovChain([0.5, 0.3, 0.2], MOVES, steps=2)
    assert_allclose(chain.pdf([[1, 2, 0], [0, 2, 2], [0, 3, 0]]), [0.3 * 0.3 * 0.4, 0, 0])
    paths, seen = np.unique(chain.sample(20_000, seed=1), axis=0, return_counts=True)
    assert stats.chisquare(seen, 20_000 * chain.pdf(paths)).pvalue > 1e-3
    assert_allclose(chain.continued([0, 1], 2).pdf([2, 0]), 0.3 * 0.4)


def test_misuse_is_named():
    with pytest.raises(cr.DataError, match=r"'y'.*missing"):
        cr.Model().observe("y", arma(0.5), [1.0, np.nan, 2.0])
    with pytest.raises(cr.ModelError, match=r"GaussianRandomWalk.*shape="):
        cr.Model().param("x", cr.GaussianRandomWalk())
    with pytest.raises(cr.DataError, match=r"'y' has shape \(5,\)"):
        cr.Model().observe("y", arma(0.5, steps=4), Y)
    with pytest.raises(cr.ModelError, match="does not sum to 1"):
        cr.MarkovChain([0.5, 0.5], [[0.5, 0.5], [0.5, 0.6]])
    with pytest.raises(cr.ModelError, match="2 by 2"):
        cr.MarkovChain([0.5, 0.5], MOVES)


@pytest.mark.parametrize("name", ["garch", "hmm_example"])
def test_reference_posteriors(name, posteriordb):
    from benchmarks import models

    full, build = models.MODELS[name]
    post = cr.fit(build(posteriordb.data(full)), seed=1)
    for key, draws in posteriordb.reference_draws(full).items():
        spread = draws.std(axis=(0, 1))
        error = 4 * np.sqrt(1 / post.diagnostics.min_ess + 1 / np.prod(draws.shape[:2]))
        assert_allclose((post[key].mean() - draws.mean(axis=(0, 1))) / spread, 0, atol=error)
        assert_allclose(post[key].std() / spread, 1, atol=error)
