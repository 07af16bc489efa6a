"""What every series shares: a length that comes from its declaration, and a way to go on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from credo.distributions.abilities import TakesLength
from credo.distributions.arguments import with_arguments
from credo.distributions.base import Distribution, Generator
from credo.distributions.supports import RealVector
from credo.distributions.supports.base import Entrywise, Rule, all_hold
from credo.errors import ModelError
from credo.graph import Array, Expr, Node, Operand, Shape, plain
from credo.graph.ops.views import zeros


@dataclass(frozen=True, eq=False)
class Sequences(Entrywise):
    """Arrays of `ndim` axes, time first, whose entries all lie in one set."""

    ndim: int = 1

    event_ndim = property(lambda self: self.ndim)
    discrete = property(lambda self: self.entries.discrete)

    def rules(self, x: Expr) -> list[Rule]:
        """One series of numbers has a condition for each entry, so that errors name the row."""
        by_entry = x.ndim == self.ndim and not self.entries.event_ndim
        return self.entries.rules(x) if by_entry else self._by_series(x)

    def _by_series(self, x: Expr) -> list[Rule]:
        axes = tuple(range(self.entries.event_ndim - self.ndim, 0))
        return [(np.all(ok, axes), f"has an entry that {why}") for ok, why in self.entries.rules(x)]

    def contains(self, x: Expr) -> Expr:
        return all_hold(self._by_series(x))

    def describe(self) -> str:
        return self.entries.describe()


def timeline_of(length: int | None) -> Node:
    """Zeros that carry a series' length as an argument, so that it follows its axis if resized."""
    if length is not None and (not isinstance(length, int | np.integer) or length < 1):
        raise ModelError(f"A series needs a whole, positive length, not {length!r}.")
    return zeros((0 if length is None else length if isinstance(length, int) else int(length),))


def whole_number(what: str, given: object, least: int) -> int:
    if not isinstance(given, int | np.integer) or given < least:
        raise ModelError(f"{what} must be a whole number, {least} or more, not {given!r}.")
    return int(given)


class Series(Distribution, TakesLength):
    """A family of series. Time is the first axis of an event; axes before it are other series."""

    #: Empty until the length is known.
    timeline: RealVector
    #: Whether some values of an observed series may be missing.
    takes_gaps = False
    #: Where time lies in each argument that is `varying_in_time`.
    time_axis = -1

    def __init__(self, timeline: Node, *others: object) -> None:
        super().__init__(timeline, *others)

    @property
    def step_shape(self) -> Shape:
        """The shape of the value at one time."""
        return ()

    @property
    def event_shape(self) -> Shape:
        return (self.arguments["timeline"].shape[-1], *self.step_shape)

    @property
    def varying_in_time(self) -> dict[str, Node]:
        """The arguments that have a value for each time."""
        return {}

    def sized(self, shape: Shape) -> Self:
        """The series with the length of a variable of `shape`, unless it has another."""
        length, *step = self.event_shape
        wanted = shape[-1 - len(step)] if len(shape) > len(step) else length
        if not wanted:
            raise ModelError(
                f"A {self.family} needs an axis for time, with at least one value"
                + (f", before {plain(step)}" if step else "")
                + ". Declare it with observations, shape= or dims=."
            )
        return with_arguments(self, timeline=timeline_of(wanted)) if length in (0, wanted) else self

    def continued(self, past: Operand, steps: int) -> Series:
        """The distribution of the next `steps` values, given the series `past`."""
        raise NotImplementedError

    def sample(self, size: int | Shape = (), seed: int | Generator | None = None) -> Array:
        if not self.event_shape[0]:
            raise ModelError(f"This {self.family} has no length yet. Give it steps=.")
        return super().sample(size, seed)

    def __repr__(self) -> str:
        shown = with_arguments(self)
        del shown.arguments["timeline"]
        return Distribution.__repr__(shown)
