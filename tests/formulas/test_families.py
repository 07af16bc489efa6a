"""Each family and link: its likelihood by SciPy, its calibration, and the verbs on its fit."""

import warnings

import numpy as np
import pandas as pd
import pytest
from calibration import SIMULATIONS, assert_calibrated, calibration
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr
from credo.formulas.families import FAMILIES

N, TRIALS = 40, 7
X = np.linspace(-1, 1, N)
INVERSES = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
}
OTHERS = {"sigma": 0.7, "nu": 5.0, "alpha": 2.5, "kappa": 6.0, "psi": 0.7}


def skew_normal(mean):
    standard = stats.skewnorm(2.5)
    scale = 0.7 / standard.std()
    return stats.skewnorm(2.5, mean - scale * standard.mean(), scale)


#: SciPy's distribution, from the inverse link of the linear predictor and the values above.
LAWS = {
    "gaussian": lambda m: stats.norm(m, 0.7),
    "student_t": lambda m: stats.t(5, m, 0.7),
    "skew_normal": skew_normal,
    "gamma": lambda m: stats.gamma(2.5, scale=m / 2.5),
    "beta": lambda m: stats.beta(6 * m, 6 * (1 - m)),
    "bernoulli": stats.bernoulli,
    "binomial": lambda m: stats.binom(TRIALS, m),
    "beta_binomial": lambda m: stats.betabinom(TRIALS, 6 * m, 6 * (1 - m)),
    "poisson": stats.poisson,
    "negative_binomial": lambda m: stats.nbinom(2.5, 2.5 / (2.5 + m)),
    "lognormal": lambda m: stats.lognorm(0.7, scale=m),
    "weibull": lambda m: stats.weibull_min(2.5, scale=m),
    "exponential": lambda m: stats.expon(scale=m),
}


def base_of(family):
    return family.removeprefix("zero_inflated_").removeprefix("hurdle_")


def log_mass(law, y):
    return law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y)


def example(family, link=None):
    """A formula, its rows and true coefficients, and by SciPy the rows' log densities and means."""
    rng, link = np.random.default_rng(5), link or FAMILIES[family].links[0]
    frame, outcome = pd.DataFrame({"x": X, "n": TRIALS}), "y"
    truth = {"Intercept": 0.5, "x": 0.2} if link == "identity" else {"Intercept": -0.5, "x": 0.3}
    if base_of(family) not in LAWS:
        frame["y"] = rng.gamma(2, size=N) if family == "cox" else rng.integers(3, size=N)
        return "y ~ x", frame, None, None, None
    law = LAWS[base_of(family)](INVERSES[link](truth["Intercept"] + truth["x"] * X))
    y = frame["y"] = law.rvs(random_state=rng) * (family in LAWS or rng.random(N) < 0.8)
    with np.errstate(divide="ignore"):
        logs, mean = log_mass(law, y), law.mean()
    if family.startswith("zero_inflated"):
        logs, mean = np.log(0.7 * np.exp(logs) + 0.3 * (y == 0)), 0.7 * mean
    elif family.startswith("hurdle"):
        logs = np.where(y == 0, np.log(0.3), np.log(0.7) + logs - law.logsf(0))
        mean = 0.7 * mean / law.sf(0)
    outcome += " | trials(n)" * ("trials" in FAMILIES[family].facts)
    return f"{outcome} ~ x", frame, truth, logs, mean


def log_likelihood(model, values):
    joint = model.joint
    return model.log_density(values) - sum(
        np.sum(u.prior.log_density(values[u.name])) for u in joint.unknowns
    )


@pytest.mark.parametrize(
    ("family", "link"),
    [(name, link) for name in FAMILIES if base_of(name) in LAWS for link in FAMILIES[name].links],
)
def test_likelihoods_and_means_are_scipys(family, link):
    formula, frame, truth, logs, mean = example(family, link)
    truth |= {name: OTHERS[name] for name in FAMILIES[family].parameters}
    model = cr.regression(formula, frame, family, link=link)
    assert_allclose(log_likelihood(model, truth), logs.sum(), rtol=1e-10)
    known = cr.regression(formula, frame, family, truth, link=link)
    assert_allclose(cr.prior_predictive(known, draws=4)["mu"].mean(), mean, rtol=1e-10)


