"""The distribution of two numbers in few evaluations, when it has one smooth peak."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.numerics import surface as nested
from credo.numerics.curve import Curve
from credo.numerics.integration import integrate
from credo.numerics.panels import log_sum_by
from credo.numerics.patch import PairFunction, Patch, fit_patch
from credo.numerics.peaks import find_peaks
from credo.numerics.roots import Array
from credo.numerics.scale import Scale
from credo.numerics.surface import Surface, tabulate_free_pair, thinned


def tabulate_smooth_pair(
    log_f: PairFunction, scales: Sequence[Scale], hints: Sequence[Array], concave: bool
) -> Surface:
    """Like `tabulate_free_pair`, with a polynomial in place of `log_f` around a smooth peak.

    The search for other mass is the same, unless `log_f` is known to be `concave` and so has none.
    """
    patch = fit_patch(log_f, _crossings(hints, 3))
    if patch is None or not (concave or patch.agrees(log_f, *_crossings(hints, 32).T)):
        return tabulate_free_pair(log_f, scales, hints)
    surface = _within(patch, scales)
    if surface and (
        concave or not any(_mass_off_patch(patch, log_f, scales, hints, i) for i in (0, 1))
    ):
        return surface
    hints = [np.append(*pair) for pair in zip(hints, patch.centre, strict=True)]
    surface = tabulate_free_pair(patch.over(log_f), scales, hints)
    return replace(surface, error=surface.error + patch.error, patch=patch)


def _crossings(hints: Sequence[Array], most: int) -> Array:
    lines = [np.append(thinned(each, most), 0.0) for each in hints]
    return np.stack(np.meshgrid(*lines), -1).reshape(-1, 2)


def _within(patch: Patch, scales: Sequence[Scale]) -> Surface | None:
    """The surface of a patch alone, unless the moments of the values reach beyond it."""
    curves, spans = [], [np.linspace(*patch.extent(axis), 41)[1:-1] for axis in (0, 1)]
    for axis, (scale, u) in enumerate(zip(scales, spans, strict=True)):
        if scale.logarithmic and np.ptp(u) > 12:
            return None

        def log_marginal(_: Array, at: Array, axis: int = axis) -> Array:
            return patch.log_marginal(axis, at.ravel(), 40).reshape(at.shape)

        line = integrate(log_marginal, 1, scale, u, nested.OUTER)
        # The ends are the border of the patch, not the start of a power law.
        curves.append(Curve(replace(line, rate=line.rate * np.nan, beyond=0 * line.beyond)))
    gap = abs(curves[0].log_integral - curves[1].log_integral)
    error = patch.error + max(gap, curves[0].error, curves[1].error)
    return Surface((curves[0], curves[1]), error, spans[1], patch, True) if error < 5e-7 else None


@np.errstate(all="ignore")
def _mass_off_patch(
    patch: Patch, log_f: PairFunction, scales: Sequence[Scale], hints: Sequence[Array], axis: int
) -> bool:
    """Whether the nested search, in one order, meets mass off the patch that adds to a moment."""
    patched, heaviest = patch.over(log_f), [-np.inf]

    def watched(outer: Array, inner: Array) -> Array:
        points = (inner, outer) if axis else (outer, inner)
        logs, radius = patched(*points), patch.radius(*points)
        mass = logs - patch.top + 4 * np.log(radius)
        for scale, u, centre in zip(scales, points, patch.centre, strict=True):
            if scale.logarithmic:
                mass += 2 * np.log(np.maximum(abs(scale.value(u) / scale.value(centre)), 1.0))
        heaviest.append(np.fmax.reduce(mass[radius > 1], initial=-np.inf))
        return np.where(logs < np.inf, logs, -np.inf)

    outer, inner = (
        thinned(hints[axis], 2 * nested.FEW_HINTS),
        thinned(hints[1 - axis], nested.FEW_HINTS),
    )
    near = patch.centre[axis] + np.ptp(patch.extent(axis)) * np.linspace(-1, 1, 5)
    across = np.union1d(scales[axis].candidates(outer, nested.OUTER_STEP), near)
    along = scales[1 - axis].candidates(inner, nested.INNER_STEP, nested.INNER_REACH)
    along = np.union1d(along, patch.centre[1 - axis])

    def ridge(_: Array, u: Array) -> Array:
        lines = nested.lines_at(watched, u.ravel())
        values = lines(np.arange(u.size)[:, None], np.broadcast_to(along, (u.size, len(along))))
        peaks = find_peaks(lines, along, values, nested.INNER.most_peaks)
        return log_sum_by(peaks.row, peaks.log_mass, u.size).reshape(u.shape)

    find_peaks(ridge, across, ridge(np.zeros(1), across[None]), nested.OUTER.most_peaks)
    return max(heaviest) > -nested.INNER.depth
