"""Call SciPy's BLAS and LAPACK from routines."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import binding, ir
from scipy.linalg import cython_blas, cython_lapack

from credo.compiler.jit.deferred import intrinsic
from credo.compiler.machine.instructions import WORD, call_outside
from credo.compiler.machine.llvm import address_in

UPPER, LEFT, NO, TRANSPOSED = (np.uint8(ord(letter)) for letter in "ULNT")

for _library, _names in (
    (cython_blas, "dgemm dtrsm dtrsv"),
    (cython_lapack, "dpotrf dpotri dgetrf dgetrs"),
):
    for _name in _names.split():  # Unlike an address, a name can be stored with the code.
        binding.add_symbol(f"credo_{_name}", address_in(_library.__pyx_capi__[_name]))


@functools.partial(intrinsic, prefer_literal=True)
def fortran(context: Any, name: Any, arguments: Any) -> Any:
    """Call a function by name, passing by reference. If the last is an int, return it after."""
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        for at, kind in enumerate(arguments):
            if isinstance(kind, types.Integer):
                narrow = ir.IntType(8 if kind.bitwidth == 8 else 32)
                values[at] = builder.trunc(values[at], narrow)
            if not isinstance(kind, types.CPointer):
                values[at] = cgutils.alloca_once_value(builder, values[at])
        call_outside(builder, f"credo_{name.literal_value}", values, ir.VoidType())
        return builder.load(values[-1])

    return types.int32(name, arguments), generate


@intrinsic
def allocate(context: Any, entries: Any, dtype: Any) -> Any:
    """Room for LAPACK to work in, until it is released."""
    from numba import types

    kind = dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = builder.mul(args[0], WORD(kind.bitwidth // 8))
        memory = call_outside(builder, "malloc", [size], ir.IntType(8).as_pointer())
        return builder.bitcast(memory, context.get_value_type(signature.return_type))

    return types.CPointer(kind)(types.int64, dtype), generate


@intrinsic
def release(context: Any, pointer: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        memory = builder.bitcast(args[0], ir.IntType(8).as_pointer())
        call_outside(builder, "free", [memory], ir.VoidType())

    return types.none(pointer), generate
