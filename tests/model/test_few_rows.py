"""A model that was declared on no rows, or on very few, still takes more."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(5, 2)), RNG.normal(size=5)

#: A mean, and the design that it amounts to.
MEANS = {
    "sum": (lambda x, b: (x * b).sum(axis=1), X),
    "transposed": (lambda x, b: b @ x.T, X),
    "stretched": (
        lambda x, b: np.broadcast_to(x[:, :1], x.shape).sum(axis=1) * b[0] + x[:, 1] * b[1],
        X * [2, 1],
    ),
    "running product": (lambda x, b: np.cumprod(x, axis=0) @ b, np.cumprod(X, axis=0)),
}


def fitted(name, rows, method="auto"):
    m = cr.Model()
    b = m.param("b", cr.Normal(1, 1), shape=2)
    m.observe("y", cr.Normal(MEANS[name][0](m.data("X", X[:rows]), b), 1), Y[:rows])
    return cr.fit(m, method, seed=1)


def posterior_mean(design):
    return np.linalg.solve(design.T @ design + np.eye(2), design.T @ Y[: len(design)] + 1)


@pytest.mark.parametrize("rows", [0, 1, 2])
@pytest.mark.parametrize("name", MEANS)
def test_updating(name, rows):
    post = fitted(name, rows).update({"X": X[rows:], "y": Y[rows:]})
    assert_allclose(post["b"].mean(), posterior_mean(MEANS[name][1]), rtol=1e-8)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("name", ["sum", "transposed", "stretched"])
def test_predicting(name, rows):
    y, design = fitted(name, rows).predict({"X": X}, seed=1)["y"], MEANS[name][1]
    assert np.all(abs(y.mean() - design @ posterior_mean(design[:rows])) <= 4 * y.mcse() + 1e-8)


def test_a_sum_over_no_rows_is_compiled():
    m = cr.Model()
    b = m.param("b", cr.Normal(1, 1))
    m.observe("y", cr.Normal(b + np.tanh(b * m.data("x", [])).sum(), 1), 3.0)
    b = cr.fit(m, "nuts", rewrite=False, seed=1)["b"]
    assert abs(b.mean() - 2) < 4 * b.mcse()


def test_a_running_product_along_a_dimension_has_its_gradient_at_zero():
    m = cr.Model({"time": range(3)})
    m.factor("f", np.cumprod(m.param("p", cr.Flat(), dims="time")))
    assert m.log_density({"p": [2, 0, 5]}) == 2
    assert_allclose(m.gradient({"p": [2, 0, 5]})["p"], [1, 2 + 2 * 5, 0])
