import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from credo.numerics import Diverges, tabulate, tabulate_pair
from credo.numerics.roots import crossing

INF = np.inf
CURVES = {
    "normal": (stats.norm(2, 3), -INF, INF, 2),
    "far and narrow": (stats.norm(-7e8, 30), -INF, INF, -7e8),
    "tiny": (stats.norm(3e-9, 1e-10), -INF, INF, 3e-9),
    "huge": (stats.norm(6e23, 1e20), -INF, INF, 6e23),
    "barely has a variance": (stats.t(2.01, 1), -INF, INF, 1),
    "kink": (stats.laplace(0.3), -INF, INF, 0.3),
    "cliff": (stats.expon(740), -INF, INF, 740),
    "pole inside": (stats.dgamma(0.5, 3), -INF, INF, 3),
    "pole at the bound": (stats.gamma(0.05), 0, INF, 0),
    "flat at the bound": (stats.halfnorm(0, 2), 0, INF, 0),
    "pole at the upper bound": (stats.beta(3, 0.5), 0, 1, 1),
    "only an upper bound": (stats.weibull_max(3, 5), -INF, 5, 5 - (2 / 3) ** (1 / 3)),
    "wide on a log scale": (stats.lognorm(4), 0, INF, np.exp(-16)),
    "heavy": (stats.invgamma(2.5), 0, INF, 1 / 3.5),
}


@pytest.mark.parametrize("case", CURVES)
def test_a_curve_matches_scipy_without_hints(case):
    law, lower, upper, mode = CURVES[case]
    curve = tabulate(lambda x: law.logpdf(x) - 1234.5, lower, upper)
    q = np.array([1e-5, 0.02, 0.3, 0.7, 0.999])
    x = law.ppf(q)
    assert abs(curve.log_integral + 1234.5) < 1e-7
    assert curve.error < 1e-7
    assert_allclose([curve.mean(), curve.var()], law.stats(), rtol=1e-7)
    assert_allclose(curve.quantile(q), x, rtol=1e-6)
    assert_allclose(curve.cdf(x), q, rtol=1e-6)
    assert_allclose(curve.log_density(x), law.logpdf(x), atol=1e-6)
    assert_allclose(curve.mode(), mode, rtol=1e-6)


def test_moments_that_do_not_exist():
    def moments(law, lower=-INF):
        curve = tabulate(law.logpdf, lower)
        return [curve.mean(), curve.var()]

    assert_allclose(moments(stats.cauchy(3)), [np.nan, INF])
    assert_allclose(moments(stats.t(2, 1)), [1, INF])
    assert_allclose(moments(stats.halfcauchy(), 0), [INF, INF])
    assert_allclose(moments(stats.pareto(1.05), 1), [21, INF], rtol=1e-6)


def test_expectations_diverge_when_the_function_outgrows_the_tail():
    assert_allclose(tabulate(stats.norm(1, 5).logpdf).expect(np.exp), np.exp(13.5), rtol=1e-7)
    assert tabulate(stats.t(30).logpdf).expect(np.exp) == INF
    assert np.isnan(tabulate(stats.norm().logpdf).expect(lambda x: 1 / x))
    assert np.isnan(tabulate(stats.norm().logpdf).expect(np.log))


def test_an_expectation_finds_every_stretch_of_each_sign():
    q, p = stats.norm(1, 2), stats.t(3)

    def log_ratio(x):
        return q.logpdf(x) - p.logpdf(x)

    assert_allclose(tabulate(q.logpdf).expect(log_ratio), q.expect(log_ratio, lb=-40, ub=40))
    root = tabulate(stats.norm().logpdf).expect(lambda x: np.where(x >= 0, abs(x) ** -0.5, 0))
    assert_allclose(root, stats.chi(1).expect(lambda x: x**-0.5) / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("log_f", "lower", "direction"),
    [
        (lambda x: 0 * x, -INF, r"-infinity or \+infinity"),
        (lambda x: -np.logaddexp(0, -x), -INF, r"towards \+infinity"),
        (lambda x: -np.log(x) - x, 0, "towards 0"),
        (lambda x: -np.log1p(x), 0, r"towards \+infinity"),
        (lambda x: np.logaddexp(-x * x, -200), -INF, "infinity"),
    ],
)
def test_a_tail_that_does_not_decay_is_named(log_f, lower, direction):
    with pytest.raises(Diverges, match=direction):
        tabulate(log_f, lower)


def test_a_pole_that_cannot_be_integrated_shows_in_the_error():
    assert tabulate(lambda x: -np.log(abs(x - 0.3)) - x * x).error > 1e-4


LOG_TAU = np.log(2 * np.pi)
PLANE, SQUARE = ((-INF, INF),) * 2, ((0, 1),) * 2
#: The log density, its bounds, its log integral, and both means and variances.
SURFACES = {
    "thin ridge": (
        lambda a, b: -0.5 * ((a - 300) ** 2 + ((b - 5 * a) / 1e-3) ** 2),
        PLANE, LOG_TAU + np.log(1e-3), [300, 1, 1500, 25 + 1e-6],
    ),
    "banana": (
        lambda a, b: -0.5 * (a * a + ((b - a * a) / 0.1) ** 2),
        PLANE, LOG_TAU + np.log(0.1), [0, 1, 1, 2.01],
    ),
    "funnel": (
        lambda a, b: -0.5 * (a * a / 9 + b * b * np.exp(-a) + a),
        PLANE, LOG_TAU + np.log(3), [0, 9, 0, np.exp(4.5)],
    ),
    "triangle": (
        lambda a, b: np.where(a + b < 1, 0.0, -INF), SQUARE, np.log(0.5), [1 / 3, 1 / 18] * 2,
    ),
    "two modes": (
        lambda a, b: np.logaddexp(-((a - 8) ** 2) - (b + 8) ** 2, -((a + 8) ** 2) - (b - 8) ** 2),
        PLANE, LOG_TAU, [0, 64.5] * 2,
    ),
    "ring": (
        lambda a, b: -0.5 * ((np.hypot(a, b) - 5) / 0.1) ** 2,
        PLANE, np.log(np.pi) + LOG_TAU / 2, [0, 12.515] * 2,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", SURFACES)
def test_a_surface_has_the_known_integral_moments_and_draws(case):
    log_f, bounds, log_integral, moments = SURFACES[case]
    pair = tabulate_pair(log_f, bounds)
    assert abs(pair.log_integral - log_integral) <= max(pair.error, 1e-12) < 1e-6
    found = [moment for curve in pair.marginals for moment in (curve.mean(), curve.var())]
    assert_allclose(found, moments, rtol=1e-6, atol=1e-7)

    draws = pair.draw(np.random.default_rng(0), 4000)
    assert stats.kstest(draws[:, 1], pair.marginals[1].cdf).pvalue > 1e-3
    # The mean log density is sensitive to a single draw that strays from a ridge.
    (points, weights), logs = pair.grid(), log_f(*draws.T)
    expected = log_f(*points[weights > 0].T) @ weights[weights > 0]
    assert abs(logs.mean() - expected) <= 4 * logs.std() / np.sqrt(len(logs))


def test_a_flat_ridge_diverges():
    with pytest.raises(Diverges):
        tabulate_pair(lambda a, b: -0.5 * (a + b - 2) ** 2)


def test_crossing_solves_smooth_and_stepped_equations_together():
    targets = np.array([1e-9, 2.0, 50.0])
    assert_allclose(crossing(lambda x: x**3 - targets, np.zeros(3), 10.0), np.cbrt(targets))
    assert_allclose(crossing(lambda x: np.floor(x) - 2.5, 0.0, 10.0), 3.0)
