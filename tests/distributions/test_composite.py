import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import credo as cr
from credo.compiler import Kernel
from credo.graph import Expr, variable
from credo.planner import Coordinates

W = np.array([0.3, 0.7])
K = np.arange(-1, 200)


def compiled(m):
    coordinates = Coordinates(m.joint)
    return Kernel(coordinates.free, coordinates.log_density())


def assert_compiles_to(m, expected, at):
    """The kernel's value and gradient, against an independent density of the flat unknowns."""
    at = np.array(at, float)
    value, slope = compiled(m)(at)
    assert value == pytest.approx(expected(at), rel=1e-9)
    differences = [(expected(at + h) - expected(at - h)) / 2e-5 for h in 1e-5 * np.eye(len(at))]
    np.testing.assert_allclose(slope, differences, rtol=1e-5, atol=1e-7)


def assert_draws_follow(dist, points):
    p, draws = dist.cdf(points), dist.sample(4000, seed=0)
    assert np.isfinite(dist.log_density(draws)).all()
    found = (draws[:, None] <= points).mean(0)
    assert (np.abs(found - p) <= 4.5 * np.sqrt(np.abs(p * (1 - p)) / 4000) + 1e-3).all()


def within(mass, lower, upper):
    kept = mass * ((lower <= K) & (upper >= K))
    return kept / kept.sum()


def with_zeros(psi, mass):
    return psi * mass + (1 - psi) * (K == 0)


POISSON, NEGATIVE = stats.poisson(3).pmf(K), stats.nbinom(2, 0.4).pmf(K)
ORDINAL = np.diff(special.expit(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.7))


@pytest.mark.parametrize(
    ("dist", "mass"),
    [
        (cr.Truncated(cr.Poisson(3), lower=1), within(POISSON, 1, 999)),
        (cr.Truncated(cr.Poisson(3), 1.5, 5), within(POISSON, 2, 5)),
        (cr.Truncated(cr.Poisson(3), 4, 4), within(POISSON, 4, 4)),
        (cr.Truncated(cr.Poisson(3), lower=60), within(POISSON, 60, 999)),
        (cr.Truncated(cr.NegativeBinomial(3, 2), upper=4), within(NEGATIVE, 0, 4)),
        (cr.ZeroInflatedPoisson(0.6, 3), with_zeros(0.6, POISSON)),
        (cr.ZeroInflatedBinomial(0.6, 5, 0.3), with_zeros(0.6, stats.binom(5, 0.3).pmf(K))),
        (cr.ZeroInflatedNegativeBinomial(0.6, mu=3, alpha=2), with_zeros(0.6, NEGATIVE)),
        (cr.HurdlePoisson(0.99, mu=3), with_zeros(0.99, within(POISSON, 1, 999))),
        (cr.HurdleNegativeBinomial(0.4, 3, 2), with_zeros(0.4, within(NEGATIVE, 1, 999))),
        (cr.Mixture(W, [cr.Poisson(3), cr.NegativeBinomial(3, 2)]), W @ [POISSON, NEGATIVE]),
        (cr.Mixture(W, cr.Binomial([2, 9], 0.4)), stats.binom([2, 9], 0.4).pmf(K[:, None]) @ W),
        (cr.OrderedLogistic(0.7, [-1, 0.5, 2]), np.r_[0, ORDINAL, np.zeros(len(K) - 5)]),
    ],
    ids=lambda value: getattr(value, "family", ""),
)
def test_discrete_families_against_their_masses(dist, mass):
    np.testing.assert_allclose(dist.pdf(K), mass, atol=1e-13)
    assert dist.pdf(1.5) == 0
    np.testing.assert_allclose(dist.cdf(K), mass.cumsum(), atol=1e-12)
    np.testing.assert_allclose(np.exp(dist.log_sf(K)), 1 - mass.cumsum(), atol=1e-12)
    assert dist.mean() == pytest.approx(mass @ K)
    assert dist.var() == pytest.approx(mass @ (K - mass @ K) ** 2)
    levels = np.array([1e-9, 0.11, 0.52, 0.93, 1 - 1e-9])
    np.testing.assert_array_equal(dist.quantile(levels), K[np.searchsorted(mass.cumsum(), levels)])
    assert_draws_follow(dist, K[:70])


def cut(law, lower, upper):
    return lambda x: law.pdf(x) / (law.sf(lower) - law.sf(upper))


