"""Crossed and spatial effects, integrated out by Laplace's method with a sparse factor."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import credo as cr
from credo.engines.optimise.laplace import SparseLaplace
from credo.inference.estimates.marginal import MarginalSearch
from credo.inference.estimates.point import marginal_likelihood

RNG = np.random.default_rng(0)
PERSON, ITEM = np.indices((20, 12)).reshape(2, -1)
COUNTS = RNG.poisson(
    np.exp(1 + 0.6 * RNG.normal(size=20)[PERSON] + 0.4 * RNG.normal(size=12)[ITEM])
)
RING = np.roll(np.eye(12), 1, axis=0) + np.roll(np.eye(12), -1, axis=0)


def crossed(prior, counts=COUNTS):
    m = cr.Model()
    level = m.param("level", cr.Normal(0, 5))
    s, t = (m.param(name, cr.HalfNormal(1)) for name in "st")
    u, v = m.param("u", cr.Normal(0, s), shape=20), m.param("v", prior(t), shape=12)
    m.observe("y", cr.Poisson(np.exp(level + u[PERSON] + v[ITEM])), counts)
    return m


def dense_laplace(level, s, t, root):
    """Up to a constant, for item effects t root z."""
    design = np.hstack([s * np.eye(20)[PERSON], t * root[ITEM]])
    z = np.zeros(design.shape[1])
    for _ in range(40):
        rates = np.exp(level + design @ z)
        hessian = design.T * rates @ design + np.eye(len(z))
        z += np.linalg.solve(hessian, design.T @ (COUNTS - rates) - z)
    return COUNTS @ np.log(rates) - rates.sum() - (z @ z + np.linalg.slogdet(hessian)[1]) / 2


def ring_root():
    values, vectors = np.linalg.eigh(2 * np.eye(12) - RING)
    return vectors[:, 1:] / np.sqrt(values[1:])


@pytest.mark.parametrize(
    ("prior", "root"),
    [(lambda t: cr.Normal(0, t), np.eye(12)), (lambda t: cr.ICAR(RING, t), ring_root())],
)
def test_the_maximum_is_that_of_dense_algebra(prior, root):
    joint = marginal_likelihood(crossed(prior).joint, ["level", "s", "t"]).joint
    search = MarginalSearch(joint, ["u", "v"], {})
    assert isinstance(search._objective, SparseLaplace)
    search.maximise()
    expected = optimize.minimize(lambda x: -dense_laplace(*x, root), [1.0, 0.5, 0.5]).x
    found = search.estimate("")
    assert_allclose([found[name] for name in ("level", "s", "t")], expected, atol=1e-4)


def test_mle_takes_crossed_effects_and_checks_them_by_sampling():
    found = cr.mle(crossed(lambda t: cr.Normal(0, t)))
    assert "by sampling" in str(found)
    expected = optimize.minimize(lambda x: -dense_laplace(*x, np.eye(12)), [1.0, 0.5, 0.5])
    errors = np.sqrt(np.diag(expected.hess_inv))
    assert (abs([found[name] for name in ("level", "s", "t")] - expected.x) < 0.2 * errors).all()


@pytest.mark.parametrize("prior", [lambda t: cr.Normal(0, t), lambda t: cr.ICAR(RING, t)])
def test_the_laplace_route_is_near_the_posterior_and_bounds_its_evidence(prior):
    m = crossed(prior, 10 * COUNTS + 5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cr.InferenceWarning)
        post = cr.fit(m, "laplace", seed=1)
    exact = cr.fit(m, seed=1)
    assert "sparse Cholesky" in post.explain()
    for name in ("level", "s", "u", "v"):
        assert (abs(post[name].mean() - exact[name].mean()) < 0.5 * exact[name].std()).all()
    assert post.elbo().value < exact.log_evidence().value
