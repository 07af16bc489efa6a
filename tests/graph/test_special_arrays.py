import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import credo as cr
from credo.graph.evaluate import NUMPY

EDGES = [0.0, -0.0, 1, 2, -1, -2.5, 1e-305, 36.5, -36.5, 40, -40, 1e200, -1e200, 1e308]
POINTS = np.array(
    [*EDGES, np.inf, -np.inf, np.nan, *np.linspace(-38, 38, 300), *np.logspace(-300, 300, 50)]
)


@pytest.mark.parametrize(
    ("ours", "theirs", "atol"),
    [(cr.math.lgamma, special.gammaln, 2e-15), (cr.math.log_ndtr, special.log_ndtr, 1e-305)],
)
def test_every_size_agrees_with_scipy(ours, theirs, atol):
    for found in ([ours(x) for x in POINTS], ours(POINTS), ours(np.tile(POINTS, (50, 1)))[0]):
        assert_allclose(found, theirs(POINTS), rtol=5e-13, atol=atol)
    assert ours(np.ones((0, 2))).shape == (0, 2)


def test_a_small_sampled_fit_loads_no_scipy():
    script = """
import sys, credo as cr
m = cr.Model()
rate = m.param("rate", cr.Gamma(2.5, m.param("b", cr.HalfNormal(1))))
u = m.param("u", cr.Truncated(cr.Normal(0, 1), lower=-1), shape=3)
m.observe("y", cr.Poisson(rate + u**2), [1, 4, 2])
str(cr.fit(m, "nuts", rewrite=False, seed=1))
assert "scipy.special" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)


@pytest.mark.parametrize("name", ["betaincinv", "betainccinv", "gammaincinv", "gammainccinv"])
def test_single_quantiles_agree_with_scipy(name):
    rng, count = np.random.default_rng(0), 1 + name.startswith("beta")
    shapes = np.exp(rng.uniform(np.log(0.25), np.log(1000), (count, 600)))
    shapes[:, :200] = rng.choice([0.25, 1, 1000], (count, 200))
    shares = rng.choice([1e-6, 1e-3, 0.025, 0.3, 0.5, 0.6, 0.975, 1 - 1e-6], 600)
    ours = [getattr(NUMPY.special, name)(*row) for row in zip(*shapes, shares, strict=True)]
    assert_allclose(ours, getattr(special, name)(*shapes, shares), rtol=2e-11)


@pytest.mark.parametrize(
    "outcome",
    [
        "cr.Binomial(12, m.param('p', cr.Beta(2, 3))), 9",
        "cr.Poisson(m.param('r', cr.Gamma(2, 1))), [1, 0, 3]",
    ],
)
def test_a_conjugate_summary_loads_no_scipy(outcome):
    script = f"""
import sys, credo as cr
m = cr.Model()
m.observe("y", {outcome})
print(cr.fit(m))
assert "scipy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
