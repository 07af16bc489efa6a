"""Find the modes of mixture priors by their labels, with the entries integrated out.

One predictor can stand in for another, or for two. Such modes differ in several labels at once, so
no line joins them, and they are too few among all the choices for random starts.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

import numpy as np

from credo.engines.variational.density import Estimator
from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array
from credo.numerics.hessian import negative_hessian

#: This many of its standard deviations from a spike, only the slab is left.
_CLEAR = 10.0
#: Choices with less than exp(-9) of the best one's mass are not returned.
_LIGHT = 9.0
#: So many choices are tried for each that is returned, and so many neighbours of each are noted.
_TRIED, _NEIGHBOURS = 4, 16

Choice = tuple[int, ...]


class _Labels:
    """A quadratic fit to the density with each entry in its widest component.

    Against the widest, component k of entry i adds log_odds + pull x - precision x² / 2.
    """

    def __init__(
        self, density: Estimator, mode: Gaussian, components: Mapping[int, Sequence[Gaussian]]
    ) -> None:
        self.at = at = np.array([*components])
        most = max(map(len, components.values()))
        padded = [[*parts] + [parts[0]] * (most - len(parts)) for parts in components.values()]
        table = np.array([[(each.mean[0], each.scale[0]) for each in parts] for parts in padded])
        centres, scales = table.transpose(2, 0, 1)
        self.rows = rows = np.arange(len(at))
        wide = scales.argmax(axis=1)
        z = (mode.mean[at, None] - centres) / scales
        self.start = (z**2 / 2 + np.log(scales)).argmin(axis=1)

        self.origin = x = mode.mean.copy()
        aside = _CLEAR * scales[rows, self.start]
        nested = scales[rows, wide] > aside
        moved = np.where(nested, centres[rows, self.start] + aside, centres[rows, wide])
        x[at] = np.where(self.start == wide, x[at], moved)
        [value], [self.gradient] = density(x[None])
        steps = mode.scale
        hessian = negative_hessian(lambda at: density(at)[1], x, np.diag(steps), 0.1)
        self.hessian = np.nan_to_num(hessian) / np.outer(steps, steps)

        centres = centres - x[at, None]
        terms = np.array([centres / scales**2, scales**-2.0])
        self.pull, self.precision = terms - terms[:, rows, wide, None]
        # The weights are whatever else the density gains at each component's centre.
        points = x + centres.reshape(-1, 1) * np.eye(len(x))[np.repeat(at, most)]
        slope = self.gradient[at, None] + self.pull
        curvature = np.diag(self.hessian)[at, None] + self.precision
        gain = density(points)[0].reshape(-1, most) - value
        self.log_odds = np.nan_to_num(gain - slope * centres + curvature * centres**2 / 2, nan=-1e9)
        self.log_odds[rows, wide] = 0.0

    def solve(self, labels: Array) -> tuple[float, Array, Array]:
        """The log mass and the mode of one choice, and the gain in log mass of each change."""
        at, chosen = self.at, (self.rows, labels)
        matrix, pull = self.hessian.copy(), self.gradient.copy()
        matrix[at, at] += self.precision[chosen]
        pull[at] += self.pull[chosen]
        scale = np.abs(np.diag(matrix)) ** -0.5
        sign, log_det = np.linalg.slogdet(matrix := matrix * np.outer(scale, scale))
        if not sign > 0:
            return -np.inf, self.origin, np.zeros_like(self.pull)
        covariance = np.linalg.inv(matrix) * np.outer(scale, scale)
        mean = covariance @ pull
        log_mass = self.log_odds[chosen].sum() + (pull @ mean - log_det) / 2 + np.log(scale).sum()
        odds, a, b = (x - x[chosen][:, None] for x in (self.log_odds, self.pull, self.precision))
        m, v = mean[at, None], np.diag(covariance)[at, None]
        gains = odds + ((2 * a * m + a**2 * v - b * m**2) / (1 + b * v) - np.log1p(b * v)) / 2
        return log_mass, self.origin + mean, np.nan_to_num(gains, nan=-np.inf)


@np.errstate(all="ignore")
def relabelled_starts(
    density: Estimator, mode: Gaussian, components: Mapping[int, Sequence[Gaussian]], most: int
) -> list[Array]:
    """Rough modes, the heaviest first.

    Each label is changed in turn and the others answer it, which crosses deep valleys. Then the
    heaviest untried neighbour of any choice is tried, again and again, which crosses shallow ones.
    """
    model, found = _Labels(density, mode, components), dict[Choice, tuple[float, Array, Array]]()
    frontier = list[tuple[float, Choice]]()

    def changed(labels: Choice, flat: int) -> Choice:
        entry, label = divmod(flat, model.pull.shape[1])
        return (*labels[:entry], label, *labels[entry + 1 :])

    def gains_of(labels: Choice) -> Array:
        if labels not in found:
            log_mass, _, gains = found[labels] = model.solve(np.array(labels))
            moves = np.argsort(-np.where(gains == 0, -np.inf, gains), axis=None)[:_NEIGHBOURS]
            for move in moves.tolist():
                heapq.heappush(frontier, (-log_mass - gains.flat[move], changed(labels, move)))
        return found[labels][2]

    start = tuple(model.start.tolist())
    for move in range(model.pull.size):
        labels, held = changed(start, move), model.rows[:, None] == move // model.pull.shape[1]
        for _ in model.rows:
            if not (gains := np.where(held, 0.0, gains_of(labels))).max() > 1e-6:
                break
            labels = changed(labels, int(gains.argmax()))
    enough = len(found) + _TRIED * most
    while frontier and len(found) < enough:
        gains_of(heapq.heappop(frontier)[1])
    best = sorted(found.values(), key=lambda each: -each[0])[:most]
    return [x for log_mass, x, _ in best if log_mass > best[0][0] - _LIGHT]
