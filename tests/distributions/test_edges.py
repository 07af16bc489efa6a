"""Far tails, huge arguments and the ends of supports, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credo as cr
from credo.graph import Expr, evaluate_all, gradient, variable

lg, F = mp.loggamma, mp.mpf


@pytest.fixture(autouse=True)
def _many_digits():
    with mp.workdps(60):
        yield


def log_beta(a, b):
    return lg(a) + lg(b) - lg(a + b)


def binomial(k, n, p):
    return lg(n + 1) - lg(k + 1) - lg(n - k + 1) + k * mp.log(p) + (n - k) * mp.log1p(-p)


DENSITIES = {
    cr.Poisson: lambda k, mu: k * mp.log(mu) - mu - lg(k + 1),
    cr.Binomial: binomial,
    cr.NegativeBinomial: lambda k, mu, a: binomial(k, a + k, mu / (a + mu)) + mp.log(a / (a + k)),
    cr.BetaBinomial: lambda k, a, b, n: (
        log_beta(a + k, b + n - k) - log_beta(a, b) - log_beta(k + 1, n - k + 1) - mp.log(n + 1)
    ),
    cr.Beta: lambda x, a, b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
    cr.Gamma: lambda x, a, b: a * mp.log(b * x) - mp.log(x) - b * x - lg(a),
    cr.InverseGamma: lambda x, a, b: a * mp.log(b / x) - mp.log(x) - b / x - lg(a),
    cr.StudentT: lambda x, nu: (
        -log_beta(nu / 2, 0.5) - mp.log(nu) / 2 - (nu + 1) / 2 * mp.log1p(x * x / nu)
    ),
}


@pytest.mark.parametrize(
    ("family", "x", "arguments"),
    [
        (cr.NegativeBinomial, 7, (4, 1e6)),
        (cr.NegativeBinomial, 7, (4, 1e16)),
        (cr.NegativeBinomial, 1e12, (2e12, 2.5)),
        (cr.NegativeBinomial, 1e9, (1e9 + 1e4, 1e30)),
        (cr.NegativeBinomial, 3, (4, 1e-12)),
        (cr.Poisson, 1e12 + 1e6, (1e12,)),
        (cr.Poisson, 1e6, (1e-3,)),
        (cr.Binomial, 3e8 + 1e4, (1e9, 0.3)),
        (cr.Binomial, 2, (1e9, 1e-9)),
        (cr.Binomial, 1e9, (1e9, 1 - 1e-9)),
        (cr.BetaBinomial, 3e8, (2.5, 4, 1e9)),
        (cr.BetaBinomial, 0, (0.5, 4, 1e9)),
        (cr.BetaBinomial, 4, (3e15, 7e15, 10)),
        (cr.Beta, 0.30001, (3e8, 7e8)),
        (cr.Beta, 1e-9, (1.5, 1e9)),
        (cr.Gamma, 1.00001, (1e10, 1e10)),
        (cr.InverseGamma, 1.00001, (1e10, 1e10)),
        (cr.StudentT, 2.5, (1e16,)),
        (cr.StudentT, 1e200, (0.5,)),
    ],
)
def test_huge_arguments_keep_their_digits(family, x, arguments):
    expected = DENSITIES[family](F(x), *map(F, arguments))
    assert_allclose(family(*arguments).log_density(x), float(expected), rtol=1e-10)


def test_huge_vector_families_agree_with_their_marginals():
    found = cr.Multinomial(1e10, [0.25, 0.75]).log_density([2.5e9 + 1e4, 7.5e9 - 1e4])
    assert_allclose(found, float(binomial(F(2.5e9 + 1e4), F(1e10), F(0.25))), rtol=1e-10)
    found = cr.Dirichlet([2.5e9, 7.5e9]).log_density([0.25, 0.75])
    assert_allclose(found, float(DENSITIES[cr.Beta](F(0.25), F(2.5e9), F(7.5e9))), rtol=1e-10)


def beta_share(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def skew_tail(z, a):
    return mp.quad(
        lambda u: 2 * mp.npdf(z - u) * mp.ncdf(a * (z - u)) * mp.exp(2000),
        np.linspace(0, 0.5, 9).tolist(),
    ) / mp.exp(2000)


@pytest.mark.parametrize(
    ("tail", "x", "expected"),
    [
        (cr.Normal().log_sf, 45, lambda: mp.ncdf(-45)),
        (cr.HalfNormal().log_sf, 45, lambda: 2 * mp.ncdf(-45)),
        (cr.HalfNormal().log_cdf, 1e-20, lambda: mp.erf(F(1e-20) / mp.sqrt(2))),
        (cr.Cauchy(0, 1).log_sf, 1e200, lambda: 1 / (mp.pi * F(1e200))),
        (cr.StudentT(3).log_cdf, -1e200, lambda: beta_share(1.5, 0.5, 3 / F(1e200) ** 2) / 2),
        (cr.StudentT(1e20).log_sf, 45, lambda: mp.ncdf(-45)),
        (cr.StudentT(1e20).log_sf, 2, lambda: mp.ncdf(-2)),
        (cr.Gamma(2.5, 1).log_sf, 2000, lambda: mp.gammainc(2.5, 2000, regularized=True)),
        (cr.Gamma(500, 1).log_cdf, 20, lambda: mp.gammainc(500, 0, 20, regularized=True)),
        (cr.Poisson(2).log_sf, 499, lambda: mp.gammainc(500, 0, 2, regularized=True)),
        (cr.Beta(900, 40).log_cdf, 0.25, lambda: beta_share(900, 40, 0.25)),
        (cr.Binomial(2000, 0.25).log_sf, 1899, lambda: beta_share(1900, 101, 0.25)),
        (cr.NegativeBinomial(4, 1e16).log_cdf, 7, lambda: mp.gammainc(8, 4, regularized=True)),
        (cr.Weibull(5, 1).log_cdf, 1e-100, lambda: F(1e-100) ** 5),
        (cr.SkewNormal(3).log_cdf, -20, lambda: skew_tail(-20, 3)),
    ],
)
def test_far_tails(tail, x, expected):
    assert_allclose(tail(x), float(mp.log(expected())), rtol=1e-11)


@pytest.mark.parametrize("z", [-50, -6, -4.2, 1, 4.2, 6, 50])
@pytest.mark.parametrize("family", [cr.Poisson, lambda mean: cr.Binomial(4 * mean, 0.25)])
def test_tails_of_huge_counts_are_sums_of_masses(family, z):
    dist = family(1e8)
    k, steps = np.round(1e8 + z * dist.std()), np.arange(100_000)
    near, far = (dist.log_cdf, dist.log_sf) if z < 0 else (dist.log_sf, dist.log_cdf)
    expected = cr.math.logsumexp(dist.log_density(k - steps if z < 0 else k + 1 + steps))
    assert_allclose([near(k), far(k)], [expected, np.log1p(-np.exp(expected))], rtol=1e-8)


def test_ends_of_supports():
    certain = [
        (cr.Binomial(5, 1), 5),
        (cr.Binomial(5, 0), 0),
        (cr.Binomial(0, 0.3), 0),
        (cr.Poisson(0), 0),
        (cr.NegativeBinomial(0, 2), 0),
        (cr.Geometric(1), 1),
        (cr.Binomial(1e9, 1), 1e9),
    ]
    for dist, k in certain:
        assert (dist.log_density(k), dist.cdf(k), dist.median(), dist.mode()) == (0, 1, k, k)
        assert (dist.sample(seed=1), dist.entropy()) == (k, 0)
    assert_allclose(cr.Beta([1, 1, 0.5, 2], [5, 1e9, 1, 1]).pdf(0), [5, 1e9, np.inf, 0])
    assert_allclose(cr.Gamma([1, 0.5, 2], 3).pdf(0), [3, np.inf, 0])
    assert_allclose(cr.Weibull([1, 0.5, 2], 4).pdf(0), [0.25, np.inf, 0])
    assert_array_equal(cr.Beta([1, 3, 0.5, 0.5], [5, 1, 2, 0.5]).mode(), [0, 1, 0, np.nan])


def test_von_mises_with_no_concentration_is_uniform():
    x = np.array([-3.0, -0.5, 0.0, 2.0])
    assert_allclose(cr.VonMises(1, 0).cdf(x), 0.5 + x / (2 * np.pi))


def test_moments_that_do_not_exist():
    assert_array_equal(cr.StudentT([1, 2, 4]).mean(), [np.nan, 0, 0])
    assert_array_equal(cr.StudentT([1, 2, 4]).var(), [np.nan, np.inf, 2])
    for dist in (cr.InverseGamma([1, 2], 1), cr.Pareto([1, 2], 1), cr.HalfStudentT([1, 2])):
        assert_array_equal(np.isinf([dist.mean(), dist.var()]), [[True, False], [True, True]])


@pytest.mark.parametrize(
    "dist",
    [cr.StudentT(0.7), cr.StudentT(1e16), cr.Cauchy(0, 1), cr.SkewNormal(2), cr.Beta(3e8, 7e8)],
)
def test_quantiles_in_far_tails(dist):
    levels = np.array([1e-100, 1e-12, 0.5 - 1e-9])
    assert_allclose(dist.cdf(dist.quantile(levels)), levels, rtol=1e-7)


def test_discrete_quantiles_are_exact_for_huge_counts():
    levels = np.array([1e-30, 0.025, 0.5, 0.975])
    for dist in (cr.Poisson(1e9), cr.Binomial(1e9, 0.3), cr.NegativeBinomial(1e9, 0.5)):
        k = dist.quantile(levels)
        assert np.all((dist.cdf(k - 1) < levels) & (levels <= dist.cdf(k)))


@pytest.mark.parametrize(
    ("log_density", "at", "value", "slope"),
    [
        (lambda u: cr.Bernoulli(cr.math.expit(u)).log_density(0), 800, -800, -1),
        (lambda u: cr.Binomial(3, logit_p=u).log_density(0), 800, -2400, -3),
        (lambda u: cr.Binomial(1e9, logit_p=u).log_density(0), 800, -8e11, -1e9),
        (
            lambda u: cr.Bernoulli(cr.math.ndtr(u)).log_density(0),
            45,
            -1017.22609424,
            1 / -0.0222112651,
        ),
        (lambda u: cr.Poisson(np.exp(u)).log_density(1), -800, -800, 1),
        (lambda u: cr.NegativeBinomial(np.exp(u), 1).log_density(1), -800, -800, 1),
        (lambda u: cr.NegativeBinomial(np.exp(u), 1).log_density(1), 800, -800, -1),
        (lambda u: cr.Categorical(cr.math.softmax(u * [1, 0])).log_density(1), 800, -800, -1),
        (lambda u: cr.Gamma(1e-3, 1e-3).log_density(np.exp(u)) + u, -2000, -8.9140866407, 1e-3),
        (
            lambda u: cr.InverseGamma(1e-3, 1e-3).log_density(np.exp(u)) + u,
            2000,
            -8.9140866407,
            -1e-3,
        ),
        (lambda u: cr.StudentT(3).log_cdf(u), 0, -np.log(2), 4 / np.pi / np.sqrt(3)),
        (lambda u: cr.SkewNormal(u).log_cdf(0), 0, -np.log(2), -2 / np.pi),
    ],
)
def test_links_neither_overflow_nor_lose_their_slope(log_density, at, value, slope):
    u = variable("u")
    node = log_density(Expr(u)).node
    assert_allclose(
        evaluate_all([node, *gradient(node, [u])], {u: float(at)}), [value, slope], rtol=1e-7
    )


def test_poisson_draws_beyond_numpys_largest_mean():
    z = (cr.Poisson(1e20).sample(4000, seed=1) - 1e20) / 1e10
    assert stats.kstest(z, "norm").pvalue > 0.001


def test_a_positive_family_cut_from_above_keeps_its_open_end():
    cut = cr.Truncated(cr.LogNormal(0, 1), upper=2)
    assert cut.mean() == pytest.approx(stats.lognorm(1).expect(ub=2, conditional=True))
    assert cut.log_density(0.0) == -np.inf
