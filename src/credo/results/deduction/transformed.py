"""The law of a function of one scalar whose law is known."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from credo.distributions import Bernoulli, Distribution
from credo.distributions.numerical.inversion import ends
from credo.distributions.numerical.tabulated import Finite, Numerical
from credo.distributions.supports import Interval
from credo.graph import Array, Node, dependents, substitute, walk
from credo.numerics.norms import power_of_two
from credo.numerics.roots import crossing
from credo.results.deduction.function import ScalarFunction
from credo.results.deduction.near_bounds import crowds_a_bound, on_free_scale
from credo.results.marginals.analytic import Analytic

COMPARISONS = ("greater", "greater_equal", "equal", "not_equal")
_STEPS = ("floor", "ceil", "sign", "arctan2", "stop_gradient")
_MOST_TURNS, _UNDERFLOWING = 16, 1e-100


@np.errstate(all="ignore")
def transformed(base: Distribution, function: ScalarFunction) -> Distribution | None:
    """The law of `function` of a value from `base`, if it can be found without sampling."""
    if crowds_a_bound(base) and (free := on_free_scale(base)) is not None:
        law, leaf, value = free
        (node,) = substitute([function.node], {function.leaf: value})
        if (found := _transformed(law, ScalarFunction(node, leaf))) is not None:
            return found
    return _transformed(base, function)


def _transformed(base: Distribution, function: ScalarFunction) -> Distribution | None:
    source, root, leaf = Analytic(base, ()), function.node, function.leaf
    if source.discrete:
        values, masses = source.points()
        return _finite(root, function(values.astype(int) if leaf.kind == "int" else values), masses)
    between = dependents([root], [leaf])
    tests = [node for node in between if node.op.name in COMPARISONS]
    if any(node.op.name in _STEPS for node in between) or any(test.shape for test in tests):
        return None
    grid = source.grid()
    if leaf in walk([root], tests.__contains__):
        has_tests = any(node.kind == "bool" for node in between)
        return None if has_tests else _smooth(source, function, grid)
    cuts = np.zeros(0)
    for test in tests:  # The value depends on nothing else, so it is constant between their roots.
        gap = ScalarFunction(test.args[0] - test.args[1], leaf)
        gaps, turns = gap(grid), gap.slope.zeros(grid)
        # Where a gap is undefined or stays at zero, a test can change with no change of sign.
        level = np.any((gaps[1:] == 0) & (gaps[:-1] == 0))
        if level or np.isnan(gaps).any() or len(turns) > _MOST_TURNS:
            return None
        cuts = np.union1d(cuts, gap.zeros(np.union1d(grid, turns)))
    edges = np.concatenate([grid[:1], cuts, grid[-1:]])
    masses = np.diff(np.concatenate([[0.0], source.cdf(cuts), [1.0]]))
    return _finite(root, function((edges[1:] + edges[:-1]) / 2), masses.clip(0))


def _finite(node: Node, values: Array, masses: Array) -> Distribution | None:
    if node.kind == "bool":
        return Bernoulli(min(values @ masses / masses.sum(), 1.0))
    return Finite.of(values, masses) if np.isfinite(values[masses > 0]).all() else None


def _smooth(source: Analytic, function: ScalarFunction, grid: Array) -> Distribution | None:
    """None unless the function is seen to be strictly monotone between a few turning points."""
    turns = function.slope.zeros(grid)
    values, slopes, levels = function(grid), function.slope(grid), source.cdf(grid)
    masses, usable = np.gradient(levels), np.isfinite(values) & (abs(slopes) > 0)
    # One point may be a turning point itself, and far tails may overflow or saturate.
    flat = ~usable & (np.roll(~usable, 1) | np.roll(~usable, -1))
    for outward in (slice(None), slice(None, None, -1)):
        last = np.argmax(usable[outward])
        if abs(slopes[outward][last]) < _UNDERFLOWING:  # It levels off, but holds no atom.
            flat[outward][:last] = False
    if not usable.any():
        return None
    if len(turns) > _MOST_TURNS or masses[flat].sum() > 1e-9 or np.isnan(values).any():
        return None
    knots = np.union1d(grid[usable], turns)
    cuts = np.concatenate([[0], np.searchsorted(knots, turns), [len(knots) - 1]])
    pieces = []
    for start, stop in zip(cuts, cuts[1:] + 1, strict=False):
        x = knots[start:stop]
        y = function(x)
        rises = np.sign(y[-1] - y[0]) * np.diff(y)
        if y[-1] == y[0] or not np.all(rises >= -1e-13 * abs(y[1:])):
            return None
        pieces.append(np.array([x, y]) if y[-1] > y[0] else np.array([x[::-1], y[::-1]]))
    return Transformed(source, function, tuple(pieces))


class Transformed(Numerical):
    """Each of `pieces` holds points x, and the increasing values of the function at them."""

    source: Analytic
    function: ScalarFunction
    pieces: tuple[Array, ...]

    @functools.cached_property
    def support(self) -> Interval:
        reached = np.concatenate([y[[0, -1]] for _, y in self.pieces])
        with np.errstate(all="ignore"):
            limits = self.function(np.array(ends(self.source.law)))
        if np.isnan(limits).any():
            return Interval()
        return Interval(min(*reached, *limits), max(*reached, *limits))

    def expect(self, function: Callable[[Array], Array], kink: float = 0.0) -> float:
        return self.source.expect(lambda x: function(self.function(x)), self.pieces[0][0, 0])

    @functools.cached_property
    def _mean(self) -> float:
        anchor = float(self.function(self.source.quantile(np.array(0.5))))
        return anchor + self.expect(lambda y: y - anchor)

    def mean(self) -> float:
        return self._mean

    def var(self) -> float:
        return np.square(self.std())

    def std(self) -> float:
        if not np.isfinite(self._mean):
            return np.inf
        unit = power_of_two(np.ptp(self.function(self.source.quantile(np.array([0.1, 0.4, 0.9])))))
        return unit * np.sqrt(self.expect(lambda y: ((y - self._mean) / unit) ** 2))

    def _inverse(self, piece: Array, z: Array) -> Array:
        x, y = piece
        at = np.clip(np.searchsorted(y, z), 1, len(y) - 1)
        return crossing(lambda x: self.function(x) - z, x[at - 1], x[at], 1e-16)

    def cdf(self, x: ArrayLike) -> Array:
        z, below = np.asarray(x, float), self.source.cdf
        total = sum(
            abs(below(self._inverse(piece, z.clip(*piece[1, [0, -1]]))) - below(piece[0, 0]))
            for piece in self.pieces
        )
        knots = np.concatenate([x for x, _ in self.pieces])
        outermost = np.array([knots.min(), knots.max()])
        for value, beyond in zip(
            self.function(outermost), abs(below(outermost) - [0, 1]), strict=True
        ):
            total = total + beyond * (z > value)
        return np.where(z >= max(y[-1] for _, y in self.pieces), 1.0, total)

    def pdf(self, x: ArrayLike) -> Array:
        z, total = np.asarray(x, float), np.zeros(np.shape(x))
        for piece in self.pieces:
            at = self._inverse(piece, z)
            density = self.source.pdf(at) / abs(self.function.slope(at))
            total = total + np.where((z < piece[1, 0]) | (z > piece[1, -1]), 0.0, density)
        return total

    def quantile(self, q: ArrayLike) -> Array:
        q = np.asarray(q, float)
        if len(self.pieces) == 1:
            x = self.pieces[0][0]
            return self.function(self.source.quantile(q if x[-1] > x[0] else 1 - q))
        knots = np.unique(
            np.concatenate([y[[0, *range(1, len(y), 8), -1]] for _, y in self.pieces])
        )
        at = np.clip(np.searchsorted(self.cdf(knots), q), 1, len(knots) - 1)
        z = crossing(lambda z: self.cdf(z) - q, knots[at - 1], knots[at], 1e-15)
        low, high = ends(self)
        return np.where(q <= 0, low, np.where(q >= 1, high, z))
