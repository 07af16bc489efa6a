"""The next time at which a slope changes abruptly, or a pulse in it peaks.

An adaptive solver sees the slope only at its stages, so it can step over a brief input. It cannot
if it stops wherever a function of time changes branch, turns or is steepest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from credo.graph.dependence import dependents
from credo.graph.differentiate import push_forward
from credo.graph.node import Node, Op, constant, walk
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import take
from credo.graph.ops.reduction import max_over
from credo.graph.ops.sorting import SEARCHSORTED
from credo.graph.ops.views import expand

_ROUNDED = (ew.floor, ew.ceil, ew.whole)
_COMPARED = (ew.greater, ew.greater_equal)
#: They are constant between their jumps.
_STEPS = (*_ROUNDED, *_COMPARED, ew.sign, SEARCHSORTED)
#: They turn, or are steepest, where their argument is zero.
_CENTRED = ("square", "power", "cosh", "hypot", "exp", "expit", "tanh", "arctan", "erf", "ndtr")
#: For each argument, the value that gives the result y, from y and any other argument.
_UNDONE: dict[Op, tuple[Callable[..., Node], ...]] = {
    ew.add: (ew.subtract, ew.subtract),
    ew.subtract: (ew.add, lambda y, a: a - y),
    ew.multiply: (ew.divide, ew.divide),
    ew.divide: (ew.multiply, lambda y, a: a / y),
    ew.power: (lambda y, b: ew.power(y, 1 / b), lambda y, a: ew.log(y) / ew.log(a)),
    ew.negative: (ew.negative,),
    ew.log: (ew.exp,),
    ew.log1p: (ew.expm1,),
    ew.exp: (ew.log,),
    ew.sqrt: (ew.square,),
    ew.square: (ew.sqrt,),
}


def time_to_switch(slope: Node, time: Node, state: Node, smooth: bool = True) -> Node:
    """It is infinite if none is to come. Without `smooth`, only jumps and kinks count."""
    of_state = set(dependents([slope], [state]))
    timed = [node for node in dependents([slope], [time]) if node not in of_state]
    gaps = dict.fromkeys(gap for node in timed for gap in _branch_gaps(node))
    if smooth:
        centres = (_straightened(gap, time) for node in timed for gap in _centre_gaps(node, time))
        gaps |= dict.fromkeys(gap for gap in centres if gap is not None)
    waits = [-max_over(-_time_to_zero(gap, time)) for gap in gaps if gap.size]
    return functools.reduce(ew.minimum, waits) if waits else constant(math.inf)


def _branch_gaps(node: Node) -> Iterator[Node]:
    """What reaches zero when the node changes branch."""
    if node.op is SEARCHSORTED and node.args[0].ndim == 1:
        knots, x = node.args
        near = ew.minimum(ew.maximum(expand(node, -1) + np.arange(-2, 2), 0), knots.size - 1)
        yield expand(x, -1) - take(knots, near)
    elif node.op in (*_COMPARED, ew.maximum, ew.minimum):
        yield node.args[0] - node.args[1]
    elif node.op in (ew.sign, ew.absolute):
        yield node.args[0]
    elif node.op in _ROUNDED:
        yield from _to_whole_numbers(node.args[0])


def _centre_gaps(node: Node, time: Node) -> Iterator[Node]:
    if node.op in (ew.sin, ew.cos):
        yield from _to_whole_numbers(node.args[0] / math.pi - 0.5 * (node.op is ew.sin))
    elif node.op.name in _CENTRED:
        yield from node.args
        if node.op is ew.exp:  # It also turns where its argument does, as a gamma density's does.
            yield _rate(node.args[0], time)
        elif node.op is ew.power:  # A high power leaps where its base is 1, as in a Hill curve.
            yield node.args[0] - 1


def _straightened(gap: Node, time: Node) -> Node | None:
    """A straight gap with the same zero, if what bends this one can be undone.

    Closing in on the zero of a curved one could take for ever, since it may only touch zero.
    """
    target, is_curved = constant(0.0), False
    while not _is_straight(gap, time):
        if gap.op is ew.multiply and gap.args[0] is gap.args[1]:
            gap = ew.square(gap.args[0])
        moving = [at for at, arg in enumerate(gap.args) if _moves(arg, time)]
        if gap.op not in _UNDONE or len(moving) != 1:
            return None
        [at] = moving
        target = _UNDONE[gap.op][at](target, *gap.args[:at], *gap.args[at + 1 :])
        gap, is_curved = gap.args[at], True
    return gap - target if is_curved else gap


def _to_whole_numbers(x: Node) -> tuple[Node, Node]:
    return x - (ew.floor(x) + 1), x - (ew.ceil(x) - 1)


def _rate(x: Node, time: Node) -> Node:
    return push_forward([x], {time: constant(1.0)})[0]


def _moves(x: Node, time: Node) -> bool:
    """Whether it changes between switches."""
    return time in walk([x], lambda node: node.op in _STEPS)


def _is_straight(gap: Node, time: Node) -> bool:
    """Whether it moves, and at a constant rate between switches."""
    return _moves(gap, time) and not _moves(_rate(gap, time), time)


def _time_to_zero(gap: Node, time: Node) -> Node:
    """A curved gap is taken to bend towards zero, so that a few stops close in from this side."""
    rate = _rate(gap, time)
    if _is_straight(gap, time):
        wait = -gap / rate
    else:
        # One that rounds to zero may not have switched yet. Near t = 0 it could stay so for ever.
        change = rate * ew.absolute(time)
        gap -= ew.where(ew.greater(ew.absolute(change), 1e-3), 1e-15 * change, 0.0)
        left, speed, bend = ew.absolute(gap), -ew.sign(gap) * rate, ew.absolute(_rate(rate, time))
        root = ew.sqrt(ew.square(speed) + 4 * left * bend)
        wait = ew.where(ew.greater(speed, 0), 2 * left / (speed + root), (root - speed) / bend / 2)
    return ew.where(ew.greater(wait, 0), wait, math.inf)
