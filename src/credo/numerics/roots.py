"""Solve many bracketed equations at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray
where: Any = np.where  # Its overloads take an untyped condition for the one-argument form.


def distinct(*arrays: Array) -> Array:
    """The sorted values of some vectors. `np.unique` is slower, and imports `numpy.ma`."""
    values = np.sort(np.concatenate(arrays))
    return np.append(values[:1], values[1:][values[1:] > values[:-1]])


def crossing(
    function: Callable[[Array], Array], low: Array, high: Array, tolerance: float = 1e-13
) -> Array:
    """Where an entrywise function changes sign between `low` and `high` (Chandrupatla's method).

    Where the sign does not change, the answer is the end with the smaller absolute value.
    `tolerance` is a share of the bracket.
    """
    a, b = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
    share: Array | float = 0.5
    with np.errstate(all="ignore"):
        fa, fb = function(a), function(b)
        done = ~(np.sign(fa) * np.sign(fb) < 0)
        best, least = where(abs(fb) < abs(fa), b, a), tolerance * abs(b - a)
        for _ in range(200):
            if done.all():
                break
            x = where(done, best, a + share * (b - a))
            fx = function(x)
            same = np.sign(fx) == np.sign(fa)
            c, fc = where(same, a, b), where(same, fa, fb)
            a, fa, b, fb = x, fx, where(same, b, a), where(same, fb, fa)
            best = where(done, best, where(abs(fb) < abs(fa), b, a))
            margin = (least + 4e-16 * abs(best)) / abs(b - a)
            done = done | ~(margin < 0.5) | (fa == 0)
            xi, phi = (a - b) / (c - b), (fa - fb) / (fc - fb)
            quadratic = fa / (fb - fa) * fc / (fb - fc)
            quadratic += (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
            smooth = (phi**2 < xi) & ((1 - phi) ** 2 < 1 - xi)
            share = np.clip(where(smooth, quadratic, 0.5), margin, 1 - margin)
    return best[()]


def lowest(function: Callable[[Array], Array], candidates: Array) -> float:
    """The minimum of a vectorised function, by zooming in on the best of some candidates."""
    x = np.unique(candidates)
    for _ in range(12):
        values = function(x)
        at = int(np.argmin(where(np.isnan(values), np.inf, values)))
        best, low, high = x[at], x[max(at - 1, 0)], x[min(at + 1, len(x) - 1)]
        x = np.unique(np.concatenate([np.linspace(low, best, 9), np.linspace(best, high, 9)]))
    return float(best)
