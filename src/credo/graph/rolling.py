"""Roll the like terms that a Python loop built back into arrays."""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from credo.graph import Node, constant, substitute, variable, walk
from credo.graph.flat import unflatten_node
from credo.graph.node import is_known
from credo.graph.ops import elementwise as ew
from credo.graph.ops import views
from credo.graph.ops.indexing import POSITION, take
from credo.graph.ops.reduction import all_over, sum_over
from credo.graph.transform import rebuilt

#: Fewer like terms than this are left as they are.
_MANY = 16
_SUMS, _CONJUNCTIONS = (ew.add, ew.subtract), (ew.logical_and,)
Group = tuple[Node, ...]


def roll(inputs: Sequence[Node], value: Node) -> tuple[Sequence[Node], Node]:
    """An equal value, of inputs that have the same flat layout."""
    if len(inputs) >= _MANY:
        flat = variable("inputs", (sum(node.size for node in inputs),))
        inputs, [value] = [flat], substitute([value], unflatten_node(flat, inputs))
    return inputs, rolled(value)


def rolled(value: Node) -> Node:
    """An equal value, of the same variables."""
    return _Roller(value).rolled()


class _Roller:
    def __init__(self, root: Node) -> None:
        self.root = root
        self.order = [node for node in walk([root], is_known) if node.varies]
        self.uses = Counter(arg for node in self.order for arg in node.args)
        self._kinds: dict[Node, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._stacked: dict[Group, Node] = {}
        self._often_sliced: set[Node] = set()

    def rolled(self) -> Node:
        slices = Counter(node.args[0] for node in self.order if node.op is views.SLICE)
        inner = {arg for node in self.order for arg in node.args if self._continues(node, arg)}
        new: dict[Node, Node] = {}
        for node in self.order:
            new[node] = rebuilt(node, [new.get(arg, arg) for arg in node.args])
            if node.op in _SUMS + _CONJUNCTIONS and node not in inner:
                terms = [(sign, new.get(term, term)) for sign, term in self._terms(node)]
                new[node] = self._chain(node, terms) or new[node]
            elif node.op is views.CONCATENATE:
                new[node] = self._joined(new[node]) or new[node]
            if slices[node] >= _MANY:
                self._often_sliced.add(new[node])
        return new.get(self.root, self.root)

    def _continues(self, node: Node, arg: Node) -> bool:
        """Whether `arg` is an earlier link of the same sum or conjunction."""
        alike = any(node.op in ops and arg.op in ops for ops in (_SUMS, _CONJUNCTIONS))
        return alike and arg.varies and self.uses[arg] == 1

    def _terms(self, root: Node) -> list[tuple[int, Node]]:
        terms: list[tuple[int, Node]] = []
        stack = [(1, root)]
        while stack:
            sign, node = stack.pop()
            signs = sign, -sign if node.op is ew.subtract else sign
            for each in zip(signs, node.args, strict=True):
                (stack if self._continues(node, each[1]) else terms).append(each)
        return terms[::-1]

    def _chain(self, node: Node, terms: list[tuple[int, Node]]) -> Node | None:
        if len(terms) < _MANY:
            return None
        groups: dict[tuple[int, int], list[Node]] = defaultdict(list)
        for sign, term in terms:
            groups[sign, self._kind(term)].append(term)
        combine, reduce = (ew.add, sum_over) if node.op in _SUMS else (ew.logical_and, all_over)
        parts = []
        for (sign, _), group in groups.items():
            short = [reduce(self._stack(group), 0)] if len(group) >= _MANY // 4 else group
            parts += [part if sign > 0 else -part for part in short]
        return views.broadcast(functools.reduce(combine, parts), node.shape)

    def _joined(self, node: Node) -> Node | None:
        """A concatenation of many parts, kind by kind and then put back in order."""
        if node.op is not views.CONCATENATE or len(node.args) < _MANY:
            return None
        axis = node.attrs["axis"]
        ends = [0, *itertools.accumulate(part.shape[axis] for part in node.args)]
        groups: dict[int, list[int]] = defaultdict(list)
        for at, part in enumerate(node.args):
            groups[self._kind(part)].append(at)
        blocks = []
        for group in groups.values():
            parts = [node.args[at] for at in group]
            shape = views.replaced(parts[0].shape, axis, (len(parts) * parts[0].shape[axis],))
            blocks.append(views.reshape(views.move_axis(self._stack(parts), 0, axis - 1), shape))
        places = [np.arange(ends[at], ends[at + 1]) for group in groups.values() for at in group]
        return take(views.concatenate(blocks, axis), np.concatenate(places).argsort(), axis)

    def _kind(self, root: Node) -> int:
        """A number that terms share if they differ only in known values and in what they pick."""
        for node in walk([root], lambda node: node in self._kinds or self._is_leaf(node)):
            if node in self._kinds:
                continue
            key: Hashable
            if not node.varies:
                key = node.op is POSITION and node.attrs["length"]
            elif not node.args:
                key = node
            elif self._is_leaf(node):
                key = node.args[0], node.attrs["axis"]
            else:
                attrs = {k: v for k, v in node.attrs.items() if k != "label"}
                if "shape" in attrs:  # The node's shape says the same, without names for its axes.
                    attrs = {}
                key = node.op, repr(attrs), *(self._kinds[arg] for arg in node.args)
            self._kinds[node] = self._numbers.setdefault((node.shape, key), len(self._numbers))
        return self._kinds[root]

    def _is_leaf(self, node: Node) -> bool:
        return not node.varies or (node.op is views.SLICE and node.args[0] in self._often_sliced)

    def _stack(self, nodes: Sequence[Node]) -> Node:
        """Nodes of one kind, along a new first axis."""
        done, top = self._stacked, tuple(nodes)
        waiting = [top]
        while waiting:
            group = waiting.pop()
            first = group[0]
            if group in done:
                continue
            if len(set(group)) == 1:
                done[group] = first
            elif self._is_leaf(first):
                done[group] = _stacked_leaves(group)
            else:
                below = list(zip(*(node.args for node in group), strict=True))
                if missing := [each for each in below if each not in done]:
                    waiting += [group, *missing]
                elif (args := tuple(done[each] for each in below)) == first.args:
                    done[group] = first
                else:
                    done[group] = first.op.batch(first, args, len(group))
        return views.broadcast(done[top], (len(top), *top[0].shape))


def _stacked_leaves(group: Group) -> Node:
    first = group[0]
    if not first.varies:
        stacked = views.stack(group)
        return POSITION(stacked, **first.attrs) if first.op is POSITION else stacked
    whole, axis = first.args[0], first.attrs["axis"]
    picks = np.array(
        [views.positions(node.attrs["span"], whole.shape[axis]) for node in group], int
    )
    return views.move_axis(take(whole, constant(picks), axis), axis - 1, 0)
