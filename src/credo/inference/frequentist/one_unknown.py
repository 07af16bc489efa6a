"""Estimates of a model's only unknown from many data sets at once, with one curve for each."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from credo.distributions.supports import Interval
from credo.graph import Array, Node, evaluate, evaluate_batch, gradient, to_node
from credo.model import Joint
from credo.numerics.curve import THOROUGH
from credo.numerics.integration import search
from credo.numerics.lines import Lines
from credo.numerics.panels import LogFunction
from credo.numerics.peaks import find_peaks
from credo.numerics.scale import RoundedScale

_BLOCK_ENTRIES = 2**20


def scale_of(joint: Joint) -> RoundedScale | None:
    """The range of the only unknown, if that is a continuous scalar between fixed bounds."""
    unknown, *others = joint.unknowns
    support = unknown.support
    if others or unknown.shape or not isinstance(support, Interval) or support.discrete:
        return None
    return RoundedScale(*(float(evaluate(to_node(end))) for end in support.ends()))


class Curves:
    """A log density along its unknown, for each data set. What is in doubt comes out NaN."""

    def __init__(
        self, density: Node, unknown: Node, scale: RoundedScale, sets: Mapping[Node, Array]
    ) -> None:
        self._density, self._unknown, self._scale, self._sets = density, unknown, scale, sets
        self._rows = np.arange(len(next(iter(sets.values()))))
        pooled = np.concatenate([array.ravel() for array in self._sets.values()])
        hints = scale.free(np.quantile(pooled, np.linspace(0, 1, 65)))
        self._hints = hints[np.isfinite(hints)]

    def _at(self, node: Node, row: Array, u: Array) -> Array:
        """A function of the unknown and the data, at the free coordinates `u`."""
        row, u = np.broadcast_arrays(row, u)
        rows, x, found = row.ravel(), self._scale.value(u).ravel(), np.empty(u.size)
        step = max(1, _BLOCK_ENTRIES // sum(leaf.size for leaf in self._sets))
        for part in (slice(start, start + step) for start in range(0, u.size, step)):
            values = {leaf: array[rows[part]] for leaf, array in self._sets.items()}
            found[part] = evaluate_batch([node], values | {self._unknown: x[part]}, len(x[part]))[0]
        return found.reshape(u.shape)

    def _log_density(self, row: Array, u: Array) -> Array:
        return np.fmax(self._at(self._density, row, u), -np.inf)

    def _integrals(self, log_weight: LogFunction = lambda row, x: np.zeros(())) -> Lines:
        def log_f(row: Array, u: Array) -> Array:
            weight = log_weight(row, self._scale.value(u))
            return self._log_density(row, u) + self._scale.log_slope(u) + weight

        return search(log_f, len(self._rows), self._scale, self._hints, THOROUGH, 0.5)

    def median(self) -> Array:
        lines = self._integrals()
        middle = self._scale.value(lines.quantile(self._rows, np.full(len(self._rows), 0.5)))
        return np.where(_settled(lines), middle, np.nan)

    def mean(self) -> Array:
        """x - c is h+ - h-, where h± = (hypot(x - c, w) ± (x - c)) / 2 are smooth and positive."""
        whole = self._integrals()
        low, centre, high = (self._scale.value(whole.centre + k * whole.width) for k in (-1, 0, 1))
        width = high - low

        def part(sign: int) -> Array:
            lines = self._integrals(
                lambda row, x: sign * np.arcsinh((x - centre[row]) / width[row])
            )
            return np.where(
                _settled(lines), np.exp(lines.log_integral - whole.log_integral), np.nan
            )

        return np.where(_settled(whole), centre + width / 2 * (part(1) - part(-1)), np.nan)

    def mode(self) -> Array:
        """The highest peak, by bisection on the derivative, which also finds a kink or a cliff."""
        u = self._scale.candidates(self._hints, 0.25)
        peaks = find_peaks(self._log_density, u, self._log_density(self._rows[:, None], u), 8)
        row, (derivative,) = peaks.row, gradient(self._density, [self._unknown])
        low, high = ends = peaks.centre + np.outer([-4, 4], peaks.width)
        for _ in range(60):
            middle = (low + high) / 2
            allowed = self._log_density(row, middle) > -np.inf
            rises = np.where(allowed, self._at(derivative, row, middle) > 0, middle < peaks.centre)
            low, high = np.where(rises, middle, low), np.where(rises, high, middle)
        logs = self._log_density(row, np.array([low, high]))
        peak, top = logs.max(axis=0), np.where(logs[0] > logs[1], low, high)
        is_peak = np.isfinite(peak) & (self._log_density(row, ends).max(axis=0) < peak - 1e-3)
        found, order = np.full(len(self._rows), np.nan), np.argsort(peak)
        # In this order, each data set's highest peak is written last.
        found[row[order]] = np.where(is_peak, self._scale.value(top), np.nan)[order]
        return found


def _settled(lines: Lines) -> Array:
    return np.isfinite(lines.log_integral) & (lines.error < 1e-7)
