"""From generated source to machine code, which is freed once it is old and no kernel holds it."""

from __future__ import annotations

import functools

from credo.compiler import routines
from credo.compiler.jit.store import load_kernel
from credo.compiler.machine import llvm, symbols
from credo.compiler.machine.translate import ROUTINE, translate


@functools.lru_cache(maxsize=256)
def build(source: str) -> llvm.LoadedCode:
    """A function that takes `(x, out, table)` as pointers and returns a float."""
    with llvm.building:
        return load_kernel(translate(source), _find)


def _find(symbol: str) -> int:
    name = symbol.removeprefix(ROUTINE)
    return symbols.find(symbol) if name == symbol else routines.find(name)
