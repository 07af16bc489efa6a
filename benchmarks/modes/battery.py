"""Fit each problem over many seeds, and count the fits that pass and those that pass wrongly.

python -m benchmarks.modes.battery [--seeds 20] [--first-seed 0] [development | held_out | NAME ...]
"""

import argparse
import collections
import time
import warnings

import numpy as np

import credo as cr
from benchmarks.modes import development, held_out

HALVES = {"development": development.PROBLEMS, "held_out": held_out.PROBLEMS}
#: A mean is wrong beyond this many posterior sd, which is 4 standard errors at the least ESS that
#: passes. An evidence is wrong beyond 4 of its stated errors, and what the grids allow for.
WRONG_MEAN, GRID_ERROR = 0.2, 0.03


def chosen(names):
    named = {each.__name__: [each] for half in HALVES.values() for each in half} | HALVES
    return [each for name in names or HALVES for each in named[name]]


def fitted(problem, seed, method="auto"):
    m = cr.Model()
    problem.declare(m, cr)
    with warnings.catch_warnings(action="ignore", category=cr.InferenceWarning):
        return cr.fit(m, method, seed=seed, progress=False)


def errors(post, problem, answer):
    """Of the worst mean and of the log evidence, each over the most that is right."""
    draws = {name: post[name].draws for name in post}
    flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in draws.items()}
    means = np.array([np.mean(each) for each in problem.questions(flat)])
    # What has under one draw in a thousand may be absent.
    mean_error = np.max(np.abs(means - answer.means) / (WRONG_MEAN * answer.sds + 1e-3))
    evidence = post.log_evidence()
    return mean_error, abs(evidence.value - answer.log_evidence) / (4 * evidence.error + GRID_ERROR)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print("| Problem | Route | Passed | Wrong | Worst mean | Worst evidence | Median CPU s |")
    print("|---|---|---|---|---|---|---|")
    for build in chosen(options.names):
        problem, routes, found, seconds = build(), collections.Counter(), [], []
        answer = problem.answer()
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            start = time.process_time()
            post = fitted(problem, seed)
            seconds.append(time.process_time() - start)
            routes[post.method] += 1
            if post.diagnostics.ok:
                found.append(errors(post, problem, answer))
        found = np.reshape(found, (-1, 2))
        mean, evidence = found.max(axis=0, initial=0)
        print(
            f"| {build.__name__} | {', '.join(routes)} | {len(found)} of {options.seeds} | "
            f"{(found > 1).any(axis=1).sum()} | {mean:.2f} | {evidence:.2f} | "
            f"{np.median(seconds):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
