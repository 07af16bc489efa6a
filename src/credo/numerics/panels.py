"""Gauss-Lobatto panels in log space, refined until they resolve each of a batch of functions.

The rule includes the ends of a panel, so no jump can hide between one panel and the next.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from credo.numerics.roots import Array

#: log f of the functions `rows` at the points `u`, which have one shape.
LogFunction = Callable[[Array, Array], Array]
ORDER = 17
_EPSILON = float(np.finfo(float).eps)


class Rule(NamedTuple):
    """On [-1, 1]. The matrices take values at the nodes to coefficients."""

    nodes: Array
    weights: Array
    to_roughness: Array
    to_powers: Array
    to_integral_powers: Array


@functools.cache
def rule() -> Rule:
    degree = np.arange(1, ORDER - 2)
    jacobi = np.diag(np.sqrt(degree * (degree + 2) / ((2 * degree + 1) * (2 * degree + 3))), -1)
    nodes = np.concatenate([[-1.0], np.linalg.eigvalsh(jacobi), [1.0]])
    legendre = np.eye(ORDER)  # A row of power coefficients for each polynomial.
    values = np.array([nodes**0, *[nodes] * (ORDER - 1)])
    for n in range(1, ORDER - 1):
        values[n + 1] = ((2 * n + 1) * nodes * values[n] - n * values[n - 1]) / (n + 1)
        legendre[n + 1] = ((2 * n + 1) * np.roll(legendre[n], 1) - n * legendre[n - 1]) / (n + 1)
    to_legendre = np.linalg.inv(values)
    to_powers = to_legendre @ legendre
    rising = to_powers / np.arange(1, ORDER + 1)
    constant = rising @ (-1.0) ** np.arange(ORDER)
    weights = 2 / (ORDER * (ORDER - 1) * values[-1] ** 2)
    return Rule(nodes, weights, to_legendre[:, -2:], to_powers, np.column_stack([constant, rising]))


@functools.cache
def fine_steps() -> tuple[Array, Array]:
    """Even shares of a panel, so close that a CDF is straight between them, and their powers."""
    shares = np.linspace(0, 1, 1025)
    return shares, np.vander(2 * shares - 1, ORDER + 1, increasing=True).T.copy()


def horner(coefficients: Array, t: Array) -> tuple[Array, Array]:
    """The values and slopes of polynomials, whose powers increase along axis 0."""
    value, slope = coefficients[-1] + 0 * t, np.zeros(np.shape(t))
    for coefficient in coefficients[-2::-1]:
        slope *= t
        slope += value
        value *= t
        value += coefficient
    return value, slope


def roughness(values: Array) -> Array:
    """The size of the last Legendre coefficients: how far a polynomial is from fitting."""
    last = abs(values @ rule().to_roughness)
    return last[:, 0] + last[:, 1]


def nodes_of(low: Array, high: Array) -> Array:
    points = low[:, None] + (high - low)[:, None] * ((rule().nodes + 1) / 2)
    points[:, -1] = high
    return points


def split(low: Array, high: Array, parts: Array) -> tuple[Array, Array, Array]:
    """Cut each interval into equal parts: the interval that each part is of, and its ends."""
    parent = np.repeat(np.arange(len(parts)), parts)
    place = np.arange(len(parent)) - (np.cumsum(parts) - parts)[parent]
    start, step = low[parent], ((high - low) / parts)[parent]
    last = place + 1 == parts[parent]
    return parent, start + place * step, np.where(last, high[parent], start + (place + 1) * step)


def log_sum_by(row: Array, logs: Array, size: int) -> Array:
    top = np.full(size, -1e300)
    np.maximum.at(top, row, logs)
    return top + np.log(np.bincount(row, np.exp(logs - top[row]), size))


@dataclass(frozen=True, eq=False)
class Panels:
    """Intervals in order of row and then of position, with log f at the nodes of each."""

    row: Array
    low: Array
    high: Array
    logs: Array
    log_mass: Array
    #: The error of each panel's mass, as a share of it.
    error: Array


@dataclass(frozen=True)
class Effort:
    """How hard to work on each function."""

    tolerance: float
    #: What lies this far below the peak, in log mass, is left out.
    depth: float
    most_peaks: int
    most_panels: int
    #: Whether the tails must be resolved for the mean and variance too.
    moments: bool = False


def refine(
    log_f: LogFunction,
    row: Array,
    low: Array,
    high: Array,
    size: int,
    effort: Effort,
    log_distance: LogFunction,
) -> Panels:
    """Split panels until each one's relative error, times the root of its share, is tolerable.

    The root keeps tail probabilities accurate. `log_distance` gives shares of the moments.
    """
    kept: list[list[Array]] = []
    before, count = np.full(len(row), np.inf), np.bincount(row, minlength=size)
    totals = [np.full(size, -np.inf)] * (3 if effort.moments else 1)
    for depth in range(40):
        logs = log_f(row[:, None], nodes_of(low, high))
        logs = np.where(logs < np.inf, logs, -np.inf)
        top = np.maximum(logs.max(axis=1), -1e300)
        heights = np.exp(np.maximum(logs - top[:, None], -700.0))
        mean = heights @ rule().weights / 2
        log_mass = np.where(top > -1e300, top + np.log(mean * (high - low)), -np.inf)
        error = np.minimum(roughness(heights) / mean, 1.0)

        far = np.maximum(log_distance(row, low), log_distance(row, high)) if effort.moments else 0
        weighted = [log_mass + power * far for power in range(len(totals))]
        whole = [
            np.logaddexp(total, log_sum_by(row, own, size))
            for total, own in zip(totals, weighted, strict=True)
        ]
        share = np.exp(np.max([own - w[row] for own, w in zip(weighted, whole, strict=True)], 0))
        rough = error * np.sqrt(share) > effort.tolerance
        if depth > 1:  # A jump never becomes smooth, but it does become too small to matter.
            rough &= error * share > 1e-3 * effort.tolerance
        rough &= (error > 1e-5) | (error < 0.7 * before)  # Splitting does not reduce noise.
        rough |= _may_hide_a_peak(logs, log_mass - whole[0][row], error)
        resolution = _EPSILON * np.maximum(abs(low), abs(high)) / (high - low)
        rough &= (error > 8 * (_EPSILON * abs(top) + resolution)) & (
            count[row] < effort.most_panels
        )
        rough &= depth < 39

        done = ~rough
        kept.append([part[done] for part in (row, low, high, logs, log_mass, error)])
        if not rough.any():
            break
        totals = [
            np.logaddexp(total, log_sum_by(row[done], own[done], size))
            for total, own in zip(totals, weighted, strict=True)
        ]
        parts = np.where(error[rough] > 1e3 * effort.tolerance, 4, 2)
        parent, low, high = split(low[rough], high[rough], parts)
        row, before = row[rough][parent], error[rough][parent]
        count += np.bincount(row, minlength=size)
    columns = [np.concatenate(column) for column in zip(*kept, strict=True)]
    order = np.lexsort((columns[1], columns[0]))
    return Panels(*(column[order] for column in columns))


def _may_hide_a_peak(logs: Array, log_share: Array, error: Array) -> Array:
    """Whether a sharp local maximum among the nodes could rise far enough to matter."""
    hides = np.zeros(len(logs), bool)
    if not len(suspect := np.flatnonzero(error > 0.05)):
        return hides
    steps = np.diff(logs[suspect], axis=1)
    rise, fall = steps[:, :-1], -steps[:, 1:]
    drop = np.where((rise > 0) & (fall > 0) & (rise + fall < np.inf), rise + fall, 0).max(axis=1)
    hides[suspect] = (drop > 4) & (log_share[suspect] + 2 * drop > -25)
    return hides
