"""Every kind of term, and the particulars of monotonic, missing, time and map terms."""

import itertools

import numpy as np
import pandas as pd
import pytest
from calibration import SIMULATIONS, assert_calibrated, calibration
from numpy.testing import assert_allclose

import credo as cr
from benchmarks import terms
from benchmarks.analyses import agreement
from credo.graph import evaluate
from credo.planner import Plan, apply_rules
from credo.planner.reparam import in_polar_form

RING = np.roll(np.eye(6), 1, axis=0) + np.roll(np.eye(6), -1, axis=0)


def table(rows=60):
    rng = np.random.default_rng(1)
    at, (x, z, noise, other) = np.arange(rows), rng.normal(size=(4, rows))
    w = z + other
    frame = {"x": x, "z": z, "t": 2001 + at // 3, "g": at % 3, "area": at % 5, "f": at % 4}
    return pd.DataFrame(frame).assign(w=np.where(at % 7, w, np.nan), y=np.sin(x) + w + noise / 2)


def regression(formula, frame, *arguments, **options):
    return cr.regression(formula, frame, *arguments, **{"graphs": {"map": RING}} | options)


#: The benchmark alone has the first table, and the others take seconds.
SKIPPED = ("lip_cancer", *(() if SIMULATIONS > 100 else ("whiteside", "topo")))


@pytest.mark.parametrize("name", [name for name in terms.CASES if name not in SKIPPED])
def test_agreement_with_r(name):
    """R takes its smoothness as nearly known, and we average over it, so our errors are larger."""
    source, *model = terms.CASES[name]
    post = terms.fit(terms.frame_of(source), *model)
    assert post.diagnostics.ok and not post.diagnostics.cautions
    gaps, ratios = np.transpose([*agreement(post, terms.stored()[name]).values()])
    if name in ("mcycle_ns", "airquality"):
        assert abs(gaps).max() < 0.1 and abs(ratios - 1).max() < 0.1
    assert abs(gaps).max() < 1 and ratios.min() > 0.8 and np.median(ratios) < 1.5


#: For each kind of term, the scales that a quick test holds fixed.
KINDS = {
    "s(x, k=6)": {"s(x)_sigma": 1},
    "s(x, k=5, by=C(g))": {"s(x, by=C(g))_sigma": 1},
    "te(x, z, k=4)": {"te(x, z)_sigma": 1},
    "gp(x, k=9)": {"gp(x)_sigma": 1, "gp(x)_length": 1},
    "mo(f)": {"mo(f)_simplex": [0.2, 0.5, 0.3]},
    "mi(w); w ~ z": {"mi(w)": 1, "w_sigma": 1},
    "ar(t, g)": {"ar(t, g)_sigma": 1, "ar(t, g)_rho": 0.5},
    "rw(t)": {"rw(t)_sigma": 1},
    "car(area, 'map')": {"car(area)_sigma": 1, "car(area)_rho": 0.5},
}


@pytest.mark.skipif(SIMULATIONS <= 100, reason="each takes seconds")
@pytest.mark.parametrize("together", [[*KINDS][:6], *([term] for term in [*KINDS][6:])])
def test_terms_with_known_scales_are_calibrated(together):
    priors = {name: value for term in together for name, value in KINDS[term].items()}
    model = regression(f"y ~ {' + '.join(together)}", table(30), priors=priors | {"sigma": 1})
    assert_calibrated(model, "exact")


@pytest.mark.skipif(SIMULATIONS <= 100, reason="each fit takes a sampler")
@pytest.mark.parametrize("term", KINDS)
def test_each_term_is_calibrated_with_its_default_priors(term):
    found = calibration(regression(f"y ~ {term}", table(21)))
    assert found.ok, str(found)


@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.parametrize("term", KINDS)
def test_a_saved_fit_predicts_and_updates_as_one_fit_would(term, tmp_path):
    frame, priors = table(), KINDS[term] | {"sigma": 0.5}
    first, rest = frame[:45], frame[45:].assign(g=lambda rows: rows.g + ("ar" in term))
    post = cr.fit(regression(f"y ~ {term}", first, priors=priors), seed=1)
    post.save(tmp_path / "fit")
    loaded = cr.load(tmp_path / "fit")
    assert_allclose(loaded.predict(rest)["y"].draws, post.predict(rest)["y"].draws)
    assert np.isfinite(loaded.loo().elpd)
    # Rows without an outcome change nothing, so they get what a prediction gives them.
    predicted = post.predict(rest)["mu"]
    padded = loaded.update(rest.assign(y=np.nan, w=rest.w if "mi" not in term else np.nan))["mu"]
    known = rest.w.isna().to_numpy() if "mi" in term else np.ones(15, bool)
    sd = predicted.std()[known]
    assert (abs(padded.mean()[45:] - predicted.mean())[known] < 0.1 * sd).all()
    assert_allclose(padded.std()[45:][known], sd, rtol=0.1)
    assert loaded.update(rest)["mu"].std()[45:].mean() < predicted.std().mean()


def test_an_update_with_a_missing_predictor_of_a_missing_predictor():
    frame = table().assign(z=lambda rows: rows.z.where(rows.index % 5 > 0))
    priors = {"mi(w)": 1, "w_mi(z)": 1, "sigma": 0.5, "w_sigma": 1, "z_sigma": 1}
    priors |= dict.fromkeys(["Intercept", "w_Intercept", "z_Intercept"], cr.Normal(0, 2))
    first, whole = (
        cr.fit(regression("y ~ mi(w); w ~ mi(z); z ~ 1", rows, priors=priors), seed=1)
        for rows in (frame[:45], frame)
    )
    assert_allclose(first.update(frame[45:])["w_missing"].mean(), whole["w_missing"].mean())


def test_a_monotonic_effect_keeps_its_order_where_the_data_waver():
    levels = ["none", "low", "mid", "high"]
    f = pd.Categorical(np.tile(levels, 25), levels, ordered=True)
    y = np.tile([0, 2.05, 1.95, 3], 25) + np.random.default_rng(1).normal(0, 0.3, 100)
    post = cr.fit(cr.regression("y ~ mo(f)", {"f": f, "y": y}), seed=1)
    assert (np.diff(post.means("f").draws) > 0).all()
    assert abs(post["mo(f)"].mean() - 1) < 3 * post["mo(f)"].std() < 0.1
    assert_allclose(post["mo(f)_simplex"].mean(), [2 / 3, 0, 1 / 3], atol=0.06)
    with pytest.raises(cr.DataError, match="order of 'f' is not known"):
        cr.regression("y ~ mo(f)", {"f": np.tile(levels, 25), "y": y})


def test_a_predictor_far_from_zero_does_not_strain_the_intercept():
    frame = table().eval("w = w + 5000")
    post = cr.fit(cr.regression("y ~ mi(w); w ~ z", frame), seed=1)
    slope = np.polyfit(*frame.dropna()[["w", "y"]].T.values, 1)[0]
    assert post.diagnostics.ok and not post.diagnostics.cautions
    assert abs(post["mi(w)"].mean() - slope) < post["mi(w)"].std()
    known = frame.w.notna().to_numpy()
    fitted = post["Intercept"].mean() + post["mi(w)"].mean() * frame.w[known]
    assert_allclose(post.predict()["mu"].mean()[known], fitted)
    assert list(post.predict()) == list(post.predict(frame)) == ["y", "mu"]
    assert_allclose(post.slopes("w").mean(), post["mi(w)"].mean())


def test_a_missing_label_is_imputed():
    frame = table().assign(w=lambda rows: np.where(rows.x > 0, "yes", "no"))
    frame = frame.assign(y=4 * (frame.x > 0) + frame.z / 3, w=frame.w.mask(frame.index < 6))
    post = cr.fit(cr.regression("y ~ mi(w); w ~ 1", frame), seed=1)
    assert_allclose(post["w_missing"].mean(), frame.x[:6] > 0, atol=0.01)


def test_a_series_is_forecast_for_old_and_new_groups():
    frame, (rho, sigma) = table(), (0.8, 0.7)
    priors = {"ar(t, g)_sigma": sigma, "ar(t, g)_rho": rho, "sigma": 1e-3}
    post = cr.fit(cr.regression("y ~ 0 + ar(t, g)", frame, priors=priors), seed=1, draws=4000)
    new = post.predict({"t": [2021, 2024, 2020, 2022], "g": [2, 2, 9, 9]})["mu"].draws.reshape(
        -1, 4
    )
    stationary, last = sigma**2 / (1 - rho**2), frame.y.iloc[-1]
    covariance = np.zeros((4, 4))
    covariance[:2, :2] = sigma**2 * np.array([[1, rho**3], [rho**3, (1 - rho**8) / (1 - rho**2)]])
    covariance[2:, 2:] = stationary * np.array([[1, rho**2], [rho**2, 1]])
    assert_allclose(new.mean(axis=0), [rho * last, rho**4 * last, 0, 0], atol=0.04)
    assert_allclose(np.cov(new.T), covariance, atol=0.06)


@pytest.mark.parametrize(
    "times",
    [
        1949 + np.round(np.arange(30) / 12, 3),
        5 * np.arange(30) + 1900,
        pd.date_range("2020-01-31", periods=30, freq="ME"),
        pd.date_range("2020-01-01", periods=30, freq="QS").strftime("%Y-%m-%d"),
        pd.period_range("2020-01", periods=30, freq="M"),
        pd.date_range("2020-03-01", periods=30, freq="W", tz="Europe/Paris"),
        pd.date_range("2020-03-28 12:00", periods=30, freq="h", tz="Europe/Paris"),
    ],
)
def test_times_of_any_kind_are_steps_with_gaps(times):
    kept, y = np.r_[0:9, 12:25], np.sin(np.arange(22))
    priors = {"rw(t)_sigma": 0.5, "sigma": 0.3}
    found, expected = (
        cr.fit(
            cr.regression("y ~ rw(t)", pd.DataFrame({"t": t[kept], "y": y}), priors=priors), seed=1
        ).predict(pd.DataFrame({"t": t[[10, 29]]}), seed=1)["mu"]
        for t in (times, np.arange(30))
    )
    assert_allclose([found.mean(), found.std()], [expected.mean(), expected.std()], atol=0.08)


@pytest.mark.parametrize("time, message", [(2000, "before the first"), (2003.5, "not on the grid")])
def test_times_that_a_series_does_not_have(time, message):
    post = cr.fit(cr.regression("y ~ rw(t)", table(), priors={"rw(t)_sigma": 1, "sigma": 1}))
    with pytest.raises(cr.DataError, match=message):
        post.predict({"t": [time]})


def test_an_ar_without_autocorrelation_is_sampled_in_polar_form():
    frame = table(120).assign(y=np.random.default_rng(2).normal(size=120))
    model = regression("y ~ ar(t, g)", frame)
    post = cr.fit(model, "nuts", seed=1)
    assert post.diagnostics.ok and "a radius and a ratio" in post.explain()
    assert post.diagnostics.gradient_evaluations < 200_000

    plan = apply_rules(Plan(model.joint))
    polar, (r, q) = in_polar_form(plan), (1.3, 0.6)

    def density(joint, *values):
        point = dict(zip(("sigma", "ar(t, g)_sigma", "ar(t, g)_rho"), values, strict=True))
        return evaluate(joint.log_density(), {u.node: point[u.name] for u in joint.unknowns})

    written = density(plan.joint, r * np.cos(np.arctan(q)), r * np.sin(np.arctan(q)), 0.2)
    assert_allclose(density(polar.joint, r, q, 0.2), written + np.log(r / (1 + q**2)))


def test_every_form_of_a_map_gives_the_same_effects():
    frame, names = table(), np.array(list("dbfaec"))
    path = RING.copy()
    path[0, 5] = path[5, 0] = 0
    labelled = frame.assign(area=names[frame.area])
    forms = [
        (frame, path, range(6)),
        (labelled, pd.DataFrame(path, names, names), names),
        (labelled, {a: [b] for a, b in itertools.pairwise(names)}, names),
        (labelled.assign(area=pd.Categorical(labelled.area, names)), path, names),
    ]
    priors, found = KINDS["car(area, 'map')"] | {"sigma": 1}, []
    for rows, graph, areas in forms:
        post = cr.fit(
            regression("y ~ car(area, 'map')", rows, priors=priors, graphs={"map": graph})
        )
        found.append(post.predict({"area": list(areas)})["mu"].mean())  # The last has no rows.
    assert_allclose(found[1:], [found[0]] * 3, atol=0.05)
    assert "its rows are taken to be 'd', 'b'" in str(post)


@pytest.mark.parametrize(
    "formula, change, message",
    [
        ("y ~ car(area, 'other')", {}, "needs graphs={'other': W}. The maps are 'map'"),
        ("y ~ car(area)", {}, r"the form car\(area, 'map'\)"),
        ("y ~ car(area, 'map')", {"area": np.arange(60) % 5 + 1}, "from 0 or from 1"),
        ("y ~ car(area, 'map')", {"area": list("dbfaec") * 10}, "in the order of the table"),
        ("y ~ car(area, 'map')", {"area": list("abcd") * 15}, "6 areas, while 'area' has 4"),
        ("y ~ mi(w)", {}, "needs a formula of its own"),
        ("y ~ mi(w); w ~ mi(w)", {}, "in a circle"),
        ("y ~ mi(w); w ~ 1", {"w": np.nan}, "Every value of 'w' is missing"),
        ("y ~ mi(w); w ~ 1", {"w": list("abc") * 20}, "numbers or two levels"),
        ("y ~ mi(log(w))", {}, r"the form mi\(column\)"),
        ("y ~ ar(x)", {}, "not on the grid|nearly all at times with no row"),
        ("y ~ rw(t)", {"t": 3}, "at least two times"),
    ],
)
def test_mistakes_are_named(formula, change, message):
    with pytest.raises(cr.CredoError, match=message):
        regression(formula, table().assign(**change))
