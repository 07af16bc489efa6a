"""How a formula's inputs move with one column. The graph's derivative does the rest.

Transforms, contrasts and bases are computed outside the graph, so theirs is found by differences,
from within the range of the data, beyond which a logarithm or a spline may not exist.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from credo.errors import DataError, first_offender
from credo.graph import Array

#: As shares of the column's range. The smaller ones serve rows beside a kink or a singularity.
_STEPS = 2.0 ** np.array([-17, -25, -33, -41, -49])
#: The slopes over one step and over two must agree so well. Combined, they err by its square.
_AGREEMENT = 3e-4


def tangents(
    name: str,
    x: Array,
    inputs_at: Callable[[Array], Mapping[str, Array]],
    ends: tuple[float, float],
) -> dict[str, Array]:
    """The derivative of each input that changes with `x`, which lies between the `ends`."""
    here = inputs_at(x)
    found: dict[str, Array] = {}
    waiting = np.ones(len(x), bool)
    for step in _steps(x, *ends):
        near, far = inputs_at(x + step), inputs_at(x + 2 * step)
        agreed = np.ones(len(x), bool)
        slopes = {}
        for key, value in here.items():
            if all(np.array_equal(value, each[key], equal_nan=True) for each in (near, far)):
                continue
            by_row = step.reshape(-1, *[1] * (value.ndim - 1))
            with np.errstate(invalid="ignore"):
                one, two = (near[key] - value) / by_row, (far[key] - value) / (2 * by_row)
            usual = np.ptp(value, axis=0) / (ends[1] - ends[0] or 1)
            noise = 8 * np.spacing(abs(value)) / abs(by_row)
            apart = abs(one - two) > _AGREEMENT * (abs(one) + usual) + noise
            agreed &= ~apart.reshape(len(x), -1).any(axis=1)
            slopes[key] = 2 * one - two
        for key, slope in slopes.items():
            found.setdefault(key, np.zeros(slope.shape))[waiting & agreed] = slope[waiting & agreed]
        if not (waiting := waiting & ~agreed).any():
            return found
    raise DataError(
        f"The formula has no derivative in {name!r} at {first_offender(name, x, waiting)}.\n"
        "  Use comparisons, or leave such rows out with over=."
    )


def _steps(x: Array, low: float, high: float) -> Iterator[Array]:
    """Towards the middle, then away from it where there is room: a jump has one smooth side."""
    inwards = np.where(x <= (low + high) / 2, 1.0, -1.0)
    # Powers of two are added without rounding, unless they are below the last digits of x.
    unit = 2.0 ** np.round(np.log2(high - low or abs(high) or 1))
    for share in _STEPS:
        step = inwards * np.maximum(unit * share, 1024 * np.spacing(abs(x)))
        yield step
        yield np.where((low <= x - 2 * step) & (x - 2 * step <= high), -step, step)
