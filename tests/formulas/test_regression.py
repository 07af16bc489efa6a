import json
import re
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import credo as cr
from benchmarks import regression as bambi
from credo.formulas import Recipe
from credo.graph import evaluate

N = 60
_rng = np.random.default_rng(1)
FRAME = pd.DataFrame(
    {
        "y": _rng.normal(size=N),
        "x": _rng.normal(size=N),
        "z": _rng.uniform(1, 2, size=N),
        "f": _rng.choice(["b", "a", "c"], N),
        "h": _rng.choice(["u", "v"], N),
        "g": np.arange(N) % 6 + 10,
    }
)
DOSES = ["lo", "lo", "mid", "mid", "hi", "hi"]


@pytest.mark.parametrize(
    "terms",
    [
        "f + x + h + x:z", "0 + x + f + C(g) + h", "1",
        "x * f", "0 + f + x", "f:h", "f * h * x - f:h:x", "(x + z + f)**2", "f / x", "x:f - 1",
        "(f + h) / x", "C(f, contr.sum) * z", "C(f, contr.helmert) + C(g, contr.poly)",
        "C(f, contr.treatment('b')) + C(g, contr.diff)", "C(f, levels=['c', 'a', 'b'])",
        "bs(x, df=5):h", "cr(x, df=4)", "cc(z, df=3)", "poly(x, 3) + scale(z)",
        "bs(x, df=6) + bs(g, df=14)", "bs(x, 4, degree=1, include_intercept=True)",
        "0 + bs(x, knots=[0, 1], include_intercept=True)", "bs(z, df=2, degree=0)",
        *(f"bs(x, df=5, upper_bound=1, extrapolation='{x}')" for x in ("clip", "zero", "extend")),
        "center(log(z)) + I(x**2) + {x / z} + np.exp(x)", "I(f == 'a') + I(x > 0)",
    ],
)  # fmt: skip
def test_design_matrices_equal_formulaics_also_for_new_rows(terms):
    expected = formulaic.model_matrix(terms, FRAME, context={}).to_numpy(float)
    model = cr.regression(f"y ~ {terms}", FRAME)
    assert_allclose(evaluate(model["design matrix"].node), expected, atol=1e-12)
    recipe = Recipe.from_dict(json.loads(json.dumps(model.recipe.to_dict())))
    assert_allclose(recipe.inputs(FRAME[7:9])["design matrix"], expected[7:9], atol=1e-12)
    assert recipe.inputs(FRAME[:0])["design matrix"].shape == (0, expected.shape[1])


def test_random_plain_formulas_have_formulaics_columns_and_levels():
    rng = np.random.default_rng(2)
    frame = FRAME.assign(
        flag=FRAME.x > 0,
        answer=rng.choice(["Yes", "No", "Unsure"], N),
        dose=pd.Categorical(rng.choice(["lo", "hi"], N), ["lo", "mid", "hi"]),
    )
    terms = ["x", "g", "flag", "x:z", "log(z)*g", "f", "h", "answer", "dose", "C(g)", "f:x"]
    for _ in range(60):
        formula = " + ".join([rng.choice(["0", "1"]), *rng.choice(terms, rng.integers(1, 5))])
        expected = formulaic.model_matrix(formula, frame, context={})
        model = cr.regression(f"y ~ {formula}", frame)
        assert_allclose(evaluate(model["design matrix"].node), expected.to_numpy(float))
        levels = [str(level) for labels in model.coords.values() for level in labels]
        assert levels == re.findall(r"\[(?:T\.)?(\w+)\]", " ".join(expected.columns))


@pytest.mark.parametrize("typed", [["No", "Unsure", "YES"], ["No", "Unsure", "Yes", "no", "yes"]])
def test_the_case_of_yes_and_no_does_not_move_the_reference(typed):
    frame = FRAME.assign(answer=np.resize(typed, N), x=FRAME.x.mask(FRAME.index == 0))
    model = cr.regression("y ~ x + answer", frame, missing="drop")
    assert [level.lower() for level in model.coords["answer_dim"]] == ["unsure", "yes"]


