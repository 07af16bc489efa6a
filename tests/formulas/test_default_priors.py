import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import credo as cr

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "year": RNG.integers(2000, 2021, 400),
        "kelvin": RNG.normal(290, 3, 400),
        "f": RNG.choice(["a", "b"], 400),
        "z": RNG.normal(size=400),
    }
)
TREND = (FRAME.year - 2010) / 6
#: Modest effects that take huge coefficients, because the predictors lie far from zero.
EFFECTS = {
    "year * f": np.where(FRAME.f == "a", TREND, -TREND),
    "0 + f + f:year": np.where(FRAME.f == "a", TREND, -TREND),
    "year + I(year**2)": TREND**2 - 1,
    "kelvin * z": FRAME.z * (FRAME.kelvin - 290) / 3,
}


def assert_near(table, estimates, errors):
    assert np.all(abs(table["mean"] - estimates) < 0.3 * errors)
    np.testing.assert_allclose(table["sd"], errors, rtol=0.1)


@pytest.mark.parametrize("terms", EFFECTS)
def test_cancelling_coefficients_agree_with_least_squares(terms):
    y = np.asarray(EFFECTS[terms]) + np.random.default_rng(1).normal(size=400)
    x = formulaic.model_matrix(terms, FRAME).to_numpy()
    solver = np.linalg.pinv(x)
    errors = np.std(y - x @ solver @ y) * np.linalg.norm(solver, axis=1)
    post = cr.fit(cr.regression(f"y ~ {terms}", FRAME.assign(y=y)), seed=1)
    assert_near(post.summary().drop("sigma"), solver @ y, errors)


def test_cancelling_coefficients_agree_with_an_unpenalised_logistic_fit():
    y = np.random.default_rng(1).binomial(1, expit(EFFECTS["year * f"]))
    x, estimates = formulaic.model_matrix("year * f", FRAME).to_numpy(), np.zeros(4)
    for _ in range(20):
        p = expit(x @ estimates)
        roots = np.sqrt(p * (1 - p))
        solver = np.linalg.pinv(roots[:, None] * x)
        estimates += solver @ ((y - p) / roots)
    post = cr.fit(cr.regression("y ~ year * f", FRAME.assign(y=y), "bernoulli"), seed=1)
    assert_near(post.summary(), estimates, np.linalg.norm(solver, axis=1))


def test_a_repeated_column_keeps_a_modest_prior():
    frame = FRAME.assign(y=TREND, again=FRAME.z.astype(np.float32))
    assert cr.fit(cr.regression("y ~ z + again", frame), seed=1)["z"].std() < 2.5


@pytest.mark.parametrize("column", ["y", "z"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_that_would_overflow_are_refused(column, unit):
    frame = FRAME.assign(y=TREND)
    with pytest.raises(cr.DataError, match=f"'{column}' is too"):
        cr.regression("y ~ z", frame.assign(**{column: unit * frame[column]}))


def growth():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(8), 11)
    year = np.tile(np.arange(2000, 2021, 2), 8)
    y = rng.normal(size=8)[g] + rng.normal(0, 0.1, 8)[g] * (year - 2010) + rng.normal(size=88)
    return {"g": g, "year": year, "y": y}


def test_group_slopes_do_not_depend_on_where_their_predictor_is_zero():
    written = cr.fit(cr.regression("y ~ year + (year | g)", growth()), seed=1)
    centred = cr.fit(cr.regression("y ~ year + (center(year) | g)", growth()), seed=2)

    def at_zero(v):
        level, slope, r = v["1|g_sigma"], 2010 * v["center(year)|g_sigma"], v["g_corr"][0, 1]
        return np.sqrt(level**2 - 2 * r * level * slope + slope**2)

    pairs = [
        (written["year|g_sigma"], centred["center(year)|g_sigma"]),
        (written["1|g_sigma"], centred.derive(at_zero)),
        (written["1|g"], centred.derive(lambda v: v["1|g"] - 2010 * v["center(year)|g"])),
        (
            written["g_corr"][0, 1],
            centred.derive(
                lambda v: (
                    (v["g_corr"][0, 1] * v["1|g_sigma"] - 2010 * v["center(year)|g_sigma"])
                    / at_zero(v)
                )
            ),
        ),
        (
            written.predict({"year": 2020, "g": 99})["mu"],
            centred.predict({"year": 2020, "g": 99})["mu"],
        ),
    ]
    for ours, theirs in pairs:
        assert np.all(abs(ours.mean() - theirs.mean()) < 4 * np.hypot(ours.mcse(), theirs.mcse()))


@pytest.mark.parametrize("groups", ["(year || g)", "(1 | g) + (0 + year | g)"])
def test_independent_slopes_far_from_zero_agree_with_maximum_likelihood(groups):
    rng, years = np.random.default_rng(0), np.arange(2000.0, 2021, 2)
    lines = rng.normal(size=(40, 1)) * (years - 2010) + rng.normal(size=(40, 11))
    frame = {"g": np.repeat(np.arange(40), 11), "year": np.tile(years, 40), "y": lines.ravel()}
    x = np.column_stack([np.ones(11), years])

    def deviance(logs):
        covariance = x * np.exp(2 * logs[:2]) @ x.T + np.exp(2 * logs[2]) * np.eye(11)
        return -stats.multivariate_normal(cov=covariance).logpdf(lines).sum()

    best = np.exp(optimize.minimize(deviance, [7, 0, 0], method="Nelder-Mead").x)
    post = cr.fit(cr.regression(f"y ~ 0 + {groups}", frame), seed=1)
    for name, estimate in zip(("1|g_sigma", "year|g_sigma", "sigma"), best, strict=True):
        assert abs(post[name].median() - estimate) < 0.5 * post[name].std()


def test_the_centre_of_a_default_prior_is_printed():
    assert "predictors: year - 2010." in str(cr.regression("y ~ (year | g)", growth()).recipe)


@pytest.mark.parametrize(
    ("term", "priors", "centred", "noted"),
    [
        ("year | g", {"year|g_sigma": cr.HalfNormal(1)}, True, False),
        ("year | g", {"1|g_sigma": cr.HalfNormal(1)}, False, True),
        ("year | g", {"g_corr": 0}, False, True),
        ("year || g", {}, False, True),
        ("0 + year | g", {}, False, True),
        ("I(year - 2000) | g", {}, False, False),
    ],
)
def test_only_default_priors_are_centred(term, priors, centred, noted):
    recipe = str(cr.regression(f"y ~ year + ({term})", growth(), priors=priors).recipe)
    assert ("g_centred_corr" in recipe, "far from zero" in recipe) == (centred, noted)
