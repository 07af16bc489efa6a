"""Call SciPy's BLAS and LAPACK from routines."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
import scipy
from llvmlite import ir
from scipy.linalg import cython_blas, cython_lapack

from credo.compiler.jit.deferred import intrinsic
from credo.compiler.machine import symbols
from credo.compiler.machine.instructions import WORD, call_outside

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.types import Type

    from credo.compiler.jit.intrinsics import Lowering, Operands

UPPER, LOWER, LEFT, RIGHT, NO, TRANSPOSED = (np.uint8(ord(letter)) for letter in "ULLRNT")
VECTORS = np.uint8(ord("V"))
_BLAS = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
#: The width of their integers. Versions of SciPy that do not state it have only 32 bits.
_BITS = 64 if _BLAS.get("cython blas ilp64") else 32
INTEGER = np.dtype(f"int{_BITS}").type

for _library, _names in (
    (cython_blas, "dgemm dgemv dsyrk dtrmm dtrsm dtrsv"),
    (cython_lapack, "dpotrf dpotri dgetrf dgetrs dsyevd"),
):
    for _name in _names.split():
        symbols.provide(_name, symbols.address_in(_library.__pyx_capi__[_name]))


@functools.partial(intrinsic, prefer_literal=True)
def fortran(_: object, name: Type, arguments: Type) -> Lowering:
    """Call a function by name, passing by reference. If the last is an int, return it after."""
    from numba import types
    from numba.core import cgutils

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: object, args: Operands
    ) -> ir.Value:
        values = cgutils.unpack_tuple(builder, args[1])
        for at, kind in enumerate(arguments):
            if isinstance(kind, types.Integer):
                narrow = ir.IntType(8 if kind.bitwidth == 8 else _BITS)
                values[at] = builder.trunc(values[at], narrow)
            if not isinstance(kind, types.CPointer):
                values[at] = cgutils.alloca_once_value(builder, values[at])
        call_outside(builder, f"credo_{name.literal_value}", values, ir.VoidType())
        return builder.load(values[-1])

    return types.Integer.from_bitwidth(_BITS)(name, arguments), generate


@intrinsic
def allocate(_: object, entries: Type, dtype: Type) -> Lowering:
    """Room for LAPACK to work in, until it is released."""
    from numba import types

    kind = dtype.instance_type

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: object, args: Operands
    ) -> ir.Value:
        size = builder.mul(args[0], WORD(kind.bitwidth // 8))
        memory = call_outside(builder, "malloc", [size], ir.IntType(8).as_pointer())
        return builder.bitcast(memory, context.get_value_type(types.CPointer(kind)))

    return types.CPointer(kind)(types.int64, dtype), generate


@intrinsic
def release(_: object, pointer: Type) -> Lowering:
    from numba import types

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, args: Operands) -> None:
        memory = builder.bitcast(args[0], ir.IntType(8).as_pointer())
        call_outside(builder, "free", [memory], ir.VoidType())

    return types.none(pointer), generate
