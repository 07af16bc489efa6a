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
from benchmarks.catalogue import CATALOGUE, available, model_name
from benchmarks.processes import CREDO
from benchmarks.scores import figure, markdown

PEERS = "stanli diagonal", "nutpie diagonal", "numpyro diagonal"
#: Fitting the first of these that is not being timed builds a system's one-time caches.
PRIMERS = "dugongs", "seeds"


class Launcher:
    """Starts processes whose caches have seen a primer and nothing else."""

    def __init__(self, folder, cap):
        self.folder, self.cap = Path(folder), cap
        # Of the peers only PyTensor keeps a model's code on disk. Its cache cannot be moved.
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
        return self._run(model, configuration)

    def again(self, model):
        """Credo's seconds when it has kept the model's kernels from an earlier run."""
        return [self._run(model, CREDO, CREDO_KEEP_KERNELS="1") for _ in range(2)][-1]

    def _run(self, model, configuration, **environment):
        """Nothing, if the process is stopped at the cap."""
        environment["PYTENSOR_FLAGS"], begun = f"base_compiledir={self.cache}", time.time()
        try:
            process = processes.run_worker(
                model, configuration, environment=environment, cap=self.cap
            )
        except subprocess.TimeoutExpired:
            return {}
        if process.returncode:
            raise SystemExit(f"{configuration} failed on {model}:\n{process.stderr}")
        times = json.loads(process.stdout.splitlines()[-1])
        return {
            event: times[event] - begun for event in ("ready_at", "printed_at") if event in times
        }


def _row(launcher, model, peers, again):
    def cell(times):
        return figure(times["printed_at"]) if times else f"over {figure(launcher.cap)}"

    ours = launcher.seconds(model, CREDO)
    row = [model, figure(ours["ready_at"]) if ours else "", cell(ours)]
    if again:
        row.append(cell(launcher.again(model)) if ours else "")
    for peer in peers:
        if not available(model, [peer]):
            row.append("")
            continue
        row.append(cell(theirs := launcher.seconds(model, peer)))
        if ours:
            ratio = figure(theirs.get("printed_at", launcher.cap) / ours["printed_at"])
            row[-1] += f" ({'' if theirs else 'over '}{ratio}x)"
    print(*row, sep=", ", file=sys.stderr, flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=model_name, default=list(CATALOGUE))
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=PEERS, help="none: Credo alone"
    )
    parser.add_argument("--again", action="store_true", help="also time a second run of Credo")
    parser.add_argument("--cap", type=float, default=150, help="seconds allowed to a process")
    options = parser.parse_args()
    peers, again = options.peers, options.again
    with tempfile.TemporaryDirectory() as folder:
        launcher = Launcher(folder, options.cap)
        rows = [_row(launcher, model, peers, again) for model in options.models]
    header = ["Posterior", "Credo, to sampling", "Credo", *["Credo, run again"] * again]
    print(markdown(header + [peer.split()[0] for peer in peers], rows))
    print(f"\nSeconds, and in brackets their ratio to Credo's. {processes.setting()}")


if __name__ == "__main__":
    main()
