"""The reference posteriors with recurrences, and the widest one."""

import numpy as np

import credo as cr
from benchmarks.models.registry import posterior


@posterior("garch-garch11")
def garch(d):
    m = cr.Model()
    mu = m.param("mu", cr.Flat())
    alpha0 = m.param("alpha0", cr.HalfFlat())
    alpha1 = m.param("alpha1", cr.Beta(1, 2))  # With the next line, flat on the triangle.
    beta1 = m.param("beta1", cr.Uniform(0, 1 - alpha1))
    series = cr.Recurrent(
        lambda variance: cr.Normal(mu, np.sqrt(variance)),
        lambda variance, y: alpha0 + alpha1 * (y - mu) ** 2 + beta1 * variance,
        d["sigma1"] ** 2,
    )
    m.observe("y", series, d["y"])
    return m


@posterior("hmm_example-hmm_example")
def hmm_example(d):
    m = cr.Model()
    rows = [m.param(f"theta{k}", cr.Dirichlet([1, 1])) for k in (1, 2)]
    mu = m.param("mu", cr.Ordered(cr.Truncated(cr.Normal([3, 10], 1), lower=0)))
    z = m.param("z", cr.MarkovChain([0.5, 0.5], rows), shape=d["N"])
    m.observe("y", cr.Normal(mu[z], 1), d["y"])
    return m


@posterior("ovarian-logistic_regression_rhs")
def ovarian(d):
    m = cr.Model()
    beta0 = m.param("beta0", cr.Normal(0, d["scale_icept"]))
    z = m.param("z", cr.Normal(0, 1), shape=d["d"])
    tau = m.param("tau", cr.HalfStudentT(d["nu_global"], sigma=2 * d["scale_global"]))
    local = tau * m.param("lambda", cr.HalfStudentT(d["nu_local"], sigma=1), shape=d["d"])
    caux = m.param("caux", cr.InverseGamma(d["slab_df"] / 2, d["slab_df"] / 2))
    beta = z * local / np.sqrt(1 + local**2 / (d["slab_scale"] ** 2 * caux))
    m.observe("y", cr.Bernoulli(logit_p=beta0 + d["x"] @ beta), d["y"])
    return m
