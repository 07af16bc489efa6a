"""A Gaussian stand-in for the rows' density: its mean gradient and curvature over some draws."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from credo.graph import Array, Node
from credo.numerics.hessian import Gradients

#: A predictor this small may meet every row, as a dispersion or a cutpoint does.
_FEW, _MOST_SHARED = 12, 40
_SHIFT_SHARE = 0.9
_STEP = 1e-5  # Of a standard deviation, for differences of the gradient.


class StandIn(NamedTuple):
    """slope'(η - centre) - (η - centre)' curvature (η - centre) / 2, for the predictors η."""

    slope: Array
    curvature: csr_array


class Curvature:
    """Each row's predictors meet each other and the shared ones, so a few probes find them all."""

    def __init__(self, predictors: Sequence[Node]) -> None:
        self.size = sum(node.size for node in predictors)
        shared, groups, start = [np.zeros(0, int)], dict[int, list[Array]](), 0
        for node in predictors:
            at = np.arange(start, start := start + node.size)
            if node.size <= _FEW and sum(map(len, shared)) + node.size <= _MOST_SHARED:
                shared.append(at)
            else:
                rows = (
                    int(node.shape[0])
                    if node.ndim and node.size <= _FEW * node.shape[0]
                    else node.size
                )
                groups.setdefault(rows, []).append(at.reshape(rows, -1))
        #: The positions of the shared predictors, and (row, predictor) arrays of the others'.
        self._shared, self._groups = np.concatenate(shared), [*map(np.hstack, groups.values())]
        self._width = max((group.shape[1] for group in self._groups), default=0)
        self._own = np.setdiff1d(np.arange(self.size), self._shared, assume_unique=True)
        self._scale = np.ones(self.size)
        pairs = [(g[:, :, None], g[:, None, :]) for g in self._groups]
        column = self._shared[:, None]
        pairs += [(column, self._shared), (column, self._own), (self._own, column)]
        cells = [np.reshape(np.broadcast_arrays(*pair), (2, -1)) for pair in pairs]
        rows, columns = np.concatenate(cells, axis=1)
        #: Where the curvature has entries. It holds the position of each among those above.
        self.pattern = csr_array((np.arange(1, len(rows) + 1), (rows, columns)), (self.size,) * 2)

    @property
    def probes(self) -> int:
        return self._width + len(self._shared)

    def average(self, points: Iterable[Array], gradients: Gradients) -> StandIn:
        """Over points, each of which is the predictors and then whatever else the rows take."""
        total, count = np.zeros((1 + self.probes, self.size)), 0
        steps = np.zeros(total.shape)
        for group in self._groups:
            steps[1 + np.arange(group.shape[1]), group] = _STEP * self._scale[group]
        steps[1 + self._width + np.arange(len(self._shared)), self._shared] = (
            _STEP * self._scale[self._shared]
        )
        for point in points:
            probes = np.tile(point, (len(steps), 1))
            probes[:, : self.size] += steps
            total, count = total + gradients(probes), count + 1
        lengths, changes = steps.sum(axis=0), (total[0] - total[1:]) / count
        own = [
            changes[: g.shape[1], g].transpose(1, 2, 0) / lengths[g][:, None] for g in self._groups
        ]
        shared = changes[self._width :] / lengths[self._shared, None]
        own = [_positive(each) for each in own]
        corner, border = self._border(own, shared)
        parts = [*own, corner, *[border[:, self._own]] * 2]
        values = np.concatenate([part.ravel() for part in parts])[self.pattern.data - 1]
        curvature = csr_array(
            (values, self.pattern.indices, self.pattern.indptr), self.pattern.shape
        )
        # Flat rows keep a step that suits the others.
        diagonal = curvature.diagonal()
        for at in (
            *(column for group in self._groups for column in group.T),
            *self._shared[:, None],
        ):
            if 0 < (typical := diagonal[at].mean()) < math.inf:
                self._scale[at] = typical**-0.5
        return StandIn(total[0] / count, curvature)

    def _border(self, own: Sequence[Array], found: Array) -> tuple[Array, Array]:
        """The shared predictors' curvature with each other and with the rest, made positive.

        It is that of a model in which each shifts every row's predictors, as a cutpoint does. Where
        the shifts would explain more curvature than there is, they are residuals, as those of a
        dispersion are, and only their mean is kept.
        """
        corner, weights = found[:, self._shared], np.zeros(self.size)
        for group, blocks in zip(self._groups, own, strict=True):
            weights[group] = np.diagonal(blocks, axis1=1, axis2=2)
        shifts = np.divide(found, weights, np.zeros(found.shape), where=weights > 0)
        noisy = _SHIFT_SHARE * (shifts * found).sum(axis=1) > np.diag(corner)
        border = np.zeros(found.shape)
        for group, blocks in zip(self._groups, own, strict=True):
            means = found[:, group].sum(axis=1) / np.maximum(weights[group].sum(axis=0), 1e-300)
            shifts[:, group] = np.where(noisy[:, None, None], means[:, None], shifts[:, group])
            border[:, group] = np.einsum("rij,srj->sri", blocks, shifts[:, group])
        explained = border @ shifts.T
        return explained + _positive(corner - explained), border


def _positive(matrices: Array) -> Array:
    """Symmetric, with the sign of each negative eigenvalue changed."""
    if matrices.shape[-1] < 2 or not np.isfinite(matrices).all():
        return np.abs(matrices)
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    return (vectors * np.abs(values)[..., None, :]) @ vectors.mT
