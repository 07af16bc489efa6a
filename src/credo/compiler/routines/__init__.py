"""Hand-written loops that generated kernels call by name.

Each module here registers its functions with `@routine`. One is compiled, or loaded from disk,
when a kernel first needs it, and is called through its address, so it adds no compile time.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from credo.compiler.jit import cached

Floats = Any  # A pointer to float64.
Indices = Any  # A pointer to int32.
_TYPES = {
    "Indices": types.CPointer(types.int32),
    "Floats": types.CPointer(types.float64),
    "int": types.int64,
    "float": types.float64,
    "None": types.none,
}
_registered: dict[str, Callable[..., Any]] = {}


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register a function annotated with `Floats`, `int`, `float` or `None`. It must not raise."""
    _registered[function.__name__] = function
    return function


@functools.cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


@functools.cache
def find(name: str) -> Any:
    """An intrinsic that calls the routine of this name, or None if there is no such routine."""
    _import_all()
    if name not in _registered:
        return None
    *kinds, result = (_TYPES[kind] for kind in inspect.get_annotations(_registered[name]).values())
    compiled = cached(_registered[name], functools.partial(numba.cfunc, result(*kinds)))

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = ir.FunctionType(
            context.get_value_type(result), [context.get_value_type(k) for k in kinds]
        )
        target = builder.inttoptr(ir.IntType(64)(compiled.address), kind.as_pointer())
        return builder.call(
            target, [builder.extract_value(args[0], at) for at in range(len(kinds))]
        )

    def typing(context: Any, *given: Any) -> Any:
        # Buffers are passed as they are; numbers are converted.
        passed = [
            g if isinstance(k, types.CPointer) else k for g, k in zip(given, kinds, strict=True)
        ]
        return result(types.StarArgTuple.from_types(passed)), generate

    return intrinsic(typing)
