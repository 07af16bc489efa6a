"""Time the linear-Gaussian rules: many rows, many groups, and sampling against the rows."""

import timeit

import numpy as np

import credo as cr


def seconds(run):
    return min(timeit.repeat(run, number=1, repeat=5))


def normal_means(y, shape=()):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("mu", cr.Normal(0, 1), shape=shape), 1), y)
    return cr.fit(m)["mu"].mean()


def heavy_tailed_regression(rows, rng):
    x, m = rng.normal(size=(rows, 5)), cr.Model()
    b, sigma = m.param("b", cr.StudentT(3), shape=5), m.param("sigma", cr.HalfNormal(2))
    m.observe("y", cr.Normal(x @ b, sigma), x.sum(axis=1) + rng.normal(size=rows))
    return m


def main():
    rng = np.random.default_rng(1)
    y = rng.normal(size=10**7)
    fit, variance = seconds(lambda: normal_means(y)), seconds(y.var)
    print(f"10 million rows, declared and fitted: {fit:.3f} s, {fit / variance:.1f}x np.var")
    print(f"A million independent groups: {seconds(lambda: normal_means(y[: 10**6], 10**6)):.3f} s")
    for rows in (10**5, 2 * 10**5, 10**6):
        model = heavy_tailed_regression(rows, rng)
        runs = [cr.fit(model, seed=1).diagnostics.seconds for _ in range(5)]
        plan, sample = (min(run[stage] for run in runs) for stage in ("plan", "sample"))
        print(f"Regression on {rows} rows: plan {plan:.4f} s, sample {sample:.4f} s")


if __name__ == "__main__":
    main()
