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
#: With more columns, factorising the design matrix would take longer than the fit.
_MOST_FACTORISED = 500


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
        x = design.matrix
        spreads, spans = self._spreads(x), np.zeros(x.shape[1], bool)
        for block in design.blocks:
            if np.allclose(x[:, block.columns].sum(axis=1), 1):
                spans[block.columns] = True  # An intercept, or one for each level of a factor.
                break
        if spans.any():
            reach, steps = self.spread, 1 / spreads
            steps[spans] = math.hypot(1, *(x.mean(axis=0) / spreads)[~spans])
        else:
            reach, steps = math.hypot(self.spread, self.centre * level), 1 / _sizes(x)
        # An indicator's step stays 1, however rare it is, unless other columns mimic it.
        rarity = np.where(self._indicators(x), x.std(axis=0), 1)
        steps = np.maximum(steps, rarity * _adjusted_steps(x))
        return np.where(spans, self.centre, 0.0), rounded(_WIDTH * reach * steps)

    def _spreads(self, x: Array) -> Array:
        spreads = np.where(np.ptp(x, axis=0) == 0, _sizes(x), x.std(axis=0))
        return np.where(self._indicators(x), 1, spreads)

    def _indicators(self, x: Array) -> Array:
        """However rare an indicator is, its effect on the log odds need not be larger."""
        return np.asarray(_is_binary(x) & (np.ptp(x, axis=0) > 0) & (not self.has_units))


def _is_binary(x: Array) -> Array:
    return np.asarray(((x == 0) | (x == 1)).all(axis=0))


def _sizes(x: Array) -> Array:
    sizes = np.sqrt(np.mean(x**2, axis=0))
    return np.where(sizes > 0, sizes, 1)


def _adjusted_steps(x: Array) -> Array:
    """One over the size of what the other columns leave unexplained of each.

    In `year * f`, a modest effect takes huge coefficients that nearly cancel. Directions that are
    collinear to rounding error are left out, since the data say nothing about them.
    """
    if x.shape[1] > _MOST_FACTORISED:
        return np.zeros(x.shape[1])
    sizes = _sizes(x)
    _, values, directions = np.linalg.svd(np.linalg.qr(x / sizes, "r"), full_matrices=False)
    seen = values > 1e-7 * values[0]
    lengths = np.linalg.norm(directions[seen] / values[seen, None], axis=0)
    return np.asarray(math.sqrt(len(x)) * lengths / sizes)


def is_collinear(x: Array) -> bool:
    return x.shape[1] <= _MOST_FACTORISED and np.linalg.matrix_rank(x / _sizes(x)) < x.shape[1]


def centring(x: Array) -> Array:
    """A unit triangular matrix by which to multiply `x`, to bring its columns near zero.

    A column is replaced by its residual on the earlier ones if they explain four fifths of its
    squares. Beside an intercept, that subtracts a mean that is over two standard deviations.
    """
    shift, sizes = np.eye(x.shape[1]), _sizes(x)
    if x.shape[1] > _MOST_FACTORISED or _is_binary(x).all():
        return shift
    triangle: Any = np.linalg.qr(x / sizes, "r") / math.sqrt(len(x))
    for at in np.flatnonzero(~_is_binary(x)):
        weights = np.linalg.lstsq(triangle[:, :at], triangle[:, at], rcond=1e-10)[0]
        if 1e-10 < np.linalg.norm(triangle[:, at] - triangle[:, :at] @ weights) < math.sqrt(1 / 5):
            shift[:at, at] = -weights * sizes[at] / sizes[:at]
    return shift
