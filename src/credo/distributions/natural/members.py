"""The distributions of a user's exponential family."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from credo.distributions.arguments import Condition
from credo.distributions.base import Distribution, Generator
from credo.distributions.natural.definition import Definition
from credo.distributions.supports import Interval, Real, RealVector
from credo.errors import ModelError
from credo.graph import Array, Numeric, Shape, Tensor
from credo.numerics import Scale
from credo.numerics.integration import search
from credo.numerics.panels import Effort

_MOST_MASSES = 10**8
_FOR_DRAWS = Effort(tolerance=1e-6, depth=30.0, most_peaks=8, most_panels=200)


class Natural(Distribution):
    """A member of a user's exponential family."""

    eta: Real
    definition: Definition

    @property
    def support(self) -> Interval:
        return self.definition.support

    def conditions(self) -> list[Condition]:
        allowed = self.definition.natural_support
        return [(allowed.contains(self.eta), "eta", f"be {allowed.describe()}")]

    def log_density(self, x: Numeric) -> Tensor:
        family = self.definition
        return family.exponent(self.eta, family.statistic(x), 1.0) + family.log_base(x)

    def draw(self, rng: Generator, size: Shape) -> Array:
        family, (low, high) = self.definition, self.support.ends()
        every = np.broadcast_to(self.eta, (*size, *family.shape)).reshape(-1, len(family.sides))
        etas, which = np.unique(every, axis=0, return_inverse=True)
        etas, which, levels = etas.reshape(-1, *family.shape), which.ravel(), rng.random(len(every))

        def log_f(row: Array, x: Array) -> Array:
            return np.asarray(type(self)(etas[row], family).log_density(x))

        if self.support.discrete:
            return _inverted_masses(log_f, len(etas), low, high, which, levels).reshape(size)
        scale = Scale(low, high)

        def free(row: Array, u: Array) -> Array:
            return np.fmax(log_f(row, scale.value(u)), -np.inf) + scale.log_slope(u)

        with np.errstate(all="ignore"):
            lines = search(free, len(etas), scale, np.zeros(0), _FOR_DRAWS, 1.0)
            return scale.value(lines.quantile(which, levels)).reshape(size)


def _inverted_masses(
    log_f: Callable[..., Array], count: int, low: float, high: float, which: Array, levels: Array
) -> Array:
    """Quantiles of `count` discrete members, from a range that is widened until it holds them."""
    reach = 16
    while count * reach < _MOST_MASSES:
        start = math.ceil(low) if low > -math.inf else -reach
        values = np.arange(start, min(high, start + 2 * reach) + 1, dtype=np.int64)
        cdf = np.exp(log_f(np.arange(count)[:, None], values)).cumsum(axis=1)
        if (abs(cdf[:, -1] - 1) < 1e-9).all():
            ladder = (cdf / cdf[:, -1:] + np.arange(count)[:, None]).ravel()
            return values[np.searchsorted(ladder, which + levels, "right") % len(values)]
        reach *= 4
    raise ModelError("The masses of an ExponentialFamily do not sum to 1. Check log_partition.")


class VectorNatural(Natural):
    eta: RealVector
