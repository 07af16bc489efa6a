"""Notice when a user's code turns the length of a named axis into a plain number.

`len(x)` can only be a Python int, so whatever is computed from it cannot follow the axis when it is
resized. `x.shape[0]` can, as long as it is used whole: as an operand, or in a shape.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import SupportsIndex, overload
from weakref import WeakKeyDictionary

from credo.graph.node import VARIABLE, Axis, Node, Shape, walk


class Length(Axis):
    """A length from `x.shape`. As an operand it is a count that follows its axis."""

    def __repr__(self) -> str:  # Nodes are interned by it, so they keep this type.
        return f"Length({int(self)}, {self.name!r})"


@dataclass(frozen=True)
class Read:
    length: int
    #: False if it came along with other lengths, as in `n, k = x.shape`.
    deliberate: bool
    #: Whether Python has since done arithmetic with it, which gives a plain number.
    computed: bool = False


Reads = Mapping[Node, frozenset[Read]]
_READS: WeakKeyDictionary[Node, frozenset[Read]] = WeakKeyDictionary()


def _user_is_calling() -> bool:
    """Credo's own reads are harmless, since it builds its formulas again after a resize."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "credo.graph.expression"):
        frame = frame.f_back
    return not frame.f_globals.get("__name__", "").startswith("credo.")


def _is_derived(axis: Axis) -> bool:
    """Whether it is the length of a slice or a join, which only that operation can update."""
    return axis.name.startswith("(")


def _record(node: Node, lengths: Shape, deliberate: bool) -> None:
    axes = [n for n in lengths if isinstance(n, Axis)]
    if not axes or not _user_is_calling():
        return
    for leaf in (leaf for leaf in walk([node]) if not leaf.args):
        names = [n.name for n in leaf.shape if isinstance(n, Axis)]
        own = [axis for axis in axes if axis.name in names or (names and _is_derived(axis))]
        if own:
            _READS[leaf] = _READS.get(leaf, frozenset()) | {Read(int(n), deliberate) for n in own}


def _watched(method: Callable[..., object]) -> Callable[..., object]:
    """An arithmetic method of `int` that records its use, unless an expression takes over."""

    def watched(length: Length, *others: object) -> object:
        if not any(hasattr(other, "node") for other in others) and _user_is_calling():
            for leaf, found in reads_of(_READS).items():
                if repr(Axis(length, length.name)) in map(repr, leaf.shape):
                    _READS[leaf] = found | {Read(int(length), True, computed=True)}
        return method(length, *others)

    return watched


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "pow")
for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), "neg", "float"):
    setattr(Length, f"__{_name}__", _watched(getattr(int, f"__{_name}__")))


class _WatchedShape(tuple[int, ...]):
    node: Node

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Shape: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | Shape:
        found = super().__getitem__(key)
        _record(self.node, found if isinstance(found, tuple) else (found,), isinstance(found, int))
        return found

    def __iter__(self) -> Iterator[int]:
        _record(self.node, self.node.shape, deliberate=False)
        return super().__iter__()

    def __repr__(self) -> str:
        return repr(self.node.shape)


def shape_of(node: Node) -> Shape:
    """For `Expr.shape`."""
    if not any(isinstance(n, Axis) for n in node.shape) or not _user_is_calling():
        return node.shape
    shape = _WatchedShape(
        Length(n, n.name) if isinstance(n, Axis) and not _is_derived(n) else n for n in node.shape
    )
    shape.node = node
    return shape


def size_of(node: Node, axes: slice = slice(None)) -> int:
    """For `len` and `Expr.size`: the number of entries along some axes."""
    _record(node, node.shape[axes], deliberate=True)
    return math.prod(node.shape[axes])


def reads_of(leaves: Container[Node]) -> Reads:
    """The lengths of these leaves that have been read so far."""
    alive = [ref() for ref in _READS.keyrefs()]  # A copy, since other threads may add to it.
    return {leaf: _READS[leaf] for leaf in alive if leaf is not None and leaf in leaves}


def frozen_lengths(nodes: Sequence[Node], reads: Reads) -> list[Node]:
    """The leaves whose length may be among `nodes` as a plain number.

    One that was computed with is there. So is a deliberate read, unless a shape or a count accounts
    for it. Any other is there if some number looks like a function of it.
    """
    numbers = {abs(node.literal) for node in nodes if node.literal}
    variables = [node for node in nodes if node.op is VARIABLE]
    accounted = {n for node in variables for n in node.shape if type(n) is not Axis}
    accounted |= {n for node in nodes for n in node.attrs.get("shape", ()) if type(n) is Length}
    return [
        leaf
        for leaf, found in reads.items()
        if any(
            read.computed
            or (read.deliberate and read.length not in accounted)
            or any(_is_function_of(x, n) for x in numbers for n in {read.length, leaf.size})
            for read in found
        )
    ]


def suggests_length(number: float, length: int) -> bool:
    """With no read on record: whether it is a round multiple of such a function, and not usual."""
    if not 1e-12 < number < 1e12 or _is_short(number, 1):
        return False
    square = Fraction(min(number, 1 / number) ** 2).limit_denominator(16)
    if square and math.isclose(square, min(number, 1 / number) ** 2):
        return False
    factors = _factors(number, length)
    return any(math.isclose(x, 1) if _is_short(number, 2) else _is_short(x, 1) for x in factors)


def _is_function_of(number: float, length: int) -> bool:
    """Whether it is n, 1/n, a root or a log, or so long that only a multiple of one explains it."""
    factors = _factors(number, length)
    return any(math.isclose(x, 1) if _is_short(number) else _is_short(x) for x in factors)


def _factors(number: float, length: int) -> list[float]:
    usual = [f(n) for n in (length - 1, length) if n > 1 for f in (float, math.sqrt, math.log)]
    return [number * x**power for x in usual for power in (1, -1)]


def _is_short(number: float, digits: int = 4) -> bool:
    return math.isclose(float(f"{number:.{digits}g}"), number, rel_tol=1e-12)