@pytest.mark.parametrize(
    ("dist", "density", "lower", "upper"),
    [
        (cr.Truncated(cr.Normal(1, 2), lower=0), cut(stats.norm(1, 2), 0, np.inf), 0, np.inf),
        (cr.Truncated(cr.Normal(0, 1), 12, 13), cut(stats.norm, 12, 13), 12, 13),
        (cr.Truncated(cr.Normal(0, 1), upper=-40), stats.truncnorm(-np.inf, -40).pdf, -42, -40),
        (cr.Truncated(cr.Gamma(0.7, 2), -1, 3), cut(stats.gamma(0.7, scale=0.5), 0, 3), 0, 3),
        (cr.Truncated(cr.StudentT(2.5), lower=1), cut(stats.t(2.5), 1, np.inf), 1, np.inf),
        (cr.Truncated(cr.Truncated(cr.Cauchy(0, 1), -2), upper=5), cut(stats.cauchy, -2, 5), -2, 5),
        (cr.Truncated(cr.Flat(), -1, 3), lambda x: 0.25, -1, 3),
        (
            cr.Mixture(W, [cr.Normal(-2, 0.5), cr.Exponential(2)]),
            lambda x: W @ [stats.norm.pdf(x, -2, 0.5), stats.expon.pdf(x, scale=0.5)],
            -9,
            20,
        ),
        (
            cr.Mixture(np.full(6, 1 / 6), cr.Normal(np.arange(6), 0.4)),
            lambda x: stats.norm.pdf(x, np.arange(6), 0.4).mean(),
            -5,
            10,
        ),
    ],
    ids=lambda value: getattr(value, "family", ""),
)
def test_continuous_families_against_their_densities(dist, density, lower, upper):
    def integral(f, until=upper):
        return integrate.quad(lambda x: f(x) * density(x), lower, until, limit=200)[0]

    levels = np.array([0.02, 0.6, 0.97])
    points = dist.quantile(levels)
    np.testing.assert_allclose([integral(np.ones_like, x) for x in points], levels, rtol=1e-6)
    np.testing.assert_allclose(dist.pdf(points), [density(x) for x in points])
    np.testing.assert_allclose(np.exp(dist.log_sf(points)), 1 - levels)
    mean = integral(lambda x: x)
    assert dist.mean() == pytest.approx(mean)
    assert dist.var() == pytest.approx(integral(lambda x: (x - mean) ** 2))
    assert_draws_follow(dist, points)


