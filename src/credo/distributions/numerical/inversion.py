"""Quantiles of any family that has a log CDF, for whole arrays at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from credo.errors import ModelError
from credo.graph import Array, evaluate, plain, to_node
from credo.graph.evaluate import NUMPY
from credo.numerics.roots import crossing

if TYPE_CHECKING:
    from credo.distributions.base import Distribution

_MAX = np.finfo(float).max


def ends(dist: Distribution) -> tuple[Array, Array]:
    """The ends of the support of a distribution of scalars, as numbers."""
    support = dist.support
    if support.event_ndim:
        raise ModelError(f"{dist.family} is not a distribution of single numbers.")
    lower, upper = (
        np.asarray(default if bound is None else evaluate(to_node(bound)), float)
        for bound, default in ((support.lower, -np.inf), (support.upper, np.inf))
    )
    if support.discrete:
        lower = np.floor(lower) + 1 if support.open_lower else np.ceil(lower)
        upper = np.ceil(upper) - 1 if support.open_upper else np.floor(upper)
    return lower, upper


def invert_cdf(dist: Distribution, q: Array) -> Array:
    """The least x with P(X <= x) >= q."""
    discrete, shape = dist.support.discrete, np.broadcast_shapes(np.shape(q), plain(dist.shape))
    lower, upper = (np.broadcast_to(end, shape) for end in ends(dist))
    level = np.where((q == 0) | (q == 1), 0.5, q)
    high = level > 0.5
    # A step that q only just misses, through the rounding of some CDF, counts as reached.
    target = np.log(np.where(high, 1 - level + discrete * 2.0**-53, level))
    slack = discrete * 2e-14 * (1 - target)

    def excess(x: Array) -> Array:
        below = 0.0 if high.all() else dist.log_cdf(x) - target
        above = target - dist.log_sf(x) if high.any() else 0.0
        return np.where(high, above, below) + slack

    x = first_whole_number(excess, dist, level) if discrete else _root(excess, lower, upper)
    return np.where(q == 0, lower, np.where(q == 1, upper, x))


def _normal_guess(dist: Distribution, q: Array) -> Array:
    if not (dist.provides("mean") and dist.provides("var")):
        return np.zeros(np.shape(q))
    guess = dist.mean() + dist.std() * NUMPY.special.ndtri(q)
    return np.where(np.isfinite(guess), guess, 0.0)


def first_whole_number(excess: Callable[[Array], Array], dist: Distribution, q: Array) -> Array:
    """Gallop from a guess at a quantile until `excess` changes sign, then bisect."""
    shape = np.broadcast_shapes(np.shape(q), plain(dist.shape))
    x = np.broadcast_to(np.clip(np.round(_normal_guess(dist, q)), *ends(dist)), shape)
    low, high = np.full(x.shape, -np.inf), np.full(x.shape, np.inf)
    unsure = np.zeros(x.shape, bool)
    for step in 4.0 ** np.minimum(np.arange(1200), 511):
        found = excess(x)
        reached = ~(found < 0)
        low, high = np.where(reached, low, x), np.where(reached, x, high)
        unsure = np.where(reached, np.isnan(found), unsure)
        middle = np.floor(0.5 * low + 0.5 * high)
        if (np.isfinite(middle) & ((middle == low) | (middle == high))).all():
            break
        x = np.where(np.isinf(low), high - step, np.where(np.isinf(high), low + step, middle))
    if unsure.any():
        raise ModelError(
            f"The CDF of {dist!r} is out of the range of floats, so it has no quantile."
        )
    return high


def _root(excess: Callable[[Array], Array], lower: Array, upper: Array) -> Array:
    """Bisect among the floats to find the magnitude, then interpolate."""

    def ranks(bits: Array) -> Array:
        return np.where(bits < 0, -(bits & (2**63 - 1)), bits)

    def value(rank: Array) -> Array:
        return np.copysign(np.asarray(np.abs(rank)).view(float), rank)

    low, high = (ranks(np.array(np.clip(x, -_MAX, _MAX)).view(np.int64)) for x in (lower, upper))
    for _ in range(13):
        middle = low // 2 + high // 2
        reached = ~(excess(value(middle)) < 0)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return crossing(excess, value(low), value(high), tolerance=1e-16)
