"""The best values of discrete unknowns: by trying them all, or else one entry at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from credo.distributions.supports import Interval
from credo.distributions.supports.base import Entrywise
from credo.errors import ModelError, NoOptimumError
from credo.graph import Array, Node, constant, evaluate, evaluate_batch, to_node
from credo.graph.flat import unflatten
from credo.inference.estimates.modes.continuous import rough_maximum
from credo.inference.estimates.modes.problem import Problem
from credo.model import Factor, Joint, Unknown

#: The most settings that are all tried, without and with continuous unknowns to maximise over.
_ALL_ALONE, _ALL_PROFILED = 2**18, 300
_OFFSETS = np.unique(np.r_[0:9, np.round(1.5 ** np.arange(6, 70))])
_TOO_FAR = 1e9


class _States:
    """The discrete unknowns of a joint, as one flat vector of whole numbers."""

    def __init__(self, joint: Joint) -> None:
        self.unknowns = [u for u in joint.unknowns if u.support.discrete]
        masses = tuple(Factor(u.name, u.log_prior(), ()) for u in self.unknowns)
        self.joint = replace(joint, factors=joint.factors + masses)
        self.density = joint.log_density()
        self.alone = len(self.unknowns) == len(joint.unknowns)
        self.lower, self.upper = (
            np.concatenate([_bound(u, side, default) for u in self.unknowns])
            for side, default in (("lower", -np.inf), ("upper", np.inf))
        )
        self._warm: Array | None = None

    def split(self, rows: Array) -> dict[Node, Array]:
        return unflatten(rows.astype(np.int64), (u.node for u in self.unknowns))

    def given(self, row: Array) -> Joint:
        return self.joint.given({node: constant(a) for node, a in self.split(row).items()})

    def profile(self, row: Array) -> tuple[float, dict[Node, Array]]:
        """The log density with the continuous unknowns at their best, and their values."""
        problem = Problem(self.given(row))
        log_density, x = rough_maximum(problem, self._warm)
        if x is None:
            return log_density, {}
        # The next search would never come back from too far out.
        self._warm = np.where(problem.logarithmic, x.clip(-12, 12), x)
        arrays = problem.at(list(problem.values.values()), x, np.zeros(len(x), bool))
        return log_density, dict(zip(problem.values, arrays, strict=True))

    def log_densities(self, rows: Array, others: Mapping[Node, Array] | None) -> Array:
        """Given the continuous unknowns' values, or with None at their best for each row."""
        if others is None:
            return np.array([self.profile(row)[0] for row in rows])
        held = {node: np.broadcast_to(a, (len(rows), *a.shape)) for node, a in others.items()}
        found = evaluate_batch([self.density], self.split(rows) | held, len(rows))[0]
        return np.where(np.isnan(found), -np.inf, found)


def _bound(unknown: Unknown, side: str, default: float) -> Array:
    support = unknown.support.entries if isinstance(unknown.support, Entrywise) else unknown.support
    if not isinstance(support, Interval):
        raise ModelError(
            f"There is no search for the mode of {unknown.name!r}, a {unknown.prior.family}.\n"
            "  Use cr.fit, and the mode of its marginal."
        )
    bound = support.lower if side == "lower" else support.upper
    known = bound is not None and not to_node(bound).varies
    return np.broadcast_to(evaluate(to_node(bound)) if known else default, unknown.shape).ravel()


def best_setting(joint: Joint) -> tuple[Joint, dict[str, Array], list[str]]:
    """The joint given the best values of its discrete unknowns, those values, and any doubts."""
    states, notes = _States(joint), []
    lower, upper = states.lower, states.upper
    count = math.prod((upper - lower + 1.0).tolist())
    if count <= (_ALL_ALONE if states.alone else _ALL_PROFILED):
        ranges = (range(int(a), int(b) + 1) for a, b in zip(lower, upper, strict=True))
        rows = np.array(list(itertools.product(*ranges)))
        log_densities = states.log_densities(rows, {} if states.alone else None)
        best, log_density = rows[log_densities.argmax()], log_densities.max()
        if (log_densities > log_density - 1e-9).sum() > 1:
            notes.append("Other values of the discrete unknowns are just as good.")
    else:
        best, log_density = max(
            (_entry_by_entry(states, seed) for seed in range(3 if len(lower) > 1 else 1)),
            key=lambda pair: pair[1],
        )
        notes.append("Not every value of the discrete unknowns was tried: this is a local maximum.")
    if log_density == -np.inf:
        raise ModelError("No value of the discrete unknowns was found that the data allow.")
    values = states.split(best)
    return states.given(best), {u.name: values[u.node] for u in states.unknowns}, notes


def _entry_by_entry(states: _States, seed: int) -> tuple[Array, float]:
    lower, upper = states.lower, states.upper
    least = np.clip(0.0, lower, upper)
    row = (
        np.random.default_rng(seed).integers(least, np.minimum(least + 9, upper) + 1).astype(float)
    )
    # A count and its rate can only move together, so a few entries are each profiled.
    profiled = not states.alone and len(row) <= 3
    for reach in 4.0 ** np.arange(15) if not states.alone else ():
        if states.profile(row)[0] > -np.inf:
            break
        row = np.minimum(least + reach, upper)
    for _ in range(100):
        others = None if profiled else {} if states.alone else states.profile(row)[1]
        if others == {} and not states.alone:
            return row, -np.inf
        before = row.copy()
        for at in range(len(row)):
            offsets = _OFFSETS[30 * (30 + abs(row[at])) >= _OFFSETS] if profiled else _OFFSETS
            values = np.unique(np.clip(row[at] + np.r_[-offsets, offsets], lower[at], upper[at]))
            values = values[np.argsort(np.abs(values - row[at]))]  # A tie leaves it where it is.
            rows = np.tile(row, (len(values), 1))
            rows[:, at] = values
            log_densities = states.log_densities(rows, others)
            row = rows[np.argmax(log_densities >= log_densities.max() - 1e-9)]
        if np.abs(row).max() > _TOO_FAR:
            name = next(
                u.name
                for u in states.unknowns
                if np.abs(states.split(row)[u.node]).max() > _TOO_FAR
            )
            raise NoOptimumError(
                f"No finite maximum exists: the density keeps rising as {name!r} goes to infinity."
            )
        if (row == before).all():
            break
    return row, log_densities.max()
