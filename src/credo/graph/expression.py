"""The expression type that users hold: a node, dressed as a NumPy array."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from credo.errors import ModelError
from credo.graph.arrays import owned_array
from credo.graph.evaluate import evaluate
from credo.graph.functions import FUNCTIONS, UFUNCS, as_type, from_ufunc
from credo.graph.lengths import Length, shape_of, size_of
from credo.graph.node import Array, Node, Shape, constant, plain
from credo.graph.operators import Operators
from credo.graph.ops.linalg_sparse import sparse_matrix
from credo.graph.ops.reduction import count
from credo.graph.ops.views import stack
from credo.graph.subscripts import Part, subscript

#: The pandas index that each leaf came with, so that a model can notice rows out of order.
ROW_LABELS: WeakKeyDictionary[Node, Any] = WeakKeyDictionary()


def _method(function: Callable[..., Any]) -> Callable[..., Expr]:
    return lambda *args, **kwargs: function(*args, **kwargs)


class Expr(Operators):
    """An array that depends on unknowns or inputs. It takes NumPy's operators and functions."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> Shape:
        return shape_of(self.node)

    @property
    def ndim(self) -> int:
        return self.node.ndim

    @property
    def size(self) -> int:
        return size_of(self.node)

    @property
    def T(self) -> Expr:
        return self.transpose()

    @property
    def mT(self) -> Expr:
        return self.swapaxes(-1, -2)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.node.kind)

    def _operate(self, ufunc: np.ufunc, *operands: Any) -> Expr:
        return Expr(UFUNCS[ufunc](*map(to_node, operands)))

    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    var, std, cumsum = _method(np.var), _method(np.std), _method(np.cumsum)
    max, min, clip = _method(np.max), _method(np.min), _method(np.clip)
    any, all, dot = _method(np.any), _method(np.all), _method(np.dot)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)
    take, repeat, round = _method(np.take), _method(np.repeat), _method(np.round)
    diagonal, trace, cumprod = _method(np.diagonal), _method(np.trace), _method(np.cumprod)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    __round__ = round
    ravel = flatten = _method(np.ravel)

    def astype(self, dtype: DTypeLike) -> Expr:
        return Expr(as_type(self.node, dtype))

    def copy(self) -> Expr:
        return self

    def reshape(self, *shape: int | Sequence[int]) -> Expr:
        return Expr(FUNCTIONS[np.reshape](self.node, shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes: int | Sequence[int] | None) -> Expr:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        return Expr(FUNCTIONS[np.transpose](self.node, order))

    def __getitem__(self, key: object) -> Expr:
        parts = key if isinstance(key, tuple) else (key,)
        return Expr(subscript(self.node, [_index_part(part) for part in parts]))

    def __len__(self) -> int:
        if not self.node.shape:
            raise TypeError("A scalar expression has no length.")
        return size_of(self.node, slice(1))

    def __iter__(self) -> Iterator[Expr]:
        return (self[at] for at in range(len(self)))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Operand, **kwargs: object
    ) -> Expr:
        if "out" in kwargs:
            raise ModelError("An array cannot hold an expression. Write a = a + b, not a += b.")
        function = from_ufunc(ufunc)
        if function is None or kwargs or method not in ("__call__", "outer"):
            suffix = "" if method == "__call__" else f".{method}"
            raise ModelError(f"{ufunc.__name__}{suffix} is not available for expressions.")
        nodes = [to_node(value) for value in inputs]
        if method == "outer":
            nodes[0] = subscript(nodes[0], [..., *[None] * nodes[1].ndim])
        return Expr(function(*nodes))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.shape:
            return shape_of(self.node)
        if function is np.size and len(args) == 1 and not kwargs:
            return size_of(self.node)
        if function not in FUNCTIONS:
            raise ModelError(f"{_public_name(function)} is not available for expressions.")
        try:
            result = FUNCTIONS[function](
                *map(_unwrapped, args), **{k: _unwrapped(v) for k, v in kwargs.items()}
            )
        except (TypeError, ValueError, IndexError) as error:
            raise ModelError(f"{_public_name(function)} of an expression: {error}") from None
        return _wrapped(result)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ModelError(
            "An expression has no value yet, so it cannot become a NumPy array.\n"
            "  For array[expr], frame @ expr or sparse @ expr, wrap the left side: "
            "cr.constant(array).\n"
            "  For np.array([a, b]), write np.stack([a, b])."
        )

    def __bool__(self) -> NoReturn:
        raise ModelError(
            "An expression has no value yet, so `if`, `and`, `or` and `max` cannot test it.\n"
            "  Use np.where(condition, a, b), &, |, np.maximum or np.minimum."
        )

    def __float__(self) -> NoReturn:
        raise ModelError(
            "An expression has no value yet, so it cannot become a number.\n"
            "  Use NumPy's functions (np.exp, not math.exp), and np.stack to build a vector."
        )

    __int__ = __float__

    def __index__(self) -> NoReturn:
        raise ModelError(
            "An expression has no value yet, so it cannot be a length or index a list.\n"
            "  For values[expr], write cr.constant(values)[expr] or np.stack(values)[expr]."
        )

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise ModelError("Expressions cannot be changed. Use np.where, np.stack or np.concatenate.")

    def __repr__(self) -> str:
        what = self.node.attrs.get("name", self.node.op.name)
        return f"<expression {what}, shape {plain(self.shape)}>"


