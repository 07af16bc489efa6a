"""The rows of a fit along one axis, and the ways to divide them into folds."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from credo.errors import DataError, ModelError
from credo.graph import Array, data, plain
from credo.inference.effects.tables import By, reader_of
from credo.inference.fitted import Fit
from credo.model import Joint, Outcome
from credo.model.imputation import responses
from credo.results.labels import scalar_name


@dataclass(frozen=True, eq=False)
class Fold:
    """Positions among the `Events`, and how many copies of each are left out."""

    at: Array
    copies: Array


def scored_outcomes(fit: Fit) -> list[Outcome]:
    """Those that predictions are judged on. A formula's models of its predictors are not."""
    for factor in (each for each in fit.joint.factors if each.role == "likelihood"):
        raise ModelError(
            f"The likelihood factor {factor.name!r} is not divided into rows that can be left "
            "out.\n  Write it as a subclass of cr.Distribution, and use m.observe."
        )
    outcomes = fit.joint.observed
    if not any(outcome.events_used for outcome in outcomes):
        raise ModelError("The model has no observations to leave out.")
    return outcomes if fit.recipe is None else responses(outcomes) or outcomes


class Events:
    """Every event of the outcomes that are scored, one outcome after another."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.outcomes = fit, scored_outcomes(fit)
        for each in (o for o in self.outcomes if o.shape and not o.batch_shape):
            raise ModelError(
                f"All of {each.name!r} is one event of a {each.dist.family}, so it has no rows "
                "that can be left out one at a time.\n  Use post.leave_future_out() for a series, "
                "or post.log_evidence()."
            )
        self._starts = np.cumsum([0, *(math.prod(each.batch_shape) for each in self.outcomes)])
        self.size = int(self._starts[-1])
        #: How many times each counts: 0 if it is missing.
        self.counts = np.zeros(self.size)
        for outcome, start in zip(self.outcomes, self._starts, strict=False):
            used = outcome.used_events
            self.counts[start + used] = outcome.counts.ravel()[used]
        self.used = np.flatnonzero(self.counts)

    def by_outcome(self, at: Array) -> Iterator[tuple[Outcome, Array, Array]]:
        """For each outcome among some positions: which of them are its, and its own events."""
        which = np.searchsorted(self._starts, at, "right") - 1
        for index, outcome in enumerate(self.outcomes):
            if len(own := np.flatnonzero(which == index)):
                yield outcome, own, at[own] - self._starts[index]

    def shaped(self, flat: Array) -> Array:
        if len(self.outcomes) > 1:
            return flat
        return flat.reshape(plain(self.outcomes[0].batch_shape) or (1,))

    def names(self, at: Array) -> Iterator[str]:
        for outcome, _, events in self.by_outcome(at):
            shape = plain(outcome.batch_shape)
            labels = self.fit.joint.labels(outcome)[: len(shape)]
            for event in events:
                yield scalar_name(outcome.name, labels, [*map(int, np.unravel_index(event, shape))])

    def without(self, fold: Fold) -> Joint:
        """The model as if those copies had not been observed."""
        counts, changed = self.counts.copy(), {}
        counts[fold.at] -= fold.copies
        by_outcome = dict(zip(self.outcomes, np.split(counts, self._starts[1:-1]), strict=True))
        for outcome, _, _ in self.by_outcome(fold.at):
            left = by_outcome[outcome].reshape(plain(outcome.batch_shape))
            weight = outcome.weight and data("copies", left, outcome.batch_shape)
            changed[outcome.name] = replace(outcome, present=left > 0, weight=weight)
        joint = self.fit.joint
        return replace(joint, outcomes=tuple(changed.get(o.name, o) for o in joint.outcomes))

    def rows(self, option: str) -> int:
        """Their number, which an option with a value for each needs all outcomes to share."""
        shapes = {plain(each.batch_shape[:1]) for each in self.outcomes}
        if len(shapes) > 1 or not (shape := shapes.pop()):
            raise DataError(f"{option} needs every outcome to have the same rows.")
        return shape[0]

    def spread(self, by_row: Array) -> Array:
        """For each event, the value of its row."""
        widths = (math.prod(each.batch_shape[1:]) for each in self.outcomes)
        return np.concatenate([np.repeat(by_row, width) for width in widths])

    def groups(self, by: By) -> Array:
        """For each event, its group, numbered in order of appearance."""
        columns = reader_of(self.fit).per_row(by, "by=", self.rows("by="))
        codes = np.column_stack([column.labels.codes for column in columns])
        _, first, own = np.unique(codes, axis=0, return_index=True, return_inverse=True)
        groups = self.spread(first.argsort().argsort()[own.ravel()])
        if len(np.unique(groups[self.used])) < 2:
            raise DataError("by= must divide the observed rows into at least two groups.")
        return groups

    def whole_folds(self, folds: Array) -> list[Fold]:
        """From the fold of each event."""
        at = self.used[np.argsort(folds[self.used], kind="stable")]
        parts = np.split(at, np.flatnonzero(np.diff(folds[at])) + 1)
        return [Fold(part, self.counts[part]) for part in parts]

    def dealt_folds(self, first: Array, k: int) -> list[Fold]:
        """The copies of each event are dealt in turn, from its `first` fold on."""
        whole, folds = np.floor(self.counts), []
        for fold in range(k):
            turn = (fold - first) % k
            copies = whole // k + np.clip(self.counts - whole + whole % k - turn, 0, 1)
            folds.append(Fold(at := np.flatnonzero(copies), copies[at]))
        return [each for each in folds if len(each.at)]

    @functools.cached_property
    def has_moving_support(self) -> bool:
        return any(each.has_moving_support for each in self.outcomes)


def random_folds(units: Array, used: Array, k: int, rng: np.random.Generator) -> Array:
    """For each event, the fold of its unit. Folds have equally many of the units that are used."""
    present = np.unique(units[used])
    folds = np.zeros(units.max() + 1, int)
    folds[present] = rng.permutation(len(present)) % k
    return folds[units]
