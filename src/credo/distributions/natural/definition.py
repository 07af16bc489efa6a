"""A user's exponential family as plain data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from credo.distributions.supports import Interval, Support
from credo.distributions.supports.base import Rule
from credo.errors import ModelError
from credo.graph import Expr, Node, Numeric, Operand, Shape, Tensor, to_node, variable, variables
from credo.graph.batching import for_each_event


@dataclass(frozen=True, eq=False)
class Traced:
    """A user's function of one event, as a graph."""

    argument: Node
    result: Node

    @classmethod
    def of(cls, name: str, function: Callable[[Expr], Operand], shape: Shape) -> Traced:
        if not callable(function):
            raise ModelError(f"{name} of ExponentialFamily must be a function, not {function!r}.")
        argument = variable(name, shape)
        result = to_node(function(Expr(argument)))
        if set(variables([result])) - {argument}:
            raise ModelError(f"{name} of ExponentialFamily cannot use a model's unknowns.")
        return cls(argument, result)

    def __call__(self, value: Operand) -> Expr:
        """The function of each event along the leading axes of `value`."""
        return Expr(for_each_event([self.result], {self.argument: to_node(value)})[0])


@dataclass(frozen=True, eq=False)
class _Box(Support):
    """Vectors with an interval for each entry."""

    sides: tuple[Interval, ...]
    event_ndim = 1

    def rules(self, x: Expr) -> list[Rule]:
        pairs = [rule for at, side in enumerate(self.sides) for rule in side.rules(x[..., at])]
        return [(ok, f"has an entry that {why}") for ok, why in pairs]

    def describe(self) -> str:
        return "vectors of " + "; ".join(side.describe() for side in self.sides)

    def constrain(self, free: Expr) -> tuple[Tensor, Numeric]:
        parts = [side.constrain(free[..., at]) for at, side in enumerate(self.sides)]
        log_jacobian = sum(np.zeros_like(value) + term for value, term in parts)
        return np.stack([value for value, _ in parts], -1), log_jacobian

    def unconstrain(self, x: Expr) -> Tensor:
        return np.stack([side.unconstrain(x[..., at]) for at, side in enumerate(self.sides)], -1)


@dataclass(frozen=True, eq=False)
class Definition:
    statistic: Traced
    log_partition: Traced
    log_base: Traced
    support: Interval
    sides: tuple[Interval, ...]

    @property
    def shape(self) -> Shape:
        """That of one natural parameter."""
        return self.statistic.result.shape

    @property
    def natural_support(self) -> Support:
        return _Box(self.sides) if self.shape else self.sides[0]

    def exponent(self, eta: Operand, nu: Numeric, kappa: Numeric) -> Expr:
        """η · ν − κ A(η)."""
        product = Expr(to_node(eta)) * nu
        return (product.sum(axis=-1) if self.shape else product) - kappa * self.log_partition(eta)

    def __repr__(self) -> str:
        return "..."
