"""An expression as a known, sparse linear map of its atoms.

An atom is a variable, or a part that is no known map of others. In `X @ b + tau * z[g] + exp(c)`
the atoms are `b`, `tau * z` and `exp(c)`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from credo.graph.dependence import map_rows, row_sources
from credo.graph.evaluate import evaluate
from credo.graph.node import Array, Node, Op, constant, is_known, plain, walk
from credo.graph.ops import elementwise as ew
from credo.graph.ops import views
from credo.graph.ops.indexing import POSITION, TAKE, take
from credo.graph.ops.linalg import MATMUL, matmul
from credo.graph.ops.reduction import SUM, sum_over

#: The atom whose coefficient is the known part of an expression.
ONE = constant(1.0)
# Past these, a node is left as an atom, so that shared sums and chained products cannot blow up.
_MOST_PIECES, _MOST_PRODUCTS = 2048, 2**22


@dataclass(frozen=True, eq=False)
class Piece:
    """`factor * sum(coef * atom.flat[index])`, summed over the first axis of the two arrays.

    Their other axes are the expression's, with length 1 wherever nothing changes along one.
    """

    atom: Node
    index: Array
    coef: Array
    factor: float = 1.0

    def map(self, change: Callable[[Array], Array]) -> Piece:
        return Piece(self.atom, change(self.index), change(self.coef), self.factor)

    def padded(self, ndim: int) -> Piece:
        extra = ndim + 1 - self.index.ndim
        return self.map(lambda a: a[(slice(None), *[None] * extra)]) if extra else self

    def times(self, array: Array) -> Piece:
        if array.size == 1:
            return Piece(self.atom, self.index, self.coef, self.factor * float(array.item()))
        if self.coef.size == 1:  # Share the user's array, which may be huge.
            coef = array.reshape((1,) * (self.coef.ndim - array.ndim) + array.shape)
            return Piece(self.atom, self.index, coef, self.factor * float(self.coef.item()))
        return replace(self, coef=np.multiply(self.coef, array, dtype=float))

    def summed(self, axis: int, length: int) -> Piece:
        if self.index.shape[axis] == 1:
            coef = _broadcast_along(self.coef, axis, length).sum(axis, dtype=float)
            return Piece(self.atom, self.index.squeeze(axis), coef, self.factor)

        def fold(a: Array) -> Array:
            moved = np.moveaxis(_broadcast_along(a, axis, length), axis, 1)
            return moved.reshape(len(a) * length, *moved.shape[2:])

        return self.map(fold)

    @property
    def same_entries_in_each_row(self) -> bool:
        return self.index.shape[1] == 1

    def expression(self, value: Node | None = None) -> Node:
        """The graph of a flat piece, with `value` in the place of its atom if given."""
        entries = views.reshape(value or self.atom, (self.atom.size,))
        if self.same_entries_in_each_row:
            chosen = take(entries, constant(self.index[:, 0]))
            return self.factor * matmul(constant(self.coef.T), chosen)
        if len(self.index) == 1:  # A sum of one term would be stored, and cost a pass of its own.
            coef = self.factor * (self.coef.item() if self.coef.size == 1 else self.coef[0])
            return constant(coef) * take(entries, constant(self.index[0]))
        return self.factor * sum_over(constant(self.coef) * take(entries, constant(self.index)), 0)


LinearForm = list[Piece]


def linear_form(root: Node, forms: Forms | None = None) -> LinearForm:
    """The pieces that add up to `root`, whose entries they hold flattened along a second axis.

    Calls that share `forms` read a chain of scalars once between them.
    """
    forms = forms or Forms()
    pieces = forms.flat(root)
    forms.forget_arrays()
    return pieces


class Forms:
    """Reads expressions, and what they share only once."""

    def __init__(self) -> None:
        self._found: dict[Node, LinearForm] = {}
        self._arrays: list[Node] = []

    def forget_arrays(self) -> None:
        """Keep only the forms of scalars. The others are as large as the data."""
        while self._arrays:
            del self._found[self._arrays.pop()]

    def flat(self, root: Node) -> LinearForm:
        return [p.map(lambda a: _reshaped(a, root.shape, (root.size,))) for p in self.of(root)]

    def of(self, root: Node) -> LinearForm:
        """Its pieces, whose arrays have the root's axes after their first."""
        waiting = [root]
        while waiting:
            node = waiting.pop()
            if node in self._found:
                continue
            if unread := [n for n in _operands(node) if n not in self._found]:
                waiting += [node, *unread]
            else:
                self._found[node] = self._read(node)
                self._arrays += [node] if node.shape else []
        return self._found[root]

    def _read(self, node: Node) -> LinearForm:
        if not node.varies:
            return _known(node)
        found = _RULES[node.op](node, self.of) if node.op in _RULES else None
        if found is None or len(found) > _MOST_PIECES:
            return _atom(node)
        return [piece.padded(node.ndim) for piece in found]


