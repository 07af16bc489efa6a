"""Judge the draws of Markov chains, and say what to do about each fault."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from credo.graph import Array
from credo.results.chains.convergence import convergence
from credo.results.diagnostics import Diagnostics
from credo.results.labels import Labels, scalar_name

if TYPE_CHECKING:
    from credo.engines.threads import Crew

LEAST_ESS = 400
#: Enough for an average, though not for an interval.
ROUGH_ESS = 100
#: A shorter chain cannot show whether it is stuck or slow.
LEAST_DRAWS = 20
_RHAT_LIMITS, _FALSE_ALARMS = (1.01, 1.05), 0.01


@dataclass(frozen=True)
class Verdict:
    diagnostics: Diagnostics
    #: Whether some R-hat is higher than chance explains, and whether some chain hardly moves.
    disagree: bool
    stuck: bool
    #: Whether some chain was still on its way to the bulk when its draws began.
    late: bool


def rhat_limit(ess: Array, chains: int, count: int, least_ess: int = LEAST_ESS) -> Array:
    """The R-hat that `count` healthy quantities stay under in 99 fits of 100, within limits.

    With m half chains, R-hat squared is about 1 + (m / ESS) chi-squared(m - 1) / (m - 1).
    """
    freedom = 2 * chains - 1
    # Each R-hat is the larger of two. The quantile is Wilson and Hilferty's.
    z = NormalDist().inv_cdf(1 - _FALSE_ALARMS / (2 * max(count, 1)))
    ratio = (1 - 2 / (9 * freedom) + z * math.sqrt(2 / (9 * freedom))) ** 3
    # Spreads mix about half as fast as the bulk and tails. Chains that disagree have a small ESS,
    # which must not excuse them.
    return np.clip(np.sqrt(1 + 2 * chains * ratio / np.fmax(ess / 2, least_ess)), *_RHAT_LIMITS)


def judge(
    draws: Mapping[str, Array],
    labels: Mapping[str, Labels],
    statistics: Mapping[str, Array],
    frozen: Array,
    crew: Crew | None = None,
    least_ess: int = LEAST_ESS,
) -> Verdict:
    """`frozen` tells of each chain whether some coordinate ended exactly where it began."""
    chains, length = statistics["diverged"].shape
    found = {name: convergence(each, crew) for name, each in draws.items() if each.size}
    ess = {name: np.minimum(each.ess_bulk, each.ess_tail) for name, each in found.items()}
    count = sum(each.size for each in ess.values())

    max_rhat = _extreme(np.fmax, [each.rhat for each in found.values()])
    min_ess = _extreme(np.fmin, list(ess.values()))
    limits = {name: rhat_limit(each, chains, count, least_ess) for name, each in ess.items()}
    high = _worst({name: each.rhat - limits[name] for name, each in found.items()}, labels)
    low = _worst({name: least_ess - each for name, each in ess.items()}, labels)
    diverged = statistics["diverged"] > 0
    moves = (np.diff(statistics["log_density"], axis=1) != 0).sum(axis=1)
    refused = (moves < (length - 1) / 20) & (statistics["acceptance"].mean(axis=1) < 0.1)
    stuck = np.flatnonzero(refused | (frozen & (length >= LEAST_DRAWS)))
    late = _latecomers(statistics["log_density"])

    problems = []
    if broken := [name for name, each in draws.items() if not np.isfinite(each).all()]:
        problems.append(f"Some draws of {', '.join(broken)} are not finite. Use a tighter prior.")
    if diverged.any():
        problems.append(
            f"{int(statistics['diverged'].sum())} transitions diverged"
            f"{_where(draws, labels, diverged)}, so part of the posterior may be missing. "
            "Try a tighter prior or another parameterisation there, or cr.NUTS(target_accept=0.99)."
        )
    if stuck.size:
        problems.append(f"Chain {stuck[0]} hardly moves. Check the model's scale, or pass init=.")
    if late.size:
        problems.append(
            f"Chain {late[0]} was far from the others when warm-up ended, so its first draws are "
            "not from the posterior. Pass init= near where the chains end."
        )
    if high:
        problems.append(
            f"The chains disagree about {high} (R-hat up to {max_rhat:.3f}). "
            + (
                "There may be several modes, or the data may not identify these: look at the "
                "traces, then order or constrain them, or tighten their priors."
                if max_rhat > 1.2
                else "Ask for more draws, or tighten their priors."
            )
        )
    if low or length < 4:
        problems.append(
            f"Too few effective draws of {low or 'everything'} (down to {min_ess:.0f}; "
            f"{least_ess} are needed). Ask for more draws."
        )
    diagnostics = Diagnostics(
        tuple(problems), (), int(statistics["diverged"].sum()), max_rhat, min_ess
    )
    return Verdict(diagnostics, bool(high), bool(stuck.size), bool(late.size))


def _latecomers(log_density: Array) -> Array:
    """The chains that began far below anywhere that a chain goes in the last quarter.

    R-hat and ESS go by ranks, so they overlook a few such draws, which can still ruin a mean.
    """
    length = log_density.shape[1]
    if length < LEAST_DRAWS:
        return np.empty(0, int)
    last = log_density[:, -(length // 4) :]
    return np.flatnonzero(log_density[:, 0] < last.min() - 2 * last.std() - 3)


def _worst(excess: Mapping[str, Array], labels: Mapping[str, Labels]) -> str:
    """The worst scalar of each of the worst few variables with a positive excess."""
    peaks = {name: np.nan_to_num(x) for name, x in excess.items() if (x > 0).any()}
    names = sorted(peaks, key=lambda name: -peaks[name].max())
    at = [(n, np.unravel_index(peaks[n].argmax(), peaks[n].shape)) for n in names[:4]]
    return ", ".join([scalar_name(n, labels[n], i) for n, i in at] + ["..."] * (len(names) > 4))


def _extreme(pick: np.ufunc, arrays: Sequence[Array]) -> float:
    return float(pick.reduce([pick.reduce(array, axis=None) for array in arrays], initial=np.nan))


def _where(draws: Mapping[str, Array], labels: Mapping[str, Labels], diverged: Array) -> str:
    """The scalar whose values at the divergences are least like its others."""
    best, text = 0.0, ""
    for name, each in draws.items():
        if each.size:
            share = np.sign(np.median(each[diverged], axis=0) - 1.0 * each).mean(axis=(0, 1)) / 2
            at = np.unravel_index(np.abs(share).argmax(), share.shape)
            # Among many entries one is extreme by chance, so a scalar's evidence counts for more.
            if (score := abs(share[at]) - 0.03 * math.log(share.size)) > best:
                best, side = score, "high" if share[at] > 0 else "low"
                text = f", mostly where {scalar_name(name, labels[name], at)} is {side}"
    return text
