"""Ten models from other fields, on the data of `simulated.py`."""

import numpy as np

import credo as cr
from benchmarks.models.registry import posterior
from credo.math import expit


@posterior("occupancy")
def occupancy(d):
    m = cr.Model()
    beta = m.param("beta", cr.Normal(0, 2), shape=3)
    alpha = m.param("alpha", cr.Normal(0, 2), shape=2)
    present = m.param("present", cr.Bernoulli(logit_p=d["X"] @ beta))
    m.observe("y", cr.Bernoulli(present[:, None] * expit(alpha[0] + alpha[1] * d["wind"])), d["y"])
    return m


@posterior("football")
def football(d):
    m = cr.Model()
    base, edge = m.param("base", cr.Normal(0, 1)), m.param("edge", cr.Normal(0, 1))
    sigma = m.param("sigma", cr.HalfNormal(1), shape=2)
    attack = m.param("attack", cr.Normal(0, sigma[0]), shape=d["T"])
    defence = m.param("defence", cr.Normal(0, sigma[1]), shape=d["T"])
    h, a = d["home"] - 1, d["away"] - 1
    m.observe("scored", cr.Poisson(np.exp(base + edge + attack[h] - defence[a])), d["scored"])
    m.observe("conceded", cr.Poisson(np.exp(base + attack[a] - defence[h])), d["conceded"])
    return m


@posterior("volatility")
def volatility(d):
    m = cr.Model()
    mu, phi = m.param("mu", cr.Normal(0, 5)), m.param("phi", cr.Uniform(-1, 1))
    h = m.param("h", cr.AR([phi], sigma=m.param("sigma", cr.HalfNormal(1))), shape=d["T"])
    m.observe("y", cr.Normal(0, np.exp((mu + h) / 2)), d["y"])
    return m


@posterior("floods")
def floods(d):
    m = cr.Model()
    level, trend = m.param("level", cr.Normal(50, 30)), m.param("trend", cr.Normal(0, 10))
    sigma, xi = m.param("sigma", cr.HalfNormal(30)), m.param("xi", cr.Normal(0, 0.3))
    log_t = np.log1p(xi * (d["y"] - level - trend * d["t"]) / sigma)
    m.factor("y", -np.log(sigma) - (1 + 1 / xi) * log_t - np.exp(-log_t / xi))
    return m


@posterior("marketing")
def marketing(d):
    m = cr.Model()
    decay = m.param("decay", cr.Beta(2, 2), shape=d["C"])
    half = m.param("half", cr.Gamma(3, 1.5), shape=d["C"])
    beta = m.param("beta", cr.HalfNormal(3), shape=d["C"])
    _, stock = cr.scan(lambda s, x: (x + decay * s, x + decay * s), np.zeros(d["C"]), d["spend"])
    mean = m.param("base", cr.Normal(5, 5)) + stock / (stock + half) @ beta
    m.observe("y", cr.Normal(mean, m.param("sigma", cr.HalfNormal(1))), d["y"])
    return m


@posterior("q_learning")
def q_learning(d):
    m = cr.Model()
    mu = m.param("mu", cr.Normal(0, 1.5), shape=2)
    sigma = m.param("sigma", cr.HalfNormal(1), shape=2)
    z = m.param("z", cr.Normal(0, 1), shape=(2, d["P"]))
    rate, sharpness = expit(mu[0] + sigma[0] * z[0]), np.exp(mu[1] + sigma[1] * z[1])

    def trial(q, x):
        (left, right), (choice, reward) = q, x
        learnt = (
            left + (1 - choice) * rate * (reward - left),
            right + choice * rate * (reward - right),
        )
        return learnt, sharpness * (right - left)

    _, logit = cr.scan(trial, (np.zeros(d["P"]),) * 2, (d["choice"], d["reward"]))
    m.observe("choice", cr.Bernoulli(logit_p=logit), d["choice"])
    return m


@posterior("galaxies")
def galaxies(d):
    m = cr.Model()
    mu, tau = m.param("mu", cr.Normal(0, 5)), m.param("tau", cr.HalfNormal(2))
    a, b = m.param("a", cr.Normal(0, 5)), m.param("b", cr.Normal(0, 5))
    scatter = m.param("scatter", cr.HalfNormal(1))
    actual = m.param("actual", cr.Normal(mu, tau), shape=d["N"])
    m.observe("x", cr.Normal(actual, d["sx"]), d["x"])
    m.observe("y", cr.Normal(a + b * actual, np.sqrt(scatter**2 + d["sy"] ** 2)), d["y"])
    return m


@posterior("lee_carter")
def lee_carter(d):
    m = cr.Model()
    a = m.param("a", cr.Normal(-5, 5), shape=d["A"])
    b = m.param("b", cr.Dirichlet(np.ones(d["A"])))
    drift, sigma = m.param("drift", cr.Normal(0, 1)), m.param("sigma", cr.HalfNormal(1))
    steps = m.param("steps", cr.Normal(drift, sigma), shape=d["T"] - 1)
    k = np.concatenate([[0], np.cumsum(steps)])
    m.observe(
        "deaths", cr.Poisson(d["exposure"] * np.exp(a[:, None] + b[:, None] * k)), d["deaths"]
    )
    return m


@posterior("factors")
def factors(d):
    m = cr.Model()
    nu = m.param("nu", cr.Normal(0, 10), shape=d["J"])
    loading = m.param("loading", cr.HalfNormal(2), shape=d["J"])
    psi = m.param("psi", cr.HalfNormal(2), shape=d["J"])
    L = m.param("L", cr.LKJCholesky(2, 2))
    scores = m.param("scores", cr.MvNormal(np.zeros(2), chol=L), shape=(d["N"], 2))
    m.observe("y", cr.Normal(nu + loading * scores[:, d["factor"] - 1], psi), d["y"])
    return m


@posterior("travel_mode")
def travel_mode(d):
    m = cr.Model()
    constants = m.param("constants", cr.Normal(0, 2), shape=d["J"] - 1)
    beta = m.param("beta", cr.Normal(0, 2), shape=2)
    utility = np.concatenate([[0], constants]) + beta[0] * d["cost"] + beta[1] * d["time"]
    m.observe("y", cr.Categorical(logit_p=utility), d["y"] - 1)
    return m