@pytest.mark.parametrize(
    ("family", "name"),
    [(family, name) for family, each in FAMILIES.items() for name in each.parameters],
)
def test_any_parameter_takes_a_formula(family, name):
    formula, frame, truth, logs, _ = example(family)
    parameters = FAMILIES[family].parameters
    linked = {"log": np.log, "logit": special.logit, "identity": float}[parameters[name].link]
    truth |= {each: OTHERS[each] for each in parameters if each != name}
    truth |= {f"{name}_Intercept": linked(OTHERS[name]) - 0.2, f"{name}_x": 0.4}
    frame["z"] = 0.2 - 0.4 * X
    model = cr.regression(f"{formula}; {name} ~ x + offset(z)", frame, family)
    assert_allclose(log_likelihood(model, truth), logs.sum(), rtol=1e-10)
    assert name in model.recipe.predicted


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("scores", [[0, 1, 2], [1, 2.5, 7]])
def test_ordinal_links(link, scores):
    k, cuts = example("ordinal")[1].y.to_numpy(), np.array([-0.4, 0.9])
    frame = {"x": X, "y": np.take(scores, k)}
    p = np.diff(INVERSES[link](np.r_[-np.inf, cuts, np.inf] - 2 * X[:, None]))
    model = cr.regression("y ~ x", frame, "ordinal", {"x": 2, "threshold": cuts}, link=link)
    assert_allclose(model.log_density({}), np.log(p[range(N), k]).sum(), rtol=1e-10)
    drawn = cr.prior_predictive(model, seed=1)
    assert_allclose(drawn["p"].mean(), p, atol=1e-12)
    shares = (drawn["y"].draws[..., None] == scores).mean(axis=(0, 1))
    assert_allclose(shares, p, atol=4.5 * np.sqrt(0.25 / 4000))


def test_categorical_compares_each_level_with_the_first():
    frame = example("categorical")[1].assign(g=np.arange(N) % 4)
    k, frame["y"] = frame.y.to_numpy(), frame.y.map(dict(enumerate("abc")))
    values = {"Intercept": [0.1, -0.3], "x": [1.0, -2.0]}
    p = special.softmax(np.c_[0 * X, 0.1 + X, -0.3 - 2 * X], axis=1)
    model = cr.regression("y ~ x", frame, "categorical")
    assert_allclose(log_likelihood(model, values), np.log(p[range(N), k]).sum(), rtol=1e-10)
    post = cr.fit(cr.regression("y ~ x + (1 | g)", frame, "categorical"), seed=1)
    assert post["1|g_sigma"]["c"].mean() == pytest.approx(post["c_1|g_sigma"].mean())
    chances = post.predict({"x": [0.0], "g": [9]})["p"]
    assert list(chances.labels[1]) == ["a", "b", "c"] and chances.mean().sum() == pytest.approx(1)


#: One for each way of declaring a model, since each fit compiles its own kernel.
KINDS = ["skew_normal", "ordinal", "categorical", "cox", "zero_inflated_binomial", "hurdle_gamma"]


@pytest.mark.parametrize("family", FAMILIES if SIMULATIONS > 100 else KINDS)
def test_a_fit_is_saved_updated_and_checked(family, tmp_path):
    formula, frame, *_ = example(family)
    frame["w"] = 1 + np.arange(N) % 2
    formula = formula.replace(" ~", " + weights(w) ~" if "|" in formula else " | weights(w) ~")
    cr.fit(cr.regression(formula, frame, family), draws=400, seed=1).save(tmp_path / "fit")
    post = cr.load(tmp_path / "fit")
    with warnings.catch_warnings(action="ignore"):  # Forty rows may have one with a high k.
        assert np.isfinite(post.loo().elpd)
    assert post.predict(frame[["x", "n"]][:3])["y"].shape == (3,)
    assert post.update(frame).joint["y"].counts.sum() == 3 * N


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_equal_repeated_rows_even_in_the_default_priors(family):
    formula, frame, *_ = example(family)
    frame["w"] = np.arange(N) ** 2 % 7
    repeated = cr.regression(formula, frame.loc[frame.index.repeat(frame.w)], family)
    formula = formula.replace(" ~", " + weights(w) ~" if "|" in formula else " | weights(w) ~")
    weighted = cr.regression(formula, frame, family)
    assert weighted.recipe.priors == repeated.recipe.priors
    point = {
        u.name: u.prior.sample(u.shape[: u.node.ndim - len(u.prior.shape)], 1)
        for u in repeated.joint.unknowns
    }
    assert_allclose(weighted.log_density(point), repeated.log_density(point), rtol=1e-10)


