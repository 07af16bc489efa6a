"""Seconds from the start of a process to a printed summary, on a model new to the system."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import processes
from benchmarks.catalogue import WITH_PEERS, model_name
from benchmarks.processes import CREDO
from benchmarks.scores import figure, markdown

PEERS = "stanli diagonal", "nutpie diagonal", "numpyro diagonal"
#: Fitting the first of these that is not being timed builds a system's one-time caches.
PRIMERS = "dugongs", "seeds"


class Launcher:
    """Starts processes whose caches have seen a primer and nothing else."""

    def __init__(self, folder, cap):
        self.folder, self.cap = Path(folder), cap
        # Of these systems only PyTensor keeps a model's code on disk. Its cache cannot be moved.
        self.cache = self.folder / "pytensor"

    def seconds(self, model, configuration):
        """To the start of sampling (Credo only), and to the summary."""
        primer = next(name for name in PRIMERS if name != model)
        primed = self.folder / f"{configuration} {primer}"
        shutil.rmtree(self.cache, ignore_errors=True)
        if primed.exists():
            shutil.copytree(primed, self.cache)
        else:
            self.cache.mkdir()
            self._run(primer, configuration)
            shutil.copytree(self.cache, primed)
        begun = time.time()
        times = self._run(model, configuration)
        return {
            event: times[event] - begun for event in ("ready_at", "printed_at") if event in times
        }

    def _run(self, model, configuration):
        environment = {"PYTENSOR_FLAGS": f"base_compiledir={self.cache}"}
        process = processes.run_worker(model, configuration, environment=environment, cap=self.cap)
        if process.returncode:
            raise SystemExit(f"{configuration} failed on {model}:\n{process.stderr}")
        return json.loads(process.stdout.splitlines()[-1])


def _row(launcher, model, peers):
    ours = launcher.seconds(model, CREDO)
    row = [model, figure(ours["ready_at"]), figure(ours["printed_at"])]
    for peer in peers:
        try:
            theirs, over = launcher.seconds(model, peer)["printed_at"], ""
        except subprocess.TimeoutExpired:
            theirs, over = launcher.cap, "over "
        row.append(f"{over}{figure(theirs)} ({over}{figure(theirs / ours['printed_at'])}x)")
    print(*row, sep=", ", file=sys.stderr, flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=model_name, default=list(WITH_PEERS))
    parser.add_argument("--alone", action="store_true", help="time only Credo")
    parser.add_argument("--cap", type=float, default=150, help="seconds allowed to a process")
    options = parser.parse_args()
    peers = () if options.alone else PEERS
    with tempfile.TemporaryDirectory() as folder:
        rows = [_row(Launcher(folder, options.cap), model, peers) for model in options.models]
    header = "Posterior", "Credo, to sampling", "Credo", *(peer.split()[0] for peer in peers)
    print(markdown(header, rows))
    print(f"\nSeconds, and in brackets their ratio to Credo's. {processes.setting()}")


if __name__ == "__main__":
    main()
