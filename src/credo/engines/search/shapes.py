"""The shape and mass of a mode, which may be kinked, flat in places, or a slab with no top."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from credo.engines.optimise.modes import Endpoint, Mode, log_volume
from credo.engines.variational.density import Estimator
from credo.engines.variational.gaussian import Gaussian, times_factor, times_transpose
from credo.graph import Array
from credo.numerics.hessian import diagonal_scale, negative_hessian, resolution

#: The most coordinates for which a mode's Hessian is taken.
DENSE_LIMIT = 250
#: Widths are measured where the log density has fallen by about this much: 2 standard deviations.
_FALL, _MOST_PROBES = 2.0, 12
#: A direction with less curvature than this, in conditional standard deviations, is a ridge.
_FLAT = 1e-6
#: A mode is far from Gaussian if its curvature overstates its log volume by this much.
_CURVED = 4.0
_LANCZOS_PROBES, _LANCZOS_STEPS = 4, 16
_SLAB_STEPS, _MOST_CORRELATED = 4, 200


@dataclass(eq=False)
class Peak(Mode):
    """A mode whose factor and mass were checked against the density's own values."""

    #: How much more the log mass would be by curvature alone, as it may be along a curved ridge.
    doubt: float = 0.0
    #: Whether the density is nearly level along some curve, so that runs may end all along it.
    ridge: bool = False

    @property
    def is_curved(self) -> bool:
        return self.doubt > _CURVED

    @functools.cached_property
    def scale(self) -> Array:
        """The marginal standard deviations."""
        assert self.factor is not None
        return Gaussian(self.x, self.factor).scale


def describe(density: Estimator, end: Endpoint, widest: Array, jumps: bool) -> Peak:
    """No direction is taken to be wider than `widest`. In a funnel's neck there is no mass."""
    x, size = end.x, len(end.x)
    if size > DENSE_LIMIT:
        scale = diagonal_scale(lambda at: density(at)[1], x, np.fmin(end.scale, widest))[0]
        scale = np.fmin(scale, widest)
        log_det, error = _log_determinant(density, end, scale)
        log_mass = end.log_density + log_volume(scale) - log_det / 2
        # Laplace's method may err by a little in every coordinate.
        return Peak(x, end.log_density, scale, log_mass, doubt=size / 10 + error, ridge=True)
    guess = np.minimum(np.nan_to_num(end.scale, nan=1.0), widest)
    widths = guess * _lengths(density, end, np.diag(guess), widest / guess)
    axes = np.diag(widths)
    hessian = negative_hessian(lambda at: density(at)[1], x, axes, 0.7 if jumps else 1e-3)
    if jumps:  # The gradient does not see them, but the widths did.
        np.fill_diagonal(hessian, np.maximum(np.diag(hessian), 1))
    curvatures, directions = np.linalg.eigh(hessian)
    axes = axes @ directions
    longest = 1 / np.linalg.norm(axes / widest[:, None], axis=0)
    axes = axes * (lengths := np.minimum(np.abs(curvatures) ** -0.5, longest))
    factor = axes * _lengths(density, end, axes, np.minimum(longest / lengths, 3))
    if not np.isfinite(factor).all() or not resolution(x, factor) < 1e-3:
        return Peak(x, end.log_density, end.scale, -math.inf)
    volume = log_volume(factor)
    doubt = 0.0 if jumps else max(log_volume(axes) - volume, 0.0)
    ridge = not jumps and bool(np.abs(curvatures).min() < _FLAT or doubt > 1)
    return Peak(x, end.log_density, factor, end.log_density + volume, doubt=doubt, ridge=ridge)


def _log_determinant(density: Estimator, end: Endpoint, scale: Array) -> tuple[float, float]:
    """Of minus the Hessian in units of `scale`, with its standard error, by Lanczos quadrature.

    Every mode gets the same probes, so that much of the error cancels between them.
    """
    size = len(scale)
    now = np.random.default_rng(0).choice([-1, 1], (_LANCZOS_PROBES, size)) / math.sqrt(size)
    before, length = np.zeros_like(now), np.zeros(len(now))
    matrices = np.zeros((len(now), _LANCZOS_STEPS + 1, _LANCZOS_STEPS + 1))
    for k in range(_LANCZOS_STEPS):
        change = end.gradient - density(end.x + 1e-3 * scale * now)[1]
        new = np.nan_to_num(1e3 * scale * change, posinf=0, neginf=0) - length[:, None] * before
        matrices[:, k, k] = (new * now).sum(axis=1)
        new -= matrices[:, k, k, None] * now
        matrices[:, k + 1, k] = length = np.linalg.norm(new, axis=1)
        before, now = now, new / np.fmax(length, 1e-300)[:, None]
    curvatures, vectors = np.linalg.eigh(matrices[:, :-1, :-1])
    found = size * (vectors[:, 0] ** 2 * np.log(np.fmax(np.abs(curvatures), _FLAT))).sum(axis=1)
    return float(found.mean()), float(found.std() / math.sqrt(len(found) - 1))


