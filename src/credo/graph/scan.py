"""`scan`: a loop with a carry, traced once whatever its length."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from credo.errors import ModelError
from credo.graph.batching import batch
from credo.graph.dependence import dependents
from credo.graph.evaluate import evaluate_all
from credo.graph.expression import Expr, Operand, holds_expression, to_node
from credo.graph.flat import flatten_nodes, unflatten_node
from credo.graph.node import Level, Node, Shape, broadcast_shapes, plain
from credo.graph.ops import views
from credo.graph.ops.convolution import convolve
from credo.graph.ops.echo import ECHO
from credo.graph.ops.elementwise import minimum
from credo.graph.ops.indexing import take
from credo.graph.ops.loop import stand_in, states_of
from credo.graph.ops.reduction import cumsum
from credo.graph.transform import substitute
from credo.graph.unstacking import unstacked

#: Arrays, or nested tuples of them.
Tree: TypeAlias = Operand | tuple["Tree", ...] | None
#: From the carry and the earlier outputs, to the next carry and output.
Step: TypeAlias = Callable[[Tree, Expr], tuple[Tree, Tree]]


def scan(
    step: Callable[..., tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    past: Operand | None = None,
    weights: Operand | None = None,
) -> tuple[Any, Any]:
    """Run `carry, out = step(carry, x)` for each row `x` of `xs`. Return (last carry, outs).

    The carry, `xs` and `out` may each be a tuple. With `length` and no `xs`, x is None.
    `step` is called on expressions, not once for each row, and may use any of the model's.
    If only plain numbers go in, numbers come out.

    `past` has the outputs before the first, oldest first. The step then takes a third argument:
    as many of the latest outputs, or with `weights` the sum of `weights[k] * out[t - 1 - k]`.
    """
    arrays = leaves_of(xs)
    length = _common_length(arrays, length)
    rows = {stand_in(array.shape[1:], array.kind): array for array in arrays}

    def traced(carry: Tree, *earlier: Expr) -> tuple[Tree, Tree]:
        result = step(carry, shaped_like(xs, map(Expr, rows)), *earlier)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ModelError("The step of a scan must return a pair: (carry, out).")
        return result[0], result[1]

    if past is None and weights is None:
        carries, following, inits, out = trace(traced, init)
        last, outs = run(carries, following, inits, rows, length, leaves_of(out))
    elif weights is None:
        out, (last, outs) = 0, _with_window(traced, init, rows, length, _history(past))
    else:
        lags = _history(weights, "weights")
        before = views.zeros((1, *lags.shape[1:])) if past is None else _history(past)
        out, (last, outs) = 0, _with_weights(traced, init, rows, length, before, lags)
    nodes = [*last, *outs]
    results: Sequence[Operand] = [*map(Expr, nodes)]
    if all(node.level is Level.CONSTANT for node in nodes) and not holds_expression(
        (init, xs, past)
    ):
        results = [array[()] for array in evaluate_all(nodes)]
    return shaped_like(init, results[: len(last)]), shaped_like(out, results[len(last) :])


def _history(given: Operand | None, name: str = "past") -> Node:
    if given is None or not (node := to_node(given, name)).shape or not node.shape[0]:
        raise ModelError(f"{name}= of a scan needs a first axis, with an entry for each lag.")
    return node


def _one_output(out: Tree, past: Node) -> Node:
    if out is None or isinstance(out, tuple) or to_node(out).shape != past.shape[1:]:
        raise ModelError(
            f"past= of a scan has shape {plain(past.shape)}, so each step must give one output "
            f"of shape {plain(past.shape[1:])}."
        )
    return to_node(out)


def _with_window(
    step: Step, init: Tree, rows: Mapping[Node, Node], length: int, past: Node
) -> tuple[list[Node], list[Node]]:
    """The latest outputs are one more carry."""

    def shifting(both: tuple[Tree, Expr]) -> tuple[Tree, Node]:
        carry, out = step(*both)
        kept, new = views.sliced(both[1].node, 0, slice(1, None)), _one_output(out, past)
        return (carry, views.concatenate([kept, views.expand(new, 0)])), new

    carries, following, inits, out = trace(shifting, (init, past))
    last, outs = run(carries, following, inits, rows, length, [out])
    return last[:-1], outs


def _with_weights(
    step: Step, init: Tree, rows: Mapping[Node, Node], length: int, past: Node, weights: Node
) -> tuple[list[Node], list[Node]]:
    """The last output leads the state, so that the loop's `Echo` sums them all in place."""
    total, shape = stand_in(past.shape[1:]), plain(past.shape[1:])
    carries, following, inits, out = trace(lambda carry: step(carry, Expr(total)), init)
    following, inits = [_one_output(out, past), *following], [views.zeros(shape), *inits]
    init, lags = flatten_nodes(inits), int(weights.shape[0])
    state, offset = stand_in(init.shape), stand_in(shape)
    parts = [*unflatten_node(state, [total, *carries]).values()]
    weights = views.broadcast(views.move_axis(weights, 0, -1), (*shape, lags))
    echo = views.reshape(ECHO(state, views.reshape(weights, (-1, lags))), shape)
    inner = dict(zip(carries, parts[1:], strict=True)) | {total: echo + offset}

    # What the given past adds at each step, which is nothing after the last lag.
    early = views.sliced(convolve(views.move_axis(past, 0, -1), weights), -1, slice(-lags, None))
    early = views.concatenate([views.move_axis(early, -1, 0), views.zeros((1, *shape))])
    times = cumsum(views.broadcast(1, (length,)), 0) - 1
    rows = {**rows, offset: take(early, minimum(times, lags))}
    # A loop gives the state before each step, so one more step gives the last.
    rows = {s: views.concatenate([x, views.sliced(x, 0, slice(-1, None))]) for s, x in rows.items()}
    steps = rows[offset].shape[0]
    if not steps:
        return inits[1:], [views.zeros((0, *shape))]
    states = states_of(state, flatten_nodes(substitute(following, inner)), init, rows, steps)
    outs, *carried = batch(parts, {state: states}, steps)
    after = views.sliced(outs, 0, slice(1, None))
    return [views.item(each, 0, -1) for each in carried], [views.reshape(after, (length, *shape))]


