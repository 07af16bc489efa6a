"""Two models can be compared only on the same observations, scored by the same measure."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from credo.errors import DataError, ModelError
from credo.graph import Array, evaluate, plain
from credo.model import Joint, Outcome

_KINDS = {-1: "an improper density", 0: "a probability", 1: "a density"}


@dataclass(frozen=True)
class _Values:
    """Every value of a joint's observed outcomes, one outcome after another."""

    joint: Joint
    #: NaN where it is missing.
    value: Array
    censored: Array
    #: How many dimensions of a density it takes up: 0 if it has a probability, usually 1, and
    #: a fraction under a constraint, as on a simplex. It is -1 if the density is improper.
    dimension: Array
    weight: Array
    #: The end of an interval, and otherwise 0.
    upper: Array

    @classmethod
    def of(cls, joint: Joint) -> _Values:
        return cls(joint, *np.hstack([np.zeros((5, 0)), *map(_columns, joint.observed)]))

    def used(self, in_order: bool) -> Array:
        """The positions of those that are not missing: as they were given, or by value."""
        at = np.flatnonzero(~np.isnan(self.value))
        keys = self.weight, self.upper, self.dimension, self.value, self.censored
        return at if in_order else at[np.lexsort([each[at] for each in keys])]

    def describe(self, at: int) -> str:
        """How the value at a position is scored."""
        for outcome in self.joint.observed:
            if at < outcome.node.size:
                break
            at -= outcome.node.size
        value, _, dimension = _columns(outcome)[:3, at]
        kind = _KINDS.get(dimension, "a density under a constraint")
        return f"{self.joint.entry_name(outcome, at)} = {value:g} {kind} ({outcome.dist.family})"


def _columns(outcome: Outcome) -> Array:
    dist, shape, event = outcome.dist, plain(outcome.shape), plain(outcome.dist.event_shape)
    per_event = (..., *[None] * len(event))
    values = np.broadcast_to(evaluate(outcome.node), shape)
    if outcome.present is not None:
        values = np.where(outcome.present[per_event], values, np.nan)
    flags = np.zeros(()) if outcome.censored is None else evaluate(outcome.censored)[per_event]
    free = math.prod(dist.symbolic.support.free_shape(event)) / max(math.prod(event), 1)
    dimension = np.where(dist.has_mass_at(values) | (flags != 0), 0.0, free if dist.proper else -1)
    upper = 0.0 if outcome.upper is None else np.where(flags == 2, evaluate(outcome.upper), 0.0)
    columns = values, flags, dimension, outcome.counts[per_event], upper
    return np.reshape(np.broadcast_arrays(*columns), (5, -1))


def require_same_data(joints: Mapping[str, Joint], *, in_order: bool) -> None:
    """Raise unless all scored the same values in the same way; with `in_order`, row by row."""
    (name, mine), *others = ((name, _Values.of(joint)) for name, joint in joints.items())
    own = mine.used(in_order)
    for other, theirs in others:
        paired = theirs.used(in_order)
        if len(own) != len(paired):
            raise DataError(
                f"The data differ: {name} used {len(own)} observed values and {other} used "
                f"{len(paired)}.\n  Fit both to the same rows, for instance those complete in both."
            )
        same = _close(mine.value[own], theirs.value[paired])
        same &= np.isclose(mine.upper[own], theirs.upper[paired], 1e-6, 0)
        if (differs := ~same | (mine.censored[own] != theirs.censored[paired])).any():
            raise DataError(
                f"The data differ: {name} and {other} each used {len(own)} observed values, but "
                f"not the same ones{', in the same order' * in_order} ({differs.sum()} differ).\n"
                "  Observe the same outcome on the same scale: LogNormal for y, not Normal for "
                "log y."
            )
        if not np.allclose(mine.weight[own], theirs.weight[paired], 1e-6, 0):
            raise DataError(f"The data differ: {name} and {other} give the rows different weights.")
        if _miss_other_rows(mine.value, theirs.value):
            raise DataError(
                f"The data differ: {name} and {other} are missing different rows.\n"
                "  Fit both to the same rows, for instance those complete in both."
            )
        if (differs := mine.dimension[own] != theirs.dimension[paired]).any():
            at = differs.argmax()
            raise ModelError(
                f"The likelihoods are in different units: {name} gives {mine.describe(own[at])}, "
                f"and {other} gives {theirs.describe(paired[at])}. So it is for {differs.sum()} of "
                f"the {len(own)} values.\n  Compare discrete families with discrete ones, hurdles "
                "with hurdles, and continuous families with continuous ones."
            )


def _close(a: Array, b: Array) -> Array:
    """Data that went through single precision on the way are still the same data."""
    return abs(a - b) <= 1e-6 * np.minimum(abs(a), np.ptp(a) if a.size else 0)


def _miss_other_rows(a: Array, b: Array) -> bool:
    """Whether they are one column with different gaps, which hide equal values."""
    if len(a) != len(b) or np.array_equal(np.isnan(a), np.isnan(b)):
        return False
    in_both = ~np.isnan(a) & ~np.isnan(b)
    return bool(_close(a[in_both], b[in_both]).all())
