"""What surrounds a family's own formulas: conversions, limits outside the support, shapes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from credo.errors import ModelError, first_offender
from credo.graph import (
    Array,
    Expr,
    Level,
    Node,
    Numeric,
    Operand,
    Tensor,
    evaluate,
    plain,
    to_expression,
    to_node,
)
from credo.graph.arrays import owned_array
from credo.graph.expression import holds_expression
from credo.graph.node import broadcast_shapes
from credo.graph.ops.elementwise import guard

if TYPE_CHECKING:
    from credo.distributions.base import Distribution

Formula = Callable[["Distribution", Tensor], Numeric]
Finish = Callable[["Distribution", Formula, Expr], Node]


def formula(method: Callable[..., Any], finish: Finish | None = None) -> Callable[..., Any]:
    """Run a method of one value on expressions, and return numbers if only numbers went in."""

    @functools.wraps(method)
    def apply(self: Distribution, x: Operand) -> Tensor:
        value = to_expression(x)
        node = finish(self, method, value) if finish else to_node(method(self.symbolic, value))
        numeric = node.level is Level.CONSTANT and not holds_expression(x) and not self._in_formula
        return evaluate(node)[()] if numeric else Expr(node)

    return apply


def summary(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Let a method overflow in silence, and give one answer for each member of the batch."""

    @functools.wraps(method)
    def apply(self: Distribution, *args: Operand, **kwargs: Operand) -> Tensor:
        if name == "quantile":
            args, kwargs = (probabilities(self, *args, **kwargs),), {}
        with np.errstate(all="ignore"):
            value = method(self, *args, **kwargs)
        shape = self.batch_shape if name == "entropy" else self.shape
        if isinstance(value, Expr):
            return np.broadcast_to(value, broadcast_shapes(value.shape, shape))
        if np.shape(value) != shape:
            with contextlib.suppress(ValueError):  # A family may know its shape better.
                value = value * np.ones(plain(shape), int)
        return np.asarray(value)[()]

    return apply


def probabilities(dist: Distribution, q: Operand) -> Array:
    """The levels of some quantiles, checked."""
    levels = np.asarray(q if isinstance(q, float | np.ndarray) else owned_array(q, "q"), float)
    if levels.ndim and not dist.event_shape:
        broadcast_shapes(levels.shape, dist.batch_shape)
    if (bad := ~((levels >= 0) & (levels <= 1))).any():
        raise ModelError(
            f"A quantile needs a level from 0 to 1: {first_offender('q', levels, bad)} is not."
        )
    return levels[()]


def _density_anywhere(dist: Distribution, method: Formula, x: Expr) -> Node:
    # A subclass may be calling its parent's formula, so use `method`, not the subclass's own.
    own = getattr(type(dist).log_density, "__wrapped__", None) is method
    inside = dist.log_density_inside(x) if own else to_node(method(dist.symbolic, x))
    allowed = dist.symbolic.support.contains(x)
    if not x.node.varies and not dist.event_shape:
        allowed = (allowed & np.isfinite(x)) | np.isnan(x)
    if x.node.level is Level.CONSTANT and not dist.event_shape and np.isnan(evaluate(x.node)).any():
        inside = to_node(np.where(np.isnan(x), np.nan, Expr(inside)))
    return guard(inside, allowed.node)


def _tail(below: float, above: float) -> Finish:
    """Give a log tail probability its limits outside the support, and steps if discrete."""

    def finish(dist: Distribution, method: Formula, x: Expr) -> Node:
        support = dist.symbolic.support
        at = np.floor(x) if support.discrete else x
        lower, upper = support.ends()
        has_atoms = dist.has_mass_at(np.zeros(()))  # A hurdle has one, at its lower end.
        too_low = (at < lower) | (at == -np.inf) if has_atoms else at <= lower
        value = np.where(too_low, below, np.where(at >= upper, above, method(dist.symbolic, at)))
        if x.node.level is Level.CONSTANT and np.isnan(evaluate(x.node)).any():
            value = np.where(np.isnan(x), np.nan, value)
        shape = broadcast_shapes(value.shape, dist.batch_shape)
        return dist._where_valid(np.broadcast_to(value, shape))

    return finish


FORMULAS: dict[str, Finish] = {
    "log_density": _density_anywhere,
    "log_cdf": _tail(-np.inf, 0.0),
    "log_sf": _tail(0.0, -np.inf),
}
