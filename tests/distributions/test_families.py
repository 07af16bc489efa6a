"""One battery for every family of scalars, against SciPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import credo as cr
from credo.compiler import Kernel
from credo.distributions.arguments import with_arguments
from credo.distributions.traits import traits_of
from credo.graph import Expr, evaluate, evaluate_all, gradient, to_node, total, variable


class HalfT(stats.rv_continuous):
    def _pdf(self, x, nu):
        return 2 * stats.t.pdf(x, nu)

    def _sf(self, x, nu):
        return 2 * stats.t.sf(x, nu)

    def _cdf(self, x, nu):
        return special.betainc(0.5, nu / 2, x**2 / (nu + x**2))

    def _ppf(self, q, nu):
        return stats.t.isf((1 - q) / 2, nu)


class WrappedVonMises(stats.rv_continuous):
    def _pdf(self, x):
        return stats.vonmises.pdf(x, 2.5, loc=2.0)

    def _cdf(self, x):
        return stats.vonmises.cdf(x, 2.5, loc=2.0) - stats.vonmises.cdf(-np.pi, 2.5, loc=2.0)


CASES = [
    (cr.Normal(1.5, 2.5), stats.norm(1.5, 2.5)),
    (cr.StudentT(4.5, 1.5, 2.5), stats.t(4.5, 1.5, 2.5)),
    (cr.Cauchy(1.5, 2.5), stats.cauchy(1.5, 2.5)),
    (cr.Laplace(1.5, 2.5), stats.laplace(1.5, 2.5)),
    (cr.Logistic(1.5, 2.5), stats.logistic(1.5, 2.5)),
    (cr.SkewNormal(3.0, 1.5, 2.5), stats.skewnorm(3.0, 1.5, 2.5)),
    (cr.SkewNormal(-0.7, 1.5, 2.5), stats.skewnorm(-0.7, 1.5, 2.5)),
    (cr.VonMises(2.0, 2.5), WrappedVonMises(a=-np.pi, b=np.pi)()),
    (cr.HalfNormal(2.5), stats.halfnorm(0, 2.5)),
    (cr.HalfStudentT(4.5, 2.5), HalfT(a=0)(4.5, scale=2.5)),
    (cr.HalfCauchy(2.5), stats.halfcauchy(0, 2.5)),
    (cr.LogNormal(0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
    (cr.Exponential(2.5), stats.expon(scale=0.4)),
    (cr.Gamma(3.5, 2.5), stats.gamma(3.5, scale=0.4)),
    (cr.InverseGamma(4.5, 2.5), stats.invgamma(4.5, scale=2.5)),
    (cr.ChiSquared(3.5), stats.chi2(3.5)),
    (cr.Weibull(1.7, 2.5), stats.weibull_min(1.7, scale=2.5)),
    (cr.Pareto(4.5, 2.5), stats.pareto(4.5, scale=2.5)),
    (cr.Uniform(-1.5, 2.5), stats.uniform(-1.5, 4)),
    (cr.Beta(1.7, 3.5), stats.beta(1.7, 3.5)),
    (cr.Bernoulli(0.3), stats.bernoulli(0.3)),
    (cr.Binomial(12, 0.3), stats.binom(12, 0.3)),
    (cr.BetaBinomial(1.7, 3.5, 12), stats.betabinom(12, 1.7, 3.5)),
    (cr.Poisson(6.5), stats.poisson(6.5)),
    (cr.NegativeBinomial(7.5, 2.5), stats.nbinom(2.5, 0.25)),
    (cr.Geometric(0.3), stats.geom(0.3)),
    (cr.DiscreteUniform(-2, 6), stats.randint(-2, 7)),
    (cr.Categorical([0.2, 0.5, 0.3]), stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3]))()),
]
LEVELS = np.array([1e-4, 0.03, 0.31, 0.52, 0.77, 0.9991])
battery = pytest.mark.parametrize(("dist", "oracle"), CASES, ids=[d.family for d, _ in CASES])


def log_density(oracle, x):
    return oracle.logpmf(x) if hasattr(oracle.dist, "pmf") else oracle.logpdf(x)


@battery
def test_density_and_tails(dist, oracle):
    x = np.append(oracle.ppf(LEVELS), [-7.25, -1.0, 0.5, 3.25])
    with np.errstate(all="ignore"):
        assert_allclose(dist.log_density(x), log_density(oracle, x), rtol=1e-11, atol=1e-13)
    step = np.floor(x) if dist.support.discrete else x
    assert_allclose(dist.cdf(x), oracle.cdf(step), rtol=1e-8, atol=1e-15)
    assert_allclose(np.exp(dist.log_sf(x)), oracle.sf(step), rtol=1e-8, atol=1e-15)
    assert_array_equal(dist.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan])
    assert_array_equal(dist.pdf([-np.inf, np.inf, np.nan]), [0, 0, np.nan])


@battery
def test_declared_traits_are_true(dist, oracle):
    traits, x = traits_of(dist), oracle.ppf(LEVELS)

    def changed(**arguments):
        return with_arguments(dist, **{name: to_node(v) for name, v in arguments.items()})

    def scaled(names, factor):
        return changed(**{name: getattr(dist, name) * factor for name in names})

    for names, link in [(traits.location_scale, np.asarray), (traits.log_location_scale, np.log)]:
        if names:
            location, scale = (getattr(dist, name) for name in names)
            z = changed(**dict(zip(names, (0.0, 1.0), strict=True))).quantile(LEVELS)
            assert_allclose(location + scale * link(z), link(x), rtol=1e-8)
    if traits.peak is not None:
        peak = getattr(dist, traits.peak) if isinstance(traits.peak, str) else traits.peak
        assert log_density(oracle, peak) >= log_density(oracle, x).max()
    if np.isinf(oracle.support()).any():
        far = dist.log_density(np.array([1e8, 1e9]))
        assert traits.tails == ("power" if far[0] - far[1] < 10 * np.log(10) else "light")
    if traits.success_probability:
        trials = getattr(dist, "n", 1)
        assert_allclose(oracle.mean(), trials * getattr(dist, traits.success_probability))
    if traits.log_link:
        name, sign = traits.log_link
        assert_allclose(scaled([name], 2.0).mean(), oracle.mean() * 2.0**sign)
    if traits.concentration:
        assert scaled(traits.concentration, 1e8).std() < 1e-3 * oracle.std()
    if names := traits.inverse_dispersion:
        assert_allclose(scaled(names, 1e8).pdf(x), scaled(names, 1e9).pdf(x), rtol=1e-3)


def test_a_subclass_inherits_no_traits():
    class Flattened(cr.Normal):
        def log_density(self, x):
            return -((x - self.mu) ** 4)

    assert traits_of(cr.Normal(0, 1)).location_scale == ("mu", "sigma")
    assert traits_of(Flattened(0, 1)).location_scale is None


@battery
def test_quantiles(dist, oracle):
    x = dist.quantile(LEVELS)
    assert_allclose(x, oracle.ppf(LEVELS), rtol=1e-8)
    assert_array_equal(dist.quantile([0, 1]), oracle.support())
    if dist.support.discrete:
        assert_array_equal(dist.quantile(oracle.cdf(x)), x)
    with pytest.raises(cr.ModelError, match="from 0 to 1"):
        dist.quantile(95)


@battery
def test_moments_mode_and_entropy(dist, oracle):
    assert_allclose([dist.mean(), dist.var()], oracle.stats(), rtol=1e-7)
    assert_allclose(dist.entropy(), oracle.entropy(), rtol=1e-6)
    others = dist.quantile(np.linspace(0, 1, 2001)[1:-1])
    assert log_density(oracle, dist.mode()) >= log_density(oracle, others).max() - 1e-12


@battery
def test_draws_follow_the_cdf(dist, oracle):
    size, points = 20_000, oracle.ppf(LEVELS)
    shares = (dist.sample(size, seed=1)[:, None] <= points).mean(axis=0)
    # The Dvoretzky-Kiefer-Wolfowitz bound, which fails once in a million.
    assert np.abs(shares - oracle.cdf(points)).max() < np.sqrt(np.log(2e6) / (2 * size))


@battery
def test_every_answer_has_the_shape_of_the_batch(dist, oracle):
    for name, node in dist.arguments.items():
        value = evaluate(node)
        batch = type(dist)(**dist.arguments | {name: np.stack([value] * 3)})
        for method in ("mean", "var", "std", "mode", "median", "entropy"):
            assert_allclose(
                getattr(batch, method)(), np.full(3, getattr(dist, method)(), float), strict=False
            )
            assert getattr(batch, method)().shape == (3,)
        for method in (batch.pdf, batch.cdf, batch.log_sf, batch.quantile):
            assert method(np.full((2, 1), 0.5)).shape == (2, 3)
        assert batch.sample(2, seed=1).shape == (2, 3)


@battery
def test_compares_by_value_and_pickles(dist, oracle):
    assert pickle.loads(pickle.dumps(dist)) == dist
    assert [other for other, _ in CASES if other == dist] == [dist]


def with_free_arguments(dist, oracle):
    """All three formulas at some points, with a variable for whatever is continuous."""
    point = {}

    def free(value):
        point[node := variable("free", np.shape(value))] = value
        return Expr(node)

    x = oracle.ppf(LEVELS[1:-1])
    x = x if dist.support.discrete else free(x)
    if dist.family == "Categorical":
        dist = cr.Categorical(logit_p=free(dist.logit_p))
    else:
        fixed = [name for name, domain in dist.domains.items() if domain.discrete]
        dist = type(dist)(
            **{k: v if k in fixed else free(evaluate(v)) for k, v in dist.arguments.items()}
        )
    x = cr.constant(x)
    tail = np.where(
        x < (np.inf if dist.support.upper is None else dist.support.upper), dist.log_sf(x), 0.0
    )
    return total(map(to_node, [dist.log_density(x), 0.7 * dist.log_cdf(x), 0.4 * tail])), point


@battery
def test_gradients_match_differences(dist, oracle):
    value, point = with_free_arguments(dist, oracle)
    rng = np.random.default_rng(1)
    for node, slope in zip(point, evaluate_all(gradient(value, list(point)), point), strict=True):
        step = 1e-6 * rng.uniform(0.5, 1, node.shape)
        ahead, behind = (evaluate(value, point | {node: point[node] + s}) for s in (step, -step))
        assert_allclose(np.sum(slope * step), (ahead - behind) / 2, rtol=1e-6, atol=1e-13)


@pytest.mark.parametrize("start", range(0, len(CASES), 7))
def test_compiled_equals_numpy(start):
    parts = [with_free_arguments(*case) for case in CASES[start : start + 7]]
    value, point = total(v for v, _ in parts), {k: v for _, p in parts for k, v in p.items()}
    expected, *slopes = evaluate_all([value, *gradient(value, list(point))], point)
    found, slope = Kernel(list(point), value)(np.hstack(list(point.values())))
    assert_allclose(found, expected, rtol=1e-12)
    assert_allclose(slope, np.hstack(slopes), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    ("given", "same", "attribute"),
    [
        (cr.Normal(1, tau=4), cr.Normal(1, 0.5), ("tau", 4)),
        (cr.LogNormal(1, tau=4), cr.LogNormal(1, 0.5), ("tau", 4)),
        (cr.HalfNormal(tau=4), cr.HalfNormal(0.5), ("tau", 4)),
        (cr.SkewNormal(2, tau=4), cr.SkewNormal(2, 0, 0.5), ("tau", 4)),
        (cr.StudentT(3, lam=4), cr.StudentT(3, 0, 0.5), ("lam", 4)),
        (cr.HalfStudentT(3, lam=4), cr.HalfStudentT(3, 0.5), ("lam", 4)),
        (cr.Exponential(scale=4), cr.Exponential(0.25), ("scale", 4)),
        (cr.Gamma(mu=6, sigma=2), cr.Gamma(9, 1.5), ("sigma", 2)),
        (cr.InverseGamma(mu=6, sigma=2), cr.InverseGamma(11, 60), ("sigma", 2)),
        (cr.Beta(mu=0.25, nu=8), cr.Beta(2, 6), ("nu", 8)),
        (cr.Beta(mu=0.5, sigma=0.25), cr.Beta(1.5, 1.5), ("sigma", 0.25)),
        (cr.Bernoulli(logit_p=0), cr.Bernoulli(0.5), ("logit_p", 0)),
        (cr.Binomial(3, logit_p=0), cr.Binomial(3, 0.5), ("logit_p", 0)),
        (cr.NegativeBinomial(p=0.25, n=2), cr.NegativeBinomial(6, 2), ("p", 0.25)),
        (cr.Categorical(logit_p=[3, 3]), cr.Categorical([0.5, 0.5]), ("p", [0.5, 0.5])),
    ],
)
def test_other_parameterisations(given, same, attribute):
    assert given == same
    assert_allclose(getattr(same, attribute[0]), attribute[1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cr.Normal(0, 1, tau=1), r"takes \(sigma\) or \(tau\)"),
        (lambda: cr.Normal(0, tau=-1), "tau of Normal"),
        (lambda: cr.Gamma(2), r"was given \(alpha\)"),
        (lambda: cr.Beta(mu=0.5, sigma=0.6), "sigma"),
        (lambda: cr.Bernoulli(), "logit_p"),
        (lambda: cr.Binomial(2.5, 0.5), "not an integer"),
        (lambda: cr.Categorical([0.5, 0.6]), "sum to 1"),
        (lambda: cr.Flat().sample(), "improper"),
        (lambda: cr.Flat().mean(), "Flat has no"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(cr.ModelError, match=message):
        make()


@pytest.mark.parametrize(
    ("dist", "oracle", "x"),
    [
        (cr.Dirichlet([1.5, 2, 4]), stats.dirichlet([1.5, 2, 4]), [0.2, 0.3, 0.5]),
        (cr.Multinomial(9, [0.2, 0.3, 0.5]), stats.multinomial(9, [0.2, 0.3, 0.5]), [0, 4, 5]),
    ],
)
def test_vector_families(dist, oracle, x):
    density = getattr(oracle, "logpmf", None) or oracle.logpdf
    assert_allclose(dist.log_density(x), density(x))
    assert dist.log_density(2 * np.array(x)) == -np.inf
    assert_allclose(dist.mean(), oracle.mean())
    assert_allclose(dist.covariance(), oracle.cov())
    assert_allclose([dist.var(), dist.marginals().var()], [np.diag(oracle.cov())] * 2)
    assert_allclose(dist.entropy(), oracle.entropy())
    draws = dist.sample(10_000, seed=1)
    assert np.all(np.abs(draws.mean(axis=0) - oracle.mean()) < 5 * dist.std() / 100)
    assert density(dist.mode()) >= dist.log_density(draws).max() - 1e-12


def test_categorical_takes_rows_of_probabilities_and_an_unknown_value():
    p = np.array([[0.2, 0.8, 0.0], [0.5, 0.25, 0.25]])
    k = variable("k", (2,), "int")
    for table, expected in ((p, [0.8, 0.25]), (p[1], [0.25, 0.25])):
        found = evaluate(cr.Categorical(table).pdf(Expr(k)).node, {k: np.array([1, 2])})
        assert_allclose(found, expected)
