"""Read an argument as a multiple of a power of one unknown's entries, row by row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from credo.graph import Node, constant, dependents
from credo.graph.flat import flat_positions
from credo.graph.ops import elementwise as ew
from credo.graph.ops.indexing import TAKE
from credo.graph.ops.views import BROADCAST, CONCATENATE, RESHAPE, SLICE, TRANSPOSE, broadcast

_ONE, _TRUE = constant(1.0), constant(True)


@dataclass(frozen=True)
class Monomial:
    """scale · u[entry] ** power where `mask` holds, and `rest` elsewhere.

    If `complement`, it is 1 − u[entry]. The nodes are free of u, and broadcast to the argument.
    """

    #: Flat positions in u. None if u lines up with the argument by broadcasting.
    entry: Node | None = None
    scale: Node = _ONE
    power: float = 1.0
    complement: bool = False
    mask: Node = _TRUE
    rest: Node | None = None


def read_monomial(argument: Node, unknown: Node) -> Monomial | None:
    """The argument in terms of `unknown`, or None if it depends on it in some other way."""
    read: dict[Node, Monomial] = {}
    for node in dependents([argument], {unknown}):
        found = Monomial() if node is unknown else _step(node, read, unknown)
        if found is None:
            return None
        read[node] = found
    return read[argument]


def _step(node: Node, read: dict[Node, Monomial], unknown: Node) -> Monomial | None:
    op, args = node.op, node.args
    active = [at for at, arg in enumerate(args) if arg in read]
    if op is BROADCAST:
        return read[args[0]]
    if op is ew.where and 0 not in active:
        return _selection(lambda *parts: op(args[0], *parts), args[1:], read, unknown, False)
    if op is CONCATENATE:
        return _selection(lambda *parts: op(*parts, **node.attrs), args, read, unknown)
    if op is TAKE and args[0] is unknown and unknown.ndim == 1 and active == [0]:
        return Monomial(args[1])
    if op in (TAKE, SLICE, RESHAPE, TRANSPOSE) and active == [0]:
        return _selection(lambda x: op(x, *args[1:], **node.attrs), args[:1], read, unknown)
    if len(active) != 1:
        return None
    (at,) = active
    inner = read[args[at]]

    def applied(part: Node) -> Node:
        return op(*(part if arg in read else arg for arg in args))

    if op is ew.subtract and args[0].literal == 1 and inner.scale is _ONE and inner.power == 1:
        return replace(inner, complement=not inner.complement, rest=_maybe(applied, inner.rest))
    exponent = {ew.multiply: 1, ew.divide: -1 if at else 1, ew.sqrt: 0.5, ew.square: 2}.get(op)  # type: ignore[call-overload]
    if op is ew.power and at == 0:
        exponent = args[1].literal
    if exponent is None or inner.complement:
        return None
    unscaled = inner.scale is _ONE and op not in (ew.multiply, ew.divide)
    scale = _ONE if unscaled else applied(inner.scale)
    return replace(
        inner, scale=scale, power=inner.power * exponent, rest=_maybe(applied, inner.rest)
    )


def _maybe(function: Callable[[Node], Node], node: Node | None) -> Node | None:
    return None if node is None else function(node)


def _selection(
    select: Callable[..., Node],
    options: Sequence[Node],
    read: dict[Node, Monomial],
    unknown: Node,
    stretch: bool = True,
) -> Monomial | None:
    """An operation that only moves entries of `options` moves each part of their monomials."""
    parts = [read.get(option) for option in options]
    using = [part for part in parts if part is not None]
    if len({(part.power, part.complement) for part in using}) > 1:
        return None

    def moved(values: Sequence[Node | None], filler: Node | None = None) -> Node:
        """None marks an option whose value does not matter."""
        given = {value for value in values if value is not None}
        if len(given) == 1 and not (only := next(iter(given))).shape:
            return only
        if len(given) == 1 and not stretch:
            return given.pop()
        filled = [(filler or _ONE) if value is None else value for value in values]
        pairs = zip(filled, options, strict=True)
        return select(*(broadcast(x, option.shape) if stretch else x for x, option in pairs))

    entry = None
    if unknown.shape and (stretch or any(part.entry is not None for part in using)):
        everywhere = constant(flat_positions(unknown.shape))
        entry = moved([p.entry or everywhere if p else None for p in parts], constant(0))
    rests = [option if p is None else p.rest for option, p in zip(options, parts, strict=True)]
    return replace(
        using[0],
        entry=entry,
        scale=moved([part.scale if part else None for part in parts]),
        mask=moved([constant(False) if part is None else part.mask for part in parts]),
        # A half is valid as a probability, a rate and a scale.
        rest=moved(rests, constant(0.5)) if any(rests) else None,
    )
