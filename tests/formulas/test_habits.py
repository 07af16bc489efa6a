"""What users of Bambi, brms and lme4 type either works, or is answered with Credo's way."""

import numpy as np
import pytest

import credo as cr
from credo.formulas.families import FAMILIES
from credo.formulas.terms import SPECIAL_TERMS

FRAME = {"x": np.arange(6.0), "y": [0, 1, 0, 1, 1, 1], "k": [0, 2, 1, 3, 1, 1], "f": [*"ababab"]}


def test_help_lists_every_family_and_term():
    assert all(name in cr.regression.__doc__ for name in FAMILIES)
    assert all(f" {name}(" in cr.regression.__doc__ for name in SPECIAL_TERMS)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("binomial", "bernoulli"),
        ("negbinomial", "negative_binomial"),
        ("zero_inflated_negativebinomial", "zero_inflated_negative_binomial"),
        ("Poisson", "poisson"),
        ("t", "student_t"),
    ],
)
def test_other_names_of_families(theirs, ours):
    assert cr.regression("y ~ x", FRAME, theirs).recipe.family == ours


def test_factors_as_r_writes_them():
    model = cr.regression("y ~ as.factor(k) + factor(f, levels=c('b', 'a'))", FRAME)
    assert [list(labels) for labels in model.coords.values()] == [[1, 2, 3], ["a"]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit(), r"cr.fit\(model\)"),
        (lambda m: cr.fit(m, tune=500), "warm-up"),
        (lambda m: cr.fit(m, random_seed=1), "seed="),
        (lambda m: cr.fit(m).predict(newdata=FRAME), "first argument"),
        (lambda m: cr.regression("y ~ x", data=FRAME), "second argument"),
        (lambda m: cr.regression("y ~ x", FRAME, weights=FRAME["k"]), r"weights\(w\)"),
        (lambda m: cr.regression("k ~ x", FRAME, "binomial"), r"row 1(.|\n)*trials\(n\)"),
        (lambda m: cr.regression("y ~ x", FRAME, "binomial(probit)"), "link="),
        (lambda m: cr.regression("y ~ x", FRAME, "poisson", link="logit"), "'log' or 'identity'"),
        (lambda m: cr.regression("k ~ x; zi ~ x", FRAME, "zero_inflated_poisson"), "'psi'"),
        (lambda m: cr.regression("y ~ a * x; a ~ 1", FRAME), "nonlinear=True"),
        (lambda m: cr.regression("y ~ a * x; a ~ 1", FRAME, nonlinear=True), "'a_Intercept'"),
        (lambda m: cr.regression("y ~ x", FRAME, nonlinear=True), "each of its parameters"),
        (lambda m: cr.regression("y ~ t2(x, k)", FRAME), r"te\(x, z\)"),
        (lambda m: cr.regression("y ~ (1 | p | f)", FRAME), "across formulas"),
        (lambda m: cr.regression("k | rate(x) ~ 1", FRAME, "poisson"), r"offset\(log"),
        (lambda m: cr.regression("y ~ x, sigma ~ x", FRAME), "semicolon"),
        (lambda m: cr.regression("k ~ x", FRAME, "hurdle_poisson", {"psi": 2}), "probability"),
    ],
)
def test_the_error_names_credos_way(call, message):
    with pytest.raises((cr.CredoError, AttributeError), match=message):
        call(cr.regression("y ~ x", FRAME, priors={"sigma": 1}))
