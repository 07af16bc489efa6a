"""From the runs of `speed.py` to rates, rankings and the table."""

from statistics import median
from typing import NamedTuple

from benchmarks.catalogue import CATALOGUE
from benchmarks.processes import CREDO

#: One seed moves a rate by about this factor, so a screening cannot rank any closer.
COMPETITIVE = 1.5


class Score(NamedTuple):
    #: Medians over the right runs or, if none is right, over those that ended.
    rate: float
    seconds: float
    #: Whether any run was right.
    counts: bool
    remarks: tuple[str, ...]

    def __str__(self):
        return "; ".join([f"{figure(self.rate)} a second, {self.seconds:.3g} s", *self.remarks])


def score(runs, clock):
    stopped = [run["stopped"] for run in runs if "stopped" in run]
    ended = [run for run in runs if "stopped" not in run and run["ess"] > 0]
    if not ended:
        return Score(0, 0, False, tuple(stopped) or ("a parameter never moved",))
    right = [run for run in ended if run["right"] is not False]
    tallies = {
        "wrong": len(runs) - len(stopped) - len(right),
        "unchecked": sum(run["right"] is None for run in ended),
        "with ESS under 100": sum(run["ess"] < 100 for run in ended),
        "flagged unreliable": sum(run.get("ok") is False for run in ended),
    }
    remarks = [f"{n} of {len(runs)} {what}" for what, n in tallies.items() if n] + stopped
    if divergences := sum(run["divergences"] for run in ended):
        remarks.append(f"{divergences} divergences")
    if len(runs) < 3:
        remarks.append("1 seed" if len(runs) == 1 else "2 seeds")
    rate = median(run["ess"] / run["seconds"][clock] for run in right or ended)
    seconds = median(run["seconds"][clock] for run in right or ended)
    return Score(rate, seconds, bool(right), tuple(remarks))


def ranked_peers(found, clock):
    """Pairs of configuration and score: the right ones first, and then the faster."""
    pairs = [(name, score(runs, clock)) for name, runs in found.items() if name != CREDO]
    return sorted(pairs, key=lambda pair: (pair[1].counts, pair[1].rate), reverse=True)


def competitive(found, clock):
    """The configurations near the best. A fast wrong one stays: another seed may be right."""
    ranked = ranked_peers(found, clock)
    return [name for name, s in ranked if s.rate * COMPETITIVE >= ranked[0][1].rate]


def table(results):
    rows, ratios = [], {}
    missing = Score(0, 0, False, ("not run",))
    for model, found in results["models"].items():
        ours = score(found[CREDO], results["clock"]) if CREDO in found else missing
        peer, theirs = next(iter(ranked_peers(found, results["clock"])), ("peers", missing))
        if theirs.rate and CREDO in found:
            ratios[model] = ours.counts * ours.rate / theirs.rate
        sides = ("Credo", ours), (peer, theirs)
        notes = ". ".join(f"{who}: {', '.join(s.remarks)}" for who, s in sides if s.remarks)
        route = next((run["route"] for run in found.get(CREDO, ()) if "route" in run), "")
        ratio = f"{figure(ratios[model])}x" if model in ratios else ""
        rows.append([model, route, *_cells(ours), peer, *_cells(theirs), ratio, notes])
    measures = "ESS/s", "Fit, s"
    header = "Posterior", "Credo's route", *measures, "Best peer", *measures, "Ratio", "Notes"
    closing = f"Times are {results['clock']} time. {results['setting']}"
    return "\n\n".join(filter(None, [markdown(header, rows), _medians(ratios), closing]))


def _cells(score):
    return (figure(score.rate), figure(score.seconds)) if score.rate else ("", "")


def _medians(ratios):
    gaussian = [r for model, r in ratios.items() if CATALOGUE[model].gaussian_regression]
    others = [r for model, r in ratios.items() if not CATALOGUE[model].gaussian_regression]
    groups = {"All": gaussian + others, "Gaussian regressions": gaussian, "The rest": others}
    return "\n".join(
        f"- {name} ({len(group)}): median {figure(median(group))}x, least {figure(min(group))}x."
        for name, group in groups.items()
        if group
    )


def figure(x):
    """Three significant digits, without an exponent."""
    return f"{float(f'{x:.3g}'):,.10g}"


def markdown(header, rows):
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(c.replace('|', '/') for c in line)} |" for line in lines)
