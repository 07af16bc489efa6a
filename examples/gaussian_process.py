"""Gaussian process regression, written as an ordinary model with the function integrated out."""

import numpy as np

import credo as cr

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 10, 40))
y = np.sin(x) + 0.2 * rng.normal(size=len(x))
x_new = np.array([2.5, 5.0, 7.5, 12.0])

m = cr.Model(coords={"x_new": x_new})
length = m.param("length", cr.LogNormal(0, 1))
height = m.param("height", cr.HalfNormal(2))
noise = m.param("noise", cr.HalfNormal(1))


def kernel(a, b):
    return height**2 * np.exp(-0.5 * np.subtract.outer(a, b) ** 2 / length**2)


cov = kernel(x, x) + noise**2 * np.eye(len(x))
m.observe("y", cr.MvNormal(0, cov), y)

# Given the three scales, the function at each new point is normal with this mean and variance.
between = kernel(x, x_new)
weights = np.linalg.solve(cov, between)
m.derive("mean", y @ weights, dims="x_new")
m.derive("variance", height**2 - (between * weights).sum(axis=0), dims="x_new")

post = cr.fit(m, seed=1)
print(post)
spread = np.sqrt(post["variance"].mean() + post["mean"].var())
for at, centre, sd in zip(x_new, post["mean"].mean(), spread, strict=True):
    print(f"f({at}) = {centre:.2f} ± {sd:.2f}; the truth is {np.sin(at):.2f}")
