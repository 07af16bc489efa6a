"""Compile with Numba, and check that the result can be called as Credo calls it.

That is Numba's own calling convention, which it does not promise to keep: two pointers come first,
to a word for the result and a word for an exception, and the function returns a 32-bit status,
which is 0 on success.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import NoReturn

import numba
from numba.core.typing import Signature

from credo.compiler.jit.deferred import OPTIONS
from credo.compiler.machine import llvm
from credo.errors import CredoError


def compile_function(
    adapted: Callable[[], tuple[Signature, Callable[..., object]]], name: str
) -> llvm.MachineCode:
    """`adapted` gives a C signature and the function to compile with it."""
    with _without_debugging():
        _check_known_answer()
        return _compile(*adapted(), name)


def _compile(signature: Signature, function: Callable[..., object], name: str) -> llvm.MachineCode:
    compiled = numba.cfunc(signature, **OPTIONS)(function)
    # The C wrapper reports errors through Numba's library, so keep only the function inside it.
    outer, inner = compiled.native_name, compiled.native_name.removeprefix("cfunc.")
    with llvm.parsed(compiled.inspect_llvm()) as module:
        types = {f.name: [str(t) for t in f.global_value_type.elements] for f in module.functions}
        arguments = ["i8" if each == "i1" else each for each in types[outer][1:]]  # Booleans.
        if types.get(inner) != ["i32", "ptr", "ptr", *arguments]:
            _refuse()
        return llvm.assemble(module, inner, name, optimise=False)


def _probe(x: float, n: int) -> float:
    if n < 0:
        raise ValueError
    return x - n


@functools.cache
def _check_known_answer() -> None:
    signature = numba.float64(numba.float64, numba.int64)
    loaded = llvm.load(_compile(signature, _probe, "probe"))
    word, pointer = ctypes.c_int64, ctypes.c_void_p
    probe = ctypes.CFUNCTYPE(ctypes.c_int32, pointer, pointer, ctypes.c_double, word)(
        loaded.address
    )
    result = ctypes.c_double()
    places = ctypes.byref(result), ctypes.byref(pointer())
    if probe(*places, 7.5, 2) or result.value != 5.5 or not probe(*places, 7.5, -1):
        _refuse()


def _refuse() -> NoReturn:
    raise CredoError(
        f"Numba {numba.__version__} compiles functions in a way that this version of Credo cannot "
        "call.\n  Upgrade Credo, or install an earlier Numba."
    )


@contextlib.contextmanager
def _without_debugging() -> Iterator[None]:
    """Switches meant for a user's own code would stop ours compiling, or be stored with it."""
    config = numba.config
    before = config.DISABLE_JIT, config.BOUNDSCHECK
    config.DISABLE_JIT, config.BOUNDSCHECK = 0, None
    try:
        yield
    finally:
        config.DISABLE_JIT, config.BOUNDSCHECK = before
