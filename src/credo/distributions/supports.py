"""Sets of values: what a family can produce, and what its arguments may be.

A continuous support also maps unconstrained coordinates onto itself, for the engines.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from credo.errors import ModelError
from credo.graph import Expr, Shape, evaluate, to_expression, to_node
from credo.math import expit, log_softmax, logit


class Support:
    """A set of scalars, or of vectors or matrices (`event_ndim` 1 or 2)."""

    event_ndim = 0
    discrete = False

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        """Conditions on `x`, one value for each event, and what to say of one that fails."""
        return []

    def contains(self, x: Expr) -> Expr:
        inside = to_expression(True)
        for condition, _ in self.rules(x):
            inside = inside & condition
        return inside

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

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        found: list[tuple[Any, str]] = []
        if self.discrete:
            found.append((x == np.floor(x), "is not an integer"))
        if self.lower is not None:
            bound = _in_words(self.lower, self.lower_name)
            if self.open_lower:
                found.append(
                    (x > self.lower, "is not positive" if bound == "0" else f"is not above {bound}")
                )
            else:
                found.append(
                    (x >= self.lower, "is negative" if bound == "0" else f"is below {bound}")
                )
        if self.upper is not None:
            bound = _in_words(self.upper, self.upper_name)
            if self.open_upper:
                found.append((x < self.upper, f"is not below {bound}"))
            else:
                found.append((x <= self.upper, f"exceeds {bound}"))
        return found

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

    def _ends(self) -> tuple[Any, Any]:
        return _finite_or_none(self.lower), _finite_or_none(self.upper)

    def constrain(self, free: Expr) -> tuple[Any, Any]:
        if self.discrete:
            return super().constrain(free)
        lower, upper = self._ends()
        if lower is None and upper is None:
            return free, 0.0
        if upper is None:
            return lower + np.exp(free), free
        if lower is None:
            return upper - np.exp(free), free
        share, width = expit(free), to_expression(upper) - lower
        return lower + width * share, np.log(width) + np.log(share) + np.log1p(-share)

    def unconstrain(self, x: Expr) -> Any:
        lower, upper = self._ends()
        if lower is None:
            return x if upper is None else np.log(upper - x)
        return np.log(x - lower) if upper is None else logit((x - lower) / (upper - lower))


def _in_words(bound: Any, name: str) -> str:
    literal = to_node(bound).literal
    if literal is None:
        return name
    return f"{literal:.15g}" if name.endswith("bound") else f"{name} = {literal:.15g}"


def _finite_or_none(bound: Any) -> Any:
    if bound is None or to_node(bound).varies:
        return bound
    infinite = np.isinf(evaluate(to_node(bound)))
    if infinite.any() and not infinite.all():
        raise ModelError("The bounds of one unknown must be all finite or all infinite.")
    return None if infinite.any() else bound


def onto_zero_sum(free: Expr) -> Any:
    """Map K - 1 coordinates to K that sum to zero, keeping lengths (a Householder reflection)."""
    size, summed = free.shape[-1] + 1, free.sum(axis=-1, keepdims=True)
    return np.concatenate([free - summed / (size + math.sqrt(size)), -summed / math.sqrt(size)], -1)


def from_zero_sum(x: Any) -> Any:
    return x[..., :-1] - x[..., -1:] / (1 + math.sqrt(x.shape[-1]))


class Simplex(Support):
    """Vectors of probabilities."""

    event_ndim = 1
    tolerance = 1e-6  # Lets in probabilities that were computed in single precision.

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        return [
            (np.all(x >= 0, axis=-1), "has a negative entry"),
            (np.abs(x.sum(axis=-1) - 1) <= self.tolerance, "does not sum to 1"),
        ]

    def describe(self) -> str:
        return "probabilities that sum to 1"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, free: Expr) -> tuple[Any, Any]:
        log_x = log_softmax(onto_zero_sum(free))
        size = log_x.shape[-1]
        return np.exp(log_x), log_x + 0.5 * math.log(size) / size

    def unconstrain(self, x: Expr) -> Any:
        log_x = np.log(x)
        return from_zero_sum(log_x - log_x.mean(axis=-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Vectors(Support):
    """Vectors whose entries all lie in one set."""

    entries: Support
    event_ndim = 1

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        return [
            (np.all(ok, axis=-1), f"has an entry that {why}") for ok, why in self.entries.rules(x)
        ]

    def describe(self) -> str:
        return f"vectors of {self.entries.describe()}"

    def constrain(self, free: Expr) -> tuple[Any, Any]:
        return self.entries.constrain(free)

    def unconstrain(self, x: Expr) -> Any:
        return self.entries.unconstrain(x)


@dataclass(frozen=True, eq=False)
class Increasing(Vectors):
    """Strictly increasing vectors, whose entries all lie in one interval."""

    entries: Interval

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        return [*super().rules(x), (np.all(np.diff(x) > 0, axis=-1), "is not increasing")]

    def describe(self) -> str:
        return f"increasing {super().describe()}"

    def constrain(self, free: Expr) -> tuple[Any, Any]:
        lower, upper = self.entries._ends()
        if lower is not None and upper is None:
            return lower + np.cumsum(np.exp(free), axis=-1), free
        if lower is None and upper is not None:
            return upper - np.cumsum(np.exp(free), axis=-1)[..., ::-1], free
        first = np.arange(free.shape[-1]) == 0
        steps: Any = np.where(first, free, np.exp(free))
        value, log_jacobian = self.entries.constrain(steps.cumsum(axis=-1))
        return value, log_jacobian + np.where(first, 0.0, free)

    def unconstrain(self, x: Expr) -> Any:
        lower, upper = self.entries._ends()
        one_sided = (lower is None) != (upper is None)
        if one_sided:
            line = x - lower if upper is None else (upper - x)[..., ::-1]
        else:
            line = self.entries.unconstrain(x)
        start = np.log(line[..., :1]) if one_sided else line[..., :1]
        return np.concatenate([start, np.log(np.diff(line))], -1)


@dataclass(frozen=True, eq=False)
class ZeroSum(Support):
    """Arrays that sum to zero along each of their last `event_ndim` axes."""

    event_ndim: int = 1

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        axes = tuple(range(-self.event_ndim, 0))
        limit = Simplex.tolerance * np.abs(x).sum(axis=axes, keepdims=True)
        sums = [np.abs(x.sum(axis=axis, keepdims=True)) for axis in axes]
        return [(np.all(each <= limit, axis=axes), "does not sum to 0") for each in sums]

    def describe(self) -> str:
        return "values that sum to 0"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[: -self.event_ndim], *(n - 1 for n in shape[-self.event_ndim :]))

    def _on_each_axis(self, function: Callable[[Any], Any], x: Any) -> Any:
        for axis in range(-self.event_ndim, 0):
            x = np.swapaxes(function(np.swapaxes(x, axis, -1)), axis, -1)
        return x

    def constrain(self, free: Expr) -> tuple[Any, Any]:
        return self._on_each_axis(onto_zero_sum, free), 0.0

    def unconstrain(self, x: Expr) -> Any:
        return self._on_each_axis(from_zero_sum, x)


real = Interval()
positive = Interval(0, open_lower=True)
non_negative = Interval(0)
unit_interval = Interval(0, 1)
integers = Interval(discrete=True)
counts = Interval(0, discrete=True)
simplex = Simplex()

# A family declares each argument with one of these. Its value is a number, array or expression.
Real = Annotated[Any, real]
Positive = Annotated[Any, positive]
NonNegative = Annotated[Any, non_negative]
Probability = Annotated[Any, unit_interval]
Integer = Annotated[Any, integers]
Count = Annotated[Any, counts]
Probabilities = Annotated[Any, simplex]
PositiveVector = Annotated[Any, Vectors(positive)]
RealVector = Annotated[Any, Vectors(real)]
IncreasingVector = Annotated[Any, Increasing(real)]
