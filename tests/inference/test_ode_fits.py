"""Fits of differential equations, against the same models in closed form."""

import numpy as np
import pytest
from calibration import assert_calibrated
from numpy.testing import assert_allclose

import credo as cr

RNG = np.random.default_rng(2)
TIMES = np.linspace(0.5, 12, 16)
LEVELS = 10 * np.cos(1.3 * TIMES) + RNG.normal(0, 0.02, 16)


def oscillator(solved=True, sigma=None, **options):
    m = cr.Model()
    t = m.data("t", TIMES)
    rate, start = m.param("rate", cr.Normal(1.3, 0.03)), m.param("start", cr.Normal(10, 1))
    if solved:
        mu = cr.ode(lambda t, y: [rate * y[1], -rate * y[0]], [start, 0], t, **options)[:, 0]
    else:
        mu = start * np.cos(rate * t)
    m.observe("y", cr.Normal(mu, sigma or m.param("sigma", cr.LogNormal(-4, 0.5))), LEVELS)
    return m


def assert_same_means(post, exact, names=("rate", "start", "sigma"), error=0.15):
    for name in names:  # Each has over 1,000 effective draws, so that is over 3 standard errors.
        assert abs(post[name].mean() - exact[name].mean()) < error * exact[name].std()


@pytest.fixture(scope="module")
def exact():
    return cr.fit(oscillator(solved=False), seed=1)


def test_a_fit_predicts_at_new_times_and_is_saved(exact, tmp_path):
    post = cr.fit(oscillator(), seed=2)
    assert post.method == "nuts"
    assert "fitted again" not in post.explain()
    assert_same_means(post, exact)
    post.save(tmp_path / "fit.credo")
    post.save(tmp_path / "bare.credo", data=False)
    new = {"t": [20, 0, 3.3]}
    for each in (post, cr.load(tmp_path / "fit.credo"), cr.load(tmp_path / "bare.credo")):
        assert_allclose(each.predict(new)["y"].mean(), exact.predict(new)["y"].mean(), atol=0.004)
    with pytest.raises(cr.DataError, match="before t0"):
        post.predict({"t": [1, -1]})


def test_a_loose_tolerance_is_mended(exact):
    post = cr.fit(oscillator(rtol=0.03, atol=0.1), seed=2)
    assert post.diagnostics.ok
    assert "fitted again" in post.explain()
    assert_same_means(post, exact)


def test_point_estimates():
    found, expected = (cr.map_estimate(oscillator(solved)) for solved in (True, False))
    assert_allclose([found["rate"], found["start"]], [expected["rate"], expected["start"]], 1e-6)


@pytest.mark.parametrize("route", ["vi", "laplace", "auto"])
def test_other_routes(route):
    post, exact = cr.fit(oscillator(sigma=0.02), route, seed=1), cr.fit(oscillator(False, 0.02))
    assert post.method == route.replace("auto", "nuts")
    assert_same_means(post, exact, ("rate", "start"))


def hidden_pulse(t):
    """Its integral is 1. Multiplied out, and cubic, it shows the solver nowhere to stop."""
    return np.exp(6300 * t - 50 * t * t - 50 * 63**2 + 1e-15 * t**3) * np.sqrt(50 / np.pi)


def dosed(time, level):
    m = cr.Model()
    dose = m.param("dose", cr.Normal(0, 10))
    mu = cr.ode(lambda t, y: dose * (hidden_pulse(t) + 0.01), 0, m.data("t", [time]))
    m.observe("y", cr.Normal(mu, 0.01), [level])
    return m


def test_a_brief_input_that_the_solver_steps_over_is_found():
    post = cr.fit(dosed(100, 4.0), "laplace", seed=1)
    assert "fitted again" in post.explain()
    assert_allclose(post["dose"].mean(), 2, atol=0.001)
    assert_allclose(cr.mle(dosed(100, 4.0))["dose"], 2, 1e-5)


def test_a_prediction_tightens_the_solver_and_reports_failures():
    post = cr.fit(dosed(10, 0.2), "laplace", seed=1, draws=50)
    assert_allclose(post.predict({"t": [100]})["y"].mean(), 2 * post["dose"].mean(), 1e-3)
    m = cr.Model()
    rate = m.param("rate", cr.HalfNormal(1))
    size = m.derive("size", cr.ode(lambda t, y: rate * y * y, 1.0, m.data("t", [1.0, 2])))
    m.observe("y", cr.Normal(size, 0.01), [1.11, 1.25])
    post = cr.fit(m, "nuts", seed=1)
    assert "solves of the ODE failed" in str(post.diagnostics)
    assert post.diagnostics.ok
    assert not post.predict({"t": [5]}).notes
    assert "could not be solved" in post.predict({"t": [10]}).notes[-1]


def test_rows_of_subjects_predict_for_a_new_one():
    who, when = np.repeat(list("abcde"), 4), np.tile([0.5, 1, 2, 4], 5)
    levels = np.exp(-np.repeat(RNG.uniform(0.3, 0.8, 5), 4) * when) + RNG.normal(0, 0.02, 20)

    def model(solved):
        m = cr.Model()
        subject, t = m.index("subject", who, new="draw"), m.data("t", when)
        k = m.param("k", cr.LogNormal(m.param("mu", cr.Normal(0, 1)), 0.3), dims="subject")
        mu = (
            cr.ode(lambda t, y: -k * y, 1, t, subject=subject)
            if solved
            else np.exp(-k[subject] * t)
        )
        m.observe("y", cr.Normal(mu, 0.02), levels)
        return m

    new = {"subject": ["c", "new", "a"], "t": [3, 1, 0.1]}
    found, expected = (cr.fit(model(each), seed=1).predict(new)["y"] for each in (True, False))
    assert (abs(found.mean() - expected.mean()) < 0.1 * expected.std()).all()
    assert_allclose(found.std(), expected.std(), 0.1)


def test_an_epidemic_is_calibrated():
    m = cr.Model()
    beta, gamma = m.param("beta", cr.LogNormal(0.5, 0.1)), m.param("gamma", cr.LogNormal(-1, 0.2))
    first = m.param("first", cr.LogNormal(-4, 0.3))

    def f(t, y):
        return [-beta * y[0] * y[1], (beta * y[0] - gamma) * y[1]]

    m.observe(
        "cases", cr.Poisson(200 * cr.ode(f, [1 - first, first], np.arange(1, 8))[:, 1]), shape=7
    )
    assert_calibrated(m, "nuts")


def test_the_solver_is_checked_when_keep_leaves_unknowns_out():
    post = cr.fit(oscillator(rtol=0.01, atol=0.01), seed=1, draws=300, keep=["rate"])
    assert "fitted again" in post.explain()
    assert list(post) == list(post.result.draws) == ["rate"]
