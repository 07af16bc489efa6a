"""Ordinal outcomes under the probit and complementary log-log links."""

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.composite.ordered import OrderedLogistic
from credo.distributions.composite.scored import ScoredLogistic
from credo.distributions.composite.truncated import log_between
from credo.distributions.families.gamma import Exponential
from credo.distributions.families.real import Normal
from credo.graph import Numeric, Tensor


class _OrderedProbit(OrderedLogistic):
    """Which of the intervals between `cutpoints` holds `eta` plus Normal noise, from 0."""

    def _noise(self) -> tuple[Distribution, np.ufunc]:
        """The noise, as a family and an increasing function that takes it there."""
        return Normal(0, 1), np.positive

    def _edges(self, x: Numeric) -> tuple[Tensor, Tensor]:
        """Of the noise in category `x`. The outer ones are finite, and are never used."""
        cuts, scale = self.cutpoints, self._noise()[1]
        padded = np.concatenate([cuts[..., :1] - 1, cuts, cuts[..., -1:] + 1], -1)
        below, above = (self._of_category(each, x) for each in (padded[..., :-1], padded[..., 1:]))
        return scale(below - self.eta), scale(above - self.eta)

    def log_density(self, x: Numeric) -> Tensor:
        noise, (below, above) = self._noise()[0].symbolic, self._edges(x)
        inner = np.where(x == 0, noise.log_cdf(above), log_between(noise, below, above))
        return np.where(x == self.support.upper, noise.log_sf(below), inner)

    def log_cdf(self, x: Numeric) -> Tensor:
        return self._noise()[0].symbolic.log_cdf(self._edges(x)[1])

    def log_sf(self, x: Numeric) -> Tensor:
        return self._noise()[0].symbolic.log_sf(self._edges(x)[1])

    def quantile(self, q: Numeric) -> Tensor:
        noise, scale = self._noise()
        edges = scale(self.cutpoints - np.expand_dims(self.eta, -1))
        return (np.expand_dims(noise.quantile(q), -1) > edges).sum(axis=-1)


class _OrderedCloglog(_OrderedProbit):
    def _noise(self) -> tuple[Distribution, np.ufunc]:
        return Exponential(1), np.exp


class Cumulative(ScoredLogistic):
    """`scores[k]`, where k follows the probit link or else the complementary log-log."""

    probit: bool
    whole: bool

    @property
    def _position(self) -> OrderedLogistic:
        return (_OrderedProbit if self.probit else _OrderedCloglog)(self.eta, self.cutpoints)
