"""What hand-written loops need and Numba lacks: raw pointers, outside calls, and hints for LLVM."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir

from credo.compiler.jit.deferred import intrinsic
from credo.compiler.machine.instructions import DOUBLE, Value, call_outside, mask_loop

# NumPy's guide to extending its generators reaches their C functions through this library.
_random = ctypes.CDLL(np.random._generator.__file__)
for _name in ("random_standard_uniform", "random_standard_normal"):
    binding.add_symbol(f"credo_{_name}", ctypes.cast(_random[_name], ctypes.c_void_p).value)


def _types() -> Any:
    from numba import types

    return types


@intrinsic
def pointer_to(context: Any, array: Any) -> Any:
    """The first entry of a contiguous array, which the caller must keep alive."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return _types().CPointer(array.dtype)(array), generate


@intrinsic
def shifted(context: Any, pointer: Any, entries: Any) -> Any:
    """The pointer `entries` further on."""
    signature = pointer(pointer, _types().int64)
    return signature, lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def call_kernel(context: Any, address: Any, x: Any, out: Any, table: Any) -> Any:
    """Call a generated kernel by its address, so that a new model never recompiles the caller."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(DOUBLE, [arg.type for arg in args[1:]])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    types = _types()
    floats = types.CPointer(types.float64)
    return types.float64(types.int64, floats, floats, table), generate


def _draw(name: str) -> Any:
    def typing(context: Any, rng: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            state = builder.inttoptr(args[0], DOUBLE.as_pointer())
            return call_outside(builder, f"credo_{name}", [state])

        return _types().float64(_types().int64), generate

    return intrinsic(typing)


#: `uniform(rng)` and `normal(rng)` are `rng.random()` and `rng.standard_normal()`.
uniform, normal = _draw("random_standard_uniform"), _draw("random_standard_normal")


def inlined(function: Callable[[Value], Value]) -> Any:
    """A function of one float, written with `Value`, for hand-written loops to call."""

    def typing(context: Any, x: Any) -> Any:
        signature = _types().float64(_types().float64)
        return signature, lambda context, builder, _, args: function(Value(builder, args[0])).ir

    return intrinsic(typing)


@inlined
def mask_loops(value: Value) -> Value:
    """Return `value`. As a function's last statement, this applies `mask_loop` to its loops."""
    blocks: Sequence[Any] = value.builder.function.blocks
    order = {block: at for at, block in enumerate(blocks)}
    for block, at in order.items():
        jump = block.terminator
        # Numba's names for the blocks of Python's own control flow start with B.
        if isinstance(jump, ir.Branch) and order[jump.operands[0]] < at and block.name[0] == "B":
            mask_loop(jump)
    return value
