"""What the pictures of effects and checks hold, and that nothing is cut or overprinted."""

import base64
import functools
import io
import itertools
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import credo as cr
from credo.plots.times import Durations

RNG = np.random.default_rng(2)
LEVELS = ["$5 to $10 and $\\oops$", "<script>alert(1)</script>", "_hidden\x1b[2J"]
FRAME = pd.DataFrame({"x": RNG.uniform(1e6, 2e6, 200), "f": RNG.choice(LEVELS, 200)})
FRAME["y"] = FRAME.x / 5e5 - 3 + (FRAME.f == LEVELS[1]) + RNG.logistic(size=200)
FRAME["yes"] = FRAME.y > 0
FRAME["count"] = RNG.poisson(4, 200) * (RNG.random(200) < 0.7)
FRAME["time"] = np.minimum(10 * RNG.exponential(size=200), 12)


@functools.cache
def regression(formula, family="gaussian"):
    with warnings.catch_warnings(action="ignore", category=cr.InferenceWarning):
        return cr.fit(cr.regression(formula, FRAME, family), draws=100, chains=2, seed=1)


def assert_legible(figure):
    figure.savefig(io.BytesIO())
    for axes in figure.axes:
        if legend := axes.get_legend():
            box, room = legend.get_window_extent(), axes.figure.bbox
            assert room.x0 <= box.x0 < box.x1 <= room.x1
            assert box.y0 >= room.y0
        low, high = axes.get_xlim()
        ticks = [x for x in axes.get_xticklabels() if low <= x.get_position()[0] <= high]
        boxes = [tick.get_window_extent() for tick in ticks if tick.get_text()]
        assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_curves_lie_over_the_data_and_every_label_is_shown():
    means = regression("y ~ x * f").means("x", by="f")
    figure = means.plot()
    [axes] = figure.axes
    assert_allclose([line.get_ydata() for line in axes.lines], means.mean().T)
    assert_allclose(axes.collections[-1].get_offsets(), FRAME[["x", "y"]])
    shown = [text.get_text() for text in axes.get_legend().get_texts()]
    assert shown == [*LEVELS[:2], "_hidden\\x1b[2J"]
    assert_legible(figure)


def test_coefficients_and_comparisons_are_read_against_no_effect():
    post = regression("y ~ x * f")
    [axes] = post.plot(kind="coefficients").axes
    expected = np.hstack([post[name].mean() for name in ("x", "f", "x:f")])
    assert_allclose(axes.lines[0].get_xdata(), expected)
    assert axes.lines[1].get_xdata()[0] == 0
    assert [0, 0] in [list(line.get_xdata()) for line in post.plot("f").axes[0].lines]
    ratios = regression("yes ~ x + f", "bernoulli").comparisons("f", scale="ratio").plot()
    assert ratios.axes[0].lines[1].get_xdata()[0] == 1
    for figure in (ratios, post.plot(), post.plot(kind="effects")):
        assert_legible(figure)


@pytest.mark.parametrize(
    "kind", ["density", "forest", "coefficients", "effects", "predictive", "trace", "pairs"]
)
def test_every_kind_draws_where_it_is_told(kind):
    figure = Figure(figsize=(12, 6))
    left, right = figure.subplots(1, 2)
    names = ["x", "sigma"] if kind in ("trace", "pairs") else None if kind == "predictive" else "x"
    assert regression("y ~ x * f").plot(names, kind, ax=right) is figure
    assert not left.has_data()
    assert all(axes.has_data() and axes.get_position().x0 > 0.5 for axes in figure.axes[1:])
    assert len(figure.axes) == {"trace": 5, "pairs": 4}.get(kind, 2)


def test_each_panel_takes_one_of_several_axes():
    post, axes = regression("y ~ x * f"), Figure().subplots(2)
    post.plot(kind="effects", ax=axes)
    assert (axes[0].get_xlabel(), axes[1].get_ylabel()) == ("x", "f")
    with pytest.raises(cr.ModelError, match="more panels than the 2 axes"):
        post.plot(ax=axes)


def test_a_rootogram_shows_the_excess_of_zeros():
    [axes] = regression("count ~ 1", "poisson").plot(kind="predictive").axes
    assert "square-root" in axes.get_ylabel()
    zeros, (_, highest) = axes.patches[0].get_height(), axes.collections[0].get_segments()[0]
    assert zeros == (FRAME["count"] == 0).sum() > 2 * highest[1]


