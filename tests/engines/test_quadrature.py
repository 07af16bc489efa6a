import subprocess
import sys

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import credo as cr
from credo.inference.routes.quadrature import declines
from credo.planner import Plan


def as_written(model, **options):
    post = cr.fit(model, "quadrature", rewrite=False, **{"seed": 1} | options)
    assert post.method == "quadrature"
    return post


def check(post, name, mean, sd, log_z):
    assert post[name].mcse() == 0
    assert post[name].distribution is None
    assert_allclose([post[name].mean(), post[name].std()], [mean, sd], rtol=1e-8)
    found = post.result.log_integral
    assert abs(found.value - log_z) <= found.error + 1e-10 * abs(log_z)
    assert found.error < 1e-6


def test_a_rate_matches_its_gamma_posterior():
    m = cr.Model()
    m.observe("y", cr.Poisson(m.param("r", cr.Gamma(2, 1))), [1, 0, 3])
    post = as_written(m)
    check(post, "r", 1.5, np.sqrt(6) / 4, np.log(120 / 4**6 / 6))
    assert_allclose(post["r"].mode(), 1.25, rtol=1e-6)  # Not 1.5, the mode of log r.
    assert post["r"].draws.shape == (4, 1000)
    assert stats.kstest(post["r"].draws.ravel(), stats.gamma(6, scale=0.25).cdf).pvalue > 1e-3
    assert_array_equal(post["r"].draws, as_written(m)["r"].draws)
    assert not np.isin(post["r"].draws, as_written(m, seed=2)["r"].draws).any()


def separated(prior):
    m = cr.Model()
    logit = m.param("b", prior) * np.array([-2, -1, 1, 2])
    m.observe("y", cr.Bernoulli(logit_p=logit), [0, 0, 1, 1])
    return m


def test_separation_is_harmless_under_a_proper_prior():
    post = cr.fit(separated(cr.Normal(0, 2.5)))
    assert post.method == "quadrature"
    check(post, "b", 2.64589510287, 1.49273161459, -1.18587764243)
    assert_allclose(post["b"].mode(), 1.98127694015, rtol=1e-6)
    assert as_written(separated(cr.Cauchy(0, 2.5)))["b"].mean() == np.inf


def test_a_tail_that_does_not_decay_names_the_parameter_and_direction():
    m = cr.Model()
    m.factor("bump", -np.log1p(np.exp(m.param("shift", cr.Flat()))))
    with pytest.raises(cr.ImproperPosteriorError, match="'shift' goes to -infinity"):
        as_written(m)


def test_a_narrow_peak_far_from_the_prior():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Cauchy(0, 1)), 0.01), [5000.011, 4999.996, 5000.005])
    check(as_written(m), "m", 5000.00399999, 0.0057735026919, -11.9259607474)


def test_a_support_that_the_data_restrict():
    m = cr.Model()
    m.observe("y", cr.Uniform(0, m.param("t", cr.Exponential(0.01))), [310, 740, 95])
    post = as_written(m)
    check(post, "t", 814.582320629, 76.0810628287, -27.5355326724)
    assert_allclose(post["t"].mode(), 740)
    assert post["t"].mode_on_boundary()
    assert post["t"].draws.min() >= 740
    with pytest.raises(cr.ModelError, match=r"t = 100 rules out 'y'"):
        as_written(m, init={"t": 100})


def test_a_window_of_support_between_all_the_hints():
    m = cr.Model()
    centre = m.param("c", cr.Normal(0, 1000))
    m.observe("y", cr.Uniform(centre - 0.5, centre + 0.5), [317.001, 317.999])
    assert_allclose(as_written(m)["c"].interval(0.5), [317.4995, 317.5005], rtol=1e-9)


