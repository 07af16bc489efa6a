"""Follow the labels of axes through an expression."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from credo.errors import ModelError, quoted
from credo.graph import Axis, Node, evaluate, plain, walk
from credo.graph.flat import flat_positions
from credo.graph.ops.elementwise import Elementwise
from credo.graph.ops.linalg import MATMUL
from credo.graph.ops.reduction import Cumsum, Reduction
from credo.graph.ops.views import Concatenate
from credo.results.labels import Labels

#: For each axis its labels, or None if it has only positions.
_Axes = list[Sequence[Hashable] | None]
_REARRANGING = ("take", "slice", "reshape", "transpose", "broadcast")


class Selected(list[Hashable]):
    """The labels of entries that the user picked out, and so put in the order that is meant."""


def selected(axis: Sequence[Hashable], part: slice | Sequence[int]) -> Sequence[Hashable]:
    labels = axis[part] if isinstance(part, slice) else [axis[at] for at in part]
    return labels if isinstance(labels, range) else Selected(labels)


def require_aligned(first: Sequence[Hashable], second: Sequence[Hashable]) -> None:
    """Entries are paired by position, which their labels must not contradict."""
    axes = ours, theirs = list(first), list(second)
    if ours == theirs or len(ours) != len(theirs) or len(ours) == 1:
        return
    if set(ours) == set(theirs):
        raise ModelError(
            "The two sides have the same labels in different orders, and entries are paired by "
            "position.\n  Put one in the other's order first, as in b[list(a.labels[0])]."
        )
    chosen = all(isinstance(axis, Selected | range) for axis in (first, second))
    if not (chosen or list(range(len(ours))) in axes or [*map(str, ours)] == [*map(str, theirs)]):
        raise ModelError(
            f"The two sides have different labels, {quoted(ours, 4)} and {quoted(theirs, 4)}, and "
            "entries are paired by position.\n  Select the entries to pair from both, as in "
            "a[:] - b[:] for all of them."
        )


def rearranges(node: Node) -> bool:
    """Whether it holds entries of its first argument, at known positions."""
    return node.op.name in _REARRANGING and not any(arg.varies for arg in node.args[1:])


def labels_of(root: Node, known: Mapping[Node, Labels], strict: bool = False) -> Labels:
    """An axis has labels where each entry comes from one label's entries, and else positions.

    If `strict`, axes that are paired must be aligned.
    """
    found: dict[Node, _Axes] = {
        node: [None if axis == range(len(axis)) else axis for axis in labels]
        for node, labels in known.items()
    }
    given = dict(found)
    for node in walk([root], lambda each: each in known or not each.varies):
        if not node.varies or not node.args:
            found.setdefault(node, _by_dimension(node, given))
        elif node not in known:
            arguments = [found[arg] for arg in node.args]
            for first, second in _paired(node, arguments) if strict else ():
                require_aligned(first or (), second or ())
            found[node] = _from_arguments(node, arguments)
    return [axis or range(n) for axis, n in zip(found[root], plain(root.shape), strict=True)]


def _paired(node: Node, arguments: list[_Axes]) -> Iterator[_Axes]:
    """The axes of its arguments that run side by side, two at a time."""
    if node.op is MATMUL:
        yield [arguments[0][-1], arguments[1][-2]]
    elif isinstance(node.op, Elementwise | Concatenate):
        for at in range(-node.ndim, 0):
            if not isinstance(node.op, Concatenate) or (at - node.attrs["axis"]) % node.ndim:
                given = [each[at] for each in arguments if len(each) >= -at and each[at]]
                yield from map(list, itertools.pairwise(x for x in given if x and x[1:]))


def _from_arguments(node: Node, arguments: list[_Axes]) -> _Axes:
    first, op = arguments[0], node.op
    if not any(axis for axes in arguments for axis in axes):
        return [None] * node.ndim
    if rearranges(node):
        return _rearranged(node, first)
    if isinstance(op, Reduction):
        return [axis for at, axis in enumerate(first, -len(first)) if at not in node.attrs["axes"]]
    if op is MATMUL:
        return _shared(node, [[*first[:-1], None], [*arguments[1][:-2], None, arguments[1][-1]]])
    if isinstance(op, Concatenate):
        axes, parts = _shared(node, arguments), [each[node.attrs["axis"]] for each in arguments]
        joined = [label for part in parts for label in part or ()]
        axes[node.attrs["axis"]] = _distinct(joined) if all(parts) else None
        return axes
    if isinstance(op, Elementwise | Cumsum):
        return _shared(node, arguments)
    return _by_dimension(node, dict(zip(node.args, arguments, strict=True)))


def _shared(node: Node, arguments: list[_Axes]) -> _Axes:
    """The labels that the arguments agree on, as they broadcast."""
    axes: _Axes = []
    for at, length in enumerate(node.shape, -node.ndim):
        given = [each[at] for each in arguments if len(each) >= -at]
        full = [axis for axis in given if axis and len(axis) == length]
        agree = full and all(axis is full[0] or list(axis) == list(full[0]) for axis in full)
        axes.append(full[0] if agree else None)
    return axes


def _by_dimension(node: Node, others: Mapping[Node, _Axes]) -> _Axes:
    """The labels that other nodes have for its named dimensions."""
    wanted = {axis.name for axis in node.shape if isinstance(axis, Axis)}
    named = {
        (axis.name, int(axis)): labels
        for other, axes in (others.items() if wanted else ())
        for axis, labels in zip(other.shape, axes, strict=True)
        if isinstance(axis, Axis)
    }
    return [named.get((n.name, int(n))) if isinstance(n, Axis) else None for n in node.shape]


def _rearranged(node: Node, labels: _Axes) -> _Axes:
    """Each axis that runs along one axis of the source, and no other axis does."""
    source = node.args[0]
    found: _Axes = [None] * node.ndim
    if node.size == 0 or not node.shape:
        return found
    positions = np.asarray(evaluate(node, {source: flat_positions(source.shape)}), int)
    indices = np.unravel_index(positions, plain(source.shape))
    moves = np.array([[np.diff(x, axis=at).any() for at in range(node.ndim)] for x in indices])
    if node.op.name in ("slice", "take") and node.ndim == source.ndim:
        moves |= np.diag(np.equal(plain(node.shape), 1))  # A single entry keeps its label too.
    for old, new in np.argwhere(moves):
        if (axis := labels[old]) and moves[old].sum() == moves[:, new].sum() == 1:
            line = np.moveaxis(indices[old], new, 0).reshape(node.shape[new], -1)[:, 0]
            picks = isinstance(axis, Selected) or node.op.name in ("slice", "take")
            found[new] = _distinct((Selected if picks else list)(axis[at] for at in line.tolist()))
    return found


def _distinct(labels: list[Hashable]) -> list[Hashable] | None:
    return labels if len(set(labels)) == len(labels) else None
