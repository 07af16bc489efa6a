"""Start each system in its own interpreter, and describe those and the machine."""

import os
import platform
import subprocess
import sys
from pathlib import Path

CREDO = "credo default"
#: Each configuration is a module of `systems` and a metric.
PEERS = (
    "stanli dense",
    "stanli diagonal",
    "nutpie low-rank",
    "nutpie diagonal",
    "numpyro dense",
    "numpyro diagonal",
)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

_VERSIONS = """
import importlib.metadata as m, platform, sys
found = {d.name.lower(): d.version for d in m.distributions()}
wanted = [f"{p} {found[p]}" for p in sys.argv[1:] if p in found]
print(f"Python {platform.python_version()}", *wanted, sep=", ")
"""


def peers_python():
    if "PEERS_PYTHON" not in os.environ:
        raise SystemExit("Set PEERS_PYTHON to the peers' interpreter: see benchmarks/README.md.")
    return os.environ["PEERS_PYTHON"]


def run_worker(model, configuration, *options, environment=None, cap=None):
    """Run `worker.py` to its end, and return the completed process. Past `cap` seconds, raise."""
    python, variables = sys.executable, os.environ | (environment or {})
    if configuration != CREDO:
        # The chains already fill the cores, so a threaded BLAS would only slow a peer down.
        python, variables = peers_python(), variables | {"OPENBLAS_NUM_THREADS": "1"}
    command = [python, "-m", "benchmarks.worker", model, *configuration.split(), *options]
    root = Path(__file__).parent.parent
    return subprocess.run(
        command, cwd=root, env=variables, capture_output=True, text=True, timeout=cap
    )


def failure(process):
    """The last thing that a failed worker said."""
    return (process.stderr.strip().splitlines() or [f"exit status {process.returncode}"])[-1]


def setting():
    """The hardware and the versions."""
    ours = _versions(sys.executable, "credo", "numpy", "numba", "arviz-stats")
    text = f"{CORES} cores of {_processor()}, {platform.system()}. Credo: {ours}."
    if "PEERS_PYTHON" not in os.environ:
        return text
    theirs = _versions(peers_python(), "stanli", "pymc", "nutpie", "numba", "numpyro", "jax")
    return f"{text} Peers: {theirs}."


def _versions(python, *packages):
    return subprocess.check_output([python, "-c", _VERSIONS, *packages], text=True).strip()


def _processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
