"""Time to a good approximation: every mean within 0.1 sd, and every sd within 10%.

    python -m benchmarks.variational [wells diamonds logistic] [--peers numpyro] [--scale 3]

Credo runs with its defaults, and its time includes its checks. Each peer climbs a ladder of
settings (benchmarks/peers/variational.py), and is credited with the time of the first that gets
there, as if it had been told which to use. Everyone is judged on 4000 draws, and Credo on the
worst of four seeds. "First" includes building and compiling the model. "Again" is a refit with the
compiled code at hand. Imports count in neither: every system first fits a small unrelated model.
PyMC alone keeps compiled models on disk, which shortens its "first" if it has seen one before.
The whole run ends in about three minutes, or `--scale` times that.
"""

import argparse
import contextlib
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import accuracy, posteriordb, processes
from benchmarks.catalogue import CATALOGUE

PEERS = ("numpyro", "pymc", "pathfinder")
#: The seconds that a peer may spend on its whole ladder, apart from compiling.
SECONDS = {"wells": 3, "diamonds": 6, "logistic": 12}
#: For a peer's whole process, plus what earlier ones left over. Then it is stopped, and keeps the
#: attempts that it finished.
ALLOWANCES = {"wells": 12, "diamonds": 16, "logistic": 27}
TOLERANCE = 0.1


def logistic_data(rows=1_000_000, columns=50):
    """Neighbouring predictors have correlation 0.9. It is built in place, to keep the peak low."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    lags = np.arange(columns) - np.arange(columns)[:, None]
    mixing = np.linalg.cholesky(0.9 ** np.abs(lags)).T
    for block in np.array_split(x, 200):
        block[:] = block @ mixing
    chance = 1 / (1 + np.exp(0.5 - x @ rng.normal(0, 0.3, columns)))
    return {"X": x, "y": (rng.random(rows) < chance).astype(float), "N": rows, "K": columns}


def logistic_moments(d):
    """By Newton's method. With a million rows the posterior is Gaussian to about 0.01 sd."""
    theta = np.zeros(1 + d["K"])
    for _ in range(8):
        slope, precision = -theta / 2.5**2, np.eye(len(theta)) / 2.5**2
        for x, y in zip(np.array_split(d["X"], 200), np.array_split(d["y"], 200), strict=True):
            x = np.column_stack([np.ones(len(x)), x])
            p = 1 / (1 + np.exp(-x @ theta))
            slope, precision = slope + x.T @ (y - p), precision + x.T @ (x * (p - p**2)[:, None])
        theta += np.linalg.solve(precision, slope)
    sd = np.sqrt(np.diag(np.linalg.inv(precision)))
    return {"alpha": (theta[0], sd[0]), "beta": (theta[1:].tolist(), sd[1:].tolist())}


def reference_moments(name):
    found = accuracy.reference(name).items()
    return {variable: (x["value"][0].tolist(), x["sd"][0].tolist()) for variable, x in found}


def largest_error(name, draws, moments):
    """Of any mean, in sds, or of any sd, relatively. Draws are (chain, draw, ...)."""
    errors = []
    for variable, (mean, sd) in moments.items():
        logged = name in CATALOGUE and variable in CATALOGUE[name].heavy_tailed
        x = np.log(draws[variable]) if logged else np.asarray(draws[variable])
        errors += [np.abs((x.mean((0, 1)) - mean) / sd).max(), np.abs(x.std((0, 1)) / sd - 1).max()]
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def peak_bytes():
    """This process's own. `getrusage` would inherit its parent's on Linux."""
    with contextlib.suppress(OSError):
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def credo_attempts(name):
    import credo as cr
    from benchmarks.models import MODELS

    def logistic(d):
        m = cr.Model()
        alpha = m.param("alpha", cr.Normal(0, 2.5))
        beta = m.param("beta", cr.Normal(0, 2.5), shape=d["K"])
        m.observe("y", cr.Bernoulli(logit_p=alpha + d["X"] @ beta), d["y"])
        return m

    # Another model loads the libraries, which count in neither time nor memory.
    other = cr.Model()
    other.observe("y", cr.Poisson(np.exp(other.param("a", cr.Flat()))), [50, 60])
    cr.fit(other, "vi", seed=0)
    idle = peak_bytes()
    d = logistic_data() if name == "logistic" else posteriordb.data(MODELS[name][0])
    build = logistic if name == "logistic" else MODELS[name][1]
    start = time.perf_counter()
    model, times, samples, ok = build(d), [], [], True
    for seed in range(4):
        post = cr.fit(model, "vi", seed=seed)
        samples.append({variable: post[variable].draws for variable in post})
        ok &= post.diagnostics.ok
        times.append(time.perf_counter() - start)
        start = time.perf_counter()
    setting = "defaults" + ("" if ok else ", flagged")
    if name == "logistic":
        size = d["X"].nbytes + d["y"].nbytes
        setting += f"; peak memory {(peak_bytes() - idle) / size:.2f}x the data"
        setting += f" ({peak_bytes() / size:.2f}x with Python and the libraries)"
    yield setting, times[0], float(np.median(times[1:])), samples


