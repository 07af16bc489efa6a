"""A glance for other modes of a few hyperparameters, whose marginal density is dear."""

from __future__ import annotations

import numpy as np

from credo.graph import Array
from credo.numerics.newton import Batched

#: Most hyperparameters are logarithms, for which these steps reach a factor of 13,000 each way.
_STEPS = np.array([[-1.5, -3, -4.5, -6, -7.5, -9.5], [1.25, 2.5, 3.75, 5, 7, 9.5]])
_SWAP = np.array([0.5, 0.75, 1, 1.25])
#: A smaller rise may be rounding, and a lower point is not worth a climb.
_LEAST_RISE, _DEEPEST = 0.1, 200.0
#: So many are worth a climb.
_MOST_RIVALS = 3


@np.errstate(all="ignore")
def rises_around(function: Batched, top: Array) -> Array:
    """The points, highest first, to which the function rises again on rays from its `top`.

    A scale has another mode where effects take over from a prior that the data contradict, or where
    a length is that of other wiggles. Two scales have one where each explains the other's variance.
    """
    unit, (i, j) = np.eye(len(top)), np.triu_indices(len(top), 1)
    alone = (unit[:, None, None] * _STEPS[..., None]).reshape(-1, _STEPS.shape[1], len(top))
    swaps = ((unit[i] - unit[j]) * (top[j] - top[i])[:, None])[np.abs(top[j] - top[i]) > 1]
    rays = [top + alone, top + swaps[:, None] * _SWAP[:, None]]
    flat = [each.reshape(-1, len(top)) for each in rays]
    [height], *values = np.split(function(np.vstack([top, *flat])), [1, 1 + len(flat[0])])
    found = [_rises_along(*each, height) for each in zip(rays, values, strict=True)]
    points, heights = map(np.concatenate, zip(*found, strict=True))
    return points[np.argsort(-heights)[: min(np.isfinite(heights).sum(), _MOST_RIVALS)]]


def _rises_along(rays: Array, values: Array, height: float) -> tuple[Array, Array]:
    """The highest point of each ray after a dip, and the value there, or -inf if it has none."""
    values = values.reshape(rays.shape[:2])
    rises = values > np.minimum.accumulate(values, axis=1) + _LEAST_RISE
    values = np.where(
        (rises & (values > height - _DEEPEST)) | (values > height + 1), values, -np.inf
    )
    return rays[np.arange(len(rays)), values.argmax(axis=1)], values.max(axis=1)
