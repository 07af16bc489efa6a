"""Series with arguments that may have a value for each time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, Self

from credo.distributions.arguments import require_within, with_arguments
from credo.distributions.series.base import Series, timeline_of
from credo.errors import ModelError
from credo.graph import Expr, Level, Node, Operand, Shape, plain, to_node
from credo.graph.node import broadcast_shapes, broadcasts_to
from credo.graph.ops.views import broadcast, concatenate, expand, reshape, sliced


class TimedSeries(Series):
    """Each `timed` argument is kept with a last axis for time, of length 1 if it does not change.

    A user's array is taken to have a value for each series if it can, and else one for each time.
    """

    timed: ClassVar[tuple[str, ...]] = ()
    #: For how many of the first times an argument may leave its value out.
    skipped = 0

    def _accept(self, name: str, value: Operand) -> object:
        timed = name in self.timed and value is not None and not hasattr(value, "log_density")
        return super()._accept(name, expand(to_node(value, name), -1) if timed else value)

    def _validate(self) -> None:
        if self.event_shape[0]:
            self.arguments |= self._aligned(())
        super()._validate()

    @property
    def batch_shape(self) -> Shape:
        """Until the length is known, so is the meaning of an array's last axis."""
        try:
            return super().batch_shape
        except ModelError:
            if self.event_shape[0] or not any(self._as_written(n).shape for n in self.timed):
                raise
            return ()

    def _as_written(self, name: str) -> Node:
        node = self.arguments[name]
        return reshape(node, node.shape[:-1]) if node.shape[-1] == 1 else node

    def _aligned(self, batch: Shape) -> dict[str, Node]:
        """The timed arguments, for an array of series of shape `batch`."""
        length, found = self.event_shape[0], {}
        for name in self.timed:
            node = self._as_written(name)
            by_series = broadcasts_to(node.shape, batch)
            is_column = bool(batch) and node.shape[-1:] == (1,)
            by_time = is_column or node.shape[-1:] in ((length,), (length - self.skipped,))
            found[name] = node if by_time and not by_series else expand(node, -1)
        return found

    def sized(self, shape: Shape) -> Self:
        series = super().sized(shape)
        if not self.timed or shape[-1:] != series.event_shape:
            return series
        series = with_arguments(series, **series._aligned(shape[:-1]))
        for name in self.timed:
            given, length = series._as_written(name), shape[-1]
            if series.arguments[name].ndim > len(shape) and given.size > 1:
                steps = f", or {length - self.skipped}: one for each step" * bool(self.skipped)
                raise ModelError(
                    f"{name} of {self.family} has shape {plain(given.shape)}, but the series has "
                    f"{length} times.\n  It needs one value, or {length}{steps}."
                )
        return series

    def check(self, level: Level = Level.DATA) -> None:
        """Entry by entry, so that an error names the time."""
        for name in self.timed:
            node, entries = self._as_written(name), self.domains[name].entries  # type: ignore[union-attr]
            if node.level <= level:
                require_within(self, name, node, entries)
        super().check(level)

    @property
    def varying_in_time(self) -> dict[str, Node]:
        return {name: node for name in self.timed if (node := self.arguments[name]).shape[-1] > 1}

    def _latest(self, name: str, count: int) -> Expr:
        """An argument at the last `count` times, or once if it does not change."""
        node = self.arguments[name]
        span = slice(max(node.shape[-1] - max(count, 0), 0), None)
        return Expr(sliced(node, -1, span) if node.shape[-1] > 1 else node)

    def _lengthened(self, kept: int, steps: int, later: Mapping[str, Operand]) -> Self:
        """The series over its last `kept` times and `steps` more."""
        longer = {}
        for name in self.varying_in_time:
            if name not in later:
                raise ModelError(
                    f"{name} of this {self.family} changes with time. Give {name}= for later times."
                )
            own, more = self._latest(name, kept).node, to_node(later[name], name)
            longer[name] = end_to_end([own, broadcast(more, (*more.shape[:-1], steps))])
        return with_arguments(self, timeline=timeline_of(int(kept + steps)), **longer)

    def __repr__(self) -> str:
        return Series.__repr__(with_arguments(self, **{n: self._as_written(n) for n in self.timed}))


def end_to_end(parts: list[Node]) -> Node:
    """Joined along their last axis, with the others broadcast together."""
    batch = broadcast_shapes(*(part.shape[:-1] for part in parts))
    return concatenate([broadcast(part, (*batch, part.shape[-1])) for part in parts], -1)
