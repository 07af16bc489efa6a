"""`ExponentialFamily`: from a user's functions to distributions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from credo.distributions.base import Distribution
from credo.distributions.natural.definition import Definition, Traced
from credo.distributions.natural.members import Natural, VectorNatural
from credo.distributions.natural.priors import conjugate_prior
from credo.distributions.supports import Interval, Support
from credo.errors import ModelError
from credo.graph import Expr, Node, Operand, to_node

#: An interval, or its (lower, upper), where None is no bound.
Ends = Interval | Sequence[float | None]


def _interval(
    name: str, given: Ends | None, discrete: bool = False, is_open: bool = False
) -> Interval:
    if isinstance(given, Interval):
        discrete = discrete or given.discrete
        opens = is_open or given.open_lower, is_open or given.open_upper
        return Interval(given.lower, given.upper, *opens, discrete)
    try:
        low, high = (None if end is None else float(end) for end in given or (None, None))
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be (lower, upper), not {given!r}.") from None
    if not (-math.inf if low is None else low) < (math.inf if high is None else high):
        raise ModelError(f"{name} must have its lower bound below its upper, not {given!r}.")
    low, high = (None if end is None or math.isinf(end) else end for end in (low, high))
    return Interval(low, high, is_open, is_open, discrete)


class ExponentialFamily:
    """The family with density exp(η · statistic(x) − log_partition(η) + log_base(x)).

    `statistic` gives a number, or a list of them if η is a vector. `support` is the (lower, upper)
    of x, and `natural_support` that of η, or a list with a pair for each entry. None is no bound.
    """

    def __init__(
        self,
        statistic: Callable[[Expr], Operand],
        log_partition: Callable[[Expr], Operand],
        log_base: Callable[[Expr], Operand] | None = None,
        support: Ends | None = None,
        natural_support: Ends | Sequence[Ends] | None = None,
        discrete: bool = False,
    ) -> None:
        traced = Traced.of("statistic", statistic, ())
        shape, count = traced.result.shape, traced.result.size
        partition = Traced.of("log_partition", log_partition, shape)
        base = Traced.of("log_base", log_base or (lambda x: 0.0), ())
        if len(shape) > 1 or partition.result.shape or base.result.shape:
            raise ModelError(
                "In ExponentialFamily, statistic must give a number or a list of numbers, and "
                "log_partition and log_base one number each."
            )
        one_each = isinstance(natural_support, list | tuple) and any(
            isinstance(side, list | tuple | Support) for side in natural_support
        )
        given: Any = natural_support if one_each else [natural_support] * count
        if len(given) != count:
            raise ModelError(f"natural_support needs {count} pairs, one for each statistic.")
        sides = tuple(_interval("natural_support", side, is_open=True) for side in given)
        values = _interval("support", support, discrete)
        self._definition = Definition(traced, partition, base, values, sides)

    def __call__(self, eta: Operand) -> Distribution:
        """The member with natural parameter `eta`."""
        family = VectorNatural if self._definition.shape else Natural
        return family(self._parameter("eta", eta), self._definition)

    def conjugate_prior(self, nu: Operand, kappa: Operand) -> Distribution:
        """The density of η that is proportional to exp(η · nu − kappa log_partition(η))."""
        if len(self._definition.sides) > 2:
            raise ModelError("A conjugate prior is normalised for at most two natural parameters.")
        if to_node(nu).varies or to_node(kappa).varies:
            raise ModelError("nu and kappa of a conjugate prior must be known numbers.")
        return conjugate_prior(self._definition, self._parameter("nu", nu), kappa)

    def _parameter(self, name: str, value: Operand) -> Node:
        node, shape = to_node(value), self._definition.shape
        if shape and node.shape[-1:] != shape:
            raise ModelError(f"{name} must have one entry for each of the {shape[0]} statistics.")
        return node