def test_narrow_modes_at_scattered_observations():
    mp = mpmath.mp.clone()
    mp.dps = 12
    y = [-4000.0, 3.0, 2500.0]
    m = cr.Model()
    m.observe("y", cr.Cauchy(m.param("m", cr.Normal(0, 5000)), 0.01), y)

    def density(x):
        return mp.npdf(x, 0, 5000) * mp.fprod(0.01 / mp.pi / (1e-4 + (x - v) ** 2) for v in y)

    cuts = sorted(v + side * 10.0**k for v in y for side in (-1, 1) for k in range(-2, 6))
    z, first, second = (mp.quad(lambda x, k=k: x**k * density(x) * 1e20, cuts) for k in range(3))
    post, mean = as_written(m), first / z
    check(post, "m", float(mean), float(mp.sqrt(second / z - mean**2)), float(mp.log(z / 1e20)))
    pieces = post["m"].interval(0.95, "hdi").pieces
    assert [low < v < high for (low, high), v in zip(pieces, y, strict=True)] == [True] * 3
    assert_allclose(np.diff(post["m"].cdf(pieces)).sum(), 0.95, rtol=1e-8)
    assert_allclose(post["m"].pdf(pieces), post["m"].pdf(pieces[0][0]), rtol=1e-6)


def test_a_frequency_among_hundreds_of_side_lobes():
    rng = np.random.default_rng(3)
    t = np.sort(rng.uniform(0, 200, 60))
    y = np.sin(7.31 * t) + 0.3 * rng.standard_normal(60)
    m = cr.Model()
    m.observe("y", cr.Normal(np.sin(m.param("w", cr.Uniform(0, 20)) * t), 0.3), y)
    grid = np.linspace(7.3, 7.32, 2001)
    weights = stats.norm.pdf(y, np.sin(np.outer(grid, t)), 0.3).prod(axis=1)
    assert_allclose(as_written(m)["w"].mean(), np.average(grid, weights=weights), rtol=1e-9)


def funnel():
    m = cr.Model()
    t = m.param(
        "t", cr.Normal(m.param("m", cr.Normal(0, 5)), m.param("s", cr.HalfNormal(5))), shape=4
    )
    m.observe("y", cr.Normal(t, 4), [3, -1, 2, 0])
    return m


def test_a_funnel_is_exact_in_what_was_integrated_out_too():
    post = cr.fit(funnel(), seed=1)
    assert post.method == "quadrature"
    check(post, "s", 2.20622689235, 1.83639322269, -11.2141110895)
    assert_allclose(post.derive(lambda v: v["s"] < 0.5).mean(), 0.155114876278, rtol=1e-8)
    assert_allclose([post["m"].mean(), post["t"][0].mean()], [0.812411516204, 1.3333717623])
    assert not post["t"].mcse().any()

    y, shared = np.array([3, -1, 2, 0]), 25 * np.ones((4, 4))

    def average(function):
        def term(s):
            prior = shared + s * s * np.eye(4)
            gain = prior @ np.linalg.inv(prior + 16 * np.eye(4))
            weight = stats.multivariate_normal.pdf(y, cov=prior + 16 * np.eye(4))
            return function(gain @ y, 16 * gain) * weight * stats.halfnorm.pdf(s, 0, 5)

        return integrate.quad(term, 0, 50, epsabs=0, epsrel=1e-10)[0] / np.exp(-11.2141110895)

    low = post["t"][0].quantile(0.1)
    assert_allclose(average(lambda mu, c: stats.norm.cdf(low, mu[0], np.sqrt(c[0, 0]))), 0.1)
    better = average(
        lambda mu, c: stats.norm.sf(0, mu[0] - mu[1], np.sqrt(2 * (c[0, 0] - c[0, 1])))
    )
    assert_allclose(post.derive(lambda v: v["t"][0] > v["t"][1]).mean(), better)
    product = average(lambda mu, c: c[0, 1] + mu[0] * mu[1])
    covariance = product - post["t"][0].mean() * post["t"][1].mean()
    assert_allclose(post.cov("t", "s").loc["t[0]", "t[1]"], covariance)


def test_a_scale_that_keeps_its_heavy_prior_has_no_mean():
    m = cr.Model()
    t = m.param("t", cr.Normal(0, m.param("s", cr.HalfCauchy(5))))
    m.observe("y", cr.Normal(m.param("m", cr.Flat()) + t, 1), 1.0)
    post = cr.fit(m, seed=1)
    assert_allclose([post["s"].median(), post["s"].mean(), post["s"].std()], [5, np.inf, np.inf])
    assert_allclose([post["t"].mean(), post["t"].std()], [np.nan, np.inf])
    assert_allclose(post["m"].median(), 1)


