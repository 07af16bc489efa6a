"""Fit one posterior with one system, in this process. `processes.py` starts it."""

import argparse
import importlib
import json
import signal
import time
from pathlib import Path

import numpy as np

from benchmarks.catalogue import CATALOGUE
from benchmarks.systems import DRAWS

#: A timer for each clock. Nothing handles their signals, so they end even a compiled loop.
TIMERS = {"wall": signal.ITIMER_REAL, "cpu": signal.ITIMER_PROF}
#: A peer's fit that takes longer than this is not repeated on more seeds.
SLOW_SECONDS = 20


def time_fits(options):
    """Leave `<seed>.npz` and `<seed>.json` in the folder as each fit ends."""
    entry = CATALOGUE[options.model]
    begun = time.perf_counter()
    sample = _build(options)
    if options.system == "credo":  # It compiles within its first fit.
        signal.setitimer(TIMERS[options.clock], options.cap)
        list(map(sample(0).draws, entry.parameters))
    preparation = time.perf_counter() - begun
    for seed in range(1, options.seeds + 1):
        signal.setitimer(TIMERS[options.clock], options.cap)
        wall, cpu = time.perf_counter(), time.process_time()
        fit = sample(seed)
        draws = {name: np.asarray(fit.draws(name)) for name in entry.parameters}
        seconds = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        signal.setitimer(TIMERS[options.clock], 0)
        draws |= {name: fit.draws(name) for name in entry.derived}
        np.savez(options.folder / f"{seed}.npz", **draws)
        run = {"seconds": seconds, "preparation": preparation, "divergences": int(fit.divergences)}
        (options.folder / f"{seed}.json").write_text(json.dumps(run | (fit.notes or {})))
        if options.system != "credo" and seconds[options.clock] > options.slow:
            break


def print_summary(options):
    """Print one fit's summary, and then a line of JSON that says when that was."""
    fit = _build(options)(1)
    print(fit.summary(list(CATALOGUE[options.model].parameters)), flush=True)
    print(json.dumps({"printed_at": time.time()} | (fit.notes or {})))


def _build(options):
    system = importlib.import_module(f"benchmarks.systems.{options.system}")
    return system.build(options.model, options.metric, DRAWS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for positional in ("model", "system", "metric"):
        parser.add_argument(positional)
    parser.add_argument("--folder", type=Path, help="without it, print a summary")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--clock", choices=TIMERS, default="wall")
    parser.add_argument("--cap", type=float, default=0)
    parser.add_argument("--slow", type=float, default=SLOW_SECONDS)
    arguments = parser.parse_args()
    (time_fits if arguments.folder else print_summary)(arguments)
