"""What generated kernels promise besides their values."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import credo as cr
from credo.compiler import Kernel
from credo.graph import Expr, constant, data, variable
from credo.planner import Coordinates


def kernel_of(model):
    coordinates = Coordinates(model.joint)
    return Kernel(coordinates.free, coordinates.log_density())


def multilevel(rows, groups, scale=3.25, name="u"):
    rng, m = np.random.default_rng(rows), cr.Model()
    g = m.index("g", np.arange(rows) % groups, into="school")
    x, y = m.data("x", rng.normal(size=(rows, 2))), m.data("past", rng.normal(size=rows))
    u = m.param(name, cr.Normal(0, m.param("s", cr.HalfNormal(scale))), dims="school")
    mean = u[g] + x @ m.param("b", cr.Normal(0, scale), shape=2)
    m.observe("y", cr.StudentT(4, mu=mean[1:] + u[0] * y[:-1]), y[1:])
    return m


def test_other_data_and_counts_give_the_same_source():
    sizes = [(300, 40), (1000, 17), (50, 3), (9, 4), (7, 5)]
    sources = {kernel_of(multilevel(*size, scale=size[0] / 7.1)).source for size in sizes}
    assert len(sources) == 1


def test_no_name_or_value_is_in_the_source():
    source = kernel_of(multilevel(317, 41, 3.25, name="évil\nimport os")).source
    assert not re.search(r"vil|import|school|\b(317|316|41|3\.25)\b", source)


@pytest.mark.parametrize("shape", [(), (20,)])
def test_nan_in_the_branch_not_taken_stays_out_of_the_gradient(shape):
    x = Expr(variable("x", shape))
    inner = np.cumsum(x * np.ones(20))[::-1][np.arange(20)] if shape else x
    value = np.where(inner > 0, np.sqrt(inner) * np.log(inner), 3 * x).sum()
    found, slope = Kernel([x.node], value.node)(-np.ones(x.size))
    assert found == -3 * x.size
    assert_allclose(slope, 3)


def test_rebinding_reaches_existing_workspaces():
    x, a, b = variable("x", (20,)), data("a", np.ones(20)), data("b", np.array(2.0))
    kernel = Kernel([x], (np.sqrt(Expr(a * b)) * Expr(x) + Expr(b)).sum().node)
    workspace, out = kernel.workspace(), np.empty(20)
    kernel.rebind({a: np.full(20, 3.0)})
    kernel.rebind({b: np.array(12.0)})
    assert workspace(np.ones(20), out) == 20 * (6 + 12)
    assert_allclose(out, 6)


@pytest.mark.parametrize("columns", [(), (2,)])
@pytest.mark.parametrize("arrange", [np.sort, np.array])
@pytest.mark.parametrize("rows, groups", [(5003, 7), (5003, 300), (5003, 2000), (14, 20)])
def test_sums_by_group_in_every_arrangement(rows, groups, arrange, columns):
    rng = np.random.default_rng(0)
    index, weights = arrange(rng.integers(groups, size=rows)), rng.normal(size=(rows, *columns))
    u = variable("u", (groups, *columns))
    kernel = Kernel([u], (Expr(u)[index] ** 2 * weights).sum().node)
    expected = np.zeros(u.shape)
    np.add.at(expected, index, 2 * weights)
    assert "add_groups" in kernel.source
    assert_allclose(kernel(np.ones(u.size))[1], expected.ravel(), atol=1e-11)


def test_a_remembered_program_takes_the_new_numbers():
    x = variable("x", (20,))
    for a, b, c in [(3.0, 5.0, 7), (4.0, 6.0, 8), (3.0, 3.0, 8), (2.0, 5.0, 7)]:
        value = (a * np.exp(b * Expr(x)) * np.full(20, c)).sum()
        assert_allclose(Kernel([x], value.node)(np.zeros(20))[1], a * b * c)


def test_logistic_functions_in_stages_keep_their_tails():
    x = variable("x", (14,))
    points = np.array(
        [-np.inf, -800, -700, -30, -1, -1e-9, 0, 1e-9, 1, 30, 700, 800, np.inf, np.nan]
    )
    outputs = [cr.math.softplus(Expr(x)), cr.math.expit(-Expr(x)), np.logaddexp(Expr(x), -np.inf)]
    kernel = Kernel([x], constant(0.0), [each.node for each in outputs])
    with np.errstate(invalid="ignore"):
        expected = [np.logaddexp(0, points), special.expit(-points), points]
    assert "decay" in kernel.source
    assert_allclose(kernel(points)[1], np.ravel(expected), rtol=1e-14)


def test_users_can_read_the_source():
    assert "for i in range(" in cr.kernel_source(multilevel(30, 4))
