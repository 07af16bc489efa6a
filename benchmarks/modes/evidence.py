"""CPU seconds to a log evidence within 0.1, beside nautilus, dynesty and PyMC's SMC.

python -m benchmarks.modes.evidence [--cap 60] [--peers nautilus ...] [NAME ...]

Each system runs in a process of its own (`PEERS_PYTHON` for the peers), on one thread, and is timed
from declaring the model to its answer, with any compiling of it but without imports. A peer starts
with few live points or particles, and takes four times as many until it is within 0.1 or reaches
the cap. Only its last run counts. One that fails or reaches the cap counts as taking the cap.
"""

import argparse
import logging
import os
import subprocess
import sys
import time

import numpy as np
from scipy import stats

from benchmarks.modes import development, held_out

PROBLEMS = {each.__name__: each for each in (*development.PROBLEMS, *held_out.PROBLEMS)}
TOLERANCE, FIRST_SIZE = 0.1, 500


def _transform(problem):
    """From the unit cube. SciPy's own quantiles would cost more than these likelihoods."""
    z = np.linspace(-7, 7, 20001)
    levels = stats.norm.cdf(z)
    tables = [prior.ppf(levels) for prior in problem.priors]
    return lambda u: np.stack([np.interp(u[..., i], levels, t) for i, t in enumerate(tables)], -1)


def nautilus():
    from nautilus import Sampler

    def run(problem, size):
        sampler = Sampler(
            _transform(problem), lambda x: problem.log_likelihood(x, np),
            n_dim=len(problem.priors), n_live=size, vectorized=True, seed=0,
        )  # fmt: skip
        sampler.run(n_eff=2 * size)
        return sampler.log_z

    return run


def dynesty():
    from dynesty import NestedSampler

    def run(problem, size):
        sampler = NestedSampler(
            lambda x: float(problem.log_likelihood(x, np)), _transform(problem),
            len(problem.priors), nlive=size, rstate=np.random.default_rng(0),
        )  # fmt: skip
        sampler.run_nested(print_progress=False)
        return sampler.results.logz[-1]

    return run


def smc():
    import pymc as pm
    import pytensor.tensor as pt

    logging.disable(logging.WARNING)
    families = {
        "norm": lambda name, d: pm.Normal(name, d.mean(), d.std()),
        "uniform": lambda name, d: pm.Uniform(name, *d.support()),
        "halfnorm": lambda name, d: pm.HalfNormal(name, d.args[1]),
        "beta": lambda name, d: pm.Beta(name, *d.args),
        "gamma": lambda name, d: pm.Gamma(name, mu=d.mean(), sigma=d.std()),
    }

    def run(problem, size):
        with pm.Model():
            x = [families[d.dist.name](f"x{at}", d) for at, d in enumerate(problem.priors)]
            pm.Potential("likelihood", problem.log_likelihood(pt.stack(x), pt))
            found = pm.sample_smc(
                4 * size, chains=1, cores=1, random_seed=0, progressbar=False,
                compute_convergence_checks=False,
            )  # fmt: skip
        stages = np.hstack(np.ravel(found.sample_stats["log_marginal_likelihood"].values))
        return np.nansum(stages.astype(float))

    return run


def credo():
    from benchmarks.modes.battery import fitted

    fitted(development.flip_flop(), 0).log_evidence()  # Its imports are lazy.
    return lambda problem, _: fitted(problem, 0).log_evidence().value


SYSTEMS = {each.__name__: each for each in (credo, nautilus, dynesty, smc)}


def measure(system, name, truth):
    run, problem, size = SYSTEMS[system](), PROBLEMS[name](), FIRST_SIZE
    while True:
        start = time.process_time()
        if abs(run(problem, size) - truth) < TOLERANCE:
            return time.process_time() - start
        size *= 4


def timed(system, name, truth, cap):
    import resource

    python = sys.executable if system == "credo" else os.environ["PEERS_PYTHON"]
    done = subprocess.run(
        [python, "-m", __spec__.name, "--one", system, name, repr(float(truth))],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (cap, cap)),
        capture_output=True, text=True, check=False,
    )  # fmt: skip
    if done.returncode > 0:
        print(f"{system} failed on {name}: {done.stderr.splitlines()[-1]}", file=sys.stderr)
    return float(done.stdout.split()[-1]) if done.returncode == 0 else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cap", type=int, default=60)
    parser.add_argument("--peers", nargs="+", default=[*SYSTEMS][1:])
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(measure(*options.one[:2], float(options.one[2])))
        return
    systems, ratios = ["credo", *options.peers], []
    print(f"| Problem | {' | '.join(systems)} | Ratio |\n" + "|---" * (len(systems) + 2) + "|")
    for name in options.names or PROBLEMS:
        if (problem := PROBLEMS[name]()).log_likelihood is None:
            continue
        truth = problem.answer().log_evidence
        ours, *theirs = times = [timed(each, name, truth, options.cap) for each in systems]
        ratios.append(min(t or options.cap for t in theirs) / (ours or options.cap))
        shown = " | ".join(f"{t:.2f}" if t else "none" for t in times)
        print(f"| {name} | {shown} | {ratios[-1]:.1f} |", flush=True)
    print(f"\nMedian ratio: {np.median(ratios):.1f}")


if __name__ == "__main__":
    main()
