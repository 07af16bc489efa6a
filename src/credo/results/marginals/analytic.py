"""The answers of a marginal whose law is known."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from credo.distributions import Distribution
from credo.distributions.abilities import HasMarginals
from credo.distributions.custom.subclassing import is_foreign
from credo.distributions.numerical.inversion import ends
from credo.distributions.numerical.members import pick
from credo.distributions.numerical.tabulated import Finite, Numerical
from credo.errors import ModelError
from credo.graph import Array, Shape
from credo.numerics import Scale, expectation
from credo.numerics.roots import lowest
from credo.results.marginals.regions import (
    Pieces,
    has_valley,
    level_set,
    likeliest_values,
    shortest_interval,
)

_MOST_VALUES = 10**7


def entrywise(law: Distribution) -> Distribution | None:
    """The law of each entry on its own, such as the Betas of a Dirichlet, if it is known."""
    if not law.event_shape:
        return law
    if not isinstance(law, HasMarginals) or is_foreign(type(law)):  # It may have another density.
        return None
    try:
        return law.marginals()
    except ModelError:
        return None


class Analytic:
    """Entrywise answers from a law of scalar events, whose arguments are numbers."""

    def __init__(self, law: Distribution, shape: Shape) -> None:
        self.law, self.shape, self.discrete = law, shape, law.support.discrete

    def entry(self, at: tuple[int, ...]) -> Analytic:
        if not at:
            return self
        position = np.asarray(np.ravel_multi_index(at, self.shape))
        return Analytic(pick(self.law, self.shape, position), ())

    def _full(self, value: Array | float, lead: Shape = ()) -> Array:
        return np.array(np.broadcast_to(value, (*lead, *self.shape)), float)

    def mean(self) -> Array:
        return self._full(self.law.mean())

    def var(self) -> Array:
        return self._full(self.law.var())

    def std(self) -> Array:
        return self._full(self.law.std())

    def quantile(self, q: Array) -> Array:
        return self._full(self.law.quantile(q.reshape(q.shape + (1,) * len(self.shape))), q.shape)

    def cdf(self, x: Array) -> Array:
        return self.law.cdf(x) + np.zeros(self.shape)

    def pdf(self, x: Array) -> Array:
        return self.law.pdf(x) + np.zeros(self.shape)

    def mode(self) -> tuple[Array, Array]:
        """The mode, and whether it is on a boundary."""
        try:
            mode = self._full(self.law.mode())
        except ModelError:
            mode = np.reshape([self.entry(at)._peak() for at in np.ndindex(self.shape)], self.shape)
        if self.discrete:
            return mode, np.zeros(self.shape, bool)
        low, high = ends(self.law)
        return mode, (mode <= low) | (mode >= high)

    def _peak(self) -> float:
        if self.discrete:
            values, masses = self.points()
            return float(values[np.argmax(masses)])
        grid = self.grid()
        densities = self.law.pdf(grid)
        for end, density in zip(ends(self.law), densities[[0, -1]], strict=True):
            if np.isfinite(end) and density >= (1 - 1e-9) * np.nanmax(densities):
                return float(end)
        return lowest(lambda x: -self.law.pdf(x), grid)

    def grid(self) -> Array:
        """Points that resolve a scalar's density: its quantiles, and a point in each gap."""
        tail = np.geomspace(1e-14, 1e-3, 23)
        x = self.quantile(np.concatenate([tail, np.linspace(0, 1, 513)[1:-1], 1 - tail]))
        x = np.unique(x[np.isfinite(x)])
        return np.union1d(x, x[:-1] + np.diff(x) / 2)

    def highest_density(self, prob: float) -> tuple[Array, Array] | Pieces:
        """The ends of each entry's interval, or a scalar's several pieces."""
        if self.shape:
            x = self.quantile(np.linspace(0.001, 0.999, 33))
            if not (self.discrete or has_valley(self.pdf(x)).any()):
                return shortest_interval(self.law, self.shape, prob)
            found = [self.entry(at).highest_density(prob) for at in np.ndindex(self.shape)]
            if any(isinstance(each, list) and len(each) > 1 for each in found):
                return []
            low, high = np.reshape([np.ravel(each) for each in found], (-1, 2)).T
            return low.reshape(self.shape), high.reshape(self.shape)
        if self.discrete:
            return likeliest_values(*self.points(), prob)
        if has_valley(self.pdf(grid := self.grid())):
            return level_set(self.law, grid, prob)
        return shortest_interval(self.law, (), prob)

    def points(self) -> tuple[Array, Array]:
        """Values of a scalar, and weights that sum to 1. They are exact if it is discrete."""
        if not self.discrete:
            return self.quantile((np.arange(1000) + 0.5) / 1000), np.full(1000, 1e-3)
        if isinstance(self.law, Finite):
            return self.law.points()
        low, high = self.quantile(np.array([1e-15, 1 - 1e-14]))
        if not high - low < _MOST_VALUES:
            raise ModelError(f"{self.law!r} spreads over too many values to sum. Use its draws.")
        values = np.arange(low, high + 1)
        return values, self.law.pdf(values)

    def expect(self, function: Callable[[Array], Array], kink: float) -> float:
        """The mean of a function of a scalar, which may bend at `kink`."""
        if self.discrete:
            values, masses = self.points()
            return float(function(values) @ masses)
        if isinstance(self.law, Numerical) and (own := self.law.expect(function, kink)) is not None:
            return own
        scale = Scale(*map(float, ends(self.law)))

        def log_density(u: Array) -> Array:
            return self.log_pdf(scale.value(u)) + scale.log_slope(u)

        return expectation(
            function, log_density, scale, scale.free(np.append(self.landmarks, kink))
        )

    def log_pdf(self, x: Array) -> Array:
        if not isinstance(self.law, Numerical):
            return self.law.log_density(x)
        density = self.law.pdf(x)
        # An underflow is not a zero: it must not hide a function that grows faster still.
        return np.where(density > 1e-300, np.log(density), np.where(density > 0, np.nan, -np.inf))

    @functools.cached_property
    def landmarks(self) -> Array:
        """Quantiles of a scalar, from which a quadrature finds all of its mass."""
        return self.quantile(
            np.array([1e-9, 1e-4, *np.linspace(0.01, 0.99, 33), 1 - 1e-4, 1 - 1e-9])
        )