def _operands(node: Node) -> list[Node]:
    """The nodes that must be read first, so that a long chain of them needs no recursion."""
    if not node.varies or node.op not in _RULES:
        return []
    args = node.args[0].args if _is_weighted_sum(node) else node.args
    return [arg for arg in args if arg.varies and arg.op in _RULES]


def _is_weighted_sum(node: Node) -> bool:
    term = node.args[0]
    return node.op is SUM and term.op is ew.multiply and not all(a.varies for a in term.args)


def _known(node: Node) -> LinearForm:
    value = evaluate(node.args[0] if node.op is views.BROADCAST else node)
    unit = (1,) * (node.ndim + 1)
    zero = value.size == 1 and value.item() == 0
    return [] if zero else [Piece(ONE, np.zeros(unit, int), np.ones(unit)).times(value)]


def _whole(node: Node) -> Piece:
    index = np.arange(node.size).reshape(1, *plain(node.shape))
    return Piece(node, index, np.ones((1,) * index.ndim))


def _atom(node: Node) -> LinearForm:
    """The node as an atom, with f(z[g]) read as f(z)[g], which has one row for each group."""
    if not node.ndim or not node.args:
        return [_whole(node)]

    def stop(part: Node) -> bool:
        return part.op is POSITION

    sources = [source for source, _ in row_sources(node, 0, stop)]
    if not all(stop(s) and s.ndim == 1 and not s.varies for s in sources):
        return [_whole(node)]
    if len({(s.args[0], s.attrs["length"]) for s in sources}) != 1:
        return [_whole(node)]
    index, groups = evaluate(sources[0]), int(sources[0].attrs["length"])
    # A non-linear function may be undefined in a group that no row uses.
    if not node.op.linear_in and not np.bincount(index, minlength=groups).all():
        return [_whole(node)]
    every = constant(np.arange(groups))
    inner = map_rows(node, lambda source, _: POSITION(every, **source.attrs), groups, 0, stop)
    return [_gathered(_whole(inner), index, -node.ndim)]


def _broadcast_along(a: Array, axis: int, length: int) -> Array:
    return np.broadcast_to(a, views.replaced(a.shape, axis, (int(length),)))


def _reshaped(a: Array, old: tuple[int, ...], new: tuple[int, ...]) -> Array:
    if a.size == len(a) and 0 not in old:
        return a.reshape(len(a), *[1] * len(new))
    if a.shape[1:] != old:
        a = np.broadcast_to(a, (len(a), *plain(old)))
    return a.reshape(len(a), *plain(new))


def _gathered(piece: Piece, index: Array, axis: int) -> Piece:
    def gather(a: Array) -> Array:
        if a.shape[axis] == 1:
            return a.reshape(views.replaced(a.shape, axis, (1,) * index.ndim))
        return np.take(a, index, axis)

    return piece.map(gather)


FormOf = Callable[[Node], LinearForm]


def _negated(form: LinearForm) -> LinearForm:
    return [Piece(p.atom, p.index, p.coef, -p.factor) for p in form]


def _product(node: Node, form: FormOf) -> LinearForm | None:
    """A product or quotient. An unknown scalar factor is moved into the other side's atoms."""
    a, b = node.args
    orders = [(a, b)] if node.op is ew.divide else [(a, b), (b, a)]

    def scaled(pieces: LinearForm, by: Array) -> LinearForm:
        with np.errstate(all="ignore"):
            by = 1 / by if node.op is ew.divide else by
            return [piece.padded(node.ndim).times(by) for piece in pieces]

    for linear, other in orders:
        if not other.varies:
            return scaled(form(linear), evaluate(other))
    for linear, other in sorted(orders, key=lambda pair: (pair[1].size, len(form(pair[1])))):
        if other.size == 1:
            scalar, by = other, np.ones(())
        elif len(only := form(other)) == 1 and only[0].atom.size == len(only[0].index) == 1:
            scalar, by = only[0].atom, only[0].factor * only[0].coef[0]
        else:
            continue
        scalar = views.reshape(scalar, ())
        return scaled([replace(p, atom=node.op(p.atom, scalar)) for p in form(linear)], by)
    return None


def _matrix_product(node: Node, form: FormOf) -> LinearForm | None:
    a, b = node.args
    if a.varies and b.varies:
        return None
    linear, known, own, other = (a, b, -1, -3) if a.varies else (b, a, -3, -1)
    pieces, inner = form(linear), a.shape[-1]
    if any(len(p.index) > 1 and len(p.index) * inner * node.size > _MOST_PRODUCTS for p in pieces):
        pieces = [_whole(linear)]
    array = np.expand_dims(evaluate(known), other)
    spread = [p.padded(node.ndim).map(lambda x: np.expand_dims(x, own)) for p in pieces]
    return [_contracted(piece, array, -2) for piece in spread]


