"""A glance for other modes of a few hyperparameters, whose marginal density is dear."""

from __future__ import annotations

import numpy as np

from credo.graph import Array
from credo.numerics.newton import Batched

#: Most hyperparameters are logarithms, for which these steps span a factor of 60,000.
_STEPS = np.array([[-1.5, -3, -4.5, -6], [1.25, 2.5, 3.75, 5]])
_SWAP = np.array([0.5, 0.75, 1, 1.25])
#: A smaller rise may be rounding, and a lower point is not worth a climb.
_LEAST_RISE, _DEEPEST = 0.1, 200.0


@np.errstate(all="ignore")
def rises_around(function: Batched, top: Array) -> Array:
    """The points, highest first, to which the function rises again on rays from its `top`.

    A scale has another mode where effects take over from a prior that the data contradict, or where
    a length is that of other wiggles. Two scales have one where each explains the other's variance.
    """
    unit, (i, j) = np.eye(len(top)), np.triu_indices(len(top), 1)
    alone = (unit[:, None, None] * _STEPS[..., None]).reshape(-1, _STEPS.shape[1], len(top))
    swaps = ((unit[i] - unit[j]) * (top[j] - top[i])[:, None])[np.abs(top[j] - top[i]) > 1]
    points = top + np.concatenate([alone, swaps[:, None] * _SWAP[:, None]])
    [height], values = function(top[None]), np.full(points.shape[:2], -np.inf)
    going = np.arange(len(points))
    for step in range(values.shape[1]):
        values[going, step] = function(points[going, step])
        if not len(going := going[values[going, step] > height - 10 * _DEEPEST]):
            break
    rises = values > np.minimum.accumulate(values, axis=1) + _LEAST_RISE
    values = np.where(
        (rises & (values > height - _DEEPEST)) | (values > height + 1), values, -np.inf
    )
    order = np.argsort(-values.max(axis=1))[: np.isfinite(values.max(axis=1)).sum()]
    return points[order, values[order].argmax(axis=1)]
