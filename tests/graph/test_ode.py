"""Solutions and gradients of differential equations, against SciPy and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import gammaln

import credo as cr
from credo.compiler.failures import counting_failures
from credo.compiler.kernel import Kernel
from credo.compiler.routines import runge_kutta as rk
from credo.graph import Expr, constant, evaluate, evaluate_batch, gradient, variable

TIGHT = {"rtol": 1e-10, "atol": 1e-13}


def assert_matches(solve, exact, point, rtol=1e-7, step=1e-5):
    """Values by NumPy and in a kernel, and the kernel's gradient against differences of `exact`."""
    point, x = np.array(point, float), variable("x", (len(point),))
    solved, expected = solve(Expr(x)), exact(point)
    assert_allclose(evaluate(solved.node, {x: point}), expected, rtol, 1e-11)
    weights = np.random.default_rng(1).uniform(0.5, 1, expected.shape) / (abs(expected) + 1e-5)
    kernel = Kernel([x], (weights * solved).sum().node)
    value, slopes = kernel(point)
    moves = np.diag(step * np.where(point, point, 1))
    changes = [(weights * (exact(point + h) - exact(point - h))).sum() / 2 for h in moves]
    assert kernel.source.count("solve_ode") == 1
    assert_allclose(value, (weights * expected).sum(), rtol)
    assert_allclose(slopes * np.diag(moves), changes, 100 * rtol, step * rtol)


def scipys(f, y0, times, method="DOP853", **options):
    options = {"rtol": 1e-12, "atol": 1e-16, "t_eval": times} | options
    return solve_ivp(f, (0, times[-1]), y0, method, **options).y.T


def predation(p):
    return lambda t, y: [(p[0] - p[1] * y[1]) * y[0], (p[2] * y[0] - p[3] * (1 + np.sin(t))) * y[1]]


def robertson(p):
    def f(t, y):
        a, b, c = p[0] * y[0], p[1] * y[1] * y[2], p[2] * y[1] ** 2
        return [b - a, a - b - c, c]

    return f


def test_the_methods_meet_their_order_conditions():
    explicit, implicit = np.zeros((7, 7)), np.diag([0] + [rk.GAMMA] * 5)
    for at, row in enumerate(rk.TSIT_A, 1):
        explicit[at, :at] = row
    implicit[1:, :5] += rk.ESDIRK_A
    for a, c, error, order in (
        (explicit, np.r_[0, rk.TSIT_C], rk.TSIT_ERROR, 5),
        (implicit, np.r_[0, rk.ESDIRK_C], rk.ESDIRK_ERROR, 4),
    ):
        assert_allclose(a.sum(axis=1), c, atol=1e-14)
        for b, powers in ((a[-1], range(order)), (a[-1] - error, range(order - 1))):
            assert_allclose([b @ c**k for k in powers], [1 / (k + 1) for k in powers], atol=1e-14)
            assert_allclose(b @ a @ c, 1 / 6, atol=1e-14)


def test_predators_and_prey():
    times = np.linspace(0.5, 12, 24)
    assert_matches(
        lambda p: cr.ode(predation(p), p[4:], times, **TIGHT),
        lambda p: scipys(predation(p), p[4:], times),
        [0.55, 0.028, 0.024, 0.8, 34, 5.9],
    )


def test_robertsons_stiff_problem_turns_to_the_implicit_method():
    times = np.array([0.4, 40, 4e3, 4e5])  # The explicit method would need 1e9 steps.
    assert_matches(
        lambda p: cr.ode(robertson(p), [1, 0, 0], times, rtol=1e-10, atol=1e-16, max_steps=20_000),
        lambda p: scipys(robertson(p), [1, 0, 0], times, "LSODA", atol=1e-20),
        [0.04, 1e4, 3e7],
        step=1e-3,
    )


def test_a_relaxation_oscillator_changes_method_both_ways():
    def f(t, y):
        return [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]]

    times = np.array([500.0, 1000, 2000])
    expected = scipys(f, [2, 0], times, "LSODA", rtol=1e-10, atol=1e-12)
    assert_allclose(cr.ode(f, [2, 0], times, max_steps=5000), expected, 1e-4)


def test_times_in_any_order_and_unknown_times():
    times = np.array([3.0, 0, 1, 3, 0.25])
    assert_matches(
        lambda p: cr.ode(lambda t, y: -p[0] * t * y, 2.0, p[1] * times + 1, p[2], **TIGHT),
        lambda p: 2 * np.exp(-p[0] * ((p[1] * times + 1) ** 2 - p[2] ** 2) / 2),
        [0.3, 0.9, 0.5],
    )
    assert_allclose(cr.ode(lambda t, y: -y, 2, times), 2 * np.exp(-times), 1e-5)
    assert cr.ode(lambda t, y: -y, [2.0], 0, jumps=([], [])).tolist() == [2]


def absorbed(ka, ke, since):
    since = np.maximum(since, 0)
    return ka / (ka - ke) * (np.exp(-ke * since) - np.exp(-ka * since))


