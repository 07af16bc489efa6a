"""Compiled and array implementations of the mathematical functions, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from credo.compiler.kernel import Kernel
from credo.graph import constant, evaluate, gradient, variable
from credo.graph.node import OPS

SIZES = np.concatenate([10.0 ** np.array([-300, -17, -8, -3]), np.geomspace(0.02, 26, 60)])
BOTH = np.concatenate([SIZES, -SIZES])
WIDE = np.concatenate([SIZES, [7.999999, 8.0, 1e3, 1e9, 1e17]])
SHAPES = np.array([0.01, 0.5, 1.0, 7.5, 8.0, 300.0])


def grid(*axes):
    return [axis.ravel() for axis in np.meshgrid(*axes)]


def stirling_error(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def log_share(share, rest):
    return mp.log(share) if share < 0.5 else mp.log1p(-rest)


def gamma_shares(a, x):
    return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, regularized=True)


def log_betainc(a, b, t):
    shares = [
        mp.betainc(p, q, 0, 1 / (1 + mp.exp(-s)), regularized=True)
        for p, q, s in ((a, b, t), (b, a, -t))
    ]
    return log_share(*shares)


# name: (reference, arguments, relative and absolute tolerance)
CASES = {
    "exp": (mp.exp, [np.append(BOTH * 26, 709.7)], 5e-16, 0),
    "expm1": (mp.expm1, [BOTH], 1e-15, 0),
    "log": (mp.log, [np.append(WIDE, [5e-324, 1 + 1e-12, 1.7e308])], 5e-16, 0),
    "log1p": (mp.log1p, [np.append(WIDE, -SIZES / 26.1)], 1e-15, 0),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [BOTH * 26], 1e-15, 0),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), [BOTH * 26], 1e-15, 0),
    "log1mexp": (lambda x: log_share(-mp.expm1(x), mp.exp(x)), [-SIZES * 26], 2e-15, 0),
    "erfc": (mp.erfc, [BOTH], 2e-13, 0),
    "ndtr": (mp.ncdf, [BOTH], 2e-13, 0),
    "log_ndtr": (lambda x: log_share(mp.ncdf(x), mp.ncdf(-x)), [np.append(BOTH, -WIDE)], 2e-13, 0),
    "normal_hazard": (lambda x: mp.npdf(x) / mp.ncdf(-x), [np.append(BOTH, WIDE)], 2e-13, 0),
    "lgamma": (lambda x: mp.loggamma(x).real, [np.append(WIDE, -SIZES[:-1])], 2e-15, 1e-14),
    "digamma": (mp.digamma, [np.append(WIDE, -SIZES[3:-1])], 1e-13, 1e-14),
    "polygamma": (lambda n, x: mp.psi(int(n), x), grid([1.0, 2, 3], WIDE[2::4]), 1e-13, 0),
    "stirling_error": (stirling_error, [WIDE], 1e-14, 1e-14),
    "stirling_slope": (lambda x: mp.digamma(x) - mp.log(x) + 0.5 / x, [WIDE], 1e-14, 1e-14),
    "log_rising": (
        lambda a, k: mp.log(mp.rf(a, k)),
        grid(WIDE[::4], [0, 0.5, 7, 1e6]),
        1e-14,
        2e-14,
    ),
    "rising_slope": (
        lambda a, k: mp.digamma(a + k) - mp.digamma(a),
        grid(WIDE[::4], [0, 0.5, 7, 1e6]),
        1e-13,
        0,
    ),
    "log_i0e": (lambda x: mp.log(mp.besseli(0, x)) - x, [WIDE], 1e-14, 1e-15),
    "bessel_ratio": (lambda x: mp.besseli(1, x) / mp.besseli(0, x), [WIDE], 1e-14, 0),
    "log_gammainc": (
        lambda a, x: log_share(*gamma_shares(a, x)),
        grid(SHAPES, [1e-9, 0.9, 8, 290, 600]),
        1e-11,
        1e-300,
    ),
    "log_gammaincc": (
        lambda a, x: log_share(*gamma_shares(a, x)[::-1]),
        grid(SHAPES, [1e-9, 0.9, 8, 290, 5e3]),
        1e-11,
        1e-300,
    ),
    "log_betainc": (log_betainc, grid(SHAPES, SHAPES[::2], [-30, -1, 0, 3.5, 12]), 1e-11, 1e-300),
}


def compiled(output, inputs, arrays):
    out = np.empty(output.size)
    Kernel(inputs, constant(0.0), [output]).workspace()(np.concatenate(arrays), out)
    return out


@pytest.mark.parametrize("name", CASES)
def test_accuracy_and_edges(name):
    reference, arrays, rtol, atol = CASES[name]
    with mp.workdps(70):
        expected = [float(reference(*map(mp.mpf, point))) for point in zip(*arrays, strict=True)]
    edges = [np.nan, np.inf, 0.0] + [-np.inf] * (len(arrays) == 1 and "gamma" not in name)
    edges = edges[:1] if "rising" in name or "stirling" in name or "bessel" in name else edges
    arrays = [np.append(a, edges if a is arrays[-1] else [2.0] * len(edges)) for a in arrays]
    inputs = [variable("x", a.shape) for a in arrays]
    output = OPS[name](*inputs)
    by_numpy, by_kernel = (
        evaluate(output, dict(zip(inputs, arrays, strict=True))),
        compiled(output, inputs, arrays),
    )
    for found in (by_numpy, by_kernel):
        assert_allclose(found[: len(expected)], expected, rtol=rtol, atol=atol)
    assert_allclose(by_kernel[len(expected) :], by_numpy[len(expected) :], rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("log_gammainc", (0.05, 2)),
        ("log_gammainc", (300, 20)),
        ("log_gammaincc", (7.5, 900)),
        ("log_betainc", (0.3, 40, -2)),
        ("log_betainc", (90, 40, 0.5)),
    ],
)
def test_derivatives_of_incomplete_functions(name, point):
    inputs = [variable("x") for _ in point]
    for at, slope in enumerate(gradient(OPS[name](*inputs), inputs)):
        with mp.workdps(30):
            expected = mp.diff(
                CASES[name][0], point, tuple(int(n == at) for n in range(len(point)))
            )
        assert_allclose(
            evaluate(slope, dict(zip(inputs, point, strict=True))), float(expected), rtol=1e-8
        )
