import pickle

import numpy as np
import pytest

import credo as cr

Y = 50 + 5 * np.random.default_rng(0).normal(size=100)


def conflicts(post):
    return [each for each in post.diagnostics.cautions if "overrules" in each]


def location_and_scale(mu, sigma):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("mu", mu), m.param("sigma", sigma)), Y)
    return m


@pytest.mark.parametrize("method", ["auto", "nuts", "laplace", "vi"])
def test_a_prior_for_year_zero_is_named_on_every_route(method):
    year = np.tile(np.arange(2010.0, 2020), 20)
    data = {"year": year, "y": 0.5 * (year - 2014.5) + np.random.default_rng(0).normal(size=200)}
    model = cr.regression("y ~ year", data, priors={"Intercept": cr.Normal(0, 10)})
    [caution] = conflicts(cr.fit(model, method, seed=1))
    assert "'Intercept'" in caution


@pytest.mark.parametrize(
    ("mu", "sigma", "names"),
    [
        (cr.Normal(0, 100), cr.HalfNormal(10), []),
        (cr.Normal(49, 0.5), cr.HalfCauchy(0.01), []),
        (cr.Cauchy(0, 0.1), cr.Uniform(0, 1e6), []),  # In conflict, but they give way.
        (cr.Normal(0, 100), cr.HalfNormal(0.3), ["sigma"]),
        (cr.Normal(0, 100), cr.Uniform(0, 2), ["sigma"]),
        (cr.Normal(0, 1), cr.HalfCauchy(10), ["mu"]),
        (cr.Normal(0, 100), cr.Gamma(1e6, 5e4), ["sigma"]),
    ],
)
def test_only_a_prior_that_moves_the_posterior_is_named(mu, sigma, names):
    found = conflicts(cr.fit(location_and_scale(mu, sigma), seed=1))
    assert [each.split("'")[1] for each in found] == names


@pytest.mark.parametrize(("a", "b", "count"), [(1, 1, 0), (0.5, 0.5, 0), (2, 2, 0), (50, 50, 1)])
def test_a_probability_near_zero(a, b, count):
    m = cr.Model()
    m.observe("y", cr.Binomial(10**6, m.param("p", cr.Beta(a, b))), 0)
    assert len(conflicts(cr.fit(m))) == count


def test_an_entry_and_a_walks_start_are_named():
    m = cr.Model({"site": ["north", "south"], "year": range(1900, 2000)})
    m.observe("y", cr.Normal(m.param("b", cr.Normal(0, 1), dims="site"), 1), [0.5, 20])
    walk = cr.GaussianRandomWalk(0, 1, init_dist=cr.Normal(0, 1))
    m.observe("z", cr.Normal(m.param("level", walk, dims="year"), 5), Y)
    entry, start = conflicts(cr.fit(m))
    assert "'b[south]'" in entry and "start of 'level'" in start


def test_an_outlying_group_in_a_non_centred_model_is_no_conflict():
    m, y = cr.Model(), np.r_[np.random.default_rng(0).normal(size=99), 15]
    effects = m.param("tau", cr.HalfNormal(5)) * m.param("z", cr.Normal(0, 1), shape=100)
    m.observe("y", cr.Normal(effects, 1), y)
    assert not conflicts(cr.fit(m, seed=1))


def test_priors_that_made_the_data_are_seldom_named():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        m = cr.Model()
        rates = m.param("rate", cr.Gamma(2, 1), shape=5)
        m.observe("k", cr.Poisson(rates), rng.poisson(rng.gamma(2, 1, 5)))
        m.observe("y", cr.Normal(m.param("mu", cr.Normal(0, 1)), 2), rng.normal(0, 5**0.5))
        alarms += bool(conflicts(cr.fit(m)))
    assert alarms <= 2  # At the nominal rate, more has a chance of 0.003.


def test_one_entry_among_many_is_found():
    m, counts = cr.Model(), np.ones((50, 100))
    counts[7, 3] = 500
    m.observe("y", cr.Poisson(m.param("rate", cr.Exponential(1), shape=(50, 100))), counts)
    [caution] = conflicts(cr.fit(m))
    assert "'rate[7, 3]' overrules" in caution


@pytest.mark.parametrize(("slope", "names"), [(0.5, ["b"]), (0, [])])
def test_a_prior_too_tight_to_move_is_named_if_the_data_disagree(slope, names):
    year, m = np.linspace(2010, 2020, 100), cr.Model()
    mean = m.param("a", cr.Normal(0, 1e4)) + m.param("b", cr.Normal(0, 1e-4)) * year
    m.observe("y", cr.Normal(mean, m.param("s", cr.HalfNormal(10))), slope * year + (Y - 50) / 5)
    assert [each.split("'")[1] for each in conflicts(cr.fit(m, seed=1))] == names


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("spread", "names"), [(3, ["tau"]), (0, [])])
def test_a_tight_prior_on_a_group_scale(centred, spread, names):
    m, group = cr.Model(), np.arange(100) % 10
    tau = m.param("tau", cr.HalfNormal(0.001))
    u = m.param("u", cr.Normal(0, tau if centred else 1), shape=10) * (1 if centred else tau)
    m.observe("y", cr.Normal(50 + u[group], 5), Y + spread * (group - 4.5))
    assert [each.split("'")[1] for each in conflicts(cr.fit(m, seed=1))] == names


def test_diagnostics_that_are_pickled_unread_keep_their_cautions():
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("mu", cr.Normal(0, 0.1)), 1), np.full(50, 5.0))
    post = cr.fit(m)
    copied = pickle.loads(pickle.dumps(post.diagnostics))
    assert copied == post.diagnostics and "'mu' overrules the data" in copied.cautions[0]
