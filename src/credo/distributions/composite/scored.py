"""An ordinal outcome in its own values, such as ratings from 1 to 5."""

import numpy as np

from credo.distributions.base import Distribution, Generator
from credo.distributions.composite.ordered import OrderedLogistic
from credo.distributions.supports import IncreasingVector, Interval, Real, RealVector
from credo.graph import Array, Numeric, Shape, Tensor


class ScoredLogistic(Distribution):
    """`scores[k]`, where k is `OrderedLogistic(eta, cutpoints)`. The scores are whole numbers."""

    eta: Real
    cutpoints: IncreasingVector
    scores: RealVector
    whole = True

    @property
    def support(self) -> Interval:
        return Interval(self.scores.min(axis=-1), self.scores.max(axis=-1), discrete=self.whole)

    @property
    def _position(self) -> OrderedLogistic:
        return OrderedLogistic(self.eta, self.cutpoints)

    def log_density(self, x: Numeric) -> Tensor:
        hits = np.expand_dims(x, -1) == self.scores
        k = (hits * np.arange(self.scores.shape[-1])).sum(axis=-1)
        return self._position.log_density(k) + np.where(hits.sum(axis=-1) > 0, 0.0, -np.inf)

    def has_mass_at(self, x: Array) -> Array:
        return np.ones(x.shape, bool)

    def log_cdf(self, x: Numeric) -> Tensor:
        return np.log(self._expected(self.scores <= np.expand_dims(x, -1)))

    def log_sf(self, x: Numeric) -> Tensor:
        return np.log(self._expected(self.scores > np.expand_dims(x, -1)))

    def _expected(self, values: Tensor) -> Tensor:
        return (self._position.p * values).sum(axis=-1)

    def quantile(self, q: Numeric) -> Tensor:
        least = self.scores.max(axis=-1)
        for k in range(self.scores.shape[-1]):
            score = self.scores[..., k]
            reached = self._expected(self.scores <= np.expand_dims(score, -1)) >= q
            least = np.where(reached, np.minimum(least, score), least)
        return least

    def mean(self) -> Tensor:
        return self._expected(self.scores)

    def var(self) -> Tensor:
        return self._expected((self.scores - np.expand_dims(self.mean(), -1)) ** 2)

    def draw(self, rng: Generator, size: Shape) -> Array:
        k = np.asarray(self._position.draw(rng, size), int)[..., None]
        scores = np.broadcast_to(self.scores, (*size, self.scores.shape[-1]))
        drawn = np.take_along_axis(scores, k, -1)[..., 0]
        return drawn.astype(int if self.support.discrete else float)


class FractionalScoredLogistic(ScoredLogistic):
    """With scores such as 2.5, which no support of whole numbers holds."""

    whole = False
