"""NumPy's `x[...]`, in terms of slices and gathers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias, TypeGuard

import numpy as np

from credo.errors import ModelError
from credo.graph.evaluate import evaluate
from credo.graph.node import DATA, Level, Node, constant, plain, walk
from credo.graph.ops.elementwise import greater, where
from credo.graph.ops.indexing import NONZERO, position, take
from credo.graph.ops.views import expand, item, reshape, sliced, transpose

Part: TypeAlias = int | slice | Node | EllipsisType | None


def subscript(x: Node, key: Sequence[Part]) -> Node:
    """`x[key]`."""
    parts = _one_for_each_axis(x, key)
    gathers = any(isinstance(part, Node) for part in parts)
    # NumPy counts integers among the index arrays when it decides where their axes go.
    spots = [at for at, part in enumerate(key) if isinstance(part, Node | int)]
    adjacent = not spots or spots[-1] - spots[0] == len(spots) - 1
    indices: dict[int, Node] = {}
    axis = 0
    for part in parts:
        if part is None:
            x = expand(x, axis)
        elif isinstance(part, slice):
            x = sliced(x, axis, _whole_slice(part))
        elif isinstance(part, Node):
            indices[axis] = _checked(part, x, axis)
        else:
            x = item(x, axis, part)
            continue
        axis += 1
    if not gathers:
        return x
    at = min(indices) if adjacent else 0
    others = [a for a in range(x.ndim) if a not in indices]
    x = transpose(x, [*others[:at], *indices, *others[at:]])
    lengths = x.shape[at : at + len(indices)]
    flat, *rest = indices.values()
    if rest:
        for index, length in zip(rest, lengths[1:], strict=True):
            flat = flat * int(length) + index
        x = reshape(x, (*x.shape[:at], math.prod(lengths), *x.shape[at + len(indices) :]))
    return take(x, flat, at)


def _one_for_each_axis(x: Node, key: Sequence[Part]) -> list[int | slice | Node | None]:
    """Spell out the ellipsis, and turn each mask into the positions where it is true."""

    def is_mask(part: Part) -> TypeGuard[Node]:
        return isinstance(part, Node) and part.kind == "bool"

    used = sum(p.ndim if is_mask(p) else p is not None and p is not ... for p in key)
    if used > x.ndim or sum(part is ... for part in key) > 1:
        raise ModelError(f"Too many indices for an expression of shape {plain(x.shape)}.")
    parts: list[int | slice | Node | None] = []
    for part in key:
        if part is ...:
            parts += [slice(None)] * (x.ndim - used)
        elif is_mask(part):
            axis = sum(p is not None for p in parts)
            if part.varies:
                raise ModelError("A mask cannot depend on unknowns. Use np.where(mask, a, b).")
            if not part.shape or part.shape != x.shape[axis : axis + part.ndim]:
                raise ModelError(
                    f"A mask of shape {plain(part.shape)} does not fit shape {plain(x.shape)}."
                )
            parts += [NONZERO(part, axis=a) for a in range(part.ndim)]
        else:
            parts.append(part)
    return parts


def _whole_slice(part: slice) -> slice:
    try:
        bounds = [b if b is None else operator.index(b) for b in (part.start, part.stop, part.step)]
    except TypeError:
        raise ModelError(
            "A slice needs plain whole numbers. For a bound that is unknown, such as a change "
            "point, use np.where(np.arange(n) < bound, before, after)."
        ) from None
    if bounds[2] == 0:
        raise ModelError("The step of a slice cannot be 0.")
    return slice(*(b if b is None else int(b) for b in bounds))


def _checked(index: Node, x: Node, axis: int) -> Node:
    """The index, checked at once if it is known. Only plain arrays may count from the end."""
    length = x.shape[axis]
    names = [node.attrs["name"] for node in walk([index]) if node.op is DATA]
    target = f"index of {x.attrs['name']}" if "name" in x.attrs else "index"
    if index.level is Level.CONSTANT and np.any(evaluate(index) < 0):
        counts_back = greater(0, index) * greater(index, -length - 1)
        index = constant(evaluate(where(counts_back, index + int(length), index)))
    checked = position(index, length, names[0] if names else target)
    if checked.in_memory and not checked.varies:  # Partitions are checked when read.
        evaluate(checked)
    return checked
