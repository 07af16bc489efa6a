import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr

pytestmark = pytest.mark.filterwarnings("ignore::credo.InferenceWarning")


def fitted(m, seed=0):
    post = cr.fit(m, cr.VI(family="conjugate"), seed=seed)
    trace = post.elbo().trace
    assert post.method == "vi" and not post.rewrites
    assert (np.diff(trace) >= -1e-12 * np.abs(trace[1:]) - 1e-12).all()
    assert trace[-1] == post.elbo().value
    return post


def assert_elbo_is_the_mean_log_ratio(m, post):
    """The closed form against its definition, by Monte Carlo on the model's own density."""
    draws = {name: post[name].draws[0, :400] for name in post.result.details.factors}
    ratios = [
        m.log_density({name: x[i] for name, x in draws.items()})
        - sum(post[name].distribution.log_density(x[i]).sum() for name, x in draws.items())
        for i in range(400)
    ]
    assert abs(np.mean(ratios) - post.elbo().value) < 4 * stats.sem(ratios) + 1e-9


@pytest.mark.parametrize("shift", [0.0, 1e6])
def test_normal_with_unknown_mean_and_precision(shift):
    y = np.random.default_rng(0).normal(3, 2, 60) + shift
    m0, k0, a0, b0, n = shift + 1, 0.5, 2.0, 3.0, len(y)
    m = cr.Model()
    tau = m.param("tau", cr.Gamma(a0, b0))
    mu = m.param("mu", cr.Normal(m0, 1 / np.sqrt(k0 * tau)))
    m.observe("y", cr.Normal(mu, tau**-0.5), y)
    post = fitted(m)

    # The exact posterior is normal-gamma; mean field keeps its means of mu and of tau.
    k, a = k0 + n, a0 + n / 2
    b = b0 + n * y.var() / 2 + k0 * n * (y.mean() - m0) ** 2 / (2 * k)
    log_z = special.gammaln(a) - special.gammaln(a0) + a0 * np.log(b0) - a * np.log(b)
    log_z += np.log(k0 / k) / 2 - n / 2 * np.log(2 * np.pi)
    q_mu, q_tau = post["mu"].distribution, post["tau"].distribution
    assert (type(q_mu), type(q_tau)) == (cr.Normal, cr.Gamma)
    assert_allclose([q_mu.mu, q_mu.sigma], [(k0 * m0 + y.sum()) / k, (b / a / k) ** 0.5], 1e-6)
    assert_allclose([q_tau.alpha, q_tau.mean()], [a + 0.5, a / b], 1e-6)

    t = stats.gamma(q_tau.alpha, scale=1 / q_tau.beta)
    ratio = lambda x: k * x * q_mu.sigma**2  # noqa: E731
    kl = t.expect(
        lambda x: (
            t.logpdf(x)
            - stats.gamma.logpdf(x, a, scale=1 / b)
            + (ratio(x) - 1 - np.log(ratio(x))) / 2
        )
    )
    assert post.elbo().value + kl == pytest.approx(log_z, abs=1e-6)
    assert post.elbo().gap.value == pytest.approx(kl, abs=1e-5)
    assert post.diagnostics.ok


def test_the_gap_is_zero_when_one_factor_is_the_posterior():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(30, 3)) + 2, rng.normal(size=30)
    cov = np.eye(3) + 0.5
    m = cr.Model()
    m.observe("y", cr.Normal(x @ m.param("b", cr.MvNormal(np.ones(3), cov=cov)), 0.7), y)
    m.observe("n", cr.Poisson(2.5 * m.param("rate", cr.Gamma(2, 3))), 4)
    m.observe("k", cr.Binomial(9, m.param("p", cr.Beta(2, 5))), 7)
    m.observe("c", cr.Multinomial(6, m.param("w", cr.Dirichlet([1, 2, 3]))), [4, 0, 2])
    post = fitted(m)
    log_z = stats.multivariate_normal(x.sum(1), x @ cov @ x.T + 0.49 * np.eye(30)).logpdf(y)
    log_z += stats.nbinom.logpmf(4, 2, 3 / 5.5) + stats.betabinom.logpmf(7, 9, 2, 5)
    log_z += stats.dirichlet_multinomial.logpmf([4, 0, 2], [1, 2, 3], 6)
    assert post.elbo().value == pytest.approx(log_z, abs=1e-9)
    assert_allclose(post["b"].distribution.tau, np.linalg.inv(cov) + x.T @ x / 0.49)
    assert post.diagnostics.ok


def test_regression_with_unknown_variance():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(200, 3))
    y = 1e3 * (4 + x @ [1, -2, 0] + rng.normal(size=200))
    y[3] = np.nan
    m = cr.Model()
    a, b = m.param("a", cr.Flat()), m.param("b", cr.Normal(0, 1e6), shape=3)
    m.observe("y", cr.Normal(a + x @ b, np.sqrt(m.param("v", cr.InverseGamma(1, 1)))), y)
    post = fitted(m)
    seen = ~np.isnan(y)
    least_squares = np.linalg.lstsq(np.c_[np.ones(199), x[seen]], y[seen])[0]
    assert_allclose(np.r_[post["a"].mean(), post["b"].mean()], least_squares, atol=1e-3)
    assert type(post["v"].distribution) is cr.InverseGamma
    assert_elbo_is_the_mean_log_ratio(m, post)


