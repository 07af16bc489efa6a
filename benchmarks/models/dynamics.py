"""Differential equations, an epidemic and a structural time series.

The posteriors are those of posteriordb's Stan programs, quirks included.
"""

import numpy as np

import credo as cr
from benchmarks.models.registry import posterior

#: Those of Stan's `ode_rk45`, which every system is given.
TOLERANCES = {"rtol": 1e-6, "atol": 1e-6}


@posterior("sir-sir")
def sir(d):
    m = cr.Model()
    beta, gamma = m.param("beta", cr.HalfCauchy(2.5)), m.param("gamma", cr.HalfCauchy(1))
    xi, delta = m.param("xi", cr.HalfCauchy(25)), m.param("delta", cr.HalfCauchy(1))

    def slope(t, y):
        new = beta * y[3] / (y[3] + 1e6) * y[0]
        return np.stack([-new, new - gamma * y[1], gamma * y[1], xi * y[1] - delta * y[3]])

    y0 = d["y0"].astype(float)
    y = cr.ode(slope, y0, d["t"], **TOLERANCES)
    m.observe("stoi_hat", cr.Poisson(-np.diff(y[:, 0], prepend=y0[0])), d["stoi_hat"])
    m.observe("B_hat", cr.LogNormal(np.log(y[:, 3]), 0.15), d["B_hat"])
    return m


@posterior("one_comp_mm_elim_abs-one_comp_mm_elim_abs")
def one_comp_mm_elim_abs(d):
    m = cr.Model()
    k_a, K_m, V_m, sigma = (m.param(k, cr.HalfCauchy(1)) for k in ("k_a", "K_m", "V_m", "sigma"))

    def slope(t, c):
        return (d["D"] * k_a * np.exp(-k_a * t) - V_m * c / (K_m + c)) / d["V"]

    level = cr.ode(slope, 0.0, d["times"], d["t0"], **TOLERANCES)
    m.observe("C_hat", cr.LogNormal(np.log(level), sigma), d["C_hat"])
    return m


@posterior("soil_carbon-soil_incubation")
def soil_incubation(d):
    m = cr.Model()
    k1, k2, a21, a12 = (m.param(k, cr.HalfNormal(1)) for k in ("k1", "k2", "alpha21", "alpha12"))
    gamma, sigma = m.param("gamma", cr.Beta(10, 1)), m.param("sigma", cr.HalfCauchy(1))

    def slope(t, c):
        return np.stack([a12 * k2 * c[1] - k1 * c[0], a21 * k1 * c[0] - k2 * c[1]])

    total = d["totalC_t0"]
    pools = cr.ode(slope, [total * gamma, total * (1 - gamma)], d["ts"], d["t0"], **TOLERANCES)
    m.observe("eCO2mean", cr.Normal(total - pools.sum(axis=1), sigma), d["eCO2mean"])
    return m


@posterior("hudson_lynx_hare-lotka_volterra")
def lotka_volterra(d):
    m = cr.Model()
    prior = cr.Normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05])
    a, b, c, e = m.param("theta", cr.Truncated(prior, lower=0))
    start = m.param("z_init", cr.LogNormal(np.log(10), 1), shape=2)
    sigma = m.param("sigma", cr.LogNormal(-1, 1), shape=2)

    def slope(t, z):
        return [(a - b * z[1]) * z[0], (e * z[0] - c) * z[1]]

    z = cr.ode(slope, start, np.append(0, d["ts"]), **TOLERANCES)
    m.observe("y", cr.LogNormal(np.log(z), sigma), np.vstack([d["y_init"], d["y"]]))
    return m


@posterior("uk_drivers-state_space_stochastic_level_stochastic_seasonal")
def state_space(d):
    """The level is free. posteriordb's program keeps it within three sds of the data's mean."""
    m, n, y = cr.Model(), d["n"], d["y"]
    sigma = m.param("sigma", cr.Ordered(cr.HalfStudentT(4, 1)), shape=3)
    mu = m.param("mu", cr.GaussianRandomWalk(0, sigma[1], init_dist=cr.Flat()), shape=n)
    seasonal = m.param("seasonal", cr.Seasonal(12, sigma[0], init_dist=cr.Flat()), shape=n)
    effects = m.param("beta", cr.Flat()) * d["x"] + m.param("lambda", cr.Flat()) * d["w"]
    m.observe("y", cr.Normal(mu + seasonal + effects, sigma[2]), y)
    return m


@posterior("ecdc0401-covid19imperial_v3")
def covid19imperial(d):
    m = cr.Model()
    M, N0, days = d["M"], d["N0"], d["N"].max()
    tau, kappa = m.param("tau", cr.Exponential(0.03)), m.param("kappa", cr.HalfNormal(0.5))
    seed = m.param("y", cr.Exponential(1 / tau), shape=M)
    mu = m.param("mu", cr.Truncated(cr.Normal(3.28, kappa), lower=0), shape=M)
    m.factor("unnormalised", M * cr.math.log_ndtr(3.28 / kappa), role="prior")  # As Stan's bound.
    alpha = m.param("alpha_hier", cr.Gamma(0.1667, 1), shape=d["P"]) - np.log(1.05) / 6
    noise = m.param("ifr_noise", cr.Truncated(cr.Normal(1, 0.1), lower=0), shape=M)
    Rt = mu[:, None] * np.exp(-(d["X"][:, :days] @ alpha))

    def day(total, R, infectious):
        new = (1 - total / d["pop"]) * R * infectious
        return total + new, new

    seeded = seed * np.ones((N0, 1))
    _, new = cr.scan(day, N0 * seed, Rt.T[N0:], past=seeded, weights=d["SI"][:days])
    deaths = np.convolve(np.concatenate([seeded, new]).T, d["f"][:days].T).T
    t = np.arange(1, days + 1)[:, None]
    when, where = np.nonzero((t >= d["EpidemicStart"]) & (t <= d["N"]))
    mean, phi = noise[where] * deaths[when - 1, where], m.param("phi", cr.HalfNormal(5))
    m.observe("deaths", cr.NegativeBinomial(mean, phi), d["deaths"][when, where])
    return m