def _contracted(piece: Piece, array: Array, axis: int) -> Piece:
    """The sum of their product along an axis, which `array` has in full.

    Each of many stacked coefficients is zero outside its own span, and must not copy all the rest.
    """
    if piece.coef.shape[axis] > 1:
        others = views.replaced(tuple(range(piece.coef.ndim)), axis, ())
        used = np.flatnonzero(piece.coef.any(axis=others))
        span = slice(used[0], used[-1] + 1) if used.size else slice(1)
        piece, array = _sliced(piece, axis, span), array[views.along(axis, span)]
    return piece.times(array).summed(axis, array.shape[axis])


def _sliced(piece: Piece, axis: int, span: slice) -> Piece:
    return piece.map(lambda a: a if a.shape[axis] == 1 else a[views.along(axis, span)])


def _sum(node: Node, form: FormOf) -> LinearForm:
    term, axes = node.args[0], node.attrs["axes"]
    if _is_weighted_sum(node):  # As in a matrix product, the terms are never formed.
        known, linear = sorted(term.args, key=lambda arg: arg.varies)
        array = evaluate(known)[(None,) * (term.ndim - known.ndim)]
        *axes, last = axes
        array = _broadcast_along(array, last, term.shape[last])
        pieces = [_contracted(p.padded(term.ndim), array, last) for p in form(linear)]
        lengths = [(axis + 1, term.shape[axis]) for axis in axes]
    else:
        pieces, lengths = form(term), [(axis, term.shape[axis]) for axis in axes]
    for axis, length in lengths:
        pieces = [piece.summed(axis, length) for piece in pieces]
    return pieces


def _take(node: Node, form: FormOf) -> LinearForm | None:
    x, index = node.args
    if index.varies:
        return None
    positions = evaluate(index)
    return [_gathered(piece, positions, node.attrs["axis"]) for piece in form(x)]


def _slice(node: Node, form: FormOf) -> LinearForm:
    axis, span = node.attrs["axis"], slice(*node.attrs["span"])
    return [_sliced(piece, axis, span) for piece in form(node.args[0])]


def _concatenate(node: Node, form: FormOf) -> LinearForm | None:
    if sum(len(form(part)) for part in node.args) > _MOST_PIECES:
        return None  # Before padding each to the full length.
    axis, start, pieces = node.attrs["axis"], 0, []
    for part in node.args:
        length = int(part.shape[axis])
        span = slice(start, start + length)
        for p in form(part):
            index, coef = (_placed(a, axis, span, node.shape[axis]) for a in (p.index, p.coef))
            pieces.append(Piece(p.atom, index, coef, p.factor))
        start += length
    return pieces


def _placed(a: Array, axis: int, span: slice, length: int) -> Array:
    padded = np.zeros(views.replaced(a.shape, axis, (int(length),)), a.dtype)
    padded[views.along(axis, span)] = a
    return padded


def _where(node: Node, form: FormOf) -> LinearForm | None:
    if node.args[0].varies:
        return None
    # A branch may be undefined where it is not chosen, and a coefficient of zero would not hide it.
    atoms = [piece.atom for branch in node.args[1:] for piece in form(branch)]
    if any(n.varies and n.args and n.op is not ew.multiply for n in walk(atoms, is_known)):
        return None
    chosen = evaluate(node.args[0]).astype(bool)
    return [
        replace(piece, coef=np.where(mask, piece.coef, 0.0))
        for mask, branch in ((chosen, node.args[1]), (~chosen, node.args[2]))
        for piece in (p.padded(node.ndim) for p in form(branch))
    ]


_RULES: dict[Op, Callable[[Node, FormOf], LinearForm | None]] = {
    ew.add: lambda node, form: form(node.args[0]) + form(node.args[1]),
    ew.subtract: lambda node, form: form(node.args[0]) + _negated(form(node.args[1])),
    ew.negative: lambda node, form: _negated(form(node.args[0])),
    ew.multiply: _product,
    ew.divide: _product,
    ew.where: _where,
    MATMUL: _matrix_product,
    SUM: _sum,
    TAKE: _take,
    views.SLICE: _slice,
    views.CONCATENATE: _concatenate,
    views.BROADCAST: lambda node, form: form(node.args[0]),
    views.RESHAPE: lambda node, form: [
        p.map(lambda a: _reshaped(a, node.args[0].shape, node.shape)) for p in form(node.args[0])
    ],
    views.TRANSPOSE: lambda node, form: [
        p.map(lambda a: a.transpose(0, *(axis + 1 for axis in node.attrs["axes"])))
        for p in form(node.args[0])
    ],
}
