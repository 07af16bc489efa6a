"""The distribution of two numbers, by nested quadrature.

Every line across the surface has its own search and its own panels, so ridges may be narrow,
slanted or curved. It is integrated in both orders: each gives one marginal, and checks the other.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from credo.numerics.curve import Curve, Diverges, tabulate_free
from credo.numerics.integration import integrate
from credo.numerics.lines import Lines
from credo.numerics.panels import ORDER, Effort, LogFunction, nodes_of, rule
from credo.numerics.patch import PairFunction, Patch
from credo.numerics.roots import Array
from credo.numerics.scale import REACH, Scale

OUTER = Effort(tolerance=1e-6, depth=30.0, most_peaks=16, most_panels=400, moments=True)
INNER = Effort(tolerance=1e-6, depth=23.0, most_peaks=12, most_panels=300)
#: How many hints a line takes at first, and the steps between blind candidates across and along it.
FEW_HINTS, OUTER_STEP, INNER_STEP = 16, 2.0, 5.0
INNER_REACH = REACH + 7
_KNOTS = 96


@dataclass(frozen=True, eq=False)
class Surface:
    marginals: tuple[Curve, Curve]
    #: An estimate of the error of `log_integral`.
    error: float
    #: Where each line along the second coordinate starts its search.
    candidates: Array
    #: What stands in for the density around its peak, and whether all the mass is there.
    patch: Patch | None = None
    confined: bool = False

    @property
    def log_integral(self) -> float:
        return self.marginals[0].log_integral

    def _cheapest(self, log_f: PairFunction) -> PairFunction:
        if self.patch is None:
            return log_f
        return self.patch if self.confined else self.patch.over(log_f)

    def conditionals(self, log_f: PairFunction, first: Array) -> Lines:
        """The second free coordinate, given each of some values of the first."""
        return _across(self._cheapest(log_f), first, self.marginals[1].scale, self.candidates)

    def grid(self, log_f: PairFunction) -> tuple[Array, Array]:
        """Rows of free coordinates, line by line, and weights that sum to 1."""
        first, outer = self.marginals[0].grid()
        alive = outer.weights > 0
        lines = self.conditionals(log_f, first[alive])
        panels = lines.panels
        weights = outer.weights[alive][panels.row, None] * lines.heights * rule().weights
        weights = np.nan_to_num(weights.ravel(), posinf=0.0)
        points = (
            np.repeat(first[alive][panels.row], ORDER),
            nodes_of(panels.low, panels.high).ravel(),
        )
        return np.column_stack(points), weights / weights.sum()

    @np.errstate(all="ignore")
    def draw(self, log_f: PairFunction, rng: np.random.Generator, size: int) -> Array:
        """Independent rows of free coordinates, by inverting a marginal and a conditional CDF.

        Conditional quantiles are interpolated between lines wherever that is seen to be accurate.
        """
        knots = [math.erfc(z) / 2 for z in np.linspace(3, -3, _KNOTS)]
        levels, level = np.append(knots, rng.random(size)), rng.random(size)
        found = self.marginals[0].line.quantile(np.zeros(len(levels), int), levels, 1e-4)
        nodes, first = found[:_KNOTS], found[_KNOTS:]
        rows = np.clip(np.searchsorted(nodes, first) - 2, 0, _KNOTS - 4) + np.arange(4)[:, None]
        lines = self.conditionals(log_f, nodes)
        found = lines.quantile(rows.ravel(), np.tile(level, 4), 1e-2).reshape(4, size)
        found[~np.isfinite(lines.log_integral[rows])] = np.nan
        at = nodes[rows] - first
        for k in range(1, 4):  # Neville's scheme: the last step's change estimates the error.
            previous = found[0]
            found = (at[k:] * found[:-1] - at[:-k] * found[1:]) / (at[k:] - at[:-k])
        second = found[0]
        trusted = abs(second - previous) < 0.02 * lines.width[rows].min(axis=0)
        trusted &= (first >= nodes[0]) & (first <= nodes[-1])
        again = np.flatnonzero(~(trusted & (self._cheapest(log_f)(first, second) > -np.inf)))
        if len(again):
            lines = self.conditionals(log_f, first[again])
            exact = lines.quantile(np.arange(len(again)), level[again])
            second[again] = np.where(np.isfinite(lines.log_integral), exact, second[again])
        return np.column_stack([first, second])


def lines_at(log_f: PairFunction, first: Array) -> LogFunction:
    def on_rows(row: Array, u: Array) -> Array:
        fixed = np.broadcast_to(first[row], u.shape).ravel()
        return np.reshape(log_f(fixed, u.ravel()), u.shape) if u.size else u

    return on_rows


def _across(
    log_f: PairFunction, first: Array, scale: Scale, candidates: Array, rival: float | None = None
) -> Lines:
    return integrate(lines_at(log_f, first), len(first), scale, candidates, INNER, rival)


def _marginal(
    log_f: PairFunction, axis: int, scales: Sequence[Scale], hints: Array, candidates: Array
) -> tuple[Curve, float, Array]:
    """One coordinate's marginal, its error, and values of the other that cover its mass."""
    oriented = (lambda a, b: log_f(b, a)) if axis else log_f
    seen: list[tuple[Array, Lines]] = []

    def log_marginal(u: Array) -> Array:
        totals = np.concatenate([[-np.inf], *(lines.log_integral for _, lines in seen)])
        lines = _across(oriented, u, scales[1 - axis], candidates, totals[totals < np.inf].max())
        seen.append((u, lines))
        # Where a line is narrower than the floats resolve, its integral is unknown.
        unknown = (lines.error > 0.01) & (abs(lines.log_integral) < 1e6)
        return np.where(unknown, np.nan, lines.log_integral)

    try:
        curve = tabulate_free(log_marginal, scales[axis], hints, OUTER, OUTER_STEP)
    except Diverges as tail:
        raise Diverges(tail.limits, axis) from None
    if curve.log_integral == -math.inf:
        if np.isposinf(seen[0][1].log_integral).any():
            raise Diverges.of(seen[0][1], 1 - axis)
        return curve, math.inf, np.zeros(0)
    tried = np.concatenate([u for u, _ in seen])
    order = np.argsort(tried)
    nodes, grid = curve.grid()
    at = order[np.searchsorted(tried[order], nodes).clip(max=len(order) - 1)]
    errors, centres, widths, totals = (
        np.concatenate([getattr(lines, name) for _, lines in seen])[at]
        for name in ("error", "centre", "width", "log_integral")
    )
    # A line that failed counts as empty, so its neighbours tell how much that may have lost.
    failed = np.convolve((errors > 0.01) | np.isposinf(totals), np.ones(3), "same") > 0
    error = curve.error + grid.weights @ np.where(failed, 1.0, errors)
    typical = np.searchsorted(np.cumsum(grid.weights), np.linspace(0.02, 0.98, 9))
    return curve, float(error), centres[typical] + widths[typical] * np.resize([-1, 0, 1], 9)


