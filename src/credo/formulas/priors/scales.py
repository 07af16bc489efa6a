"""The locations and widths that make default priors weak on the scale of the data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from credo.formulas.priors.pilot import Pilot
from credo.formulas.reading.design import Design
from credo.formulas.reading.observations import Observations
from credo.graph import Array

#: How many of the outcome's spreads one spread of a predictor is expected to be worth, at most.
WIDTH = 2.5
#: An ordinal outcome's pilot fit repeats the rows for each of so many thresholds.
_MOST_SPLITS = 4
#: A Normal's sd over that of its tail beyond two sds.
_HIDDEN_BY_TRUNCATION = 3


def rounded(x: Array | float, digits: int = 2) -> Array:
    """To significant digits, so that a printed scale is the one that is used."""
    return np.vectorize(lambda each: float(f"{each:.{digits}g}"))(x)[()]


@dataclass(frozen=True, eq=False)
class PriorScale:
    """The typical value of the linear predictor, and how much it might vary."""

    centre: float
    spread: float
    #: The rows that have an outcome. The others say nothing of the sizes of effects.
    observed: Array
    #: On the observed rows. None under the identity link, where the outcome's spread is enough.
    pilot: Pilot | None = None
    #: Whether the predictor is on a scale such as the log odds, and so has no units.
    unitless: bool = False
    #: Without a pilot: a rough value of the predictor in each observed row, and their weights.
    measured: tuple[Array, Array] | None = None
    #: Columns that stand for terms whose priors are set elsewhere, beside the fixed effects.
    others: Design | None = None

    @classmethod
    def of(
        cls, link: str, rows: Observations, offset: Array | float, pilot: Pilot | None
    ) -> PriorScale:
        """That of an outcome's mean. `pilot` has the observed rows."""
        seen, offset = rows.seen, np.broadcast_to(offset, rows.y.shape)[rows.observed]
        weights, trials = seen.fact("weights", 1), seen.fact("trials", 1)
        if pilot is None:
            y = seen.y / np.maximum(trials, 1) - offset
            centre, spread = seen.mean(y), _spread(y, seen)
            centre = round(centre, 1 - math.floor(math.log10(spread)))
            return cls(centre, spread, rows.observed, measured=(y, weights))
        if link == "log":
            total = weights @ seen.y
            exposure = np.logaddexp.reduce(offset + np.log(weights * np.maximum(trials, 1)))
            centre = float(np.log(total if total > 0 else 0.5) - exposure)
        else:
            centre = 0.0 - seen.mean(offset)
        pilot = pilot.weighted(weights).shifted(offset)
        return cls(round(centre, 1), 1.0, rows.observed, pilot, unitless=True)

    def for_terms(self, fixed: Design | None, groups: Sequence[tuple[Array, Design]]) -> PriorScale:
        """With a spread that suits these terms. A group term comes as its codes and columns."""
        scale = self
        if fixed is None or not _spanning(fixed.on_rows(self.observed)).any():
            # With no intercept, the other terms and the noise must reach the typical value.
            scale = replace(self, spread=float(rounded(math.hypot(self.spread, self.centre))))
        if self.pilot is None or not groups:
            return scale
        eta, spread = np.zeros(self.observed.sum()), 0.0
        if fixed is not None:
            x = fixed.on_rows(self.observed).matrix
            eta = x @ self.pilot.widened(x, *scale.usual_priors(fixed))[1]
        fixed_part = eta
        for codes, column in self._group_columns(groups):
            pilot, width = self.pilot.shifted(eta), WIDTH
            while (size := _rms(effects := pilot.group_effects(codes, column, width))) > width:
                width, spread = 2 * size, max(spread, size)
            eta = eta + effects[codes] * column
        if not spread:
            return scale
        # Coefficients are then as uncertain as the groups are various, so their priors grow too.
        spread = float(rounded(max(spread, scale.spread)))
        return replace(scale, spread=spread, pilot=self.pilot.shifted(eta - fixed_part))

    def usual_priors(self, design: Design) -> tuple[Array, Array]:
        """A location and a scale for the coefficient of each column, if its effect is not huge."""
        design = design.on_rows(self.observed)
        x, spans = design.geometry, _spanning(design)
        # However rare an indicator is, its effect on the log odds need not be larger.
        indicators = x.binary & ~x.constant & self.unitless
        spreads = np.select([indicators, x.constant], [1, x.sizes], x.deviations)
        steps = 1 / (spreads if spans.any() else x.sizes)
        steps[spans] = math.hypot(1, *(x.means / spreads)[~spans])
        # An indicator's step stays 1, unless other columns mimic it.
        steps = np.maximum(steps, np.where(indicators, x.deviations, 1) * x.adjusted_steps())
        return np.where(spans, self.centre, 0.0), rounded(WIDTH * self.spread * steps)

    def coefficients(self, design: Design) -> tuple[Array, Array]:
        """The usual priors, made wider where they would hold back what the data show."""
        whole, own = self._with_others(design), slice(design.matrix.shape[1])
        centres, widths = self.usual_priors(whole)
        if self.pilot is not None:
            x = whole.on_rows(self.observed).matrix
            widths = rounded(self.pilot.widened(x, centres, widths)[0])
        return centres[own], widths[own]

    def _with_others(self, design: Design) -> Design:
        return design if self.others is None else design.beside(self.others)

    def working(self) -> tuple[Array, Array]:
        """A rough value of the linear predictor in every row, and its weight, which may be 0."""
        found = np.zeros((2, len(self.observed)))
        if known := self.measured or (self.pilot and self.pilot.linearised()):
            found[:, self.observed] = known
            found[0] -= np.average(found[0], weights=found[1]) if found[1].any() else 0
        return found[0], found[1]

    def ordinal_coefficients(self, design: Design, seen: Observations) -> tuple[Array, Array]:
        """Likewise, where the first column's prior is for minus each threshold."""
        assert self.pilot is not None
        design, own = self._with_others(design), slice(design.matrix.shape[1])
        centres, widths = self.usual_priors(design)
        widths[0] *= 2
        x, y = design.on_rows(self.observed).matrix, seen.y
        levels = np.unique(y)[:-1]
        if not (count := min(len(levels), _MOST_SPLITS)):
            return centres[own], widths[own]
        # A logistic regression of being above each of some levels, with their slopes in common.
        splits = levels[np.linspace(0, len(levels) - 1, count).round().astype(int)]
        pilot = Pilot.of_trials(1.0 * (y > splits[:, None]).ravel(), 1)
        pilot = pilot.weighted(np.tile(seen.fact("weights", 1), count))
        pilot = pilot.shifted(np.tile(self.pilot.offset, count))
        x = np.hstack([np.repeat(np.eye(count), len(y), axis=0), np.tile(x[:, 1:], (count, 1))])
        source = np.r_[np.zeros(count, int), 1 : len(widths)]
        found = pilot.widened(x, centres[source], widths[source])[0]
        return centres[own], rounded(np.r_[found[:count].max(), found[count:]])[own]

    def _group_columns(
        self, groups: Sequence[tuple[Array, Design]]
    ) -> Iterator[tuple[Array, Array]]:
        """Each column with its groups, in units where its coefficient's usual scale is the same."""
        for codes, design in groups:
            codes = np.unique(codes[self.observed], return_inverse=True)[1]
            x, geometry = (seen := design.on_rows(self.observed)).matrix, seen.geometry
            for at in np.flatnonzero(geometry.binary | ~geometry.constant):
                if geometry.binary[at]:
                    yield codes, x[:, at]
                else:
                    yield codes, (x[:, at] - geometry.means[at]) / geometry.deviations[at]


def _spread(y: Array, seen: Observations) -> float:
    """The sd of an outcome, allowing for what censoring and truncation hide of it."""
    spread = math.hypot(seen.sd(y), seen.mean(seen.fact("se", 0)))
    if (located := seen.mean(np.isin(seen.fact("censored", 0), (0, 2)))) > 0:
        spread /= located
    if "lb" in seen.facts or "ub" in seen.facts:
        spread *= _HIDDEN_BY_TRUNCATION
    return float(rounded(spread or abs(seen.mean(y)) or 1.0))


def _spanning(design: Design) -> Array:
    """Which columns are an intercept, or one for each level of a factor."""
    spans = np.zeros(design.matrix.shape[1], bool)
    for block in design.blocks:
        if np.allclose(design.matrix[:, block.columns].sum(axis=1), 1):
            spans[block.columns] = True
            break
    return spans


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2))