def test_an_unbounded_density_has_its_mode_on_the_boundary():
    m = cr.Model()
    m.observe("y", cr.Binomial(4, m.param("p", cr.Beta(0.5, 0.5))), 0)
    for post in (as_written(m), cr.fit(m)):
        assert post["p"].mode() == 0
        assert post["p"].mode_on_boundary()
        assert_allclose(post["p"].interval(0.9, "hdi"), [0, stats.beta(0.5, 4.5).ppf(0.9)])


def test_a_mean_and_scale_at_a_large_offset():
    m = cr.Model()
    s = m.param("s", cr.HalfFlat())
    m.factor("jeffreys", -np.log(s), role="prior")
    m.observe("y", cr.Normal(m.param("m", cr.Flat()), s), 1.7e9 + np.array([-1, 0, 1, 2, -2]))
    post = as_written(m)
    assert_allclose(post["m"].std(), 1, rtol=1e-6)
    assert_allclose(post["m"].cdf(1.7e9 + 1), stats.t(4).cdf(np.sqrt(2)), rtol=1e-6)
    assert_allclose(post["s"].cdf(2.0), stats.invgamma(2, scale=5).cdf(4.0), rtol=1e-6)


def test_two_correlated_entries_of_a_vector():
    x, y = np.column_stack([np.ones(4), [10, 11, 12, 13]]), np.array([5, 5.4, 6.1, 6.4])
    m = cr.Model()
    m.observe("y", cr.Normal(x @ m.param("b", cr.Normal(0, 10), shape=2), 0.5), y)
    post = as_written(m)
    cov = np.linalg.inv(x.T @ x * 4 + np.eye(2) / 100)
    mean = cov @ x.T @ y * 4
    evidence = stats.multivariate_normal(cov=100 * x @ x.T + np.eye(4) / 4).logpdf(y)
    assert_allclose([post["b"].mean(), post["b"].var()], [mean, np.diag(cov)], rtol=1e-6)
    assert_allclose(post.result.log_integral.value, evidence, rtol=1e-8)
    assert_allclose(post.cov("b"), cov, rtol=1e-6)
    gap = stats.norm(mean[0] - mean[1], np.sqrt(cov[0, 0] + cov[1, 1] - 2 * cov[0, 1]))
    assert_allclose(post.derive(lambda v: v["b"][0] > v["b"][1]).mean(), gap.sf(0), rtol=1e-6)
    line = post.derive(lambda v: v["b"] @ np.array([1, 11.5]))
    assert abs(line.mean() - mean @ [1, 11.5]) < 4 * line.mcse() < 0.02


def test_a_bound_that_depends_on_the_other_unknown():
    m = cr.Model()
    m.param("b", cr.Uniform(0, m.param("a", cr.Gamma(3, 1))))
    post = as_written(m)
    check(post, "a", 3, np.sqrt(3), 0)
    assert 0 < abs(post["b"].mean() - 1.5) < 4 * post["b"].mcse()
    assert np.all(post["b"].draws < post["a"].draws)


def test_a_density_that_cannot_be_resolved_is_flagged():
    m = cr.Model()
    m.factor("noise", np.sin(1e9 * m.param("x", cr.Normal(0, 1))))
    with pytest.warns(cr.InferenceWarning, match="relative error"):
        assert not as_written(m).diagnostics.ok


def test_what_quadrature_cannot_take_is_refused_with_the_reason():
    with pytest.raises(cr.ModelError, match="6 scalars are left"):
        as_written(funnel())
    m = cr.Model()
    dist = cr.StudentT(4, m.param("m", cr.Normal(0, 1)), m.param("s", cr.HalfNormal(1)))
    m.observe("y", dist, np.linspace(-1, 1, 50_000))
    assert "sampling is quicker" in declines(Plan(m.joint))


