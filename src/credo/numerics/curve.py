"""The distribution of one number, tabulated from its unnormalised log density."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from credo.errors import ImproperPosteriorError
from credo.numerics.grid import Grid, Tail
from credo.numerics.integration import search
from credo.numerics.lines import LEAST_RATE, Lines, fails_to_decay
from credo.numerics.panels import ORDER, Effort, horner, nodes_of, roughness, rule, split
from credo.numerics.roots import Array, lowest
from credo.numerics.scale import RoundedScale, Scale

Function = Callable[[Array], Array]
THOROUGH = Effort(tolerance=1e-8, depth=700.0, most_peaks=256, most_panels=20_000, moments=True)
_FOR_A_MEAN = Effort(tolerance=1e-9, depth=45.0, most_peaks=256, most_panels=2000)


class Diverges(ImproperPosteriorError):
    """The integral is infinite: the mass does not decay as argument `axis` goes to `limits`."""

    def __init__(self, limits: tuple[float, ...], axis: int = 0) -> None:
        self.limits, self.axis = limits, axis
        super().__init__(f"The density cannot be integrated towards {self.direction}.")

    @property
    def direction(self) -> str:
        words = {math.inf: "+infinity", -math.inf: "-infinity"}
        return " or ".join(words.get(limit, f"{limit:.15g}") for limit in self.limits)

    @classmethod
    def of(cls, lines: Lines, axis: int = 0) -> Diverges:
        sides = fails_to_decay(lines.rate, lines.drift).any(axis=0)
        return cls(tuple(np.array([lines.scale.lower, lines.scale.upper])[sides].tolist()), axis)


@dataclass(frozen=True, eq=False)
class Curve:
    """A tabulated distribution. Its methods take and give values, not free coordinates."""

    line: Lines

    @property
    def scale(self) -> Scale:
        return self.line.scale

    @property
    def log_integral(self) -> float:
        """-inf if no point of positive density was found."""
        return float(self.line.log_integral[0])

    @property
    def error(self) -> float:
        """An estimate of the error of `log_integral`, and of the CDF."""
        return float(self.line.error[0])

    @functools.cached_property
    def nodes(self) -> Array:
        """The free coordinates at which the density was evaluated, in order."""
        return nodes_of(self.line.panels.low, self.line.panels.high).ravel()

    @functools.cached_property
    def bounds(self) -> tuple[float, float]:
        """The ends of the support: the scale's, unless the density jumps to zero before them."""
        logs = self.line.panels.logs.ravel() - self.log_integral
        alive = np.flatnonzero(logs > -np.inf)
        ends = [self.scale.lower, self.scale.upper]
        for side, (at, outside) in enumerate([(alive[0], -1), (alive[-1], 1)]):
            if 0 <= at + outside < len(logs) and logs[at] > -100:
                ends[side] = float(self.scale.value(self.nodes[at]))
        return ends[0], ends[1]

    @np.errstate(all="ignore")
    def grid(self, parts: Array | None = None) -> tuple[Array, Grid]:
        """Free coordinates and their weights, with each panel cut into `parts` if given."""
        line, panels = self.line, self.line.panels
        if parts is None:
            u, weights = self.nodes, (line.heights * rule().weights).ravel()
        else:
            _, low, high = split(panels.low, panels.high, parts)
            u = nodes_of(low, high).ravel()
            weights = np.outer((high - low) / 2, rule().weights).ravel()
            weights *= np.exp(np.fmax(self.log_free_density(u), -np.inf))
        tails = []
        for side, end in enumerate((0, len(u) - 1)):
            if line.rate[0, side] > 0:
                distances = self.scale.distance(u, line.origin[0])
                inward = np.arange(len(u))[:: 1 - 2 * side]
                inner = int(inward[np.argmax(distances[inward] < distances[end] - 1)]) or 1
                mass, doubt = line.beyond[0, side], 10 * LEAST_RATE + 3 * line.drift[0, side]
                span = distances[end] - distances[inner]
                tails.append(Tail(end, inner, span, mass, line.rate[0, side], doubt))
                weights[end] += mass
        return u, Grid(weights / weights.sum(), tuple(tails))

    @functools.cached_property
    def _moments(self) -> tuple[Array, Array]:
        u, grid = self.grid()
        with np.errstate(over="ignore"):
            return grid.moments(self.scale.value(u))

    def mean(self) -> float:
        return float(self._moments[0])

    def var(self) -> float:
        return float(self._moments[1])

    @np.errstate(all="ignore")
    def std(self) -> float:
        if 1e-290 < self.var() < math.inf:
            return math.sqrt(self.var())
        u, grid = self.grid()
        return float(grid.std(self.scale.value(u)))

    def cdf(self, x: Array) -> Array:
        u = self.scale.free(np.asarray(x, float))
        return self.line.cdf(np.zeros(np.shape(u), int), u)[()]

    @np.errstate(over="ignore")
    def quantile(self, q: ArrayLike) -> Array:
        q = np.asarray(q, float)
        x = self.scale.value(self.line.quantile(np.zeros(q.size, int), q.ravel())).reshape(q.shape)
        low, high = self.bounds
        return np.where(q <= 0, low, np.where(q >= 1, high, np.clip(x, low, high)))[()]

    @functools.cached_property
    def _interpolant(self) -> tuple[Array, Array, Array, Array]:
        """Normalised logs; whether a polynomial fits them, or else the density; its powers."""
        panels = self.line.panels
        logs = panels.logs - self.log_integral
        in_logs = roughness(logs) < np.maximum(panels.error, 1e-9).clip(max=1e-3)
        top = logs.max(axis=1, keepdims=True)
        fitted = np.where(in_logs[:, None], logs - top, np.exp(logs - top))
        return logs, in_logs, in_logs | (panels.error < 1e-4), (fitted @ rule().to_powers).T

    @np.errstate(all="ignore")
    def log_free_density(self, u: Array) -> Array:
        """The log density of the free coordinate. NaN where it was too faint to tabulate."""
        line, nodes, row = self.line, rule().nodes, np.zeros(np.shape(u), int)
        logs, in_logs, smooth, powers = self._interpolant
        at, t = line.locate(row, u)
        fitted = horner(powers[:, at], t)[0]
        fitted = logs.max(axis=1)[at] + np.where(in_logs[at], fitted, np.log(fitted.clip(0)))
        gap = np.clip(np.searchsorted(nodes, t) - 1, 0, ORDER - 2)
        share = (t - nodes[gap]) / (nodes[gap + 1] - nodes[gap])
        straight = (1 - share) * logs[at, gap] + share * logs[at, gap + 1]
        value = np.fmax(np.where(smooth[at], fitted, straight), -np.inf)
        for side, end in enumerate((logs[0, 0], logs[-1, -1])):
            decay = line.tail_decay(row, u, side)
            decay = decay if self.scale.logarithmic else decay * (1 + 1 / line.rate[0, side])
            outside = u > line.ends[0, 1] if side else u < line.ends[0, 0]
            value = np.where(outside, end + decay if end > -np.inf else end, value)
        return value

    @np.errstate(all="ignore")
    def log_density(self, x: Array) -> Array:
        x = np.asarray(x, float)
        u = self.scale.free(x)
        for side, bound in enumerate((self.scale.lower, self.scale.upper)):
            if math.isfinite(bound) and abs(self.line.rate[0, side] - 1) < 1e-5:
                u = np.where(x == bound, self.line.ends[0, side], u)  # It has a finite limit.
        value = np.fmax(self.log_free_density(u) - self.scale.log_slope(u), -np.inf)
        value = np.where(np.isin(x, self._poles), np.inf, value)
        return np.where(np.isnan(x), np.nan, value)[()]

    @property
    def _poles(self) -> list[float]:
        """The bounds at which the density is unbounded."""
        bounds = zip((self.scale.lower, self.scale.upper), self.line.rate[0], strict=True)
        return [bound for bound, rate in bounds if math.isfinite(bound) and rate <= 1 - 1e-5]

    @np.errstate(all="ignore")
    def mode(self) -> float:
        if self._poles:
            return self._poles[int(len(self._poles) > 1 and np.diff(self.line.rate[0])[0] < 0)]
        u, at = np.unique(self.nodes, return_index=True)
        logs = self.line.panels.logs.ravel()[at] - self.scale.log_slope(u)
        alive = np.flatnonzero(logs > -np.inf)
        noise = 1e-11 + 1e-14 * abs(logs.max()) + 0.01 * self.error
        for bound, end in zip(self.bounds, alive[[0, -1]], strict=True):
            # Very near a bound, rounding can lift a level density by more than the usual noise.
            near = abs(self.scale.value(u[logs.argmax()]) - bound) < 1e-8 * abs(
                self.quantile(0.5) - bound
            )
            if math.isfinite(bound) and logs[end] >= logs.max() - (1e-3 if near else noise):
                return bound

        def depth(points: Array) -> Array:
            return self.scale.log_slope(points) - self.log_free_density(points)

        def top_near(at: int) -> float:
            x, f = u[max(at - 2, 0) : at + 3], logs[max(at - 2, 0) : at + 3]
            if len(x) == 5 and x[4] - x[0] < 1e-3 * self.line.width[0]:
                # Nodes crowd like this at a corner, which lies where the two sides' lines meet.
                rise, _, _, fall = np.diff(f) / np.diff(x)
                corner = x[1] + (f[3] - f[1] - fall * (x[3] - x[1])) / (rise - fall)
                return corner if x[1] < corner < x[3] else u[at]
            return lowest(depth, u[at - 1 : at + 2])

        middle = logs[1:-1]
        local = np.flatnonzero((middle >= logs[:-2]) & (middle >= logs[2:]) & (middle > -np.inf))
        local = local[np.argsort(-middle[local])[:4]]
        local = local[middle[local] > logs.max() - 1]
        tops = np.array([top_near(at + 1) for at in local] or [u[logs.argmax()]])
        return float(self.scale.value(tops[np.argmin(depth(tops))]))

    def expect(self, function: Function, hints: ArrayLike = ()) -> float:
        """The mean of a function of the value. `hints` are values at which it bends or jumps."""
        some = self.nodes[:: 1 + len(self.nodes) // 200]
        edges = np.concatenate([some, self.nodes[-1:], self.scale.free(np.asarray(hints, float))])
        return expectation(function, self.log_free_density, self.scale, edges)


def tabulate_free(
    log_f: Function,
    scale: Scale,
    hints: ArrayLike = (),
    effort: Effort = THOROUGH,
    step: float = 0.5,
) -> Curve:
    """Like `tabulate`, from the log density of the free coordinate and hints in it."""

    def on_rows(_: Array, u: Array) -> Array:
        return np.reshape(log_f(u.ravel()), u.shape) if u.size else u

    lines = search(on_rows, 1, scale, np.asarray(hints, float), effort, step)
    if lines.log_integral[0] == np.inf:
        raise Diverges.of(lines)
    return Curve(lines)


def tabulate(
    log_f: Function, lower: float = -math.inf, upper: float = math.inf, hints: ArrayLike = ()
) -> Curve:
    """The distribution whose density is proportional to `exp(log_f(x))`, for flat arrays x.

    `hints` are values near which mass may lie. NaN counts as no mass.
    """
    scale = RoundedScale(float(lower), float(upper))

    def free_density(u: Array) -> Array:
        return np.fmax(log_f(scale.value(u)), -np.inf) + scale.log_slope(u)

    return tabulate_free(free_density, scale, scale.free(np.ravel(hints).astype(float)))


@np.errstate(all="ignore")
def expectation(function: Function, log_density: Function, scale: Scale, hints: Array) -> float:
    """The mean of a function of the value, from the normalised density of the free coordinate.

    It is infinite if the integral diverges, and NaN if it does so both ways or is undefined.
    """
    hints = np.unique(hints[np.isfinite(hints)])
    logs, values = log_density(hints), function(scale.value(hints))
    bulk = abs(values[logs > np.nanmax(logs) - 10])
    if np.isnan(bulk).any():
        return math.nan
    # The positive and negative parts both get a floor, which cancels. It makes each search cover
    # all of the density, including intervals where the function has that sign between the hints.
    floor = 1e-4 * np.median(bulk[bulk < np.inf]) or 1e-12 * (bulk.max() or 1.0)

    def parts(row: Array, u: Array) -> Array:
        if not u.size:
            return u
        logs = np.reshape(log_density(u.ravel()), u.shape)
        values = np.reshape(function(scale.value(u).ravel()), u.shape)
        part = np.log(np.maximum((1 - 2 * row) * values, 0.0) + floor)
        return np.where(logs == -np.inf, -np.inf, part + logs)

    lines = search(parts, 2, RoundedScale(scale.lower, scale.upper), hints, _FOR_A_MEAN, 1.0)
    # A part that refining cannot settle has a pole that is not integrable.
    positive, negative = np.where(lines.error > 1e-3, np.inf, np.exp(lines.log_integral))
    return float(positive - negative)
