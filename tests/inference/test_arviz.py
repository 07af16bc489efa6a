import contextlib
import importlib

import arviz_stats as azs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved_fits import FITS
from scipy import stats

import credo as cr

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools():
    m = cr.Model(coords={"school": list("ABCDEFGH")})
    se = m.data("se", ERRORS, dims="school")
    mu, tau = m.param("mu", cr.Normal(0, 5)), m.param("tau", cr.HalfCauchy(5))
    theta = m.param("theta", cr.Normal(mu, tau), dims="school")
    m.observe("y", cr.Normal(theta, se), EFFECTS, dims="school")
    return m


@pytest.fixture(scope="module")
def sampled():
    return cr.fit(schools(), "nuts", seed=1)


def test_arviz_summarises_it_as_we_do(sampled):
    tree = sampled.to_arviz()
    assert set(tree.children) == {"posterior", "sample_stats", "observed_data", "constant_data"}
    assert tree.sample_stats["diverging"].dtype == bool
    theirs, ours = azs.summary(tree, round_to="none"), sampled.summary()
    assert list(theirs.index) == list(ours.index)
    for column in ("mean", "ess_bulk", "r_hat"):
        assert_allclose(theirs[column], ours[column], rtol=1e-8)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_pointwise_terms_serve_loo_and_sensitivity(sampled):
    tree = sampled.to_arviz(log_likelihood=True, log_prior=True)
    mu, tau, theta = (sampled[name].draws for name in ("mu", "tau", "theta"))
    assert_allclose(tree.log_likelihood["y"], stats.norm.logpdf(EFFECTS, theta, ERRORS))
    assert_allclose(tree.log_prior["theta"].T, stats.norm.logpdf(theta.T, mu.T, tau.T))
    assert azs.loo(tree).elpd == pytest.approx(-30.7, abs=0.3)
    assert len(azs.psense_summary(tree, prior_var_names=["mu", "tau"])) == 10


def test_missing_rows_are_left_out_and_censored_ones_get_their_tail():
    m = cr.Model(coords={"row": list("abcd")})
    rate = m.param("rate", cr.Gamma(2, 1))
    m.observe("t", cr.Exponential(rate), [1.0, np.nan, 3.0, 0.5], "row", censored=[0, 0, 1, 0])
    post = cr.fit(m, seed=1, draws=20)
    tree, rate = post.to_arviz(log_likelihood=True), post["rate"].draws
    assert list(tree.observed_data["t_observed"].values) == ["a", "c", "d"]
    expected = np.stack([np.log(rate) - rate, -3 * rate, np.log(rate) - rate / 2], -1)
    assert_allclose(tree.log_likelihood["t"], expected)


def test_dimensions_that_xarray_would_refuse_are_renamed():
    m = cr.Model(coords={"draw": [("a", 1), ("b", 2)]})
    g = m.index("g", ["u", "v", "u"])
    effect = m.param("effect", cr.Normal(0, 1), dims="g")
    m.param("square", cr.Normal(0, 1), dims=("draw", "draw"))
    m.observe("y", cr.Normal(effect[g], 1), [0.1, 0.2, 0.3])
    tree = cr.fit(m, seed=1, draws=5).to_arviz()
    assert tree.posterior["square"].dims == ("chain", "draw", "draw_dim", "draw_dim_dim")
    assert list(tree.posterior["g_dim"].values) == ["u", "v"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
def test_arviz_draws_traces_and_predictions(sampled):
    with contextlib.suppress(ImportError):
        # The arviz-plots that Python 3.11 gets uses this module without importing it.
        importlib.import_module("matplotlib.style.core")
    azp, plt = map(importlib.import_module, ["arviz_plots", "matplotlib.pyplot"])
    tree = sampled.to_arviz(posterior_predictive=True)
    assert tree.posterior_predictive["y"].dims == ("chain", "draw", "school")
    with plt.rc_context({"axes.prop_cycle": plt.cycler(color=list("rgbk"))}):  # It needs names.
        assert "mu" in azp.plot_trace(tree, var_names=["mu"], backend="matplotlib").viz["trace"]
        assert "y" in azp.plot_ppc_dist(tree, num_samples=3, backend="matplotlib").viz["plot"]
    plt.close("all")


@pytest.mark.filterwarnings("ignore::credo.InferenceWarning")
@pytest.mark.parametrize("name", ["conjugate", "laplace", "empirical", "updated", "series"])
def test_every_route_gives_groups_that_line_up(name):
    flags = {"log_likelihood": True, "log_prior": True, "posterior_predictive": True}
    tree = FITS[name][0](20).to_arviz(**flags)
    assert "sample_stats" not in tree
    assert tree.posterior_predictive["y"].dims[2:] == tree.observed_data["y"].dims
    assert all(np.isfinite(x).all() for group in tree.children.values() for x in group.values())


def test_slashes_in_names_and_dimensions_are_replaced_without_a_clash():
    m = cr.Model(coords={"a/b": ["x/y", "z"]})
    speed, other = m.param("km/h", cr.Normal(0, 1), dims="a/b"), m.param("km÷h", cr.Normal(5, 1))
    m.observe("y/n", cr.Normal(speed + other * m.data("x/2", [1.0, 2.0]), 1), [0.3, np.nan])
    post = cr.fit(m, seed=1)
    tree = post.to_arviz(log_likelihood=True, log_prior=True, posterior_predictive=True)
    assert_allclose(tree.posterior["km÷h_"].sel({"a÷b": "x/y"}), post["km/h"]["x/y"].draws)
    assert_allclose(tree.posterior["km÷h"], post["km÷h"].draws)
    assert tree.log_likelihood["y÷n"].dims == ("chain", "draw", "y÷n_observed")
