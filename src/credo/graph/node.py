"""Immutable, interned array expressions, and what an operation must say about itself."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from credo.errors import ModelError
from credo.graph.backend import Backend
from credo.graph.interning import find, intern

#: Other backends (JAX, Dask) stand in for NumPy where they evaluate a graph.
Array: TypeAlias = np.ndarray
Shape = tuple[int, ...]
Kind = Literal["float", "int", "bool"]

_KINDS: dict[str, Kind] = {"f": "float", "i": "int", "u": "int", "b": "bool"}
_NUMBERS = (float, int, bool)
_AS_NUMBER = {number.__name__: number for number in _NUMBERS}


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
    return tuple(map(int, shape))


def as_shape(given: Any, what: str) -> Shape:
    """A user's length or lengths, checked."""
    parts = given if isinstance(given, tuple | list) or np.ndim(given) else (given,)
    try:
        lengths = tuple(n if isinstance(n, Axis) else operator.index(n) for n in parts)
    except TypeError:
        lengths = (-1,)
    if min(lengths, default=0) < 0:
        raise ModelError(f"{what} must be whole numbers, 0 or more, not {given!r}.")
    return lengths


class Level(IntEnum):
    """The most changeable thing that a node depends on."""

    CONSTANT = 0
    DATA = 1
    VARIABLE = 2


_FIXED, _VARIES = Level.CONSTANT, Level.VARIABLE  # Looking up a member of an enum is slow.


class OutOfMemory:
    """What a data leaf holds in place of an array that stays on other machines."""


class Node:
    """One operation applied to other nodes. Equal expressions are the same object."""

    __slots__ = (
        "__weakref__", "args", "attrs", "in_memory", "kind", "level", "literal", "ndim", "op",
        "shape", "varies",
    )  # fmt: skip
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
        self.ndim = len(shape)
        #: Whether it depends on a variable, so that it cannot be evaluated yet.
        self.varies = level is _VARIES
        #: Whether all the data under it can be read here. Dask's are read only by a fit.
        self.in_memory: bool = not (
            type(attrs) is dict and isinstance(attrs.get("value"), OutOfMemory)
        )
        for arg in args:
            self.in_memory &= arg.in_memory
        #: Its value, if it is a plain scalar constant.
        self.literal: float | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.attrs.get('name', '')}{plain(self.shape)} at {id(self):x}>"

    def __reduce__(self) -> tuple[object, ...]:
        if self.op is CONSTANT:
            return constant, (self.attrs["value"],)
        if self.op is VARIABLE or self.op is DATA:
            return Node, (self.op, (), self.attrs, self.shape, self.kind, self.level)
        return functools.partial(self.op, **self.attrs), self.args

    def __add__(self, other: NodeLike) -> Node:
        return OPS["add"](self, other)

    def __radd__(self, other: NodeLike) -> Node:
        return OPS["add"](other, self)

    def __sub__(self, other: NodeLike) -> Node:
        return OPS["subtract"](self, other)

    def __rsub__(self, other: NodeLike) -> Node:
        return OPS["subtract"](other, self)

    def __mul__(self, other: NodeLike) -> Node:
        return OPS["multiply"](self, other)

    def __rmul__(self, other: NodeLike) -> Node:
        return OPS["multiply"](other, self)

    def __truediv__(self, other: NodeLike) -> Node:
        return OPS["divide"](self, other)

    def __rtruediv__(self, other: NodeLike) -> Node:
        return OPS["divide"](other, self)

    def __neg__(self) -> Node:
        return OPS["negative"](self)


#: What operations take. Numbers become constants.
NodeLike: TypeAlias = Node | ArrayLike
#: The operations that files may name.
OPS: dict[str, Op] = {}
_ALL_OPS: dict[tuple[type, str], Op] = {}