def oral(ka, ke):
    return lambda t, y: [-ka * y[0], ka * y[0] - ke * y[1]]


def test_doses_with_an_unknown_share_and_lag():
    times, given, doses = np.arange(1.0, 30, 2), np.array([0, 24, 12.0]), np.array([5, 2, 3.0])

    def solve(p):
        jumps = given + p[3], p[2] * np.outer(doses, [1, 0])
        return cr.ode(oral(p[0], p[1]), [0, 0], times, jumps=jumps, **TIGHT)[:, 1]

    assert_matches(
        solve,
        lambda p: absorbed(p[0], p[1], times[:, None] - given - p[3]) @ doses * p[2],
        [1.5, 0.2, 0.8, 0.4],
    )


@pytest.mark.parametrize(
    "jumps",
    [
        [(0, [5, 0]), (2, [3, 0])],
        {2: [3, 0], 0: [5, 0]},
        ([0, 2], [[5, 0], [3, 0]]),
        (np.array([0, 2, np.nan]), np.array([[5, 0], [3, 0], [9, 9]])),
        ([0, 2], lambda t, y: y + np.stack([5 - t, 0])),
        [(0, lambda t, y: [5, y[1]]), (2, [1, 0]), (2, [2, 0])],
    ],
)
def test_forms_of_jumps(jumps):
    times = np.array([0, 1, 2, 5.0])
    gut, blood = cr.ode(oral(1.5, 0.2), [0, 0], times, jumps=jumps, **TIGHT).T
    assert_allclose(blood, absorbed(1.5, 0.2, times[:, None] - [0, 2]) @ [5, 3], 1e-8)
    assert_allclose(gut[[0, 2]], [5, 3 + 5 * np.exp(-3)], 1e-8)


def test_a_brief_infusion_is_found_and_its_ends_have_gradients():
    times = np.array([1.0, 60, 70])

    def solve(p):
        def f(t, y):
            return np.where(t < p[0], 0, np.where((t >= p[0]) & (t - p[0] < p[1]), 4, 0)) - p[2] * y

        return cr.ode(f, 0, times, **TIGHT)

    assert_matches(
        solve,
        lambda p: (times > 1) * 4 / p[2] * np.expm1(p[2] * p[1]) * np.exp(-p[2] * (times - p[0])),
        [50, 0.01, 0.1],
    )


def _daily(p, end=100):
    return np.sum(np.expm1(p[1] * p[0]) / p[1] * np.exp(p[1] * (np.arange(7, end, 24) - end)))


