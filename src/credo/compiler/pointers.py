"""Raw pointers for hand-written kernels, which have no reference counts or bounds to carry."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

FLOATS = types.CPointer(types.float64)


@intrinsic
def pointer_to(context: Any, array: Any) -> Any:
    """The first entry of a contiguous array, which the caller must keep alive."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def shifted(context: Any, pointer: Any, entries: Any) -> Any:
    """The pointer `entries` further on."""
    return pointer(pointer, types.int64), lambda context, builder, _, args: builder.gep(
        args[0], [args[1]]
    )


@intrinsic
def call_kernel(context: Any, address: Any, x: Any, out: Any, table: Any) -> Any:
    """Call a generated kernel by its address, so that a new model never recompiles the caller."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [arg.type for arg in args[1:]])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.float64(types.int64, FLOATS, FLOATS, table), generate