def test_a_group_called_no_keeps_its_spelling(tmp_path):
    frame = FRAME.assign(country=np.resize(["SE", "NO", "DK"], N))
    priors = {"sigma": 1, "1|country_sigma": 1, "1|country:h_sigma": 1}
    cr.fit(cr.regression("y ~ (1 | country / h)", frame, priors=priors)).save(tmp_path / "fit")
    post = cr.load(tmp_path / "fit")
    assert {"1|country[NO]", "1|country:h[NO:u]"} <= {*post.summary().index}
    predicted = post.predict({"country": ["no"], "h": ["u"]})["mu"].mean()
    assert_allclose(predicted, post["mu"].mean()[(frame.country == "NO") & (frame.h == "u")][0])


def dose_frames():
    levels, y = ["lo", "mid", "hi"], [1.0, 1.4, 2.1, 2.5, 4.0, 4.4]
    frame = pd.DataFrame({"dose": pd.Categorical(DOSES, levels), "y": y})
    polars = pl.DataFrame({"dose": pl.Series(DOSES, dtype=pl.Enum(levels)), "y": y})
    return frame, polars, pa.Table.from_pandas(frame), dict(frame)


@pytest.mark.parametrize("frame", dose_frames())
def test_declared_levels_hold_at_prediction(frame):
    priors = {"Intercept": cr.Normal(0, 5), "dose": cr.Normal(0, 5), "sigma": 1}
    post = cr.fit(cr.regression("y ~ dose", frame, priors=priors))
    assert post.method == "exact"
    assert list(post.summary().index) == ["Intercept", "dose[mid]", "dose[hi]"]
    assert_allclose(post.summary()["mean"], [1.25323954091, 1.02623574421, 2.88898084224])
    for dose in (["hi"], pd.Categorical(["hi"], ["hi", "lo", "mid"])):
        assert_allclose(post.predict({"dose": dose})["mu"].mean(), [4.14222038315])
    with pytest.raises(cr.DataError, match=r"dose.*'max'.*'lo', 'mid', 'hi'"):
        post.predict({"dose": ["hi", "max"]})


def test_unseen_groups_get_one_fresh_effect_each():
    priors = {"Intercept": cr.Normal(0, 10), "1|g_sigma": 2, "sigma": 1}
    frame = {"g": list("AABB"), "y": [1, 2, 4, 5]}
    post = cr.fit(cr.regression("y ~ (1 | g)", frame, priors=priors))
    prediction = post.predict({"g": list("ACCD")})
    assert_allclose(prediction["y"].mean(), [1.65933170334, *[2.93398533007] * 3])
    assert_allclose(prediction["y"].std(), [1.21309973839, *[2.68337269077] * 3])
    covariances = prediction.cov("y").to_numpy()[1, 2:]
    assert_allclose(covariances / 2.68337269077**2, [0.861120543294, 0.305602716469])


def test_missing_outcomes_are_integrated_out():
    priors = {"Intercept": cr.Normal(0, 2), "sigma": 1}
    post = cr.fit(cr.regression("y ~ 1", {"y": [1.2, None, 0.7, 2.0]}, priors=priors))
    assert_allclose(post["Intercept"].std(), 0.554700196225)
    assert_allclose(post.log_evidence().value, -4.66429027834)
    assert_allclose(post.predict()["y"].std()[1], 1.14354374979)
    assert "3 of 4" in str(post)


def test_missing_predictors_are_dropped_only_on_request():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == 3))
    with pytest.raises(cr.DataError, match=r"'x'.*row 3"):
        cr.regression("y ~ x", frame)
    post = cr.fit(cr.regression("y ~ x", frame, priors={"sigma": 1}, missing="drop"))
    assert "59 of 60 rows" in str(post)
    with pytest.raises(cr.DataError, match=r"'x'.*row 3"):
        post.predict(frame)
    with pytest.raises(cr.DataError, match=r"60.*59|59.*60"):
        cr.compare({"a": post, "b": cr.fit(cr.regression("y ~ z", frame, priors={"sigma": 1}))})


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_no_rows_get_no_predictions(family):
    post = cr.fit(cr.regression("g ~ x + f + (1 | h)", FRAME, family), seed=1)
    for empty in (FRAME[:0], pl.from_pandas(FRAME[:0]), {"x": [], "f": [], "h": []}):
        assert post.predict(empty)["g"].mean().shape == (0,)