#: An array, as an expression or as numbers.
Tensor: TypeAlias = Expr | Array
#: What arithmetic and NumPy's functions take and give: an expression, or numbers.
Numeric: TypeAlias = Expr | Array | float
#: What may be turned into an expression: those, a node, a series, or nested lists of any of them.
Operand: TypeAlias = Expr | Node | ArrayLike | Sequence["Operand"]


def holds_expression(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(holds_expression, value))
    return isinstance(value, (Expr, Node))


def to_node(value: Operand, name: str = "array") -> Node:
    """The node of an expression, a list of expressions, or (copied) anything array-like."""
    if isinstance(value, Expr):
        return value.node
    if isinstance(value, Node):
        return value
    if isinstance(value, Length):
        return count((value,))
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return constant(value)
    if value is None:
        raise ModelError("None is not a number or an expression. Is a `return` missing?")
    if hasattr(value, "jointly"):
        raise ModelError(
            "A fit's marginal cannot be part of an expression.\n"
            "  In derive, take quantities from its argument: lambda v: v['name']."
        )
    if hasattr(value, "log_density"):
        raise ModelError(
            f"{value!r} is a distribution, not a value.\n  Declare an unknown with it, by m.param."
        )
    if isinstance(value, list | tuple) and holds_expression(value):
        return stack([to_node(part) for part in value])
    if hasattr(value, "tocoo"):
        return sparse_matrix(value)
    node = constant(owned_array(value, name))
    if (index := pandas_index(value)) is not None:
        ROW_LABELS[node] = index
    return node


def pandas_index(value: Any) -> Any:
    """The row labels of a pandas series or frame, and None for anything else."""
    index = getattr(value, "index", None)
    return index if hasattr(index, "equals") else None


def to_expression(value: Operand) -> Expr:
    """An array as an expression, so that it can be indexed or multiplied by one."""
    return value if isinstance(value, Expr) else Expr(to_node(value))


def lifted(function: Callable[..., Node], arrays: int | None = None) -> Callable[..., Any]:
    """A function of nodes, for users: expressions give an expression, and numbers give numbers.

    The first `arrays` arguments (by default all that are positional) are arrays.
    """

    @functools.wraps(function, updated=())
    def apply(*args: Any, **kwargs: Any) -> Any:
        if kwargs and inspect.isfunction(function):  # An array may be given by its name.
            bound = inspect.signature(function).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        operands = args[:arrays]
        for operand in operands:
            if hasattr(operand, "jointly"):  # A marginal, which calls back with expressions.
                return operand.jointly(apply, args, kwargs)
        node = function(*map(to_node, operands), *args[len(operands) :], **kwargs)
        return Expr(node) if holds_expression(operands) else evaluate(node)[()]

    apply.__name__ = getattr(function, "name", apply.__name__)
    return apply


def _public_name(function: Callable[..., object]) -> str:
    """Such as np.linalg.svd."""
    path = [part for part in function.__module__.split(".") if not part.startswith("_")]
    return ".".join(["np" if path[0] == "numpy" else path[0], *path[1:], function.__name__])


def _wrapped(result: object) -> object:
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))(map(_wrapped, result))
    return Expr(result) if isinstance(result, Node) else result


def _unwrapped(value: Operand) -> object:
    """An argument of a NumPy function: expressions and arrays become nodes, options stay."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_unwrapped, value))
    is_array = hasattr(value, "__array__") and not isinstance(value, np.generic)
    return to_node(value) if is_array else value


def _index_part(part: Any) -> Part:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    if isinstance(part, str):
        raise ModelError(f"Expressions are indexed by position, not by {part!r}. See m.index.")
    return to_node(part)
