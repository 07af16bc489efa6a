"""Sums of products over named axes: `einsum`, `tensordot` and `inner`."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from credo.errors import ModelError
from credo.graph.functions.matrices import diagonal
from credo.graph.functions.table import Nested, as_node, implements
from credo.graph.node import Node, plain
from credo.graph.ops import views
from credo.graph.ops.linalg import MATMUL
from credo.graph.ops.reduction import sum_over

Labels = Sequence[Hashable]


class _Labelled(NamedTuple):
    node: Node
    labels: Labels

    def laid_out(self, labels: Labels) -> Node:
        """With its axes in this order, and one of length 1 for each label that it lacks."""
        x = views.transpose(self.node, [self.labels.index(n) for n in labels if n in self.labels])
        lengths = iter(x.shape)
        return views.reshape(x, [next(lengths) if n in self.labels else 1 for n in labels])

    def summed_to(self, needed: Labels) -> _Labelled:
        axes = tuple(at for at, label in enumerate(self.labels) if label not in needed)
        return _Labelled(sum_over(self.node, axes), [n for n in self.labels if n in needed])


def _distinct(x: Node, labels: Labels) -> _Labelled:
    """A label that is repeated takes a diagonal."""
    for i, j in itertools.combinations(range(x.ndim), 2):
        if labels[i] == labels[j]:
            if x.shape[i] != x.shape[j]:
                raise ModelError(f"Shape {plain(x.shape)} has no diagonal along {labels[i]!r}.")
            rest = [label for at, label in enumerate(labels) if at not in (i, j)]
            return _distinct(diagonal(x, 0, i, j), [*rest, labels[i]])
    return _Labelled(x, labels)


def _product(a: _Labelled, b: _Labelled, needed: Labels) -> _Labelled:
    """As a product of matrices where it can be, so that the terms are never all stored."""
    a, b = a.summed_to([*needed, *b.labels]), b.summed_to([*needed, *a.labels])
    labels = list(dict.fromkeys([*a.labels, *b.labels]))
    inner = [n for n in labels if n not in needed]
    sizes = [[x.node.shape[x.labels.index(n)] for n in inner] for x in (a, b)]
    if not inner or sizes[0] != sizes[1]:
        return _Labelled(a.laid_out(labels) * b.laid_out(labels), labels).summed_to(needed)
    rows = [n for n in a.labels if n not in b.labels][-1:] or [object()]
    columns = [n for n in b.labels if n not in a.labels][-1:] or [object()]
    stack = [n for n in labels if n not in (*inner, *rows, *columns)]
    left, right = a.laid_out([*stack, *rows, *inner]), b.laid_out([*stack, *columns, *inner])
    if len(inner) > 1:
        merged = math.prod(sizes[0])
        left, right = (views.reshape(x, (*x.shape[: -len(inner)], merged)) for x in (left, right))
    product, kept = MATMUL(left, views.move_axis(right, -1, -2)), [*stack, *rows, *columns]
    lengths = [n for n, label in zip(product.shape, kept, strict=True) if label in labels]
    return _Labelled(views.reshape(product, lengths), [n for n in kept if n in labels])


def _contract(nodes: Sequence[Node], labels: Sequence[Labels], result: Labels) -> Node:
    """Take the pair with the smallest product first."""
    parts = list(map(_distinct, nodes, labels))

    def joined(pair: tuple[int, int]) -> list[_Labelled]:
        others = [part for at, part in enumerate(parts) if at not in pair]
        needed = [*result, *(label for part in others for label in part.labels)]
        return [_product(parts[pair[0]], parts[pair[1]], needed), *others]

    while len(parts) > 1:
        options = map(joined, itertools.combinations(range(len(parts)), 2))
        parts = min(options, key=lambda option: option[0].node.size)
    return parts[0].summed_to(result).laid_out(result)


def _spelled(term: str, ndim: int) -> Labels:
    """The axes of an ellipsis are labelled from its end, as broadcasting lines them up."""
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise ModelError(f"np.einsum cannot read the subscripts {term!r}.")
    before, dots, after = term.partition("...")
    labels = [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]
    if len(labels) != ndim:
        raise ModelError(f"The subscripts {term!r} of np.einsum do not fit {ndim} axes.")
    return labels


@implements(np.einsum)
def _einsum(subscripts: str, *operands: Nested, optimize: object = None) -> Node:
    if not isinstance(subscripts, str):
        raise ModelError("np.einsum of an expression takes its subscripts as text: 'ij,j->i'.")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    nodes, terms = list(map(as_node, operands)), given.split(",")
    if len(terms) != len(nodes):
        raise ModelError(f"{subscripts!r} is for {len(terms)} arrays, not {len(nodes)}.")
    labels = [_spelled(term, x.ndim) for term, x in zip(terms, nodes, strict=True)]
    dotted = max(sum(isinstance(label, int) for label in each) for each in labels)
    if not arrow:
        wanted = "..." + "".join(sorted(n for n in given if n.isalpha() and given.count(n) == 1))
    result = _spelled(wanted, dotted + len(wanted.replace("...", "")))
    if len(set(result)) < len(result) or not set(result) <= set(itertools.chain(*labels)):
        raise ModelError(f"The result of {subscripts!r} must use each of its labels at most once.")
    return _contract(nodes, labels, result)


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Nested, b: Nested, axes: int | Sequence[int | Sequence[int]] = 2) -> Node:
    nodes = as_node(a), as_node(b)
    chosen = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    inner = [
        [views.from_end(int(at), x.ndim) for at in np.atleast_1d(each)]
        for x, each in zip(nodes, chosen, strict=True)
    ]
    left, right = ([x.shape[at] for at in each] for x, each in zip(nodes, inner, strict=True))
    if left != right:
        raise ModelError(f"Axes of lengths {plain(left)} and {plain(right)} cannot be paired.")
    labels: list[Labels] = [
        [each.index(at) if at in each else (side, at) for at in range(-x.ndim, 0)]
        for side, (x, each) in enumerate(zip(nodes, inner, strict=True))
    ]
    free = [label for label in itertools.chain(*labels) if isinstance(label, tuple)]
    return _contract(nodes, labels, free)


implements(np.inner)(functools.partial(_tensordot, axes=(-1, -1)))
