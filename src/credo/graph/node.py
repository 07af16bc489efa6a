"""Immutable, interned array expressions, and what an operation must say about itself."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np

from credo.errors import ModelError

Array = Any  # A NumPy array, or the array type of whichever backend evaluates the graph.
Shape = tuple[int, ...]
Kind = Literal["float", "int", "bool"]


class Axis(int):
    """The length of a row or group axis: an int that remembers which axis it measures.

    `substitute` resizes it wherever it appears, and kernels read it at run time.
    """

    name: str

    def __new__(cls, length: int, name: str) -> Axis:
        axis = super().__new__(cls, length)
        axis.name = name
        return axis

    def __getnewargs__(self) -> tuple[int, str]:  # type: ignore[override]
        return int(self), self.name

    def __repr__(self) -> str:
        return f"Axis({int(self)}, {self.name!r})"

    def __str__(self) -> str:
        return str(int(self))


def plain(shape: Sequence[int]) -> Shape:
    """The shape without its axes' names."""
    return tuple(int(n) for n in shape)


class Level(IntEnum):
    """The most changeable thing that a node depends on."""

    CONSTANT = 0
    DATA = 1
    VARIABLE = 2


class Node:
    """One operation applied to other nodes. Equal expressions are the same object."""

    __slots__ = ("__weakref__", "args", "attrs", "kind", "level", "op", "shape")
    __array_ufunc__ = None  # So that `array * node` reaches `__rmul__`.

    def __init__(
        self,
        op: Op,
        args: tuple[Node, ...],
        attrs: dict[str, Any],
        shape: Shape,
        kind: Kind,
        level: Level,
    ) -> None:
        self.op, self.args, self.attrs = op, args, attrs
        self.shape, self.kind, self.level = shape, kind, level

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def varies(self) -> bool:
        """Whether it depends on a variable, so that it cannot be evaluated yet."""
        return self.level is Level.VARIABLE

    @property
    def literal(self) -> float | None:
        """Its value, if it is a plain scalar constant."""
        return float(self.attrs["value"]) if self.op is CONSTANT and not self.shape else None

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.attrs.get('name', '')}{plain(self.shape)} at {id(self):x}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.op is CONSTANT:
            return constant, (self.attrs["value"],)
        if self.op is VARIABLE or self.op is DATA:
            return Node, (self.op, (), self.attrs, self.shape, self.kind, self.level)
        return functools.partial(self.op, **self.attrs), self.args

    def __add__(self, other: Any) -> Node:
        return OPS["add"](self, other)

    def __radd__(self, other: Any) -> Node:
        return OPS["add"](other, self)

    def __sub__(self, other: Any) -> Node:
        return OPS["subtract"](self, other)

    def __rsub__(self, other: Any) -> Node:
        return OPS["subtract"](other, self)

    def __mul__(self, other: Any) -> Node:
        return OPS["multiply"](self, other)

    def __rmul__(self, other: Any) -> Node:
        return OPS["multiply"](other, self)

    def __truediv__(self, other: Any) -> Node:
        return OPS["divide"](self, other)

    def __rtruediv__(self, other: Any) -> Node:
        return OPS["divide"](other, self)

    def __neg__(self) -> Node:
        return OPS["negative"](self)


OPS: dict[str, Op] = {}
_interned: WeakValueDictionary[Any, Node] = WeakValueDictionary()
_interning = threading.Lock()


def _intern(key: Any, make: Callable[[], Node]) -> Node:
    with _interning:
        node = _interned.get(key)
        if node is None:
            node = _interned[key] = make()
        return node