def test_one_scalar_loads_no_heavy_library():
    script = """
import sys, credo as cr
m = cr.Model()
m.observe("y", cr.Normal(m.param("m", cr.Cauchy(0, 1)), 1), [0.3, 2.0])
post = cr.fit(m)
str(post), post["m"].mode(), post["m"].interval(0.9, "hdi")
heavy = "numba pandas scipy.stats scipy.optimize scipy.integrate scipy.linalg".split()
print(post.method, [name for name in heavy if name in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "quadrature []"


def test_label_switching_modes_are_both_found():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(-40, 0.1, 12), rng.normal(700, 0.1, 8)])
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 1000)), m.param("b", cr.Normal(0, 1000))
    m.observe("y", cr.Mixture([0.5, 0.5], [cr.Normal(a, 0.1), cr.Normal(b, 0.1)]), y)
    post = as_written(m)
    assert_allclose(post["a"].cdf(0), 0.5, rtol=1e-6)
    assert_allclose(post["b"].mean(), (y[:12].mean() + y[12:].mean()) / 2, rtol=1e-6)
    assert np.all(abs(abs(post["a"].draws - post["b"].draws) - 740) < 1)


def test_an_effect_integrated_out_given_two_scales():
    y = np.array([[1.0, 2.5, 1.8], [4.1, 3.0, 3.3]])
    m = cr.Model()
    u = m.param("u", cr.Normal(0, m.param("tau", cr.LogNormal(1, 0.5))), shape=2)
    m.observe("y", cr.Normal(u[:, None], m.param("s", cr.LogNormal(0, 0.5))), y)
    post = cr.fit(m, "quadrature", seed=1)
    assert post["u"].exact

    logs = np.meshgrid(*[np.linspace(-5, 6, 300)] * 2)
    tau2, s2 = np.exp(2 * logs[0]), np.exp(2 * logs[1])
    weights = stats.norm.pdf(logs[0], 1, 0.5) * stats.norm.pdf(logs[1], 0, 0.5)
    for row in y:
        weights *= np.exp(-1.5 * row.var() / s2) / s2
        weights *= stats.norm.pdf(row.mean(), 0, np.sqrt(tau2 + s2 / 3))
    variance = 1 / (1 / tau2 + 3 / s2)
    given = stats.norm(variance * y[0].sum() / s2, np.sqrt(variance))
    assert_allclose(post["u"].mean()[0], np.average(given.mean(), weights=weights), rtol=1e-6)
    low = post["u"].quantile(0.05)[0]
    assert_allclose(np.average(given.cdf(low), weights=weights), 0.05, rtol=1e-6)


def test_a_few_of_many_groups_need_not_mix_them_all():
    m = cr.Model()
    u = m.param("u", cr.Normal(0, m.param("tau", cr.HalfNormal(5))), shape=2000)
    m.observe("y", cr.Normal(u, 1), np.random.default_rng(0).normal(0, 2, 2000))
    post = cr.fit(m, seed=1)
    few = post["u"][5:8]
    assert few.exact
    assert "1,990 more" in str(post)
    assert "law" not in vars(post["u"])
    assert_allclose([few.mean(), few.var()], [post["u"].mean()[5:8], post["u"].var()[5:8]])


def test_dozens_of_narrow_modes_are_summed_and_thousands_are_flagged():
    def aliased(spread):
        m = cr.Model()
        m.observe("y", cr.Normal(np.sin(m.param("angle", cr.Normal(1, spread))), 1e-3), 0.5)
        return as_written(m)

    roots = np.add.outer(2 * np.pi * np.arange(-9, 9), [np.pi / 6, 5 * np.pi / 6]).ravel()
    expected = np.average(roots, weights=stats.norm.pdf(roots, 1, 5))
    assert_allclose(aliased(5)["angle"].mean(), expected, rtol=1e-6)
    with pytest.warns(cr.InferenceWarning):
        aliased(1000)


@pytest.mark.parametrize("unit", [1e-150, 1e-200, 1e-300])
def test_a_spread_whose_square_underflows(unit):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", cr.Normal(0, unit)), unit), [unit, 2 * unit])
    assert_allclose(as_written(m)["m"].std(), unit / np.sqrt(3), rtol=1e-8)
