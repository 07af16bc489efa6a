import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from credo.engines.optimise import GraphObjective, maximise
from credo.graph import Expr, variable


def objective(function, size):
    x = variable("x", (size,))
    return GraphObjective([x], function(Expr(x)).node)


def test_rosenbrock_valley():
    found = maximise(lambda x: (-optimize.rosen(x), -optimize.rosen_der(x)), np.full(6, 3.0))
    assert found.converged
    assert_allclose(found.x, 1, rtol=1e-10)
    covariance = np.linalg.inv(optimize.rosen_hess(np.ones(6)))
    assert_allclose(found.factor @ found.factor.T, covariance, rtol=1e-8)


def test_scales_twenty_orders_apart():
    scales, centre = np.array([1e-10, 1.0, 1e10]), np.array([3e-9, -40.0, 7e11])
    found = maximise(objective(lambda x: -np.hypot(1, (x - centre) / scales).sum(), 3), np.zeros(3))
    assert found.converged
    assert_allclose(found.x, centre, rtol=1e-10)
    assert_allclose(np.linalg.norm(found.factor, axis=1), scales, rtol=1e-7)


def test_cubic_in_calendar_years():
    rng = np.random.default_rng(0)
    design = np.vander(np.arange(1980.0, 2020), 4)
    y = rng.normal(size=40)
    found = maximise(objective(lambda b: -0.5 * ((y - design @ b) ** 2).sum(), 4), np.zeros(4))
    assert found.converged
    fitted = np.polynomial.Polynomial.fit(design[:, 2], y, 3)(design[:, 2])
    assert_allclose(design @ found.x, fitted, atol=1e-6)


def test_leaves_a_saddle():
    found = maximise(objective(lambda x: -((x[0] ** 2 - 1) ** 2) - x[1] ** 2, 2), np.zeros(2))
    assert found.converged
    assert_allclose(np.abs(found.x), [1, 0], atol=1e-10)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -((x[0] + 0.3 * x[1] - 2) ** 2),
        lambda x: -((x[0] * x[1] - 2) ** 2),
        lambda x: -np.exp(-x[0]) - x[1] ** 2,
        lambda x: x[0] - x[1] ** 2,
        lambda x: -1 / (1 + x[0] ** 2) - x[1] ** 2,
    ],
    ids=["ridge", "curved ridge", "plateau", "unbounded", "slow plateau"],
)
def test_no_regular_maximum_is_not_called_converged(function):
    assert not maximise(objective(function, 2), np.array([0.3, 0.9])).converged


@pytest.mark.parametrize("coupling", [0.0, 1.0])
def test_high_dimensions_without_a_hessian(coupling):
    rng = np.random.default_rng(1)
    scales, centre = 10 ** rng.uniform(-3, 3, 3000), rng.normal(size=3000)

    def function(x):
        z = (x - centre) / scales
        return -0.5 * (z**2).sum() - coupling * ((z[1:] - z[:-1]) ** 2).sum()

    found = maximise(objective(function, 3000), np.zeros(3000))
    assert found.converged
    assert np.abs((found.x - centre) / scales).max() < 1e-8
    if coupling:
        assert found.factor is None
    else:
        assert_allclose(found.factor, scales, rtol=1e-8)
