"""Maximise the ELBO over Gaussians, with no step size to choose.

With the draws held fixed the ELBO is a smooth function that quasi-Newton steps can maximise
(Giordano, Ingram and Broderick, 2024). The draws are then doubled, until fresh ones no longer move
the answer. Every step is taken in coordinates that the current Gaussian whitens, and every test is
in its standard deviations, so neither the parameters' scales nor the density's constant matters.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from credo.engines.optimise.modes import Mode
from credo.engines.variational.density import Density, Estimator
from credo.engines.variational.gaussian import (
    Gaussian,
    matched_draws,
    times_factor,
    times_transpose,
)
from credo.engines.variational.modes import gaussian_at, local_scale
from credo.graph import Array
from credo.numerics.lbfgs import lbfgs

#: The most that fresh draws may move a mean, in standard deviations, or the log of a scale.
_SETTLED = 0.05
#: The most KL divergence by which they may move the whole, unless the misfit itself is larger.
_SETTLED_DIVERGENCE = 0.1
_ROUNDS, _STEPS = 12, 40  # The coordinates are whitened anew after each round of steps.
# In units of `Kernel.work`: what an estimate may cost at first, for a fine tolerance, and at most.
_FIRST_WORK, _COSTLY_WORK, _MOST_WORK = 2e6, 1e8, 4e9
_MOST_PAIRS, _MOST_ENTRIES = 2**14, 2**22


@dataclass(frozen=True, eq=False)
class Ascent:
    q: Gaussian
    converged: bool
    draws: int
    #: The estimate of the ELBO after each step that raised it.
    trace: Array


@np.errstate(all="ignore")
def ascend(
    density: Density, mode: Mode, start: Array, full_rank: bool, rng: np.random.Generator
) -> Ascent:
    """The best Gaussian near the mode, or near `start` if the mode is a poor guide."""
    size = density.size
    cost = 2 * (density.work + (size**2 if full_rank else 10 * size))
    exact = 2 * size if full_rank or size <= 64 else 0
    pairs = max(int(np.clip(_FIRST_WORK / cost, 16, 512)), exact, density.least_pairs)
    most = max(4 * pairs, min(_MOST_WORK / cost, _MOST_PAIRS, _MOST_ENTRIES / size))
    q, axes = _begin(density, mode, start, full_rank, rng)
    trace: list[float] = []
    while True:
        stage = _Stage(density.estimator(q.mean, pairs), matched_draws(rng, pairs, size), trace)
        before = q
        q, stationary = stage.maximise(q, axes, 0.003 if pairs * cost < _COSTLY_WORK else 0.04)
        converged = stationary and _agree(before, q, stage.misfit)
        if converged or 2 * pairs > most:
            return Ascent(q, converged, 2 * pairs, np.array(trace))
        pairs *= 2


def _begin(
    density: Density, mode: Mode, start: Array, full_rank: bool, rng: np.random.Generator
) -> tuple[Gaussian, Array | None]:
    """A first Gaussian with a fair ELBO, and axes that whiten the search for a factorised mean."""
    z, laplace = matched_draws(rng, 4, density.size), gaussian_at(mode)
    # Around a mode that is any guide, the density falls by about a half for each coordinate.
    floor = mode.log_density - 2 * density.size - 5

    def shrunk(q: Gaussian, enough: float = np.inf) -> tuple[float, Gaussian]:
        """Narrow it for as long as that helps, since a curvature can vanish or mislead."""
        best = -np.inf, q
        for _ in range(40):
            expected = density.values(q.place(z)).mean()
            if expected + q.entropy > best[0]:
                best = expected + q.entropy, q
            if expected > enough or (np.isfinite(best[0]) and best[1] is not q):
                break
            q = Gaussian(q.mean, q.factor / 4)
        return best

    first = laplace.with_family(full_rank)
    elbo, q = shrunk(first, floor if mode.regular else np.inf)
    if not mode.regular or q is not first or not elbo - q.entropy > floor:
        guess = local_scale(density.objective, start)
        modest = Gaussian(start, np.minimum(guess, 0.1 * np.maximum(np.abs(start), 1)))
        other_elbo, other = shrunk(modest.with_family(full_rank))
        if other_elbo > elbo:
            return other, None
    return q, laplace.factor if mode.regular and not full_rank else None


def _agree(old: Gaussian, new: Gaussian, misfit: float) -> bool:
    moved = np.abs(new.mean - old.mean) / new.scale
    widened = np.log(new.scale / old.scale)
    if new.factor.ndim == 1:
        divergence = (moved @ moved) / 2 + widened @ widened
    else:
        relative = new.whiten(new.mean + old.factor.T)
        spread = ((relative**2).sum() - len(moved)) / 2 + new.entropy - old.entropy
        divergence = (new.whiten(old.mean) ** 2).sum() / 2 + spread
    near = max(moved.max(), np.abs(widened).max()) < _SETTLED
    return bool(near and divergence < max(_SETTLED_DIVERGENCE, misfit / 4))


class _Stage:
    """The ELBO as estimated on one set of standard normal draws `z`."""

    def __init__(self, estimator: Estimator, z: Array, trace: list[float]) -> None:
        self.estimator, self.z, self.trace = estimator, z, trace
        self.best = -np.inf
        #: Half the variance of log p - log q, which is about their divergence when that is small.
        self.misfit = 0.0

    def maximise(self, q: Gaussian, axes: Array | None, tolerance: float) -> tuple[Gaussian, bool]:
        """The best Gaussian, and whether the gradient vanishes there."""
        for _ in range(_ROUNDS):
            before = self.best
            q, gradient = self._round(_Chart(q, q.factor if axes is None else axes), tolerance)
            if np.linalg.norm(gradient) < max(10 * tolerance, 0.1) and np.isfinite(self.best):
                return q, True
            if not self.best > before + tolerance**2:
                break
        return q, False

    def _round(self, chart: _Chart, tolerance: float) -> tuple[Gaussian, Array]:
        def objective(step: Array) -> tuple[float, Array]:
            q = chart.gaussian(step)
            values, gradients = self.estimator(q.place(self.z))
            elbo, gradient = values.mean() + q.entropy, chart.gradient(step, self.z, gradients)
            if not np.isfinite(elbo + gradient.sum()):
                return -np.inf, gradient
            if elbo > self.best:
                self.best = elbo
                self.trace.append(elbo)
                self.misfit = (values - q.log_density(self.z)).var() / 2
            return elbo, gradient

        origin = np.zeros(len(chart.logarithmic))
        here = objective(origin)
        if np.linalg.norm(here[1]) < tolerance:
            return chart.q, here[1]
        top = lbfgs(
            lambda step: here if step is origin else objective(step),
            origin, chart.logarithmic, tolerance=tolerance, iterations=_STEPS,
        )  # fmt: skip
        return chart.gaussian(top.x), top.gradient


class _Chart:
    """Coordinates for the Gaussians near `q`, in which the ELBO's curvature is about 1.

    They are the shift of the mean along `axes`, then the log diagonal and the rest of a triangular
    matrix that multiplies q's factor.
    """

    def __init__(self, q: Gaussian, axes: Array) -> None:
        self.q, self.axes, self.size = q, axes, len(q.mean)
        self.below = np.tri(self.size, k=-1, dtype=bool) if q.factor.ndim == 2 else None
        count = 2 * self.size + (0 if self.below is None else self.below.sum())
        self.logarithmic = np.arange(count) // self.size == 1

    def _diagonal(self, step: Array) -> Array:
        return np.exp(step[self.size : 2 * self.size] / math.sqrt(2))

    def gaussian(self, step: Array) -> Gaussian:
        mean = self.q.mean + times_factor(self.axes, step[: self.size])
        if self.below is None:
            return Gaussian(mean, self.q.factor * self._diagonal(step))
        change = np.diag(self._diagonal(step))
        change[self.below] = step[2 * self.size :]
        return Gaussian(mean, self.q.factor @ change)

    def gradient(self, step: Array, z: Array, gradients: Array) -> Array:
        """The ELBO's gradient, from the density's at the draws."""
        if self.below is None:
            along, rest = self.q.factor * np.einsum("si,si->i", gradients, z) / len(z), np.zeros(0)
        else:
            moments = self.q.factor.T @ (gradients.T @ z) / len(z)
            along, rest = np.diag(moments), moments[self.below]
        scales = (along * self._diagonal(step) + 1) / math.sqrt(2)  # The 1 is the entropy's.
        return np.concatenate([times_transpose(self.axes, gradients.mean(axis=0)), scales, rest])