def work(system, name, seconds):
    """Print a line of JSON for each attempt, until one gets there."""
    moments = json.load(sys.stdin)
    if system == "credo":
        attempts = credo_attempts(name)
    else:
        from benchmarks.peers import common, variational

        d = logistic_data() if name == "logistic" else common.data(name)
        attempts = variational.attempts(system, name, d, seconds)
    for setting, first, again, samples in attempts:
        error = max(largest_error(name, draws, moments) for draws in samples)
        print(json.dumps([setting, first, again, error]), flush=True)
        if error < TOLERANCE:
            return


def run(system, name, moments, scale, timeout):
    """(setting, first, again, error) for each attempt that ended in time."""
    python = sys.executable if system == "credo" else processes.peers_python()
    command = [python, "-m", "benchmarks.variational", name, "--worker", system]
    try:
        done = subprocess.run(
            [*command, "--scale", str(scale)], input=json.dumps(moments).encode(),
            capture_output=True, cwd=Path(__file__).parent.parent,
            timeout=timeout,
        )  # fmt: skip
        output = done.stdout
        if done.returncode:
            print(f"{system} failed on {name}: {done.stderr.decode()[-400:]}", file=sys.stderr)
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
        print(f"{system} was stopped on {name} after {timeout:.0f} s.", file=sys.stderr)
    return [json.loads(line) for line in output.splitlines() if line.startswith(b"[")]


def row(name, system, attempts, ours):
    if not attempts:
        return f"| {name} | {system} | | | | | no attempt finished |"
    setting, first, again, error = min(attempts, key=lambda attempt: attempt[3])
    mark = ""
    if not error < TOLERANCE:
        mark, setting = "> ", f"did not get there; closest, in {again:.3g} s: {setting}"
        # All that is known is that it needs longer than its longest attempt.
        first, again = (max(attempt[at] for attempt in attempts) for at in (1, 2))
    ratios = f"{mark}{first / ours[1]:.1f}x, {mark}{again / ours[2]:.1f}x"
    times = f"{mark}{first:.3g} | {mark}{again:.3g}"
    return f"| {name} | {system} | {times} | {ratios} | {error:.2f} | {setting} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", default=list(SECONDS))
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every time limit")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        name = options.problems[0]
        return work(options.worker, name, options.scale * SECONDS[name])
    spare = 0.0
    print(processes.setting(), "\n")
    print("| Problem | System | First (s) | Again (s) | Over Credo's | Error | Setting |")
    print("|---" * 7 + "|", flush=True)
    for name in options.problems:
        large = name == "logistic"
        moments = logistic_moments(logistic_data()) if large else reference_moments(name)
        (ours,) = run("credo", name, moments, options.scale, None)
        print(row(name, "credo", [ours], ours), flush=True)
        for peer in options.peers:
            start, timeout = time.monotonic(), spare + options.scale * ALLOWANCES[name]
            attempts = run(peer, name, moments, options.scale, timeout)
            spare = max(timeout - (time.monotonic() - start), 0.0)
            print(row(name, peer, attempts, ours), flush=True)
    return None


if __name__ == "__main__":
    main()
