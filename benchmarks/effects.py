"""Time and memory of average effects on many rows, beside Bambi's `interpret` on the same draws.

Each system answers in a process of its own, after a first answer on a few rows that pays for its
imports. Only the question is timed. Memory is the growth of the process's peak during it.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

FORMULA = "y ~ x + z + f + (1 | g)"
NAMES = ("Intercept", "x", "z", "f", "1|g")
FAMILIES = ("bernoulli", "gaussian")
FITTED, GROUPS = 2000, 50


def table(rows, family):
    rng = np.random.default_rng(1)
    effects, g = rng.normal(0, 0.5, GROUPS), np.arange(rows) % GROUPS
    x, z, noise, level = np.random.default_rng(2).normal(size=(rows, 4)).T
    eta = 0.5 * x - 0.3 * z + 0.4 * (level > 0) + effects[g] + 1.7 * noise
    f, y = np.where(level > 0, "b", "a"), 1 * (eta > 0) if family == "bernoulli" else eta
    return pd.DataFrame({"y": y, "x": x, "z": z, "f": f, "g": [f"g{at:02}" for at in g]})


def credo_questions(frame, family, folder, draws):
    """The cost of a question does not depend on how the draws came, so they are of a small fit."""
    import credo as cr

    post = cr.fit(cr.regression(FORMULA, frame[:FITTED], family), draws=draws // 4, seed=1)
    names = (*NAMES, "sigma") if family == "gaussian" else NAMES
    np.savez(folder / "draws", **{name: post[name].draws for name in names})
    middle = frame.x.mean()  # Where Bambi takes a slope.
    return {
        "comparisons": lambda: post.comparisons("f", over=frame).summary()["mean"].item(),
        "slopes": lambda: post.slopes("x", at=middle, over=frame).summary()["mean"].item(),
    }


def bambi_questions(frame, family, folder, _):
    import arviz_base
    import bambi
    from bambi import interpret

    model = bambi.Model(FORMULA, frame, family=family, center_predictors=False)
    model.build()
    draws = arviz_base.from_dict(
        {
            "posterior": dict(np.load(folder / "draws.npz")),
            "observed_data": {"y": frame.y.to_numpy()},
        },
        dims={"y": ["__obs__"], "f": ["f_dim"], "1|g": ["g__factor_dim"]},
        coords={"f_dim": ["b"], "g__factor_dim": sorted(set(frame.g))},
    )

    def ask(question, variable):
        return question(model, draws, variable, average_by="all").summary["estimate"].item()

    return {
        "comparisons": lambda: ask(interpret.comparisons, "f"),
        "slopes": lambda: ask(interpret.slopes, "x"),
    }


def work(system, family, question, rows, draws, folder):
    warnings.simplefilter("ignore")
    questions = {"credo": credo_questions, "bambi": bambi_questions}[system]
    questions(table(FITTED, family), family, Path(folder), int(draws))[question]()
    ask = questions(table(int(rows), family), family, Path(folder), int(draws))[question]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start, cpu = time.perf_counter(), time.process_time()
    found = {"estimate": ask(), "seconds": time.perf_counter() - start}
    found["cpu"] = time.process_time() - cpu
    found["MB"] = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    print(json.dumps(found))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--draws", type=int, default=400, help="Bambi holds draws by rows")
    parser.add_argument("--family", choices=FAMILIES, action="append")
    parser.add_argument("--question", choices=["comparisons", "slopes"], action="append")
    parser.add_argument("--alone", action="store_true", help="without Bambi")
    options = parser.parse_args()
    pythons = {"credo": sys.executable}
    pythons |= {} if options.alone else {"bambi": os.environ["PEERS_PYTHON"]}
    for family in options.family or FAMILIES:
        for question in options.question or ("comparisons", "slopes"):
            with tempfile.TemporaryDirectory() as folder:
                for system, python in pythons.items():
                    task = system, family, question, options.rows, options.draws, folder
                    command = [python, "-m", "benchmarks.effects", "work", *map(str, task)]
                    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
                    found = json.loads(done.stdout.splitlines()[-1])
                    figures = ", ".join(f"{key} {value:.4g}" for key, value in found.items())
                    print(f"{family} {question}, {system}: {figures}", flush=True)


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["work"] else main()
