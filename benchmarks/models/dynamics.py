"""Differential equations, an epidemic and a structural time series.

The posteriors are those of posteriordb's Stan programs, quirks included.
"""

import numpy as np

import credo as cr
from benchmarks.models.registry import posterior


def _solve(slope, y0, t0, times, steps):
    """The state at each time, by `steps` Runge-Kutta steps from one time to the next."""

    def advance(y, span):
        begin, h = span

        def step(y, i):
            t = begin + i * h
            a = slope(t, y)
            b = slope(t + h / 2, y + h / 2 * a)
            c = slope(t + h / 2, y + h / 2 * b)
            e = slope(t + h, y + h * c)
            y = y + h / 6 * (a + 2 * b + 2 * c + e)
            return y, y

        y, _ = cr.scan(step, y, np.arange(steps, dtype=float))
        return y, y

    edges = np.append(float(t0), times)
    return cr.scan(advance, y0, (edges[:-1], np.diff(edges) / steps))[1]


@posterior("sir-sir")
def sir(d):
    m = cr.Model()
    beta, gamma = m.param("beta", cr.HalfCauchy(2.5)), m.param("gamma", cr.HalfCauchy(1))
    xi, delta = m.param("xi", cr.HalfCauchy(25)), m.param("delta", cr.HalfCauchy(1))

    def slope(t, y):
        new = beta * y[3] / (y[3] + 1e6) * y[0]
        return np.stack([-new, new - gamma * y[1], gamma * y[1], xi * y[1] - delta * y[3]])

    y0 = d["y0"].astype(float)
    y = _solve(slope, y0, 0, d["t"], steps=7)
    m.observe("stoi_hat", cr.Poisson(-np.diff(np.concatenate([y0[:1], y[:, 0]]))), d["stoi_hat"])
    m.observe("B_hat", cr.LogNormal(np.log(y[:, 3]), 0.15), d["B_hat"])
    return m


@posterior("one_comp_mm_elim_abs-one_comp_mm_elim_abs")
def one_comp_mm_elim_abs(d):
    m = cr.Model()
    k_a, K_m, V_m, sigma = (m.param(k, cr.HalfCauchy(1)) for k in ("k_a", "K_m", "V_m", "sigma"))

    def slope(t, c):
        return (d["D"] * k_a * np.exp(-k_a * t) - V_m * c / (K_m + c)) / d["V"]

    level = _solve(slope, 0.0, d["t0"], d["times"], steps=4)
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
    pools = _solve(slope, total * np.stack([gamma, 1 - gamma]), d["t0"], d["ts"], steps=8)
    m.observe("eCO2mean", cr.Normal(total - pools.sum(axis=1), sigma), d["eCO2mean"])
    return m


@posterior("uk_drivers-state_space_stochastic_level_stochastic_seasonal")
def state_space(d):
    """Both series are factors: the level's bounds bind, and the first 11 seasons are flat."""
    m = cr.Model()
    n, y = d["n"], d["y"]
    reach = 3 * y.std(ddof=1)
    sigma = m.param("sigma", cr.Ordered(cr.HalfStudentT(4, 1)), shape=3)
    mu = m.param("mu", cr.Uniform(y.mean() - reach, y.mean() + reach), shape=n)
    seasonal = m.param("seasonal", cr.Flat(), shape=n)
    years = seasonal[np.arange(n - 11)[:, None] + np.arange(12)].sum(axis=1)
    m.factor("seasons", cr.Normal(0, sigma[0]).log_density(years), role="prior")
    m.factor("walk", cr.Normal(0, sigma[1]).log_density(np.diff(mu)), role="prior")
    effects = m.param("beta", cr.Flat()) * d["x"] + m.param("lambda", cr.Flat()) * d["w"]
    m.observe("y", cr.Normal(mu + seasonal + effects, sigma[2]), y)
    return m


@posterior("ecdc0401-covid19imperial_v3")
def covid19imperial(d):
    m = cr.Model()
    M, N0, days = d["M"], d["N0"], d["N2"]
    tau, kappa = m.param("tau", cr.Exponential(0.03)), m.param("kappa", cr.HalfNormal(0.5))
    seed = m.param("y", cr.Exponential(1 / tau), shape=M)
    mu = m.param("mu", cr.Truncated(cr.Normal(3.28, kappa), lower=0), shape=M)
    m.factor("unnormalised", M * cr.math.log_ndtr(3.28 / kappa), role="prior")  # As Stan's bound.
    alpha = m.param("alpha_hier", cr.Gamma(0.1667, 1), shape=d["P"]) - np.log(1.05) / 6
    noise = m.param("ifr_noise", cr.Truncated(cr.Normal(1, 0.1), lower=0), shape=M)
    Rt = mu[:, None] * np.exp(-(d["X"] @ alpha))

    def day(carry, R):  # `past` holds each country's infections, the latest first.
        past, total = carry
        new = (1 - total / d["pop"]) * R * (past @ d["SI"])
        deaths = (past * d["f"].T).sum(axis=1)
        return (np.concatenate([new[:, None], past[:, :-1]], axis=1), total + new), deaths

    start = seed[:, None] * (np.arange(days) < N0), N0 * seed
    _, deaths = cr.scan(day, start, Rt.T[N0:])
    t = np.arange(1, days + 1)[:, None]
    when, where = np.nonzero((t >= d["EpidemicStart"]) & (t <= d["N"]))
    mean, phi = (noise * deaths)[when - N0, where], m.param("phi", cr.HalfNormal(5))
    m.observe("deaths", cr.NegativeBinomial(mean, phi), d["deaths"][when, where])
    return m
