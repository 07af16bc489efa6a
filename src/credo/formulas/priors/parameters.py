"""The parameters of a regression, each with the user's prior or its default."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from credo.columns import Label, listed
from credo.distributions import Distribution
from credo.errors import ModelError
from credo.formulas.reading.design import Block
from credo.graph import Array, Expr, plain, to_expression
from credo.model import Model
from credo.model.dimensions import DimNames

#: A distribution, or the numbers that fix a parameter.
Prior: TypeAlias = "Distribution | ArrayLike"
#: How the line of a default prior ends.
DEFAULT_MARK = "  (default)"
_POSITIVE = "positive", "HalfNormal(1), or Truncated(prior, lower=0)"


class Parameters:
    """Declares each parameter with the user's prior or the default, and keeps a list of them."""

    def __init__(self, model: Model, given: Mapping[str, Prior] | None) -> None:
        if not isinstance(given or {}, Mapping):
            raise ModelError("priors must be a dict, such as {'x': cr.Normal(0, 1)}.")
        self.model = model
        self._given = {_squeezed(name): (name, prior) for name, prior in (given or {}).items()}
        self.lines: dict[str, str] = {}
        #: What the user should know about them.
        self.notes: list[str] = []
        #: What goes before each name that the methods are given.
        self.prefix = ""

    def under(self, prefix: str) -> Parameters:
        """A view of the same parameters, for names that start with `prefix`."""
        view = copy.copy(self)
        view.prefix += prefix
        return view

    def unprefixed(self) -> Parameters:
        """A view for names that stand as they are."""
        view = copy.copy(self)
        view.prefix = ""
        return view

    def is_given(self, name: str) -> bool:
        return _squeezed(self.prefix + name) in self._given

    def given(self, name: str) -> Prior:
        return self._given[_squeezed(self.prefix + name)][1]

    def prior(self, name: str, default: Distribution) -> Prior:
        return self.given(name) if self.is_given(name) else default

    def declare(self, name: str, default: Distribution, dims: tuple[str, ...] = ()) -> Expr:
        return self.declare_as(name, self.prior(name, default), dims)

    def declare_as(self, name: str, prior: Prior, dims: tuple[str, ...]) -> Expr:
        """An unknown, or a constant if the prior is a number."""
        source = "" if self.is_given(name) else DEFAULT_MARK
        name = self.reserve(name)
        shape = tuple(len(self.model.coords[dim]) for dim in dims)
        if not isinstance(prior, Distribution):
            value = _fixed(name, prior, shape)
            self.lines[name] = f"{name} = {np.asarray(prior).tolist()}  (fixed)"
            return to_expression(value)
        self.lines[name] = f"{name} ~ {prior!r}{source}"
        if prior.shape and not shape:
            raise ModelError(
                f"{name!r} is one number, but its prior has shape {plain(prior.shape)}."
            )
        return self.model.param(name, prior, dims=dims or None)

    def bounded(self, name: str, default: Distribution, dims: tuple[str, ...] = ()) -> Expr:
        """One whose prior or value must lie within the support of its default."""
        prior = self.prior(name, default)
        lower, upper = default.support.plain_ends()
        lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
        if not isinstance(prior, Distribution):
            value = _fixed(name, prior, np.shape(prior))
            valid = bool(np.all((value > lower) & (value <= upper)))
        else:
            beyond = [x for x in (lower - 1e-9, upper + 1e-9) if self.is_given(name)]
            valid = not any(
                np.any(prior.log_density(x) > -np.inf) for x in beyond if np.isfinite(x)
            )
        if not valid:
            rule, example = ("a probability", "Beta(2, 2)") if upper == 1 else _POSITIVE
            raise ModelError(
                f"{self.prefix + name!r} must be {rule}, but {prior!r} is not.\n"
                f"  Give it a prior such as {example}."
            )
        return self.declare(name, default, dims)

    def derive(self, name: str, value: Expr | Array, dims: DimNames, report: bool = True) -> None:
        self.model.derive(self.reserve(name), value, dims, report=report)

    def latent(self, name: str, prior: Distribution, dims: DimNames, report: bool = True) -> Expr:
        """An unknown whose prior follows from other parameters, so that the user gives it none."""
        return self.model.param(self.reserve(name), prior, dims=dims, report=report)

    def dimension(self, name: str, labels: Sequence[Label]) -> str:
        return self.model.dimension(self.prefix + name, labels)

    def dims_of(self, name: str, block: Block) -> tuple[str, ...]:
        """The dimension along a term's columns, if it has labels."""
        return () if block.labels is None else (self.dimension(f"{name}_dim", block.labels),)

    def reserve(self, name: str) -> str:
        """Its whole name, which must be new."""
        name = self.prefix + name
        if name in self.model or name in self.lines:
            raise ModelError(
                f"Two parts of the model would be called {name!r}.\n"
                "  Give each effect once. If a column has that name, rename it or put it in I(...)."
            )
        return name

    def require_all_used(self) -> None:
        known = set(map(_squeezed, self.lines))
        for squeezed, (name, _) in self._given.items():
            if squeezed not in known:
                raise ModelError(
                    f"There is a prior for {name!r}, but the parameters that take one are "
                    f"{listed(list(self.lines))}."
                )


def joined(parts: list[Expr], leading: int = 0) -> Expr:
    """Numbers and vectors, one after another, behind so many `leading` axes."""
    if all(part.ndim == leading for part in parts):
        return to_expression(np.stack(parts, leading))
    vectors = [part if part.ndim > leading else part[..., None] for part in parts]
    return to_expression(np.concatenate(vectors, leading))


def _squeezed(name: object) -> str:
    return "".join(str(name).replace('"', "'").split())


def _fixed(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    entries = np.array(value, object)
    if not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in entries.flat):
        raise ModelError(
            f"The prior of {name!r} must be a distribution, such as cr.Normal(0, 1), or a finite "
            f"number that fixes it, not {value!r}."
        )
    if entries.shape not in ((), shape):
        raise ModelError(f"{name!r} has shape {shape}, but its value has shape {entries.shape}.")
    return np.broadcast_to(entries.astype(float), shape)
