"""Families whose standard deviation stays right where its square would overflow or vanish."""

from typing import Any

import numpy as np

from credo.distributions.base import Distribution


class Scaled(Distribution):
    """A family that states its variance in a unit of its own."""

    def _spread(self) -> tuple[Any, Any]:
        """A positive unit, and the variance of the value divided by it."""
        raise NotImplementedError

    def var(self) -> Any:
        unit, variance = self._spread()
        return variance * unit * unit

    def std(self) -> Any:
        unit, variance = self._spread()
        return unit * np.sqrt(variance)