def test_an_update_with_no_rows_changes_nothing():
    post = cr.fit(cr.regression("y ~ x + f", FRAME, priors={"sigma": 1}))
    pd.testing.assert_frame_equal(post.update(FRAME[:0]).summary(), post.summary())
    with pytest.raises(cr.DataError, match="no rows"):
        cr.regression("y ~ x", FRAME[:0])


def test_an_update_says_how_many_rows_it_dropped():
    post = cr.fit(cr.regression("y ~ x", FRAME, priors={"sigma": 1}, missing="drop"))
    assert "1 of 2 further rows" in str(post.update({"x": [None, 1.0], "y": [0.0, 1.0]}))


def test_update_after_saving_equals_one_fit(tmp_path):
    priors = {"Intercept": cr.Normal(0, 3), "x": cr.Normal(0, 1), "1|g_sigma": 1, "sigma": 1}
    frame = FRAME.sort_values("g")
    cr.fit(cr.regression("y ~ x + (1|g)", frame[:35], priors=priors)).save(tmp_path / "fit")
    updated = cr.load(tmp_path / "fit").update(frame[35:].to_dict("list"))
    whole = cr.fit(cr.regression("y ~ x + (1|g)", frame, priors=priors))
    pd.testing.assert_frame_equal(updated.summary(), whole.summary())


def test_correlated_and_nested_effects_have_the_textbook_evidence():
    priors = {"1|g_sigma": 0.7, "x|g_sigma": 0.4, "g_corr": 0.5, "sigma": 1.1}
    priors |= {"1|f_sigma": 0.3, "1|f:h_sigma": 0.2, "z|h_sigma": 0.6}
    formula = "y ~ 0 + (1 + x | g) + (1 | f / h) + (0 + z || h)"
    post = cr.fit(cr.regression(formula, FRAME, priors=priors))
    g, f, h = (np.equal.outer(*[FRAME[name].to_numpy(object)] * 2) for name in "gfh")
    z = np.column_stack([np.ones(N), FRAME.x])
    cov = g * (z @ [[0.49, 0.14], [0.14, 0.16]] @ z.T) + 0.09 * f + 0.04 * f * h + 1.21 * np.eye(N)
    cov += 0.36 * h * np.outer(FRAME.z, FRAME.z)
    assert_allclose(post.log_evidence().value, stats.multivariate_normal(cov=cov).logpdf(FRAME.y))
    assert set(post) == {"1|g", "x|g", "1|f", "1|f:h", "z|h"}


ETA = 0.2 + 0.5 * FRAME.x + np.log(FRAME.z)
P, MEAN, COUNTS = special.expit(ETA), np.exp(ETA), np.arange(N) % 3


@pytest.mark.parametrize(
    ("family", "outcome", "values", "others", "law"),
    [
        ("student_t", "y", FRAME.y, {"sigma": 2, "nu": 3}, stats.t(3, ETA, 2)),
        ("bernoulli", "y", COUNTS % 2, {}, stats.bernoulli(P)),
        ("binomial", "p(y, g)", COUNTS, {}, stats.binom(FRAME.g, P)),
        ("binomial", "cbind(y, g - y)", COUNTS, {}, stats.binom(FRAME.g, P)),
        ("binomial", "y | trials(5)", COUNTS, {}, stats.binom(5, P)),
        ("poisson", "y", COUNTS, {}, stats.poisson(MEAN)),
        ("negative_binomial", "y", COUNTS, {"alpha": 3}, stats.nbinom(3, 3 / (3 + MEAN))),
        ("gamma", "y", FRAME.z, {"alpha": 3}, stats.gamma(3, scale=MEAN / 3)),
        ("beta", "y", FRAME.z - 1, {"kappa": 3}, stats.beta(3 * P, 3 * (1 - P))),
    ],
)
def test_families_have_scipys_density_and_mean(family, outcome, values, others, law):
    formula, frame = f"{outcome} ~ x + offset(log(z))", FRAME.assign(y=values)
    model = cr.regression(formula, frame, family, {"Intercept": 0.2, "x": 0.5} | others)
    log_density = getattr(law, "logpmf", None) or law.logpdf
    assert_allclose(model.log_density({}), log_density(values).sum())
    assert_allclose(evaluate(model["mu"].node), law.mean())
    assert "(default)" in str(cr.regression(formula, frame, family))


