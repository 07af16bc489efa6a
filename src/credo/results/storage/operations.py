"""Build the nodes that a file names.

Kernels check no bounds. An operation's `shape` checks that its arguments fit, the annotations of
its `evaluate` give their number and the types of its attributes, and its `accepts` does the rest.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import pkgutil
from collections.abc import Mapping

from credo.graph import Array, Node, Shape, ops
from credo.graph.node import OPS, Op
from credo.graph.ops.elementwise import Elementwise
from credo.results.storage.typed import conforms, expect

for _module in pkgutil.iter_modules(ops.__path__):  # This enters their operations in OPS.
    importlib.import_module(f"{ops.__name__}.{_module.name}")


@functools.cache
def _signature(op: Op) -> tuple[int | None, dict[str, object]]:
    """How many arguments it takes, or None for one or more; and the type of each attribute."""
    if isinstance(op, Elementwise):
        return op.arity, {}
    _, *parameters = inspect.signature(op.evaluate, eval_str=True).parameters.values()
    attrs = {each.name: each.annotation for each in parameters if each.annotation is not Array}
    any_number = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return None if any_number else len(parameters) - len(attrs), attrs


def build(name: str, args: list[Node], attrs: Mapping[str, object]) -> Node:
    """The node, with a shape that its operation has derived."""
    if name not in OPS or type(OPS[name]) is Op:  # The plain ones mark leaves.
        raise ValueError(f"there is no operation {name!r}")
    count, kinds = _signature(OPS[name])
    if not (
        (len(args) > 0 if count is None else len(args) == count)
        and attrs.keys() == kinds.keys()
        and all(conforms(attrs[key], kind) for key, kind in kinds.items())
        and OPS[name].accepts(*args, **attrs)
    ):
        raise ValueError(f"the arguments of {name!r} do not fit")
    node = OPS[name](*args, **attrs)
    checked_shape(node.shape)
    return node


def checked_shape(value: object) -> Shape:
    """Lengths whose product cannot overflow a kernel's offsets."""
    shape = expect(value, Shape, "a shape")
    if min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) > 2**48:
        raise ValueError("a shape is impossible")
    return shape
