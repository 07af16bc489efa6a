"""Numba's decorators, applied only once something has to be compiled.

Importing and starting Numba takes longer than most fits do.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

#: Sums may be reordered. Nothing may assume that there is no NaN or infinity.
OPTIONS: dict[str, object] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}


@dataclass(eq=False)
class Deferred:
    """A function that compiled code can call."""

    function: Callable[..., object]
    decorate: Callable[[], Callable[..., object]]

    @functools.cached_property
    def for_numba(self) -> Callable[..., object]:
        return self.decorate()


def helper(function: Callable[..., object], **options: object) -> Any:
    """A function for compiled code alone. It is stored as part of its callers."""

    def decorate() -> Callable[..., object]:
        import numba

        # Without Numba's runtime there is no allocation, and the machine code stands alone.
        bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
        return numba.njit(**OPTIONS | bare | options)(realised(function))

    return Deferred(function, decorate)


def intrinsic(function: Callable[..., object], prefer_literal: bool = False) -> Any:
    """`numba.extending.intrinsic`: instructions that go straight into the caller's."""

    def decorate() -> Callable[..., object]:
        from numba import extending

        return extending.intrinsic(prefer_literal=prefer_literal)(function)

    return Deferred(function, decorate)


def realised(function: Callable[..., object]) -> Callable[..., object]:
    """A copy of the function that calls Numba's versions of other functions, plain ones too."""
    ready = {
        name: (each if isinstance(each, Deferred) else helper(each)).for_numba
        for name, each in _globals(function)
        if isinstance(each, Deferred | FunctionType)
    }
    if not ready:
        return function
    scope = function.__globals__ | ready
    return FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)


def fingerprint(function: Callable[..., object]) -> str:
    """A hash of the files of every function that this one reaches, and of their constants."""
    waiting: list[object] = [function]
    files, constants, seen = set(), list[object](), set()
    for each in waiting:
        each = each.function if isinstance(each, Deferred) else each
        if isinstance(each, FunctionType) and each not in seen:
            seen.add(each)
            files.add(each.__code__.co_filename)
            waiting += [value for _, value in _globals(each)]
            waiting += [cell.cell_contents for cell in each.__closure__ or ()]
        elif isinstance(each, int | float | tuple):
            constants.append(each)
        elif isinstance(each, type):
            constants.append(getattr(each, "_fields", ()))
    sources = sorted(map(_contents, [*files, *_shared_files()]))
    return hashlib.sha256(repr((sources, constants)).encode()).hexdigest()


@functools.cache
def _shared_files() -> list[str]:
    """What goes into all machine code."""
    package = Path(__file__).parent
    return [
        str(path) for each in (package, package.parent / "machine") for path in each.glob("*.py")
    ]


@functools.cache
def _contents(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def _globals(function: Callable[..., object]) -> Iterator[tuple[str, object]]:
    """The global names that a function uses, with their values."""
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for name in code.co_names:
            if not isinstance(value := function.__globals__.get(name), ModuleType | None):
                yield name, value
