"""Solve many bracketed equations at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any


def crossing(
    function: Callable[[Array], Array], low: Array, high: Array, tolerance: float = 1e-13
) -> Array:
    """Where an entrywise function changes sign between `low` and `high` (Chandrupatla's method).

    Where the sign does not change, the answer is the end with the smaller absolute value.
    `tolerance` is a share of the bracket.
    """
    ends: Array = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
    a, b = ends
    share: Array
    best: Array
    x: Array
    c: Array
    with np.errstate(all="ignore"):
        fa, fb = function(a), function(b)
        done: Array = ~(np.sign(fa) * np.sign(fb) < 0)
        best, share, least = np.where(abs(fb) < abs(fa), b, a), 0.5, tolerance * abs(b - a)
        for _ in range(200):
            if done.all():
                break
            x = np.where(done, best, a + share * (b - a))
            fx = function(x)
            same = np.sign(fx) == np.sign(fa)
            c, fc = np.where(same, a, b), np.where(same, fa, fb)
            a, fa, b, fb = x, fx, np.where(same, b, a), np.where(same, fb, fa)
            best = np.where(done, best, np.where(abs(fb) < abs(fa), b, a))
            margin = (least + 4e-16 * abs(best)) / abs(b - a)
            done = done | ~(margin < 0.5) | (fa == 0)
            xi, phi = (a - b) / (c - b), (fa - fb) / (fc - fb)
            quadratic = fa / (fb - fa) * fc / (fb - fc)
            quadratic += (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
            smooth = (phi**2 < xi) & ((1 - phi) ** 2 < 1 - xi)
            share = np.clip(np.where(smooth, quadratic, 0.5), margin, 1 - margin)
    return best[()]


def lowest(function: Callable[[Array], Array], candidates: Array, rounds: int = 12) -> float:
    """The minimum of a vectorised function, by zooming in on the best of some candidates."""
    x = np.unique(candidates)
    for _ in range(rounds):
        values = function(x)
        at = int(np.argmin(np.where(np.isnan(values), np.inf, values)))
        best, low, high = x[at], x[max(at - 1, 0)], x[min(at + 1, len(x) - 1)]
        x = np.unique(np.concatenate([np.linspace(low, best, 9), np.linspace(best, high, 9)]))
    return float(best)
