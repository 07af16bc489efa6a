"""Sets of vectors: probabilities, increasing values, and values that sum to zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from credo.distributions.supports.base import Entrywise, Rule, Support
from credo.distributions.supports.scalars import Interval, positive, real
from credo.graph import Array, Expr, Node, Numeric, Shape, Tensor, to_node
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import TAKE, scatter
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import concatenate, zeros
from credo.math import log_softmax


def _is_softmax(p: Node) -> bool:
    """Whether the last axis holds probabilities by construction."""
    if p.op is not ew.exp or not p.ndim or p.args[0].op is not ew.subtract:
        return False
    shifted, log_total = p.args[0].args
    return shifted.ndim > 0 and log_total is ew.log(sum_over(ew.exp(shifted), -1, keepdims=True))


def onto_zero_sum(free: Tensor) -> Tensor:
    """Map K - 1 coordinates to K that sum to zero, keeping lengths (a Householder reflection)."""
    size, summed = free.shape[-1] + 1, free.sum(axis=-1, keepdims=True)
    return np.concatenate([free - summed / (size + math.sqrt(size)), -summed / math.sqrt(size)], -1)


def from_zero_sum(x: Tensor) -> Tensor:
    return x[..., :-1] - x[..., -1:] / (1 + math.sqrt(x.shape[-1]))


class Simplex(Support):
    """Vectors of probabilities."""

    event_ndim = 1
    tolerance = 1e-6  # Lets in probabilities that were computed in single precision.

    def rules(self, x: Expr) -> list[Rule]:
        if _is_softmax(x.node):
            return []
        if x.node.op is TAKE and (axis := x.node.attrs["axis"]) < -1:  # Check each row once.
            table, rows = x.node.args
            return [
                (Expr(TAKE(to_node(ok), rows, axis=axis + 1)), why)
                for ok, why in self.rules(Expr(table))
            ]
        return [
            (np.all(x >= 0, axis=-1), "has a negative entry"),
            (np.abs(x.sum(axis=-1) - 1) <= self.tolerance, "does not sum to 1"),
        ]

    def describe(self) -> str:
        return "probabilities that sum to 1"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        log_x = log_softmax(onto_zero_sum(free))
        size = log_x.shape[-1]
        return np.exp(log_x), log_x + 0.5 * math.log(size) / size

    def unconstrain(self, x: Expr) -> Tensor:
        log_x = np.log(x)
        return from_zero_sum(log_x - log_x.mean(axis=-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Vectors(Entrywise):
    """Vectors whose entries all lie in one set."""

    event_ndim = 1

    def rules(self, x: Expr) -> list[Rule]:
        return [
            (np.all(ok, axis=-1), f"has an entry that {why}") for ok, why in self.entries.rules(x)
        ]

    def describe(self) -> str:
        return f"vectors of {self.entries.describe()}"


@dataclass(frozen=True, eq=False)
class Increasing(Vectors):
    """Strictly increasing vectors, whose entries all lie in one interval."""

    entries: Interval

    def rules(self, x: Expr) -> list[Rule]:
        return [*super().rules(x), (np.all(np.diff(x) > 0, axis=-1), "is not increasing")]

    def describe(self) -> str:
        return f"increasing {super().describe()}"

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        lower, upper = self.entries.finite_ends()
        if lower is not None and upper is None:
            return lower + np.cumsum(np.exp(free), axis=-1), free
        if lower is None and upper is not None:
            return upper - np.cumsum(np.exp(free), axis=-1)[..., ::-1], free
        first = np.arange(free.shape[-1]) == 0
        steps: Any = np.where(first, free, np.exp(free))
        value, log_jacobian = self.entries.constrain(steps.cumsum(axis=-1))
        return value, log_jacobian + np.where(first, 0.0, free)

    def unconstrain(self, x: Expr) -> Tensor:
        lower, upper = self.entries.finite_ends()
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

    def rules(self, x: Expr) -> list[Rule]:
        axes = tuple(range(-self.event_ndim, 0))
        limit = Simplex.tolerance * np.abs(x).sum(axis=axes, keepdims=True)
        sums = [np.abs(x.sum(axis=axis, keepdims=True)) for axis in axes]
        return [(np.all(each <= limit, axis=axes), "does not sum to 0") for each in sums]

    def describe(self) -> str:
        return "values that sum to 0"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[: -self.event_ndim], *(n - 1 for n in shape[-self.event_ndim :]))

    def _on_each_axis(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        for axis in range(-self.event_ndim, 0):
            x = np.swapaxes(function(np.swapaxes(x, axis, -1)), axis, -1)
        return x

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        return self._on_each_axis(onto_zero_sum, free), 0.0

    def unconstrain(self, x: Expr) -> Tensor:
        return self._on_each_axis(from_zero_sum, x)


class ZeroSumParts(Support):
    """Vectors that sum to zero over each part. `parts` has each entry's, or -1 for a free one."""

    event_ndim = 1

    def __init__(self, parts: Array) -> None:
        self.parts, self._members = parts, np.flatnonzero(parts >= 0)
        self.sizes = np.bincount(parts[self._members])
        #: The last entry of each part, which has no coordinate of its own.
        self.lasts = np.zeros(len(self.sizes), int)
        np.maximum.at(self.lasts, parts[self._members], self._members)
        self._free = np.setdiff1d(np.arange(len(parts)), self.lasts)

    def sums(self, x: Expr) -> Expr:
        members = x[..., self._members].node
        return Expr(scatter(members, self.parts[self._members], len(self.sizes)))

    def _spread(self, by_part: Expr) -> Expr:
        """Each entry's value of something that each part has, or 0 for a free entry."""
        padded = concatenate([by_part.node, zeros((*by_part.shape[:-1], 1))], -1)
        return Expr(padded)[..., self.parts]

    def means(self, x: Expr) -> Expr:
        return self._spread(self.sums(x) / self.sizes)

    def rules(self, x: Expr) -> list[Rule]:
        small = np.abs(self.sums(x)) <= Simplex.tolerance * self.sums(abs(x))
        return [(np.all(small, axis=-1), "does not sum to 0")]

    def describe(self) -> str:
        return "values that sum to 0 on each connected part"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self._free))

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        """The reflection of `onto_zero_sum`, in each part."""
        placed = Expr(scatter(free.node, self._free, len(self.parts)))
        roots = np.sqrt(np.append(self.sizes, 1))[self.parts]
        shares = 1 / (roots + roots**2)
        shares[self.lasts] = 1 / roots[self.lasts]
        return placed - shares * self._spread(self.sums(placed)), 0.0

    def unconstrain(self, x: Expr) -> Tensor:
        return (x - self._spread(x[..., self.lasts] / (1 + np.sqrt(self.sizes))))[..., self._free]


simplex = Simplex()

Probabilities = Annotated[Any, simplex]
PositiveVector = Annotated[Any, Vectors(positive)]
RealVector = Annotated[Any, Vectors(real)]
IncreasingVector = Annotated[Any, Increasing(real)]
