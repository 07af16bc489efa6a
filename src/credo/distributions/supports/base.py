"""What every set of values must say about itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from credo.errors import ModelError
from credo.graph import Expr, Numeric, Shape, Tensor, to_expression

#: A condition on a value, and what to say of one that fails it.
Rule: TypeAlias = tuple[Tensor, str]


class Support:
    """A set of scalars, or of vectors or matrices (`event_ndim` 1 or 2)."""

    event_ndim = 0
    discrete = False

    def rules(self, x: Expr) -> list[Rule]:
        """Conditions on `x`, one value for each event, and what to say of one that fails."""
        return []

    def surely_holds(self, number: float | None) -> bool:
        """A quick test of a plain number, which builds no graph. False says nothing."""
        return False

    def bounds(self) -> tuple[Numeric | None, Numeric | None]:
        """The lower and upper bound of a scalar. None is no bound, and a vector has neither."""
        return None, None

    def contains(self, x: Expr) -> Expr:
        return all_hold(self.rules(x))

    def describe(self) -> str:
        """The set in words, to follow "must be"."""
        raise NotImplementedError

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained coordinates of a value of `shape`."""
        return shape

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        """The value at these coordinates, and terms that sum to the map's log Jacobian."""
        raise ModelError(f"Values that must be {self.describe()} have no continuous coordinates.")

    def unconstrain(self, x: Expr) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Entrywise(Support):
    """Arrays whose entries all lie in one set, and take its coordinates."""

    entries: Support

    def free_shape(self, shape: Shape) -> Shape:
        return self.entries.free_shape(shape)

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        return self.entries.constrain(free)

    def unconstrain(self, x: Expr) -> Tensor:
        return self.entries.unconstrain(x)


def all_hold(rules: list[Rule]) -> Expr:
    inside = to_expression(True)
    for condition, _ in rules:
        inside = inside & condition
    return inside
