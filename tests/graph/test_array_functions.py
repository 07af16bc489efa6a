"""NumPy's functions on sequences, contractions and spectra, through every way of running them."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import credo as cr
from credo.compiler import Kernel
from credo.graph import Expr, evaluate, evaluate_batch, variable
from credo.results.storage.operations import build

RNG = np.random.default_rng(3)
KNOTS, TABLE = np.array([-1, -0.2, 0.1, 0.1, 0.9]), RNG.normal(size=(4, 3, 2))


def root_of(a):
    values, vectors = np.linalg.eigh(a @ a.mT + np.eye(a.shape[-1]))
    return vectors * np.sqrt(values)[..., None, :] @ vectors.mT


def expm(a):
    return (cr.math.expm if isinstance(a, Expr) else scipy.linalg.expm)(a)


def renewal(a):
    """Each of two regions has its own weights, and a total that holds its growth back."""
    rates, past, weights = a[:17], a[17:20], 0.3 * a[20:]

    def step(total, rate, pressure):
        new = np.sin(rate * pressure) + 1 / (1 + total**2).sum()
        return total + new, new

    if isinstance(a, Expr):
        total, outs = cr.scan(step, a[0], rates, past=past, weights=weights)
        return outs + total
    total, outs = a[0], list(past)
    for rate in rates:
        total, new = step(total, rate, sum(map(np.multiply, weights, outs[::-1])))
        outs.append(new)
    return np.array(outs[3:]) + total


def lagged(a, **options):
    """y[t] = sin(y[t - 1] + a y[t - 3]), from a window or from weights."""
    if isinstance(a, np.ndarray):
        outs = list(a[:3])
        for _ in range(9):
            outs.append(np.sin(outs[-1] + a[3] * outs[-3]))
        return np.array(outs[3:])

    def step(carry, _, y):
        return carry, np.sin(y if options else y[-1] + a[3] * y[0])

    return cr.scan(step, None, length=9, past=a[:3], **options)[1]


CASES = {
    "scan with weights": ((25, 2), renewal),
    "scan with weights alone": ((4,), lambda a: lagged(a, weights=[1, 0, a[3]])),
    "scan with a window": ((4,), lagged),
    "eigh": ((2, 3, 3), root_of),
    "eigh large": ((30, 30), root_of),
    "eigvalsh upper": ((3, 3), lambda a: np.linalg.eigvalsh(a, "U")),
    "expm": ((2, 3, 3), lambda a: expm(2 * a)),
    "expm large": ((8, 8), lambda a: expm(a - 40 * np.eye(8)) * np.exp(40)),
    "kron": ((2, 3), lambda a: np.kron(a, a.T)),
    "convolve": ((17,), lambda a: np.convolve(a[:4], a)),
    "convolve same": ((17,), lambda a: np.convolve(a, a[:4], "same")),
    "convolve valid": ((17,), lambda a: np.convolve(a, a[:4], "valid")),
    "einsum": ((3, 4), lambda a: np.einsum("ij,jkl,kj->li", a, TABLE, a)),
    "einsum dots": ((4, 1, 2), lambda a: np.einsum("...j,...j", a, TABLE)),
    "einsum trace": ((3, 2, 3), lambda a: np.einsum("iji,j", a, a[0, :, 1])),
    "tensordot": ((3, 5, 4), lambda a: np.tensordot(a, TABLE, ([2, 0], [0, 1]))),
    "tensordot outer": ((3,), lambda a: np.tensordot(a, TABLE, 0)),
    "interp values": ((5,), lambda a: np.interp([-2, -1, 0, 0.5, 0.9, 3], KNOTS, a, right=a[0])),
    "interp all": ((14,), lambda a: np.interp(a[4:], np.sort(a[:4]), a[:4] ** 2, left=7)),
    "pad": ((2, 3), lambda a: np.pad(a, ((1, 0), (2, 1)), constant_values=(3, 4))),
    "pad reflect": ((4,), lambda a: np.pad(a, 2, "reflect")),
    "sort": ((19, 2), lambda a: np.sort(a, axis=0)),
    "bincount": ((5,), lambda a: np.bincount([2, 0, 2, 3, 0], a, minlength=6)),
    "diff": ((2, 4), lambda a: np.diff(a, 2, prepend=a[0, 0], append=a[:, :2])),
    "ode": ((2,), lambda a: np.exp(a * [[1], [2]]) if isinstance(a, np.ndarray) else growth(a)),
}


def growth(rates):
    return cr.ode(lambda t, y: rates * y, np.ones(2), [1, 2], rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("name", CASES)
def test_value_gradient_batch_and_jax(name):
    shape, function = CASES[name]
    rng = np.random.default_rng(5)
    x, points = variable("x", shape), rng.normal(size=(2, *shape))
    node, expected = function(Expr(x)).node, np.array([function(point) for point in points])
    assert_allclose(evaluate(node, {x: points[0]}), expected[0], 1e-9, 1e-11)
    assert_allclose(evaluate_batch([node], {x: points}, 2)[0], expected, 1e-9, 1e-11)

    weights, move = rng.normal(size=node.shape), 1e-6 * points[1]
    total = (Expr(node) * weights).sum().node
    value, slopes = Kernel([x], total)(points[0].ravel())
    change = ((function(points[0] + move) - function(points[0] - move)) * weights).sum() / 2
    assert_allclose(value, (expected[0] * weights).sum(), 1e-9)
    assert_allclose(slopes @ move.ravel(), change, 1e-6)

    jax = pytest.importorskip("jax")
    from credo.engines.jax_graph import JaxDensity

    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(JaxDensity([x], total).exported()))(points[0].ravel())
    assert_allclose(both[0], value, 1e-8)
    assert_allclose(both[1], slopes, 1e-6, 1e-8)


def test_eigenvectors_have_the_same_signs_in_a_kernel():
    x, point = variable("x", (6, 6)), RNG.normal(size=(6, 6))
    total = (np.linalg.eigh(Expr(x)).eigenvectors * point).sum().node
    assert_allclose(Kernel([x], total)(point.ravel())[0], evaluate(total, {x: point}))


@pytest.mark.parametrize("function", [np.linalg.eigvalsh, cr.math.expm])
def test_a_matrix_that_is_not_finite_gives_nan(function):
    x, point = variable("x", (2, 2)), np.array([[1, 0], [np.inf, 1]])
    total = function(Expr(x)).sum().node
    assert np.isnan([evaluate(total, {x: point}), Kernel([x], total)(point.ravel())[0]]).all()


def test_a_file_cannot_convolve_what_does_not_fit():
    with pytest.raises(cr.ModelError, match="cannot be convolved"):
        build("convolve", [variable("a", (2,)), variable("b", (3,))], {"full": False})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.linalg.svd, r"np\.linalg\.svd is not available"),
        (np.fft.fft, r"np\.fft\.fft is not available"),
        (np.median, r"np\.median is not available"),
        (lambda a: np.einsum("ijk", a), "do not fit 2 axes"),
        (lambda a: np.einsum("ij->k", a), "each of its labels"),
        (lambda a: np.interp(0.5, [1, 0], a[0]), "rising order"),
        (lambda a: np.bincount([0, -1], a[0]), r"x\[1\] = -1"),
        (lambda a: np.pad(a, 1, "mean"), "the modes"),
    ],
)
def test_errors_name_the_function(function, message):
    with pytest.raises(cr.CredoError, match=message):
        function(Expr(variable("x", (2, 2))))
