"""A predictive density, mass or CDF is the likelihood averaged over the posterior."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credo as cr

X = np.linspace(-1, 1, 500)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + 0.5 * X))


def flat(marginal):
    return marginal.draws.reshape(-1, *marginal.shape)


def counts(method="nuts"):
    m = cr.Model()
    x, b = m.data("x", X), m.param("b", cr.Normal(0, 1), shape=3)
    m.observe("y", cr.Poisson(m.derive("mu", np.exp(b[0] + b[1] * x + b[2] * x**2))), COUNTS)
    return cr.fit(m, method, seed=1)


@pytest.mark.parametrize("method", ["nuts", "vi", "laplace"])
def test_masses_reach_where_no_draw_fell(method):
    new = counts(method).predict({"x": [0.0, 1.0]})
    y, mu, k = new["y"], flat(new["mu"]), np.array([[2], [25]])
    assert y.draws.max() < 25
    assert_allclose(y.pdf(k), stats.poisson.pmf(k[:, None], mu).mean(axis=1))
    assert_allclose(y.cdf(k), stats.poisson.cdf(k[:, None], mu).mean(axis=1))
    for entry in (y[1], y[1:][-1], new.derive(lambda v: v["y"][1])):
        assert_allclose(entry.pdf([2, 25, 2.5]), [*y.pdf(k)[:, 1], 0])


def test_a_hurdle_has_its_mass_at_zero_and_a_density_beyond():
    m = cr.Model()
    psi, rate = m.param("psi", cr.Beta(2, 2)), m.param("rate", cr.LogNormal(0, 1))
    m.observe("y", cr.HurdleGamma(psi, 2, rate), [0, 0, 1.2, 0.4, 3.0])
    post = cr.fit(m, "nuts", seed=1)
    psi, rate = flat(post["psi"]), flat(post["rate"])
    right = [1 - psi.mean(), (psi * stats.gamma.pdf(0.1, 2, scale=1 / rate)).mean()]
    assert_allclose(post.predict()["y"][0].pdf([0, 0.1]), right)


def test_a_new_groups_effect_is_integrated_out_beside_narrow_noise():
    m = cr.Model()
    tau, sigma = m.param("tau", cr.LogNormal(1, 0.3)), m.param("sigma", cr.LogNormal(-6, 0.1))
    g = m.index("g", list("abcd"), "group", new="draw")
    u = m.param("u", cr.Normal(0, tau), dims="group")
    m.observe("y", cr.Normal(u[g], sigma), [1.0, -4, 2, 3])
    post = cr.fit(m, "nuts", seed=1)
    sd, x = np.hypot(flat(post["tau"]), flat(post["sigma"])), np.array([0.3, 25.0])
    y = post.predict({"g": ["a", "new"]})["y"][1]
    assert_allclose(y.pdf(x), stats.norm.pdf(x[:, None], 0, sd).mean(axis=1), rtol=1e-6)


def test_a_forecast_averages_each_steps_likelihood_over_the_paths_before_it():
    m = cr.Model()
    rho = m.param("rho", cr.Uniform(-1, 1))
    series = cr.Recurrent(
        lambda last: cr.StudentT(5, mu=rho * last, sigma=0.5), lambda _, y: y, 0.0
    )
    m.observe("y", series, np.sin(np.arange(20.0)))
    post = cr.fit(m, seed=1)
    y = post.predict(steps=3)["y"]
    before = np.c_[np.full(4000, np.sin(19.0)), flat(y)[:, :-1]]
    right = stats.t.pdf(9.0, 5, flat(post["rho"])[:, None] * before, 0.5).mean(axis=0)
    assert_allclose(y.pdf(9.0), right)


def test_entries_of_a_vector_outcome_and_of_the_prior_predictive():
    m = cr.Model()
    mean = m.param("mean", cr.Laplace(0, 1), shape=3)
    m.observe("y", cr.MvStudentT(4, mu=mean, scale=np.eye(3) + 1), shape=(2, 3))
    prior = cr.prior_predictive(m, seed=1)
    right = stats.t.pdf(30.0, 4, flat(prior["mean"]), 2**0.5).mean(axis=0)
    assert_allclose(prior["y"].pdf(30.0), [right] * 2)


def test_a_users_family_gives_its_density_and_leaves_its_cdf_to_the_draws():
    class Rayleigh(cr.Distribution):
        sigma: cr.Positive
        support = cr.supports.positive

        def log_density(self, x):
            return np.log(x / self.sigma**2) - 0.5 * (x / self.sigma) ** 2

        def draw(self, rng, size):
            return rng.rayleigh(self.sigma, size)

    m = cr.Model()
    m.observe("y", Rayleigh(m.param("sigma", cr.LogNormal(0, 1))), [1.0, 2.0, 0.5])
    post = cr.fit(m, seed=1)
    y, sigma = post.predict()["y"][0], flat(post["sigma"])
    assert_allclose(y.pdf(0.01), stats.rayleigh.pdf(0.01, scale=sigma).mean())
    assert y.cdf(1.0) == (y.draws <= 1).mean()


@pytest.mark.parametrize("route", ["exact", "quadrature", "nuts"])
def test_marginals_and_predictions_pickle_with_all_their_answers(route):
    m = cr.Model()
    sigma = m.param("sigma", cr.HalfNormal(1)) if route != "exact" else 1.0
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1)) * m.data("x", X), sigma), COUNTS)
    post = cr.fit(m, route, seed=1)
    new = post.predict({"x": [0.5, 2.0]})
    copy = pickle.loads(pickle.dumps(new))
    marginals = [post["b"], post.derive(lambda v: np.exp(v["b"])), new["y"], new["y"][1]]
    pairs = [(each, pickle.loads(pickle.dumps(each))) for each in marginals]
    for before, after in [*pairs, (new["y"], copy["y"])]:
        assert (after.name, after.exact) == (before.name, before.exact)
        assert_array_equal(after.draws, before.draws)
        assert_allclose([after.mean(), after.pdf(12.0)], [before.mean(), before.pdf(12.0)])
    assert_allclose(copy.cov(), new.cov())
