"""The forms that `jumps=` takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

from credo.errors import ModelError
from credo.graph.dependence import take_rows
from credo.graph.expression import Expr, Operand, holds_expression, to_node
from credo.graph.node import Node, broadcast_shapes, plain
from credo.graph.ops import elementwise as ew
from credo.graph.ops import views

#: What is added to the state, or a function of the time and the state that gives the new state.
Change: TypeAlias = Operand | Callable[[Expr, Expr], Operand]
Jumps: TypeAlias = (
    Operand | Mapping[float, Change] | tuple[Operand, Change] | Sequence[tuple[Operand, Change]]
)
_FORMS = (
    "\n  Write jumps=[(time, amount), ...], jumps=(times, amounts), or a list of times alone "
    "to stop the solver there."
)


def as_state(value: Operand) -> Node:
    """A list of compartments may mix numbers with arrays that have an entry for each subject."""
    if not isinstance(value, list | tuple) or not value:
        return to_node(value)
    parts = [as_state(part) for part in value]
    if not holds_expression(value) and len({part.shape for part in parts}) == 1:
        return to_node(value)
    return _stacked(parts)


def _stacked(parts: Sequence[Node]) -> Node:
    shape = broadcast_shapes(*(part.shape for part in parts))
    return views.stack([views.broadcast(part, shape) for part in parts])


@dataclass(frozen=True)
class Schedule:
    """The times of jumps, with a column for each subject if they differ, and what happens."""

    times: Node
    #: One change for each time; or a single one, which may be an array with a row for each.
    changes: Sequence[Change]
    #: Whether it is that single one.
    together: bool = False

    @classmethod
    def of(cls, jumps: Jumps | None) -> Schedule:
        if isinstance(jumps, Mapping | zip):
            jumps = list(jumps.items() if isinstance(jumps, Mapping) else jumps)
        if not isinstance(jumps, list | tuple):
            times = views.zeros((0,)) if jumps is None else _times(jumps)
            if times.ndim > 1:
                raise ModelError(f"jumps= cannot have shape {plain(times.shape)}.{_FORMS}")
            return cls(views.reshape(times, (times.size,)), ())
        parts = cast("Sequence[Change]", jumps)
        pairs = [each for each in parts if isinstance(each, list | tuple) and len(each) == 2]
        numbers = not pairs and not any(callable(each) or as_state(each).ndim for each in parts)
        if len(parts) == 2:  # Only the brackets tell two pairs from a pair of times and amounts.
            is_pair, inner = isinstance(jumps, tuple), [isinstance(each, tuple) for each in pairs]
            if (numbers and is_pair) or inner == [is_pair, is_pair]:
                raise ModelError(f"jumps= could be two jumps, or times and amounts.{_FORMS}")
            if not numbers and (is_pair or len(pairs) < 2):
                times = _times(parts[0])
                return cls(times, parts[1:], True) if times.ndim else cls._of_pairs([parts])
        if numbers:
            return cls(_times(list(parts)), ())
        if len(pairs) < len(parts):
            raise ModelError(f"jumps= mixes pairs with other things.{_FORMS}")
        return cls._of_pairs(pairs)

    @classmethod
    def _of_pairs(cls, pairs: Sequence[Sequence[Change]]) -> Schedule:
        return cls(_stacked([_times(time) for time, _ in pairs]), [change for _, change in pairs])

    def applied(self, time: Node, stop: Node, state: Node) -> tuple[Node, bool]:
        """The state after a stop, and whether one number is added to every entry of it.

        The solver's own stops, whose position is -1, change nothing.
        """
        new, amounts = state, {}
        if not self.times.size:
            return state, False
        for at, change in enumerate(self.changes):
            if callable(change):
                after = as_state(change(Expr(time), Expr(state)))
                if after.shape != state.shape:
                    raise ModelError(
                        f"A jump turns a state of shape {plain(state.shape)} into one of shape "
                        f"{plain(after.shape)}."
                    )
                new = after if self.together else ew.where(ew.equal(stop, at), after, new)
            else:
                amounts[at] = change
        added = self._amounts(amounts, stop) if amounts else []
        if added:
            fitted = [_fitted(amount, listed, state) for amount, listed in added]
            if self.together:
                new = new + fitted[0]
            else:
                by_place, nothing = dict(zip(amounts, fitted, strict=True)), views.zeros(())
                rows = _stacked([by_place.get(at, nothing) for at in range(len(self.changes))])
                new = new + _row(rows, stop)
        if new is not state:
            new = ew.where(ew.greater_equal(stop, 0), new, state)
        return new, any(amount.size == 1 for amount, _ in added)

    def _amounts(self, amounts: Mapping[int, Operand], stop: Node) -> list[tuple[Node, bool]]:
        """Each amount, and whether it was written as a list of compartments."""
        found = [(as_state(each), isinstance(each, list | tuple)) for each in amounts.values()]
        if self.together and found[0][0].shape[:1] == self.times.shape[:1]:
            given = amounts[0]
            if isinstance(given, list | tuple):
                return [(_row(found[0][0], stop), isinstance(given[0], list | tuple))]
            return [(_row(found[0][0], stop), False)]
        return found


def _times(given: object) -> Node:
    if callable(given):
        raise ModelError(f"The time of a jump cannot be a function.{_FORMS}")
    return to_node(cast("Operand", given), "jumps")


def _row(rows: Node, stop: Node) -> Node:
    """Taken from the rows' sources, so that a share of every dose is one parameter, not many."""
    return views.item(take_rows(rows, views.expand(stop, 0)), 0, 0)


def _fitted(amount: Node, listed: bool, state: Node) -> Node:
    """A list of compartments lines up with the state's first axis, and an array with its last."""
    if listed and amount.shape == state.shape[: amount.ndim]:
        amount = views.reshape(amount, amount.shape + (1,) * (state.ndim - amount.ndim))
    ends = zip(amount.shape[::-1], state.shape[::-1], strict=False)
    if amount.ndim > state.ndim or any(n not in (1, length) for n, length in ends):
        raise ModelError(
            f"An amount of shape {plain(amount.shape)} cannot be added to a state of shape "
            f"{plain(state.shape)}.{_FORMS}"
        )
    return views.broadcast(amount, state.shape)
