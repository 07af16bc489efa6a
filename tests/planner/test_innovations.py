import numpy as np
import pytest
from numpy.testing import assert_allclose

import credo as cr
from credo.graph import evaluate
from credo.planner import Plan
from credo.planner.reparam import as_innovations
from credo.results.restore import restore

PRIORS = {
    "walk": (lambda s: cr.GaussianRandomWalk(0.2, s, init_dist=cr.Laplace(1, 2)), 5),
    "walks": (lambda s: cr.GaussianRandomWalk(0, s * np.array([1, 3])), (2, 4)),
    "autoregression": (
        lambda s: cr.Recurrent(lambda c: cr.Normal(c / 2, s), lambda c, y: y, 1.0),
        5,
    ),
    "volatile series": (
        lambda s: cr.Recurrent(
            lambda c: cr.StudentT(4, mu=0, sigma=np.sqrt(c)), lambda c, y: s + c / 3 + y**2, s
        ),
        (2, 3),
    ),
    "vector series": (
        lambda s: cr.Recurrent(lambda c: cr.Normal(c[::-1], s), lambda c, y: y, np.array([1.0, 2])),
        (3, 2),
    ),
    "above": (lambda s: cr.Truncated(cr.Normal(0.3, s), lower=0), 3),
    "below": (lambda s: cr.Truncated(cr.Cauchy(0.3, s), upper=[0, 1, 2]), 3),
    "between": (lambda s: cr.Truncated(cr.Normal(0.3, s), 0, 1), 3),
}


@pytest.mark.parametrize("name", PRIORS)
def test_the_noise_has_the_density_as_written_times_its_jacobian(name):
    (prior, shape), m = PRIORS[name], cr.Model()
    x = m.param("x", prior(m.param("s", cr.HalfNormal(1))), shape=shape)
    m.observe("y", cr.Normal(x, 2), np.ones(shape))
    plan = as_innovations(Plan(m.joint))
    scale, noise = (unknown.node for unknown in plan.joint.unknowns)

    def values(z):
        given = {scale: np.full(len(z), 0.7), noise: z.reshape(len(z), *noise.shape)}
        return restore(plan, given, len(z), None)[x.node].reshape(len(z), -1)

    z, h = np.random.default_rng(0).normal(size=noise.size), 1e-6 * np.eye(noise.size)
    log_jacobian = np.linalg.slogdet((values(z + h) - values(z - h)) / 2e-6)[1]
    as_written = m.log_density({"s": 0.7, "x": values(z[None]).reshape(shape)})
    found = evaluate(plan.joint.log_density(), {scale: np.array(0.7), noise: z.reshape(shape)})
    assert_allclose(found, as_written + log_jacobian, rtol=1e-7)


def test_a_series_of_another_family_and_a_known_scale_are_left_alone():
    m = cr.Model()
    m.param("x", cr.Recurrent(lambda c: cr.Gamma(2, c), lambda c, y: y, 1.0), shape=3)
    m.param("u", cr.Truncated(cr.Normal(m.param("mu", cr.Normal(0, 1)), 1), lower=0), shape=3)
    assert as_innovations(Plan(m.joint)) is None