def test_truncation_in_far_tails():
    dist = cr.Truncated(cr.Normal(0, 1), lower=12, upper=13)
    assert dist.log_density(12.05) == pytest.approx(1.89048791178, rel=1e-10)
    assert dist.log_density(11.9) == dist.log_density(13.1) == -np.inf
    assert dist.mode() == 12
    mixed = cr.Truncated(cr.Normal([0, 100, 0], 1), [-np.inf, -np.inf, 50], [1e9, 0, np.inf])
    expected = stats.truncnorm([-np.inf, -np.inf, 50], [np.inf, -100, np.inf], [0, 100, 0])
    np.testing.assert_allclose(mixed.mean(), expected.mean(), rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(mixed.quantile(0.3), expected.ppf(0.3))


def test_moments_that_truncation_leaves_infinite():
    assert cr.Truncated(cr.Cauchy(0, 1), lower=0).mean() == np.inf
    assert cr.Truncated(cr.Cauchy(0, 1), upper=3).mean() == -np.inf
    half = cr.Truncated(cr.StudentT(2), lower=0)
    assert (half.mean(), half.var()) == (pytest.approx(2**0.5), np.inf)


def test_truncated_rows_with_their_own_bounds():
    y, lower = np.array([0.5, 31.0, -1.0]), np.array([0.0, 30.0, -np.inf])
    m = cr.Model()
    x = m.param("x", cr.Flat(), shape=3)
    upper = x[2] + np.array([0, 30, np.inf])
    m.observe("y", cr.Truncated(cr.Normal(x[0], x[1]), m.data("lower", lower), upper), y)

    def expected(v):
        a, b = (lower - v[0]) / v[1], (v[2] + np.array([0, 30, np.inf]) - v[0]) / v[1]
        return stats.truncnorm(a, b, v[0], v[1]).logpdf(y).sum()

    assert_compiles_to(m, expected, [0.2, 0.8, 1.1])
    assert m.log_density({"x": [0.2, 0.8, 0.9]}) == -np.inf
    with pytest.raises(cr.DataError, match=r"row 2 .* (below|negative)"):
        m.observe("z", cr.Truncated(cr.Normal(x[0], 1), lower=0), y)


def test_a_truncated_prior_keeps_its_constant():
    m = cr.Model()
    mean = m.param("m", cr.Truncated(cr.Normal(0, 1), lower=0))
    m.observe("y", cr.Normal(mean, 1), [0.8, -0.3, 1.4])
    kernel = compiled(m)
    evidence = integrate.quad(lambda u: math.exp(kernel([u])[0]), -40, 4)[0]
    assert math.log(evidence) == pytest.approx(-3.83816842938)
    post = cr.fit(m, seed=1)
    assert post.method == "quadrature"
    assert [post["m"].mean(), post["m"].std()] == pytest.approx([0.628242616619, 0.392079657159])


def test_a_truncated_flat_prior_is_improper_unless_bounded():
    half = cr.Truncated(cr.Flat(), lower=2)
    assert not half.proper
    assert half.log_density([1, 3]).tolist() == [-np.inf, 0]
    assert cr.Truncated(cr.HalfFlat(), upper=4).pdf(1) == pytest.approx(0.25)
    with pytest.raises(cr.ModelError, match="improper"):
        half.sample(2)


def test_censored_rows_use_their_tails():
    y, flags = np.array([0.4, 90.0, -70.0, np.nan]), [0, 1, -1, 1]
    m = cr.Model()
    x = m.param("x", cr.Flat(), shape=2)
    m.observe("y", cr.Normal(x[0], x[1]), y, censored=flags)
    m.observe("k", cr.Poisson(x[1]), [2, 3, 1], censored=flags[:3])

    def expected(v):
        normal, counts = stats.norm(*v), stats.poisson(v[1])
        tails = normal.logsf(90) + normal.logcdf(-70) + counts.logsf(3) + counts.logcdf(1)
        return normal.logpdf(0.4) + counts.logpmf(2) + tails

    assert_compiles_to(m, expected, [0.3, 1.2])


def test_a_row_censored_far_in_the_tail():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Normal(0, 1)), 1), 90.0, censored=True)
    kernel = compiled(m)
    ratio = integrate.quad(lambda u: math.exp(kernel([u])[0] + 2030.07242137), 35, 55)[0]
    assert ratio == pytest.approx(1, rel=1e-7)
    post = cr.fit(m, seed=1)
    assert post.method == "quadrature"
    assert [post["m"].mean(), post["m"].std()] == pytest.approx([45.0111056309, 0.707193943884])


@pytest.mark.parametrize("count", [2, 7])
def test_a_mixture_likelihood_with_missing_rows(count):
    rng = np.random.default_rng(0)
    y, logits = np.r_[rng.normal(size=20), 300.0, np.nan], rng.normal(size=(22, count))
    m = cr.Model()
    x = m.param("x", cr.Flat(), shape=count + 1)
    w = cr.math.softmax(x[0] * m.data("logits", logits))
    m.observe("y", cr.Mixture(w, cr.Normal(x[1:], 1.5)), y)

    def expected(v):
        terms = special.log_softmax(v[0] * logits, -1) + stats.norm(v[1:], 1.5).logpdf(y[:, None])
        return special.logsumexp(terms[:-1], -1).sum()

    assert_compiles_to(m, expected, rng.normal(size=count + 1))


def test_two_components_share_their_loops_over_the_rows():
    m = cr.Model()
    mu, p = m.param("mu", cr.Normal(0, 2), shape=2), m.param("p", cr.Beta(2, 2))
    m.observe("y", cr.Mixture([p, 1 - p], cr.Normal(mu, 1)), np.linspace(-1, 1, 50))
    # The compiler splits it after the exponential. A loop for each component would make more.
    assert compiled(m).source.count("in range(n") == 2


def test_a_component_that_rules_out_a_row_leaves_the_gradient_finite():
    y = np.array([-1.0, 2.0])
    m = cr.Model()
    x = m.param("x", cr.Flat(), shape=2)
    m.observe("y", cr.Mixture(W, [cr.LogNormal(x[0], 1), cr.Normal(x[1], 1)]), y)

    def expected(v):
        return np.log(
            W @ [stats.lognorm(1, scale=np.exp(v[0])).pdf(y), stats.norm(v[1]).pdf(y)]
        ).sum()

    assert_compiles_to(m, expected, [0.1, 0.4])