def test_the_calibration_curve():
    post = regression("yes ~ x + f", "bernoulli")
    table, rows = post.calibration_curve(), FRAME.assign(p=post["mu"].mean())
    expected = rows.groupby(pd.qcut(rows.p, 10), observed=True)[["p", "yes"]].mean()
    assert_allclose(table["observed"], expected["yes"])
    assert_allclose(table["predicted"], expected["p"], rtol=1e-9)
    assert (table["lower"] < table["predicted"]).all()
    assert (table["predicted"] < table["upper"]).all()
    assert_allclose(post.plot(kind="predictive").axes[0].lines[1].get_ydata(), expected["yes"])
    with pytest.raises(cr.ModelError, match="takes successes"):
        regression("y ~ x * f").calibration_curve()


def test_kaplan_meier_with_ties_censoring_and_late_entry():
    starts, ends = np.array([0, 0, 0, 0, 2, 3.5]), np.array([1, 2, 2, 4, 4, 5.0])
    times, survival = Durations(
        starts, ends, np.array([1, 1, 0, 1, 0, 1]), np.ones(6)
    ).kaplan_meier()
    assert list(times) == [1, 2, 4, 5]
    assert_allclose(survival, np.cumprod([3 / 4, 2 / 3, 2 / 3, 0]))  # At risk: 4, 3, 3 and 1.


def test_survival_curves_average_each_subgroups_rows():
    post = regression("Surv(time, time < 12) ~ x + f", "exponential")
    figure = post.plot(kind="survival", by="f")
    times, fitted = figure.axes[0].lines[0].get_data()
    scales = post["mu"].draws.reshape(200, -1, 1)[:, FRAME.f == LEVELS[0]]
    assert_allclose(fitted, np.median(np.exp(-times / scales).mean(axis=1), axis=0))
    assert_legible(figure)
    assert "Kaplan" in post.plot(kind="predictive").axes[0].get_legend_handles_labels()[1][-1]


def test_a_forecast_goes_on_from_the_last_date():
    m = cr.Model(coords={"month": pd.date_range("2020-01-01", periods=24, freq="MS")})
    level = m.param("level", cr.GaussianRandomWalk(0, 1, init_dist=cr.Normal(0, 5)), dims="month")
    m.observe("sales", cr.Normal(level, 1), RNG.normal(size=24).cumsum(), dims="month")
    post = cr.fit(m, seed=1)
    months, median = post.plot(kind="forecast", steps=3).axes[0].lines[-1].get_data()
    assert list(months.astype("datetime64[M]").astype(str)) == ["2022-01", "2022-02", "2022-03"]
    assert_allclose(median, post.predict(steps=3)["sales"].median())
    assert post.plot(kind="predictive").axes[0].get_xlabel() == "month"
    with pytest.raises(cr.ModelError, match="needs steps="):
        post.plot(kind="forecast")


def test_a_regressions_series_runs_along_its_column_of_times():
    frame = pd.DataFrame({"year": RNG.permutation(30) + 1990, "y": RNG.normal(size=30)})
    priors = {"sigma": 1, "rw(year)_sigma": 0.3}
    post = cr.fit(cr.regression("y ~ rw(year)", frame, priors=priors), seed=1)
    observed = post.plot(kind="predictive").axes[0].lines[-1].get_xydata()
    assert_allclose(observed, frame.sort_values("year"))
    later = {"year": [2021, 2020]}
    years, median = post.plot(kind="forecast", data=later).axes[0].lines[-1].get_data()
    assert list(years) == [2020, 2021]
    assert_allclose(median, post.predict(later)["y"].median()[::-1])


def test_the_report_reads_as_an_analysis(tmp_path):
    post = regression("yes ~ x + f", "bernoulli")
    post.report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", html) == [
        "Model",
        "Effects",
        "Estimates",
        "Checks",
        "Details",
    ]
    assert "Not shown" not in html
    assert f"{post.comparisons('f').mean()[0]:.2f}"[:-1] in html[: html.index("<h2>Estimates")]
    pictures = [base64.b64decode(x).decode() for x in re.findall('base64,(.*?)"', html)]
    assert ">$5 to $10 and $\\oops$</text>" in pictures[0]
    for text in (html, *pictures):
        assert "<script" not in text
        assert "\x1b" not in text
    post.save(tmp_path / "bare", data=False, disclose=True)
    with warnings.catch_warnings(action="ignore", category=cr.InferenceWarning):
        cr.load(tmp_path / "bare").report(tmp_path / "bare.html")
    assert "does not hold its table" in (tmp_path / "bare.html").read_text()
