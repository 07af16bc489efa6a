"""Hand-written loops that generated kernels call by name.

Each module here registers its functions with `@routine`. One is compiled, or loaded from disk,
when a kernel first needs it, and is called through its address, so it adds no compile time.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from credo.compiler.jit.deferred import realised
from credo.compiler.jit.store import address_of

if TYPE_CHECKING:
    from numba.core.typing import Signature

F = TypeVar("F", bound=Callable[..., object])
#: Slow to import, so searched last.
_NEED_SCIPY = ("lapack", "linalg", "sparse", "sparse_adjoint", "spectral")
_registered: dict[str, Callable[..., object]] = {}


class Floats(Protocol):
    """A pointer to float64."""

    def __getitem__(self, at: int) -> float: ...
    def __setitem__(self, at: int, value: float) -> None: ...


class Indices(Protocol):
    """A pointer to integers: int32, if a kernel passes it."""

    def __getitem__(self, at: int) -> int: ...
    def __setitem__(self, at: int, value: int) -> None: ...


def routine(function: F) -> F:
    """Register a function annotated with `Floats`, `Indices`, `int`, `float` or `None`."""
    _registered[function.__name__] = function
    return function


@functools.cache
def find(name: str) -> int:
    """The address of a routine."""
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    for module in sorted(modules, key=_NEED_SCIPY.__contains__):
        if name not in _registered:
            importlib.import_module(f"{__name__}.{module}")
    function = _registered[name]
    *arguments, result = function.__annotations__.values()

    def adapted() -> tuple[Signature, Callable[..., object]]:
        from numba import types

        kinds = {
            "Floats": types.CPointer(types.float64),
            "Indices": types.CPointer(types.int32),
            "int": types.int64,
            "float": types.float64,
            "None": types.none,
        }
        return kinds[result](*[kinds[kind] for kind in arguments]), realised(function)

    return address_of(function, "", adapted)


def run(name: str, *arguments: np.ndarray | int) -> None:
    """Call a routine from Python, on whole numbers and C-contiguous arrays of the right types."""
    unused = ctypes.byref(ctypes.c_double())
    words = [each.ctypes.data if isinstance(each, np.ndarray) else int(each) for each in arguments]
    _bound(name, len(words))(unused, unused, *words)


@functools.cache
def _bound(name: str, count: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * (2 + count))(find(name))
