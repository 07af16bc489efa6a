"""Effective draws per second, for Credo beside its peers. See README.md for the method."""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import accuracy, processes, scores
from benchmarks.catalogue import CATALOGUE, available, model_name
from benchmarks.processes import CREDO, PEERS
from benchmarks.worker import SLOW_SECONDS

SHORTLIST = Path(__file__).parent / "shortlist.json"
#: What a screening gives a dense or low-rank metric on a wide model, as a share of the cap.
BRIEF_SHARE = 0.15
#: Well above any least tail ESS of 4000 draws. A screening stops a fit that would need more.
UNREACHABLE_ESS = 6000


def measure(model, configuration, options, cap):
    """One run for each seed. A run that was stopped or failed has a "stopped" and no times."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--{flag}={getattr(options, flag)}" for flag in ("seeds", "clock", "slow")]
        flags += [f"--folder={folder}", f"--cap={cap}"]
        process = processes.run_worker(model, configuration, *flags)
        runs = [_judged(model, path) for path in sorted(Path(folder).glob("*.json"))]
    if -process.returncode in (signal.SIGALRM, signal.SIGPROF):
        runs.append({"stopped": f"capped at {cap:.3g} s"})
    elif process.returncode:
        print(process.stderr, file=sys.stderr)
        runs.append({"stopped": f"failed: {processes.failure(process)}"})
    return runs


def _judged(model, path):
    run, draws = json.loads(path.read_text()), dict(np.load(path.with_suffix(".npz")))
    run["seed"] = int(path.stem)
    run["ess"] = accuracy.least_ess(draws[name] for name in CATALOGUE[model].parameters)
    try:
        z = accuracy.z_scores(model, draws)
    except accuracy.NoReference:
        return run | {"right": None}
    return run | {"z": accuracy.largest(z), "right": accuracy.largest(z) <= accuracy.z_limit(z)}


def _configurations(model, options):
    peers = available(model, PEERS) if options.configs != "none" else ()
    if options.configs == "best":
        peers = (_read(SHORTLIST).get(model) or peers)[: options.top]
    if options.peers:
        peers = available(model, options.peers)
    return peers if options.screen else (CREDO, *peers)


def _cap(model, configuration, found, options):
    cap = options.cap
    if options.screen:
        if CATALOGUE[model].wide and not configuration.endswith("diagonal"):
            cap *= BRIEF_SHARE
        for runs in found.values():
            if (score := scores.score(runs, options.clock)).counts:
                cap = min(cap, scores.COMPETITIVE * UNREACHABLE_ESS / score.rate)
    return cap


def run(options):
    """Measure, saving as results come. What `--out` holds of other runs is kept."""
    results = _read(options.out) or {"clock": options.clock, "models": {}}
    if results["clock"] != options.clock:
        raise SystemExit(f"{options.out} was timed by another clock. Choose a new --out.")
    results["setting"] = processes.setting()
    for model in options.models or CATALOGUE:
        found = results["models"].setdefault(model, {})
        for configuration in _configurations(model, options):
            found.pop(configuration, None)
            cap = _cap(model, configuration, found, options)
            found[configuration] = measure(model, configuration, options, cap)
            _write(options.out, results)
            score = scores.score(found[configuration], options.clock)
            print(f"{model}, {configuration}: {score}", file=sys.stderr, flush=True)
        if options.screen:
            _write(SHORTLIST, _read(SHORTLIST) | {model: scores.competitive(found, options.clock)})
    return results


def _read(path):
    return json.loads(path.read_text()) if path and path.exists() else {}


def _write(path, content):
    if path:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(content, indent=1) + "\n")
        partial.replace(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", type=model_name, help="default: all")
    add("--seeds", type=int, default=3)
    add("--configs", choices=("all", "best", "none"), default="all", help="which peers to run")
    add("--peers", nargs="+", choices=PEERS, help="only these configurations")
    add("--top", type=int, help="with --configs best, run at most this many for a model")
    add("--screen", action="store_true", help="run each peer once, and write the shortlist")
    add("--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a busy machine")
    add("--cap", type=float, default=150, help="seconds after which a fit is stopped")
    add("--slow", type=float, default=SLOW_SECONDS, help="a slower peer gets no more seeds")
    add("--out", type=Path, help="a JSON file of every run")
    add("--table", type=Path, help="only print the table of such a file")
    options = parser.parse_args()
    if options.screen:
        options.seeds, options.configs = 1, "all"
    print(scores.table(json.loads(options.table.read_text()) if options.table else run(options)))


if __name__ == "__main__":
    main()
