"""What every basis provides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol, TypeVar

from credo.graph import Array


class Basis(Protocol):
    """Functions of standardised predictors, whose coefficients are independent beforehand."""

    @property
    def free(self) -> int:
        """How many of the leading columns are not penalised. The first of them is constant."""

    @property
    def size(self) -> int: ...

    def columns(self, x: Array) -> Array:
        """From (rows, predictors) to (rows, functions)."""

    def trial_spreads(self) -> Iterator[Array]:
        """For a pilot fit to try: prior sds of the penalised coefficients, up to a scale."""


B = TypeVar("B", bound=Basis)
