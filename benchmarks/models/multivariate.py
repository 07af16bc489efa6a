"""posteriordb's mixture and Gaussian process."""

import numpy as np

import credo as cr
from benchmarks.models.registry import posterior


@posterior("low_dim_gauss_mix-low_dim_gauss_mix")
def low_dim_gauss_mix(d):
    m = cr.Model()
    mu = m.param("mu", cr.Ordered(cr.Normal(0, 2)), shape=2)
    sigma = m.param("sigma", cr.HalfNormal(2), shape=2)
    theta = m.param("theta", cr.Beta(5, 5))
    m.observe("y", cr.Mixture([theta, 1 - theta], cr.Normal(mu, sigma)), d["y"])
    return m


@posterior("gp_pois_regr-gp_pois_regr")
def gp_pois_regr(d):
    m = cr.Model()
    rho = m.param("rho", cr.Gamma(25, 4))
    alpha = m.param("alpha", cr.HalfNormal(2))
    f_tilde = m.param("f_tilde", cr.Normal(0, 1), shape=d["N"])
    squares = np.subtract.outer(d["x"], d["x"]) ** 2
    cov = alpha**2 * np.exp(-0.5 * squares / rho**2) + 1e-10 * np.eye(d["N"])
    f = m.derive("f", np.linalg.cholesky(cov) @ f_tilde)
    m.observe("k", cr.Poisson(np.exp(f)), d["k"])
    return m