class Op:
    """One row of the table of operations. Calling it builds a node.

    Axes in `attrs` count from the end, so that a leading batch axis changes nothing.
    """

    #: Groups of argument positions in which the operation is jointly linear.
    linear_in: tuple[tuple[int, ...], ...] | Literal["all"] = ()
    #: Whether its pullback gives exact zeros that must cancel an infinity or NaN further down.
    masks = False

    def __init__(self, name: str) -> None:
        self.name = name
        OPS[name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.name,)

    def __call__(self, *operands: Any, **attrs: Any) -> Node:
        args = tuple([a if isinstance(a, Node) else constant(a) for a in operands])
        shape = self.shape(*args, **attrs)
        simpler = self.simplify(shape, *args, **attrs)
        if simpler is not None:
            return simpler
        level = max([a.level for a in args]) if args else Level.CONSTANT
        kind = self.kind(*args)
        # repr tells an Axis from the int that equals it.
        key = (self, args, repr(attrs) if attrs else None)
        return _intern(key, lambda: Node(self, args, attrs, shape, kind, level))

    def shape(self, *args: Any, **attrs: Any) -> Shape:
        return args[0].shape

    def kind(self, *args: Node) -> Kind:
        return args[0].kind

    def simplify(self, result: Shape, /, *args: Any, **attrs: Any) -> Node | None:
        """An equal but cheaper or more stable node of shape `result`, if there is one."""
        return None

    def evaluate(self, xp: Any, *values: Any, **attrs: Any) -> Array:
        """The array implementation, on the backend `xp`."""
        raise NotImplementedError

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        """The adjoint of the argument at `position`; None where it is zero."""
        return None

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        """The node over `args`, which have a leading axis where they differ from its own."""
        return self(*args, **node.attrs)

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        """For each argument, the axis whose entry i alone feeds entry i of the node's `axis`.

        An argument that is the same for every i has None. If entries are mixed, the answer is None.
        """
        return None

    def resized(self, node: Node, axis: int, length: int) -> dict[str, Any]:
        """The node's attributes once `axis`, which has sources, has another length."""
        return node.attrs

    def call(self, node: Node) -> tuple[str, tuple[int, ...]] | None:
        """For operations that are not fused: a routine of the compiler, and its sizes.

        It is called as `routine(out, *arguments, *sizes)`, on arrays in C order.
        """
        return None


def _op_named(name: str) -> Op:
    return OPS[name]


VARIABLE, DATA, CONSTANT = Op("variable"), Op("data"), Op("constant")


def variable(name: str, shape: Shape = (), kind: Kind = "float") -> Node:
    """A new leaf whose value is supplied at evaluation."""
    return Node(VARIABLE, (), {"name": name}, shape, kind, Level.VARIABLE)


def data(name: str, value: Array, shape: Shape | None = None) -> Node:
    """A new leaf that holds a replaceable input. It keeps `value` without copying it."""
    shape = value.shape if shape is None else shape
    return Node(DATA, (), {"name": name, "value": value}, shape, _kind_of(value), Level.DATA)


def constant(value: Any) -> Node:
    """A leaf that holds `value`, without copying it."""
    array = np.asanyarray(value)
    kind = _kind_of(array)

    def make() -> Node:
        return Node(CONSTANT, (), {"value": array}, array.shape, kind, Level.CONSTANT)

    return make() if array.ndim else _intern((kind, repr(array.item())), make)


def _kind_of(array: Array) -> Kind:
    kinds: dict[str, Kind] = {"f": "float", "i": "int", "u": "int", "b": "bool"}
    if array.dtype.kind not in kinds:
        raise ModelError(f"Expressions hold real numbers, not {array.dtype} values.")
    return kinds[array.dtype.kind]


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under `roots`, arguments first, without entering those that `stop` marks."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, entered = stack.pop()
        if entered:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if stop is None or not stop(node):
                stack.extend([(arg, False) for arg in reversed(node.args)])
    return order


def is_known(node: Node) -> bool:
    """Whether the node can be evaluated with no variables given."""
    return node.level is not Level.VARIABLE


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule, keeping the names of axes."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for at, n in enumerate(shape, len(result) - len(shape)):
            if n == result[at]:
                result[at] = result[at] if isinstance(result[at], Axis) else n
            elif result[at] == 1:
                result[at] = n
            elif n != 1:
                listed = " and ".join(str(plain(s)) for s in shapes)
                raise ModelError(f"The shapes {listed} do not broadcast together.")
    return tuple(result)