def calibration_model(family, **fixed):
    formula, frame, *_ = example(family)
    priors = {
        "Intercept": cr.Normal(0, 0.5),
        "x": cr.Normal(0, 0.5),
        "threshold": cr.Normal(0, 1),
        "baseline": cr.Normal(0, 0.5),
        "psi": cr.Beta(6, 3),
        "nu": cr.Gamma(8, 1),
    } | dict.fromkeys(["sigma", "alpha", "kappa"], cr.LogNormal(1, 0.3))
    names = [u.name for u in cr.regression(formula, frame, family).joint.unknowns]
    return cr.regression(formula, frame, family, {x: (priors | fixed)[x] for x in names})


AT_LENGTH = SIMULATIONS > 100


@pytest.mark.parametrize(
    "family", sorted(FAMILIES.keys() - {"categorical"}) if AT_LENGTH else ["cox", "lognormal"]
)
def test_a_slope_is_calibrated(family):
    fixed = OTHERS | {"Intercept": 0.2, "threshold": [-0.5, 0.5], "baseline": 0.3}
    route = "exact" if family in ("gaussian", "lognormal") else "quadrature"
    assert_calibrated(calibration_model(family, **fixed), route)


@pytest.mark.skipif(not AT_LENGTH, reason="make calibrate runs it")
@pytest.mark.parametrize("family", FAMILIES)
def test_every_parameter_is_calibrated(family):
    assert_calibrated(calibration_model(family), "nuts", method="nuts")


#: What the calibrations above and those of the special terms leave out.
FORMS = [
    ("y ~ x + (1 + x | g)", "gaussian", {}),
    ("y ~ x + (1 | g)", "cox", {}),
    ("y ~ x; sigma ~ x + (1 | g)", "gaussian", {}),
    ("y ~ x; psi ~ x", "zero_inflated_poisson", {}),
    ("y ~ a * exp(b * x); a ~ 1 + (1 | g); b ~ 1", "gaussian", {"nonlinear": True}),
    ("y | se(1 + x**2) ~ 1 + (1 | g)", "gaussian", {}),
    ("y | trunc(lb=-3) ~ x", "gaussian", {}),
    ("y | trunc(ub=9) ~ x", "poisson", {}),
    ("y ~ s(x, k=5, bs='cc')", "poisson", {}),
    ("y ~ rw(g)", "bernoulli", {"link": "probit"}),
    ("y ~ mo(g)", "ordinal", {"link": "cloglog"}),
]


def model_of_form(formula, family, options):
    """With priors under which the outcomes stay within the range of floats."""
    frame = example(family)[1].assign(g=np.arange(N) % 5)
    own = ["a_Intercept", "b_Intercept"] if "nonlinear" in options else []
    priors = dict.fromkeys(own, cr.Normal(0, 1))
    for line in cr.regression(formula, frame, family, priors, **options).recipe.priors:
        name, _, prior = line.partition(" ~ ")
        if prior.startswith(("Normal", "Half")):
            priors[name] = cr.HalfNormal(0.5) if "Half" in prior else cr.Normal(0, 0.5)
    return cr.regression(formula, frame, family, priors, **options)


@pytest.mark.skipif(not AT_LENGTH, reason="make calibrate runs it")
@pytest.mark.parametrize(("formula", "family", "options"), FORMS)
def test_other_forms_are_calibrated(formula, family, options):
    found = calibration(model_of_form(formula, family, options))
    assert found.ok, str(found)


def test_rounding_makes_no_false_mode_beyond_a_truncation():
    y, grid = np.repeat(np.arange(5), [200, 240, 180, 80, 40]), np.linspace(0, 0.8, 200)
    law = stats.poisson(np.exp(grid)[:, None])
    expected = special.softmax((law.logpmf(y) - law.logcdf(4)).sum(axis=1)) @ grid
    post = cr.fit(cr.regression("y | trunc(ub=4) ~ 1", {"y": y}, "poisson"), seed=1)
    assert post.method == "quadrature" and abs(post["Intercept"].mean() - expected) < 1e-3
