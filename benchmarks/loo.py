"""Time and peak memory of leave-one-out on radon_all, beside ArviZ on the same draws.

ArviZ is given the pointwise log likelihood ready made, and only its memory is charged for it.
"""

import time
import tracemalloc
import warnings

import arviz_stats

import credo as cr
from benchmarks import models, posteriordb

NAME = "radon_all-radon_hierarchical_intercept_noncentered"


def measure(run):
    """The result, CPU seconds and peak megabytes. Tracing is slow, so it has a run of its own."""
    start = time.process_time()
    result = run()
    seconds = time.process_time() - start
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, seconds, peak / 1e6


def main():
    warnings.simplefilter("ignore")
    post = cr.fit(models.regressions.radon_all(posteriordb.data(NAME)), "nuts", seed=1)
    ours, seconds, peak = measure(post.loo)
    print(f"Credo: elpd {ours.elpd:.3f}, {seconds:.2f} s, {peak:.0f} MB")
    tree = post.to_arviz(log_likelihood=True)
    theirs, their_seconds, their_peak = measure(lambda: arviz_stats.loo(tree, pointwise=True))
    their_peak += tree["log_likelihood"].nbytes / 1e6
    print(f"ArviZ: elpd {theirs.elpd:.3f}, {their_seconds:.2f} s, {their_peak:.0f} MB")
    print(f"Credo over ArviZ: time {seconds / their_seconds:.2f}, memory {peak / their_peak:.2f}")


if __name__ == "__main__":
    main()
