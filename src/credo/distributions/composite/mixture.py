"""Finite mixtures."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credo.distributions.arguments import components
from credo.distributions.base import Distribution, Generator
from credo.distributions.composite.base import Composite, only, with_batch_axis
from credo.distributions.scaled import Scaled
from credo.distributions.supports import Interval, Probabilities, Support
from credo.distributions.supports.scalars import Bound
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    Numeric,
    Operand,
    Shape,
    Tensor,
    plain,
    to_expression,
    to_node,
)
from credo.graph.ops.views import CONCATENATE, item, reshape
from credo.math import logsumexp

__all__ = ["Mixture"]

Components = Distribution | Sequence[Distribution]
#: Up to this many components of one batch are written out, so that they share one loop.
_UNROLLED = 4


class Mixture(Composite, Scaled):
    """Component k with probability `w[..., k]`.

    `components` is a list of distributions, or one whose last batch axis runs over them.
    """

    w: Probabilities
    components: Distribution | tuple[Distribution, ...]

    def __init__(
        self,
        w: Operand,
        components: Components | None = None,
        *,
        comp_dists: Components | None = None,
    ) -> None:
        given = comp_dists if components is None else components
        written = given if isinstance(given, list | tuple) else [given]
        parts = [self._require_distribution(part, scalar=False) for part in written]
        shape = to_node(w).shape
        listed = written is given and (len(parts) != 1 or shape[-1:] == (1,))
        for part in parts:
            if not part.proper or not part.normalised:
                raise ModelError(f"A Mixture's components must integrate to 1: {part!r} may not.")
        if len({(plain(part.event_shape), part.support.discrete) for part in parts}) > 1:
            raise ModelError(
                "A Mixture's components must be all discrete or all continuous, with one event "
                "shape.\n  For extra zeros, use cr.ZeroInflated or cr.Hurdle."
            )
        count = len(parts) if listed else (parts[0].batch_shape or (1,))[-1]
        if shape[-1:] != (count,):
            raise ModelError(
                f"w of Mixture has shape {plain(shape)}, but there are {count} components.\n"
                "  Its last axis needs one weight for each, as in [p, 1 - p]."
            )
        super().__init__(w, tuple(parts) if listed else with_batch_axis(parts[0]))

    @property
    def _takes_an_axis(self) -> bool:  # type: ignore[override]
        return isinstance(self.components, Distribution)

    def separate(self) -> list[Distribution]:
        """The components, one by one."""
        if not isinstance(self.components, Distribution):
            return list(self.components)
        return [
            self.components.map_arguments(lambda node, event, k=k: entry_along(node, -1 - event, k))  # type: ignore[misc]
            for k in range(self.arguments["w"].shape[-1])
        ]

    @property
    def event_shape(self) -> Shape:
        return components(self)[0].event_shape

    @property
    def support(self) -> Support:
        if _share_a_support(components(self)):
            return components(self)[0].support
        supports = [part.symbolic.support for part in self.separate()]
        if not all(isinstance(each, Interval) for each in supports):
            if len({each.describe() for each in supports}) > 1:
                raise ModelError("A Mixture's components must take the same kind of values.")
            return supports[0]

        def outermost(bounds: list[Bound], further: np.ufunc) -> Bound:
            if any(bound is None for bound in bounds):
                return None
            return functools.reduce(further, bounds)

        return Interval(
            outermost([each.lower for each in supports], np.minimum),
            outermost([each.upper for each in supports], np.maximum),
            all(each.open_lower for each in supports),
            all(each.open_upper for each in supports),
            supports[0].discrete,
        )

    def _log_weighted(self, term: Callable[[Distribution, Expr], Numeric], x: Operand) -> Tensor:
        x = to_expression(x)
        w = self.arguments["w"]
        if self._takes_an_axis and w.shape[-1] > _UNROLLED:
            spread: Any = np.expand_dims(x, -1 - len(self.event_shape))
            return logsumexp(np.log(Expr(w)) + term(components(self)[0], to_expression(spread)), -1)
        terms = [
            np.log(Expr(entry_along(w, -1, k))) + term(part, x)
            for k, part in enumerate(self.separate())
        ]
        return functools.reduce(np.logaddexp, terms)

    def log_density(self, x: Operand) -> Tensor:
        if _share_a_support(components(self)):
            return self._log_weighted(lambda part, at: Expr(part.log_density_inside(at)), x)
        return self._log_weighted(lambda part, at: part.log_density(at), x)

    def log_cdf(self, x: Operand) -> Tensor:
        return self._log_weighted(lambda part, at: part.log_cdf(at), x)

    def log_sf(self, x: Operand) -> Tensor:
        return self._log_weighted(lambda part, at: part.log_sf(at), x)

    def _average(self, value: Callable[[Distribution], Numeric]) -> Tensor:
        total: Any = 0.0
        for k, part in enumerate(self.separate()):
            weight = self.w[(..., k, *[None] * len(self.event_shape))]
            total = total + weight * np.where(weight > 0, value(part), 0.0)
        return total

    def mean(self) -> Tensor:
        return self._average(lambda part: part.mean())

    def _unit_and_variance(self) -> tuple[Numeric, Numeric]:
        mean = self.mean()
        unit = self._average(lambda part: np.hypot(part.std(), part.mean() - mean))
        unit = np.where((unit > 0) & (unit < np.inf), unit, 1.0)
        spread = self._average(
            lambda part: (part.std() / unit) ** 2 + ((part.mean() - mean) / unit) ** 2
        )
        return unit, np.where(np.isinf(mean), np.inf, spread)

    def draw(self, rng: Generator, size: Shape) -> Array:
        edges = np.cumsum(self.w, -1)
        labels = (rng.random(size)[..., None] * edges[..., -1:] >= edges).sum(-1)
        out = np.zeros((*size, *self.event_shape), int if self.support.discrete else float)
        for k, part in enumerate(self.separate()):
            if (chosen := labels == k).any():
                out[chosen] = only(part, chosen).draw(rng, (int(chosen.sum()),))
        return out


def _share_a_support(parts: list[Distribution]) -> bool:
    """Whether all have one support object, which then depends on no argument."""
    return all(part.support is parts[0].symbolic.support for part in parts)


def entry_along(node: Node, axis: int, k: int) -> Node:
    """Entry k along an axis. What was stacked comes back as it was written, links and all."""
    if node.op is CONCATENATE and node.attrs["axis"] == axis and len(node.args) == node.shape[axis]:
        return reshape(node.args[k], item(node, axis, k).shape)
    return item(node, axis, k if node.shape[axis] > 1 else 0)
