"""Exponential families that users define, against the built-in ones that they restate."""

import numpy as np
import pytest
from checks import log_evidence
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr

POISSON = cr.ExponentialFamily(
    lambda x: x, np.exp, lambda x: -cr.math.lgamma(x + 1), support=(0, None), discrete=True
)
WAITING = cr.ExponentialFamily(
    lambda x: x, lambda eta: -np.log(-eta), support=(0, np.inf), natural_support=(-np.inf, 0)
)
NORMAL = cr.ExponentialFamily(
    lambda x: [x, x**2],
    lambda eta: -(eta[0] ** 2) / (4 * eta[1]) - 0.5 * np.log(-2 * eta[1]),
    lambda x: -0.5 * np.log(2 * np.pi),
    natural_support=[(None, None), (None, 0)],
)


def fitted(family, nu, kappa, y, **options):
    m = cr.Model()
    m.observe("y", family(m.param("eta", family.conjugate_prior(nu, kappa))), y)
    return cr.fit(m, seed=1, **options)


def test_densities():
    assert_allclose(POISSON(np.log([2, 5])).log_density(3), stats.poisson.logpmf(3, [2, 5]))
    assert POISSON(0.0).log_density(-1) == -np.inf
    x = np.array([[0.3, 1], [2, -1]])
    assert_allclose(NORMAL([0.25, -0.125]).log_density(x), stats.norm.logpdf(x, 1, 2))


def test_one_natural_parameter():
    y = np.array([1, 0, 3])
    post, rate = fitted(POISSON, 2, 1.5, y).update({"y": [4]}), stats.gamma(10, scale=1 / 5.5)
    eta = post["eta"]
    assert post.method == "exact" and (eta.distribution.nu, eta.distribution.kappa) == (10, 5.5)
    assert_allclose(eta.mean(), special.digamma(10) - np.log(5.5))
    assert_allclose(eta.interval(0.9), np.log(rate.ppf([0.05, 0.95])), rtol=1e-6)
    assert_allclose(eta.mode(), np.log(10 / 5.5), rtol=1e-6)
    joint = stats.gamma.logpdf(1, 2, scale=1 / 1.5) + stats.poisson.logpmf([*y, 4], 1).sum()
    assert_allclose(log_evidence(post), joint - rate.logpdf(1))
    assert stats.kstest(np.exp(eta.draws.ravel()), rate.cdf).pvalue > 1e-4


def test_two_natural_parameters():
    y = np.array([1.2, 0.4, 2.9, 1.7])
    post = fitted(NORMAL, [1, 5], 3, y)

    def parts(first, second, kappa):  # The precision is gamma, and the mean normal given it.
        shape, rate = (kappa + 3) / 2, (second - first**2 / kappa) / 2
        log_z = special.gammaln(shape) - shape * np.log(rate) + 0.5 * np.log(np.pi / 2 / kappa)
        return log_z, shape / rate * np.array([first / kappa, -0.5])

    log_z, mean = parts(1 + y.sum(), 5 + y @ y, 7)
    assert_allclose(post["eta"].mean(), mean, rtol=1e-6)
    assert_allclose(log_evidence(post), log_z - parts(1, 5, 3)[0] - 2 * np.log(2 * np.pi), 1e-6)
    error = np.abs(post["eta"].draws.mean(axis=(0, 1)) - mean)
    assert np.all(error < 4 * post["eta"].std() / np.sqrt(4000))


def test_a_bounded_parameter_is_sampled_too():
    post = fitted(WAITING, 2, 3, [0.5, 1.5], method="nuts")
    assert abs(post["eta"].mean() + 6 / 4) < 4 * post["eta"].mcse()


def test_an_improper_conjugate_prior():
    assert_allclose(fitted(POISSON, 0, 0, [2, 3])["eta"].mean(), special.digamma(5) - np.log(2))
    with pytest.raises(cr.ImproperPosteriorError, match="'eta'"):
        fitted(POISSON, 0, 0, [0, 0])


def test_members_can_be_drawn_from():
    counts = POISSON(np.log([2, 300])).sample(2000, seed=1)
    assert np.all(np.abs(counts.mean(0) - [2, 300]) < 4 * np.sqrt(np.array([2, 300]) / 2000))
    rates = np.geomspace(0.01, 100, 500)
    assert stats.kstest(WAITING(-rates).sample(seed=1) * rates, "expon").pvalue > 1e-4


def test_mistakes_are_named():
    with pytest.raises(cr.ModelError, match="eta"):
        WAITING(1.0)
    with pytest.raises(cr.ModelError, match="2 statistics"):
        NORMAL(1.0)
    with pytest.raises(cr.ModelError, match="at most two"):
        cr.ExponentialFamily(lambda x: [x, x, x], np.sum).conjugate_prior([1, 1, 1], 1)
