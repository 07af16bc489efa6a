"""A series driven by its own past, such as GARCH and ARMA."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from credo.distributions.abilities import GaussianStructure
from credo.distributions.arguments import ArgumentMap, with_arguments
from credo.distributions.base import Distribution, Generator
from credo.distributions.events import values_by_event
from credo.distributions.families.real import Normal
from credo.distributions.gaussian_form import GaussianForm, normal_form
from credo.distributions.series.base import Sequences, Series, timeline_of
from credo.distributions.supports import Interval
from credo.errors import ModelError
from credo.graph import (
    Array,
    Expr,
    Node,
    Operand,
    Shape,
    Tensor,
    batch,
    constant,
    evaluate_all,
    is_affine,
    plain,
    substitute,
    to_node,
    variable,
    variables,
    walk,
)
from credo.graph.batching import for_each_event
from credo.graph.flat import flatten_nodes, unflatten_node
from credo.graph.kalman import Recursion
from credo.graph.ops.indexing import TAKE, take
from credo.graph.ops.loop import in_place_of, outer_parts, stand_in
from credo.graph.ops.reduction import sum_over
from credo.graph.ops.views import broadcast, concatenate, expand, reshape, sliced, zeros
from credo.graph.scan import run, trace


@dataclass(frozen=True, eq=False)
class Recurrence:
    """One step, traced. Its graphs use only `carries`, `value` and `slots`."""

    carries: tuple[Node, ...]
    emit: Distribution
    value: Node
    following: tuple[Node, ...]
    #: They stand for the first carries, and then for whatever else of the model a step uses.
    slots: tuple[Node, ...]

    def _readers(self, slot: Node) -> list[Node]:
        return [node for node in walk([*self.emit.nodes, *self.following]) if slot in node.args]

    def reads_in_turn(self, slot: Node) -> bool:
        """Whether it is only read a row at a time, by a carry that counts the steps."""
        counters = {c for c, new in zip(self.carries, self.following, strict=True) if new is c + 1}
        readers = self._readers(slot)
        if slot in (*self.emit.nodes, *self.following) or not readers:
            return False
        if any(each.op is not TAKE or each.attrs["axis"] != -slot.ndim for each in readers):
            return False
        indices = [each.args[1].args[0] for each in readers]
        return all({*variables([i])} <= counters and is_affine(i, counters) for i in indices)

    def lengthened(self, slot: Node, shape: Shape) -> Recurrence:
        """With more rows in a slot that it `reads_in_turn`."""
        longer = stand_in(shape, slot.kind)
        new = {each: take(longer, each.args[1].args[0]) for each in self._readers(slot)}
        return replace(
            self,
            emit=self.emit.map_graph(lambda nodes: substitute(nodes, new)),
            following=(*substitute(self.following, new),),
            slots=tuple(longer if each is slot else each for each in self.slots),
        )


class Recurrent(Series, GaussianStructure):
    """A series whose next value has the distribution `emit(carry)`.

    The carry starts as `init`, and becomes `step(carry, y)` after each value y. It may be a tuple.
    `steps` is the number of values, which a declaration otherwise takes from its shape or data.
    """

    recurrence: Recurrence
    #: The expression for each of the recurrence's slots.
    given: tuple[Node, ...]
    time_axis = 0

    def __init__(
        self,
        emit: Callable[[Any], Distribution],
        step: Callable[[Any, Any], Any],
        init: Any,
        *,
        steps: int | None = None,
    ) -> None:
        def traced(carry: Any) -> tuple[Any, Any]:
            if not isinstance(dist := emit(carry), Distribution):
                raise ModelError(f"emit of Recurrent must return a distribution, not {dist!r}.")
            value = stand_in(dist.shape, "int" if dist.support.discrete else "float")
            return step(carry, Expr(value)), (dist, value)

        if not callable(emit) or not callable(step):
            raise ModelError("Recurrent takes two functions, emit(carry) and step(carry, y).")
        carries, following, inits, (dist, value) = trace(traced, init)
        outer = outer_parts([*dist.nodes, *following], [*carries, value])
        slots = [stand_in(node.shape, node.kind) for node in (*inits, *outer)]
        new = {n: in_place_of(n, slot) for n, slot in zip(outer, slots[len(inits) :], strict=True)}
        closed = dist.map_graph(lambda nodes: substitute(nodes, new))
        step_alone = Recurrence(
            (*carries,), closed, value, (*substitute(following, new),), (*slots,)
        )
        super().__init__(timeline_of(steps), step_alone, (*inits, *outer))

    def map_arguments(self, change: ArgumentMap) -> Self:
        pairs = zip(self.given, self.recurrence.slots, strict=True)
        given = tuple(change(node, slot.ndim) for node, slot in pairs)
        return with_arguments(self, timeline=change(self.arguments["timeline"], 1), given=given)

    def __repr__(self) -> str:
        names = dict.fromkeys(node.attrs["name"] for node in variables(self.given))
        return f"Recurrent({self.recurrence.emit.family}{''.join(f', {name}' for name in names)})"

    proper = property(lambda self: self.recurrence.emit.proper)

    @property
    def step_shape(self) -> Shape:
        return self.recurrence.value.shape

    @property
    def support(self) -> Sequences:
        """That of one value, without bounds that change. The density still respects those."""
        entries = self.recurrence.emit.symbolic.support
        if isinstance(entries, Interval):
            ends = {"lower": entries.lower, "upper": entries.upper}
            moving: Any = {
                k: None for k, end in ends.items() if end is not None and to_node(end).varies
            }
            entries = replace(entries, **moving)
        return Sequences(entries, 1 + len(self.step_shape))

    def _along(
        self, series: Node, outs: list[Node], pick: Callable[[list[Node], list[Node]], list[Node]]
    ) -> list[Node]:
        """`pick(last carries, outs at every step)`, for one series or each of an array of them."""
        step = self.recurrence
        one = stand_in(series.shape[series.ndim - 1 - step.value.ndim :], series.kind)
        inits = step.slots[: len(step.carries)]
        found = run(step.carries, step.following, inits, {step.value: one}, one.shape[0], outs)
        arrays = {one: series, **dict(zip(step.slots, self.given, strict=True))}
        return for_each_event(pick(*found), arrays)

    def has_mass_at(self, x: Array) -> Array:
        return self.recurrence.emit.has_mass_at(x)

    def given_past(self, series: Node) -> Distribution:
        """The distribution of each value of `series`, given those before it."""
        emit = self.recurrence.emit

        def at_every_step(node: Node, event_ndim: int) -> Node:
            if not node.varies:
                return node
            full = broadcast(node, (*emit.batch_shape, *node.shape[node.ndim - event_ndim :]))
            return self._along(series, [full], lambda _, outs: outs)[0]

        return emit.map_arguments(at_every_step)

    def log_density(self, x: Operand) -> Tensor:
        term = self.recurrence.emit.log_density(Expr(self.recurrence.value)).node
        return Expr(self._along(to_node(x), [term], lambda _, terms: [sum_over(terms[0])])[0])

    def recursions(self, x: Node) -> list[Recursion] | None:
        """If each value is Normal about a linear function of the earlier ones, with a known sd."""
        if type(self.recurrence.emit) is not Normal:
            return None
        mean, sd = self.given_past(x).nodes
        if x in variables([sd]):
            return None
        return [Recursion(x, mean, sd)] if is_affine(mean, {x}) else self._with_carries(x, sd)

    def _with_carries(self, x: Node, sd: Node) -> list[Recursion] | None:
        """Carries that feed on themselves are hidden states with no noise, before each value."""
        step, time = self.recurrence, x.ndim - 1 - self.recurrence.value.ndim
        leaves, mu = [*step.carries, step.value], broadcast(step.emit.nodes[0], step.value.shape)
        if not all(is_affine(node, set(leaves)) for node in (mu, *step.following)):
            return None
        row = stand_in((sum(leaf.size for leaf in leaves),))
        rows, parts = stand_in((x.shape[time], row.size)), unflatten_node(row, leaves)
        carried, mean = (
            substitute([flatten_nodes(each)], parts)[0] for each in (step.following, [mu])
        )
        carried, mean, value = batch([carried, mean, parts[step.value]], {row: rows}, rows.shape[0])
        first = expand(flatten_nodes(step.slots[: len(step.carries)]), 0)
        means = concatenate([concatenate([first, sliced(carried, 0, slice(-1))]), mean], 1)
        states = variable("states", (*x.shape[:time], *rows.shape))
        arrays = {rows: states, **dict(zip(step.slots, self.given, strict=True))}
        means, value = for_each_event([means, value], arrays)
        noisy = reshape(broadcast(sd, x.shape), (*states.shape[:-1], step.value.size))
        sds = concatenate([zeros((*states.shape[:-1], row.size - step.value.size)), noisy], -1)
        return [Recursion(states, means, sds), Recursion(x, value, constant(0.0))]

    def gaussian_form(self, x: Node) -> GaussianForm | None:
        if not x.varies or len(found := self.recursions(x) or []) != 1:
            return None
        return GaussianForm(normal_form(x, found[0].mean, found[0].sd).quadratics)

    @property
    def varying_in_time(self) -> dict[str, Node]:
        """Each is named by its place among the slots."""
        step, length = self.recurrence, self.event_shape[0]
        return {
            str(at): node
            for at, (slot, node) in enumerate(zip(step.slots, self.given, strict=True))
            if node.ndim == slot.ndim and slot.shape[:1] == (length,) and step.reads_in_turn(slot)
        }

    def continued(self, past: Operand, steps: int, **later: Operand) -> Self:
        """`later` has the next rows of whatever is `varying_in_time`."""
        last = self._along(to_node(past), [], lambda carries, _: carries)
        step, given = self.recurrence, [*last, *self.given[len(last) :]]
        for name, rows in later.items():
            given[int(name)] = longer = concatenate([given[int(name)], to_node(rows)])
            step = step.lengthened(step.slots[int(name)], plain(longer.shape))
        return with_arguments(self, timeline=timeline_of(steps), recurrence=step, given=(*given,))

    def draw(self, rng: Generator, size: Shape) -> Array:
        step, count, shape = self.recurrence, math.prod(size), plain(self.step_shape)
        leaves = (*step.slots, *step.carries, step.value)
        many = {node: stand_in((count, *node.shape), node.kind) for node in leaves}
        rows = values_by_event(dict(zip(step.slots, self.given, strict=True)), size)
        values = {many[slot]: array for slot, array in rows.items()}
        events = len(shape) - len(step.emit.event_shape)

        def for_all(node: Node, event_ndim: int) -> Node:
            padding = (1,) * (events + event_ndim - node.ndim)
            return reshape(batch([node], many, count)[0], (count, *padding, *node.shape))

        emit, following = step.emit.map_arguments(for_all), batch(step.following, many, count)
        carries = [values[many[slot]] for slot in step.slots[: len(step.carries)]]
        series = []
        for _ in range(self.event_shape[0]):
            values |= {many[node]: a for node, a in zip(step.carries, carries, strict=True)}
            series.append(emit.at(values).draw(rng, (count, *shape[:events])))
            carries = evaluate_all(following, values | {many[step.value]: series[-1]})
        return np.stack(series, axis=1).reshape(*size, len(series), *shape)
