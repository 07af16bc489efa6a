"""The next values of a linear Gaussian series."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from credo.distributions.abilities import HasMarginals
from credo.distributions.arguments import ArgumentMap, with_arguments
from credo.distributions.base import Generator
from credo.distributions.events import single_event, values_by_event
from credo.distributions.families.real import Normal
from credo.distributions.series.base import Sequences, Series, timeline_of
from credo.distributions.series.conditioning import Conditioned, Drawn, by_pattern, for_each_series
from credo.distributions.supports import real
from credo.graph import (
    Array,
    BatchEvaluator,
    Expr,
    Node,
    Operand,
    Shape,
    Tensor,
    constant,
    evaluate,
    plain,
    substitute,
    to_node,
)
from credo.graph.kalman import loadings
from credo.graph.ops.loop import stand_in
from credo.graph.ops.views import concatenate, reshape, sliced, zeros

#: How many are held at a time. A long past with hidden states takes very many for each draw.
_MOST_NORMALS = 2**21


def seen_in(values: Node) -> Array:
    """Which values are not missing. Only known ones can be."""
    if values.varies or not values.in_memory:
        return np.broadcast_to(True, plain(values.shape))
    return ~np.isnan(1.0 * evaluate(values))


class Continuation(Series, HasMarginals):
    """The values of `series` that follow `past`, of which only those that are `seen` are given."""

    series: Series
    past: Node
    seen: Node

    @classmethod
    def of(cls, series: Series, past: Node) -> Self:
        seen, axis = seen_in(past), -len(series.event_shape)
        steps = int(series.event_shape[0] - past.shape[axis])
        if seen.all():
            seen = np.ones(plain(past.shape[axis:]), bool)
        else:
            past = constant(np.nan_to_num(evaluate(past)))
        arguments = {"series": series, "past": past, "seen": constant(seen)}
        made = object.__new__(cls)  # Its parts have been checked.
        vars(made).update(arguments={"timeline": timeline_of(steps or None), **arguments})
        return made

    def map_arguments(self, change: ArgumentMap) -> Self:
        own, ndim = self.arguments, len(self.event_shape)
        arrays = {name: change(own[name], ndim) for name in ("past", "seen")}
        series = own["series"].map_arguments(change)
        return with_arguments(self, timeline=change(own["timeline"], 1), series=series, **arrays)

    def __repr__(self) -> str:
        return f"the continuation of {self.arguments['series']!r}"

    @property
    def step_shape(self) -> Shape:
        return self.arguments["series"].step_shape

    @property
    def support(self) -> Sequences:
        return Sequences(real, len(self.event_shape))

    def _given(self, seen: Array, future: Node | None = None) -> Conditioned:
        """For a single event, with this pattern of gaps in its past."""
        series, past, event = self.arguments["series"], self.arguments["past"], self.event_shape
        values = concatenate([past, future or zeros(event)])
        pattern = np.concatenate([seen, np.full(plain(event), future is not None)])
        return Conditioned(series, values, pattern)

    def _drawn(self, seen: Array) -> Drawn:
        value, noise = self._given(seen).drawn()
        return Drawn(sliced(value, 0, slice(len(seen), None)), noise)

    def drawn(self, shape: Shape) -> Drawn | None:
        """An array of these series, each from its own noise, unless they have different gaps."""
        (one, arrays), seen = single_event(self), evaluate(self.arguments["seen"])
        if seen.ndim > len(self.event_shape):
            return None
        value, noise = one._drawn(seen)
        arrays[noise] = normals = stand_in((*shape[: -seen.ndim], noise.size))
        return Drawn(for_each_series(lambda _: value, arrays, seen, seen.ndim), normals)

    def _for_each(self, build: Callable[[Self, Array], Node]) -> Tensor:
        one, arrays = single_event(self)
        seen, ndim = evaluate(self.arguments["seen"]), len(self.event_shape)
        return self._as_given(for_each_series(lambda each: build(one, each), arrays, seen, ndim))

    def mean(self) -> Tensor:
        def of_one(one: Self, seen: Array) -> Node:
            value, noise = one._drawn(seen)
            return substitute([value], {noise: zeros(noise.shape)})[0]

        return self._for_each(of_one)

    def std(self) -> Tensor:
        def of_one(one: Self, seen: Array) -> Node:
            rows = Expr(loadings(*one._drawn(seen)))
            unit = np.maximum(abs(rows).max(axis=1), math.ulp(0.0))
            norms = unit * np.sqrt(((rows / unit[:, None]) ** 2).sum(axis=1))
            return reshape(to_node(norms), self.event_shape)

        return self._for_each(of_one)

    def var(self) -> Tensor:
        return self.std() ** 2

    def marginals(self) -> Normal:
        return Normal(self.mean(), self.std())

    def log_density(self, x: Operand) -> Tensor:
        (one, arrays), seen = single_event(self), evaluate(self.arguments["seen"])
        arrays[future := stand_in(self.event_shape)] = to_node(x)

        def of_one(pattern: Array) -> Node:
            return one._given(pattern, future).log_density() - one._given(pattern).log_density()

        return Expr(for_each_series(of_one, arrays, seen, future.ndim))

    def draw(self, rng: Generator, size: Shape) -> Array:
        (one, arrays), event = single_event(self), plain(self.event_shape)
        patterns, which = by_pattern(evaluate(self.arguments["seen"]), len(event))
        which, values = np.broadcast_to(which, size).ravel(), values_by_event(arrays, size)
        draws = np.empty((len(which), *event))
        for at, pattern in enumerate(patterns):
            members, (value, noise) = np.flatnonzero(which == at), one._drawn(pattern)
            evaluator = BatchEvaluator([value], [*values, noise])
            step = max(_MOST_NORMALS // noise.size, 1)
            for piece in np.split(members, range(step, len(members), step)):
                own = {slot: rows[piece] for slot, rows in values.items()}
                own[noise] = rng.standard_normal((len(piece), noise.size))
                draws[piece] = evaluator(own, len(piece))[0]
        return draws.reshape(*size, *event)
