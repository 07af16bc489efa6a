"""Pareto smoothing of importance weights (Vehtari, Simpson, Gelman, Yao and Gabry, 2024).

The largest weights are replaced by the quantiles of a generalised Pareto fitted to them. Its shape
k says how many moments the weights have: about 1 / k.
"""

from __future__ import annotations

import math

import numpy as np

from credo.graph import Array

_SHORTEST_TAIL = 5


def k_limit(draws: int) -> float:
    """The largest k at which importance sampling with so many draws can be trusted."""
    return min(1 - 1 / math.log10(max(draws, 2)), 0.7)


def tail_length(draws: int, efficiency: float = 1.0) -> int:
    """How many of the largest ratios make up the tail. `efficiency` is the ESS of one draw."""
    long = draws * efficiency > 225
    return min(int(3 * math.sqrt(draws / efficiency)), draws - 1) if long else draws // 5


def log_sum_exp(x: Array, axis: int = 0) -> Array:
    """log(sum(exp(x))) along an axis, without overflow."""
    top = np.nan_to_num(np.max(x, axis, keepdims=True), posinf=0.0, neginf=0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)


@np.errstate(all="ignore")
def pareto_smooth(log_ratios: Array) -> tuple[Array, float]:
    """Smoothed log weights that sum to 1, and k.

    k is -inf where the largest ratios are all equal, so that the weights are bounded; and inf where
    no tail can be fitted: under 25 draws, ratios that are NaN or infinite, or a few that dwarf all
    the others.
    """
    logs, k = np.asarray(log_ratios, float) - np.max(log_ratios), math.inf
    if (tail := tail_length(len(logs))) >= _SHORTEST_TAIL:
        at = np.argsort(logs)[-tail - 1 :]
        [logs[at[1:]]], [k] = _smoothed_tail(logs[None, at])
    return logs - np.log(np.exp(logs).sum()), float(k)


def harmonic_mean(logs: Array, efficiency: float) -> tuple[Array, Array]:
    """Along axis 0: the log of the mean of exp(logs) under smoothed weights exp(-logs), and k.

    Outside the tail each weight cancels its term, so only the tail has to be put in order.
    """
    draws, tail = len(logs), tail_length(len(logs), efficiency)
    rows = np.negative(logs.T, order="C")
    with np.errstate(all="ignore"):
        top = rows.max(axis=1)
        rows -= top[:, None]
        if tail < _SHORTEST_TAIL:
            return math.log(draws) - top - log_sum_exp(rows, 1), np.full(len(rows), np.inf)
        rows.partition(-tail - 1, axis=1)
        largest = np.sort(rows[:, -tail - 1 :], axis=1)
        smoothed, k = _smoothed_tail(largest)
        changes = np.pad(
            smoothed - largest[:, 1:], [(0, 0), (0, 1)], constant_values=math.log(draws - tail)
        )
        weight = np.exp(rows[:, :-tail]).sum(axis=1) + np.exp(smoothed).sum(axis=1)
        return log_sum_exp(changes, 1) - top - np.log(weight), k


def _smoothed_tail(largest: Array) -> tuple[Array, Array]:
    """Each row holds a cutoff and then a tail, in order. Gives what replaces the tail, and k."""
    tail, cutoff = largest.shape[1] - 1, np.exp(largest[:, :1])
    k, scale = _fit_pareto(np.exp(largest[:, 1:]) - cutoff)
    depth = -np.log1p(-np.arange(0.5, tail) / tail)
    quantiles = cutoff + scale[:, None] * np.expm1(k[:, None] * depth) / k[:, None]
    fitted = np.isfinite(k) & (scale > 0) & (np.exp(largest[:, tail // 4 + 1]) > 0)
    smoothed = np.where(fitted[:, None], np.minimum(np.log(quantiles), 0), largest[:, 1:])
    return smoothed, np.where(largest[:, 1] == 0, -np.inf, np.where(fitted, k, np.inf))


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Shapes and scales for sorted rows, by Zhang and Stephens' (2009) average over a grid."""
    n = excess.shape[1]
    points = 30 + int(math.sqrt(n))
    quartile = excess[:, int(n / 4 + 0.5) - 1]
    # Repeated draws can tie with the cutoff; the grid then takes its scale from the first above it.
    quartile = np.where(quartile > 0, quartile, np.where(excess > 0, excess, np.inf).min(axis=1))
    steps = 1 - np.sqrt(points / np.arange(0.5, points))
    grid = steps / (3 * quartile[:, None]) + 1 / excess[:, -1:]
    shapes = np.stack([np.log1p(-each[:, None] * excess).sum(axis=1) / n for each in grid.T], 1)
    fit = n * (np.log(-grid / shapes) - shapes - 1)
    fit[np.isnan(fit)] = -np.inf
    best = (grid * np.exp(fit - log_sum_exp(fit, 1)[:, None])).sum(axis=1)
    k = np.log1p(-best[:, None] * excess).mean(axis=1)
    return (n * k + 5) / (n + 10), -k / best  # Ten imagined draws pull k towards a half.
