"""Lay a differential equation out for the routine that solves it."""

from __future__ import annotations

import math

import numpy as np

from credo.compiler.loops.program import Callback, Extra, Failures, WithExtras
from credo.graph import Node, Shape, constant, variable
from credo.graph.ode.switches import time_to_switch
from credo.graph.ops import views
from credo.graph.ops.ode import ODE
from credo.graph.ops.sorting import ARGSORT

_LIMITS = ("rtol", "atol", "min_steps", "max_steps")
#: The vectors of the state's size that the routine works in, and the room that aligning them takes.
VECTORS, _PADDING = 11, 8


class SolveOde(WithExtras):
    """Each row of `members` is a subject's start, stops, parameters and initial state."""

    result = "float"

    def shape(self, members: Node, times: Node, *_: Node, slope: Node, **attrs: object) -> Shape:
        return (*times.shape, *slope.shape)

    def call(self, node: Node) -> tuple[str, tuple[int, ...]]:
        members, times, _, stop_order, _ = node.args
        lengths = (each.shape[-1] for each in (members, times, stop_order))
        sizes = node.attrs["slope"].size, node.attrs["states"]
        return "solve_ode", (math.prod(times.shape[:-1]), *lengths, *sizes)

    def extras(self, node: Node) -> list[Extra]:
        slope, jump, slots, n = (node.attrs[key] for key in ("slope", "jump", "slots", "states"))
        room = node.args[0].shape[-1] + (VECTORS + 2) * (slope.size + _PADDING) + n * (n + 1)
        wait = time_to_switch(slope, slots[0], slots[-1])
        callbacks = [Callback(slots, constant(0.0), slope), Callback(slots, wait, jump)]
        return [variable("scratch", (room,)), Failures(), *callbacks]


SOLVE_ODE = SolveOde("solve_ode", internal=True)


def lower_ode(node: Node) -> Node | None:
    if node.op is not ODE:
        return None
    initial, start, times, stops, *parameters = node.args
    parts = [
        views.reshape(x, (*start.shape, math.prod(x.shape[start.ndim :])))
        for x in (start, stops, *parameters, initial)
    ]
    members = views.concatenate([part for part in parts if part.shape[-1]], -1)
    limits = constant(np.array([node.attrs[key] for key in _LIMITS], float))
    return SOLVE_ODE(members, times, ARGSORT(times), ARGSORT(stops), limits, **node.attrs)
