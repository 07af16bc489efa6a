"""The solution of an initial value problem, and its derivatives by forward sensitivities."""

from __future__ import annotations

import importlib
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from credo.errors import DataError, ModelError, first_offender
from credo.graph.backend import Backend
from credo.graph.batching import batch, for_each_event
from credo.graph.dependence import variables
from credo.graph.differentiate import push_forward
from credo.graph.evaluate import evaluate
from credo.graph.node import Array, Node, Op, Shape, constant, plain, walk
from credo.graph.ode.switches import time_to_switch
from credo.graph.ops import elementwise as ew
from credo.graph.ops import views
from credo.graph.ops.indexing import take
from credo.graph.ops.loop import is_closed, stand_in
from credo.graph.ops.reduction import sum_over
from credo.graph.transform import substitute

#: The positions of the arguments. The parameters come last.
INITIAL, START, TIMES, STOPS, PARAMETERS = range(5)
#: Their derivatives are infinite at 0, where a sensitivity of 0 must cancel them.
_STEEP = (ew.power, ew.sqrt, ew.log)


class Ode(Op):
    """The states at `times` of a stack of systems y' = `slope`, with y = `jump` at each stop.

    The arguments are the initial state, its time, the times, the stops and any parameters. Each
    has the stack's axes first. The result is shaped (*stack, time, *state), with NaN from where a
    solve fails.

    `slope` and `jump` are in terms of `slots` alone. Those stand for the time, the time just before
    a stop, the stop's position among the stops, each parameter, and the state. The solver also
    stops where the slope switches, with a position of -1. The first `states` entries of the state
    are the system's own, and any others are their sensitivities.
    """

    result = "float"
    #: Until one is built, no graph need be searched for one.
    in_use = False

    def shape(
        self, initial: Node, start: Node, times: Node, stops: Node, *parameters: Node, **_: object
    ) -> Shape:
        stack, self.in_use = start.shape, True
        fits = all(arg.shape[: len(stack)] == stack for arg in (initial, times, stops, *parameters))
        if not fits or not times.ndim == stops.ndim == len(stack) + 1:
            raise ModelError("The parts of a differential equation differ in number of subjects.")
        require_in_range("times", times, start)
        return (*times.shape, *initial.shape[len(stack) :])

    def accepts(
        self, *args: Node, slope: Node, jump: Node, slots: tuple[Node, ...], states: int,
        **_: object,
    ) -> bool:  # fmt: skip
        return (
            len(args) >= PARAMETERS
            and is_closed([slope, jump], slots, _slot_shapes(args))
            and slope.shape == jump.shape == slots[-1].shape
            and 0 < states <= slope.size
            and slope.size % states == 0
        )

    def simplify(
        self, result: Shape, /, *args: Node, slope: Node, jump: Node, slots: tuple[Node, ...],
        states: int, **rest: object,
    ) -> Node | None:  # fmt: skip
        """Follow arguments whose named axes were resized."""
        shapes = _slot_shapes(args)
        if shapes == [slot.shape for slot in slots]:
            return None
        new = {s: stand_in(shape, s.kind) for s, shape in zip(slots, shapes, strict=True)}
        states = states * math.prod(shapes[-1]) // slope.size
        slope, jump = (views.broadcast(x, shapes[-1]) for x in substitute([slope, jump], new))
        return self(*args, slope=slope, jump=jump, slots=(*new.values(),), states=states, **rest)

    def evaluate(
        self, xp: Backend, *values: Array, slope: Node, jump: Node, slots: tuple[Node, ...],
        states: int, rtol: float, atol: float, min_steps: int, max_steps: int,
    ) -> Array:  # fmt: skip
        # The solver exists only as a routine, so this one operation is evaluated by the compiler.
        compiled = importlib.import_module("credo.compiler.evaluation").evaluate_compiled
        attrs = {"slope": slope, "jump": jump, "slots": slots, "states": states}
        limits = {"rtol": rtol, "atol": atol, "min_steps": min_steps, "max_steps": max_steps}
        shape = (*values[TIMES].shape, *plain(slope.shape))
        return xp.on_host(lambda *arrays: compiled(self, arrays, attrs | limits), shape, *values)

    def pullbacks(
        self, node: Node, adjoint: Node, positions: Sequence[int], masked: bool
    ) -> list[Node]:
        wanted = sorted({INITIAL if at == START else at for at in positions} - {TIMES})
        found = _by_sensitivities(node, adjoint, wanted) if wanted else {}
        initial, start, times = node.args[:STOPS]
        within = tuple(range(times.ndim - node.ndim, 0))
        if START in positions:
            found[START] = -sum_over(found[INITIAL] * _slope_at(node, start, initial), within)
        if TIMES in positions:
            found[TIMES] = sum_over(ew.times(adjoint, _slope_at(node, times, node)), within)
        return [found[at] for at in positions]

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        return self(*views.batch_all(node, args, size), **node.attrs)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        places, stacked = range(len(node.args)), node.args[START].ndim
        if axis > stacked:
            return None
        return tuple(axis if axis < stacked or at == TIMES else None for at in places)


ODE = Ode("ode")