def test_ordinal_outcomes_follow_their_declared_order():
    frame = {"y": DOSES, "x": np.linspace(-1, 1, 6)}
    with pytest.raises(cr.DataError, match="order"):
        cr.regression("y ~ x", frame, "ordinal")
    formula = "C(y, levels=['lo', 'mid', 'hi']) ~ x"
    model = cr.regression(formula, frame, "ordinal", {"x": 2, "threshold": [-1, 0.5]})
    p = np.diff(special.expit([-np.inf, -1, 0.5, np.inf] - 2 * frame["x"][:, None]))
    assert_allclose(model.log_density({}), np.log(p[range(6), [0, 0, 1, 1, 2, 2]]).sum())
    assert_allclose(evaluate(model["p"].node), p)
    post = cr.fit(cr.regression("g ~ x", FRAME, "ordinal"), seed=1)
    assert_allclose(post.predict({"x": [0, 1]})["p"].mean().sum(axis=1), 1)


def test_the_level_that_counts_as_success_is_stated():
    frame = {"y": ["no", "yes", "YES", "Yes"]}
    for outcome, level, p in (("y", "yes", 0.7), ("y[no]", "no", 0.3)):
        model = cr.regression(
            f"{outcome} ~ 1", frame, "bernoulli", {"Intercept": special.logit(0.7)}
        )
        assert f"Success is y = '{level}'" in str(model)
        assert_allclose(model.log_density({}), np.log(p**3 * (1 - p)))


