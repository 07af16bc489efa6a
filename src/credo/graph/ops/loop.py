"""The one sequential operation: the states that a recurrence passes through."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.batching import batch
from credo.graph.dependence import dependents, variables
from credo.graph.differentiate import pull_back
from credo.graph.evaluate import evaluate_all
from credo.graph.node import DATA, VARIABLE, Array, Kind, Node, Op, Shape, plain, variable, walk
from credo.graph.ops.elementwise import isfinite, times, where
from credo.graph.ops.indexing import POSITION
from credo.graph.ops.views import broadcast, item, move_axis, zeros
from credo.graph.transform import rewrite, substitute


class Loop(Op):
    """The state before each of `length` steps, along a new first axis.

    `body` is the next state in terms of `slots` alone. They stand for the current state (the first
    argument is the initial one), one row of each of the next `rows` arguments, and the others.
    """

    masks = True
    result = "float"

    def shape(self, *args: Node, length: int, rows: int, **_: object) -> Shape:
        if any(arg.shape[0] != length for arg in args[1 : 1 + rows]):
            lengths = ", ".join(str(arg.shape[0]) for arg in args[1 : 1 + rows])
            raise ModelError(f"A scan of {length} steps cannot run over lengths {lengths}.")
        return (length, *args[0].shape)

    def accepts(
        self, *args: Node, body: Node, slots: tuple[Node, ...], rows: int, **_: object
    ) -> bool:
        return (
            0 <= rows < len(args) == len(set(slots))
            and [slot.shape for slot in slots] == _slot_shapes(args, rows)
            and all(slot.op is VARIABLE for slot in slots)
            and body.shape == args[0].shape
            and set(variables([body])) <= set(slots)
            and not any(node.op is DATA for node in walk([body]))
        )

    def simplify(
        self, result: Shape, /, *args: Node, body: Node, slots: tuple[Node, ...], rows: int,
        **rest: object,
    ) -> Node | None:  # fmt: skip
        """Follow arguments whose named axes were resized."""
        shapes = _slot_shapes(args, rows)
        if shapes == [slot.shape for slot in slots]:
            return None
        new = {s: stand_in(shape, s.kind) for s, shape in zip(slots, shapes, strict=True)}
        body = broadcast(substitute([body], new)[0], shapes[0])
        return self(*args, body=body, slots=(*new.values(),), rows=rows, **rest)

    def evaluate(
        self, xp: Backend, *values: Array, body: Node, slots: tuple[Node, ...], rows: int,
        length: int, backward: bool,
    ) -> Array:  # fmt: skip
        nodes = walk([body])
        known = dict(zip(slots, values, strict=True))
        fixed = [node for node in nodes if not node.varies]
        known |= zip(fixed, evaluate_all(fixed, backend=xp), strict=True)
        steps = [node for node in nodes if node not in known]
        order = -1 if backward else 1
        states = [xp.asarray(values[0], float)]
        for t in range(length)[::order][:-1]:
            known[slots[0]] = states[-1]
            for at in range(1, 1 + rows):
                known[slots[at]] = xp.asarray(values[at][t])
            for node in steps:
                arrays = [known[arg] for arg in node.args]
                known[node] = xp.asarray(node.op.evaluate(xp, *arrays, **node.attrs))
            states.append(known[body])
        return xp.stack(states[::order])[:length]

    def pullbacks(
        self, node: Node, adjoint: Node, positions: Sequence[int], masked: bool
    ) -> list[Node]:
        """Only the state's adjoint goes back step by step. The rest is done for all at once."""
        body, slots, length = (node.attrs[key] for key in ("body", "slots", "length"))
        backward, moving = node.attrs["backward"], 1 + node.attrs["rows"]
        arrays = dict(zip(slots, (node, *node.args[1:]), strict=True))
        fixed = {slot: arrays[slot] for slot in slots[moving:]}

        later, here = stand_in(body.shape), stand_in(body.shape)
        [through] = pull_back({body: later}, slots[:1], masked=True)
        [through] = rewrite([through], functools.partial(_plain_product, set(fixed)))
        rows = {here: adjoint} | {slot: arrays[slot] for slot in slots[:moving]}
        [earlier] = substitute([here + through], fixed)
        after = states_of(later, earlier, zeros(body.shape), rows, length, not backward)

        whole = {s: stand_in((length, *s.shape), s.kind) for s in slots[:moving]}
        seed = stand_in(node.shape)
        wanted = [whole.get(slots[at], slots[at]) for at in positions]
        parts = pull_back({batch([body], whole, length)[0]: seed}, wanted, masked=True)
        parts = substitute(parts, {seed: after} | fixed | {whole[s]: arrays[s] for s in whole})
        if positions[0] == 0:
            first = -1 if backward else 0
            start = item(adjoint, 0, first) + item(parts[0], 0, first) if length else None
            parts[0] = start or zeros(body.shape)
        return parts

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        slots, moving = node.attrs["slots"], 1 + node.attrs["rows"]
        args = [broadcast(args[0], (size, *node.shape[1:])), *args[1:]]
        changed = [at for at, arg in enumerate(args) if arg is not node.args[at]]
        new = {slots[at]: stand_in((size, *slots[at].shape), slots[at].kind) for at in changed}
        for at in changed:
            args[at] = move_axis(args[at], 0, 1) if 0 < at < moving else args[at]
        [body] = batch([node.attrs["body"]], new, size)
        attrs = node.attrs | {"body": body, "slots": tuple(new.get(s, s) for s in slots)}
        return move_axis(self(*args, **attrs), 1, 0)


