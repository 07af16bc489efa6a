"""Warped coordinates, against closed forms and numerical Jacobians."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from checks import assert_mean, assert_moments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import credo as cr
from credo.engines.centring import Centring
from credo.engines.centring.warp import Warp
from credo.engines.kernels import density_kernel
from credo.graph import total
from credo.inference.routes.nuts import run
from credo.planner import Coordinates, Plan
from credo.planner.reparam import remove_funnels, scaled_effects

SHAPES, COUNTS = np.array([0.1, 0.15, 0.2, 0.3, 0.2]), np.array([0, 0, 0, 0, 4])


def rare_events():
    """Each rate is Gamma(shape + count, 3). A factor hides that from the planner."""
    m = cr.Model()
    rate = m.param("rate", cr.Gamma(SHAPES, 1))
    m.factor("y", cr.Poisson(2 * rate).log_density(COUNTS), role="likelihood")
    return m


def assert_right(post):
    assert post.method == "nuts" and post.diagnostics.ok and "warped" in post.explain()
    shape, draws = SHAPES + COUNTS, post["rate"].draws
    assert_moments(np.log(3 * draws), special.digamma(shape), special.polygamma(1, shape) ** 0.5)
    for p in (0.01, 0.5, 0.99):
        assert_mean(draws < stats.gamma.ppf(p, shape, scale=1 / 3), p)


@pytest.fixture
def eager(monkeypatch):
    """As if each gradient were dear, so that a warp is tried in warm-up."""
    monkeypatch.setattr(run, "_DEAR", 0)


def test_draws_evidence_and_a_saved_fit(eager, tmp_path):
    post = cr.fit(rare_events(), "nuts", seed=1, draws=4000)
    assert_right(post)
    estimate = post.log_evidence()
    exact = stats.nbinom.logpmf(COUNTS, SHAPES, 1 / 3).sum()
    assert abs(estimate.value - exact) < 4 * estimate.error
    post.save(tmp_path / "fit")
    assert_array_equal(cr.load(tmp_path / "fit")["rate"].draws, post["rate"].draws)


def test_a_warp_saves_gradients_and_needs_rewrite(eager):
    warped, plain = (cr.fit(rare_events(), "nuts", seed=1, rewrite=x) for x in (True, False))
    assert "warped" not in plain.explain()
    gain = [x.diagnostics.min_ess / x.diagnostics.gradient_evaluations for x in (warped, plain)]
    assert gain[0] > 2 * gain[1]


@pytest.mark.parametrize("keep", [None, ["rate"]])
def test_a_slow_run_is_warped(monkeypatch, keep):
    answers = iter([False, True])  # Not in warm-up, but in the repair.
    monkeypatch.setattr(run.Run, "_repays_a_warp", lambda *_: next(answers))
    monkeypatch.setattr("credo.inference.routes.nuts.attempts.LEAST_ESS", 2000)
    post = cr.fit(rare_events(), "nuts", seed=1, keep=keep)
    assert post.explain().index("NUTS on") < post.explain().index("warped")
    assert_right(post)


def test_an_executor_gets_the_warped_density(eager):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        there = cr.fit(rare_events(), "nuts", seed=1, executor=executor)
    assert "warped" in there.explain()
    assert_array_equal(there["rate"].draws, cr.fit(rare_events(), "nuts", seed=1)["rate"].draws)


def test_a_warp_composes_with_tuned_centring():
    m, rng = cr.Model(), np.random.default_rng(1)
    u = m.param("u", cr.Normal(m.param("a", cr.Normal(0, 1)), m.param("s", cr.HalfNormal(1))), 3)
    m.observe("y", cr.Poisson(np.exp(u)), [10, 90, 4])
    plan = remove_funnels(Plan(m.joint))
    coordinates = Coordinates(plan.joint)
    centring = Centring(coordinates, scaled_effects(plan))
    kernel = centring.compile()
    draws = rng.normal(0, 0.5, (2, 30, 5))
    centring.retune(draws, lambda x: np.apply_along_axis(lambda row: kernel(row)[1], -1, x))
    assert centring.describe()
    centring.warp = Warp(rng.normal(size=5), rng.uniform(0.5, 1, 5), np.linspace(-0.98, 0.98, 5))
    warped, plain = centring.compile(), density_kernel(coordinates.free, total(coordinates.terms()))
    for z in rng.normal(size=(4, 5)):
        steps = 1e-6 * np.eye(5)
        jacobian = (centring.plain(z + steps) - centring.plain(z - steps)) / 2e-6
        expected = plain(centring.plain(z[None])[0])[0] + np.linalg.slogdet(jacobian)[1]
        assert_allclose(warped(z)[0], expected, 1e-7)
        assert_allclose(centring.warp.backward(centring.warp.forward(z)), z, atol=1e-10)


def test_no_warp_for_normal_heavy_tailed_or_broken_draws():
    rng, identity = np.random.default_rng(1), Warp.identity(3)
    x, t = rng.normal(size=(400, 3)), rng.standard_t(5, (400, 3))
    assert identity.improved(x, -x) is None
    assert identity.improved(t, -6 * t / (5 + t * t)) is None
    assert identity.improved(x * [1, 1, 0], -x) is None
    assert identity.improved(x, np.where(x > 2, np.nan, -x)) is None
    assert identity.improved(x[:2], -x[:2]) is None