def test_hierarchical_normals_agree_with_the_posterior():
    rng = np.random.default_rng(3)
    group = np.repeat(np.arange(40), 25)
    y = 100 * (rng.normal(5, 2, 40)[group] + rng.normal(size=1000))
    m = cr.Model()
    between, within = (m.param(name, cr.Gamma(1, 1)) for name in ("between", "within"))
    mu = m.param("mu", cr.Normal(0, 1e4))
    theta = m.param("theta", cr.Normal(mu, 1 / np.sqrt(between)), shape=40)
    m.observe("y", cr.Normal(theta[group], 1 / np.sqrt(within)), y)
    post, exact = fitted(m), cr.fit(m, seed=0)
    for name in ("mu", "theta", "between", "within"):
        assert (np.abs(post[name].mean() - exact[name].mean()) < 0.1 * exact[name].std()).all()
        assert_allclose(post[name].std(), exact[name].std(), 0.1)
    assert_elbo_is_the_mean_log_ratio(m, post)


def mixture(y, labelled):
    m = cr.Model()
    w = m.param("w", cr.Dirichlet(np.ones(3)))
    mu = m.param("mu", cr.Normal(0, 30), shape=3)
    sigma = 1 / np.sqrt(m.param("tau", cr.Gamma(1, 1), shape=3))
    if labelled:
        z = m.param("z", cr.Categorical(w), shape=len(y))
        m.observe("y", cr.Normal(mu[z], sigma[z]), y)
    else:
        m.observe("y", cr.Mixture(w, cr.Normal(mu, sigma)), y)
    return m


def test_a_gaussian_mixture_in_either_form():
    rng = np.random.default_rng(4)
    truth = np.repeat([0, 1, 2], [240, 45, 15])
    y = rng.normal(np.array([-6, 2, 14])[truth], np.array([1, 0.5, 2])[truth])
    summed, labelled = fitted(mixture(y, False)), fitted(m := mixture(y, True), seed=1)
    assert summed.elbo().value == pytest.approx(labelled.elbo().value, abs=1e-6)
    assert_allclose(np.sort(summed["mu"].mean()), [y[truth == k].mean() for k in range(3)], 0.01)
    assert_allclose(np.sort(summed["w"].mean()), np.array([16, 46, 241]) / 303, 0.01)
    assert summed.result.log_integral is None  # It would miss the other labellings.
    assert_elbo_is_the_mean_log_ratio(m, labelled)


def test_a_mixture_of_listed_counts_with_a_beta_weight():
    rng = np.random.default_rng(5)
    low, high = rng.poisson(2, 300), rng.poisson(40, 100)
    m = cr.Model()
    w = m.param("w", cr.Beta(1, 1))
    rates = [m.param(name, cr.Gamma(2, beta)) for name, beta in (("low", 1), ("high", 0.05))]
    m.observe("y", cr.Mixture([w, 1 - w], [cr.Poisson(rate) for rate in rates]), np.r_[low, high])
    post = fitted(m)
    assert_allclose([post["w"].distribution.alpha, post["w"].distribution.beta], [301, 101], 1e-5)
    assert post["high"].mean() == pytest.approx((2 + high.sum()) / 100.05, rel=1e-5)


@pytest.mark.parametrize(
    ("law", "reason"),
    [
        (lambda a, t, m: cr.Normal(a * a, 1), "mean of 'y' is not linear"),
        (lambda a, t, m: cr.Normal(a * t, 1), "mean of 'y' is not linear"),
        (lambda a, t, m: cr.Normal(a, t), "'y' uses 't' in a way that is not conjugate"),
        (lambda a, t, m: cr.Bernoulli(logit_p=a), "'y' (uses 'a'|is Bernoulli)"),
        (lambda a, t, m: cr.StudentT(3, mu=a), "'y' is StudentT"),
        (lambda a, t, m: cr.Normal(a, m.param("s", cr.HalfCauchy(1))), "'s' is HalfCauchy"),
        (
            lambda a, t, m: cr.Normal(a + m.param("z", cr.Categorical([0.5, 0.5]), shape=2).sum()),
            "one label 'z' for each row",
        ),
    ],
)
def test_other_models_are_refused_with_the_reason(law, reason):
    m = cr.Model()
    a, t = m.param("a", cr.Normal(0, 1)), m.param("t", cr.Gamma(2, 2))
    m.observe("y", law(a, t, m), [0, 1])
    with pytest.raises(cr.ModelError, match=reason):
        cr.fit(m, cr.VI(family="conjugate"))


def test_an_update_equals_one_fit_on_all_rows():
    def fitted(y):
        m = cr.Model()
        mu, tau = m.param("mu", cr.Normal(0, 10)), m.param("tau", cr.Gamma(1, 1))
        m.observe("y", cr.Normal(mu, 1 / np.sqrt(tau)), y)
        return cr.fit(m, cr.VI(family="conjugate"), seed=1)

    y = np.random.default_rng(0).normal(3, 2, 400)
    later = fitted(y[:300]).update({"y": y[300:]})
    assert later["tau"].mean() == pytest.approx(fitted(y)["tau"].mean())
