"""Default priors yield to clear data in any units, and stay proper under separation."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from scipy.special import expit

import credo as cr


def mode(formula, data, family):
    return cr.map_estimate(cr.regression(formula, data, family))


def width(model, name):
    return model.joint[name].prior.sigma


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
@pytest.mark.parametrize("ratio", [1e-6, 1e9])
def test_a_huge_ratio(family, ratio):
    y = np.r_[14e6, 28e6, 20e6, np.array([20e6, 28e6, 14e6]) * ratio]
    found = mode("y ~ x", {"x": [0, 0, 0, 1, 1, 1], "y": y}, family)
    assert found["x"] == pytest.approx(np.log(ratio), abs=0.06)  # The standard error is 0.25.


def test_rare_events_and_a_huge_odds_ratio():
    data = {"x": [0, 1], "y": [5, 10**7 - 5], "n": [10**7] * 2}
    found, log_odds = mode("p(y, n) ~ x", data, "binomial"), special.logit(5e-7)
    assert found["Intercept"] == pytest.approx(log_odds, abs=0.1)  # ± 0.45
    assert found["x"] == pytest.approx(-2 * log_odds, abs=0.15)  # ± 0.63


def test_exposures_in_tiny_units():
    data = {"x": [0, 1], "y": [6, 4], "t": [1e-12, 1e-3]}
    found = mode("y ~ x + offset(log(t))", data, "poisson")
    assert found["x"] == pytest.approx(np.log(4e3 / 6e12), abs=0.15)  # ± 0.65


def test_the_priors_of_many_levels_do_not_add_up_on_the_reference():
    data = {"f": np.arange(60), "y": [8] + [80] * 59}
    assert mode("y ~ C(f)", data, "poisson")["Intercept"] == pytest.approx(
        np.log(8), abs=0.12
    )  # ± 0.35


def test_a_steep_dose_response():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = rng.binomial(1, expit(30 * x))
    best = optimize.minimize_scalar(
        lambda b: -special.log_expit((2 * y - 1) * b * x).sum(), (1, 50)
    )
    error = np.sum(x**2 * stats.logistic.pdf(best.x * x)) ** -0.5
    found = mode("y ~ 0 + x", {"x": x * 1e-6, "y": y}, "bernoulli")["x"] * 1e-6
    assert found == pytest.approx(best.x, abs=0.2 * error)


def test_ordinal_thresholds_far_apart():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    data = {"x": x, "y": np.digitize(25 * x + rng.logistic(size=1500), [-30, 0, 35])}
    model = cr.regression("y ~ x", data, "ordinal")
    found, best = cr.map_estimate(model), cr.mle(model)
    np.testing.assert_allclose(found["threshold"][::2], best["threshold"][::2], rtol=0.02)  # ± 8%


@pytest.mark.parametrize(
    ("family", "name", "draw", "truth"),
    [
        ("gamma", "alpha", lambda rng: rng.gamma(1e8, 1e-14, 30), 1e8),
        ("gamma", "alpha", lambda rng: rng.gamma(0.03, 1, 30), 0.03),
        ("beta", "kappa", lambda rng: rng.beta(50, 5e9, 30), 5e9),
        ("negative_binomial", "alpha", lambda rng: rng.poisson(rng.gamma(1e6, 1e3, 30)), 1e6),
        ("student_t", "sigma", lambda rng: 1e-9 * rng.standard_t(3, 30), 1e-9),
    ],
)
def test_extreme_dispersions(family, name, draw, truth):
    prior = cr.regression("y ~ 1", {"y": draw(np.random.default_rng(0))}, family).joint[name].prior
    gradient = (prior.log_density(truth * 1.01) - prior.log_density(truth)) / np.log(1.01) + 1
    assert abs(gradient) * np.sqrt(2 / 30) < 0.25  # The shift, in standard errors of the log.


def test_groups_that_differ_by_orders_of_magnitude():
    logs, g = np.linspace(2, 30, 8), np.repeat(np.arange(8), 3)
    y = np.round(np.exp(logs[g] + np.tile([-0.2, 0, 0.2], 8)))
    model = cr.regression("y ~ (1 | g)", {"g": g, "y": y}, "negative_binomial")
    centre = model.joint["Intercept"].prior.mu
    assert width(model, "1|g_sigma") > 2 * logs.std()
    assert width(model, "Intercept") > 2 * abs(centre - logs.mean())


def test_without_an_intercept_the_groups_reach_the_outcome():
    rng, g = np.random.default_rng(0), np.arange(60) % 6
    y = 1e6 + rng.normal(size=6)[g] + rng.normal(size=60)
    post = cr.fit(cr.regression("y ~ 0 + (1 | g)", {"g": g, "y": y}), seed=1)
    assert post["1|g_sigma"].median() == pytest.approx(1e6, rel=0.15)
    assert post["sigma"].median() == pytest.approx(1, rel=0.25)


def test_rows_to_be_imputed_do_not_narrow_a_prior():
    x = np.r_[np.linspace(0, 1, 20), 1e6]
    y = np.r_[3 * x[:20] + np.tile([0.1, -0.1], 10), np.nan]
    post = cr.fit(cr.regression("y ~ x", {"x": x, "y": y}))
    assert post["x"].mean() == pytest.approx(np.polyfit(x[:20], y[:20], 1)[0], abs=0.01)


def test_cancelling_coefficients_in_a_wide_design():
    rng, f = np.random.default_rng(0), np.repeat(np.arange(260), 3)
    year = np.tile([2009.0, 2010, 2011], 260)
    slopes = rng.normal(size=260)
    model = cr.regression("y ~ year * C(f)", {"year": year, "f": f, "y": slopes[f] * (year - 2010)})
    assert np.all(width(model, "C(f)") > 2010 * abs(slopes[1:] - slopes[0]))


def test_ordinary_data_keep_the_usual_priors():
    rng, g = np.random.default_rng(0), np.arange(200) % 20
    x = rng.binomial(1, 0.5, 200)
    eta = x - 0.5 + rng.normal(size=20)[g]
    for family, y in (
        ("bernoulli", rng.binomial(1, expit(eta))),
        ("poisson", rng.poisson(np.exp(eta))),
    ):
        model = cr.regression("y ~ x + (1 | g)", {"x": x, "g": g, "y": y}, family)
        assert width(model, "x") == width(model, "1|g_sigma") == 2.5


@pytest.mark.parametrize("x", [np.repeat([0, 1], 20), np.linspace(-1, 1, 40)])
def test_separation_leaves_a_proper_posterior(x):
    post = cr.fit(cr.regression("y ~ x", {"x": x, "y": np.repeat([0, 1], 20)}, "bernoulli"), seed=1)
    assert post.diagnostics.ok and not post.diagnostics.cautions
    assert 2 < post["x"].quantile(0.025) < post["x"].quantile(0.975) < 500


@pytest.mark.parametrize("rows", [40, 60, 120])
def test_separation_by_many_predictors_does_not_inflate_the_priors(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, rows))
    data = {f"x{at}": each for at, each in enumerate(x)} | {"y": 1 * (x[0] > rng.normal(size=rows))}
    model, linear = (cr.regression("y ~ .", data, family) for family in ("bernoulli", "gaussian"))
    # Without widening, only the outcome's spread and rounding tell the two apart.
    assert width(model, "x0") == pytest.approx(width(linear, "x0") / data["y"].std(), rel=0.1)


def test_a_level_with_no_observed_outcome_is_named():
    data = {"f": ["ash", "ash", "elm", "elm", "oak"], "y": [np.nan, np.nan, 1, 2, 4]}
    assert "observed at level 'ash' of f" in str(cr.regression("y ~ f", data).recipe)
