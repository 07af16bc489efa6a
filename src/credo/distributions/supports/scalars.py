"""Intervals, of all numbers or of whole ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from credo.distributions.supports.base import Rule, Support
from credo.errors import ModelError
from credo.graph import Expr, Numeric, Tensor, evaluate, to_expression, to_node
from credo.math import expit, logit

Bound: TypeAlias = Numeric | None


@dataclass(frozen=True, eq=False)
class Interval(Support):
    """Numbers between two bounds. A bound may be an expression; None is no bound."""

    lower: Any = None
    upper: Any = None
    open_lower: bool = False
    open_upper: bool = False
    discrete: bool = False
    #: The arguments that the bounds come from, for error messages: "its trials n".
    lower_name: str = "its lower bound"
    upper_name: str = "its upper bound"

    def rules(self, x: Expr) -> list[Rule]:
        found: list[Rule] = [(x == np.floor(x), "is not an integer")] if self.discrete else []
        if self.lower is not None:
            bound = _in_words(self.lower, self.lower_name)
            if self.open_lower:
                why = "is not positive" if bound == "0" else f"is not above {bound}"
            else:
                why = "is negative" if bound == "0" else f"is below {bound}"
            found.append((x > self.lower if self.open_lower else x >= self.lower, why))
        if self.upper is not None:
            bound = _in_words(self.upper, self.upper_name)
            why = f"is not below {bound}" if self.open_upper else f"exceeds {bound}"
            found.append((x < self.upper if self.open_upper else x <= self.upper, why))
        return found

    def surely_holds(self, number: float | None) -> bool:
        lower, upper = self.plain_ends()
        if number is None or lower is None or upper is None:
            return False
        return lower < number < upper and (number.is_integer() or not self.discrete)

    def bounds(self) -> tuple[Bound, Bound]:
        return self.lower, self.upper

    def ends(self) -> tuple[Any, Any]:
        """The bounds, with an infinity for one that is absent."""
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )

    def plain_ends(self) -> tuple[float | None, float | None]:
        """Each end as a number, which is infinite if it is absent, or None if it is not one."""
        return _plain(self.lower, -math.inf), _plain(self.upper, math.inf)

    def describe(self) -> str:
        limits = []
        if self.lower is not None:
            word = "above" if self.open_lower else "at least"
            limits.append(f"{word} {_in_words(self.lower, self.lower_name)}")
        if self.upper is not None:
            word = "below" if self.open_upper else "at most"
            limits.append(f"{word} {_in_words(self.upper, self.upper_name)}")
        what = "whole numbers" if self.discrete else "finite numbers"
        return ", ".join(filter(None, [what, " and ".join(limits)]))

    def finite_ends(self) -> tuple[Any, Any]:
        """The bounds, with None for one that is absent or infinite."""
        return _finite_or_none(self.lower), _finite_or_none(self.upper)

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        if self.discrete:
            return super().constrain(free)
        lower, upper = self.finite_ends()
        if lower is None and upper is None:
            return free, 0.0
        if upper is None:
            return lower + np.exp(free), free
        if lower is None:
            return upper - np.exp(free), free
        share, width = expit(free), to_expression(upper) - lower
        return lower + width * share, np.log(width) + np.log(share) + np.log1p(-share)

    def unconstrain(self, x: Expr) -> Tensor:
        lower, upper = self.finite_ends()
        if lower is None:
            return x if upper is None else np.log(upper - x)
        return np.log(x - lower) if upper is None else logit((x - lower) / (upper - lower))


def _plain(bound: Bound, absent: float = math.nan) -> float | None:
    if bound is None:
        return absent
    return bound if isinstance(bound, int | float) else to_node(bound).literal


def _in_words(bound: Bound, name: str) -> str:
    literal = _plain(bound)
    if literal is None:
        return name
    return f"{literal:.15g}" if name.endswith("bound") else f"{name} = {literal:.15g}"


def _finite_or_none(bound: Bound) -> Bound:
    if bound is None or isinstance(bound, int) or to_node(bound).varies:
        return bound
    infinite = np.isinf(evaluate(to_node(bound)))
    if infinite.any() and not infinite.all():
        raise ModelError("The bounds of one unknown must be all finite or all infinite.")
    return None if infinite.any() else bound


real = Interval()
positive = Interval(0, open_lower=True)
non_negative = Interval(0)
unit_interval = Interval(0, 1)
integers = Interval(discrete=True)
counts = Interval(0, discrete=True)

# A family declares each argument with one of these. It is given as any `Operand`, but read as an
# expression in a formula and as numbers elsewhere, which no one type can say.
Real = Annotated[Any, real]
Positive = Annotated[Any, positive]
NonNegative = Annotated[Any, non_negative]
Probability = Annotated[Any, unit_interval]
Integer = Annotated[Any, integers]
Count = Annotated[Any, counts]
