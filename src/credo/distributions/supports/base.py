"""What every set of values must say about itself."""

from __future__ import annotations

from typing import Any

from credo.errors import ModelError
from credo.graph import Expr, Shape, to_expression


class Support:
    """A set of scalars, or of vectors or matrices (`event_ndim` 1 or 2)."""

    event_ndim = 0
    discrete = False

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        """Conditions on `x`, one value for each event, and what to say of one that fails."""
        return []

    def surely_holds(self, number: float | None) -> bool:
        """A quick test of a plain number, which builds no graph. False says nothing."""
        return False

    def contains(self, x: Expr) -> Expr:
        return all_hold(self.rules(x))

    def describe(self) -> str:
        """The set in words, to follow "must be"."""
        raise NotImplementedError

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained coordinates of a value of `shape`."""
        return shape

    def constrain(self, free: Expr) -> tuple[Any, Any]:
        """The value at these coordinates, and terms that sum to the map's log Jacobian."""
        raise ModelError(f"Values that must be {self.describe()} have no continuous coordinates.")

    def unconstrain(self, x: Expr) -> Any:
        raise NotImplementedError


def all_hold(rules: list[tuple[Any, str]]) -> Expr:
    inside = to_expression(True)
    for condition, _ in rules:
        inside = inside & condition
    return inside
