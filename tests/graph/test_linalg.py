import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg

import credo as cr
from credo.compiler import Kernel
from credo.graph import Expr, evaluate, evaluate_batch, gradient, take_rows, to_node, variable
from credo.graph.expression import lifted
from credo.graph.ops import linalg_solve as la

triangular = cr.math.solve_triangular


def spd(a):
    return a @ np.swapaxes(a, -1, -2) / a.shape[-1] + np.eye(a.shape[-1])


def shifted(a):
    return a / a.shape[-1] ** 0.5 - 3 * np.eye(a.shape[-1])


def positive(a, b):
    matrix = spd(a)
    return (
        lifted(la.solve_positive)(matrix[..., None, :, :], np.swapaxes(b, -1, -2)).sum(-1)
        + lifted(la.inverse_positive)(matrix)[..., 0, 1:2]
        + lifted(la.log_det_positive)(matrix)[..., None]
    )


def positive_reference(a, b):
    matrix = spd(a)
    extra = np.linalg.inv(matrix)[..., 0, 1:2] + np.linalg.slogdet(matrix)[1][..., None]
    return np.linalg.solve(matrix, b).sum(-2) + extra


def triangular_solves(solver):
    return lambda a, b: (
        solver(shifted(a), b, lower=True) + solver(shifted(a), b, unit_diagonal=False) * 2
    )


CASES = {
    "cholesky": (lambda a, b: np.linalg.cholesky(spd(a) + np.triu(a, 1)) @ b,) * 2,
    "general": (
        lambda a, b: (
            np.linalg.solve(shifted(a), b)
            + np.linalg.inv(shifted(a))[..., :1]
            + np.linalg.det(shifted(a) / 3)[..., None, None]
        ),
    )
    * 2,
    "triangular": (triangular_solves(triangular), triangular_solves(scipy.linalg.solve_triangular)),
    "positive": (positive, positive_reference),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("stack", "n", "k"), [((), 3, 1), ((5,), 2, 60), ((), 130, 1), ((2,), 20, 7)]
)
def test_values_gradients_and_batches(name, stack, n, k):
    function, reference = CASES[name]
    rng = np.random.default_rng(0)
    leaves = [variable("a", (*stack, n, n)), variable("b", (*stack, n, k))]
    draws = [rng.normal(size=(2, *leaf.shape)) for leaf in leaves]
    point, direction = [d[0] for d in draws], [d[1] for d in draws]
    result, expected = function(*map(Expr, leaves)), reference(*point)
    values = dict(zip(leaves, point, strict=True))
    np.testing.assert_allclose(evaluate(result.node, values), expected, atol=1e-10)
    (batched,) = evaluate_batch([result.node], dict(zip(leaves, draws, strict=True)), 2)
    np.testing.assert_allclose(batched, [expected, reference(*direction)], atol=1e-10)

    weights = rng.normal(size=expected.shape)
    total = (result * weights).sum().node
    value, slope = Kernel(leaves, total)(np.concatenate([p.ravel() for p in point]))
    assert value == pytest.approx((expected * weights).sum())
    by_numpy = np.concatenate([evaluate(g, values).ravel() for g in gradient(total, leaves)])
    np.testing.assert_allclose(slope, by_numpy, atol=1e-9)
    up, down = (reference(*(d[0] + h * d[1] for d in draws)) for h in (1e-6, -1e-6))
    along = slope @ np.concatenate([d.ravel() for d in direction])
    assert along == pytest.approx(((up - down) * weights).sum() / 2e-6, rel=1e-5)


@pytest.mark.parametrize("trans", [0, "T"])
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("unit", [True, False])
def test_solve_triangular_has_scipys_options(trans, lower, unit):
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(4, 4)), rng.normal(size=4)
    expected = scipy.linalg.solve_triangular(a, b, trans, lower, unit)
    np.testing.assert_allclose(triangular(a, b, trans, lower, unit), expected)


@pytest.mark.parametrize("n", [2, 20])
def test_a_failed_factorisation_spoils_only_its_own_matrix(n):
    stack = np.stack([np.eye(n), np.ones((n, n)), np.full((n, n), np.nan)])
    a = variable("a", stack.shape)
    for node in (la.cholesky(a), la.inverse(a)):
        _, compiled = Kernel([a], to_node(0.0), [node])(stack.ravel())
        for found in (evaluate(node, {a: stack}), compiled.reshape(stack.shape)):
            np.testing.assert_array_equal(found[0], np.eye(n))
            assert np.isnan(found[1:]).all()


def test_rows_of_a_solve_can_be_taken():
    rng = np.random.default_rng(2)
    node = la.solve_lower(to_node(rng.normal(size=(3, 3))), to_node(rng.normal(size=(6, 3))))
    taken = take_rows(node, to_node([4, 1]))
    assert taken.op is la.SOLVE_LOWER
    np.testing.assert_allclose(evaluate(taken), evaluate(node)[[4, 1]])


def test_shapes_that_do_not_fit_are_errors():
    with pytest.raises(cr.ModelError, match="square"):
        np.linalg.cholesky(cr.constant(np.ones((2, 3))))
    with pytest.raises(cr.ModelError, match="length 3"):
        np.linalg.solve(cr.constant(np.eye(2)), np.ones(3))


def test_small_matrices_do_not_load_scipy():
    script = (
        "import sys; from credo.distributions import MvNormal\n"
        "MvNormal([0, 1], tau=[[2, 1], [1, 2]]).log_density([1, 1])\n"
        "assert 'scipy.linalg' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_gradient_survives_eigenvalues_that_are_nearly_equal():
    """A smooth kernel's matrix has many. The quadratic form has a derivative without them."""
    x, squares = variable("x", ()), np.subtract.outer(*[np.linspace(-2, 2, 30)] * 2) ** 2
    y, near = np.cos(np.arange(30) ** 2), np.exp(-squares)
    values, vectors = np.linalg.eigh(np.exp(-Expr(x) * squares) + 1e-5 * np.eye(30))
    _, slope = Kernel([x], ((y @ vectors) ** 2 / (values + 0.01)).sum().node)(np.ones(1))
    solved = np.linalg.solve(near + 0.01001 * np.eye(30), y)
    np.testing.assert_allclose(slope, solved @ (near * squares) @ solved, 1e-6)
