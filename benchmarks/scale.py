"""Many rows, many fits, a cluster and a GPU.

    python -m benchmarks.scale gradient parquet fits gpu

The peers of `fits` and `gpu` are timed if they can be imported, and are named if they cannot.
"""

import argparse
import importlib.util
import os
import tempfile
import threading
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

import credo as cr
from credo.engines.kernels import density_kernel
from credo.engines.resources import Resources
from credo.engines.threads import available_cores
from credo.planner import Coordinates
from credo.results.chains.convergence import convergence

GROUPS, PARTITION = 1000, 1_000_000


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def best(function, repeats=5):
    return min(timed(function)[0] for _ in range(repeats))


def least_ess(draws):
    found = convergence(np.ascontiguousarray(draws, float))
    return float(np.minimum(found.ess_bulk, found.ess_tail).min())


def logistic_data(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns))
    eta = x @ rng.normal(0, columns**-0.5, columns)
    return {"x": x, "y": (rng.logistic(size=rows) < eta).astype(float)}


def logistic(data):
    m = cr.Model()
    b = m.param("b", cr.Normal(0, 1), shape=data["x"].shape[1])
    m.observe("y", cr.Bernoulli(logit_p=m.data("x", data["x"]) @ b), data["y"])
    return m


def gradient(options):
    """A logistic gradient, against the time that NumPy takes just to read its data."""
    print("rows, threads, ms, ns a row, kernel bytes a row, GB/s, share of one thread's reading")
    for rows in (10**5, 10**6, 10**7):
        data = logistic_data(rows, 10)
        size, flat = data["x"].nbytes + data["y"].nbytes, data["x"].ravel()
        bandwidth = flat.nbytes / best(lambda flat=flat: flat.max())
        coordinates = Coordinates(logistic(data).joint)
        graph = coordinates.free, coordinates.log_density()
        density_kernel(*graph)(np.zeros(10))  # Compiles.
        for threads in sorted({1, available_cores()}):
            tracemalloc.start()
            with Resources(threads):
                space = density_kernel(*graph).workspace()
            memory = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            seconds = best(lambda space=space: space(np.full(10, 0.1), np.empty(10)), 10)
            print(
                f"{rows:,}, {threads}, {1e3 * seconds:.2f}, {1e9 * seconds / rows:.1f}, "
                f"{memory / rows:.0f}, {size / seconds / 1e9:.1f}, {size / seconds / bandwidth:.0%}"
            )


def write_partition(folder, number):
    import pandas as pd

    effects = np.random.default_rng(0).normal(0, 0.5, GROUPS)
    rng = np.random.default_rng([1, number])
    g, x = rng.integers(GROUPS, size=PARTITION), rng.standard_normal((3, PARTITION))
    y = 1 + [0.5, -1, 2] @ x + effects[g] + rng.standard_normal(PARTITION)
    frame = pd.DataFrame({"g": g, "x1": x[0], "x2": x[1], "x3": x[2], "y": y})
    frame.to_parquet(Path(folder, f"{number:04}.parquet"), use_dictionary=["g"])


def multilevel(frame):
    m = cr.Model(coords={"g": range(GROUPS)})
    a, b = m.param("a", cr.Normal(0, 10)), m.param("b", cr.Normal(0, 10), shape=3)
    tau, sigma = m.param("tau", cr.HalfNormal(2)), m.param("sigma", cr.HalfNormal(2))
    u = m.param("u", cr.Normal(0, tau), dims="g")
    mean = a + m.data("x", frame[["x1", "x2", "x3"]]) @ b + u[m.index("g", frame["g"])]
    m.observe("y", cr.Normal(mean, sigma), frame["y"])
    return m


def parquet(options):
    """A multilevel regression on two workers of 2 GB, against reading and summing its columns."""
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    limits = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(**limits, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        count = options.rows // PARTITION
        client.gather(client.map(write_partition, [folder] * count, range(count)))

        def fit(frame=None):
            frame = dd.read_parquet(folder) if frame is None else frame
            return cr.fit(multilevel(frame), seed=1, progress=False)

        sample = dd.read_parquet(folder).partitions[:2]
        small = [fit(sample), fit(sample.compute())]
        point = {name: small[0][name].mean() for name in small[0]}
        reduced = small[0].plan.rewrites[0].joint
        there = cr.graph.evaluate(reduced.log_density(), reduced.point(point))
        here = multilevel(sample.compute()).log_density(point)
        errors = np.hypot(*(post["b"].mcse() for post in small))
        gap = np.abs(small[0]["b"].mean() - small[1]["b"].mean()) / np.maximum(errors, 1e-12)
        print(f"sample: log densities differ by {abs(there / here - 1):.1e} (relative),", end=" ")
        print(f"means of b by {gap.max():.1f} Monte Carlo errors")
        reading = best(lambda: dd.read_parquet(folder).sum().compute(), 2)
        seconds, post = timed(fit)
        print(
            f"{count * PARTITION:,} rows: read and sum {reading:.1f} s, fit {seconds:.1f} s,",
            end=" ",
        )
        print(f"ratio {seconds / reading:.2f}; {post.method}, ok={post.diagnostics.ok}")
        print("  stages:", {k: round(v, 2) for k, v in post.diagnostics.seconds.items()})
        victim = next(iter(client.run(os.getpid).values()))
        killing = threading.Timer(seconds / 3, os.kill, (victim, 9))
        killing.start()
        shaken = fit()
        killing.join()
        print(
            "same draws with a worker killed:", np.array_equal(shaken["u"].draws, post["u"].draws)
        )


def small_fits_by_numpyro(sets):
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}

    @jax.jit
    def one(key, x, y):
        mcmc = MCMC(NUTS(numpyro_logistic), num_warmup=500, num_samples=1000, **options)
        mcmc.run(key, x, y)
        return mcmc.get_samples(group_by_chain=True)["b"]

    return [np.asarray(one(jax.random.key(at), **data)) for at, data in enumerate(sets)]


