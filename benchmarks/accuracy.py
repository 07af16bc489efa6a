"""Whether draws agree with a posterior's reference, and how many of them are effective."""

import json
from functools import cache
from pathlib import Path
from statistics import NormalDist

import numpy as np
from arviz_stats.base import array_stats

from benchmarks import posteriordb
from benchmarks.catalogue import CATALOGUE

STORED = Path(__file__).parent / "reference"
#: How often `z_limit` would reject a right answer, if Monte Carlo errors were exactly known.
FALSE_ALARMS = 1e-4


class NoReference(LookupError):
    pass


def z_scores(name, draws_by_variable):
    """By variable, the errors of means and of second moments, in standard errors: (2, ...).

    `draws_by_variable` maps each of `variables(name)` to draws shaped (chain, draw, ...). Few
    effective draws make for wide errors, so check convergence as well.
    """
    scores = {}
    for variable, theirs in reference(name).items():
        draws = draws_by_variable[variable]
        if np.shape(draws)[2:] != theirs["value"].shape[1:]:
            raise ValueError(f"The draws of {variable!r} have the wrong shape, {np.shape(draws)}.")
        ours = moments(name, variable, draws, centre=theirs["value"][0])
        # A run that has not yet met a tail understates its own spread.
        error = ours["mcse"] * np.maximum(1, theirs["sd"] / ours["sd"])
        scores[variable] = (ours["value"] - theirs["value"]) / np.hypot(error, theirs["mcse"])
    return scores


def largest(scores):
    """The largest z-score in magnitude; NaN if any is."""
    return float(np.max([np.abs(z).max() for z in scores.values()]))


def z_limit(scores):
    """What `largest(scores)` must not exceed, allowing for how many scores there are."""
    return -NormalDist().inv_cdf(FALSE_ALARMS / (2 * sum(z.size for z in scores.values())))


def variables(name):
    """The variables that `z_scores` compares."""
    return list(reference(name))


@cache
def reference(name):
    """`moments` by variable, of posteriordb's draws or else of a stored long run."""
    if (stored := STORED / f"{name}.json").exists():
        found = json.loads(stored.read_text())["moments"]
        return {v: {key: np.array(x) for key, x in parts.items()} for v, parts in found.items()}
    draws = posteriordb.reference_draws(CATALOGUE[name].posterior)
    if draws is None:
        raise NoReference(f"{name} has no reference. Make one: python -m benchmarks.reference")
    return {variable: moments(name, variable, x) for variable, x in draws.items()}


def moments(name, variable, draws, centre=None):
    """The "value", "mcse" and "sd" of the draws and of their squared distances from `centre`."""
    x = np.log(draws) if variable in CATALOGUE[name].heavy_tailed else np.asarray(draws)
    terms = np.stack([x, (x - (x.mean((0, 1)) if centre is None else centre)) ** 2], axis=2)
    sd = terms.std((0, 1))
    return {"value": terms.mean((0, 1)), "mcse": sd / np.sqrt(_ess(terms, "mean")), "sd": sd}


def least_ess(arrays):
    """The least bulk or tail ESS of any element."""
    kinds = ("bulk", None), ("tail", (0.05, 0.95))
    return float(np.min([_ess(x, *kind).min() for x in arrays for kind in kinds]))


def largest_rhat(arrays):
    return float(np.max([array_stats.rhat(x, chain_axis=0, draw_axis=1).max() for x in arrays]))


def _ess(x, method, prob=None):
    return np.asarray(array_stats.ess(x, chain_axis=0, draw_axis=1, method=method, prob=prob))
