"""Seeded random expression graphs over the whole table of operations."""

import numpy as np

from credo.graph import Axis, Expr, constant, data, evaluate, variable
from credo.graph.node import OPS
from credo.graph.ops import elementwise as ew
from credo.graph.ops import indexing, linalg, reduction, views
from credo.graph.scan import scan
from credo.graph.subscripts import subscript

#: Empty, single, specialised and run-time lengths. 13 and 19 leave a remainder in vector loops.
LENGTHS = (0, 1, 1, 2, 2, 3, 3, 4, Axis(5, "group"), Axis(5, "group"), 13, Axis(19, "row"))
#: Put a number inside the domain of any function: positive, a fraction, above 1, negative.
DOMAINS = (
    lambda x: ew.square(x) + 0.3,
    lambda x: 0.1 + 0.8 / (1 + ew.square(x)),
    lambda x: ew.square(x) + 1.3,
    lambda x: -0.3 - ew.square(x),
)


class RandomGraph:
    """`value` is a scalar that uses every node of `nodes`; `point` gives its variables values."""

    def __init__(self, seed, moves=10, featured=(), lengths=LENGTHS):
        self.rng, self.lengths = np.random.default_rng(seed), lengths
        self.point, self.nodes = {}, []
        self.rows = self.pick(lengths)
        self.leaf(self.shape(), varies=True)
        for op in featured:
            self.keep(self.elementwise(op))
        for _ in range(moves):
            self.keep(self.pick(self.MOVES)(self, self.pick(self.nodes[-4:])))
        used = {arg for node in self.nodes for arg in node.args}
        self.value = constant(0.0)
        for node in self.nodes:
            if node not in used or self.rng.random() < 0.2:
                weights = constant(self.rng.normal(size=node.shape))
                self.value = self.value + reduction.sum_over(node * weights)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self):
        ndim = self.pick([0, 1, 1, 2, 2, 3])
        return tuple(self.pick([self.rows, self.pick(self.lengths)]) for _ in range(ndim))

    def leaf(self, shape, varies=False):
        array = self.rng.normal(size=shape)
        if not varies and self.rng.random() < 0.4:
            return data("known", array, shape)
        node = variable("unknown", shape)
        self.point[node] = array
        self.nodes.append(node)
        return node

    def is_tame(self, node):
        return node.size < 4000 and bool(np.all(np.abs(evaluate(node, self.point)) < 50))

    def keep(self, node):
        if node is not None and node.varies and self.is_tame(node):
            self.nodes.append(node)

    def partner(self, shape):
        """An old or new node that broadcasts to `shape`."""
        fitting = [n for n in self.nodes if n.shape == shape[len(shape) - n.ndim :]]
        if fitting and self.rng.random() < 0.6:
            return self.pick(fitting)
        tail = shape[self.rng.integers(len(shape) + 1) :]
        return self.leaf(tuple(self.pick([n, n, 1]) for n in tail))

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def elementwise(self, op, x=None):
        x = x or self.pick(self.nodes)
        args = [x, *(self.partner(x.shape) for _ in range(op.arity - 1))]
        if flat := op.result == "float" and not op.partials:
            args = [ew.floor(a) for a in args]  # It passes no derivative on.
        if op.name == "polygamma":
            return op(2, DOMAINS[2](x))
        # Outside its domain, a special function may give anything.
        for domain in (lambda x: x, *DOMAINS)[op.name not in vars(ew) :]:
            operands = [
                ew.greater(a, -9.0 if op is ew.guard else 0.1) if at in op.truths else domain(a)
                for at, a in enumerate(args)
            ]
            if self.is_tame(node := op(*operands)):
                return ew.stop_gradient(node) if flat else node
        return None

    def arithmetic(self, x):
        common = [ew.add, ew.subtract, ew.multiply, ew.where, ew.greater, ew.sin, ew.maximum]
        return self.elementwise(self.pick(common), x)

    def reduce(self, x):
        axes = tuple(at for at in range(x.ndim) if self.rng.random() < 0.6)
        how = self.pick([reduction.sum_over, reduction.max_over, reduction.logsumexp])
        return how(x, axes, self.pick([False, True])) / reduction.count((self.rows or 1,))

    def cumsum(self, x):
        return reduction.cumsum(x, self.axis(x)) if x.ndim else None

    def sort(self, x):
        if not x.ndim:
            return None
        table = np.sort(Expr(self.leaf((5,))))
        return (np.sort(Expr(x), self.axis(x)) + np.searchsorted(table, Expr(x))).node

    def convolve(self, x):
        if not x.ndim or not x.size:
            return None
        weights = Expr(self.leaf((self.pick(self.lengths) or 1,)))
        return np.convolve(Expr(x), weights, self.pick(["full", "same", "valid"])).node

    def slice(self, x):
        ends = [self.pick([None, None, 0, 1, 2, -1, -2, 14, -15]) for _ in range(2)]
        step = self.pick([None, None, 2, -1, -1, -3])
        return views.sliced(x, self.axis(x), slice(*ends, step)) if x.ndim else None

    def rearrange(self, x):
        return self.pick(
            [
                views.transpose(x, self.rng.permutation(x.ndim).tolist()),
                views.reshape(x, x.shape[::-1]),
                views.reshape(x, (x.size,)),
                views.expand(x, int(self.rng.integers(x.ndim + 1))),
                views.broadcast(x, (self.pick(self.lengths), *x.shape)),
            ]
        )

    def concatenate(self, x):
        if not x.ndim:
            return views.stack([x, self.partner(()), x])
        axis = self.axis(x)
        other = self.leaf(views.replaced(x.shape, axis, (self.pick(self.lengths),)))
        return views.concatenate([x, other, x][self.pick([0, 1]) :], axis)

    def index(self, shape, length):
        """Repeated indices, which may be sorted or depend on a variable."""
        array = self.rng.integers(length, size=shape)
        if self.rng.random() < 0.3:
            other = constant(self.rng.integers(length, size=shape))
            return ew.where(ew.greater(self.leaf(shape, varies=True), 0), array, other)
        return data("index", np.sort(array) if shape and self.pick([0, 1]) else array, shape)

    def take(self, x):
        if not x.ndim or not x.shape[axis := self.axis(x)]:
            return None
        if self.rng.random() < 0.3:
            mask = constant(self.rng.random(x.shape[axis]) < 0.6)
            return subscript(x, [*[slice(None)] * axis, mask])
        return indexing.take(x, self.index(self.shape()[:2], x.shape[axis]), axis)

    def scatter(self, x):
        start = int(self.rng.integers(x.ndim + 1))
        stop, length = int(self.rng.integers(start, x.ndim + 1)), self.pick(self.lengths) or 1
        index = self.index(x.shape[start:stop], length)
        return indexing.scatter(x, index, length, stop - x.ndim - 1)

    def matmul(self, x):
        if not x.ndim:
            return None
        n = self.pick(self.lengths)
        stack = self.pick([(), (), x.shape[:-2], (2,) * (x.ndim < 3)])
        if self.rng.random() < 0.5:
            right = self.pick([x.shape[-1:], (*stack, x.shape[-1], n)])
            return linalg.matmul(x, self.leaf(right))
        inner = x.shape[-min(x.ndim, 2)]
        return linalg.matmul(self.leaf(self.pick([(inner,), (*stack, n, inner)])), x)

    def scan(self, x):
        if not x.ndim:
            return None
        weight, shape = Expr(self.partner(x.shape[1:])), x.shape[1:]
        mixing = Expr(self.leaf(shape[-1:] * 2)) if shape else None

        def step(carry, row):
            level, lag, count = carry
            mixed = np.cumsum(level @ mixing, axis=-1) if shape else level
            level = np.where(row > 0, np.sin(0.1 * mixed + row), 0.5 * level * np.tanh(weight))
            return (level + 0.1 * lag, row, 0.5 * count + level.sum() / 9), level + count

        last, outs = scan(step, (Expr(self.leaf(shape)), weight, 0.0), Expr(x))
        return self.pick([outs, last[0]]).node

    MOVES = (
        *(scan, sort, convolve),
        *[arithmetic] * 4,
        *(reduce, cumsum, slice, slice, rearrange, rearrange, concatenate, take, scatter, matmul),
    )


def featuring(seed, count=5, **options):
    """A graph with the next `count` elementwise operations, so that a few seeds use them all."""
    ops = [op for _, op in sorted(OPS.items()) if isinstance(op, ew.Elementwise)]
    featured = [ops[(seed * count + k) % len(ops)] for k in range(count)]
    return RandomGraph(seed, featured=featured, **options)
