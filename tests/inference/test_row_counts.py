"""A count of the rows follows them to other rows, or the other rows are refused."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr

RNG = np.random.default_rng(0)
X = RNG.normal(size=50) + 3 * (np.arange(50) >= 20)
Y = 2 + X + RNG.normal(size=50)


def model(term, rows):
    m = cr.Model()
    x = m.data("x", X[rows])
    mean = m.param("a", cr.Normal(0, 10)) + m.param("b", cr.Normal(0, 10)) * term(x, m)
    m.observe("y", cr.Normal(mean, 1), Y[rows])
    return m


def unpacked(x, m):
    (n,) = x.shape
    return x / (n - 1)


def shape_and_number(x, m):
    n = len(x)
    return 3 / np.sqrt(n) * x + 0 * m.param("e", cr.Normal(0, 1), shape=n)


def shape_alone(x, m):
    m.param("unused", cr.Normal(0, 1), shape=len(x))
    return x


FOLLOWING = {
    "mean": lambda x, m: x - x.mean(),
    "shape": lambda x, m: x - x.sum() / x.shape[0],
    "shape alone": lambda x, m: x / x.shape[0],
    "shape first": lambda x, m: x.shape[0] * x,
    "wrapped": lambda x, m: x / np.sqrt(cr.constant(x.shape[0]) - 1),
    "sum of ones": lambda x, m: x / np.ones_like(x).sum(),
    "reshaped": lambda x, m: x.reshape(x.shape[0], 1)[:, 0],
    "columns": lambda x, m: x * x[:, None].shape[1],
    "a number that equals the count": lambda x, m: x / 20,
    "len as a shape": shape_alone,
}
FROZEN = {
    "len": lambda x, m: x - x.sum() / len(x),
    "size": lambda x, m: x - x.sum() / x.size,
    "np.size": lambda x, m: x - x.sum() / np.size(x),
    "arithmetic": lambda x, m: x / (0.3 * x.shape[0] + 2),
    "root": lambda x, m: x / math.sqrt(np.shape(x)[0]),
    "slice": lambda x, m: x / x[1:].shape[0],
    "loop": lambda x, m: x - sum(x),
    "unpacked": unpacked,
    "unpacked, less two": lambda x, m: sum(x / (n - 2) for n in x.shape),
    "unpacked, halved": lambda x, m: sum(x * (n / 2) for n in x.shape),
    "whole, and less two": lambda x, m: x / x.shape[0] + x / (x.shape[0] - 2),
    "shape and number": shape_and_number,
}
LATER = {"x": X[20:], "y": Y[20:]}


@pytest.mark.parametrize("name", FOLLOWING)
def test_an_update_equals_one_fit(name):
    updated = cr.fit(model(FOLLOWING[name], slice(20))).update(LATER)
    whole = cr.fit(model(FOLLOWING[name], slice(50)))
    assert_allclose([updated[n].mean() for n in "ab"], [whole[n].mean() for n in "ab"])


@pytest.mark.parametrize("name", FROZEN)
def test_a_plain_count_refuses_other_rows(name, tmp_path):
    m = model(FROZEN[name], slice(20))
    cr.fit(m, seed=1, draws=10).save(tmp_path / "fit")
    with pytest.raises(cr.DataError, match="length of 'x' as a plain number"):
        cr.load(tmp_path / "fit").update(LATER)
    with pytest.warns(cr.InferenceWarning, match="plain number"):
        fits = cr.fit_many(m, [{"x": X[30:], "y": Y[30:]}, LATER], draws=10)
    assert list(fits) == [0]


@pytest.mark.parametrize("term", [FOLLOWING["shape"], FROZEN["len"]])
def test_a_prediction_keeps_the_fitted_count(term):
    post = cr.fit(model(term, slice(20)))
    expected = post["a"].mean() + post["b"].mean() * (X[20:23] - X[:20].mean())
    assert_allclose(post.predict({"x": X[20:23]})["y"].mean(), expected)


@pytest.mark.parametrize(
    ("number", "named"),
    [(37, 1), (0.5 * 37, 1), (2 / math.sqrt(37), 1), (20, 0), (1 / 3, 0), (1.96, 0), (math.pi, 0)],
)
def test_a_number_that_looks_counted_from_an_array_is_named(number, named):
    post = cr.fit(model(lambda x, m: x * number, slice(37))).update({"x": X[37:], "y": Y[37:]})
    assert sum("37 earlier rows" in each for each in post.diagnostics.cautions) == named
