import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import credo as cr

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