def require_in_range(what: str, times: Node, start: Node) -> None:
    """Check known times, whenever they are replaced. A jump that never comes may be NaN."""
    if times.varies or start.varies or not times.in_memory:
        return
    try:
        values, first = evaluate(times), evaluate(start)[..., None]
    except DataError:  # A saved fit may lack its rows.
        return
    bad = values < first if what == "jumps" else ~((values >= first) & np.isfinite(values))
    if not bad.any():
        return
    offender = f"one is {values[bad][0]:g}"
    for leaf in (node for node in walk([times]) if not node.args and node.shape):
        if (same := np.isclose(evaluate(leaf), values[bad][0], 0, 0, equal_nan=True)).any():
            offender = first_offender(leaf.attrs.get("name", what), evaluate(leaf), same)
    raise DataError(
        f"The {what} of a differential equation must be finite and not before t0, but {offender}."
        "\n  Set t0= to the time at which the state is y0."
    )


def _slot_shapes(args: Sequence[Node]) -> list[Shape]:
    stacked = args[START].ndim
    return [(), (), (), *(arg.shape[stacked:] for arg in (*args[PARAMETERS:], args[INITIAL]))]


def _slope_at(node: Node, times: Node, states: Node) -> Node:
    time, _, _, *slots, state = node.attrs["slots"]
    stacked, arrays = node.args[START].ndim, {time: times, state: states}
    for slot, arg in zip(slots, node.args[PARAMETERS:], strict=True):
        arrays[slot] = views.expand(arg, stacked) if times.ndim > stacked else arg
    return for_each_event([node.attrs["slope"]], arrays)[0]


def _by_sensitivities(node: Node, adjoint: Node, wanted: Sequence[int]) -> dict[int, Node]:
    """The adjoints of some arguments, from one solve with a sensitivity for each entry of them."""
    stack, state = node.args[START].shape, node.attrs["slots"][-1]
    shapes = {at: node.args[at].shape[len(stack) :] for at in wanted}
    ends = [0, *itertools.accumulate(map(math.prod, shapes.values()))]
    spans = dict(zip(wanted, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))
    count = ends[-1]
    directions = {
        at: constant(np.eye(count)[:, spans[at]].reshape(count, *plain(shape)))
        for at, shape in shapes.items()
    }
    first = views.broadcast(directions.get(INITIAL, 0.0), (*stack, count, *state.shape))
    initial = views.concatenate([views.expand(node.args[INITIAL], len(stack)), first], len(stack))
    solved = ODE(initial, *node.args[START:], **node.attrs | _extended(node, directions, count))
    axis = len(stack) + 1
    terms = ew.times(views.expand(adjoint, axis), views.sliced(solved, axis, slice(1, None)))
    total = sum_over(terms, (len(stack), *range(axis + 1, terms.ndim)))
    return {
        at: views.reshape(views.sliced(total, -1, span), node.args[at].shape)
        for at, span in spans.items()
    }


def _extended(node: Node, directions: Mapping[int, Node], count: int) -> dict[str, object]:
    """The system whose state is the node's own, stacked on its derivative in each direction."""
    slope, jump, slots = (node.attrs[key] for key in ("slope", "jump", "slots"))
    time, before, stop, *parameters, state = slots
    masked = any(each.op in _STEEP for each in walk([slope, jump]))
    moving = {at: parameters[at - PARAMETERS] for at in directions if at >= PARAMETERS}
    moves = {slot: stand_in(slot.shape) for slot in (*moving.values(), state)}
    many = {moves[slot]: directions[at] for at, slot in moving.items()}
    [changed_slope] = push_forward([slope], moves, masked)
    [wait] = substitute([time_to_switch(slope, time, state, smooth=False)], {time: before})
    delays = []
    if shifting := {slot: moves[slot] for slot in variables([wait]) if slot in moves}:
        reached = ew.logical_and(ew.greater(0, stop), ew.greater(2 * (time - before), wait))
        delays.append(ew.where(reached, push_forward([wait], shifting, masked=True)[0], 0.0))
    if STOPS in directions:
        many[given := stand_in(())] = take(directions[STOPS], ew.maximum(stop, 0), 1)
        delays.append(ew.where(ew.greater(0, stop), 0.0, given))
    if delays:  # A later stop means longer on the slope before it, and less after.
        delay = sum(delays[1:], delays[0])
        arriving = moves[state] + ew.times(delay, substitute([slope], {time: before})[0])
        [changed_jump] = push_forward([jump], moves | {state: arriving, time: delay}, masked)
        changed_jump = changed_jump - ew.times(delay, substitute([slope], {state: jump})[0])
    else:
        [changed_jump] = push_forward([jump], moves, masked)
    whole = stand_in((1 + count, *state.shape))
    many[moves[state]] = views.sliced(whole, 0, slice(1, None))
    pairs = zip((slope, jump), batch([changed_slope, changed_jump], many, count), strict=True)
    joined = [views.concatenate([views.expand(own, 0), change]) for own, change in pairs]
    slope, jump = substitute(joined, {state: views.item(whole, 0, 0)})
    return {"slope": slope, "jump": jump, "slots": (*slots[:-1], whole)}


def share_solves(roots: Sequence[Node]) -> list[Node]:
    """Read each solution from the solve that gives its sensitivities too, if there is one."""
    solves = [node for node in walk(roots) if node.op is ODE]
    for own, wider in itertools.permutations(solves, 2):
        stacked, start = own.args[START].ndim, wider.args[INITIAL]
        if (
            (own.args[START:], own.attrs["slots"][0])
            == (wider.args[START:], wider.attrs["slots"][0])
            and own.attrs["rtol"] == wider.attrs["rtol"]
            and start.op is views.CONCATENATE
            and start.args[0] is views.expand(own.args[INITIAL], stacked)
        ):
            return share_solves(substitute(roots, {own: views.item(wider, stacked + 1, 0)}))
    return list(roots)
