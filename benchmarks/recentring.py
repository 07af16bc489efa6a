"""Re-centring against the model as written, on generated hierarchies: effective draws a gradient.

python -m benchmarks.recentring [seeds]
"""

import sys
import warnings

import numpy as np
from scipy.special import expit

import credo as cr

GROUPS = 30


def effect(m, name, size=GROUPS):
    location, scale = (
        m.param(f"{name}_mu", cr.Normal(0, 1)),
        m.param(f"{name}_sd", cr.HalfNormal(1)),
    )
    return m.param(name, cr.Normal(location, scale), shape=size)


def decay(m, rng, rows):
    t, (a, k) = np.linspace(0, 3, rows), rng.normal(0, 0.4, (2, GROUPS, 1))
    mean = np.exp(effect(m, "a")[:, None] - np.exp(effect(m, "k"))[:, None] * t)
    y = rng.normal(np.exp(a - np.exp(k) * t), 0.2)
    m.observe("y", cr.Normal(mean, m.param("sigma", cr.HalfNormal(1))), y)


def item_response(m, rng, rows):
    ability, a, b = rng.normal(size=(2 * rows, 1)), rng.lognormal(0, 0.4, 12), rng.normal(size=12)
    gap = m.param("ability", cr.Normal(0, 1), shape=(2 * rows, 1)) - effect(m, "b", 12)
    y = rng.random((2 * rows, 12)) < expit(a * (ability - b))
    m.observe("y", cr.Bernoulli(logit_p=np.exp(effect(m, "a", 12)) * gap), y)


def exposure(m, rng, rows):
    x = rng.random(rows)
    y = rng.poisson(10 * rng.lognormal(0, 0.5, (GROUPS, 1)) * x**0.7)
    rate = 10 * np.exp(effect(m, "u"))[:, None] * x ** m.param("power", cr.HalfNormal(1))
    m.observe("y", cr.Poisson(rate), y)


def variances(m, rng, rows):
    y = rng.normal(rng.normal(size=(GROUPS, 1)), rng.lognormal(0, 0.7, (GROUPS, 1)), (GROUPS, rows))
    m.observe("y", cr.Normal(effect(m, "u")[:, None], np.exp(effect(m, "v"))[:, None]), y)


def outliers(m, rng, rows):
    y = rng.normal(size=(GROUPS, 1)) + 0.5 * rng.standard_t(2, (GROUPS, rows))
    sigma = m.param("sigma", cr.HalfNormal(1))
    m.observe("y", cr.StudentT(2, mu=effect(m, "u")[:, None], sigma=sigma), y)


def slopes(m, rng, rows):
    x, truth = np.linspace(-1, 2, rows), rng.normal(size=(GROUPS, 2)) @ [[1, 0.5], [0, 0.5]]
    chol = m.param("sd", cr.HalfNormal(2), shape=2)[:, None] * m.param("L", cr.LKJCholesky(2, 2))
    mu = m.param("mu", cr.Normal(0, 2), shape=2)
    u = m.param("u", cr.MvNormal(mu, chol=chol), shape=(GROUPS, 2))
    y = rng.binomial(5, expit(truth[:, :1] + truth[:, 1:] * x))
    m.observe("y", cr.Binomial(5, logit_p=u[:, :1] + u[:, 1:] * x), y)


def tournament(m, rng, rows):
    """Each player meets two neighbours, so the data inform differences and not single effects."""
    skill, u = rng.normal(size=GROUPS), effect(m, "u")
    wins = rng.binomial(10 * rows, expit(skill - np.roll(skill, 1)))
    m.observe("y", cr.Binomial(10 * rows, logit_p=u - u[np.arange(GROUPS) - 1]), wins)


def basis(m, rng, rows):
    design, truth = rng.normal(size=(25 * rows, 100)) / 10 + 0.1, rng.normal(size=100)
    y = design @ truth + rng.logistic(0, 0.1, len(design))
    u = m.param("u", cr.Normal(0, m.param("sd", cr.HalfNormal(1))), shape=100)
    m.observe("y", cr.Logistic(design @ u, 0.1), y)


def efficiency(model, seeds, rewrite):
    """The geometric mean over seeds, and how many passed their checks."""
    method = cr.NUTS(repair=False)
    found = [cr.fit(model, method, seed=s, rewrite=rewrite).diagnostics for s in range(seeds)]
    rates = [1000 * each.min_ess / each.gradient_evaluations for each in found]
    return np.exp(np.log(rates).mean()), sum(each.ok for each in found)


def main(seeds=3):
    warnings.simplefilter("ignore", cr.InferenceWarning)
    print("Effective draws for 1,000 gradients (fits that passed): re-centred, as written, ratio")
    for declare in (decay, item_response, exposure, variances, outliers, slopes, tournament, basis):
        for rows in (4, 40):
            declare(model := cr.Model(), np.random.default_rng(rows), rows)
            (ours, ok), (theirs, also) = (efficiency(model, seeds, each) for each in (True, False))
            rates = f"{ours:6.1f} ({ok}) {theirs:6.1f} ({also}) {ours / theirs:6.2f}"
            print(f"{declare.__name__:14}{rows:3} {rates}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