def test_one_invalid_component_rules_out_the_whole():
    m = cr.Model()
    x = m.param("x", cr.Flat(), shape=3)
    m.observe("y", cr.Mixture(W, cr.Normal(0, x[:2])), [0.5, 1.0])
    m.observe("k", cr.ZeroInflatedPoisson(0.5, x[2]), [0, 0])
    assert np.isfinite(m.log_density({"x": [1, 1, 1]}))
    assert m.log_density({"x": [1, -1, 1]}) == m.log_density({"x": [1, 1, -1]}) == -np.inf


@pytest.mark.parametrize(
    "make",
    [
        lambda a: cr.Truncated(cr.Normal(a, 1), lower=a + np.array([0, 1, 9])),
        lambda a: cr.Mixture(W, cr.Normal(a + np.arange(6).reshape(3, 2), 1)),
        lambda a: cr.Mixture(W, [cr.Normal(a, 1), cr.Gamma([1, 2, 3], 1)]),
        lambda a: cr.HurdlePoisson([0.2, 0.5, 0.9], a),
        lambda a: cr.OrderedLogistic([0, 1, 2], [a, a + 1]),
        lambda a: cr.MvNormal(a, a * np.eye(3)),
    ],
)
def test_each_draw_of_an_unknown_gets_its_own_distribution(make):
    a, values = variable("a"), np.array([0.5, 4.0])
    draws = make(Expr(a)).over({a: values}, 2, (3,)).sample(2000, seed=0)
    for at, dist in enumerate(map(make, values)):
        assert (np.abs(draws[:, at].mean(0) - dist.mean()) < 4 * dist.std() / 2000**0.5).all()


def test_a_mixture_of_vectors():
    centres, x = np.array([[0.0, 0, 0], [1, 2, 3]]), np.array([0.5, 1, 1])
    dist = cr.Mixture(W, cr.MvNormal(centres, np.eye(3)))
    assert dist.pdf(x) == pytest.approx(W @ [stats.multivariate_normal(c).pdf(x) for c in centres])
    draws = dist.sample(4000, seed=0)
    assert (np.abs(draws.mean(0) - W @ centres) < 4 * dist.std() / 4000**0.5).all()


def test_zeros_and_ordinal_outcomes_compile():
    k, z = np.array([0, 2, 0, 1]), np.array([0, 1.5, 0.2])
    m = cr.Model()
    x = m.param("x", cr.Flat(), shape=2)
    psi, mu = cr.math.expit(x[0]), np.exp(x[1])
    m.observe("a", cr.ZeroInflatedPoisson(psi, mu), k)
    m.observe("b", cr.HurdlePoisson(psi, mu), k)
    m.observe("c", cr.HurdleLogNormal(psi, x[1], 1), z)
    m.observe("d", cr.OrderedLogistic(0.3, x), k)
    m.observe("e", cr.OrderedLogistic(0.3, x + np.zeros((4, 1))), k)

    def expected(v):
        psi, counts = special.expit(v[0]), stats.poisson(np.exp(v[1]))
        chances = [
            psi * counts.pmf(k) + (1 - psi) * (k == 0),
            np.where(k == 0, 1 - psi, psi * counts.pmf(k) / counts.sf(0)),
            np.where(z == 0, 1 - psi, psi * stats.lognorm(1, scale=np.exp(v[1])).pdf(z)),
            np.diff(special.expit(np.r_[-np.inf, v, np.inf] - 0.3))[k] ** 2,
        ]
        return np.log(np.concatenate(chances)).sum()

    assert_compiles_to(m, expected, [-0.4, 0.6])
    assert cr.OrderedLogistic(800, [0, 1]).log_density(1) == pytest.approx(
        -799 + math.log(1 - 1 / math.e)
    )
    assert cr.ZeroInflatedPoisson(0.5, 3).mu == 3


def test_ordered_alike_entries_are_order_statistics():
    m = cr.Model()
    m.param("u", cr.Ordered(cr.Uniform(0, 1)), shape=3)
    m.param("e", cr.Ordered(cr.Exponential(1)), shape=(2, 2))
    assert m.joint["u"].prior.normalised
    assert m.log_density({"u": [0.1, 0.2, 0.9], "e": [[1, 2]] * 2}) == pytest.approx(
        math.log(24) - 6
    )
    assert m.log_density({"u": [0.2, 0.1, 0.9], "e": [[1, 2]] * 2}) == -np.inf
    post = cr.fit(m, "nuts", rewrite=False, seed=1)
    for name, expected in (("u", [0.25, 0.5, 0.75]), ("e", [0.5, 1.5])):
        assert (np.abs(post[name].mean() - expected) < 4 * post[name].mcse()).all()
    assert m.joint["u"].prior.sample(4000, seed=0).mean(0) == pytest.approx(
        [0.25, 0.5, 0.75], abs=0.015
    )


