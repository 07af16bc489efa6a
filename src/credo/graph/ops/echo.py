"""A weighted sum of a recurrence's earlier states, which it reads where they are stored."""

from __future__ import annotations

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.node import Array, Node, Op, Shape, plain, walk
from credo.graph.ops.convolution import convolve
from credo.graph.ops.views import move_axis, sliced


class Echo(Op):
    """Entry i is the sum over k of `weights[i, k]` times entry i of the state k steps ago.

    It has a meaning only in the body of a `Loop`, which holds at most one. The state may have more
    entries than the weights have rows, and both may have leading axes.
    """

    result = "float"

    def shape(self, state: Node, weights: Node) -> Shape:
        fits = state.ndim and (state.shape[:-1], state.ndim + 1) == (
            weights.shape[:-2],
            weights.ndim,
        )
        if not fits or weights.shape[-2] > state.shape[-1] or not weights.shape[-1]:
            raise ModelError(f"Weights {plain(weights.shape)} do not fit {plain(state.shape)}.")
        return weights.shape[:-1]

    def evaluate(self, xp: Backend, recent: Array, weights: Array) -> Array:
        """A loop gives its recent states along a first axis, the latest first."""
        lagged = xp.moveaxis(recent[..., : weights.shape[-2]], 0, -1)
        return (lagged * weights[..., : len(recent)]).sum(-1)


ECHO = Echo("echo")


def echoes_in(body: Node) -> list[Node]:
    return [node for node in walk([body]) if node.op is ECHO]


def at_every_step(states: Node, weights: Node, backward: bool) -> Node:
    """The echo for each of a loop's states, along the first axis."""
    order = slice(None, None, -1 if backward else None)
    series = move_axis(sliced(sliced(states, 0, order), -1, slice(int(weights.shape[-2]))), 0, -1)
    sums = sliced(convolve(series, weights), -1, slice(int(states.shape[0])))
    return sliced(move_axis(sums, -1, 0), 0, order)