def _lengths(density: Estimator, end: Endpoint, axes: Array, longest: Array) -> Array:
    """The standard deviation along each column of `axes`, in its lengths, by the density's fall.

    A step that falls too much or too little is corrected as a Gaussian's would be, until steps of
    both kinds are known, and then by bisection.
    """
    lengths = np.minimum(longest, 1.0)
    low, high = np.zeros(len(lengths)), np.full(len(lengths), np.inf)
    pending = np.arange(len(lengths))
    for _ in range(_MOST_PROBES):
        now = lengths[pending]
        steps = math.sqrt(2 * _FALL) * (axes[:, pending] * now).T
        sides = np.nan_to_num(density(end.x + np.vstack([steps, -steps]))[0], nan=-np.inf)
        # The mean of the densities, not of their logs, so that a cliff on one side only halves it.
        fall = end.log_density + math.log(2) - np.logaddexp(*sides.reshape(2, -1))
        short = fall < _FALL
        low[pending[short]], high[pending[~short]] = now[short], now[~short]
        done = np.abs(np.log(np.maximum(fall, 1e-9) / _FALL)) < 0.7
        change = np.sqrt(_FALL / np.maximum(fall, 1e-9)).clip(0.02, 50)
        change = np.where(done | short, change, np.minimum(change, 0.2))
        between = np.sqrt(low * high)[pending]
        guess = np.where(done | ~np.isfinite(between) | (between == 0), now * change, between)
        lengths[pending] = np.minimum(guess, longest[pending])
        done |= (lengths[pending] == now) | (high < 1.5 * low)[pending]
        if not len(pending := pending[~done]):
            break
    return lengths


@np.errstate(all="ignore")
def slab_under(
    density: Estimator, q: Gaussian, widths: Array, rng: np.random.Generator
) -> Gaussian | None:
    """The Gaussian that one `widths` times as wide as q settles on, in coordinates that q whitens.

    A slab can hold most of the mass, and yet have no top and be too low to show along any line.
    But far from the spike it is all there is, so a wide Gaussian that is refitted to the gradients
    at its own draws settles on it. None if it shrinks back to q, or leaves the support.
    """
    size = len(widths)
    wide, count = Gaussian(np.zeros(size), widths), slab_draws(size) // _SLAB_STEPS
    for _ in range(_SLAB_STEPS):
        z = wide.place(rng.standard_normal((count, size)))
        values, gradients = density(q.mean + times_factor(q.factor, z))
        usable = np.isfinite(values + gradients.sum(axis=1))
        if usable.sum() < 8:
            return None
        z, gradients = z[usable], times_transpose(q.factor, gradients[usable])
        fit = Gaussian.from_gradients
        fitted = fit(z, gradients, correlated=True) or fit(z, gradients, correlated=False)
        if fitted is None or np.hypot(fitted.mean, fitted.scale).max() < 1.2:
            return None
        wide = fitted
    return wide


def slab_draws(size: int) -> int:
    """The most gradients that `slab_under` takes."""
    return _SLAB_STEPS * (16 + 2 * size * (size <= _MOST_CORRELATED))


def slab_peak(
    density: Estimator, spike: Peak, widths: Array, rng: np.random.Generator
) -> Peak | None:
    """A slab under a spike, if one shows from so many of its widths. Its mass is a lower bound."""
    assert spike.factor is not None
    q = Gaussian.of(spike.x, spike.factor)
    slab = slab_under(density, q, widths, rng)
    if slab is None or slab.log_volume < 3:
        return None
    z = rng.standard_normal((64, len(widths)))
    ratios = density(q.place(slab.place(z)))[0] - slab.log_density(z) + q.log_volume
    factor = q.factor @ slab.with_family(full_rank=True).factor
    log_mass = float(np.median(np.nan_to_num(ratios, nan=-np.inf)))
    return Peak(q.place(slab.mean), log_mass - log_volume(factor), factor, log_mass)
