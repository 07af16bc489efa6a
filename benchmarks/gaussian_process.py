"""Time one gradient of a marginal Gaussian process, beside JAX's, on one core.

Run `python -m benchmarks.gaussian_process [points]`.
"""

import os
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

import credo as cr
from credo.compiler import Kernel
from credo.planner import Coordinates


def covariance(xp, squares, log_scales):
    length, height, noise = xp.exp(log_scales)
    return height**2 * xp.exp(-0.5 * squares / length**2) + noise**2 * np.eye(len(squares))


def credo_gradient(squares, y):
    m = cr.Model()
    log_scales = m.param("log_scales", cr.Normal(0, 1), shape=3)
    m.observe("y", cr.MvNormal(0, covariance(np, squares, log_scales)), y)
    coordinates = Coordinates(m.joint)
    workspace = Kernel(coordinates.free, coordinates.log_density()).workspace()
    slope = np.empty(3)
    return lambda at: (workspace(at, slope), slope)


def jax_gradient(squares, y):
    import jax
    from jax.scipy import stats

    jax.config.update("jax_enable_x64", True)

    def log_density(log_scales):
        cov = covariance(jax.numpy, squares, log_scales)
        prior = stats.norm.logpdf(log_scales).sum()
        return prior + stats.multivariate_normal.logpdf(y, np.zeros(len(y)), cov)

    compiled = jax.jit(jax.value_and_grad(log_density))
    return lambda at: jax.block_until_ready(compiled(at))


def seconds(function, at, repeats=15):
    """The median processor time of a call."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function(at)
        times.append(time.process_time() - start)
    return float(np.median(times))


def main(points=500):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, points))
    squares, y = np.subtract.outer(x, x) ** 2, np.sin(x) + 0.3 * rng.normal(size=points)
    at = np.log([1.2, 0.9, 0.3])
    ours, theirs = credo_gradient(squares, y), jax_gradient(squares, y)
    np.testing.assert_allclose(np.hstack(ours(at)), np.hstack(theirs(at)), rtol=1e-7)
    with threadpool_limits(1):
        credo, jax = seconds(ours, at), seconds(theirs, at)
    print(
        f"{points} points: Credo {1e3 * credo:.2f} ms, JAX {1e3 * jax:.2f} ms, {jax / credo:.1f}x"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
