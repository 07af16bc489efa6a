"""However data are held, named or shaped, the answer is that of a textbook formula."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import credo as cr

# Their products and differences are out of the range of the small integer types.
X, Y = np.array([100, 120, 0, 7, 127, 90]), np.array([110, 127, 1, 3, 126, 100])


def read_only(values):
    values = values.astype(float)
    values.flags.writeable = False
    return values


FORMS = {
    **{name: lambda a, name=name: a.astype(name) for name in ("i1", "u1", "u8", "f2", "f4", ">f8")},
    "objects": lambda a: a.astype(object),
    "strided": lambda a: np.repeat(a, 2)[::2],
    "read-only": read_only,
    "decimals": lambda a: [decimal.Decimal(int(value)) for value in a],
    "nullable": lambda a: pd.Series(a, dtype="Int8"),
    "arrow": lambda a: pd.Series(a, dtype="float32[pyarrow]"),
    "shuffled index": lambda a: pd.Series(a, index=[3, 1, 5, 0, 2, 4]),
    "polars": pl.Series,
    "xarray": xr.DataArray,
}


def regression(design, y, name="b"):
    m = cr.Model()
    b = m.param(name, cr.Normal(0, 2), shape=np.shape(design)[1])
    m.observe("y", cr.Normal(m.data("X", design) @ b, 1), y)
    return m


def check_regression(post, design, y, name="b"):
    design, y = np.asarray(design, float), np.asarray(y, float)
    cov = np.linalg.inv(design.T @ design + np.eye(design.shape[1]) / 4)
    assert_allclose(post[name].mean(), cov @ design.T @ y, atol=1e-9)
    assert_allclose(post[name].std(), np.sqrt(np.diag(cov)), rtol=1e-9)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array(form, declared):
    m = cr.Model()
    x = m.data("x", FORMS[form](X)) if declared else cr.constant(FORMS[form](X))
    m.observe("y", cr.Poisson(m.param("rate", cr.Gamma(2, 1)) * (x * x - x + 1)), FORMS[form](Y))
    m.observe("k", cr.Binomial(x + x + 5, m.param("p", cr.Beta(2, 1))), FORMS[form](Y))
    post = cr.fit(m)
    assert post["rate"].mean() == pytest.approx((2 + Y.sum()) / (1 + (X * X - X + 1).sum()))
    assert post["p"].mean() == pytest.approx((2 + Y.sum()) / (3 + (2 * X + 5).sum()))


@pytest.mark.parametrize(
    "design",
    [
        np.zeros((0, 2)),
        np.array([[1.0, 3.0]]),
        np.zeros((4, 2)),
        np.ones((4, 3)),
        np.asfortranarray(np.arange(4.0)[:, None] * [1, 1, 2]),
        np.array([[True, False], [True, True], [False, True]]),
    ],
    ids=["no rows", "one row", "zeros", "constant", "duplicated", "conditions"],
)
def test_degenerate_designs(design):
    y = np.arange(len(design)) + 0.5
    check_regression(cr.fit(regression(design, y)), design, y)


@pytest.mark.parametrize("name", ["β₁", "a b", "x[0]", "class", "%s{0}", "a\n'\"", "名前", "0"])
def test_odd_names(name):
    design = np.eye(2)
    post = cr.fit(regression(design, [1, 2], name))
    check_regression(post, design, [1, 2], name)
    assert len(post.summary()) == 2


def test_changing_an_array_later_changes_nothing():
    scale, x, y, flags = np.ones(3), np.arange(3.0), np.array([1.0, 2.0, 4.0]), np.array([0, 0, 1])
    groups, centre, labels = np.array([0, 1, 1]), np.array(0.5), ["a", "b"]
    m = cr.Model({"group": labels})
    u = m.param("u", cr.Normal(centre, 1), dims="group")
    mean = u[groups] * x + u[m.index("g", groups, into="group")] * m.data("x", x)
    m.observe("y", cr.Normal(np.where(flags, mean, x), scale), y, censored=flags)
    before = m.log_density({"u": [1, 2]})
    for array in (scale, x, y, flags, groups, centre):
        array[...] = 0
    labels.reverse()
    assert m.log_density({"u": [1, 2]}) == before
    assert m.coords["group"] == ("a", "b")


@pytest.mark.parametrize(
    "values",
    [
        [np.ma.array([1, 1e6], mask=[0, 1])],
        [[1, np.ma.masked]],
        pd.Series([True, None], dtype="boolean"),
        pd.Series([1, pd.NA], dtype=object),
        pl.Series([1, None]),
    ],
)
def test_a_missing_value_stays_missing(values):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("a", cr.Normal(0, 1)), 1), values)
    assert cr.fit(m)["a"].mean() == pytest.approx(0.5)


def test_a_series_on_the_left_gives_one_expression():
    m = cr.Model()
    m.observe("y", cr.Normal(pd.Series([1, 2]) * m.param("b", cr.Flat()), 1), [2, 5])
    assert m.log_density({"b": 2}) == pytest.approx(stats.norm.logpdf([0, 1]).sum())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m, v: v + None, "return"),
        (lambda m, v: v * 10**400, "real numbers"),
        (lambda m, v: v * cr.Normal(0, 1), "m.param"),
        (lambda m, v: v[::0], "step"),
        (lambda m, v: np.take(v, 0, axis=3), "no axis 3"),
        (lambda m, v: np.swapaxes(v, 0, 2), "np.swapaxes"),
        (lambda m, v: np.trace(v), "no axis 1"),
        (lambda m, v: np.roll(v, v[0]), "first argument"),
        (lambda m, v: cr.math.expit(v, v), "1 argument"),
        (lambda m, v: cr.Normal("x", 0, 1), "name goes in the declaration"),
        (lambda m, v: cr.Normal(0, sd=1), "mu, sigma"),
        (lambda m, v: cr.Normal(0, 1, shape=3), "m.param"),
        (lambda m, v: cr.Normal(0, 1).sample(2.5), "whole numbers"),
        (lambda m, v: cr.Normal([0, 1], 1).quantile([0.1, 0.2, 0.3]), "broadcast"),
        (lambda m, v: cr.Uniform(-1e308, 1e308), "within"),
        (lambda m, v: cr.Binomial(1e20, 0.5).sample(), "2\\^63"),
        (lambda m, v: cr.Dirichlet([1, 2]).log_density([1.0]), "shape"),
        (lambda m, v: cr.Multinomial(3, [0.5, 0.5]).log_density([3]), "shape"),
        (lambda m, v: cr.ZeroSumNormal(1, shape=3).log_density([1, -1]), "shape"),
        (lambda m, v: m.param(cr.Normal(0, 1), "a"), "starts with its name"),
        (lambda m, v: m.factor("f", np.nan), "NaN"),
        (lambda m, v: m.factor("f", np.log(m.data("x", [1, 0]))), "infinite"),
        (lambda m, v: m.param("u", cr.Flat(), shape=10**12), "entries"),
        (lambda m, v: m.param("u", cr.Flat(), shape=(1,) * 40), "axes"),
        (lambda m, v: m.observe("y", cr.Normal(), pd.Series([np.ones(1), np.ones(2)])), "numbers"),
        (lambda m, v: m.data("x", np.ma.array(["1", "b"], mask=[0, 1])), "numbers"),
        (lambda m, v: m.log_density(None), "dict"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    m = cr.Model()
    with pytest.raises(cr.CredoError, match=message):
        mistake(m, m.param("v", cr.Normal(0, 1), shape=3))