class Op:
    """One row of the table of operations. Calling it builds a node.

    Axes in `attrs` count from the end, so that a leading batch axis changes nothing.
    `shape`, `simplify` and `evaluate` take the arguments by position and the attributes by name.
    """

    #: Groups of argument positions in which the operation is jointly linear.
    linear_in: tuple[tuple[int, ...], ...] | Literal["all"] = ()
    #: Whether its pullback gives exact zeros that must cancel an infinity or NaN further down.
    masks = False
    #: The kind of its result; None for that of its first argument.
    result: Kind | None = None
    #: The positions of known arguments that its routine takes as `Indices`.
    indices: tuple[int, ...] = ()

    def __init__(self, name: str, internal: bool = False) -> None:
        """Only Credo's own passes make an `internal` operation, so it stays out of `OPS`."""
        self.name, self.internal = name, internal
        _ALL_OPS[type(self), name] = self
        if not internal:
            OPS[name] = self

    def __reduce__(self) -> tuple[object, ...]:
        return _op_named, (type(self), self.name)  # Unpickling the type imports its module.

    def __call__(self, *operands: NodeLike, **attrs: object) -> Node:
        args: tuple[Any, ...] = operands  # The loop returns unless all are nodes.
        level = _FIXED
        # The key holds no node, and repr tells an Axis from the int that equals it.
        parts: list[object] = [self, repr(attrs) if attrs else None]
        for arg in args:
            if type(arg) is not Node:
                return self(*[a if isinstance(a, Node) else constant(a) for a in operands], **attrs)
            if arg.level > level:
                level = arg.level
            parts.append(id(arg))
        key = tuple(parts)
        if found := find(key):
            return found
        shape = self.shape(*args, **attrs)
        return self.simplify(shape, *args, **attrs) or intern(
            key, Node(self, args, attrs, shape, self.kind(*args), level)
        )

    def shape(self, *args: Any, **attrs: Any) -> Shape:
        return args[0].shape

    def kind(self, *args: Node) -> Kind:
        return self.result or args[0].kind

    def accepts(self, *args: Any, **attrs: Any) -> bool:
        """Whether a node from a file meets what `shape` takes on trust from Credo's own callers."""
        return True

    def simplify(self, result: Shape, /, *args: Any, **attrs: Any) -> Node | None:
        """An equal but cheaper or more stable node of shape `result`, if there is one."""
        return None

    def evaluate(self, xp: Backend, *values: Any, **attrs: Any) -> Array:
        """The array implementation, on the backend `xp`."""
        raise NotImplementedError

    def pullback(self, node: Node, adjoint: Node, position: int) -> Node | None:
        """The adjoint of the argument at `position`; None where it is zero."""
        return None

    def pullbacks(
        self, node: Node, adjoint: Node, positions: Sequence[int], masked: bool
    ) -> Sequence[Node | None]:
        """Several adjoints, for an operation that shares work between them.

        If `masked`, zeros in `adjoint` must cancel derivatives that are infinite or NaN.
        """
        return [self.pullback(node, adjoint, at) for at in positions]

    def batch(self, node: Node, args: Sequence[Node], size: int) -> Node:
        """The node over `args`, which have a leading axis where they differ from its own."""
        return self(*args, **node.attrs)

    def evaluate_batch(
        self, node: Node, xp: Backend, values: Sequence[Array], size: int
    ) -> Array | None:
        """Optional: the value of `batch` straight from arrays, or None. It saves building nodes."""
        return None

    def sources(self, node: Node, axis: int) -> tuple[int | None, ...] | None:
        """For each argument, the axis whose entry i alone feeds entry i of the node's `axis`.

        An argument that is the same for every i has None. If entries are mixed, the answer is None.
        """
        return None

    def resized(self, node: Node, axis: int, length: int) -> Mapping[str, object]:
        """The node's attributes once `axis`, which has sources, has another length."""
        return node.attrs

    def call(self, node: Node) -> tuple[str, tuple[int, ...]] | None:
        """For operations that are not fused: a routine of the compiler, and its sizes.

        It is called as `routine(out, *arguments, *sizes)`, on arrays in C order.
        """
        return None


def _op_named(kind: type, name: str) -> Op:
    return _ALL_OPS[kind, name]


VARIABLE, DATA, CONSTANT = Op("variable"), Op("data"), Op("constant")


def variable(name: str, shape: Shape = (), kind: Kind = "float") -> Node:
    """A new leaf whose value is supplied at evaluation."""
    return Node(VARIABLE, (), {"name": name}, shape, kind, Level.VARIABLE)


def data(name: str, value: Array, shape: Shape | None = None) -> Node:
    """A new leaf that holds a replaceable input. It keeps `value` without copying it."""
    shape = value.shape if shape is None else shape
    return Node(DATA, (), {"name": name, "value": value}, shape, _kind_of(value), Level.DATA)


def constant(value: ArrayLike) -> Node:
    """A leaf that holds `value`, without copying it. Equal numbers share one."""
    if type(value) not in _NUMBERS:
        array = np.asanyarray(value)
        if array.ndim:
            return _holding(array)
        value = _AS_NUMBER[_kind_of(array)](array)
    # 1 equals True and 0.0 equals -0.0, while NaN equals nothing.
    key = type(value), value if value and value == value else repr(value)
    if found := find(key):
        return found
    node = _holding(np.asarray(value))
    node.literal = float(node.attrs["value"])
    return intern(key, node)


def _holding(array: Array) -> Node:
    return Node(CONSTANT, (), {"value": array}, array.shape, _kind_of(array), _FIXED)


def _kind_of(array: Array) -> Kind:
    if array.dtype.kind not in _KINDS:
        raise ModelError(f"Expressions hold real numbers, not {array.dtype} values.")
    return _KINDS[array.dtype.kind]


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under `roots`, arguments first, without entering those that `stop` marks."""
    order: list[Node] = []
    seen: set[Node] = set()
    entered: list[tuple[Node, Iterator[Node]]] = []  # Each with the siblings still to visit.
    waiting = iter(roots)
    while True:
        for node in waiting:
            if node not in seen:
                seen.add(node)
                if node.args and not (stop and stop(node)):
                    entered.append((node, waiting))
                    waiting = iter(node.args)
                    break
                order.append(node)
        else:
            if not entered:
                return order
            node, waiting = entered.pop()
            order.append(node)


def is_known(node: Node) -> bool:
    """Whether the node can be evaluated with no variables given."""
    return not node.varies


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule, keeping the names of axes."""
    shapes = tuple(filter(None, shapes))
    if len(shapes) < 2:
        return shapes[0] if shapes else ()
    result = [1] * max(map(len, shapes))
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


def broadcasts_to(small: Shape, shape: Shape) -> bool:
    pairs = zip(small[::-1], shape[::-1], strict=False)
    return len(small) <= len(shape) and all(n in (1, length) for n, length in pairs)
