"""Time the exact route: `python -m benchmarks.exact`. Each figure is the best of several runs."""

import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np

import credo as cr

SMALL = {
    "beta-binomial": "cr.Binomial(12, m.param('p', cr.Beta(2, 3))), 9",
    "normal mean": "cr.Normal(m.param('mu', cr.Normal(0, 5)), 1), [1.2, 0.7]",
    "one dimension": "cr.Normal(m.param('mu', cr.Cauchy(0, 1)), 1), [1.2, 0.7]",
}
SCRIPT = """
import sys
import credo as cr
m = cr.Model()
m.observe("y", {})
print(cr.fit(m))
heavy = {{"numba", "pandas", "scipy.stats"}} & set(sys.modules)
assert not heavy, heavy
"""
LONG = {
    "Normal": (cr.Normal(0, 5), lambda mu: cr.Normal(mu, 1), lambda rng, n: rng.normal(size=n)),
    "Bernoulli": (cr.Beta(2, 3), cr.Bernoulli, lambda rng, n: rng.integers(2, size=n)),
    "Poisson": (cr.Gamma(2, 1), cr.Poisson, lambda rng, n: rng.poisson(3, n)),
}


def best(function, runs=5):
    return min(timeit.repeat(function, number=1, repeat=runs))


def process(code):
    command = [sys.executable, "-c", code]
    with tempfile.TemporaryDirectory() as cache:  # An installed package has its bytecode.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        return best(lambda: subprocess.run(command, check=True, env=env, stdout=subprocess.DEVNULL))


def fit(prior, likelihood, y, shape=()):
    m = cr.Model()
    m.observe("y", likelihood(m.param("u", prior, shape=shape)), y)
    post = cr.fit(m)
    assert post.method == "exact"
    return post["u"].mean()


def report(what, seconds, baseline, against):
    print(f"{what:34}{seconds * 1e3:8.0f} ms {seconds / baseline:6.2f} x {against}")


def main():
    baseline = process("import scipy.special")
    for name, outcome in SMALL.items():
        seconds = process(SCRIPT.format(outcome))
        report(f"whole process, {name}", seconds, baseline, "import scipy.special (target 1.5)")
    rng = np.random.default_rng(0)
    for name, (prior, likelihood, draw) in LONG.items():
        drawn = draw(rng, 10**7)
        for dtype in dict.fromkeys([drawn.dtype.name, "float64"]):
            y = drawn.astype(dtype)
            seconds = best(lambda: fit(prior, likelihood, y))  # noqa: B023
            report(f"10 million {name}, {dtype}", seconds, best(y.var), "np.var (target 4)")
    for name, (prior, likelihood, draw) in LONG.items():
        y = draw(rng, 10**6)
        seconds = best(lambda: fit(prior, likelihood, y, len(y)))  # noqa: B023
        report(f"a million {name} groups", seconds, best(y.var), "np.var")


if __name__ == "__main__":
    main()
