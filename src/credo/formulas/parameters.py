"""The parameters of a regression, each with the user's prior or its default."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from credo.columns import listed
from credo.distributions import Distribution
from credo.errors import ModelError
from credo.formulas.design import Block
from credo.graph import Array, Expr, plain, to_expression
from credo.model import Model
from credo.model.dimensions import DimNames

#: A distribution, or the numbers that fix a parameter.
Prior: TypeAlias = "Distribution | ArrayLike"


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

    def is_given(self, name: str) -> bool:
        return _squeezed(name) in self._given

    def prior(self, name: str, default: Distribution) -> Prior:
        return self._given.get(_squeezed(name), (name, default))[1]

    def declare(self, name: str, default: Distribution, dims: tuple[str, ...] = ()) -> Expr:
        return self.declare_as(name, self.prior(name, default), dims)

    def declare_as(self, name: str, prior: Prior, dims: tuple[str, ...]) -> Expr:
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

    def derive(self, name: str, value: Expr | Array, dims: DimNames, report: bool = True) -> None:
        self.reserve(name)
        self.model.derive(name, value, dims, report=report)

    def dims_of(self, name: str, block: Block) -> tuple[str, ...]:
        """The dimension along a term's columns, if it has labels."""
        return () if block.labels is None else (self.model.dimension(f"{name}_dim", block.labels),)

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


def joined(parts: list[Expr]) -> Expr:
    """Numbers and vectors, one after another."""
    if not any(part.ndim for part in parts):
        return to_expression(np.stack(parts))
    return to_expression(np.concatenate([part if part.ndim else part[None] for part in parts]))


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
