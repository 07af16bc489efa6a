"""A change of units, however extreme, changes every answer by just that unit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr

SCALARS = {
    "Normal": lambda s: cr.Normal(s, 2 * s),
    "StudentT": lambda s: cr.StudentT(5, mu=s, sigma=2 * s),
    "Cauchy": lambda s: cr.Cauchy(s, 2 * s),
    "Laplace": lambda s: cr.Laplace(s, 2 * s),
    "Logistic": lambda s: cr.Logistic(s, 2 * s),
    "SkewNormal": lambda s: cr.SkewNormal(3, s, 2 * s),
    "HalfNormal": lambda s: cr.HalfNormal(2 * s),
    "HalfStudentT": lambda s: cr.HalfStudentT(5, 2 * s),
    "HalfCauchy": lambda s: cr.HalfCauchy(2 * s),
    "Exponential": lambda s: cr.Exponential(2 / s),
    "Gamma": lambda s: cr.Gamma(5, 2 / s),
    "Gamma by moments": lambda s: cr.Gamma(mu=3 * s, sigma=s),
    "InverseGamma": lambda s: cr.InverseGamma(5, 2 * s),
    "InverseGamma by moments": lambda s: cr.InverseGamma(mu=3 * s, sigma=s),
    "LogNormal": lambda s: cr.LogNormal(np.log(s), 0.4),
    "Weibull": lambda s: cr.Weibull(3, 2 * s),
    "Pareto": lambda s: cr.Pareto(5, 2 * s),
    "Uniform": lambda s: cr.Uniform(-s, 2 * s),
    "Truncated": lambda s: cr.Truncated(cr.Normal(s, 2 * s), 0.5 * s, 3 * s),
    "Truncated below": lambda s: cr.Truncated(cr.Normal(s, 2 * s), 0.5 * s),
    "Mixture": lambda s: cr.Mixture([0.3, 0.7], cr.Normal([-s, 2 * s], s)),
    "Hurdle": lambda s: cr.HurdleGamma(0.95, 5, 2 / s),
}
CHOL = np.array([[2.0, 0.0], [1.0, 3.0]])
VECTORS = {
    "MvNormal": (lambda s: cr.MvNormal([s, -s], chol=s * CHOL), 2),
    "MvStudentT": (lambda s: cr.MvStudentT(5, mu=[s, -s], chol=s * CHOL), 2),
    "ZeroSumNormal": (lambda s: cr.ZeroSumNormal(s, shape=3), 2),
    "GaussianRandomWalk": (
        lambda s: cr.GaussianRandomWalk(s, s, init_dist=cr.Normal(0, 2 * s), steps=2),
        3,
    ),
}
extremes = pytest.mark.parametrize("unit", [1e-300, 1e300])


def check_values(scaled, plain, unit, freedom):
    x = plain.sample(4, seed=1)
    assert_allclose(scaled.sample(4, seed=1) / unit, x, rtol=1e-8)
    x = x if x.ndim > 1 else x[x != 0]  # An atom has no unit.
    logs = scaled.log_density(x * unit) + freedom * np.log(unit)
    assert_allclose(logs, plain.log_density(x), rtol=1e-8, atol=1e-9)
    assert_allclose(scaled.mean() / unit, plain.mean(), rtol=1e-7)
    assert_allclose(scaled.std() / unit, np.sqrt(plain.var()), rtol=1e-7)


@extremes
@pytest.mark.parametrize("name", SCALARS)
def test_single_numbers(name, unit):
    scaled, plain = SCALARS[name](unit), SCALARS[name](1.0)
    check_values(scaled, plain, unit, 1)
    levels = np.array([0.1, 0.5, 0.999])
    x = plain.quantile(levels)
    assert_allclose(scaled.quantile(levels) / unit, x, rtol=1e-8)
    assert_allclose(scaled.cdf(x * unit), levels, rtol=1e-8)
    assert_allclose(scaled.log_sf(x * unit), np.log1p(-levels), rtol=1e-8)
    if name != "Hurdle":
        assert_allclose(scaled.mode() / unit, plain.mode(), rtol=1e-5)
        assert_allclose(scaled.entropy() - np.log(unit), plain.entropy(), atol=1e-5)


@extremes
@pytest.mark.parametrize("name", VECTORS)
def test_vectors(name, unit):
    make, freedom = VECTORS[name]
    check_values(make(unit), make(1.0), unit, freedom)


def test_the_complement_of_a_logistic_keeps_its_digits():
    m = cr.Model()
    m.factor("f", (1 - cr.math.expit(m.param("a", cr.Flat()))) ** 0.05)
    assert m.log_density({"a": 100}) == pytest.approx(np.exp(-5))
