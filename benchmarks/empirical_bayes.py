"""Time empirical Bayes on a million groups: python -m benchmarks.empirical_bayes [groups]."""

import sys
import time

import numpy as np

import credo as cr


def normal(m, a, b, rng, groups):
    noise = rng.uniform(0.5, 2, groups)
    effects = m.param("effects", cr.Normal(a, b), shape=groups)
    m.observe("y", cr.Normal(effects, noise), rng.normal(rng.normal(3, 7, groups), noise))


def beta_binomial(m, a, b, rng, groups):
    trials = rng.integers(5, 50, groups)
    p = m.param("p", cr.Beta(a, b), shape=groups)
    m.observe("y", cr.Binomial(trials, p), rng.binomial(trials, rng.beta(3, 7, groups)))


def gamma_poisson(m, a, b, rng, groups):
    exposure = rng.uniform(5, 20, groups)
    rate = m.param("rate", cr.Gamma(a, b), shape=groups)
    m.observe("y", cr.Poisson(exposure * rate), rng.poisson(exposure * rng.gamma(3, 1 / 7, groups)))


def main(groups=1_000_000):
    for declare in (normal, beta_binomial, gamma_poisson):
        m = cr.Model()
        a, b = m.param("a", cr.HalfFlat()), m.param("b", cr.HalfFlat())
        declare(m, a, b, np.random.default_rng(0), groups)
        start = time.perf_counter()
        found = cr.empirical_bayes(m, ["a", "b"]).hyperparameters
        seconds = time.perf_counter() - start
        print(f"{declare.__name__:14}{seconds:7.2f} s  a = {found['a']:.3f}  b = {found['b']:.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