@pytest.mark.parametrize("terms", ["x", "0 + f + x"])
def test_default_priors_leave_least_squares_alone_in_any_units(terms):
    frame = FRAME.assign(x=2000 + FRAME.x, y=1e6 + 1e3 * (FRAME.y + FRAME.x))
    x = formulaic.model_matrix(terms, frame).to_numpy()
    table = cr.fit(cr.regression(f"y ~ {terms}", frame), seed=1).summary().drop("sigma")
    assert np.all(abs(table["mean"] - np.linalg.lstsq(x, frame.y)[0]) < 0.15 * table["sd"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ X", {}, "Did you mean 'x'"),
        ("y ~ log(x)", {}, "must be finite, but row"),
        ("y ~ typed", {}, r"row 5 .*'twelve'"),
        ("y ~ I(1e70 * x):I(1e70 * z)", {}, "too extreme"),
        ("y ~ x^2", {}, r"I\(x\*\*2\)"),
        ("y ~ x + x * (1 | g)", {}, "by itself"),
        ("y ~ sigma", {}, "called 'sigma'"),
        ("y ~ x", {"priors": {"w": 1}}, "'Intercept', 'x', 'sigma'"),
        ("y ~ x", {"priors": {"sigma": cr.Normal(0, 1)}}, "must be positive"),
        ("y ~ (x | g)", {"priors": {"g_corr": 1.5}}, "valid correlation"),
        ("f ~ x", {"family": "bernoulli"}, "two levels"),
        ("y ~ x", {"family": "poisson"}, "row 0"),
        ("y ~ " + "(" * 65 + "x" + ")" * 65, {}, "at most 64 deep"),
        ("y ~ I(x" + "+x" * 9000 + ")", {}, "at most 64 deep"),
        ("y ~ " + "*".join(f"x{i}" for i in range(40)), {}, "at most 2000 terms"),
        ("y ~ " + "+".join([".**5"] * 5000), {}, "counting repeats"),
        ("y ~ __import__('os')", {}, "not allowed"),
        ("y ~ np.load(x)", {}, "not allowed"),
        ("y ~ I(x[0])", {}, "not allowed"),
        ("y ~ scale(x, _state=1)", {}, "does not allow"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mistakes_are_named(formula, options, message):
    typed = FRAME.x.astype(str).mask(FRAME.index == 5, "twelve")
    with pytest.raises(cr.CredoError, match=message):
        cr.regression(formula, FRAME.assign(typed=typed, sigma=FRAME.z), **options)


@pytest.mark.parametrize("name", ["größe", "मूल्य", "ราคาน้ำ", "class", "Sepal.Length", "a | b", 0])
def test_any_name_is_a_column(name):
    frame = pd.DataFrame({"y": FRAME.y, name: FRAME.x})
    for term in (".", f"`{name}`" if name in ("a | b", 0) else name):
        recipe = cr.regression(f"y ~ {term}", frame).recipe
        assert_allclose(recipe.inputs(frame)["design matrix"][:, 1], FRAME.x)


def test_columns_are_counted_after_contrasts():
    rng = np.random.default_rng(0)
    frame = {name: rng.choice(["u", "v"], N) for name in "abcdefgh"} | {"y": FRAME.y}
    assert cr.regression("y ~ a*b*c*d*e*f*g*h", frame)["design matrix"].shape[1] == 256


def test_a_grouping_can_have_two_correlated_terms():
    model = cr.regression("y ~ (x | g) + (0 + h | g)", FRAME, priors={"g_2_corr": 0.5})
    assert "g_corr ~" in str(model) and "g_2_corr = 0.5" in str(model)


def test_a_declared_level_without_rows_is_pointed_out():
    frame = FRAME.assign(h=pd.Categorical(FRAME.h, ["t", "u", "v"]))
    assert "no row has the declared level 't'" in str(cr.regression("y ~ h", frame))


def test_a_saved_formula_is_checked_again():
    saved = cr.regression("y ~ x", FRAME).recipe.to_dict()
    for change in ({"formula": "y ~ eval('1')"}, {"memory": "[]"}, {"family": 3}):
        with pytest.raises(cr.CredoError):
            Recipe.from_dict(saved | change)


def test_any_mutation_of_a_formula_gives_a_model_or_a_credo_error():
    seeds = [
        "y ~ x * f + ( 1 + x | g )",
        "log ( z ) ~ bs ( x , df = 4 ) + C ( f , contr.sum ) : h",
        "y ~ ( x + f ) ** 2 + offset ( z ) + I ( x / z > 1 ) + ( f || g / h )",
        "y ~ poly ( x , 2 ) + scale ( z , 1 ) + cr ( z , 3 ) + C ( h , levels = [ 'u' , 'v' ] )",
    ]
    others = "0 - . { } ` ' % 1e999 True None é 007 lambda"
    words = " ".join([*seeds, others]).split()
    rng, built = np.random.default_rng(0), 0
    for _ in range(1500):
        tokens = str(rng.choice(seeds)).split()
        for at in rng.integers(len(tokens), size=rng.integers(1, 3)):
            tokens[at : at + rng.integers(2)] = rng.choice(words, rng.integers(2))
        try:
            cr.regression(" ".join(tokens), FRAME)
            built += 1
        except cr.CredoError:
            pass
    assert built > 50


@pytest.mark.parametrize("name", ["sleepstudy", "cbpp", "Pima.tr"])
def test_agreement_with_bambi(name):
    theirs = json.loads(bambi.STORED.read_text())[name]
    post = bambi.fit_credo(name)
    assert bambi.largest_z(bambi.moments({key: post[key].draws for key in theirs}), theirs) < 4
    assert ("linear_gaussian" in post.rewrites) == (name == "sleepstudy")


@pytest.mark.parametrize(("answer", "sign"), [("no", -1), ("yes", 1)])
def test_an_outcome_that_always_gave_one_answer(answer, sign):
    m = cr.regression("y ~ 1", {"y": [answer] * 9}, family="bernoulli")
    assert sign * cr.fit(m, seed=1)["Intercept"].mean() > 2


def test_memory_does_not_grow_as_the_square_of_the_terms():
    x = np.random.default_rng(0).normal(size=(4000, 61))
    frame = pd.DataFrame(x).add_prefix("x")
    model = cr.regression("x0 ~ " + " + ".join(frame.columns[1:]), frame)
    cr.fit(cr.regression("x0 ~ x1", frame))  # Imports take memory too.
    tracemalloc.start()
    cr.fit(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * x.nbytes
