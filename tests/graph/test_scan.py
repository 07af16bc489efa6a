"""`scan` against Python loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr
from credo.compiler import Kernel
from credo.graph import Axis, Expr, data, evaluate, substitute, variable, walk


def python_scan(step, carry, xs=None, length=None):
    rows = [None] * length if xs is None else zip(*xs, strict=True) if type(xs) is tuple else xs
    outs = []
    for x in rows:
        carry, out = step(carry, x)
        outs.append(out)
    return carry, np.array(outs)


def garch(scan, p, y):
    step = lambda v, y: (p[0] + p[1] * (y - p[3]) ** 2 + p[2] * v, np.log(v) + y**2 / v)  # noqa: E731
    last, outs = scan(step, p[0], y)
    return outs.sum() + last


def compounding(scan, p, y):
    """A linear recurrence with no input at each step."""
    return (scan(lambda v, _: (p[0] - p[1] * v, v), p[2], y)[1] * y).sum()


def filter_with_matrices(scan, p, y):
    move = np.stack([p[:2], p[2:]]) * 0.5

    def step(carry, y):
        mean, cov = carry
        gain = cov[:, 0] / (cov[0, 0] + 1)
        following = move @ (mean + gain * (y - mean[0])), move @ cov @ move.T + np.eye(2)
        return following, (y - mean[0]) ** 2

    return scan(step, (np.zeros(2), np.eye(2)), y)[1].sum()


def nested(scan, p, y):
    def step(z, y):
        z, _ = scan(lambda z, _: (z + 0.1 * np.sin(p[0] * z + y), z), z, length=15)
        return z, z * p[1]

    return (scan(step, p[2], y)[1] ** 2).sum()


def indexed(scan, p, y):
    def step(carry, x):
        return np.tanh(carry * p + x[0] * carry[x[1]]), carry[x[1]]

    return scan(step, np.ones(4), (y, np.arange(len(y)) % 4))[1].sum()


def restarted(scan, p, y):
    """Every other state is NaN, and is not used."""

    def step(carry, odd):
        return np.where(odd, p[0], np.sqrt(-carry)), np.where(odd, 0, carry * p[1])

    return scan(step, p[0], np.arange(len(y)) % 2 == 1)[1].sum()


@pytest.mark.parametrize("length", [1, 30])
@pytest.mark.parametrize(
    "formula", [garch, compounding, filter_with_matrices, nested, indexed, restarted]
)
def test_values_and_gradients_equal_a_python_loop(formula, length):
    y, p = np.random.default_rng(0).normal(size=length), np.array([0.3, 0.2, 0.6, 0.4])
    node = variable("p", (4,))
    total = formula(cr.scan, Expr(node), Expr(data("y", y))).node
    with np.errstate(invalid="ignore"):
        expected, *moved = (formula(python_scan, p + h, y) for h in [0, *1e-7 * np.eye(4)])
    value, slope = Kernel([node], total)(p)
    assert_allclose([value, evaluate(total, {node: p})], expected, rtol=1e-12)
    assert_allclose(slope, (np.array(moved) - expected) / 1e-7, rtol=1e-4, atol=1e-5)


def test_the_source_does_not_depend_on_the_length():
    p = variable("p", (4,))
    totals = [garch(cr.scan, Expr(p), np.ones(n)).node for n in (20, 100_000)]
    assert len({Kernel([p], total).source for total in totals}) == 1


def test_a_carry_that_only_lags_needs_no_loop():
    _, outs = cr.scan(lambda c, y: ((y, c[0]), c[0] - c[1]), (0.0, 5.0), cr.constant([1.0, 4, 9]))
    assert "loop" not in {node.op.name for node in walk([outs.node])}
    assert_allclose(evaluate(outs.node), [-5, 1, 3])


def test_numbers_give_numbers():
    last, (before, after) = cr.scan(lambda c, x: (c * x, (c, c * x)), 1, [2, 3, 4])
    assert (last, list(before), list(after)) == (24, [1, 2, 6], [2, 6, 24])
    assert cr.scan(lambda c, x: (c * x, c), 7, np.ones(0))[0] == 7


def test_a_scan_follows_its_input_to_other_shapes():
    old, new = (
        data("y", np.ones((t, g)), (Axis(t, "t"), Axis(g, "g"))) for t, g in [(3, 2), (4, 5)]
    )
    last, _ = cr.scan(lambda carry, y: (2 * carry + y, None), 0, Expr(old))
    assert_allclose(evaluate(substitute([last.node], {old: new})[0]), np.full(5, 15))


@pytest.mark.parametrize(
    "step, init, xs, message",
    [
        (lambda c, x: c + x, 0.0, np.ones(3), "pair"),
        (lambda c, x: ((c, x), x), 0.0, np.ones(3), "1 parts"),
        (lambda c, x: (np.append(c, x), x), np.ones(2), np.ones(3), "keep its shape"),
        (lambda c, x: (c, c), 0.0, (np.ones(3), np.ones(4)), r"\(3, 4\)"),
        (lambda c, x: (c, c), 0.0, None, "length="),
    ],
)
def test_misuse_is_named(step, init, xs, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.scan(step, init, xs)


@pytest.mark.parametrize("second", [0.5, np.array([0.5, -1.0])], ids=["alike", "of two shapes"])
def test_carries_that_feed_each_other(second):
    xs = np.linspace(-1, 1, 20)

    def step(a, carry, x):
        return (np.tanh(a * np.sum(carry[1]) + x), 0.7 * carry[1] + a * carry[0]), carry[0]

    def by_hand(a):
        carry, total = (0.1, second), 0.0
        for x in xs:
            carry, out = step(a, carry, x)
            total += out
        return total + np.sum(carry[1])

    m = cr.Model()
    a = m.param("a", cr.Flat())
    last, outs = cr.scan(lambda carry, x: step(a, carry, x), (0.1, second), xs)
    m.factor("sum", outs.sum() + last[1].sum())
    slope = (by_hand(0.3 + 1e-6) - by_hand(0.3 - 1e-6)) / 2e-6
    assert m.log_density({"a": 0.3}) == pytest.approx(by_hand(0.3), rel=1e-12)
    assert m.gradient({"a": 0.3})["a"] == pytest.approx(slope, rel=1e-6)
