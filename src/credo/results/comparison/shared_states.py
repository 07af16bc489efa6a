"""Sum out a discrete unknown that several rows share, given each draw of all else.

One row can rule out a state, as a single sighting proves a site occupied. No draw then has that
state, so no weight brings it back, and Pareto k does not show that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.graph import Array, Node, variables
from credo.model import Joint, Outcome, Unknown
from credo.planner.discontinuities import stepped
from credo.planner.domains import support_range
from credo.planner.usage import discrete_unknowns, users
from credo.results.comparison.held_out import FEW_DRAWS
from credo.results.comparison.pointwise import BLOCK_ENTRIES, Draws
from credo.results.weighting.pareto import harmonic_mean, log_sum_exp

#: So many draws show which rows hold a state in place, if it gains them this much log density.
_TRIAL_DRAWS, _LEAST_GAIN = 12, 0.01
#: Log chances: one that is of no account, and one that may have rounded to zero.
_NEGLIGIBLE, _UNDERFLOW = -25, -600
#: A change point is tried at so many places, and only so many of them in an array.
_PLACES, _MOST_POINTS = 200, 10
#: Draws hardly reach a place where a row's log likelihood is lower by this than on average.
_UNSEEN = -5
#: The most terms to evaluate in a pass: some tens of seconds.
_BUDGET = 1e9


@dataclass(frozen=True, eq=False)
class _Entry:
    """One entry of a discrete unknown, and the terms of the log density that it moves."""

    unknown: Node
    at: int
    states: Array
    outcome: Outcome
    events: Array
    others: Node

    def cost(self, draws: int) -> int:
        return draws * len(self.states) * (len(self.events) + self.unknown.size)

    def tables(self, draws: Draws) -> Iterator[tuple[Array, Array]]:
        """By state, draw and event: its log likelihood, and the state's log chance without it."""
        counts = self.outcome.counts.ravel()[self.events]
        leaves, count = variables([*self.outcome.nodes, self.others]), len(self.states)
        step = max(BLOCK_ENTRIES // self.cost(1), 1)
        for start in range(0, draws.size, step):
            rows = np.tile(np.arange(draws.size)[start : start + step], count)
            values = {leaf: draws.values[leaf][rows] for leaf in leaves}
            values[self.unknown].reshape(count, -1, self.unknown.size)[..., self.at] = self.states[
                :, None
            ]
            some = Draws(values, len(rows))
            own = _each(self.outcome, self.events, some)
            # Sums from either end, since a term of -inf cannot be taken away again.
            whole = np.pad(own * counts, [(0, 0), (1, 1)])
            kept = whole.cumsum(1)[:, :-2] + whole[:, ::-1].cumsum(1)[:, ::-1][:, 2:]
            kept += np.where(counts > 1, own * (counts - 1), 0) + some.of([self.others])[0][:, None]
            kept = np.where(kept > -np.inf, kept, -np.inf).reshape(count, -1, len(counts))
            yield own.reshape(kept.shape), kept - log_sum_exp(kept)


def shared_states(outcome: Outcome, joint: Joint) -> list[Unknown]:
    """Those with finitely many values that it reads. Weights serve an unbounded count."""
    read = [z for z in discrete_unknowns(joint) if z.node in variables(outcome.nodes)]
    return [z for z in read if np.isfinite(support_range(z, joint)).all()]


@np.errstate(all="ignore")
def without_shared_states(
    outcome: Outcome, shared: Sequence[Unknown], joint: Joint, draws: Draws, is_exact: bool
) -> tuple[Array, Array]:
    """For each used event that holds a state in place: its density without it, and Pareto k.

    The others have a k of NaN. If the outcome's figures are exact, they miss only what underflowed.
    """
    events = outcome.used_events
    terms, k = np.full((2, len(events)), np.nan)
    ranges = {z: np.array(support_range(z, joint), int) for z in shared}
    entries = [
        x for z, (a, b) in ranges.items() for x in _entries(z, outcome, joint, np.arange(a, b + 1))
    ]
    if sum(entry.cost(_TRIAL_DRAWS) for entry in entries) > _BUDGET:
        return terms, k if is_exact else np.full(len(events), np.inf)
    trial, gains = draws.thinned(_TRIAL_DRAWS), np.full(len(events), _LEAST_GAIN)
    drawn = _each(outcome, events, trial)
    best = np.full(len(events), -1)
    for at, entry in enumerate(entries):
        own, chances = (np.concatenate(x, 1) for x in zip(*entry.tables(trial), strict=True))
        gain = (drawn - log_sum_exp(own + chances)).mean(axis=0)
        held = (gain > gains) & ((own.min(axis=(0, 1)) < _UNDERFLOW) | (not is_exact))
        gains[held], best[held] = gain[held], at
        moved = (own != own[0]).any(axis=(0, 1))
        seen = draws.values[entry.unknown].reshape(draws.size, -1)[:, entry.at]
        likely = (chances.max(axis=(1, 2)) > _NEGLIGIBLE) | np.isin(entry.states, seen)
        entries[at] = replace(entry, states=entry.states[likely], events=events[moved])
    chosen, few = np.unique(best[best >= 0]), draws.thinned(FEW_DRAWS)
    k[best >= 0] = np.inf
    if sum(entries[at].cost(few.size) for at in chosen) <= _BUDGET:
        for at in chosen:
            own = np.searchsorted(entries[at].events, events[best == at])
            logs = [log_sum_exp((a + b)[..., own]) for a, b in entries[at].tables(few)]
            terms[best == at], k[best == at] = harmonic_mean(np.vstack(logs), 1.0)
    return terms, k


@np.errstate(all="ignore")
def hold_change_points(outcome: Outcome, joint: Joint, draws: Callable[[], Draws]) -> Array:
    """Which used events keep a continuous unknown from places that it would take without them.

    Across a jump, no draw is nearer to those places than another, so k shows nothing there either.
    """
    held = np.zeros(len(outcome.used_events), bool)
    for node in (x for x in stepped(outcome.dist.nodes) if x.size <= _MOST_POINTS):
        for entry in _entries(joint.unknown_of[node], outcome, joint, np.zeros(0)):
            drawn = draws().values[node].reshape(-1, node.size)[:, entry.at]
            places = drawn.mean() + np.ptp(drawn) * np.linspace(-4, 4, _PLACES)
            unseen = [
                np.exp(chances).sum(axis=0, where=own - log_sum_exp(own + chances) < _UNSEEN)
                for own, chances in replace(entry, states=places).tables(
                    draws().thinned(_TRIAL_DRAWS)
                )
            ]
            held |= np.vstack(unseen).mean(axis=0) > _LEAST_GAIN
    return held


def _entries(z: Unknown, outcome: Outcome, joint: Joint, states: Array) -> Iterator[_Entry]:
    reading = [each for each in (z, *users(joint, z)) if each is not outcome]
    others = replace(
        joint,
        unknowns=tuple(each for each in joint.unknowns if each in reading),
        outcomes=tuple(each for each in joint.outcomes if each in reading),
        factors=tuple(each for each in joint.factors if each in reading),
    ).log_density()
    return (
        _Entry(z.node, at, states, outcome, outcome.used_events, others)
        for at in range(z.node.size)
    )


def _each(outcome: Outcome, events: Array, draws: Draws) -> Array:
    """By draw and event, the log likelihood of one copy."""
    found = np.empty((draws.size, len(events)))
    for at, terms in draws.log_likelihoods(outcome, events):
        found[:, at] = np.where(terms > -np.inf, terms, -np.inf)
    return found
