"""Penalised splines in the eigenvectors of their penalty, and tensor products of them.

The penalty is the integral of the squared second derivative. In its eigenvectors it is diagonal,
and so is the sum of the margins' penalties that a tensor product has.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from credo.graph import Array, Tensor

#: Relative to the largest, the least prior sd that rounding leaves a meaning to.
_LEAST_SPREAD = 1e-9


@dataclass(frozen=True)
class Natural:
    """Cubic splines that go on as straight lines beyond their knots."""

    knots: tuple[float, ...]
    free = 2

    @classmethod
    def at_quantiles(cls, distinct: Array, size: int) -> Natural:
        """Each knot is moved to a coarse grid, so that it is not a row's value."""
        exact = np.quantile(distinct, np.linspace(0, 1, size))
        gaps = np.diff(exact)
        step = 2 ** np.floor(np.log2(np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]) / 2))
        ticks = exact / step
        knots = step * np.r_[np.floor(ticks[0]), np.round(ticks[1:-1]), np.ceil(ticks[-1])]
        return cls(tuple(knots.tolist()))

    @property
    def size(self) -> int:
        return len(self.knots)

    @property
    def roughness(self) -> Array:
        """Each function's penalty. The inverses sum to 1: a mean prior variance at the knots."""
        return self._functions[1]

    def columns(self, x: Array) -> Array:
        knots, rows = np.array(self.knots), np.arange(len(x))
        at = np.clip(np.searchsorted(knots, x) - 1, 0, self.size - 2)
        gap, weights = np.diff(knots)[at], np.zeros((len(x), 2 * self.size))
        for knot, distance in (at, knots[at + 1] - x), (at + 1, x - knots[at]):
            weights[rows, knot] = distance / gap
            cubic = np.maximum(distance, 0)
            weights[rows, self.size + knot] = (cubic * cubic * cubic / gap - gap * distance) / 6
        return np.asarray(weights @ self._functions[0])

    @functools.cached_property
    def _functions(self) -> tuple[Array, Array]:
        """Their values at the knots above their second derivatives there, and their penalties."""
        knots, size = np.array(self.knots), self.size
        gaps = np.diff(knots)
        # With second derivatives c, the penalty is c'Gc, and Gc are the changes of slope.
        beside = np.diag(gaps[1:-1] / 6, 1)
        root = np.linalg.cholesky(np.diag((gaps[:-1] + gaps[1:]) / 3) + beside + beside.T)
        zero = np.zeros((1, size - 2))
        slopes = np.vstack([zero, root.cumsum(axis=0)])
        values = np.vstack([zero, (gaps[:, None] * slopes).cumsum(axis=0)])
        lines = np.column_stack([np.ones(size), (knots - knots.mean()) / knots.std()])
        values -= lines @ (lines.T @ values) / size
        left, spreads, right = np.linalg.svd(values, full_matrices=False)
        # A saved fit needs the same signs from any LAPACK.
        signs = np.where(np.sqrt(np.arange(size)) ** 3 @ left < 0, -1, 1)
        spreads = np.maximum(spreads, _LEAST_SPREAD * spreads[0])
        rotation = right.T * signs * np.sqrt(size) / spreads
        curvatures = np.pad(np.linalg.solve(root.T, rotation), ((1, 1), (2, 0)))
        table = np.vstack([np.hstack([lines, values @ rotation]), curvatures])
        return table, np.r_[0, 0, (spreads**2).sum() / spreads**2]


@dataclass(frozen=True)
class Cyclic:
    """Periodic functions. The eigenfunctions of their penalty are the harmonics."""

    period: float
    harmonics: int
    free = 1

    @property
    def size(self) -> int:
        return 2 * self.harmonics + 1

    @property
    def roughness(self) -> Array:
        penalties = np.repeat(np.arange(1.0, self.harmonics + 1), 2) ** 4
        return np.r_[0, penalties * (1 / penalties).sum()]

    def columns(self, x: Array) -> Array:
        angles = np.outer(x, 2 * np.pi / self.period * np.arange(1, self.harmonics + 1))
        waves = np.sqrt(2) * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        return np.hstack([np.ones((len(x), 1)), waves.reshape(len(x), self.size - 1)])


Margin = Natural | Cyclic


@dataclass(frozen=True)
class SplineBasis:
    """All products of one function from each margin, with the unpenalised ones first."""

    margins: tuple[Margin, ...]

    @property
    def free(self) -> int:
        return math.prod(margin.free for margin in self.margins)

    @property
    def size(self) -> int:
        return math.prod(margin.size for margin in self.margins)

    @functools.cached_property
    def members(self) -> Array:
        """For each margin, which of its functions is in each product."""
        every = np.indices([margin.size for margin in self.margins]).reshape(len(self.margins), -1)
        penalised = ([margin.free for margin in self.margins] <= every.T).any(axis=1)
        return np.asarray(every[:, np.argsort(penalised, kind="stable")])

    def columns(self, x: Array) -> Array:
        parts = [margin.columns(own) for margin, own in zip(self.margins, x.T, strict=True)]
        if len(parts) == 1:
            return parts[0]
        factors = (part[:, at] for part, at in zip(parts, self.members, strict=True))
        return np.asarray(functools.reduce(np.multiply, factors))

    def spreads(self, scales: Tensor) -> Tensor:
        """The penalised coefficients' prior sds, from a last axis of a scale for each margin."""
        pairs = zip(self.margins, self.members[:, self.free :], strict=True)
        roughness = np.array([margin.roughness[at] for margin, at in pairs])
        if len(roughness) == 1:
            return scales * roughness[0] ** -0.5
        return (scales**-2 @ roughness) ** -0.5

    def trial_spreads(self) -> Iterator[Array]:
        """Equal scales, and each margin in turn far smoother than the rest."""
        count = len(self.margins)
        for scales in [np.ones(count), *(1 - 0.9 * np.eye(count) if count > 1 else ())]:
            yield np.asarray(self.spreads(scales))