def thinned(hints: Array, most: int) -> Array:
    hints = np.unique(hints[np.isfinite(hints)])
    return hints[np.linspace(0, len(hints) - 1, min(most, len(hints))).round().astype(int)]


def tabulate_free_pair(
    log_f: PairFunction, scales: Sequence[Scale], hints: Sequence[ArrayLike] = ((), ())
) -> Surface:
    """Like `tabulate_pair`, from the log density of the free coordinates and hints in them."""
    given = [np.asarray(each, float) for each in hints]
    learnt = [np.zeros(0), np.zeros(0)]
    # If the two orders disagree, each searches where the other found mass.
    for most in (FEW_HINTS, 128):
        curves, errors, starts = [], [], []
        for axis in (0, 1):
            outer = np.append(thinned(given[axis], 2 * most), learnt[axis])
            inner = np.append(thinned(given[1 - axis], most), learnt[1 - axis])
            step = INNER_STEP if most == FEW_HINTS else 1.5
            starts.append(scales[1 - axis].candidates(inner, step, INNER_REACH))
            curve, error, learnt[1 - axis] = _marginal(log_f, axis, scales, outer, starts[-1])
            if math.isfinite(error):
                levels = np.linspace(0.02, 0.98, 9)
                learnt[axis] = curve.line.quantile(np.zeros(9, int), levels, 1e-2)
            curves.append(curve)
            errors.append(error)
        gap = abs(curves[0].log_integral - curves[1].log_integral)
        if gap < 1e-6 + 1e-14 * abs(curves[0].log_integral):
            break
    return Surface((curves[0], curves[1]), float(np.nanmax([*errors, gap])), starts[0])


@dataclass(frozen=True, eq=False)
class Bivariate:
    """A surface together with its density, so that it takes and gives values."""

    surface: Surface
    log_f: PairFunction

    @property
    def marginals(self) -> tuple[Curve, Curve]:
        return self.surface.marginals

    @property
    def log_integral(self) -> float:
        return self.surface.log_integral

    @property
    def error(self) -> float:
        return self.surface.error

    def _values(self, points: Array) -> Array:
        pairs = zip(self.marginals, points.T, strict=True)
        return np.column_stack([curve.scale.value(u) for curve, u in pairs])

    def grid(self) -> tuple[Array, Array]:
        points, weights = self.surface.grid(self.log_f)
        return self._values(points), weights

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return self._values(self.surface.draw(self.log_f, rng, size))


def tabulate_pair(
    log_f: PairFunction,
    bounds: Sequence[tuple[float, float]] = ((-math.inf, math.inf),) * 2,
    hints: Sequence[ArrayLike] = ((), ()),
) -> Bivariate:
    """The distribution whose density is proportional to `exp(log_f(a, b))` on a rectangle."""
    a, b = scales = [Scale(float(low), float(high)) for low, high in bounds]

    def free_density(u: Array, v: Array) -> Array:
        return np.fmax(log_f(a.value(u), b.value(v)), -np.inf) + a.log_slope(u) + b.log_slope(v)

    free = [s.free(np.ravel(each).astype(float)) for s, each in zip(scales, hints, strict=True)]
    return Bivariate(tabulate_free_pair(free_density, scales, free), free_density)
