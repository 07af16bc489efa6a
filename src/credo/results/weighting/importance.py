"""Judge an approximation q: weight its draws by p / q, and see what moves."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from credo.graph import Array
from credo.results.result import Estimate
from credo.results.weighting.pareto import k_limit, log_sum_exp, pareto_smooth, tail_length

#: Gives so many fresh draws of q: log p - log q for each, and the unknowns by name.
Proposal = Callable[[int], tuple[Array, Mapping[str, Array]]]

#: How far weighting may move a mean, in standard deviations, or a standard deviation, relatively.
#: It is under the 0.1 that is promised, since the move is itself an estimate; and further under
#: if the weights have a heavy tail, which makes that estimate too low.
_TOLERANCE, _HEAVY_TOLERANCE, _HEAVY_K = 0.075, 0.05, 0.4
GOOD_K, _HOPELESS_K = 0.5, 1.2
#: Weights count as nearly equal if their effective number is this share of the draws.
_EVEN = 0.9
_VERY_EVEN = 0.02  # A variance of the weights, relative to their mean.
_FEWEST, _USUAL, _MOST = 128, 4096, 16384
# In units of `Kernel.work`: what the first look may cost, a look for safety, and all of them.
_FIRST_WORK, _CHEAP_WORK, MOST_WORK = 2e7, 4e9, 1e11
MOST_ENTRIES = 2**24


@dataclass(frozen=True, eq=False)
class WeightCheck:
    log_ratios: Array
    k: float
    #: The largest move that weighting makes, and that move in words.
    move: float
    moved: str

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, log_ratios: Array, draws: Mapping[str, Array]) -> WeightCheck:
        log_ratios = np.where(np.isnan(log_ratios), -np.inf, log_ratios)
        weights, k = _weights_and_k(log_ratios)
        moves = [move for name, x in draws.items() for move in _moves(name, x, weights)]
        return cls(log_ratios, float(k), *max(moves, default=(0.0, "")))

    @property
    def noise(self) -> float:
        """The relative standard error of the mean weight, and about that of each move."""
        with np.errstate(invalid="ignore"):
            weights = np.exp(self.log_ratios - self.log_ratios.max())
        return float(weights.std() / weights.mean() / math.sqrt(len(weights)))

    @property
    def faults(self) -> list[str]:
        """What is wrong with q, as clauses."""
        count = len(self.log_ratios)
        if ruled_out := int((self.log_ratios == -np.inf).sum()):
            return [f"the model rules out {ruled_out} of {count} draws from it"]
        if not self.k < (limit := k_limit(count)):
            return [f"its Pareto k is {self.k:.2f}, over {limit:.2g}: it misses posterior mass"]
        tolerance = _TOLERANCE if self.k < _HEAVY_K else _HEAVY_TOLERANCE
        return [f"importance weighting {self.moved}"] if self.move > tolerance else []

    @property
    def far_off(self) -> bool:
        return self.move > 0.5

    @property
    def clearly_good(self) -> bool:
        return not self.faults and self.k < GOOD_K and self.move + self.noise < _TOLERANCE

    @property
    def elbo(self) -> Estimate:
        ratios = self.log_ratios
        if not np.isfinite(ratios).all():
            return Estimate(-math.inf, 0.0, "ELBO")
        error = ratios.std() / math.sqrt(len(ratios)) + 1e-14 * abs(ratios.mean())
        return Estimate(float(ratios.mean()), float(error), "ELBO")

    @property
    def log_mean(self) -> float:
        """The log of the mean ratio: of the posterior's integral over what q reaches."""
        return float(log_sum_exp(self.log_ratios)) - math.log(len(self.log_ratios))

    @property
    def log_integral(self) -> Estimate | None:
        """The log of the mean ratio, if the ratios have a variance to give it an error."""
        if not self.k < GOOD_K:
            return None
        value = self.log_mean
        return Estimate(value, self.noise + 1e-14 * abs(value), "importance sampling")


def _weights_and_k(log_ratios: Array) -> tuple[Array, float]:
    """A fitted Pareto is blind to scale, and finds heavy tails in ripples of a thousandth.

    So where the weights are nearly equal, k is Hill's estimate of the same index, which is not.
    """
    count, weights = len(log_ratios), np.exp(log_ratios - log_sum_exp(log_ratios))
    if count * weights @ weights < 1 / _EVEN:
        tail = np.sort(log_ratios)[-1 - tail_length(count) :]
        return weights, (tail[1:] - tail[0]).mean()
    log_weights, k = pareto_smooth(log_ratios)
    return np.exp(log_weights), float(k)


def _moves(name: str, draws: Array, weights: Array) -> list[tuple[float, str]]:
    x = draws.reshape(len(draws), -1).astype(float)
    x = x - x.mean(axis=0)
    x = x[:, (sd := x.std(axis=0)) != 0] / sd[sd != 0]
    if not x.size:
        return []
    mean = weights @ x
    spread = np.sqrt(weights @ (x - mean) ** 2)
    if not np.isfinite(spread).all():
        return [(math.inf, f"finds no finite moments for {name!r}")]
    shift, change = np.abs(mean / spread).max(), np.abs(1 / spread - 1).max()
    return [
        (shift, f"moves a mean of {name!r} by {shift:.2g} standard deviations"),
        (change, f"shows a standard deviation of {name!r} to be off by {change:.0%}"),
    ]


def judge(propose: Proposal, work: float) -> WeightCheck:
    """Double the draws until the verdict is clear or they run out. `work` is the cost of one."""
    log_ratios, draws = propose(int(np.clip(_FIRST_WORK / work, _FEWEST, _USUAL)))
    entries = sum(x[0].size for x in draws.values())
    most = max(4 * _FEWEST, min(_MOST, MOST_WORK / work, MOST_ENTRIES / max(entries, 1)))
    while True:
        verdict, count = WeightCheck.of(log_ratios, draws), len(log_ratios)
        hopeless = count >= 4 * _FEWEST and (verdict.k > _HOPELESS_K or verdict.far_off)
        # Uneven weights may have a tail that shows only in more draws.
        costly = count * work > _CHEAP_WORK
        searched = count * verdict.noise**2 < (1 / _EVEN - 1 if costly else _VERY_EVEN)
        # The largest of many moves can be noise, which is worth more draws than usual to rule out.
        doubtful = verdict.faults and verdict.k < GOOD_K and verdict.move < 4 * verdict.noise
        limit = max(most, min(4 * most, _USUAL)) if doubtful else most
        if (verdict.clearly_good and searched) or hopeless or 2 * count > limit:
            return verdict
        more_ratios, more = propose(count)
        log_ratios = np.concatenate([log_ratios, more_ratios])
        draws = {name: np.concatenate([x, more[name]]) for name, x in draws.items()}
