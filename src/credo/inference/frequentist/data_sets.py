"""The data sets that a model can produce: all of them where they are few, else a sample."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from credo.distributions.arguments import array_arguments
from credo.distributions.traits import traits_of
from credo.graph import Array, Node, evaluate, evaluate_all, evaluate_batch, plain, to_node, walk
from credo.model import Joint, Outcome
from credo.planner.propriety.tails import Probe
from credo.results.simulation import simulate_joint


@dataclass(frozen=True, eq=False)
class Enumeration:
    """One data set for each value of the sufficient statistics."""

    joint: Joint
    #: By outcome node, with data sets along the first axis.
    values: Mapping[Node, Array]
    #: The log of how much more probable each statistic is than the data set that stands for it.
    log_multiplicity: Array

    def probabilities(self, truth: Mapping[Node, Array]) -> Array:
        size = len(self.log_multiplicity)
        terms = evaluate_batch(
            self.joint.likelihood_terms(), {**self.values, **_tiled(truth, size)}, size
        )
        return np.exp(self.log_multiplicity + sum(t.reshape(size, -1).sum(axis=1) for t in terms))


def _tiled(values: Mapping[Node, Array], size: int) -> dict[Node, Array]:
    return {node: np.broadcast_to(value, (size, *value.shape)) for node, value in values.items()}


def sample(
    joint: Joint, truth: Mapping[Node, Array], size: int, rng: np.random.Generator
) -> dict[Node, Array]:
    """Data sets, by outcome node. Unknowns without a true value are drawn from their priors."""
    values = simulate_joint(joint, size, rng, _tiled(truth, size))
    return {outcome.node: values[outcome.node] for outcome in joint.outcomes}


def enumerate_all(joint: Joint, most: int) -> Enumeration | None:
    """None if the outcomes are not finite, or their statistics take more than `most` values."""
    arguments = [node for outcome in joint.outcomes for node in outcome.dist.nodes]
    if {outcome.node for outcome in joint.outcomes}.intersection(walk(arguments)):
        return None
    points, groups, count = _arbitrary_points(joint), [], 1
    for outcome in joint.outcomes:
        if (bounds := _bounds(outcome)) is None:
            return None
        summed = traits_of(outcome.dist).success_probability is not None
        for rows in _alike(outcome, points, summed):
            lower, upper = (bound[rows] for bound in bounds)
            width = int(upper[0] - lower[0])
            count *= int(upper.sum()) + 1 if summed else math.comb(len(rows) + width, width)
            if count > most:
                return None
            cases = _by_total(upper) if summed else _by_tally(len(rows), lower[0], width)
            groups.append((outcome.node, rows, *cases))
    values = {outcome.node: np.zeros((count, outcome.node.size)) for outcome in joint.outcomes}
    log_multiplicity = np.zeros(count)
    remaining = np.arange(count)
    for node, rows, options, ways in groups:
        remaining, chosen = np.divmod(remaining, len(ways))
        values[node][:, rows] = options[chosen]
        log_multiplicity += ways[chosen]
    shaped = {node: array.reshape(count, *node.shape) for node, array in values.items()}
    return Enumeration(joint, shaped, log_multiplicity)


def _bounds(outcome: Outcome) -> list[Array] | None:
    support = outcome.dist.symbolic.support
    bounds = [getattr(support, side, np.inf) for side in ("lower", "upper")]
    if not support.discrete or any(bound is None or to_node(bound).varies for bound in bounds):
        return None
    arrays = [np.broadcast_to(evaluate(to_node(b)), plain(outcome.shape)).ravel() for b in bounds]
    return arrays if np.isfinite(arrays).all() else None


def _arbitrary_points(joint: Joint) -> list[dict[Node, Array]] | None:
    """Values at which rows differ if they ever do. None if a discrete unknown may hide that."""
    if any(unknown.support.discrete for unknown in joint.unknowns):
        return None
    probe = Probe(joint)
    values = probe.coordinates.constrain(probe.base * np.array([[1.0], [-3.0], [1e-3], [30.0]]))
    return [{node: rows[at] for node, rows in values.items()} for at in range(4)]


def _alike(outcome: Outcome, points: list[dict[Node, Array]] | None, summed: bool) -> list[Array]:
    """The outcome's rows, in groups that share their distribution (or, if summed, their p)."""
    dist, size = outcome.dist, outcome.node.size
    found = [(dist.arguments["p"], 0)] if summed else array_arguments(dist)
    columns = [np.zeros((size, 1))]
    for node, event_ndim in found:
        event = node.shape[node.ndim - event_ndim :]
        if node.size == math.prod(event):
            continue
        if points is None:
            return list(np.arange(size)[:, None])
        for point in points:
            array = np.broadcast_to(evaluate_all([node], point)[0], plain(outcome.shape + event))
            columns.append(array.reshape(size, -1))
    labels = np.unique(np.hstack(columns), axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(labels == label) for label in range(labels.max(initial=-1) + 1)]


def _log_choose(n: Array, k: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(n + 1.0) - gammaln(k + 1.0) - gammaln(n - k + 1.0)


def _by_total(trials: Array) -> tuple[Array, Array]:
    """For each total of successes: rows filled in order, and its log multiplicity."""
    totals = np.arange(trials.sum() + 1)
    cases = np.clip(totals[:, None] - (np.cumsum(trials) - trials), 0, trials)
    return cases, _log_choose(trials.sum(), totals) - _log_choose(trials, cases).sum(axis=1)


def _by_tally(rows: int, lower: float, width: int) -> tuple[Array, Array]:
    """For each count of every value: the rows in increasing order, and its log multiplicity."""
    cases = np.array(list(itertools.combinations_with_replacement(range(width + 1), rows)))
    tallies = (cases[:, :, None] == np.arange(width + 1)).sum(axis=1)
    return lower + cases, _log_choose(np.cumsum(tallies, axis=1), tallies).sum(axis=1)
