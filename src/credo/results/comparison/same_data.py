"""Two models can be compared only on the same observations."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from credo.errors import DataError
from credo.graph import Array, evaluate, plain
from credo.model import Joint, Outcome


def observed(joint: Joint) -> list[Outcome]:
    return [outcome for outcome in joint.outcomes if outcome.observed]


def require_same_data(joints: Mapping[str, Joint], *, in_order: bool) -> None:
    """Raise unless all used the same values; with `in_order`, in the same rows too."""
    (name, first), *others = joints.items()
    mine = _used(first, in_order)
    for other, joint in others:
        theirs = _used(joint, in_order)
        if len(mine) != len(theirs):
            raise DataError(
                f"The data differ: {name} used {len(mine)} observed values and {other} used "
                f"{len(theirs)}.\n  Fit both to the same rows, for instance those complete in both."
            )
        # Data that went through single precision on the way are still the same data.
        spread = np.ptp(mine[:, 0]) if mine.size else 0
        same = abs(mine - theirs) <= 1e-6 * np.minimum(abs(mine), spread)
        same[:, 1] = mine[:, 1] == theirs[:, 1]
        if (differs := ~same.all(axis=1)).any():
            raise DataError(
                f"The data differ: {name} and {other} each used {len(mine)} observed values, but "
                f"not the same ones{', in the same order' * in_order} ({differs.sum()} differ).\n"
                "  Observe the same outcome on the same scale: LogNormal for y, not Normal for "
                "log y."
            )


def _used(joint: Joint, in_order: bool) -> Array:
    """Each observed value, beside its censoring flag."""
    parts = [np.zeros((0, 2))]
    for outcome in (each.used() for each in observed(joint)):
        flags = 0 if outcome.censored is None else evaluate(outcome.censored)
        columns = [
            np.broadcast_to(x, plain(outcome.shape)) for x in (evaluate(outcome.node), flags)
        ]
        parts.append(np.stack([column.ravel() for column in columns], axis=1))
    values = np.concatenate(parts)
    return values if in_order else values[np.lexsort(values.T)]