def test_ordered_unlike_entries_have_no_known_normaliser():
    dist = cr.Ordered(cr.Truncated(cr.Normal([3, 4], 1), lower=0))
    assert dist.proper and not dist.normalised
    expected = stats.truncnorm([-3, -4], np.inf, [3, 4]).logpdf([1, 2]).sum()
    assert dist.log_density([1, 2]) == pytest.approx(expected)
    assert dist.log_density([-1, 2]) == -np.inf
    gaps = np.diff(cr.Ordered(cr.Normal([3, 4], 1)).sample(4000, seed=0))
    gap = stats.truncnorm(-(0.5**0.5), np.inf, 1, 2**0.5)
    assert abs(gaps.mean() - gap.mean()) < 4 * gap.std() / 4000**0.5
    assert cr.Ordered(cr.Flat()).sized((3,)).log_density([1, 2, 3]) == 0


class Bare(cr.Distribution):
    def log_density(self, x):
        return -np.abs(x) - math.log(2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cr.Truncated(Bare(), lower=0), "Bare has no log"),
        (lambda: cr.Model().observe("y", Bare(), [1.0], censored=[1]), "Bare has no log"),
        (lambda: cr.Truncated(cr.Normal(0, 1), 2, 1), "below upper"),
        (lambda: cr.Truncated(cr.Normal(0, 1), lower=np.inf), "below upper"),
        (lambda: cr.Truncated(cr.Beta(2, 2), lower=3), "some probability"),
        (lambda: cr.Truncated(cr.Poisson(2), 1.2, 1.8), "some probability"),
        (lambda: cr.Truncated(cr.MvNormal(0, np.eye(2)), 0), "scalars"),
        (lambda: cr.Truncated(cr.Normal, 0), "needs a distribution"),
        (lambda: cr.Mixture([0.5, 0.6], cr.Normal([0, 1], 1)), "sum to 1"),
        (lambda: cr.Mixture(W, cr.Normal([0, 1, 2], 1)), "3 components"),
        (lambda: cr.Mixture(W, [cr.Normal(0, 1), cr.Poisson(1)]), "all discrete"),
        (lambda: cr.Mixture(W, [cr.Normal(0, 1), cr.Flat()]), "integrate to 1"),
        (lambda: cr.Ordered(cr.Poisson(1)), "continuous"),
        (lambda: cr.Ordered(cr.Uniform([0, 1], 2)), "share their bounds"),
        (lambda: cr.Model().param("x", cr.Ordered(cr.Normal(0, 1))), "length"),
        (lambda: cr.OrderedLogistic(0, [1, 0]), "increasing"),
        (lambda: cr.HurdlePoisson(0.5, 0), "can be positive"),
        (lambda: cr.ZeroInflated(0.5, cr.Exponential(1)), "Hurdle"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises(cr.ModelError, match=message):
        make()


def test_truncated_draws_follow_their_law_however_little_is_left():
    lower, upper = np.array([-0.5, 1.5, 4.5]), np.array([1.0, 2.5, np.inf])
    dist = cr.Truncated(cr.SkewNormal(3.0, 0.0, 1.0), lower, upper)
    draws = dist.sample(2000, seed=0)
    beyond = stats.skewnorm(3.0).sf
    shares = (beyond(lower) - beyond(draws)) / (beyond(lower) - beyond(upper))
    assert (stats.kstest(shares, "uniform").pvalue > 1e-3).all()


def test_the_tails_of_a_continuous_hurdle_count_its_zeros():
    hurdle = cr.HurdleLogNormal(0.7, 0, 1)
    np.testing.assert_allclose(np.exp(hurdle.log_cdf([-1, 0, 1])), [0, 0.3, 0.65])
    np.testing.assert_allclose(np.exp(hurdle.log_sf([-1, 0, 1])), [1, 0.7, 0.35])
    np.testing.assert_allclose(cr.Truncated(hurdle, 0, 1).cdf([0, 1]), [0.3 / 0.65, 1])
    np.testing.assert_allclose(cr.Truncated(hurdle, 1).pdf(2), 2 * stats.lognorm.pdf(2, 1))
