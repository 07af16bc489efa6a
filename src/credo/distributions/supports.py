"""Sets of values: what a family can produce, and what its arguments may be.

A continuous support also maps unconstrained coordinates onto itself, for the engines.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from credo.errors import ModelError
from credo.graph import Expr, Shape, evaluate, to_expression, to_node
from credo.graph.ops import linalg_solve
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


def diagonal(x: Any) -> Expr:
    return Expr(linalg_solve.diagonal(to_node(x)))


def _all_entries(condition: Any) -> Any:
    return np.all(condition, axis=(-2, -1))


def _triangle(below: Any, on: Any) -> Any:
    """Lower triangular matrices, from the entries below the diagonal (by rows) and those on it."""
    n = int(on.shape[-1])
    places = np.full((n, n), n * (n + 1) // 2)
    places[np.diag_indices(n)], places[np.tril_indices(n, -1)] = np.split(
        np.arange(places[0, 0]), [n]
    )
    return np.concatenate([on, below, np.zeros_like(on[..., :1])], -1)[..., places]


def _below_diagonal(x: Any) -> Any:
    return x[(..., *np.tril_indices(x.shape[-1], -1))]


class CholeskyFactors(Support):
    """Lower triangular matrices with a positive diagonal."""

    event_ndim = 2

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        if x.shape[-1] != x.shape[-2]:
            return [(np.zeros(x.shape[:-2], bool), "is not square")]
        found = [(np.all(diagonal(x) > 0, axis=-1), "has a diagonal entry that is not positive")]
        if x.node.op is not linalg_solve.CHOLESKY:
            found.insert(0, (_all_entries(np.triu(x, 1) == 0), "is not lower triangular"))
        return found

    def describe(self) -> str:
        return "a lower triangular matrix with a positive diagonal"


class Covariances(Support):
    """Symmetric positive definite matrices."""

    event_ndim = 2
    tolerance = 1e-6  # Relative to the diagonal: lets in a matrix that was inverted numerically.

    def symmetric(self, x: Expr) -> Any:
        scale = diagonal(x)
        limit = self.tolerance**2 * scale[..., None] * scale[..., None, :]
        return _all_entries((x - np.swapaxes(x, -1, -2)) ** 2 <= np.abs(limit))

    def rules(self, x: Expr) -> list[tuple[Any, str]]:
        if x.shape[-1] != x.shape[-2]:
            return [(np.zeros(x.shape[:-2], bool), "is not square")]
        return [
            (self.symmetric(x), "is not symmetric"),
            (np.linalg.cholesky(x)[..., -1, -1] > 0, "is not positive definite"),
        ]

    def describe(self) -> str:
        return "a symmetric positive definite matrix"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def constrain(self, free: Expr) -> tuple[Any, Any]:
        """Rows of the factor are scaled by their diagonal entries, so units move only those."""
        n = math.isqrt(2 * free.shape[-1])
        log_scale = free[..., :n]
        factor = np.exp(log_scale)[..., None] * _triangle(free[..., n:], np.ones_like(log_scale))
        return factor @ np.swapaxes(factor, -1, -2), (n + 1) * log_scale + math.log(2)

    def unconstrain(self, x: Expr) -> Any:
        factor = np.linalg.cholesky(x)
        scale = diagonal(factor)
        return np.concatenate([np.log(scale), _below_diagonal(factor / scale[..., None])], -1)


real = Interval()
positive = Interval(0, open_lower=True)
non_negative = Interval(0)
unit_interval = Interval(0, 1)
integers = Interval(discrete=True)
counts = Interval(0, discrete=True)
simplex = Simplex()
cholesky_factors = CholeskyFactors()
covariances = Covariances()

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
CholeskyFactor = Annotated[Any, cholesky_factors]
Covariance = Annotated[Any, covariances]
