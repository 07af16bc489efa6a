"""Marginals under operators and NumPy's functions: joint, labelled, and exact where they can be."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import credo as cr

X = np.array([0.0, 1, 2, 3, 4, 5])
Y = np.array([0.3, 1.1, 2.4, 2.9, 4.5, 4.8])
DESIGN = np.column_stack([np.ones(6), X])
COV = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(2) / 4)
MEAN = COV @ DESIGN.T @ Y
ARMS, SHOPS = ["old", "new", "odd"], [2010, 2011]


def line():
    m = cr.Model()
    a, b = (m.param(name, cr.Normal(0, 2)) for name in "ab")
    m.observe("y", cr.Normal(m.derive("mu", a + b * m.data("x", X)), 1), Y)
    return cr.fit(m, seed=1)


@pytest.fixture(scope="module")
def post():
    return line()


@pytest.fixture(scope="module")
def arms():
    m = cr.Model(coords={"arm": ARMS, "shop": SHOPS})
    p = m.param("p", cr.Beta(1, 1), dims="arm")
    m.observe("sales", cr.Binomial(20, p), [9, 14, 3])
    m.param("u", cr.Normal(np.arange(6.0).reshape(3, 2), 1), dims=("arm", "shop"))
    m.derive("odds", (p / (1 - p))[np.arange(3)], dims="arm")
    return cr.fit(m, seed=1)


def test_a_difference_is_joint_and_exact(post):
    gap, weights = post["a"] - 2 * post["b"], np.array([1, -2])
    law = stats.norm(weights @ MEAN, np.sqrt(weights @ COV @ weights))
    assert gap.exact and gap.name == "a - (2 * b)"
    assert_allclose([gap.mean(), gap.std(), (gap > -1).mean()], [law.mean(), law.std(), law.sf(-1)])
    assert_allclose(np.exp(gap).mean(), np.exp(law.mean() + law.var() / 2), rtol=1e-7)
    assert_array_equal(gap.draws, post["a"].draws - 2 * post["b"].draws)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: 1 / a + b**2 - 3 % b,
        lambda a, b: (a > 0) & ~(b <= 1) | (a == b),
        lambda a, b: np.where(a > b, -a, abs(b)),
        lambda a, b: np.float64(2) * np.maximum(a, b),
        lambda a, b: special.expit(a * b),
        lambda a, b: cr.math.expit(a * b),
        lambda a, b: sum([a, b] * 600),
    ],
)
def test_functions_act_draw_by_draw(post, function):
    expected = function(post["a"].draws, post["b"].draws)
    assert_allclose(function(post["a"], post["b"]).draws, expected, rtol=1e-9, atol=1e-12)


def test_entries_keep_their_exact_laws(arms):
    old, new = stats.beta(10, 12), stats.beta(15, 7)
    better = arms["p[new]"] > arms["p"]["old"]
    assert better.exact
    assert_allclose(better.mean(), new.expect(old.cdf), rtol=1e-6)
    assert_allclose(np.log(arms["p"])["new"].mean(), special.digamma(15) - special.digamma(22))


@pytest.mark.parametrize(
    ("function", "labels"),
    [
        (lambda v: np.log(v["odds"]) * [1, 2, 3], [ARMS]),
        (lambda v: v["p"] - v["p[old]"], [ARMS]),
        (lambda v: v["p"][::-1] + 1, [ARMS[::-1]]),
        (lambda v: np.roll(v["p"], 1), [["odd", "old", "new"]]),
        (lambda v: v["p"][2:] * 2, [["odd"]]),
        (lambda v: v["p"][1:] - v["p"][:-1], [[0, 1]]),
        (lambda v: np.sum(v["u"], axis=0), [SHOPS]),
        (lambda v: np.transpose(v["u"]) * v["p"], [SHOPS, ARMS]),
        (lambda v: v["u"] @ np.ones(2), [ARMS]),
        (lambda v: np.ones((3, 3)) @ v["p"], [[0, 1, 2]]),
        (lambda v: np.stack([v["p"], v["odds"]]), [[0, 1], ARMS]),
        (lambda v: np.ravel(v["u"]), [list(range(6))]),
    ],
)
def test_labels_follow_their_entries(arms, function, labels):
    direct, derived = function(arms), arms.derive(function)
    assert [list(axis) for axis in direct.labels] == labels
    assert [list(axis) for axis in derived.labels] == labels
    assert_allclose(direct.draws, derived.draws)


def test_predictions_combine_with_each_other_and_with_their_fit(post):
    low, high = (post.predict({"x": [x]}, seed=1) for x in (1.0, 4.0))
    rise = (high["mu"] - low["mu"])[0]
    assert rise.exact
    assert_allclose([rise.mean(), rise.std()], [3 * MEAN[1], 3 * np.sqrt(COV[1, 1])])
    assert_allclose((rise - 3 * post["b"]).draws, 0, atol=1e-12)
    noisy = (high["y"] - low["y"])[0]  # One seed must not give both the same noise.
    assert_allclose(noisy.std(), np.sqrt(9 * COV[1, 1] + 2), rtol=4 / np.sqrt(2 * 4000))


def test_a_pickled_marginal_still_takes_arithmetic(arms):
    p = pickle.loads(pickle.dumps(2 * arms["p"]))
    assert_allclose((p["new"] - p["old"]).draws, 2 * np.diff(arms["p"].draws)[..., 0])


def test_a_fit_without_its_rows_still_takes_arithmetic(tmp_path):
    m = cr.Model()
    a = m.param("a", cr.Normal(0, 2))
    m.derive("at_mean", a * m.data("x", X).mean())
    m.observe("y", cr.Normal(a * m["x"], 1), Y)
    cr.fit(m, seed=1).save(tmp_path / "fit", data=False, disclose=True)
    loaded = cr.load(tmp_path / "fit")
    assert_allclose((loaded["at_mean"] / loaded["a"]).draws, X.mean())


def test_what_would_mislead_is_refused(post, arms):
    with pytest.raises(cr.ModelError, match="not from one fit"):
        post["a"] - line()["a"]
    with pytest.raises(cr.ModelError, match="is its probability"):
        max(post["a"], post["b"])
    with pytest.raises(cr.ModelError, match="from its argument"):
        post.derive(lambda v: v["a"] + post["b"])
    weights = pd.Series([1, 2, 3], ARMS)
    assert_allclose((weights * arms["p"]).mean(), [10 / 22, 30 / 22, 12 / 22])
    with pytest.raises(cr.ModelError, match="different orders"):
        weights[::-1] * arms["p"]


@pytest.mark.parametrize(
    "paired",
    [
        lambda a, b: a - b,
        lambda a, b: np.exp(a) @ b,
        lambda a, b: np.where(a > 0, a, b),
        lambda a, b: np.stack([a, b]),
        lambda a, b: np.outer(a, [1, 2]) * np.outer(b, [1, 2]),
        lambda a, b: a * pd.Series(1.0, list(b.labels[0])),
    ],
)
def test_entries_with_other_labels_are_not_paired(paired):
    m = cr.Model({"first": list("abc"), "shifted": list("bcd"), "turned": list("cab")})
    for dim in m.coords:
        m.param(dim, cr.Normal(0, 1), dims=dim)
    post = cr.fit(m, seed=1)
    for other in ("shifted", "turned"):
        with pytest.raises(cr.ModelError, match="paired by position"):
            paired(post["first"], post[other])
    paired(post["first"], post["turned"][list("abc")])
    a, b = post["first"], post["turned"]
    assert_allclose((post["shifted"][:] - a[:]).draws, post["shifted"].draws - a.draws)
    for steps in (b[1:] - b[:-1], np.diff(b)):
        assert_allclose(steps.draws, np.diff(b.draws))


def test_draws_that_have_rounded_onto_a_bound_are_reported():
    m = cr.Model()
    m.param("p", cr.Beta(4, 0.1), shape=2)
    p = cr.fit(m, seed=1)["p"]
    with pytest.warns(cr.InferenceWarning, match="within rounding"):
        (np.log(1 - p[0]) * p[1]).mean()
