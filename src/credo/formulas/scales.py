"""The locations and widths that make default priors weak on the scale of the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.errors import DataError
from credo.formulas.design import Design
from credo.graph import Array

#: How many of the outcome's spreads one spread of a predictor is expected to be worth, at most.
_WIDTH = 2.5


def rounded(x: Any) -> Any:
    """Two significant digits, so that a printed scale is the one that is used."""
    return np.vectorize(lambda each: float(f"{each:.2g}"))(x)[()]


@dataclass(frozen=True)
class Scale:
    """The typical value of the linear predictor, and how much it might vary."""

    centre: float
    spread: float
    #: Whether it is in the outcome's units, not in logarithms or log odds.
    has_units: bool = False

    @classmethod
    def of(cls, link: str, y: Array, offset: Any) -> Scale:
        present = ~np.isnan(y)
        y, offset = y[present], np.broadcast_to(offset, y.shape)[present]
        if not y.size:
            raise DataError("Every value of the outcome is missing.")
        if link == "identity":
            centre = float(np.mean(y - offset))
            spread = float(rounded(np.std(y - offset) or abs(centre) or 1.0))
            return cls(round(centre, 1 - math.floor(math.log10(spread))), spread, True)
        if link == "log":
            total = y.sum() if y.sum() > 0 else 0.5
            return cls(round(float(np.log(total) - np.logaddexp.reduce(offset)), 1), 1.0)
        return cls(round(0.0 - float(offset.mean()), 1), 1.0)

    def coefficients(self, design: Design, level: bool = True) -> tuple[Array, Array]:
        """A location and a scale for the coefficient of each column.

        With `level`, the columns must also reach the typical value, not only vary around it.
        """
        x = design.geometry
        # However rare an indicator is, its effect on the log odds need not be larger.
        indicators = x.binary & ~x.constant & (not self.has_units)
        spreads = np.select([indicators, x.constant], [1, x.sizes], x.deviations)
        spans = np.zeros(len(spreads), bool)
        for block in design.blocks:
            if np.allclose(design.matrix[:, block.columns].sum(axis=1), 1):
                spans[block.columns] = True  # An intercept, or one for each level of a factor.
                break
        if spans.any():
            reach, steps = self.spread, 1 / spreads
            steps[spans] = math.hypot(1, *(x.means / spreads)[~spans])
        else:
            reach, steps = math.hypot(self.spread, self.centre * level), 1 / x.sizes
        # An indicator's step stays 1, unless other columns mimic it.
        steps = np.maximum(steps, np.where(indicators, x.deviations, 1) * x.adjusted_steps())
        return np.where(spans, self.centre, 0.0), rounded(_WIDTH * reach * steps)
