"""The operations that a file may name, and what each must be given.

Kernels check no bounds. Operations check that shapes fit, and these rules add what they take on
trust from their callers: the number of arguments, the types of attributes and the range of axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from credo.graph import Node, Shape, variables, walk
from credo.graph.node import DATA, OPS, VARIABLE

# Importing a module of operations enters them in OPS.
from credo.graph.ops import elementwise, incomplete, linalg_solve, loop, special  # noqa: F401
from credo.graph.ops.views import Span
from credo.results.storage.typed import conforms

#: Every row of these tables, so that a new one can be saved with no more work.
_ELEMENTWISE = [
    op
    for table in (elementwise, special, incomplete)
    for op in vars(table).values()
    if isinstance(op, elementwise.Elementwise)
]


@dataclass(frozen=True)
class Signature:
    #: How many arguments it takes; None for one or more.
    count: int | None
    #: The type of each attribute.
    attrs: dict[str, Any] = field(default_factory=dict)
    #: Whether arguments and attributes fit, beyond what the operation checks itself.
    fits: Callable[..., bool] = lambda *args, **attrs: True


def _has_axis(*args: Node, axis: int, **_: Any) -> bool:
    return all(-arg.ndim <= axis < 0 for arg in args)


def _has_axes(x: Node, axes: tuple[int, ...]) -> bool:
    return len(set(axes)) == len(axes) and all(_has_axis(x, axis=axis) for axis in axes)


def _is_closed_loop(*args: Node, body: Node, slots: tuple[Node, ...], rows: int, **_: Any) -> bool:
    shapes = [arg.shape[1:] if 0 < at <= rows else arg.shape for at, arg in enumerate(args)]
    return (
        0 <= rows < len(args) == len(set(slots))
        and [slot.shape for slot in slots] == shapes
        and all(slot.op is VARIABLE for slot in slots)
        and body.shape == shapes[0]
        and set(variables([body])) <= set(slots)
        and not any(node.op is DATA for node in walk([body]))
    )


_AXES = {"axes": tuple[int, ...]}
_LOOP = {"body": Node, "slots": tuple[Node, ...], "rows": int, "length": int, "backward": bool}
SIGNATURES = {
    **{op.name: Signature(op.arity) for op in _ELEMENTWISE},
    "broadcast": Signature(1, {"shape": Shape}),
    "reshape": Signature(1, {"shape": Shape}),
    "transpose": Signature(1, _AXES),
    "slice": Signature(1, {"axis": int, "span": Span}, _has_axis),
    "place": Signature(None, {"axis": int, "spans": tuple[Span, ...], "length": int}, _has_axis),
    "concatenate": Signature(None, {"axis": int}, _has_axis),
    "position": Signature(1, {"length": int, "label": str}),
    "take": Signature(2, {"axis": int}, lambda x, index, axis: _has_axis(x, axis=axis)),
    "scatter": Signature(2, {"axis": int, "length": int}, lambda *_, axis, length: axis < 0),
    "nonzero": Signature(1, {"axis": int}, lambda x, axis: x.kind == "bool" and 0 <= axis < x.ndim),
    "sparse": Signature(
        3, {"shape": tuple[int, int]}, lambda *args, shape: not any(arg.varies for arg in args)
    ),
    "count": Signature(0, {"shape": Shape}),
    "sum": Signature(1, _AXES, _has_axes),
    "max": Signature(1, _AXES, _has_axes),
    "cumsum": Signature(1, {"axis": int}, _has_axis),
    "matmul": Signature(2),
    "cholesky": Signature(1),
    "sign_and_log_det": Signature(1),
    "inverse_positive": Signature(2),
    "log_det_positive": Signature(2),
    "solve": Signature(2),
    "solve_lower": Signature(2, {"transposed": bool}),
    "solve_positive": Signature(3),
    "loop": Signature(None, _LOOP, _is_closed_loop),
}


def build(name: str, args: list[Node], attrs: dict[str, Any]) -> Node:
    """The node, with a shape that its operation has derived."""
    if name not in SIGNATURES:
        raise ValueError(f"there is no operation {name!r}")
    signature = SIGNATURES[name]
    if not (
        (len(args) > 0 if signature.count is None else len(args) == signature.count)
        and attrs.keys() == signature.attrs.keys()
        and all(conforms(attrs[key], kind) for key, kind in signature.attrs.items())
        and signature.fits(*args, **attrs)
    ):
        raise ValueError(f"the arguments of {name!r} do not fit")
    node = OPS[name](*args, **attrs)
    checked_shape(node.shape)
    return node


def checked_shape(shape: Any) -> Shape:
    """Lengths whose product cannot overflow a kernel's offsets."""
    if (
        not conforms(shape, Shape)
        or min(shape, default=0) < 0
        or math.prod(n or 1 for n in shape) > 2**48
    ):
        raise ValueError("a shape is impossible")
    return shape
