"""A mean that fits every row leaves a pole at zero noise, whichever route is taken."""

import numpy as np
import pytest

import credo as cr
from credo.planner.propriety.noise import check_noise

X = np.linspace(-1, 2, 90)
GROUP = np.arange(90) % 30


def line(coefficients, noise, y=1 + 2 * X, family=cr.Normal):
    m = cr.Model()
    mean = m.param("a", coefficients) + m.param("b", coefficients) * X
    m.observe("y", family(mean, m.param("s", noise)), y)
    return m


@pytest.mark.parametrize("prior", [cr.Flat(), cr.Normal(0, 5), cr.Laplace(0, 5), cr.Uniform(0, 9)])
@pytest.mark.parametrize(
    "how", [{}, {"rewrite": False}, {"method": "nuts"}, {"method": "vi"}, {"method": "laplace"}]
)
def test_every_route_refuses(prior, how):
    with pytest.raises(cr.ImproperPosteriorError, match="'s'"):
        cr.fit(line(prior, cr.HalfCauchy(1)), **how)


@pytest.mark.parametrize(
    "model",
    [
        line(cr.Normal(0, 5), cr.Exponential(1), np.exp(1 + 2 * X), cr.LogNormal),
        line(cr.Normal(0, 5), cr.HalfNormal(1), family=lambda mu, s: cr.StudentT(4, mu, s)),
        line(cr.Normal(0, 5), cr.Gamma(1, 1), family=lambda mu, t: cr.Normal(mu, t**0.5)),
        line(cr.Normal(0, 5), cr.Gamma(87, 1)),
        line(cr.Normal(0, 5), cr.HalfNormal(1), np.where(X > 1, np.nan, X)),
    ],
)
def test_other_families_and_priors(model):
    with pytest.raises(cr.ImproperPosteriorError, match=r"'s' goes to 0.*exactly"):
        check_noise(model.joint)


def test_one_spare_row_is_enough():
    """The mass then grows only as the log of the noise, so most draws would look harmless."""
    m, x = cr.Model(), np.array([0.0013, -0.0004, 0.0007])
    mean = m.param("a", cr.Flat()) + m.param("b", cr.Flat()) * x
    m.observe("y", cr.Normal(mean, m.param("s", cr.HalfCauchy(1))), 1 + 0.3 * x)
    with pytest.raises(cr.ImproperPosteriorError, match="'s' goes to 0"):
        cr.fit(m)


def test_group_effects():
    m = cr.Model()
    effects = m.param("a", cr.Normal(0, m.param("tau", cr.HalfNormal(1))), shape=30)
    m.observe("y", cr.Normal(effects[GROUP], m.param("s", cr.HalfNormal(1))), np.sin(GROUP))
    with pytest.raises(cr.ImproperPosteriorError, match="'s' goes to 0"):
        check_noise(m.joint)


@pytest.mark.parametrize(
    "model",
    [
        line(cr.Normal(0, 5), cr.LogNormal(0, 1)),
        line(cr.Normal(0, 5), cr.InverseGamma(1, 1)),
        line(cr.Normal(0, 5), cr.Uniform(0.1, 1)),
        line(cr.Normal(0, 5), cr.Gamma(89, 1)),  # It vanishes faster than the pole of 88 grows.
        line(cr.Normal(0, 5), cr.Gamma(1, 1), family=lambda mu, t: cr.Normal(mu, t**-0.5)),
        line(cr.Normal(0, 5), cr.HalfNormal(1), family=lambda mu, s: cr.Normal(mu, s + 0.1)),
        line(cr.Normal(0, 5), cr.HalfNormal(1), np.where(X > 1.99, 0.0, X)),  # But for one row.
    ],
)
def test_proper_ones_pass_without_a_word(model):
    assert check_noise(model.joint) == ()


def test_a_fit_that_the_priors_rule_out_is_not_refused():
    (caution,) = check_noise(line(cr.Uniform(-1, 0), cr.HalfNormal(1)).joint)
    assert "can fit it exactly" in caution


def test_quadrature_sees_an_exact_fit_that_is_not_linear():
    m = cr.Model()
    curve = np.exp(m.param("k", cr.Normal(0, 1)) * X)
    m.observe("y", cr.Normal(curve, m.param("s", cr.HalfNormal(1))), np.exp(0.7 * X))
    with pytest.raises(cr.ImproperPosteriorError, match="'s'"):
        cr.fit(m, "quadrature")


def test_noise_that_grows_with_the_mean_is_no_exact_fit():
    size, ratios = 10.0 ** np.arange(-10, 11), 1 + 0.1 * np.sin(np.arange(21))

    def fitted(unit):
        m = cr.Model()
        a, s = m.param("a", cr.Normal(0, 3)), m.param("s", cr.HalfNormal(1))
        m.observe("y", cr.Normal(a * unit, s * unit), ratios * unit)
        return cr.fit(m, "quadrature")["s"].mean()

    assert fitted(size) == pytest.approx(fitted(np.ones(21)), rel=1e-6)


def test_a_wild_outlier_is_no_exact_fit():
    def fitted(outlier):
        m = cr.Model()
        a, s = m.param("a", cr.Normal(0, 3)), m.param("s", cr.HalfNormal(1))
        m.observe("y", cr.Cauchy(a, s), np.append(X, outlier))
        return cr.fit(m, "quadrature")["s"].mean()

    assert fitted(1e20) == pytest.approx(fitted(1e9), rel=1e-6)


def test_an_outcome_is_checked_whatever_its_name():
    m = cr.Model()
    mean = m.param("a", cr.Normal(0, 5)) + m.param("b", cr.Normal(0, 5)) * X
    m.observe("y (reduced)", cr.Normal(mean, m.param("s", cr.HalfNormal(1))), 1 + 2 * X)
    with pytest.raises(cr.ImproperPosteriorError, match="'s' goes to 0"):
        check_noise(m.joint)
