"""The mean and variance of a batch of scalar distributions, from their tail probabilities."""

import math
from typing import Any

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.inversion import ends
from credo.errors import ModelError
from credo.graph import Array

_KNOTS = np.array([0.01, 0.15, 0.5, 0.85, 0.99])
_STEP = 1 / 16
_T = np.arange(-3.25, 5.75, _STEP)
_MOST_TERMS = 10**7


def mean_and_variance(dist: Distribution) -> tuple[Any, Any]:
    """A moment that does not exist is infinite, or NaN."""
    with np.errstate(all="ignore"):
        mean, variance = _by_summing(dist) if dist.support.discrete else _by_parts(dist)
    return np.asarray(mean)[()], np.asarray(variance)[()]


def _column(values: Any, dist: Distribution) -> Array:
    return np.reshape(values, (-1, *[1] * len(dist.batch_shape)))


def _by_summing(dist: Distribution) -> tuple[Array, Array]:
    first, last = dist.quantile(_column([1e-18, 1 - 2**-53], dist))
    if not (width := np.max(last - first)) * np.size(first) < _MOST_TERMS:
        raise ModelError(f"{dist.family} is spread over too many values to sum for its moments.")
    steps = _column(np.arange(width + 8), dist)
    mass = dist.pdf(first + steps)
    offset = (mass * steps).sum(0)
    return first + offset, (mass * (steps - offset) ** 2).sum(0)


def _by_parts(dist: Distribution) -> tuple[Array, Array]:
    """Integrate each tail probability outwards from the median.

    Unlike a density it is bounded. The pieces between quantiles take a double exponential rule.
    """
    knots = dist.quantile(_column(_KNOTS, dist))
    median, (lower, upper) = knots[2], ends(dist)
    growth = _column(np.exp(math.pi / 2 * np.sinh(_T)), dist)
    weights = _column(_STEP * math.pi / 2 * np.cosh(_T), dist)
    first, second = [], []
    for sign, log_tail, (inner, outer), end in (
        (-1, dist.log_cdf, knots[1::-1], lower),
        (1, dist.log_sf, knots[3:], upper),
    ):
        starts = np.stack([median, inner, outer])[:, None]
        widths = np.abs(np.stack(np.broadcast_arrays(inner, outer, end))[:, None] - starts)
        reach = np.minimum(widths, np.abs(outer - median)) * growth
        squeeze = 1 / (1 + reach / widths)
        distance = np.abs(starts - median) + reach * squeeze
        tail = np.exp(log_tail(median + sign * distance))
        terms = np.where((widths > 0) & (tail > 0), tail * weights * reach * squeeze**2, 0.0)
        decay = _decay(dist, median + sign * np.abs(outer - median) * 1e50, end)
        first.append(np.where(decay <= 2, np.inf, terms.sum((0, 1))))
        second.append(np.where(decay <= 3, np.inf, 2 * np.nansum(terms * distance, (0, 1))))
    shift = first[1] - first[0]
    return median + shift, np.where(np.isinf(shift), np.inf, second[0] + second[1] - shift**2)


def _decay(dist: Distribution, far: Array, end: Any) -> Array:
    """a, where the density falls as |x|^-a towards `end`; rounded down, to count the limit."""
    drop = dist.log_density(far) - dist.log_density(far * 1e10)
    return np.where(np.isinf(end) & (drop > 0), drop / math.log(1e10) - 1e-9, np.inf)
