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
from credo.graph.ops.echo import ECHO, at_every_step, echoes_in
from credo.graph.ops.elementwise import isfinite, times, where
from credo.graph.ops.indexing import POSITION
from credo.graph.ops.views import broadcast, concatenate, item, move_axis, sliced, zeros
from credo.graph.transform import rewrite, substitute


class Loop(Op):
    """The state before each of `length` steps, along a new first axis.

    `body` is the next state in terms of `slots` alone. They stand for the current state (the first
    argument is the initial one), one row of each of the next `rows` arguments, and the others.
    The body may also hold an `Echo` of the earlier states.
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
            0 <= rows < len(args)
            and is_closed([body], slots, _slot_shapes(args, rows))
            and body.shape == args[0].shape
            and len(echoes := echoes_in(body)) <= 1
            and all(e.args[0] is slots[0] and e.args[1] in slots[1 + rows :] for e in echoes)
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
                if node.op is ECHO:
                    arrays[0] = xp.stack(states[: -1 - arrays[1].shape[-1] : -1])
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

        steps = {slot: arrays[slot] for slot in slots[:moving]}
        whole = {s: stand_in((length, *s.shape), s.kind) for s in steps}
        heard = {e: at_every_step(whole[slots[0]], e.args[1], backward) for e in echoes_in(body)}
        steps |= {e: at_every_step(node, fixed[e.args[1]], backward) for e in heard}
        after = _adjoints_after(body, steps, fixed, adjoint, not backward)

        seed = stand_in(node.shape)
        wanted = [whole.get(slots[at], slots[at]) for at in positions]
        parts = pull_back({batch([body], whole | heard, length)[0]: seed}, wanted, masked=True)
        parts = substitute(parts, {seed: after} | fixed | {whole[s]: arrays[s] for s in whole})
        if positions[0] == 0:
            first = -1 if backward else 0
            start = item(adjoint, 0, first) + item(parts[0], 0, first) if length else None
            parts[0] = start or zeros(body.shape)
        return parts

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        slots, moving = node.attrs["slots"], 1 + node.attrs["rows"]
        args = [broadcast(args[0], (size, *node.shape[1:])), *args[1:]]
        for at in (slots.index(echo.args[1]) for echo in echoes_in(node.attrs["body"])):
            args[at] = broadcast(args[at], (size, *slots[at].shape))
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


def _adjoints_after(
    body: Node,
    steps: Mapping[Node, Node],
    fixed: Mapping[Node, Node],
    adjoint: Node,
    backward: bool,
) -> Node:
    """The adjoint of the state that each step gives. `steps` starts with the state's own slot."""
    own = {node: stand_in(node.shape) if node.op is ECHO else node for node in steps}
    state, echoes = next(iter(steps)), echoes_in(body)
    later, here = stand_in(body.shape), stand_in(body.shape)
    read = [state, *map(own.__getitem__, echoes)]
    found = pull_back({substitute([body], own)[0]: later}, read, masked=True)
    found = rewrite(found, functools.partial(_plain_product, set(fixed)))
    earlier, *sent = substitute([here + found[0], *found[1:]], fixed)
    rows, length = {here: adjoint} | {own[node]: steps[node] for node in steps}, adjoint.shape[0]
    if not echoes:
        return states_of(later, earlier, zeros(body.shape), rows, length, backward)
    # The echo's adjoint is itself echoed back, so it goes in front of the state's.
    weights = fixed[echoes[0].args[1]]
    *stack, width, _ = weights.shape
    both = stand_in((*stack, int(width + body.shape[-1])))
    delayed = concatenate([sliced(weights, -1, slice(1, None)), zeros((*stack, width, 1))], -1)
    returned = item(weights, -1, 0) * sent[0] + ECHO(both, delayed)
    head, tail = (sliced(earlier, -1, span) for span in (slice(width), slice(width, None)))
    parts = [sent[0], head + returned, tail][: 2 + bool(tail.size)]
    [following] = substitute(
        [concatenate(parts, -1)], {later: sliced(both, -1, slice(width, None))}
    )
    adjoints = states_of(both, following, zeros(both.shape), rows, length, backward)
    return sliced(adjoints, -1, slice(width, None))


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


def is_closed(bodies: Sequence[Node], slots: Sequence[Node], shapes: list[Shape]) -> bool:
    """Whether graphs use only constants and `slots`: distinct variables with these shapes."""
    leaves = {node for node in walk(bodies) if node.op in (VARIABLE, DATA)}
    distinct = len(set(slots)) == len(slots) and all(slot.op is VARIABLE for slot in slots)
    return distinct and [slot.shape for slot in slots] == shapes and leaves <= set(slots)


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
