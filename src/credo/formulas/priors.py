"""Weakly informative priors on the scale of the data, and the user's in their place."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.distributions import Distribution
from credo.errors import DataError, ModelError
from credo.formulas.columns import listed
from credo.formulas.design import Design
from credo.graph import Array, Expr, plain, to_expression
from credo.model import Model

#: How many of the outcome's spreads one spread of a predictor is expected to be worth, at most.
_WIDTH = 2.5
#: With more columns, factorising the design matrix would take longer than the fit.
MOST_FACTORISED = 500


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
        binary = ((x == 0) | (x == 1)).all(axis=0) & (np.ptp(x, axis=0) > 0)
        return np.asarray(binary & (not self.has_units))


def _sizes(x: Array) -> Array:
    sizes = np.sqrt(np.mean(x**2, axis=0))
    return np.where(sizes > 0, sizes, 1)


def _adjusted_steps(x: Array) -> Array:
    """One over the size of what the other columns leave unexplained of each.

    In `year * f`, a modest effect takes huge coefficients that nearly cancel. Directions that are
    collinear to rounding error are left out, since the data say nothing about them.
    """
    if x.shape[1] > MOST_FACTORISED:
        return np.zeros(x.shape[1])
    sizes = _sizes(x)
    _, values, directions = np.linalg.svd(np.linalg.qr(x / sizes, "r"), full_matrices=False)
    seen = values > 1e-7 * values[0]
    lengths = np.linalg.norm(directions[seen] / values[seen, None], axis=0)
    return np.asarray(math.sqrt(len(x)) * lengths / sizes)


class Parameters:
    """Declares each parameter with the user's prior or the default, and keeps a list of them."""

    def __init__(self, model: Model, given: Mapping[str, Any] | None) -> None:
        if not isinstance(given or {}, Mapping):
            raise ModelError("priors must be a dict, such as {'x': cr.Normal(0, 1)}.")
        self.model = model
        self._given = {_squeezed(name): (name, prior) for name, prior in (given or {}).items()}
        self.lines: dict[str, str] = {}

    def is_given(self, name: str) -> bool:
        return _squeezed(name) in self._given

    def prior(self, name: str, default: Any) -> Any:
        return self._given.get(_squeezed(name), (name, default))[1]

    def declare(self, name: str, default: Distribution, dims: tuple[str, ...] = ()) -> Expr:
        return self.declare_as(name, self.prior(name, default), dims)

    def declare_as(self, name: str, prior: Any, dims: tuple[str, ...]) -> Expr:
        """An unknown, or a constant if the prior is a number."""
        self.reserve(name)
        shape = tuple(len(self.model.coords[dim]) for dim in dims)
        if not isinstance(prior, Distribution):
            value = _fixed(name, prior, shape)
            self.lines[name] = f"{name} = {np.asarray(prior).tolist()}  (fixed)"
            return to_expression(value)
        self.lines[name] = f"{name} ~ {prior!r}" + ("" if self.is_given(name) else "  (default)")
        if prior.shape and not shape:
            raise ModelError(
                f"{name!r} is one number, but its prior has shape {plain(prior.shape)}."
            )
        return self.model.param(name, prior, dims=dims or None)

    def positive(self, name: str, default: Distribution, dims: tuple[str, ...] = ()) -> Expr:
        prior = self.prior(name, default)
        if not isinstance(prior, Distribution):
            valid = bool(np.all(_fixed(name, prior, np.shape(prior)) > 0))
        else:
            valid = not self.is_given(name) or not np.any(prior.log_density(-1e-9) > -np.inf)
        if not valid:
            raise ModelError(
                f"{name!r} must be positive, but {prior!r} is not.\n"
                "  Give it a prior such as HalfNormal(1), or Truncated(prior, lower=0)."
            )
        return self.declare(name, default, dims)

    def reserve(self, name: str) -> None:
        if any(each.name == name for each in self.model.joint.declarations) or name in self.lines:
            raise ModelError(
                f"Two parts of the model would be called {name!r}.\n"
                "  Give each effect once. If a column has that name, rename it or put it in I(...)."
            )

    def require_all_used(self) -> None:
        known = set(map(_squeezed, self.lines))
        for squeezed, (name, _) in self._given.items():
            if squeezed not in known:
                raise ModelError(
                    f"There is a prior for {name!r}, but the parameters that take one are "
                    f"{listed(list(self.lines))}."
                )


def _squeezed(name: Any) -> str:
    return "".join(str(name).replace('"', "'").split())


def _fixed(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    entries = np.array(value, object)
    if not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in entries.flat):
        raise ModelError(
            f"The prior of {name!r} must be a distribution, such as cr.Normal(0, 1), or a finite "
            f"number that fixes it, not {value!r}."
        )
    if entries.shape not in ((), shape):
        raise ModelError(f"{name!r} has shape {shape}, but its value has shape {entries.shape}.")
    return np.broadcast_to(entries.astype(float), shape)
