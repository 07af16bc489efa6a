"""Laws that have no closed form, but give their answers without Monte Carlo error."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from credo.distributions.abilities import PicksEntries
from credo.distributions.base import Distribution
from credo.distributions.numerical.inversion import ends, first_whole_number
from credo.distributions.numerical.members import pick
from credo.distributions.supports import Interval, Real
from credo.graph import Array, Shape, evaluate, plain
from credo.numerics import Curve, Grid
from credo.numerics.roots import crossing

_SKETCH = 256


class Numerical(Distribution, PicksEntries):
    """A law that answers with numbers only, so it cannot be part of a model."""

    def __repr__(self) -> str:
        return f"{self.family}(shape={plain(self.shape)})"

    def pick(self, positions: Array) -> Distribution:
        return Stacked((self,) * positions.size, positions.shape) if positions.ndim else self

    def expect(self, function: Callable[[Array], Array], kink: float) -> float | None:
        """The mean of a function that may bend at `kink`, if it has a better way than its pdf."""
        return None


class Tabulated(Numerical):
    """The law of one number, from quadrature."""

    curve: Curve

    @property
    def support(self) -> Interval:
        return Interval(*self.curve.bounds)

    def mean(self) -> Array | float:
        return self.curve.mean()

    def var(self) -> Array | float:
        return self.curve.var()

    def std(self) -> Array | float:
        return self.curve.std()

    def mode(self) -> Array | float:
        return self.curve.mode()

    def quantile(self, q: ArrayLike) -> Array:
        return self.curve.quantile(np.asarray(q))

    def cdf(self, x: ArrayLike) -> Array:
        return self.curve.cdf(np.asarray(x))

    def pdf(self, x: ArrayLike) -> Array:
        return np.exp(self.curve.log_density(np.asarray(x)))

    def expect(self, function: Callable[[Array], Array], kink: float) -> float:
        return self.curve.expect(function, np.array([kink]))


class Finite(Numerical):
    """The law of one number that takes some increasing `values`, which need not be whole."""

    values: Real
    masses: Real

    @classmethod
    def of(cls, values: Array, masses: Array) -> Finite:
        distinct, which = np.unique(values[masses > 0], return_inverse=True)
        return cls(1.0 * distinct, np.bincount(which, masses[masses > 0]) / masses.sum())

    @property
    def batch_shape(self) -> Shape:
        return ()

    @property
    def support(self) -> Interval:
        return Interval(discrete=True)

    def points(self) -> tuple[Array, Array]:
        return self.values, self.masses

    def mean(self) -> Array | float:
        return np.dot(self.values, self.masses)

    def var(self) -> Array | float:
        return np.dot((self.values - self.mean()) ** 2, self.masses)

    def mode(self) -> Array | float:
        return self.points()[0][np.argmax(self.masses)]

    def quantile(self, q: ArrayLike) -> Array:
        return self.points()[0][np.searchsorted(np.cumsum(self.masses)[:-1], np.asarray(q) - 1e-15)]

    def cdf(self, x: ArrayLike) -> Array:
        return np.append(0, np.cumsum(self.masses))[np.searchsorted(self.values, x, "right")]

    def pdf(self, x: ArrayLike) -> Array:
        return np.dot(np.asarray(x)[..., None] == self.values, self.masses)


class Stacked(Numerical):
    """An array of `size`, each of whose entries has its own law."""

    parts: Sequence[Distribution]
    size: tuple[int, ...]

    @property
    def batch_shape(self) -> Shape:
        return self.size

    @property
    def support(self) -> Interval:
        low, high = np.array([ends(part) for part in self.parts]).T.reshape(2, *self.size)
        return Interval(low, high, discrete=all(part.support.discrete for part in self.parts))

    def pick(self, positions: Array) -> Distribution:
        parts = tuple(self.parts[at] for at in positions.flat)
        return Stacked(parts, positions.shape) if positions.ndim else parts[0]

    def _each(self, method: str) -> Array:
        return np.reshape([getattr(part, method)() for part in self.parts], self.size)

    def _at(self, method: str, x: Array) -> Array:
        x, which = np.broadcast_arrays(x, np.arange(len(self.parts)).reshape(self.size))
        out = np.empty(x.shape)
        for at, part in enumerate(self.parts):
            out[which == at] = getattr(part, method)(x[which == at])
        return out

    mean = functools.partialmethod(_each, "mean")
    var = functools.partialmethod(_each, "var")
    std = functools.partialmethod(_each, "std")
    mode = functools.partialmethod(_each, "mode")
    quantile = functools.partialmethod(_at, "quantile")
    cdf = functools.partialmethod(_at, "cdf")
    pdf = functools.partialmethod(_at, "pdf")


class Blend(Numerical):
    """A mixture over the last batch axis of `component`, with a vector of `weights`.

    `tails` are those of a quadrature grid, which tell when a moment is infinite.
    """

    weights: Real
    component: Distribution
    tails: tuple[Any, ...] = ()

    @property
    def batch_shape(self) -> Shape:
        return self.component.batch_shape[:-1]

    @property
    def _known(self) -> tuple[Grid, Distribution]:
        return Grid(evaluate(self.arguments["weights"]), self.tails), self.component.at()

    @property
    def _full_shape(self) -> Shape:
        return plain((*self.batch_shape, self.arguments["weights"].size))

    @property
    def support(self) -> Interval:
        low, high = (np.broadcast_to(end, self._full_shape) for end in ends(self.component))
        return Interval(low.min(-1), high.max(-1), discrete=self.component.support.discrete)

    def pick(self, positions: Array) -> Distribution:
        count = self._full_shape[-1]
        chosen = pick(
            self.component, self._full_shape, positions[..., None] * count + np.arange(count)
        )
        return Blend(self.arguments["weights"], chosen, self.tails)

    def _across(self, spread: str) -> tuple[Grid, Array, Array]:
        """The grid, and at each of its points the mean and the variance or standard deviation."""
        grid, component = self._known
        means, spreads = (
            np.where(grid.weights > 0, np.broadcast_to(moment, self._full_shape), 0.0)
            for moment in (component.mean(), getattr(component, spread)())
        )
        return grid, means, spreads

    def mean(self) -> Array | float:
        return Grid.moments(*self._across("var"))[0][()]

    def var(self) -> Array | float:
        return Grid.moments(*self._across("var"))[1][()]

    def std(self) -> Array | float:
        return Grid.std(*self._across("std"))[()]

    def _heavy(self) -> tuple[Array, Distribution]:
        """Without the parts that are too light to change a probability."""
        grid, component = self._known
        kept = np.flatnonzero(grid.weights > 1e-15)
        weights = grid.weights[kept]
        return weights / weights.sum(), _parts(component, self._full_shape, kept)

    def _mixed(self, method: str, x: ArrayLike) -> Array:
        weights, component = self._heavy()
        x = np.asarray(x, float)
        if x.ndim <= len(self.batch_shape):
            return getattr(component, method)(x[..., None]) @ weights
        pieces = min(len(x), 1 + x.size * len(weights) // 2**21)  # Bounds the memory.
        parts = np.array_split(x[..., None], max(pieces, 1))
        return np.concatenate([getattr(component, method)(part) @ weights for part in parts])

    def cdf(self, x: ArrayLike) -> Array:
        return np.minimum(self._mixed("cdf", x), 1.0)

    def pdf(self, x: ArrayLike) -> Array:
        return self._mixed("pdf", x)

    def quantile(self, q: ArrayLike) -> Array:
        weights, component = self._heavy()
        q, support = np.asarray(q, float), self.support
        inside = np.clip(q, 1e-300, 1 - 1e-15)
        reached = inside * (1 - 1e-14) if support.discrete else inside

        def excess(x: Array) -> Array:
            return component.cdf(x[..., None]) @ weights - reached

        def with_ends(x: Array) -> Array:
            return np.where(q <= 0, support.lower, np.where(q >= 1, support.upper, x))[()]

        if support.discrete:
            return with_ends(first_whole_number(excess, self, inside))
        if len(weights) > 10 * _SKETCH:
            # A sketch of a large mixture usually gives a far tighter bracket, for little work.
            some = np.searchsorted(np.cumsum(weights), (np.arange(_SKETCH) + 0.5) / _SKETCH)
            shape = (*self.batch_shape, len(weights))
            sketch = Blend(np.full(_SKETCH, 1 / _SKETCH), _parts(component, shape, some))
            margin = 0.2 * np.minimum(inside, 1 - inside)
            x = crossing(
                excess, sketch.quantile(inside - margin), sketch.quantile(inside + margin), 1e-7
            )
            if np.all(abs(excess(np.asarray(x))) < 1e-6 * margin):
                return x

        def bracket(level: Array) -> Array:
            """The mixture's CDF is at most twice `level` here, and likewise for the other tail."""
            points = component.quantile(level[..., None])
            order = np.argsort(points, axis=-1)
            rank = (np.cumsum(weights[order], axis=-1) < level[..., None]).sum(-1, keepdims=True)
            at = np.take_along_axis(order, rank.clip(max=len(weights) - 1), -1)
            return np.take_along_axis(points, at, -1)[..., 0]

        return with_ends(crossing(excess, bracket(inside / 2), bracket((1 + inside) / 2)))


def _parts(component: Distribution, shape: Shape, which: Array) -> Distribution:
    """Some positions along the last axis of `shape`, for every entry."""
    starts = np.arange(0, int(np.prod(shape)), shape[-1]).reshape(*plain(shape[:-1]), 1)
    return pick(component, shape, starts + which)