def leaves_of(tree: Tree) -> list[Node]:
    """The arrays in nested tuples. None holds none."""
    if isinstance(tree, tuple):
        return [leaf for part in tree for leaf in leaves_of(part)]
    return [] if tree is None else [to_node(tree)]


def shaped_like(tree: Tree, leaves: Iterable[Operand]) -> Tree:
    """`leaves`, nested as `tree` is."""
    rest = iter(leaves)  # An iterator is its own, so the parts take from it in turn.
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([shaped_like(each, rest) for each in tree])
    return None if tree is None else next(rest)


def trace(
    step: Callable[[Any], tuple[Any, Any]], init: Any
) -> tuple[list[Node], list[Node], list[Node], Any]:
    """(stand-ins for the carry, their next values, their first values, the step's other result).

    A first value is broadcast to the shape that the step gives it, so 0 can start a vector.
    """
    inits = leaves_of(init)
    for _ in range(len(inits) + 1):
        carries = [stand_in(node.shape) for node in inits]
        carry, out = step(shaped_like(init, map(Expr, carries)))
        following = leaves_of(carry)
        if len(following) != len(inits):
            raise ModelError(
                f"The carry starts with {len(inits)} parts, but the step returns {len(following)}."
                "\n  A tuple is a carry of several parts; a list or an array is one."
            )
        pairs = list(zip(inits, following, strict=True))
        shapes = [_carry_shape(first.shape, then.shape) for first, then in pairs]
        if shapes == [node.shape for node in inits]:
            return carries, list(map(views.broadcast, following, shapes)), inits, out
        inits = list(map(views.broadcast, inits, shapes))
    raise ModelError("The carry must keep its shape, but it grows at every step.")


def run(
    carries: Sequence[Node],
    following: Sequence[Node],
    inits: Sequence[Node],
    rows: Mapping[Node, Node],
    length: int,
    outs: Sequence[Node],
) -> tuple[list[Node], list[Node]]:
    """The last carries, and `outs` at every step. Only what feeds back on itself is sequential."""
    rows, both = dict(rows), unstacked([*following, *outs], carries)
    following, outs = both[: len(carries)], both[len(carries) :]
    left = dict(zip(carries, zip(following, inits, strict=True), strict=True))
    while left:
        group = min((_needed_by(carry, left) for carry in left), key=len)
        thens, firsts = zip(*map(left.pop, group), strict=True)
        rows |= zip(group, _histories(group, thens, firsts, rows, length), strict=True)
    results = batch([*following, *outs], rows, length)
    last = [views.item(node, 0, -1) for node in results[: len(carries)]] if length else list(inits)
    return last, results[len(carries) :]


def _needed_by(carry: Node, left: Mapping[Node, tuple[Node, Node]]) -> list[Node]:
    """The carry, and those that it depends on through any number of steps."""
    group = [carry]
    for each in group:
        group += [n for n in dependents([left[each][0]], left) if n in left and n not in group]
    return group


def _histories(
    carries: Sequence[Node],
    following: Sequence[Node],
    inits: Sequence[Node],
    rows: Mapping[Node, Node],
    length: int,
) -> list[Node]:
    """Each of some carries, which depend on no others, before every step."""
    if not dependents(following, carries):  # It only lags behind the rows.
        joined = views.concatenate([views.expand(inits[0], 0), *batch(following, rows, length)])
        return [views.sliced(joined, 0, slice(-1))]
    init = _packed(inits)
    state = stand_in(init.shape)
    parts = _unpacked(state, carries)
    states = states_of(state, _packed(substitute(following, parts)), init, rows, length)
    return batch(list(parts.values()), {state: states}, length)


def _packed(parts: Sequence[Node]) -> Node:
    if len(parts) == 1:
        return parts[0]
    if len({part.shape for part in parts}) == 1:
        return views.stack(parts)
    return flatten_nodes(parts)


def _unpacked(state: Node, carries: Sequence[Node]) -> dict[Node, Node]:
    if len(carries) == 1:
        return {carries[0]: state}
    if len({carry.shape for carry in carries}) == 1:
        return {carry: views.item(state, 0, at) for at, carry in enumerate(carries)}
    return unflatten_node(state, carries)


def _carry_shape(first: Shape, then: Shape) -> Shape:
    try:
        return broadcast_shapes(first, then)
    except ModelError:
        raise ModelError(
            f"The carry must keep its shape, but a step turns {plain(first)} into {plain(then)}."
        ) from None


def _common_length(arrays: Sequence[Node], length: int | None) -> int:
    if any(not array.shape for array in arrays):
        raise ModelError("xs of a scan must have rows. A tuple is several arrays; a list is one.")
    lengths = [array.shape[0] for array in arrays]
    if length is not None:
        if not hasattr(length, "__index__") or length < 0:
            raise ModelError(f"length= of a scan must be a whole number, not {length!r}.")
        lengths.append(length if isinstance(length, int) else operator.index(length))
    if not lengths:
        raise ModelError("A scan needs xs to run over, or length=.")
    if len(set(lengths)) > 1:
        raise ModelError(f"A scan runs over arrays of one length, not {plain(lengths)}.")
    return broadcast_shapes(*((n,) for n in lengths))[0]