def small_fits_by_nutpie(sets):
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        b = pm.Normal("b", 0, 1, shape=sets[0]["x"].shape[1])
        x, y = (pm.Data(name, sets[0][name]) for name in ("x", "y"))
        pm.Potential("likelihood", (y * (x @ b) - pm.math.log1pexp(x @ b)).sum())
    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": 4, "cores": 1, "progress_bar": False, "save_warmup": False}
    return [
        nutpie.sample(compiled.with_data(**data), **options).posterior["b"].values for data in sets
    ]


def small_fits_by_stanli(sets):
    import stanli

    code = """
    data { int n; int p; matrix[n, p] x; array[n] int y; }
    parameters { vector[p] b; }
    model { b ~ std_normal(); y ~ bernoulli_logit_glm(x, 0, b); }
    """
    draws = []
    for at, data in enumerate(sets):
        n, p = data["x"].shape
        given = {"n": n, "p": p, "x": data["x"], "y": data["y"].astype(int)}
        model = stanli.Model(stan_code=code, data=given, fast_math=True)
        fit = model.sample(chains=4, parallel_chains=1, seed=at + 1, refresh=0)
        draws.append(fit.draws("b"))
    return draws


def numpyro_logistic(x, y):
    import numpyro
    import numpyro.distributions as dist

    b = numpyro.sample("b", dist.Normal(0, 1).expand([x.shape[1]]))
    numpyro.sample("y", dist.Bernoulli(logits=x @ b), obs=y)


def _least_ess(post):
    return post.diagnostics.min_ess


def fits(options):
    """Logistic regressions of 50 rows and 3 coefficients, 4 chains of 1000 draws, on one core."""
    sets = [logistic_data(50, 3, seed) for seed in range(options.fits)]
    seconds, found = timed(lambda: cr.fit_many(logistic(sets[0]), sets, extract=_least_ess, seed=1))
    ess = np.median([*found.values()])
    print(f"credo: {len(found):,} fits in {seconds:.1f} s, median ESS {ess:.0f}")
    for loop in (small_fits_by_stanli, small_fits_by_numpyro, small_fits_by_nutpie):
        name = loop.__name__.removeprefix("small_fits_by_")
        if importlib.util.find_spec(name) is None:
            print(f"{name}: not installed")
            continue
        # The peer's loop is extended from a part of it, with its compiling counted once.
        loop(sets[:1])
        (short, _), (long, draws) = (timed(lambda n=n, f=loop: f(sets[:n])) for n in (10, 210))
        whole = short + (long - short) / (len(draws) - 10) * (len(sets) - 10)
        ess = np.median([least_ess(each) for each in draws])
        print(f"{name}: about {whole:.1f} s, median ESS {ess:.0f}; ratio {whole / seconds:.1f}")


def gpu(options):
    """Logistic regression with 100 predictors, in float64, with warm-up and compiling counted."""
    data = logistic_data(options.gpu_rows, 100)
    seconds, post = timed(lambda: cr.fit(logistic(data), device="gpu", seed=1, progress=False))
    rate = least_ess(post["b"].draws) / seconds
    print(f"credo: {seconds:.1f} s, {rate:.1f} effective draws a second, ok={post.diagnostics.ok}")
    print(
        f"  {post.diagnostics.gradient_evaluations} gradients;",
        post.diagnostics.seconds,
        flush=True,
    )
    if importlib.util.find_spec("numpyro") is None:
        print("numpyro: not installed")
        return
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()

    def sample():
        sizes = {"num_warmup": 500, "num_samples": 1000, "num_chains": 4}
        mcmc = MCMC(
            NUTS(numpyro_logistic),
            **sizes,
            chain_method="vectorized",
            progress_bar=False,
            jit_model_args=True,
        )
        mcmc.run(jax.random.key(1), *(jax.numpy.asarray(data[name]) for name in "xy"))
        return np.asarray(mcmc.get_samples(group_by_chain=True)["b"])

    seconds, draws = timed(sample)
    peer = least_ess(draws) / seconds
    gap = np.abs(draws.mean(axis=(0, 1)) - post["b"].mean()) / post["b"].std()
    print(f"numpyro: {seconds:.1f} s, {peer:.1f} effective draws a second; ratio {rate / peer:.1f}")
    print(f"  the means differ by at most {gap.max():.2f} posterior standard deviations")


def main():
    parts = {part.__name__: part for part in (gradient, parquet, fits, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--rows", type=int, default=10**8, help="of Parquet")
    parser.add_argument("--fits", type=int, default=10_000)
    parser.add_argument("--gpu-rows", type=int, default=5_000_000)
    options = parser.parse_args()
    warnings.simplefilter("always", cr.InferenceWarning)
    for name in options.parts:
        print(f"\n{name}: {parts[name].__doc__}", flush=True)
        parts[name](options)


if __name__ == "__main__":
    main()
