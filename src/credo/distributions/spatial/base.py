"""What the fields share: one value for each row of a known matrix, and draws from noise."""

from __future__ import annotations

import math
from typing import ClassVar, Self, cast

import numpy as np

from credo.distributions.abilities import GaussianStructure, HasMarginals, TakesLength
from credo.distributions.base import Distribution, Generator
from credo.distributions.events import evaluate_events, single_event, values_by_event
from credo.distributions.families.real import Normal
from credo.errors import DataError
from credo.graph import Array, Expr, Shape, Tensor
from credo.graph.ops.loop import stand_in
from credo.graph.ops.views import broadcast


class SpatialField(Distribution, GaussianStructure, HasMarginals, TakesLength):
    """A Gaussian vector. Axes before its last hold independent fields on the same graph."""

    #: The argument whose order is the length of an event.
    matrix_name: ClassVar[str] = "W"
    #: How many standard normals a draw takes for each entry.
    normals_each: ClassVar[int] = 1
    #: Those of the matrix's rows, if it was a labelled frame. A model holds them to its own.
    event_labels = cast("tuple[object, ...]", ())

    @property
    def event_shape(self) -> Shape:
        return (self.arguments[self.matrix_name].n,)

    def sized(self, shape: Shape) -> Self:
        if shape and shape[-1:] != (event := self.event_shape):
            raise DataError(
                f"{self.matrix_name} of {self.family} is {event[0]} by {event[0]}, but its "
                f"variable has {shape[-1]} values along its last axis.\n  It needs a row and a "
                "column for each area, with data or without, in the order of the variable's labels."
            )
        return self

    def _deviation(self, normals: Expr) -> Expr:
        """One event less its mean, from standard normals of shape (`normals_each`, entries)."""
        raise NotImplementedError

    def _variance(self) -> Expr:
        raise NotImplementedError

    def mean(self) -> Tensor:
        return self._as_given(broadcast(self.arguments.get("mu", 0.0), self.shape))

    mode = median = mean

    def var(self) -> Tensor:
        return self._as_given(self.symbolic._variance())

    def marginals(self) -> Normal:
        return Normal(self.mean(), self.std())

    def draw(self, rng: Generator, size: Shape) -> Array:
        one, arrays = single_event(self)
        normals = stand_in((self.normals_each, *self.event_shape))
        values = values_by_event(arrays, size)
        values[normals] = rng.standard_normal((math.prod(size), *normals.shape))
        deviations = evaluate_events(one._deviation(Expr(normals)).node, values, size)
        return np.asarray(self.mean()) + deviations