LOOP = Loop("loop")


def _slot_shapes(args: Sequence[Node], rows: int) -> list[Shape]:
    return [arg.shape[1:] if 0 < at <= rows else arg.shape for at, arg in enumerate(args)]


def _plain_product(fixed: set[Node], node: Node) -> Node | None:
    """Move the care for 0 x infinity out of a recurrence, where it would lengthen every step."""
    if node.op is not times or not fixed.issuperset(variables(node.args[1:])):
        return None
    adjoint, slope = node.args
    return adjoint * where(isfinite(slope), slope, 0.0)


def stand_in(shape: Shape, kind: Kind = "float") -> Node:
    """A variable for a value that is supplied later, such as the carry while a step is traced."""
    return variable("carry", shape, kind)


def outer_parts(roots: Sequence[Node], leaves: Sequence[Node]) -> list[Node]:
    """The largest parts of `roots` that do not depend on `leaves`, plain numbers aside."""
    inner = dict.fromkeys(dependents(roots, set(leaves)))
    used = dict.fromkeys([*(arg for node in inner for arg in node.args), *roots])
    return [node for node in used if node not in inner and node.literal is None]


def in_place_of(node: Node, slot: Node) -> Node:
    """`slot`, fit to replace `node`: an index must still be seen to be checked."""
    return POSITION(slot, **node.attrs) if node.op is POSITION else slot


def states_of(
    state: Node,
    following: Node,
    init: Node,
    rows: Mapping[Node, Node],
    length: int,
    backward: bool = False,
) -> Node:
    """The value of `state` before each step, if a step turns it into `following`.

    At step t, each key of `rows` stands for row t of its value. Whatever does not depend on the
    state is computed outside the loop, for all steps at once.
    """
    assert plain(following.shape) == plain(state.shape) == plain(init.shape)
    outer = outer_parts([following], [state])
    by_row = set(dependents(outer, rows))
    moving = [node for node in outer if node in by_row]
    fixed = [node for node in outer if node not in by_row]
    slots = {node: stand_in(node.shape, node.kind) for node in (*moving, *fixed)}
    [body] = substitute([following], {n: in_place_of(n, slot) for n, slot in slots.items()})
    return LOOP(
        init,
        *batch(moving, rows, length),
        *fixed,
        body=body,
        slots=(state, *slots.values()),
        rows=len(moving),
        length=length,
        backward=backward,
    )
