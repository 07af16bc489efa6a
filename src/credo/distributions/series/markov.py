"""Series whose next value depends on the last one alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Annotated, Any, Self, cast

import numpy as np

from credo.distributions.arguments import with_arguments
from credo.distributions.base import Generator
from credo.distributions.series.base import Sequences, Series, timeline_of
from credo.distributions.supports import Interval, Probabilities, simplex
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    Operand,
    Shape,
    Tensor,
    evaluate,
    plain,
    to_expression,
    to_node,
)
from credo.graph.node import broadcasts_to
from credo.graph.ops.views import concatenate, expand, sliced

#: A matrix whose rows are probabilities.
Transitions = Annotated[Any, Sequences(simplex, 2)]
#: Such a matrix for each time.
Moves = Annotated[Any, Sequences(simplex, 3)]


def _timeline(steps: int | None) -> Node:
    """A first value and `steps` more."""
    return timeline_of(steps + 1 if isinstance(steps, int | np.integer) else steps)


class MarkovChain(Series):
    """States 0..K-1. The first has probabilities `initial`; j goes to k with `transition[j, k]`.

    `transition` may also have a matrix for each time, or for each move, along its third last axis.
    """

    initial: Probabilities
    transition: Transitions

    def __init__(self, initial: Operand, transition: Operand, *, steps: int | None = None) -> None:
        super().__init__(_timeline(steps), initial, transition)
        if (found := self.arguments["transition"].shape[-2:]) != (self.states, self.states):
            raise ModelError(
                f"MarkovChain has {self.states} initial probabilities, so transition must be "
                f"{self.states} by {self.states}, not {plain(found)}."
            )

    @property
    def states(self) -> int:
        return int(self.arguments["initial"].shape[-1])

    @property
    def support(self) -> Sequences:
        return Sequences(Interval(0, self.states - 1, discrete=True))

    @property
    def moves(self) -> Node:
        """The matrices that lead to each time, along the third last axis, or one for all times."""
        return expand(self.arguments["transition"], -3)

    def sized(self, shape: Shape) -> Self:
        """Matrices that cannot be one for each of the variable's series are one for each time."""
        transition = self.arguments["transition"]
        stack, length = transition.shape[:-2], shape[-1] if shape else 0
        if type(self) is not MarkovChain or not length or broadcasts_to(stack, shape[:-1]):
            return super().sized(shape)
        if stack[-1] not in (length - 1, length):
            raise ModelError(
                f"transition of MarkovChain has {stack[-1]} matrices, but its variable has shape "
                f"{plain(shape)}.\n  Give one for each series, each time, or each move."
            )
        if stack[-1] < length:
            transition = concatenate([sliced(transition, -3, slice(1)), transition], -3)
        varying = VaryingMarkovChain(self.arguments["initial"], transition)
        return cast("Self", varying.sized(shape))

    def _is_in(self, z: Operand) -> Expr:
        return to_expression(z)[..., None] == np.arange(self.states)

    def log_density(self, z: Operand) -> Tensor:
        at = self._is_in(z)
        counts: Tensor = np.swapaxes(at[..., :-1, :], -1, -2) @ at[..., 1:, :]
        first = np.where(at[..., 0, :], np.log(self.initial), 0.0)
        moves = np.where(counts > 0, counts * np.log(self.transition), 0.0)
        return first.sum(axis=-1) + moves.sum(axis=(-2, -1))

    def draw(self, rng: Generator, size: Shape) -> Array:
        initial = np.broadcast_to(self.initial, (*size, self.states))
        path = [choose(rng, np.moveaxis(initial, -1, 0))]
        leaving = rows_of(evaluate(self.moves), size)
        for time in range(1, self.shape[-1]):
            path.append(choose(rng, leaving(time, path[-1])))
        return np.stack(path, axis=-1)

    def continued(self, past: Operand, steps: int) -> Self:
        at = self._is_in(to_expression(past)[..., -1])
        first = np.where(at[..., None], Expr(self.moves)[..., 0, :, :], 0.0).sum(axis=-2)
        return with_arguments(self, timeline=timeline_of(steps), initial=first.node)


class VaryingMarkovChain(MarkovChain):
    """`transition[t]` leads to time t, so the first matrix is not used."""

    transition: Moves
    family = "MarkovChain"
    time_axis = -3

    def __init__(self, initial: Operand, transition: Operand) -> None:
        super().__init__(initial, transition)

    @property
    def moves(self) -> Node:
        return self.arguments["transition"]

    def log_density(self, z: Operand) -> Tensor:
        at = self._is_in(z)
        taken = at[..., :-1, :, None] & at[..., 1:, None, :]
        first = np.where(at[..., 0, :], np.log(self.initial), 0.0)
        moves = np.where(taken, np.log(self.transition[..., 1:, :, :]), 0.0)
        return first.sum(axis=-1) + moves.sum(axis=(-3, -2, -1))

    @property
    def varying_in_time(self) -> dict[str, Node]:
        return {"transition": self.moves}

    def continued(self, past: Operand, steps: int, transition: Operand | None = None) -> Self:
        later = None if transition is None else to_node(transition, "transition")
        if later is None or later.shape[-3:] != (steps, self.states, self.states):
            raise ModelError(
                "transition of this MarkovChain changes with time. Give transition= with a matrix "
                "for each later time."
            )
        return MarkovChain.continued(with_arguments(self, transition=later), past, steps)


def choose(rng: Generator, weights: Array) -> Array:
    """A state for each entry, from weights along the first axis that need not sum to 1."""
    *edges, total = itertools.accumulate(weights)
    point = rng.random(total.shape) * total
    return sum((point >= edge for edge in edges), np.zeros(total.shape, int))


def rows_of(moves: Array, size: Shape) -> Callable[[int, Array], Array]:
    """From a time and a state for each entry of `size`, to that row of its matrix, states first."""
    *stack, times, count, _ = moves.shape
    rows = np.moveaxis(moves.reshape(-1, count), -1, 0).copy()
    starts = np.broadcast_to(np.arange(0, rows.shape[1], times * count).reshape(stack), size)
    return lambda time, state: rows.take(starts + time % times * count + state, axis=1)
