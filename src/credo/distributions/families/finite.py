"""The posterior of a discrete unknown whose values do not start at 0."""

from __future__ import annotations

from credo import distributions as d
from credo.distributions.base import Distribution, Generator
from credo.distributions.supports import Integer, Interval, Probabilities
from credo.graph import Array, Numeric, Shape, Tensor


class ShiftedCategorical(Distribution):
    """The whole numbers from `lower` upwards, with probabilities `p`."""

    p: Probabilities
    lower: Integer

    @property
    def support(self) -> Interval:
        return Interval(self.lower, self.lower + (self.p.shape[-1] - 1), discrete=True)

    @property
    def _unshifted(self) -> Distribution:
        return d.Categorical(self.arguments["p"])

    def log_density(self, k: Numeric) -> Tensor:
        return self._unshifted.log_density(k - self.lower)

    def log_cdf(self, k: Numeric) -> Tensor:
        return self._unshifted.log_cdf(k - self.lower)

    def log_sf(self, k: Numeric) -> Tensor:
        return self._unshifted.log_sf(k - self.lower)

    def quantile(self, q: Numeric) -> Tensor:
        return self.lower + self._unshifted.quantile(q)

    def mean(self) -> Tensor:
        return self.lower + self._unshifted.mean()

    def var(self) -> Tensor:
        return self._unshifted.var()

    def mode(self) -> Tensor:
        return self.lower + self._unshifted.mode()

    def entropy(self) -> Tensor:
        return self._unshifted.entropy()

    def draw(self, rng: Generator, size: Shape) -> Array:
        return self.lower + self._unshifted.draw(rng, size)
