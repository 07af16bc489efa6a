"""What hand-written loops need and Numba lacks: raw pointers, outside calls, and hints for LLVM.

Each is written as Numba asks: given the types of its arguments, it returns a signature and a
function that writes its instructions.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from llvmlite import ir

from credo.compiler.jit.deferred import intrinsic
from credo.compiler.machine import symbols
from credo.compiler.machine.instructions import DOUBLE, Value, call_outside, mask_loop

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.types import Type
    from numba.core.typing import Signature

    Operands: TypeAlias = Sequence[ir.Value]
    Lowering: TypeAlias = tuple[
        Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Operands], ir.Value]
    ]

# NumPy's guide to extending its generators reaches their C functions through this library.
_random = ctypes.CDLL(np.random._generator.__file__)
for _name in ("random_standard_uniform", "random_standard_normal"):
    symbols.provide(_name, symbols.exported_by(_random, _name))


def _types() -> ModuleType:
    from numba import types

    return types


@intrinsic
def pointer_to(_: object, array: Type) -> Lowering:
    """The first entry of a contiguous array, which the caller must keep alive."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: object, args: Operands
    ) -> ir.Value:
        return context.make_array(array)(context, builder, args[0]).data

    return _types().CPointer(array.dtype)(array), generate


@intrinsic
def shifted(_: object, pointer: Type, entries: Type) -> Lowering:
    """The pointer `entries` further on."""
    signature = pointer(pointer, _types().int64)
    return signature, lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def call_kernel(_: object, address: Type, x: Type, out: Type, table: Type) -> Lowering:
    """Call a generated kernel by its address, so that a new model never recompiles the caller."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: object, args: Operands
    ) -> ir.Value:
        kind = ir.FunctionType(DOUBLE, [arg.type for arg in args[1:]])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    types = _types()
    floats = types.CPointer(types.float64)
    return types.float64(types.int64, floats, floats, table), generate


def _draw(name: str) -> Callable[[object], float]:
    def typing(_: object, rng: Type) -> Lowering:
        return _types().float64(_types().int64), generate

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: object, args: Operands
    ) -> ir.Value:
        state = builder.inttoptr(args[0], DOUBLE.as_pointer())
        return call_outside(builder, f"credo_{name}", [state])

    return intrinsic(typing)


#: `uniform(rng)` and `normal(rng)` are `rng.random()` and `rng.standard_normal()`.
uniform, normal = _draw("random_standard_uniform"), _draw("random_standard_normal")


def inlined(function: Callable[[Value], Value]) -> Callable[[float], float]:
    """A function of one float, written with `Value`, for hand-written loops to call."""

    def typing(_: object, x: Type) -> Lowering:
        signature = _types().float64(_types().float64)
        return signature, lambda context, builder, _, args: function(Value(builder, args[0])).ir

    return intrinsic(typing)


@inlined
def mask_loops(value: Value) -> Value:
    """Return `value`. As a function's last statement, this applies `mask_loop` to its loops."""
    order = {block: at for at, block in enumerate(value.builder.function.blocks)}
    for block, at in order.items():
        jump = block.terminator
        # Numba's names for the blocks of Python's own control flow start with B.
        if isinstance(jump, ir.Branch) and order[jump.operands[0]] < at and block.name[0] == "B":
            mask_loop(jump)
    return value
