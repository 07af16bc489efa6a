"""Closed forms of linear-Gaussian models, against published values and dense SciPy algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import credo as cr
from credo.graph import evaluate
from credo.graph.ops.reduction import sum_over
from credo.planner import Plan, apply_rules
from credo.planner.gaussian.qr import reduce_rows
from credo.planner.gaussian.variance import PowerGamma


def exact(model, rule="linear_gaussian"):
    post = cr.fit(model, seed=1)
    assert post.method == "exact"
    assert rule in post.rewrites
    return post


def log_z(post):
    return evaluate(post.plan.joint.log_density())


def details(post):
    return post.plan.rewrites[-1].details


def close(actual, expected, rtol=1e-10):
    assert_allclose(actual, expected, rtol=rtol)


def location(prior, y, sigma=1.0):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("m", prior), sigma), y)
    return m


def line(x, y, sigma):
    m = cr.Model()
    a, b = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10))
    m.observe("y", cr.Normal(a + b * m.data("x", x), sigma), y)
    return m


def test_a_normal_mean_weighs_prior_and_data():
    y = 10 + np.linspace(-5, 5, 50)
    post = exact(location(cr.Normal(5, np.sqrt(3)), y, 10))
    assert isinstance(post["m"].distribution, cr.Normal)
    close([post["m"].mean(), post["m"].var()], [8, 1.2])
    assert "weight 0.4 on the prior and 0.6 on the data" in post.explain()
    assert "worth 33.33 observations" in post.explain()
    flat = exact(location(cr.Flat(), y, 10))["m"]
    close([flat.mean(), flat.var()], [10, 2])


def test_a_slope():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 10)) * np.arange(1, 4), 1), [2.1, 3.9, 6.2])
    post = exact(m)
    close([post["b"].mean(), post["b"].std()], [2.03426124197, 0.267165842573])
    close(log_z(post), -6.42106367471)


def test_missing_rows_are_left_out():
    post = exact(location(cr.Normal(0, 2), [1.2, np.nan, 0.7, 2.0]))
    close([post["m"].mean(), post["m"].std(), log_z(post)], [1.2, 0.554700196225, -4.66429027834])


def test_flat_priors_that_the_data_do_not_determine():
    m = cr.Model()
    a, b, c = (m.param(name, cr.Flat()) for name in "abc")
    m.observe("y", cr.Normal(a + b + c * np.arange(3), 1), [1, 2, 3])
    with pytest.raises(cr.ImproperPosteriorError, match="'a' and 'b' is flat"):
        apply_rules(Plan(m.joint))
    for y in (np.zeros(0), [np.nan]):
        with pytest.raises(cr.ImproperPosteriorError, match="'m'"):
            cr.fit(location(cr.Flat(), y))
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("u", cr.Flat(), shape=3)[np.array([0, 2, 2])], 1), [1, 2, 3])
    with pytest.raises(cr.ImproperPosteriorError, match=r"'u'.*group 1"):
        apply_rules(Plan(m.joint))


def test_a_very_vague_prior_still_determines_a_flat_partner():
    m = cr.Model()
    a, b = m.param("a", cr.Flat()), m.param("b", cr.Normal(3, 1e8))
    m.observe("y", cr.Normal(a + b, 1), [1, 2, 3])
    close(exact(m)["a"].std(), 1e8, 1e-6)


def test_group_effects_and_their_predictive():
    m = cr.Model()
    g = m.index("g", list("AABB"))
    mu, u = m.param("m", cr.Normal(0, 10)), m.param("u", cr.Normal(0, 2), dims="g")
    m.observe("y", cr.Normal(mu + u[g], 1), [1, 2, 4, 5])
    post = exact(m)
    row = details(post).law_of((mu + u[0]).node, noise=cr.constant(1.0).node)
    close([row.mean(), row.std(), post["m"].mean()], [1.65933170334, 1.21309973839, 2.93398533007])
    assert details(post).law_of(np.exp(mu).node) is None
    assert details(post).law_of((mu * u).node) is None


def test_a_centred_predictor():
    m = cr.Model()
    a, b, x = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10)), m.data("x", [1, 2, 3])
    m.observe("y", cr.Normal(a + b * (x - x.mean()), 1), [2, 4, 6])
    close(details(exact(m)).law_of((a + 3 * b).node).mean(), 9.95686021719)


def test_correlated_coefficients():
    m = line([10, 11, 12, 13], [5, 5.4, 6.1, 6.4], 0.5)
    post = exact(m)
    close([post["a"].mean(), post["a"].std()], [0.0870109841266, 2.50088375956])
    close([post["b"].mean(), post["b"].std()], [0.490255185566, 0.216514771739])
    cov = evaluate(details(post).covariance_of(np.stack([m["a"], m["b"]]).node))
    close(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]), -0.994994124612)
    close(log_z(post), -8.48027914434)
    assert np.corrcoef(post["a"].draws.ravel(), post["b"].draws.ravel())[0, 1] < -0.99


def test_multivariate_priors_and_outcomes():
    rng = np.random.default_rng(0)
    prior, noise = np.array([[2, 1], [1, 3.0]]), np.array([[1, -0.4], [-0.4, 0.5]])
    y = rng.normal(size=(5, 2))
    m = cr.Model()
    mu = m.param("mu", cr.MvNormal([1, 2], cov=prior))
    m.observe("y", cr.MvNormal(mu, cov=noise), y)
    post = exact(m)
    cov = np.linalg.inv(np.linalg.inv(prior) + 5 * np.linalg.inv(noise))
    law = post["mu"].distribution
    close(law.cov, cov)
    close(law.mu, cov @ (np.linalg.solve(prior, [1, 2]) + np.linalg.solve(noise, y.sum(0))))
    marginal = np.kron(np.ones((5, 5)), prior) + np.kron(np.eye(5), noise)
    close(log_z(post), stats.multivariate_normal(np.tile([1, 2], 5), marginal).logpdf(y.ravel()))


def conjugate_regression(form, x, y, g):
    m, spread = cr.Model(), np.array([[4, 1], [1, 2.0]])
    if form == "precision":
        v = 1 / m.param("t", cr.Gamma(3, 2))
    else:
        v = m.param("v", cr.InverseGamma(3, 2))
    mean = x @ m.param("b", cr.MvNormal([1, -1], cov=v * spread))
    marginal = x @ spread @ x.T + np.eye(len(y))
    if form == "groups":
        mean = mean + m.param("u", cr.Normal(0, np.sqrt(v / 2)), shape=3)[g]
        marginal += 0.5 * (g[:, None] == g)
    m.observe("y", cr.Normal(mean, np.sqrt(v)), y)
    return m, spread, marginal


@pytest.mark.parametrize("form", ["variance", "precision", "groups"])
def test_normal_inverse_gamma_regression(form):
    rng = np.random.default_rng(1)
    x, y, g = rng.normal(size=(9, 2)), rng.normal(size=9), np.arange(9) % 3
    m, spread, marginal = conjugate_regression(form, x, y, g)
    post, residual = exact(m, "normal_inverse_gamma"), y - x @ [1, -1]
    close(log_z(post), stats.multivariate_t(shape=marginal * 2 / 3, df=6).logpdf(residual))
    alpha, beta = 3 + 4.5, 2 + residual @ np.linalg.solve(marginal, residual) / 2
    scale = post["t" if form == "precision" else "v"].distribution
    assert isinstance(scale, cr.Gamma if form == "precision" else cr.InverseGamma)
    close([scale.alpha, scale.beta], [alpha, beta])
    gain, law = spread @ x.T @ np.linalg.inv(marginal), post["b"].distribution
    close(law.nu, 2 * alpha)
    close(law.mu, np.array([1, -1]) + gain @ residual)
    close(law.scale, (spread - gain @ x @ spread) * beta / alpha)
    draws = post["b"].draws.reshape(-1, 2)
    assert (
        stats.kstest(draws[:, 1], stats.t(law.nu, law.mu[1], law.scale[1, 1] ** 0.5).cdf)[1] > 1e-3
    )


def reference_prior(y, x=None, jeffreys=True):
    m = cr.Model()
    mean, s = m.param("m", cr.Flat()), m.param("s", cr.HalfFlat())
    if jeffreys:
        m.factor("scale prior", -np.log(s), role="prior")
    m.observe("y", cr.Normal(mean if x is None else m.param("b", cr.Flat()) * x + mean, s), y)
    return m


def test_a_large_offset_costs_no_digits():
    small = np.array([-1, 0, 1, 2, -2.0])
    law = exact(reference_prior(1.7e9 + small), "normal_inverse_gamma")["m"].distribution
    close([law.nu, law.mu, law.sigma, law.std()], [4, 1.7e9, 0.707106781187, 1])
    x = np.array([1, 2, 4, 8, 3.0])
    fitted = stats.linregress(x, small)
    for shift in (0, 1.7e9):
        law = exact(reference_prior(1.7e9 + small, x + shift), "normal_inverse_gamma")["b"]
        close([law.mean(), law.distribution.sigma], [fitted.slope, fitted.stderr], 1e-8)


def test_a_large_offset_in_groups_costs_no_digits():
    def scale(offset):
        m = cr.Model()
        u, s = m.param("u", cr.Flat(), shape=2), m.param("s", cr.HalfFlat())
        y = offset + np.array([-1, 0, 1, 2, -2, 5, 3.0])
        m.observe("y", cr.Normal(u[np.arange(7) % 2], s), y)
        return exact(m, "normal_inverse_gamma")["s"].mean()

    close(scale(1.7e9), scale(0))


@pytest.mark.parametrize(("y", "cause"), [([1, 2], "too few rows"), ([3, 3, 3, 3], "exactly")])
def test_a_flat_scale_needs_enough_scatter(y, cause):
    with pytest.raises(cr.ImproperPosteriorError, match=f"'s'.*{cause}"):
        apply_rules(Plan(reference_prior(y, jeffreys=False).joint))


def test_a_flat_scale_against_numerical_integration():
    y = np.array([0.3, 1.9, -0.7, 2.2, 1.0, 0.1])

    def density(s, power=0):
        return s ** (power - 5) * np.exp(-np.var(y) * 3 / s**2) / np.sqrt(6 * (2 * np.pi) ** 5)

    mass, first, second = (integrate.quad(density, 0, np.inf, (k,))[0] for k in range(3))
    post = exact(reference_prior(y, jeffreys=False), "normal_inverse_gamma")
    law = post["s"].distribution
    assert isinstance(law, PowerGamma)
    close([log_z(post), law.mean()], [np.log(mass), first / mass], 1e-7)
    close(law.var(), second / mass - (first / mass) ** 2, 1e-7)
    close(law.mode(), np.sqrt(6 * np.var(y) / 5))
    close(law.pdf(1.3), density(1.3) / mass, 1e-7)
    close(law.cdf(1.3), integrate.quad(density, 0, 1.3)[0] / mass, 1e-7)
    close(law.quantile(law.cdf(1.3)), 1.3)


@pytest.mark.parametrize("form", ["variance", "precision", "groups"])
def test_the_posterior_is_a_small_normalised_joint(form):
    rng = np.random.default_rng(2)
    x, y, g = rng.normal(size=(300, 2)), rng.normal(size=300), np.arange(300) % 3
    m = conjugate_regression(form, x, y, g)[0]
    post = exact(m, "normal_inverse_gamma")
    small = details(post).posterior()
    assert sum(outcome.node.size for outcome in small.outcomes) < 10
    point = {u.node: rng.uniform(0.5, 1, u.shape) for u in small.unknowns}
    expected = evaluate(m.joint.log_density(), point) - log_z(post)
    close(evaluate(small.log_density(), point), expected)
    again = apply_rules(Plan(small))
    assert not again.joint.unknowns
    assert_allclose(evaluate(again.joint.log_density()), 0, atol=1e-9)


def test_chunks_of_rows_combine():
    rng = np.random.default_rng(3)
    x, weights = rng.normal(5, 1, size=(2, 101)), rng.uniform(1, 2, 101)
    parts = [slice(0, 60), slice(60, 100), slice(100, 101)]
    r = reduce_rows(([np.ones(1), *x[:, s]], weights[s], s.stop - s.start) for s in parts)
    rows = np.column_stack([np.ones(101), *x]) * weights[:, None]
    close(r.T @ r, rows.T @ rows)


def test_many_independent_groups():
    rng = np.random.default_rng(4)
    y, se = rng.normal(size=100_000), rng.uniform(1, 2, 100_000)
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("u", cr.Normal(0, 2), shape=len(y)), se), y)
    post = exact(m)
    close(post["u"].mean(), y * 4 / (4 + se**2))
    close(log_z(post), stats.norm.logpdf(y, 0, np.hypot(2, se)).sum())


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("sizes", [(4, 7, 5), (6, 4, 4, 9)])
def test_groups_with_their_own_variance_are_separate_fits(flat, sizes):
    rng = np.random.default_rng(5)
    g = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    y = rng.normal(g, 1 + g)

    def fitted(y, shape, index):
        m = cr.Model()
        v = m.param("v", cr.HalfFlat() if flat else cr.InverseGamma(3, 2), shape=shape)
        u = m.param("u", cr.Flat() if flat else cr.Normal(1, 2 * np.sqrt(v)), shape=shape)
        if flat:
            m.factor("scale prior", np.log(2 / v), role="prior")
        m.observe("y", cr.Normal(u[index], np.sqrt(v[index])), y)
        return exact(m, "normal_inverse_gamma")

    post, parts = fitted(y, len(sizes), g), [fitted(y[g == k], (), ...) for k in range(len(sizes))]
    close(log_z(post), sum(map(log_z, parts)))
    for name in "uv":
        close(post[name].quantile(0.9), [part[name].quantile(0.9) for part in parts])
    u = post.joint["u"].node
    close(evaluate(details(post).covariance_of(u)), np.diag([part["u"].var() for part in parts]))
    law, draws = parts[1]["u"].distribution, post["u"].draws[..., 1].ravel()
    assert stats.kstest(draws, stats.t(law.nu, law.mu, law.sigma).cdf)[1] > 1e-3
    assert details(post).law_of(sum_over(u)) is None


def test_updates_continue_from_the_reduced_rows():
    x, y = np.array([10, 11, 12, 13]), np.array([5, 5.4, 6.1, 6.4])
    post = exact(line(x[:2], y[:2], 0.5))
    for row in (2, 3):
        post = post.update({"x": x[row : row + 1], "y": y[row : row + 1]})
    close([post["b"].mean(), post["b"].std()], [0.490255185566, 0.216514771739])
    close(log_z(post), -8.48027914434)


def test_a_change_point_is_summed_after_its_levels_are_integrated_out():
    y, t = np.array([0.1, -0.3, 0.4, 1.9, 2.2, 1.7]), np.arange(6)
    m = cr.Model()
    k = m.param("k", cr.Categorical(np.full(6, 1 / 6)))
    a, b = m.param("a", cr.Normal(0, 3)), m.param("b", cr.Normal(0, 3))
    m.observe("y", cr.Normal(a + b * (t >= k), 1), y)
    covariances = [np.eye(6) + 9 + 9 * np.outer(t >= at, t >= at) for at in t]
    masses = np.array([stats.multivariate_normal(cov=cov).pdf(y) for cov in covariances])
    post = exact(m)
    close(post["k"].pdf(t), masses / masses.sum())
