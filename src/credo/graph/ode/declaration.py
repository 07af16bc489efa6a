"""Check the arguments of `ode`, and lay them out as a stack of independent subjects."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from credo.errors import ModelError
from credo.graph.evaluate import evaluate
from credo.graph.expression import Expr, Operand, holds_expression, to_node
from credo.graph.node import Array, Axis, Level, Node, broadcast_shapes, plain
from credo.graph.ode.jumps import Jumps, Schedule, as_state
from credo.graph.ode.system import System
from credo.graph.ode.tightening import LEAST_RTOL
from credo.graph.ops import views
from credo.graph.ops.loop import stand_in
from credo.graph.ops.ode import ODE, require_in_range
from credo.graph.subscripts import subscript


def ode(
    f: Callable[[Expr, Expr], Operand],
    y0: Operand,
    times: Operand,
    t0: Operand = 0,
    rtol: float = 1e-6,
    atol: ArrayLike = 1e-8,
    jumps: Jumps | None = None,
    *,
    subject: Operand | None = None,
    max_steps: int = 100_000,
) -> Expr | Array:
    """The solution of y' = f(t, y) with y(t0) = y0, at `times`. It is shaped (time, *y0.shape).

    `f` is called on expressions, and may use any of the model's. `jumps` adds amounts to the state,
    as `[(time, amount), ...]` or `(times, amounts)`. If an axis of `y0` runs over subjects,
    `subject` can say whose each time is, and the result then lacks that axis.
    If only plain numbers go in, numbers come out.
    """
    limits = _limits(rtol, atol, max_steps)
    start, when, schedule = to_node(t0, "t0"), to_node(times, "times"), Schedule.of(jumps)
    rows = None if subject is None else to_node(subject, "subject")
    if rows is not None and (when.ndim != 1 or rows.shape != when.shape):
        raise ModelError(
            f"subject= needs one entry for each time, but it has shape {plain(rows.shape)} and "
            f"the times have shape {plain(when.shape)}."
        )
    time, stop = stand_in(()), stand_in((), "int")
    initial, state, slope = _traced(f, as_state(y0), time)
    jump, adds_a_number = schedule.applied(time, stop, state)
    own = [start.shape, when.shape[1:], schedule.times.shape[1:]]
    whole = System.closed(slope, jump, time, stop, state)
    axis, system = _subjects(whole, [shape for shape in own if shape], rows is not None)
    if adds_a_number and system.state.size > 1:
        raise ModelError(
            f"A jump adds one number to a state of shape {plain(state.shape)}.\n  Give an amount "
            "for each compartment, such as [dose, 0], in a row of its own for each time."
        )
    stack = () if axis is None else (state.shape[axis],)
    if axis is not None:
        initial = views.expand(views.move_axis(initial, axis, 0), axis + 1)

    def for_each(x: Node, shape: Sequence[int]) -> Node:
        x = views.broadcast(x, (*stack, *shape))
        return x if rows is None else subscript(x, [rows])

    doses = views.transpose(schedule.times, range(schedule.times.ndim)[::-1])
    stops = for_each(doses, doses.shape[-1:])
    start = for_each(start, ())
    if rows is None:
        listed = views.move_axis(when, 0, -1) if when.ndim else views.expand(when, 0)
        listed = for_each(listed, listed.shape[-1:])
    else:
        listed = views.expand(when, 1)
    require_in_range("jumps", stops, start)
    solved = ODE(
        for_each(initial, system.state.shape), start, listed, stops,
        *(for_each(value, slot.shape) for slot, value in system.parameters.items()),
        slope=system.slope, jump=system.jump, states=system.state.size, **limits,
        slots=(time, stand_in(()), stop, *system.parameters, system.state),
    )  # fmt: skip
    if axis is not None:
        solved = views.item(solved, axis + 2, 0)
        solved = views.move_axis(solved, 0, axis + 1) if rows is None else views.item(solved, 1, 0)
    solved = solved if when.ndim else views.item(solved, 0, 0)
    if solved.level is not Level.CONSTANT or holds_expression((y0, times, t0)):
        return Expr(solved)
    if np.isnan(values := evaluate(solved)).any():
        raise ModelError(
            "The differential equation could not be solved up to the last time: its solution "
            f"is not finite, or it needs more than max_steps={max_steps:,}."
        )
    return values


def _limits(rtol: float, atol: ArrayLike, max_steps: int) -> dict[str, float]:
    relative, absolute = (to_node(each, "a tolerance") for each in (rtol, atol))
    if relative.varies or absolute.varies or relative.shape:
        raise ModelError("rtol and atol must be plain numbers.")
    if not LEAST_RTOL <= evaluate(relative) < 1:
        raise ModelError(f"rtol must be at least {LEAST_RTOL:g} and under 1, not {rtol!r}.")
    if not 0 < (least := float(evaluate(absolute).min())) < np.inf:
        raise ModelError(f"atol must be a positive number, not {atol!r}.")
    if not isinstance(max_steps, int | np.integer) or max_steps < 1:
        raise ModelError(f"max_steps must be a whole number, 1 or more, not {max_steps!r}.")
    return {"rtol": float(rtol), "atol": least, "min_steps": 0, "max_steps": int(max_steps)}


def _traced(
    f: Callable[[Expr, Expr], Operand], initial: Node, time: Node
) -> tuple[Node, Node, Node]:
    """(first state, its stand-in, its slope). One first state serves all the subjects of `f`."""
    if not callable(f):
        raise ModelError(f"The first argument of ode must be a function f(t, y), not {f!r}.")
    given = initial.shape
    for _ in range(2):
        state = stand_in(initial.shape)
        result = f(Expr(time), Expr(state))
        slope = as_state(result)
        if slope.size == state.size == 1:
            slope = views.reshape(slope, state.shape)
        if slope.shape == state.shape and state.size:
            return initial, state, slope
        if isinstance(result, list | tuple) and slope.shape[: state.ndim] == state.shape:
            initial = views.reshape(initial, state.shape + (1,) * (slope.ndim - state.ndim))
        elif slope.ndim <= state.ndim or slope.shape[slope.ndim - state.ndim :] != state.shape:
            break
        initial = views.broadcast(initial, slope.shape)
    raise ModelError(
        f"f(t, y) must return a slope for each entry of y0, which has shape {plain(given)}, but "
        f"it returns shape {plain(slope.shape)}."
    )


def _subjects(
    system: System, own: Sequence[Sequence[int]], indexed: bool
) -> tuple[int | None, System]:
    """An axis of the state whose entries do not interact, and the system of one of them.

    `own` has the shapes of whatever times are given for each subject.
    """
    shape, needed = system.state.shape, bool(own) or indexed
    wanted = broadcast_shapes(*map(tuple, own))
    axes = [at for at, n in enumerate(shape) if (needed or n > 1) and wanted in ((), (n,))]
    found = {at: one for at in axes if (one := system.for_one(at))}
    longer = [at for at in found if shape[at] > 1] or list(found)
    named = [at for at in found if isinstance(shape[at], Axis)] or longer
    if needed and len(named) != 1:
        why = "more than one could" if named else "there is none whose entries do not interact"
        raise ModelError(
            f"Times of each subject's own need an axis of y0 that runs over "
            f"{f'{wanted[0]} ' if len(wanted) == 1 else ''}subjects, but in its shape "
            f"{plain(shape)} {why}.\n  Give the subjects' parameters dims=, and let each "
            "subject's slope use only its own state."
        )
    axis = max(named, key=shape.__getitem__, default=None)
    return axis, system if axis is None else found[axis]
