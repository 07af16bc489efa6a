"""Lengths and subscripts, as text for generated source."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from credo.compiler.loops.lower import SMALL
from credo.graph import Axis, Node, Shape
from credo.graph.ops import views

Index = tuple[str, ...]  # One subscript for each axis.
VIEWS = (views.BROADCAST, views.RESHAPE, views.TRANSPOSE, views.SLICE)


def is_short(length: int) -> bool:
    """Whether a length is small whatever the data."""
    return length <= SMALL and not isinstance(length, Axis)


def text_sum(terms: Iterable[str]) -> str:
    parts = list(terms)
    number = sum(int(term) for term in parts if term.isdigit())
    return (
        " + ".join([term for term in parts if not term.isdigit()] + [str(number)] * bool(number))
        or "0"
    )


def text_product(factors: Iterable[str]) -> str:
    kept = [f"({factor})" if " " in factor else factor for factor in factors if factor != "1"]
    return "0" if "0" in kept else "*".join(kept) or "1"


class Lengths:
    """Names the lengths that a kernel reads at run time, and orders loops and storage by them."""

    def __init__(self, named: set[int]) -> None:
        self._named = named
        self.names: dict[int, str] = {}

    def is_fixed(self, n: int) -> bool:
        return n == 1 or (0 < n <= SMALL and n not in self._named)

    def text(self, n: int) -> str:
        return str(n) if self.is_fixed(n) else self.names.setdefault(int(n), f"n{len(self.names)}")

    def size(self, shape: Shape) -> str:
        return text_product(map(self.text, shape))

    def order(self, shape: Shape) -> list[int]:
        """The axes, outermost first. Short ones go outside, so that long ones vectorise."""
        return sorted(
            range(len(shape)), key=lambda at: (not self.is_fixed(shape[at]), shape[at] > SMALL)
        )

    def domain(self, shape: Shape) -> Shape:
        """The loops that run over an array of this shape."""
        return tuple(int(shape[at]) for at in self.order(shape) if shape[at] != 1)

    def index(self, shape: Shape) -> Index:
        """The subscripts that those loops give."""
        looped = [at for at in self.order(shape) if shape[at] != 1]
        return tuple(counter(looped.index(at)) if at in looped else "0" for at in range(len(shape)))

    def flat(self, shape: Shape, index: Index, order: Sequence[int]) -> str:
        """The position of an entry in storage."""
        terms = []
        for at, axis in enumerate(order):
            if index[axis] != "0":
                terms.append(
                    text_product([index[axis], *(self.text(shape[a]) for a in order[at + 1 :])])
                )
        return text_sum(terms)

    def within(self, span: views.Span, length: int, subscript: str) -> str:
        """The position in an axis of one entry of a slice of it."""
        chosen = views.positions(span, length)
        from_end = length - chosen.start
        if (
            self.is_fixed(length)
            or ((span[0] or 0) >= 0 and chosen.step > 0)
            or span[0] == chosen.start
        ):
            start = str(chosen.start) if chosen.start <= SMALL else self.text(chosen.start)
        else:
            start = f"{self.text(length)} - {from_end}"
        return text_sum([start, text_product([str(chosen.step), subscript])])

    def through_views(self, node: Node, index: Index) -> tuple[Node, Index]:
        """The stored or computed node behind a chain of views, and the entry of it."""
        while node.op in VIEWS and (node.varies or node.op is not views.SLICE):
            arg = node.args[0]
            if node.op is views.BROADCAST:
                index = broadcast_index(arg.shape, index)
            elif node.op is views.TRANSPOSE:
                index = tuple(index[node.attrs["axes"].index(at)] for at in range(node.ndim))
            elif node.op is views.SLICE:
                axis = node.attrs["axis"]
                moved = self.within(node.attrs["span"], arg.shape[axis], index[axis])
                index = with_subscript(index, axis, moved)
            elif [n for n in node.shape if n != 1] == [n for n in arg.shape if n != 1]:
                kept = (i for i, n in zip(index, node.shape, strict=True) if n != 1)
                index = tuple("0" if n == 1 else next(kept) for n in arg.shape)
            else:
                break
            node = arg
        return node, tuple("0" if n == 1 else i for i, n in zip(index, node.shape, strict=True))


def counter(depth: int) -> str:
    return "ijk"[depth] if depth < 3 else f"i{depth}"


def broadcast_index(shape: Shape, index: Index) -> Index:
    """The entry of an array of `shape` that broadcasting pairs with `index`."""
    return tuple(
        "0" if n == 1 else i for n, i in zip(shape, index[len(index) - len(shape) :], strict=True)
    )


def with_subscript(index: Index, axis: int, subscript: str) -> Index:
    at = axis % len(index)
    return (*index[:at], subscript, *index[at + 1 :])