RAIN = Expr(constant(np.bincount([617], [3.0], 1000)))
#: The slope of a state that starts at 0, a time, the state then, and the parameters.
PULSES = {
    "daily": (lambda t, y, p: ((t - 7) % 24 < p[0]) - p[1] * y, 100, _daily, [0.01, 0.02]),
    "by day": (lambda t, y, p: p[0] * RAIN[t.astype(int)], 999, lambda p: 3 * p[0], [2]),
    "crest": (lambda t, y, p: 1.0 * (np.sin(t) > p[0]), 60, lambda p: 20 * np.arccos(p[0]), [0.99]),
    "bell": (
        lambda t, y, p: np.exp(-(((t - p[0]) / p[1]) ** 2)), 1e4, lambda p: p[1] * np.pi**0.5,
        [6300, 0.5],
    ),
    "log-normal": (
        lambda t, y, p: np.exp(-((np.log((t + 1) / p[0]) / p[1]) ** 2)) / (t + 1), 1e4,
        lambda p: p[1] * np.pi**0.5, [630, 0.002],
    ),
    "bell in a root": (
        lambda t, y, p: np.exp(-(((np.sqrt(t + 1) - p[0]) / p[1]) ** 2)), 1e4,
        lambda p: 2 * p[0] * p[1] * np.pi**0.5, [70, 0.01],
    ),
    "gamma": (
        lambda t, y, p: np.exp(1e4 * (np.log((t + 1) / p[0]) + 1 - (t + 1) / p[0])), 1e4,
        lambda p: p[0] * np.exp(1e4 + gammaln(1e4) - 1e4 * np.log(1e4)), [630],
    ),
    "bell in a square": (
        lambda t, y, p: 2 * t * np.exp(-(((t * t - p[0]) / p[1]) ** 2)), 300,
        lambda p: p[1] * np.pi**0.5, [4000, 10],
    ),
    "two Hill curves": (
        lambda t, y, p: 1 / (1 + (t / p[1]) ** 400) - 1 / (1 + (t / p[0]) ** 400) + 1e-3, 140,
        lambda p: 0.14 + (p[1] - p[0]) / np.sinc(1 / 400), [63, 63.2],
    ),
    "two sigmoids": (
        lambda t, y, p: 1 / (1 + np.exp(20 * (p[0] - t))) - 1 / (1 + np.exp(20 * (p[1] - t))),
        30, lambda p: p[1] - p[0], [21, 21.5],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", PULSES)
def test_brief_inputs_are_not_stepped_over(name):
    f, end, exact, point = PULSES[name]
    assert_matches(
        lambda p: cr.ode(lambda t, y: f(t, y, p), 0, [end], **TIGHT),
        lambda p: np.array([exact(p)]),
        point,
        step=1e-6 if name == "crest" else 1e-5,
    )


def test_a_state_at_rest_still_has_the_right_gradient():
    times = np.array([5.0, 40])
    x = variable("x", ())
    solved = cr.ode(lambda t, y: Expr(x) * np.cos(t), 0, times, **TIGHT)
    assert_allclose(evaluate(gradient(solved.node, [x])[0], {x: 0.0}), np.sin(times).sum(), 1e-6)


def test_a_power_of_an_empty_compartment():
    times = np.array([1.0, 4])
    assert_matches(
        lambda p: cr.ode(lambda t, y: [1, p[1] * y[0] ** p[0]], [0, 0], times, **TIGHT)[:, 1],
        lambda p: p[1] * times ** (p[0] + 1) / (p[0] + 1),
        [0.7, 2],
    )


def test_tiny_states_are_solved_as_well_as_large_ones():
    assert_allclose(cr.ode(lambda t, y: -y, 1e-15, [1, 5]), 1e-15 * np.exp([-1, -5]), 1e-3)


def test_subjects_are_solved_apart():
    doses, times = np.array([1.0, 2, 3]), np.array([0.5, 2, 6])
    point, own = [1.5, 1.1, 0.7, 0.2], times[:, None] + np.arange(3)
    who, when = np.array([2, 2, 0, 1, 1, 2]), np.array([1, 3, 2, 5, 4, 0.5])

    def rows(p):
        return lambda t, y: np.stack([-p[:3] * y[:, 0], p[:3] * y[:, 0] - p[3] * y[:, 1]], axis=1)

    assert_matches(
        lambda p: cr.ode(rows(p), np.outer(doses, [1, 0]), times, **TIGHT)[..., 1],
        lambda p: doses * absorbed(p[:3], p[3], times[:, None]),
        point,
    )
    assert_matches(
        lambda p: cr.ode(oral(p[:3], p[3]), [0, 0], own, jumps=[(doses / 9, [doses, 0])], **TIGHT)[
            :, 1
        ],
        lambda p: doses * absorbed(p[:3], p[3], own - doses / 9),
        point,
    )
    assert_matches(
        lambda p: cr.ode(oral(p[:3], p[3]), [doses, 0], when, subject=who, **TIGHT)[:, 1],
        lambda p: doses[who] * absorbed(p[who], p[3], when),
        point,
    )


def test_entries_that_interact_are_solved_together():
    times = np.array([1.0, 2])

    def mixing(p):
        return lambda t, y: p[0] * (y.mean() - y) - p[1:] * y

    assert_matches(
        lambda p: cr.ode(mixing(p), np.arange(1.0, 4), times, **TIGHT),
        lambda p: scipys(mixing(p), np.arange(1.0, 4), times),
        [0.5, 0.1, 0.2, 0.3],
    )


def test_a_failed_solve_gives_nan_from_there_on_and_is_counted():
    x = variable("x", ())
    solved = cr.ode(lambda t, y: y * y, Expr(x), [0.25, 0.75]).node
    with counting_failures() as counters:
        [values] = evaluate_batch([solved], {x: np.array([1.0, 2, np.nan])}, 3)
    assert_allclose(values, [[4 / 3, 4], [4, np.nan], [np.nan, np.nan]], 1e-4)
    assert sum(counters).tolist() == [2, 0]


def test_second_derivatives():
    x = variable("x", ())
    solved = cr.ode(lambda t, y: -Expr(x) * y, 1.0, [2.0], **TIGHT).node
    [second] = gradient(gradient(solved, [x])[0], [x])
    assert_allclose(Kernel([x], second, [])(np.array([0.3]))[0], 4 * np.exp(-0.6), 1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, -2]}, r"times\[1\] = -2"),
        ({"times": [1, np.nan]}, r"times\[1\] = nan"),
        ({"f": lambda t, y: [1, 2, 3]}, r"returns shape \(3,\)"),
        ({"f": lambda t, y: y * y * 9, "y0": 1}, "could not be solved"),
        ({"rtol": 0}, "rtol must"),
        ({"atol": -1}, "atol must"),
        ({"jumps": [(1, 100)]}, "an amount for each compartment"),
        ({"jumps": ([1, 2], [100, 0])}, "an amount for each compartment"),
        ({"jumps": (1, 2)}, "two jumps, or"),
        ({"jumps": [(-1, [1, 0])]}, "one is -1"),
        ({"jumps": [(1, [1, 0, 0])]}, "cannot be added"),
        ({"subject": [0, 1]}, "do not interact"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(cr.CredoError, match=message):
        cr.ode(**{"f": oral(1, 2), "y0": [1, 0], "times": [1, 2]} | options)
