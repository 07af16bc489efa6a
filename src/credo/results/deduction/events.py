"""The probability that a function of two scalars is positive."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from credo.distributions import Distribution
from credo.engines.quadrature import FreeDensity
from credo.graph import Array, Node, evaluate_batch
from credo.numerics import Surface
from credo.numerics.roots import crossing
from credo.results.marginals.analytic import Analytic

Gap = Callable[[Array, Array], Array]
_LEVELS = np.concatenate([[1e-12, 1e-6], np.linspace(0.001, 0.999, 99), [1 - 1e-6, 1 - 1e-12]])


def between_independent(gap: Node, laws: dict[Node, Distribution]) -> float | None:
    """P(gap > 0), for a function of two independent scalars, at least one of them continuous."""
    sources = {node: Analytic(law, ()) for node, law in laws.items()}
    (a, first), (b, second) = sorted(sources.items(), key=lambda item: not item[1].discrete)

    def function(x: Array, y: Array) -> Array:
        return evaluate_batch([gap], {a: x, b: y}, len(x))[0]

    if second.discrete or not _is_monotone(
        function, first.quantile(_LEVELS), second.quantile(_LEVELS)
    ):
        return None
    low, high = second.quantile(np.array([1e-15, 1 - 1e-15]))
    return first.expect(lambda x: _given(function, x, low, high, second.cdf), low)


def on_surface(gap: Node, surface: Surface, density: FreeDensity) -> float | None:
    """P(gap > 0), for a function of the two scalars of a quadrature."""

    def function(u: Array, v: Array) -> Array:
        return evaluate_batch([gap], density.values(np.column_stack([u, v])), len(u))[0]

    def given(x: Array) -> Array:
        u, back = np.unique(first.scale.free(x), return_inverse=True)
        chance, usable = np.zeros(len(u)), first.log_free_density(u) > -60
        if usable.any():
            lines = surface.conditionals(density, u[usable])
            rows, (low, high) = np.arange(usable.sum()), lines.ends.T
            chance[usable] = _given(function, u[usable], low, high, lambda v: lines.cdf(rows, v))
        return np.nan_to_num(chance)[back]

    first, zero = surface.marginals[0], np.zeros(len(_LEVELS), int)
    spans = [curve.line.quantile(zero, _LEVELS) for curve in surface.marginals]
    return first.expect(given) if _is_monotone(function, *spans) else None


def _is_monotone(gap: Gap, x: Array, y: Array) -> bool:
    """Whether it only rises or only falls with y, at each x, so that it has one root at most."""
    values = gap(np.repeat(x, len(y)), np.tile(y, len(x))).reshape(len(x), len(y))
    steps = np.diff(values, axis=1)
    # Where it stays at zero, > and >= differ.
    stuck = np.any((steps == 0) & (values[:, 1:] == 0) & (np.diff(y) > 0))
    return bool(np.all(np.all(steps >= 0, axis=1) | np.all(steps <= 0, axis=1)) and not stuck)


def _given(gap: Gap, x: Array, low: Array, high: Array, cdf: Callable[[Array], Array]) -> Array:
    low, high = low + np.zeros(len(x)), high + np.zeros(len(x))
    below = cdf(crossing(lambda y: gap(x, y), low, high, 1e-20))
    starts, stops = gap(x, low) > 0, gap(x, high) > 0
    return np.where(starts == stops, starts, np.where(starts, below, 1 - below))
