"""Families whose standard deviation stays right where its square would overflow or vanish."""

import numpy as np

from credo.distributions.base import Distribution
from credo.graph import Numeric, Tensor


class Scaled(Distribution):
    """A family that states its variance in a unit of its own."""

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        """A positive unit, and the variance of the value divided by it."""
        raise NotImplementedError

    def var(self) -> Tensor:
        unit, variance = self._unit_and_variance()
        return np.multiply(variance, unit) * unit

    def std(self) -> Tensor:
        unit, variance = self._unit_and_variance()
        return unit * np.sqrt(variance)
