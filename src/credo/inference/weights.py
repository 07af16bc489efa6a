"""The caution about weights that are not frequencies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from credo.graph import Array, Node, evaluate
from credo.graph.node import DATA
from credo.model import Joint
from credo.model.redacted import needs_redacted


def weight_cautions(joint: Joint) -> tuple[str, ...]:
    return tuple(
        f"The weights of {outcome.name!r} are not all whole numbers. They count as frequencies, so "
        "doubling them narrows every interval, and the intervals are not design-based: they do not "
        "allow for a survey's sampling or for weights that were estimated."
        for outcome in joint.outcomes
        if outcome.weight is not None and outcome.weight.op is DATA
        if not needs_redacted(outcome.weight) and _is_fractional(outcome.weight)
    )


def _is_fractional(weights: Node) -> bool:
    if weights.kind != "float":
        return False
    if weights.in_memory:
        return _any_fraction([evaluate(weights)])
    from credo.inference.partitions.table import DaskTable

    return bool(DaskTable([weights]).reduce(_any_fraction, any))


def _any_fraction(arrays: Sequence[Array]) -> bool:
    return bool(np.any(arrays[0] % 1))
