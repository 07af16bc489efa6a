import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import credo as cr

COUNTS = cr.ExponentialFamily(
    lambda k: k, np.exp, lambda k: -cr.math.lgamma(k + 1), support=(0, None), discrete=True
)


@pytest.mark.parametrize(
    ("q", "p"),
    [
        (cr.Normal(1, 2), cr.Normal(-1, 0.7)),
        (cr.LogNormal(1, 0.4), cr.LogNormal(0, 0.7)),
        (cr.HalfNormal(2), cr.HalfNormal(0.7)),
        (cr.Gamma(2.5, 3), cr.Gamma(14, 2)),
        (cr.Exponential(3), cr.ChiSquared(5)),
        (cr.InverseGamma(4.5, 3), cr.InverseGamma(2, 5)),
        (cr.Beta(2.5, 3), cr.Beta(14, 2)),
        (cr.Bernoulli(0.2), cr.Bernoulli(logit_p=800)),
        (cr.Binomial(7, 0.2), cr.Binomial(7, 0.6)),
        (cr.Binomial(7, 0.2), cr.Binomial(9, 0.6)),
        (cr.Categorical([0.2, 0.8, 0]), cr.Categorical([0.5, 0.1, 0.4])),
        (cr.Poisson(2.5), cr.Poisson(7)),
        (cr.Geometric(0.4), cr.Geometric(0.1)),
        (COUNTS(0.5), COUNTS(1.7)),
        (cr.Poisson(2.5), cr.NegativeBinomial(3, 2)),
        (cr.Normal(1, 2), cr.StudentT(3)),
        (cr.Laplace(1, 2), cr.Normal(0, 3)),
        (cr.Uniform(1, 2), cr.Weibull(2, 3)),
    ],
)
def test_against_the_definition(q, p):
    def term(x):
        return q.pdf(x) * (q.log_density(x) - p.log_density(x)) if q.pdf(x) else 0.0

    if q.support.discrete:
        expected = sum(map(term, range(80)))
    else:
        edges = q.quantile([0, 0.5, 1])
        expected = sum(integrate.quad(term, *edges[at : at + 2])[0] for at in (0, 1))
    assert_allclose(cr.kl_divergence(q, p), expected, rtol=1e-7)


def test_vectors():
    a, b, shift = (
        np.array([[2, 0.6], [0.6, 1]]),
        np.array([[1, -0.3], [-0.3, 3]]),
        np.array([1, -2]),
    )
    ratio = np.linalg.solve(b, a)
    expected = (
        np.trace(ratio) - 2 + shift @ np.linalg.solve(b, shift) - np.log(np.linalg.det(ratio))
    )
    assert_allclose(cr.kl_divergence(cr.MvNormal(shift, a), cr.MvNormal(0, b)), expected / 2)

    q, c = cr.Dirichlet([2, 3, 0.5]), np.array([1, 7, 4])
    logs = special.digamma(q.a) - special.digamma(5.5)
    cross = special.gammaln(12) - special.gammaln(c).sum() + (c - 1) @ logs
    assert_allclose(cr.kl_divergence(q, cr.Dirichlet(c)), -q.entropy() - cross)

    q, p = cr.Multinomial(4, [0.3, 0.7]), cr.Multinomial(4, [0.9, 0.1])
    k = np.array([[n, 4 - n] for n in range(5)])
    assert_allclose(cr.kl_divergence(q, p), special.rel_entr(q.pdf(k), p.pdf(k)).sum())


@pytest.mark.parametrize(
    ("q", "p"),
    [
        (cr.Normal(50, 1), cr.Gamma(2, 1)),
        (cr.Uniform(0, 2), cr.Uniform(0, 1)),
        (cr.Poisson(1), cr.Binomial(1000, 0.001)),
        (cr.Poisson(1), cr.Poisson(0)),
        (cr.Bernoulli(0.5), cr.Bernoulli(1)),
        (cr.Cauchy(0, 1), cr.Normal()),
        (cr.Exponential(1), cr.InverseGamma(2, 1)),
    ],
)
def test_infinite(q, p):
    assert cr.kl_divergence(q, p) == np.inf


def test_batches_and_refusals():
    found = cr.kl_divergence(cr.Uniform(0, [1, 2, 8]), cr.Uniform(0, 4))
    assert_allclose(found, [np.log(4), np.log(2), np.inf])
    for q, p in [(cr.Poisson(1), cr.Normal()), (cr.Normal(), cr.Flat()), (1.0, cr.Normal())]:
        with pytest.raises(cr.ModelError):
            cr.kl_divergence(q, p)


def test_independent_normals_beside_a_multivariate_one():
    full = cr.MvNormal([1.0, 2.0], cov=[[2.0, 0.5], [0.5, 1.0]])
    for sigma in (3.0, np.array([1.0, 3.0])):
        apart, joined = cr.Normal(0, sigma), cr.MvNormal([0, 0], cov=np.eye(2) * sigma**2)
        assert_allclose(cr.kl_divergence(full, apart), cr.kl_divergence(full, joined))
        assert_allclose(cr.kl_divergence(apart, full), cr.kl_divergence(joined, full))


def test_wisharts():
    a, b = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([[1.0, -0.3], [-0.3, 3.0]])
    q, p = stats.wishart(4, a), stats.wishart(6.5, b)
    cross = p.logpdf(q.rvs(4000, random_state=0).T)
    found = cr.kl_divergence(cr.Wishart(4, a), cr.Wishart(6.5, b))
    assert abs(found + q.entropy() + cross.mean()) < 4 * cross.std() / np.sqrt(len(cross))


@pytest.mark.parametrize("shape", [0.01, 0.1, 0.5])
def test_mass_that_crowds_an_end(shape):
    found = cr.kl_divergence(cr.Beta(shape, shape), cr.Uniform(0, 1))
    assert_allclose(found, -stats.beta(shape, shape).entropy(), rtol=1e-7)
