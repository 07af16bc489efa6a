"""Splines and Gaussian processes: their bases, their sizes, and what they do beyond the data."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import credo as cr
from credo.formulas.bases import FourierBasis, Natural


def wave(frequency=6, rows=300, noise=0.3):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(size=(2, rows))
    f = np.sin(frequency * x)
    return pd.DataFrame({"x": x, "z": z, "f": f, "y": rng.normal(f, noise)})


def test_the_functions_are_natural_splines_with_a_diagonal_penalty():
    margin = Natural((-1.0, -0.7, 0.0, 0.1, 1.5, 4.0))
    splines = CubicSpline(margin.knots, margin.columns(np.array(margin.knots)), bc_type="natural")
    x = np.linspace(-1, 4, 20001)
    assert_allclose(margin.columns(x), splines(x), atol=1e-12)
    assert_allclose(margin.columns(np.array([6.0]))[0], splines(4) + 2 * splines(4, 1))
    penalty = splines(x, 2).T @ splines(x, 2)
    penalty *= margin.roughness[2] / penalty[2, 2]
    assert_allclose(penalty, np.diag(margin.roughness), atol=1e-4 * margin.roughness.max())


@pytest.mark.parametrize(
    "kernel, covariance",
    [
        ("exp_quad", lambda r: np.exp(-(r**2) / 2)),
        ("matern52", lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)),
        ("matern32", lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)),
    ],
)
@pytest.mark.parametrize("lengths", [(0.6,), (0.5, 0.8)])
def test_the_fourier_basis_has_the_kernel_as_its_covariance(kernel, covariance, lengths):
    count = len(lengths)
    basis = FourierBasis(kernel, (4.0,) * count, (40,) * count, lengths)
    x = np.random.default_rng(1).uniform(-1, 1, (15, count))
    scaled = basis.columns(x) * basis.spreads(np.array(lengths))
    distances = np.linalg.norm((x[:, None] - x) / lengths, axis=-1)
    assert_allclose(scaled @ scaled.T, covariance(distances), atol=2e-3)


def test_a_process_with_known_scales_is_the_exact_one_even_far_away():
    frame, new = wave(rows=60), np.array([0.3, 1.1, 1.4, 50])
    priors = {"gp(x)_sigma": 1.2, "gp(x)_length": 0.3, "sigma": 0.3}
    mu = cr.fit(cr.regression("y ~ 0 + gp(x)", frame, priors=priors)).predict({"x": new})["mu"]
    every = np.r_[frame.x, new]
    kernel = 1.44 * np.exp(-(((every[:, None] - every) / 0.3) ** 2) / 2)
    weights = np.linalg.solve(kernel[:60, :60] + 0.09 * np.eye(60), kernel[:60, 60:])
    assert_allclose(mu.mean(), frame.y @ weights, atol=2e-3)
    assert_allclose(mu.var(), np.diag(kernel[60:, 60:] - kernel[60:, :60] @ weights), atol=2e-3)


def test_a_basis_grows_by_itself_and_one_that_is_too_small_is_reported(tmp_path):
    frame = wave(frequency=70)
    post = cr.fit(cr.regression("y ~ s(x)", frame), seed=1)
    assert post.diagnostics.ok and not post.diagnostics.cautions
    assert np.std(post["mu"].mean() - frame.f) < 0.15
    cr.fit(cr.regression("y ~ s(x, k=10)", frame), seed=1).save(tmp_path / "fit", data=False)
    [caution] = cr.load(tmp_path / "fit").diagnostics.cautions
    assert "The basis of s(x) is too small" in caution and "k=40" in caution


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_basis_is_checked_whatever_is_kept(method):
    model = cr.regression("y ~ s(x, k=10)", wave(frequency=70))
    post = cr.fit(model, method, keep="sigma", seed=1)
    [caution] = post.diagnostics.cautions
    assert "The basis of s(x) is too small" in caution and list(post) == ["sigma"]


def test_a_basis_follows_a_hundred_cycles():
    assert cr.regression("y ~ s(x)", wave(frequency=630, rows=2000))["s(x)_weights"].size > 300


def test_the_uneven_noise_of_rare_events_is_not_taken_for_a_pattern():
    rng = np.random.default_rng(1)
    x = rng.normal(size=4000)
    frame = {"x": x, "y": rng.logistic(size=4000) < 2.7 * x - 6}
    assert cr.regression("y ~ s(x)", frame, "bernoulli")["s(x)_weights"].size < 40


def test_a_default_basis_that_new_rows_outgrow_is_unreliable():
    frame = wave(frequency=70, rows=300)
    first = cr.fit(cr.regression("y ~ s(x)", frame[:100].eval("y = 10 * (y - f)")), seed=1)
    assert first.diagnostics.ok
    with pytest.warns(cr.InferenceWarning, match=r"basis of s\(x\) is too small.*k="):
        assert not first.update(frame.eval("y = 5 * y")).diagnostics.ok


def test_the_basis_of_a_scale_grows_by_itself():
    def size(frequency):
        frame = wave(frequency=frequency, rows=1500).eval("y = 3 * x + (y - f) * exp(f)")
        return cr.regression("y ~ x; sigma ~ s(x)", frame)["sigma_s(x)_weights"].size

    assert size(3) < 20 < size(70)


def test_a_basis_that_is_too_small_for_a_scale_is_reported():
    frame = wave(frequency=25, rows=400).eval("y = (y - f) * exp(1.5 * f)")
    post = cr.fit(cr.regression("y ~ 1; sigma ~ s(x, k=5)", frame), seed=1)
    assert any("basis of sigma_s(x) is too small" in each for each in post.diagnostics.cautions)


def test_a_box_that_is_too_small_is_reported():
    post = cr.fit(cr.regression("y ~ gp(x, c=1.05)", wave(frequency=4)), seed=1)
    assert any("box of gp(x) is too small" in each for each in post.diagnostics.cautions)


@pytest.mark.parametrize("term", ["s(x)", "s(x, by=z)", "te(x, z)", "gp(x)", "s(x, bs='cc')"])
def test_default_priors_and_bases_do_not_depend_on_units(term):
    frame = wave()
    other = frame.assign(x=frame.x * 2540 + 1e6, z=frame.z / 1000, y=frame.y * 100 + 5e4)
    first, second = (
        cr.prior_predictive(cr.regression(f"y ~ {term}", each), seed=1, draws=200)["mu"].draws
        for each in (frame, other)
    )
    assert_allclose((second - 5e4) / 100, first, atol=0.1 * first.std(), rtol=0.1)


def test_a_numeric_by_is_a_varying_coefficient():
    frame = wave().eval("z = z + 10").eval("y = y - f + z * (2 + f) - 30")
    post = cr.fit(cr.regression("y ~ s(x, by=z)", frame), seed=1)
    x = np.array([0.2, 0.5, 0.8])
    slope = post.predict({"x": x, "z": np.ones(3)})["s(x, by=z)"]
    assert post.diagnostics.ok and not post.diagnostics.cautions
    assert (abs(slope.mean() - 2 - np.sin(6 * x)) < 3 * slope.std()).all()


def test_slopes_go_through_the_basis():
    post = cr.fit(cr.regression("y ~ s(x)", wave(noise=0.05)), seed=1)
    slope = post.slopes("x", over={"x": [0.5]})
    assert abs(slope.mean() - 6 * np.cos(3)) < 3 * slope.std() < 1


@pytest.mark.parametrize(
    "values, period",
    [(range(1, 13), 12), (range(24), 24), (range(25), 24), (range(0, 361, 10), 360)],
)
def test_the_period_of_a_calendar_is_recognised(values, period):
    x = np.tile(values, 3)
    frame = {"x": x, "y": np.sin(2 * np.pi * x / period)}
    model = cr.regression("y ~ s(x, bs='cc')", frame, priors={"sigma": 0.1, "s(x)_sigma": 1})
    mu = cr.fit(model).predict({"x": [2.5, 2.5 + period]})["mu"].mean()
    assert_allclose(mu, np.sin(5 * np.pi / period), atol=0.01)
    assert_allclose(mu[0], mu[1])


@pytest.mark.parametrize("term", ["s(x)", "te(x, z)", "gp(x)", "s(x, bs='cc', period=1)"])
def test_a_file_without_rows_holds_none_of_their_values(term, tmp_path):
    frame, new = wave(), {"x": [-0.1, 0.5], "z": [0.2, 0.3]}
    priors = {f"{term.partition(', bs')[0].rstrip(')')})_sigma": 1, "sigma": 0.3}
    priors |= {"gp(x)_length": 0.3} if term == "gp(x)" else {}
    post = cr.fit(cr.regression(f"y ~ {term}", frame, priors=priors), seed=1)
    post.save(tmp_path / "fit", data=False)
    loaded = cr.load(tmp_path / "fit")
    assert_allclose(loaded.predict(new)["mu"].draws, post.predict(new)["mu"].draws)
    state = json.loads(loaded.recipe.memory)["state"].popitem()[1]
    for knots in state.get("knots_of_margins", [[]])[:1]:
        knots = state["centres"][0] + state["scales"][0] * np.array(knots)
        assert (abs(knots[:, None] - frame.x.to_numpy()) > 1e-9).all()
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        stored = b"".join(map(archive.read, archive.namelist()))
    assert not any(x.tobytes() in stored or f"{x:.9f}".encode() in stored for x in frame.x.values)


@pytest.mark.parametrize("term, rows", [("ns(x, df=3)", 99), ("s(x, bs='cc')", 99), ("s(x)", 15)])
def test_knots_that_are_rows_are_not_saved_without_them(term, rows, tmp_path):
    post = cr.fit(cr.regression(f"y ~ {term}", wave(rows=rows)), seed=1)
    with pytest.raises(cr.ModelError, match="would still give a row away"):
        post.save(tmp_path / "fit", data=False)


@pytest.mark.parametrize(
    "term, message",
    [
        ("s(x, z)", r"write te\(x, z\) or gp"),
        ("s(x, k=2)", "whole number from 3"),
        ("te(x, z, k=[4])", "one for each predictor"),
        ("te(x, z, k=400)", "too many functions"),
        ("s(x, bs='re')", r"write \(1 \| g\)"),
        ("s(x, m=2)", "with the options k=, by=, bs=, period="),
        ("s(x, period=2)", "needs bs='cc'"),
        ("s(x, k=__import__('os'))", "must be a number"),
        ("s(open(x))", "not allowed"),
        ("gp(x, cov='cauchy')", "one of exp_quad"),
        ("s(x > 0.5)", "at least 3 different values"),
        ("s(x) + s(x, k=5)", "Two parts of the model"),
        ("ns(x)", "give either df="),
    ],
)
def test_mistakes_are_named(term, message):
    with pytest.raises(cr.CredoError, match=message):
        cr.regression(f"y ~ {term}", wave(rows=40))
