"""From generated source to machine code, which is freed once it is old and no kernel holds it."""

from __future__ import annotations

import functools

from credo.compiler import routines
from credo.compiler.machine import llvm
from credo.compiler.machine.translate import translate


@functools.lru_cache(maxsize=256)
def build(source: str) -> llvm.LoadedCode:
    """A function that takes `(x, out, table)` as pointers and returns a float."""
    with llvm.building:
        module = llvm.parse(translate(source, routines.find))
        return llvm.load(llvm.assemble(module, "kernel", "kernel"))
