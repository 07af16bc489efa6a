"""The reference posteriors that are regressions or hierarchies."""

import numpy as np

import credo as cr
from benchmarks.models.registry import posterior


@posterior("eight_schools-eight_schools_noncentered")
def eight_schools_noncentered(d):
    m = cr.Model()
    mu = m.param("mu", cr.Normal(0, 5))
    tau = m.param("tau", cr.HalfCauchy(5))
    theta = m.derive("theta", mu + tau * m.param("theta_trans", cr.Normal(0, 1), shape=d["J"]))
    m.observe("y", cr.Normal(theta, d["sigma"]), d["y"])
    return m


@posterior("eight_schools-eight_schools_centered")
def eight_schools_centered(d):
    m = cr.Model()
    mu = m.param("mu", cr.Normal(0, 5))
    tau = m.param("tau", cr.HalfCauchy(5))
    theta = m.param("theta", cr.Normal(mu, tau), shape=d["J"])
    m.observe("y", cr.Normal(theta, d["sigma"]), d["y"])
    return m


def _interaction(a, b, y, sigma_prior):
    m = cr.Model()
    beta = m.param("beta", cr.Flat(), shape=4)
    sigma = m.param("sigma", sigma_prior)
    m.observe("y", cr.Normal(beta[0] + beta[1] * a + beta[2] * b + beta[3] * a * b, sigma), y)
    return m


@posterior("kidiq-kidscore_interaction")
def kidiq(d):
    return _interaction(d["mom_hs"], d["mom_iq"], d["kid_score"], cr.HalfCauchy(2.5))


@posterior("earnings-logearn_interaction")
def earnings(d):
    return _interaction(d["height"], d["male"], np.log(d["earn"]), cr.HalfFlat())


@posterior("diamonds-diamonds")
def diamonds(d):
    m = cr.Model()
    x = d["X"][:, 1:]
    b = m.param("b", cr.Normal(0, 1), shape=x.shape[1])
    intercept = m.param("Intercept", cr.StudentT(3, mu=8, sigma=10))
    sigma = m.param("sigma", cr.HalfStudentT(3, sigma=10))
    m.observe("Y", cr.Normal(intercept + (x - x.mean(axis=0)) @ b, sigma), d["Y"])
    return m


@posterior("arK-arK")
def arK(d):
    m = cr.Model()
    y, order = d["y"], d["K"]
    lags = np.column_stack([y[order - k : -k] for k in range(1, order + 1)])
    alpha = m.param("alpha", cr.Normal(0, 10))
    beta = m.param("beta", cr.Normal(0, 10), shape=order)
    sigma = m.param("sigma", cr.HalfCauchy(2.5))
    m.observe("y", cr.Normal(alpha + lags @ beta, sigma), y[order:])
    return m


@posterior("wells_data-wells_dae_inter_model")
def wells(d):
    m = cr.Model()
    dist, arsenic, educ = (d[k] - d[k].mean() for k in ("dist", "arsenic", "educ"))
    dist, educ = dist / 100, educ / 4
    x = np.column_stack([dist, arsenic, educ, dist * arsenic, dist * educ, arsenic * educ])
    alpha = m.param("alpha", cr.Flat())
    beta = m.param("beta", cr.Flat(), shape=6)
    m.observe("switched", cr.Bernoulli(logit_p=alpha + x @ beta), d["switched"])
    return m


@posterior("radon_all-radon_hierarchical_intercept_noncentered")
def radon_all(d):
    m = cr.Model()
    mu_alpha = m.param("mu_alpha", cr.Normal(0, 10))
    beta = m.param("beta", cr.Normal(0, 10), shape=2)
    sigma_alpha = m.param("sigma_alpha", cr.HalfNormal(1))
    sigma_y = m.param("sigma_y", cr.HalfNormal(1))
    alpha = mu_alpha + sigma_alpha * m.param("alpha_raw", cr.Normal(0, 1), shape=d["J"])
    mean = alpha[d["county_idx"] - 1] + beta[0] * d["log_uppm"] + beta[1] * d["floor_measure"]
    m.observe("log_radon", cr.Normal(mean, sigma_y), d["log_radon"])
    return m


@posterior("election88-election88_full")
def election88(d):
    m = cr.Model()
    beta = m.param("beta", cr.Normal(0, 100), shape=5)
    black, female = d["black"], d["female"]
    eta = np.column_stack([np.ones(d["N"]), black, female, d["v_prev_full"], female * black]) @ beta
    for name, factor in zip(
        "abcde", ["age", "edu", "age_edu", "state", "region_full"], strict=True
    ):
        sigma = m.param(f"sigma_{name}", cr.Uniform(0, 100))
        eta = eta + m.param(name, cr.Normal(0, sigma), shape=d[f"n_{factor}"])[d[factor] - 1]
    m.observe("y", cr.Bernoulli(logit_p=eta), d["y"])
    return m


@posterior("irt_2pl-irt_2pl")
def irt_2pl(d):
    m = cr.Model()
    theta = m.param("theta", cr.Normal(0, m.param("sigma_theta", cr.HalfCauchy(2))), shape=d["J"])
    a = m.param("a", cr.LogNormal(0, m.param("sigma_a", cr.HalfCauchy(2))), shape=d["I"])
    mu_b = m.param("mu_b", cr.Normal(0, 5))
    b = m.param("b", cr.Normal(mu_b, m.param("sigma_b", cr.HalfCauchy(2))), shape=d["I"])
    m.observe("y", cr.Bernoulli(logit_p=a[:, None] * (theta - b[:, None])), d["y"])
    return m


@posterior("GLMM_Poisson_data-GLMM_Poisson_model")
def GLMM_Poisson(d):
    m = cr.Model()
    trend = m.param("alpha", cr.Uniform(-20, 20))
    for k in (1, 2, 3):
        trend = trend + m.param(f"beta{k}", cr.Uniform(-10, 10)) * d["year"] ** k
    eps = m.param("eps", cr.Normal(0, m.param("sigma", cr.Uniform(0, 5))), shape=d["n"])
    m.observe("C", cr.Poisson(np.exp(trend + eps)), d["C"])
    return m


@posterior("seeds_data-seeds_model")
def seeds(d):
    m = cr.Model()
    a0, a1, a2, a12 = (m.param(f"alpha{k}", cr.Normal(0, 1000)) for k in (0, 1, 2, 12))
    tau = m.param("tau", cr.Gamma(0.001, 0.001))
    b = m.param("b", cr.Normal(0, 1 / np.sqrt(tau)), shape=d["I"])
    eta = a0 + a1 * d["x1"] + a2 * d["x2"] + a12 * d["x1"] * d["x2"] + b
    m.observe("n", cr.Binomial(d["N"], logit_p=eta), d["n"])
    return m


@posterior("dugongs_data-dugongs_model")
def dugongs(d):
    m = cr.Model()
    alpha = m.param("alpha", cr.Normal(0, 1000))
    beta = m.param("beta", cr.Normal(0, 1000))
    rate = m.param("lambda", cr.Uniform(0.5, 1))
    tau = m.param("tau", cr.Gamma(0.0001, 0.0001))
    m.observe("Y", cr.Normal(alpha - beta * rate ** d["x"], 1 / np.sqrt(tau)), d["Y"])
    return m
