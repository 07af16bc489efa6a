"""Milliseconds for each public operation, on a small and a large model."""

import argparse
import io
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import credo as cr
from benchmarks import processes
from benchmarks.scores import figure, markdown
from credo.compiler.build import build
from credo.planner import Plan, apply_rules

#: Rows and groups.
SIZES = {"Small": (200, 6), "Large": (10_000, 50)}


def make_data(rows, groups):
    rng = np.random.default_rng(rows)
    x, group = rng.normal(size=rows), np.arange(rows) % groups
    mean = 0.3 + 0.5 * x + rng.normal(0, 0.5, groups)[group]
    outcomes = {"count": rng.poisson(np.exp(mean)), "size": rng.normal(mean)}
    return pd.DataFrame({"x": x, "group": group, **outcomes})


def _line(m, data):
    return m.param("a", cr.Normal(0, 2)) + m.param("b", cr.Normal(0, 2)) * m.data("x", data["x"])


def multilevel(data):
    """Counts with an effect for each group, which no rule removes."""
    m = cr.Model()
    group = m.index("group", data["group"])
    effect = m.param("effect", cr.Normal(0, m.param("tau", cr.HalfNormal(1))), dims="group")
    m.observe("count", cr.Poisson(np.exp(_line(m, data) + effect[group])), data["count"])
    return m


def linear(data):
    m = cr.Model()
    m.observe("size", cr.Normal(_line(m, data), 1.1), data["size"])
    return m


def robust(data):
    m = cr.Model()
    m.observe("size", cr.StudentT(4, m.param("a", cr.Normal(0, 2)), 1), data["size"])
    return m


def logistic(data):
    m = cr.Model()
    m.observe("any", cr.Bernoulli(logit_p=_line(m, data)), data["count"] > 0)
    return m


class Clock:
    def __init__(self, now):
        self.now, self.milliseconds = now, {}

    def __call__(self, name, function, *args, **options):
        begun = self.now()
        result = function(*args, **options)
        self.milliseconds[name] = 1000 * (self.now() - begun)
        return result

    def fit(self, name, model, route, method="auto"):
        """Compiling is left out by a short fit beforehand."""
        cr.fit(model, method, seed=0, draws=10)
        post = self(name, cr.fit, model, method, seed=1)
        if post.method != route:
            raise SystemExit(f"{name} took the route {post.method!r}, not {route!r}.")
        return post


def _draw(post, name, kind):
    post.plot(name, kind).savefig(io.BytesIO(), format="png")


def measure(timed, data, folder):
    model = timed("Build", multilevel, data)
    timed("Build from a formula", cr.regression, "count ~ x + (1 | group)", data, "poisson")
    timed("Plan", apply_rules, Plan(model.joint))
    build.cache_clear()  # The sizes of the data are not in a kernel's source.
    timed("Compile, and fit 10 draws", cr.fit, model, seed=0, draws=10)
    exact = timed.fit("Fit: exact", linear(data), "exact")
    timed.fit("Fit: quadrature, one scalar", robust(data), "quadrature")
    surface = timed.fit("Fit: quadrature, two scalars", logistic(data), "quadrature")
    post = timed.fit("Fit: NUTS", model, "nuts")
    timed.fit("Fit: VI", model, "vi", "vi")
    timed.fit("Fit: Laplace", logistic(data), "laplace", "laplace")
    timed("MAP", cr.map_estimate, logistic(data))
    timed("MLE", cr.mle, logistic(data))
    timed("Print", str, post)
    timed("Summary", post.summary)
    timed("Derive", lambda: post.derive(lambda v: np.exp(v["a"] + v["b"])).mean())
    new = data[:100]
    inputs = {"x": new["x"], "group": new["group"]}
    timed("Predict 100 rows", lambda: post.predict(inputs)["count"].interval())
    for route, each in (("exact", exact), ("quadrature", surface), ("NUTS", post)):
        timed(f"Leave-one-out: {route}", each.loo)
        timed(f"Evidence: {route}", each.log_evidence)
    timed("Update: exact", exact.update, {"x": new["x"], "size": new["size"]})
    for name, kind in (("effect", "forest"), ("b", "density"), ("b", "trace")):
        timed(f"Plot: {kind}", _draw, post, name, kind)
    timed("To ArviZ", post.to_arviz)
    timed("Save", post.save, folder / "fit.credo")
    timed("Load", cr.load, folder / "fit.credo")


def command_line(data, folder):
    """Wall time, from the start of a process to its summary."""
    data.to_csv(folder / "data.csv", index=False)
    command = [sys.executable, "-m", "credo", "fit", folder / "data.csv", "size ~ x"]
    clock = Clock(time.perf_counter)
    clock("Command line", subprocess.run, command, check=True, capture_output=True)
    return clock.milliseconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    now = time.process_time if parser.parse_args().clock == "cpu" else time.perf_counter
    matplotlib.use("Agg")
    warnings.simplefilter("ignore", cr.InferenceWarning)
    columns = []
    with tempfile.TemporaryDirectory() as folder:
        measure(Clock(now), make_data(40, 3), Path(folder))  # Pays for the imports.
        for size in SIZES.values():
            timed, data = Clock(now), make_data(*size)
            measure(timed, data, Path(folder))
            columns.append(timed.milliseconds | command_line(data, Path(folder)))
    rows = [[name, *(figure(column[name]) for column in columns)] for name in columns[0]]
    header = [f"{name}: {rows:,} rows, {groups} groups" for name, (rows, groups) in SIZES.items()]
    print(markdown(["Operation", *header], rows))
    print(f"\nMilliseconds. {processes.setting()}")


if __name__ == "__main__":
    main()
