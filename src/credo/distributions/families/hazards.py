"""Times to an event, with a baseline hazard of any shape."""

import numpy as np

from credo.distributions.base import Distribution
from credo.distributions.supports import IncreasingVector, Positive, Real, RealVector, non_negative
from credo.graph import Numeric, Tensor


class ProportionalHazards(Distribution):
    """The hazard is exp(`eta`) times a baseline.

    The baseline runs on a Weibull clock, u(t) = ((t + shift) / unit) ** power less its value at 0.
    Per unit of u it is exp(`log_baseline`) at the `knots`, of which the first is 0. It is linear
    between them and constant after the last. `shift` keeps the hazard finite at time 0.
    """

    eta: Real
    log_baseline: RealVector
    knots: IncreasingVector
    power: Positive
    unit: Positive
    shift: Positive
    support = non_negative

    @property
    def _origin(self) -> Tensor:
        return (self.shift / self.unit) ** self.power

    @property
    def _gaps(self) -> Tensor:
        return self.knots[..., 1:] - self.knots[..., :-1]

    def _progress(self, x: Numeric) -> tuple[Tensor, Tensor]:
        """The share of each gap between knots that has passed, and the clock since the last."""
        clock = np.expand_dims(((x + self.shift) / self.unit) ** self.power - self._origin, -1)
        shares = np.minimum(np.maximum((clock - self.knots[..., :-1]) / self._gaps, 0.0), 1.0)
        return shares, np.maximum(clock - self.knots[..., -1:], 0.0)

    def _combined(self, basis: Tensor) -> Tensor:
        """The basis is known, so that a likelihood costs one product with it."""
        heights = np.exp(self.log_baseline)
        return basis @ heights if heights.ndim == 1 else (basis * heights).sum(axis=-1)

    def log_sf(self, x: Numeric) -> Tensor:
        shares, beyond = self._progress(x)
        to_right = self._gaps * shares**2 / 2
        to_left = np.concatenate([self._gaps * shares - to_right, beyond], -1)
        areas = to_left + np.concatenate([np.zeros_like(beyond), to_right], -1)
        return -np.exp(self.eta) * self._combined(areas)

    def log_density(self, x: Numeric) -> Tensor:
        shares, beyond = self._progress(x)
        edge = np.zeros_like(beyond)
        hats = np.concatenate([edge + 1, shares], -1) - np.concatenate([shares, edge], -1)
        log_time = np.log((x + self.shift) / self.unit)
        log_speed = np.log(self.power / self.unit) + (self.power - 1) * log_time
        return self.eta + np.log(self._combined(hats)) + log_speed + self.log_sf(x)

    def quantile(self, q: Numeric) -> Tensor:
        total = np.expand_dims(-np.log1p(-q) * np.exp(-self.eta), -1)
        heights, gaps = np.exp(self.log_baseline), self._gaps
        left, right = heights[..., :-1], heights[..., 1:]
        areas = gaps * (left + right) / 2
        ends = np.cumsum(areas, axis=-1)
        within = np.minimum(np.maximum(total - (ends - areas), 0.0), areas)
        reached = np.sqrt(np.maximum(left**2 + 2 * within * (right - left) / gaps, 0.0))
        beyond = np.maximum(total - ends[..., -1:], 0.0) / heights[..., -1:]
        clock = (2 * within / (left + reached)).sum(axis=-1) + beyond[..., 0]
        return np.maximum(self.unit * (clock + self._origin) ** (1 / self.power) - self.shift, 0.0)
