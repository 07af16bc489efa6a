"""Times to an event: their likelihoods, what a fit predicts, and the other facts about a row."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import credo as cr
from credo.distributions.families.hazards import ProportionalHazards
from credo.inference.display.times import durations_of

RNG = np.random.default_rng(2)
X = RNG.normal(size=120)
T, END = 30 * np.exp(0.5 * X) * RNG.weibull(1.5, 120), RNG.uniform(10, 80, 120)
FRAME = pd.DataFrame({"x": X, "t": np.minimum(T, END), "dead": T < END, "g": np.arange(120) % 8})
TRUTH = {"Intercept": np.log(30), "x": 0.5, "alpha": 1.5}
LAW = stats.weibull_min(1.5, scale=30 * np.exp(0.5 * X))


def log_likelihood(outcome, **columns):
    return cr.regression(f"{outcome} ~ x", FRAME.assign(**columns), "weibull", TRUTH).log_density(
        {}
    )


def test_every_way_to_write_censoring():
    expected = np.where(FRAME.dead, LAW.logpdf(FRAME.t), LAW.logsf(FRAME.t)).sum()
    words = np.where(FRAME.dead, "none", "right")
    for outcome in (
        "Surv(t, dead)", "Surv(t, one)", "Surv(t, two)", "Surv(t, two == 2)",
        "Surv(t, words == 'none')", "t | cens(1 - one)", "t | cens(words)",
    ):  # fmt: skip
        found = log_likelihood(outcome, one=1 * FRAME.dead, two=1 + FRAME.dead, words=words)
        assert_allclose(found, expected, rtol=1e-12)


def test_intervals_truncation_and_entry():
    t, kind = FRAME.t, np.resize(["left", "interval", "right", "none"], 120)
    terms = [LAW.logcdf(t), np.log(LAW.cdf(2 * t) - LAW.cdf(t)), LAW.logsf(t), LAW.logpdf(t)]
    expected = np.choose(np.arange(120) % 4, terms).sum()
    upper = np.where(kind == "interval", 2 * t, np.nan)
    assert_allclose(log_likelihood("t | cens(kind, upper)", kind=kind, upper=upper), expected)
    inside = LAW.logpdf(t) - np.log(LAW.cdf(3 * t) - LAW.cdf(0.01))
    assert_allclose(log_likelihood("t | trunc(lb=0.01, ub=3 * t)"), inside.sum())
    entered = log_likelihood("Surv(t, dead)") - LAW.logsf(t / 2).sum()
    assert_allclose(log_likelihood("Surv(t / 2, t, dead)"), entered)


@pytest.mark.parametrize("family", ["weibull", "lognormal", "exponential", "cox"])
def test_splitting_follow_up_changes_nothing(family):
    first = FRAME.assign(start=0.0, t=FRAME.t / 3, dead=False)
    split = pd.concat([first, FRAME.assign(start=FRAME.t / 3)])
    priors = {"Intercept": cr.Normal(0, 10), "x": cr.Normal(0, 2)}
    priors |= {"sigma": cr.HalfNormal(2)} if family == "lognormal" else {}
    whole = cr.regression("Surv(t, dead) ~ x", FRAME, family, priors)
    parts = cr.regression("Surv(start, t, dead) ~ x", split, family, priors)
    point = {u.name: np.full(u.shape, 0.4) for u in whole.joint.unknowns}
    assert_allclose(parts.log_density(point), whole.log_density(point), rtol=1e-11)
    for name, slope in parts.gradient(point).items():
        assert_allclose(slope, whole.gradient(point)[name], rtol=1e-9)


def test_a_smooth_baseline_is_a_distribution():
    law = ProportionalHazards(0.3, [0.5, -1, 0.2, 0.2], [0, 0.2, 1, 1.5], 0.7, 10, 0.1)
    q = np.linspace(0, 0.999, 50)
    assert_allclose(law.cdf(law.quantile(q)), q, atol=1e-12)
    t = np.linspace(0, 3, 20_001) ** 4
    assert_allclose(integrate.cumulative_trapezoid(law.pdf(t), t), law.cdf(t[1:]), atol=1e-6)


@pytest.mark.parametrize(
    ("family", "values", "law"),
    [
        ("weibull", {"alpha": 0.4}, lambda scale: stats.weibull_min(0.4, scale=scale)),
        ("weibull", {"alpha": 25}, lambda scale: stats.weibull_min(25, scale=scale)),
        ("lognormal", {"sigma": 2}, lambda scale: stats.lognorm(2, scale=scale)),
    ],
)
def test_curves_medians_and_restricted_means(family, values, law):
    priors = values | {"Intercept": 3, "x": 0.5}
    post = cr.fit(cr.regression("Surv(t / 2, t, dead) ~ x", FRAME, family, priors), seed=1)
    x, times = np.array([-1.0, 0, 2]), [0, 5, 20]
    found, scales = post.survival({"x": x}, times, horizon=40), np.exp(3 + 0.5 * x)
    assert_allclose(found["survival"].mean(), law(scales[:, None]).sf(times), atol=1e-4)
    assert_allclose(found["median"].mean(), law(scales).median(), rtol=1e-4)
    areas = [integrate.quad(law(scale).sf, 0, 40)[0] for scale in scales]
    assert_allclose(found["restricted_mean"].mean(), areas, rtol=1e-4)
    assert_allclose(post.survival(times=[1e-9])["survival"].mean(), np.ones((120, 1)), atol=1e-3)


def test_a_cox_curve_follows_kaplan_and_meier():
    rng = np.random.default_rng(0)  # Early deaths and late ones: no Weibull has this hazard.
    t = np.where(rng.random(600) < 0.3, rng.exponential(1, 600), 50 * rng.weibull(4, 600))
    end = rng.uniform(20, 90, 600)
    frame = {"t": np.minimum(t, end), "dead": t < end}
    post = cr.fit(cr.regression("Surv(t, dead) ~ 1", frame, "cox"), seed=1)
    times = [0.5, 2, 30, 40, 50, 60]
    curve = post.survival(times=times)["survival"][0]
    observed = stats.ecdf(stats.CensoredData.right_censored(frame["t"], ~frame["dead"])).sf
    assert np.all(abs(curve.mean() - observed.evaluate(times)) < 2 * curve.std())


def test_cox_does_not_depend_on_units_and_keeps_its_coding_of_events(tmp_path):
    frame = FRAME.assign(status=1 + FRAME.dead)
    formula = "Surv(t, status) ~ x + (1 | g)"
    days = cr.fit(cr.regression(formula, frame, "cox"), seed=1)
    seconds = cr.fit(cr.regression(formula, frame.assign(t=86400 * frame.t), "cox"), seed=1)
    assert abs(days["x"].mean() - seconds["x"].mean()) < 0.15 * days["x"].std()
    days.save(tmp_path / "fit")
    loaded = cr.load(tmp_path / "fit")
    assert np.isfinite(loaded.loo().elpd)
    assert loaded.survival({"x": [0], "g": [99]})["median"].std() > 0
    more = loaded.update(frame[frame.status == 1][:5])
    assert more.joint["t"].pieces()[1][0][-5:].tolist() == [120, 121, 122, 123, 124]


@pytest.mark.parametrize("recorded", [[1, 2, 5], [0, 1, 2]])
def test_cox_with_three_times_is_the_grouped_time_model(recorded):
    rng, visits = np.random.default_rng(3), np.array([1, 2, 5])
    x = rng.normal(size=2000)
    t = 2 * rng.weibull(1.3, 2000) * np.exp(-0.7 * x / 1.3)
    period, dead = np.minimum(np.searchsorted(visits, t), 2), t <= 5

    def deviance(point):
        totals = np.append(0, np.exp(point[1:]).cumsum()) * np.exp(point[0] * x)[:, None]
        before, after = (np.exp(-totals[np.arange(2000), period + at]) for at in (0, 1))
        return -np.log(np.where(dead, before - after, after)).sum()

    best = optimize.minimize(deviance, [0.5, -1, -1, 0], method="Nelder-Mead").x
    frame = {"x": x, "t": np.take(recorded, period), "dead": dead}
    post = cr.fit(cr.regression("Surv(t, dead) ~ x", frame, "cox"), seed=1)
    assert post.method == "importance" and "tied" in str(post)
    assert abs(post["x"].mean() - best[0]) < 0.15 * post["x"].std()
    curve = post.survival({"x": [0]}, [1, 2])["survival"].mean()[0]
    assert_allclose(curve, np.exp(-np.exp(best[1:3]).cumsum()), atol=0.003)
    times, shares = durations_of(post.joint["t"]).kaplan_meier()
    assert_allclose(shares[:2], [(t > 1).mean(), (t > 2).mean()])
    assert times[:2].tolist() == [1, 2]


def test_survival_in_dask():
    formula, frame = "Surv(t / 4, t, dead) | weights(g) ~ x", dd.from_pandas(FRAME, 3)
    for family, known in (("weibull", TRUTH), ("cox", {"Intercept": 0, "x": 1, "baseline": 0.1})):
        lazy, local = (cr.fit(cr.regression(formula, x, family, known)) for x in (frame, FRAME))
        assert_allclose(lazy.log_evidence().value, local.log_evidence().value, rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("Surv(t, dead) ~ x", "gaussian", "cox, lognormal, weibull"),
        ("Surv(t, g) ~ x", "cox", r"1 \(censored\) or 2 \(an event\).*row 0"),
        ("Surv(t, 0 * g) ~ x", "cox", "needs an event"),
        ("Surv(t, t, dead) ~ x", "cox", "before 't': row 0"),
        ("Surv(x, dead) ~ g", "weibull", "row 1"),
        ("Surv(t, dead) ~ x + frailty(g)", "cox", r"\(1 \| g\)"),
        ("t | cens(2 * dead) ~ x", "weibull", r"cens\(c, upper\)"),
        ("t | cens(g) ~ x", "weibull", "'right'.*row 3"),
        ("t | weights(x) ~ g", "gamma", "0 or more: row 1"),
        ("t | se(x) ~ g", "gaussian", "above 0: row 1"),
        ("t | se(t) ~ g; sigma ~ x", "gaussian", "'sigma' has a formula"),
        ("t | se(t) ~ g", "poisson", "gaussian, student_t"),
        ("t | rate(x) ~ g", "gaussian", "weights"),
        ("t | trunc(ub=20) ~ x", "gaussian", "row"),
        ("t ~ x; shape ~ x", "weibull", "'alpha'"),
    ],
)
def test_mistakes_are_named(formula, family, message):
    with pytest.raises(cr.CredoError, match=message):
        cr.regression(formula, FRAME, family)


def test_an_update_is_unreliable_if_later_events_outgrow_the_knots():
    x, times = np.tile(X, 2), np.random.default_rng(0).exponential(size=240)
    first = {"x": X, "t": np.minimum(times[:120], 1), "dead": times[:120] < 1}
    post = cr.fit(cr.regression("Surv(t, dead) ~ x", first, "cox"), seed=1)
    assert post.update({"x": x, "t": times, "dead": x < 9}).diagnostics.ok
    with pytest.warns(cr.InferenceWarning, match="later events need others"):
        post.update({"x": x, "t": np.where(times < 1, times, 10 + times), "dead": x < 9})
