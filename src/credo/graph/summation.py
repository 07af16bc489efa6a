"""Sum the terms of a log density so that each part is computed as seldom as it can be."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

from credo.graph.node import Node, Shape, constant
from credo.graph.ops import elementwise as ew
from credo.graph.ops.reduction import SUM, all_over, count, sum_over
from credo.graph.ops.views import BROADCAST


def total(terms: Iterable[Node]) -> Node:
    """The sum of every entry of every term.

    Addends are summed apart. One that depends on no variable becomes a constant; one that was
    broadcast (a normal's log sigma) is computed once and multiplied; guards become one condition.
    """
    known: list[Node] = []
    varying: list[Node] = []
    conditions: dict[Node, None] = {}
    stack = [(term, constant(1.0), term.shape) for term in terms if term.size][::-1]
    opened: set[Node] = set()
    while stack:
        node, factor, shape = stack.pop()
        op, args = node.op, node.args
        # Opening a shared sum each time it is met could take exponential time.
        if not node.varies or (node in opened and op in (ew.add, ew.subtract)):
            op = None  # type: ignore[assignment]
        opened.add(node)
        if op is ew.add or op is ew.subtract:
            stack += [
                (args[1], factor if op is ew.add else -factor, shape),
                (args[0], factor, shape),
            ]
        elif op is ew.negative:
            stack.append((args[0], -factor, shape))
        elif op is BROADCAST:
            stack.append((args[0], factor, shape))
        elif op is ew.guard and factor.literal == 1:
            conditions[all_over(args[1])] = None
            stack.append((args[0], factor, shape))
        elif op is ew.multiply and not args[0].shape and not args[0].varies:
            stack.append((args[1], factor * args[0], shape))
        else:
            weight = factor if node.shape == shape else factor * _copies(node.shape, shape)
            summed = weight * sum_over(node)
            (varying if node.varies else known).append(summed)
    result = functools.reduce(ew.add, varying, functools.reduce(ew.add, known, constant(0.0)))
    ordered = sorted(conditions, key=lambda condition: condition.varies)
    return ew.guard(result, functools.reduce(ew.logical_and, ordered, constant(True)))


def _copies(small: Shape, shape: Shape) -> Node:
    padded = (1,) * (len(shape) - len(small)) + small
    return count(tuple(n for n, have in zip(shape, padded, strict=True) if have == 1))


def addends(root: Node) -> Iterator[tuple[Node, Node]]:
    """Undo `total`: the terms that add up to `root`, each after its known scalar factor."""
    stack, opened = [(constant(1.0), root)], set()
    while stack:
        factor, node = stack.pop()
        op, args = node.op, sorted(node.args, key=lambda arg: (arg.varies, arg.op is SUM))
        if op in (ew.add, ew.subtract) and not node.shape and node not in opened:
            opened.add(node)
            stack += [(factor if op is ew.add else -factor, node.args[1]), (factor, node.args[0])]
        elif op is ew.negative:
            stack.append((-factor, args[0]))
        elif op is ew.multiply and not args[0].varies and not args[0].shape:
            stack.append((factor * args[0], args[1]))
        else:
            yield factor, node


def summands(root: Node) -> Iterator[Node]:
    """Arrays whose entries add up as those of `root` do. A sum would hide what each one uses."""
    for factor, node in addends(root):
        for term in summands(node.args[0]) if node.op is SUM and node.varies else [node]:
            yield factor * term
