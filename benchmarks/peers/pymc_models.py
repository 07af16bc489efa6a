"""The reference posteriors in PyMC. Each function takes `common.data` of its name."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms

from benchmarks.peers.common import ELECTION_FACTORS, lotka_volterra_step


def _scan(step, **arguments):
    return pytensor.scan(step, return_updates=False, **arguments)


def eight_schools_noncentered(d):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("theta_trans", shape=d["J"]))
    pm.Normal("y", theta, d["sigma"], observed=d["y"])


def eight_schools_centered(d):
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=d["J"])
    pm.Normal("y", theta, d["sigma"], observed=d["y"])


def kidiq(d):
    pm.Normal("y", d["X"] @ pm.Flat("beta", shape=4), pm.HalfCauchy("sigma", 2.5), observed=d["y"])


def earnings(d):
    pm.Normal("y", d["X"] @ pm.Flat("beta", shape=4), pm.HalfFlat("sigma"), observed=d["y"])


def diamonds(d):
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + d["X"] @ pm.Normal("b", shape=d["K"])
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=d["y"])


def arK(d):
    mean = pm.Normal("alpha", 0, 10) + d["X"] @ pm.Normal("beta", 0, 10, shape=d["K"])
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=d["y"])


def garch(d):
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat_on_the_triangle", pt.log1p(-alpha1))
    first = pt.constant(d["sigma1"] ** 2, dtype="float64")
    later = _scan(
        lambda shock, v, beta1: shock + beta1 * v,
        sequences=alpha0 + alpha1 * (d["y"][:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=beta1,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=d["y"])


def low_dim_gauss_mix(d):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    low, high = (pm.logp(pm.Normal.dist(mu[k], sigma[k]), d["y"]) for k in (0, 1))
    pm.Potential("y", pt.logaddexp(pt.log(theta) + low, pt.log1p(-theta) + high).sum())


def gp_pois_regr(d):
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    cov = alpha**2 * pt.exp(-((d["x"][:, None] - d["x"]) ** 2) / (2 * rho**2))
    root = pt.linalg.cholesky(cov + 1e-10 * np.eye(d["N"]))
    f = pm.Deterministic("f", root @ pm.Normal("f_tilde", shape=d["N"]))
    pm.Poisson("k", pt.exp(f), observed=d["k"])


def hmm_example(d):
    first, second = (pm.Dirichlet(f"theta{k}", np.ones(2)) for k in (1, 2))
    increasing = transforms.Ordered(positive=True)
    mu = pm.Normal("mu", [3, 10], 1, transform=increasing, initval=[3, 10])
    low, high = (-0.5 * (d["y"] - mu[k]) ** 2 for k in (0, 1))
    peaks = pt.maximum(low, high)
    low, high = pt.exp(low - peaks), pt.exp(high - peaks)

    def forward(low, high, p, stay, enter):
        """The chance of the first state at the next time. Scalars scan faster than vectors."""
        return (p * low * stay + (1 - p) * high * enter) / (p * low + (1 - p) * high)

    start = pt.constant(0.5, dtype="float64")
    later = _scan(
        forward, sequences=[low, high], outputs_info=start, non_sequences=[first[0], second[0]]
    )
    p = pt.concatenate([start[None], later[:-1]])
    pm.Potential("y", (pt.log(p * low + (1 - p) * high) + peaks).sum())


def lotka_volterra(d):
    theta = pm.TruncatedNormal("theta", [1, 0.05] * 2, [0.5, 0.05] * 2, lower=0)
    start = pt.log(pm.LogNormal("z_init", np.log(10), 1, shape=2))
    path = _scan(
        lambda u, v, *theta: lotka_volterra_step(u, v, theta, pt.exp),
        outputs_info=[start[0], start[1]],
        non_sequences=[theta[k] for k in range(4)],
        n_steps=d["N"] * d["steps"],
    )
    log_z = pt.concatenate([start[None], pt.stack(path, -1)[d["steps"] - 1 :: d["steps"]]])
    pm.LogNormal("y", log_z, pm.LogNormal("sigma", -1, 1, shape=2), observed=d["y"])


def wells(d):
    pm.Bernoulli("y", logit_p=pm.Flat("alpha") + d["X"] @ pm.Flat("beta", shape=6), observed=d["y"])


def radon_all(d):
    spread = pm.HalfNormal("sigma_alpha", 1)
    alpha = pm.Normal("mu_alpha", 0, 10) + spread * pm.Normal("alpha_raw", shape=d["J"])
    mean = alpha[d["county_idx"] - 1] + d["X"] @ pm.Normal("beta", 0, 10, shape=2)
    pm.Normal("y", mean, pm.HalfNormal("sigma_y", 1), observed=d["y"])


def election88(d):
    eta = d["X"] @ pm.Normal("beta", 0, 100, shape=5)
    for name, group in ELECTION_FACTORS.items():
        sigma = pm.Uniform(f"sigma_{name}", 0, 100)
        eta += pm.Normal(name, 0, sigma, shape=d[f"n_{group}"])[d[group] - 1]
    pm.Bernoulli("y", logit_p=eta, observed=d["y"])


def irt_2pl(d):
    theta = pm.Normal("theta", 0, pm.HalfCauchy("sigma_theta", 2), shape=d["J"])
    a = pm.LogNormal("a", 0, pm.HalfCauchy("sigma_a", 2), shape=d["I"])
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), shape=d["I"])
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=d["y"])


def GLMM_Poisson(d):
    beta = pt.stack([pm.Uniform(f"beta{k}", -10, 10) for k in (1, 2, 3)])
    eps = pm.Normal("eps", 0, pm.Uniform("sigma", 0, 5), shape=d["N"])
    pm.Poisson("y", pt.exp(pm.Uniform("alpha", -20, 20) + d["X"] @ beta + eps), observed=d["y"])


def seeds(d):
    slopes = pt.stack([pm.Normal(f"alpha{k}", 0, 1000) for k in (1, 2, 12)])
    b = pm.Normal("b", 0, tau=pm.Gamma("tau", 0.001, 0.001), shape=d["N"])
    eta = pm.Normal("alpha0", 0, 1000) + d["X"] @ slopes + b
    pm.Binomial("y", d["trials"], logit_p=eta, observed=d["y"])


def dugongs(d):
    decay = pt.exp(pt.log(pm.Uniform("lambda", 0.5, 1)) * d["x"])
    mean = pm.Normal("alpha", 0, 1000) - pm.Normal("beta", 0, 1000) * decay
    pm.Normal("Y", mean, tau=pm.Gamma("tau", 1e-4, 1e-4), observed=d["Y"])


def ovarian(d):
    tau = pm.HalfStudentT("tau", nu=d["nu_global"], sigma=2 * d["scale_global"])
    local = tau * pm.HalfStudentT("lambda", nu=d["nu_local"], sigma=1, shape=d["d"])
    caux = pm.InverseGamma("caux", d["slab_df"] / 2, d["slab_df"] / 2)
    scale = local / pt.sqrt(1 + local**2 / (d["slab_scale"] ** 2 * caux))
    beta = pm.Normal("z", shape=d["d"]) * scale
    eta = pm.Normal("beta0", 0, d["scale_icept"]) + d["x"] @ beta
    pm.Bernoulli("y", logit_p=eta, observed=d["y"])
